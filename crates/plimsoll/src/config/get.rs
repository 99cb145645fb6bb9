//! `plimsoll config get`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::api::ListParams;
use kube::{Client, ResourceExt};
use plimsoll_api::config::{CustomNodeConfig, RawObject, kind_of};
use plimsoll_core::config::{Feedback, GroupVersionResource, Listed, NodeRef, TargetError, Validity, target_matches};
use plimsoll_kube::{ApiCall, ClusterOptions, parse_name};
use serde::Serialize;
use serde_json::Value;

use crate::output::{self, OutputOptions, printable, table};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// One kind of target, such as agentconfigs [default: all]
    kind: Option<String>,
    /// The node
    #[arg(long, env = "PLIMSOLL_NODE", value_name = "NODE", value_parser = parse_name, add = crate::completion::nodes())]
    node: String,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(Serialize)]
struct NodeView {
    node: String,
    kinds: Vec<KindView>,
}

#[derive(Default, Serialize)]
struct KindView {
    kind: String,
    /// The winner. `None` means the defaults.
    target: Option<String>,
    hash: Option<String>,
    config: Option<Value>,
    targets: Vec<Candidate>,
    programs: Vec<Program>,
    /// What could not be read.
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Candidate {
    target: String,
    standing: &'static str,
    message: String,
}

#[derive(Serialize)]
struct Program {
    program: String,
    applied: Option<String>,
    failed: Option<String>,
    error: Option<String>,
}

pub(super) async fn show(options: Options) -> Result<()> {
    let client = options.cluster.connect().await?.client;
    let node = options.node;
    let node_configs = RawObject::api(client.clone(), &kind_of::<CustomNodeConfig>(), "");
    let node_config = node_configs.get_opt(&node).in_order_to("read the CustomNodeConfig").await?.with_context(|| {
        format!(
            "{node} has no CustomNodeConfig; check the name with `kubectl get nodes`, and that `plimsoll controller` \
             runs"
        )
    })?;
    let registrations = super::registrations(&client).await?;
    let kinds: BTreeMap<_, _> = match &options.kind {
        Some(text) => vec![super::find_kind(&registrations, text)?],
        None => {
            let listed = Listed::all(&node_config.status)
                .map(|listed| listed.config_type)
                .filter(GroupVersionResource::is_well_formed);
            listed.chain(registrations.iter().map(|registration| registration.kind.clone())).collect()
        }
    }
    .into_iter()
    .map(|kind| (kind.crd_name(), kind))
    .collect();
    let mut view = NodeView { node, kinds: Vec::new() };
    for kind in kinds.values() {
        view.kinds.push(examine(&client, kind, &node_config).await);
    }
    options.output.show(&view, render)
}

async fn examine(client: &Client, kind: &GroupVersionResource, node_config: &RawObject) -> KindView {
    let listed = Listed::all(&node_config.status).find(|listed| listed.config_type.is_same_resource(kind));
    let entry = listed.map(|listed| listed.entry());
    let mut view = KindView { kind: kind.crd_name(), ..KindView::default() };
    if let Some(entry) = &entry {
        view.target = Some(entry.target.to_string());
        view.hash = Some(entry.hash.clone());
        match plimsoll_config::fetch(client, kind, entry).await {
            Ok(content) => view.config = Some(content.config),
            Err(problem) => view.problems.push(problem),
        }
    }
    let said = Feedback::all(node_config.annotations()).filter(|(crd, ..)| *crd == view.kind);
    view.programs = said
        .map(|(_, program, Feedback { applied, failed, error, .. })| Program {
            program: program.into(),
            applied,
            failed,
            error,
        })
        .collect();

    let api = RawObject::api(client.clone(), kind, "");
    let objects = match api.list(&ListParams::default()).in_order_to(format!("list {}", view.kind)).await {
        Ok(list) => list.items,
        Err(error) => {
            view.problems.push(error.to_string());
            return view;
        }
    };
    let live = || objects.iter().filter(|object| !object.is_terminating());
    let validities = live().filter_map(|object| Some((object.key(), validity(object)?))).collect();
    let targets: Vec<_> = live().map(RawObject::to_target).collect();
    let targets = Vec::from_iter(&targets);
    let member = &NodeRef { name: &node_config.name_any(), labels: node_config.labels(), entry: entry.clone() };
    view.targets = (target_matches(&targets, &validities, member).into_iter())
        .map(|(target, target_match)| Candidate {
            target: target.key.to_string(),
            standing: target_match.name(),
            message: target_match.to_string(),
        })
        .collect();
    view
}

/// The controller's, which rests on its flags and on every node.
fn validity(object: &RawObject) -> Option<Validity> {
    let valid = object.status["conditions"].as_array()?.iter().find(|condition| condition["type"] == "Valid")?;
    let fault = || Validity::Invalid(TargetError::Invalid(valid["message"].as_str().unwrap_or_default().into()));
    Some(if valid["status"] == "True" { Validity::Valid } else { fault() })
}

fn render(view: &NodeView) -> Result<String> {
    let mut parts = Vec::new();
    for kind in &view.kinds {
        parts.push(printable(&match kind.target.as_ref().zip(kind.hash.as_ref()) {
            Some((target, hash)) => format!("{}: {target}, hash {hash}", kind.kind),
            None => format!("{}: no target, so the defaults apply", kind.kind),
        }));
        if let Some(config) = &kind.config {
            parts.push(output::indented_yaml(config)?);
        }
        if !kind.targets.is_empty() {
            let rows =
                kind.targets.iter().map(|row| vec![row.target.clone(), row.standing.into(), row.message.clone()]);
            parts.push(table(&["TARGET", "STANDING", "WHY"], &[], rows));
        }
        if !kind.programs.is_empty() {
            let rows = kind.programs.iter().map(|row| {
                let runs = row.applied.clone().unwrap_or_else(|| "its defaults".into());
                vec![row.program.clone(), runs, row.error.clone().unwrap_or_default()]
            });
            parts.push(table(&["PROGRAM", "RUNS", "ERROR"], &[], rows));
        }
        let refusers = kind.programs.iter().filter(|row| row.failed.is_some());
        parts.extend(refusers.map(|row| printable(&format!("Warning: {} does not run this content.", row.program))));
        parts.extend(kind.problems.iter().map(|problem| printable(&format!("Warning: {problem}."))));
    }
    if parts.is_empty() {
        parts.push(format!("No KatalystCustomConfig registers a kind, so {} runs its defaults.", view.node));
    }
    Ok(parts.join("\n\n") + "\n")
}
