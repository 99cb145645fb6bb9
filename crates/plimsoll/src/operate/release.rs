//! `plimsoll release`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use plimsoll_controller::release::{Holdout, Release};
use plimsoll_controller::{ClusterSnapshot, NodeFilter, NodeView};
use plimsoll_core::{Resource, count};
use plimsoll_kube::parse_duration;
use serde::Serialize;

use super::Target;
use super::plan::Plan;
use crate::output::{self, OutputOptions, amount, printable, some_of, table};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Wait until enough pods have left every node
    #[arg(long, env = "PLIMSOLL_WAIT")]
    wait: bool,
    /// Give up after this long [default: never]
    #[arg(long, env = "PLIMSOLL_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = |text: &str| parse_duration(text, Duration::from_secs(1)))]
    timeout: Option<Duration>,
    /// Show what would happen to each node, and write nothing
    #[arg(long, env = "PLIMSOLL_DRY_RUN")]
    dry_run: bool,
    /// Let the configs apply again
    #[arg(long, env = "PLIMSOLL_UNDO")]
    undo: bool,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    target: Target,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ReleaseResult {
    released: bool,
    /// The configs that this run has suspended, or taken up again.
    configs: Vec<String>,
    holdouts: Vec<Obstacle>,
    removed: Vec<String>,
    /// The nodes that Katalyst, and not Plimsoll, holds above their size.
    foreign: Vec<String>,
}

#[derive(Serialize)]
struct Obstacle {
    node: String,
    why: String,
}

pub(crate) async fn run(options: Options) -> Result<ExitCode> {
    // Not left to clap, which takes PLIMSOLL_WAIT=false for --wait.
    if options.undo && (options.wait || options.dry_run) {
        return Ok(crate::process::fail(2, "error: --undo goes with neither --wait nor --dry-run; leave those out"));
    }
    let client = &options.target.cluster.connect().await?.client;
    let release = Release::new(client.clone());
    if options.undo {
        let configs = release.undo().await?;
        let said = format!("{} will apply again.\n", count(configs.len(), "config"));
        options.output.show(&ReleaseResult { configs, ..ReleaseResult::default() }, |_| Ok(said))?;
        return Ok(ExitCode::SUCCESS);
    }
    let snapshot = async || {
        let mut snapshot = ClusterSnapshot::read(client, NodeFilter::Selected(""), &options.target.decisions).await?;
        snapshot.forget_configs();
        anyhow::Ok(snapshot.nodes().into_iter().partition::<Vec<_>, _>(|node| node.is_managed))
    };
    // It also shows that all can be read, before anything is written.
    let (marked, _) = snapshot().await?;
    if options.dry_run {
        return Plan::of(&marked).show(&options.output).map(|()| ExitCode::SUCCESS);
    }
    let mut outcome = ReleaseResult { configs: release.suspend_configs().await?, ..ReleaseResult::default() };
    let mut awaited = Vec::new();
    let should_wait = |holdouts: &[Holdout]| {
        let names = Vec::from_iter(holdouts.iter().map(|holdout| holdout.node.clone()));
        if options.wait && std::mem::replace(&mut awaited, names) != awaited {
            output::note(&format!("Waiting for {}.", some_of(&awaited)));
        }
        options.wait
    };
    let stepped = tokio::time::timeout(
        options.timeout.unwrap_or(Duration::MAX),
        release.step_down(&options.target.decisions, should_wait),
    );
    let holdouts = stepped.await.unwrap_or_default();
    // Read afresh, since a config that was made meanwhile may have overcommitted a node again.
    let (marked, others) = snapshot().await?;
    outcome.foreign = others.into_iter().filter(NodeView::has_foreign_amounts).map(|node| node.name).collect();
    for node in marked {
        let excess = Resource::ALL
            .into_iter()
            .filter(|&r| node.shown[r] > node.physical()[r])
            .map(|r| format!("{} {} of {}", r.name(), amount(r, node.requested[r]), amount(r, node.physical()[r])));
        let over_full =
            node.is_held_up().then(|| format!("over-full: pods request {}", Vec::from_iter(excess).join(", ")));
        let failure =
            holdouts.iter().find(|holdout| holdout.node == node.name).and_then(|holdout| holdout.failure.clone());
        outcome
            .holdouts
            .push(Obstacle { why: failure.or(over_full).unwrap_or("still stepping down".into()), node: node.name });
    }
    if outcome.holdouts.is_empty() {
        outcome.removed = release.clear_up().await?;
        outcome.released = true;
    }
    options.output.show(&outcome, |outcome| Ok(render(outcome)))?;
    Ok(if outcome.released { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn render(ReleaseResult { released, configs, holdouts, removed, foreign }: &ReleaseResult) -> String {
    let suspended = configs.iter().map(|name| format!("Suspended the config {name}."));
    let mut lines = Vec::from_iter(
        suspended.chain(removed.iter().map(|what| format!("Removed {what}."))).map(|line| printable(&line)),
    );
    if *released && !foreign.is_empty() {
        lines.push(format!("These nodes keep amounts from Katalyst: {}.", printable(&some_of(foreign))));
        lines.push("None has any from Plimsoll, which can be uninstalled.".into());
    } else if *released {
        lines.push("Every node is at its physical size. Plimsoll can be uninstalled.".into());
    } else {
        lines.push(table(
            &["NODE", "WHY IT IS NOT RELEASED"],
            &[],
            holdouts.iter().map(|it| vec![it.node.clone(), it.why.clone()]),
        ));
        let remedy = "Drain these nodes or let their pods end, and run this again or with --wait.";
        lines.push(format!("Do not uninstall Plimsoll yet. {remedy}"));
    }
    lines.join("\n") + "\n"
}
