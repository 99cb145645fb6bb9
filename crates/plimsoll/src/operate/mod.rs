//! The commands with which an operator understands, changes and removes overcommit.

mod canaries;
pub(crate) mod doctor;
pub(crate) mod explain;
mod explain_pod;
mod finding;
mod forecast;
mod manifests;
pub(crate) mod plan;
pub(crate) mod profile;
pub(crate) mod release;
mod relief;
mod reservations;
pub(crate) mod status;

use anyhow::Result;
use plimsoll_controller::{ClusterSnapshot, DecisionOptions, NodeFilter};
use plimsoll_core::config::Selector;
use plimsoll_kube::ClusterOptions;

/// The cluster, and the flags that its controller has been given.
#[derive(Debug, clap::Args)]
#[command(about = None, long_about = None)]
struct Target {
    #[command(flatten, next_help_heading = "As the controller has them")]
    decisions: DecisionOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Debug, clap::Args)]
struct Selection {
    /// Only the nodes with these labels, such as zone=a
    #[arg(
        short = 'l',
        long,
        env = "PLIMSOLL_SELECTOR",
        value_name = "SELECTOR",
        default_value = "",
        hide_default_value = true
    )]
    #[arg(value_parser = |text: &str| text.parse::<Selector>().map(|_| text.to_owned()))]
    selector: String,
}

impl Target {
    async fn snapshot(&self, filter: NodeFilter<'_>) -> Result<ClusterSnapshot> {
        Ok(ClusterSnapshot::read(&self.cluster.connect().await?.client, filter, &self.decisions).await?)
    }
}
