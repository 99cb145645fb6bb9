//! Benchmarks. They report, and pass or fail nothing.

mod config;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{Stream, StreamExt};
use plimsoll_lab::Plimsoll;
use serde_json::Value;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The cases to run [default: all]
    #[arg(value_enum)]
    cases: Vec<Case>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Case {
    /// From an edit of an AgentConfig to its effect
    Config,
}

pub(crate) async fn run(plimsoll: &Path, options: Options) -> Result<()> {
    let (plimsoll, all) = (Plimsoll(plimsoll), <Case as clap::ValueEnum>::value_variants());
    let work = async {
        for case in if options.cases.is_empty() { all } else { &options.cases } {
            match case {
                Case::Config => config::run(plimsoll).await?,
            }
        }
        Ok(())
    };
    tokio::select! {
        outcome = work => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

/// Reads a watch up to the first object that `is_wanted`.
async fn until_seen(
    objects: &mut (impl Stream<Item = Result<Value>> + Unpin),
    is_wanted: impl Fn(&Value) -> bool,
) -> Result<()> {
    let search = async {
        while !is_wanted(&objects.next().await.context("the watch ended")??) {}
        Ok(())
    };
    tokio::time::timeout(Duration::from_secs(120), search).await.context("the change did not show")?
}

fn report_times(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let at = |percent: usize| times.get((times.len() * percent).div_ceil(100).saturating_sub(1)).copied();
    let [median, p99] = [50, 99].map(|percent| at(percent).unwrap_or_default().as_secs_f64() * 1000.0);
    println!("{what}: median {median:.1} ms, p99 {p99:.1} ms, of {}", times.len());
}
