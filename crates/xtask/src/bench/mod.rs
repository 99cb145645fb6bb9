//! Benchmarks. They report, and pass or fail nothing.

mod admission;
mod agent;
mod assess;
mod config;
mod controller;
mod dump;
mod fleet;
mod placement;
mod population;
mod ratio;
mod relief;
mod reviews;
mod scale;
mod scheduling;
mod traffic;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::{Stream, StreamExt, stream};
use plimsoll_lab::{Api, Plimsoll, TOPOLOGIES, items};
use serde_json::Value;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The cases to run [default: all but traffic]
    #[arg(value_enum)]
    cases: Vec<Case>,
    /// An nfd-topology-updater or a resource-topology-exporter to measure as the agent is; told apart by its name
    #[arg(long, value_name = "PATH")]
    peer: Vec<PathBuf>,
    /// A scheduler that has the plugin NodeResourceTopologyMatch, for `placement` to compare with
    #[arg(long, value_name = "PATH")]
    upstream_scheduler: Option<PathBuf>,
    /// The sizes of cluster for `scale`
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "500,5000")]
    nodes: Vec<usize>,
    /// For `scale` and `dump`
    #[arg(long, value_name = "N", default_value_t = 30)]
    pods_per_node: usize,
    /// Measure this binary, and build none
    #[arg(long, value_name = "PATH")]
    pub(crate) binary: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Case {
    /// From an edit of an AgentConfig to its effect
    Config,
    /// The agent's lag, memory and rest on a node with 110 pods
    Agent,
    /// What the webhook and the policy cost
    Admission,
    /// The real scheduler's time for 3,000 pods on 200 nodes, with the guard and without
    Scheduling,
    /// A ratio change on 2,000 nodes in both modes, against a bare client
    Ratio,
    /// Bursts of pinned pods with the stock scheduler alone, the guard and the extender
    Placement,
    /// From the start of an overload of memory to the eviction
    Relief,
    /// The controller's time and memory in large clusters
    Scale,
    /// The time and memory of `plan` on a dump of the largest of those clusters
    Dump,
    /// The time and memory of `assess` on 20,000 pods over 14 days
    Assess,
    /// The requests and the stored bytes of one node in an hour, which is how long it takes
    Traffic,
}

pub(crate) async fn run(plimsoll: &Path, options: Options) -> Result<()> {
    let plimsoll = Plimsoll(plimsoll);
    let mut cases = options.cases.clone();
    if cases.is_empty() {
        cases.extend(<Case as clap::ValueEnum>::value_variants().iter().filter(|case| **case != Case::Traffic));
    }
    let work = async {
        for case in cases {
            match case {
                Case::Config => config::run(plimsoll).await?,
                Case::Agent => agent::run(plimsoll, &options.peer).await?,
                Case::Admission => admission::run(plimsoll).await?,
                Case::Placement => placement::run(plimsoll, options.upstream_scheduler.as_deref()).await?,
                Case::Scheduling => scheduling::run(plimsoll).await?,
                Case::Ratio => ratio::run(plimsoll).await?,
                Case::Relief => relief::run(plimsoll).await?,
                Case::Scale => scale::run(plimsoll, &options.nodes, options.pods_per_node).await?,
                Case::Assess => assess::run(plimsoll).await?,
                Case::Traffic => traffic::run(plimsoll).await?,
                Case::Dump => dump::run(plimsoll, options.nodes.last().copied().unwrap_or(0), options.pods_per_node)?,
            }
        }
        Ok(())
    };
    tokio::select! {
        outcome = work => outcome,
        _ = tokio::signal::ctrl_c() => bail!("interrupted"),
    }
}

/// As they are now, and then as each change leaves them.
async fn topologies(api: &Api) -> Result<impl Stream<Item = Result<Value>> + Unpin> {
    let now = api.get(TOPOLOGIES).await?;
    Ok(stream::iter(Vec::from_iter(items(&now["items"]).cloned().map(Ok))).chain(api.watch(TOPOLOGIES, &now)))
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
