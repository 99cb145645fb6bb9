//! `plimsoll doctor`.

mod downward_api;
mod guard;
mod installation;
mod leftovers;
mod nodes;
mod permissions;
mod workloads;

use std::process::ExitCode;

use anstyle::AnsiColor;
use anyhow::Result;
use plimsoll_controller::{ClusterSnapshot, NodeFilter};
use plimsoll_core::count;
use plimsoll_kube::{ApiCall, ApiError};
use serde::Serialize;

use super::finding::{self, Finding, Severity};
use super::{Selection, Target};
use crate::output::{OutputOptions, coloured};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Diagnosis {
    /// No finding is an error.
    healthy: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    findings: Vec<Finding>,
}

type Findings = Result<Vec<Finding>, ApiError>;

pub(crate) async fn run(options: Options) -> Result<ExitCode> {
    let client = &options.target.cluster.connect().await?.client;
    client.apiserver_version().in_order_to("reach the API server").await?;
    let snapshot =
        ClusterSnapshot::read(client, NodeFilter::Selected(&options.selection.selector), &options.target.decisions)
            .await;
    let surveyed = snapshot.map(|snapshot| (snapshot.nodes(), finding::of_configs(&snapshot)));
    let nodes = surveyed.as_ref().map(|(nodes, _)| nodes).map_err(Clone::clone);
    let workloads = workloads::list(client).await;
    let workloads = || workloads.as_deref().map_err(Clone::clone);
    let results = [
        ("CRDs", installation::crds(client).await),
        ("controller", installation::controller(client).await),
        ("permissions", async { permissions::check(client, workloads()?).await }.await),
        ("admission", async { installation::admission(client, nodes.clone()?).await }.await),
        ("guard", async { guard::check(client, workloads()?, nodes.clone()?).await }.await),
        ("configs", surveyed.as_ref().map(|(_, configs)| configs.clone()).map_err(Clone::clone)),
        ("nodes", nodes.clone().map(|nodes| finding::of_nodes(nodes))),
        ("containers", async { downward_api::check(client, nodes.clone()?).await }.await),
        ("agents", async { nodes::agents(client, nodes.clone()?).await }.await),
        ("leftovers", async { leftovers::check(client, workloads()?, nodes.clone()?).await }.await),
    ];
    let unchecked =
        |error: ApiError| vec![Finding::error("Unchecked", "This could not be checked", format!("{error}."))];
    let checks =
        Vec::from(results.map(|(name, findings)| Check { name, findings: findings.unwrap_or_else(unchecked) }));
    let healthy = checks.iter().flat_map(|check| &check.findings).all(|finding| finding.severity != Severity::Error);
    options.output.show(&Diagnosis { healthy, checks }, |diagnosis| Ok(render(diagnosis)))?;
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn render(Diagnosis { checks, .. }: &Diagnosis) -> String {
    let lines = checks.iter().flat_map(|check| match &check.findings[..] {
        [] => vec![format!("{} {}", coloured(AnsiColor::Green, "✓"), check.name)],
        findings => findings.iter().map(Finding::render).collect(),
    });
    let tally = |severity| checks.iter().flat_map(|check| &check.findings).filter(|it| it.severity == severity).count();
    let errors = count(tally(Severity::Error), "error");
    let warnings = count(tally(Severity::Warning), "warning");
    format!("{}\n\n{errors}, {warnings}.\n", Vec::from_iter(lines).join("\n"))
}
