//! `plimsoll copy-kubelet-settings`, which the chart runs in the agent's init container.

use std::path::PathBuf;

use anyhow::{Context, Result};
use plimsoll_agent::HostOptions;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// The file to write, which the agent's --kubelet-settings-copy then names
    #[arg(value_name = "FILE")]
    destination: PathBuf,
    #[command(flatten)]
    host: HostOptions,
}

/// Settings that cannot be found are no failure: the agent may get them from the kubelet, and works without them.
pub(crate) fn run(Options { destination, host }: &Options) -> Result<()> {
    let lack = plimsoll_agent::copy_settings(&host.resolve(), destination)
        .with_context(|| format!("cannot write {destination:?}; name a file in a writable directory"))?;
    match lack {
        Some(cause) => tracing::info!("the agent will have to ask the kubelet for its settings: {cause}"),
        None => tracing::info!("copied the kubelet's settings"),
    }
    Ok(())
}
