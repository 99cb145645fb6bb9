//! `plimsoll plan`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use plimsoll_api::overcommit::NodeOvercommitConfigSpec;
use plimsoll_controller::{ClusterSnapshot, NodeFilter, NodeView};
use plimsoll_core::{PerResource, Quantity, Resource, count};
use serde::Serialize;
use serde_json::Value;

use super::explain::{Bound, Steps};
use super::finding::{self, Finding};
use super::manifests::{self, CONFIG_KIND as KIND, Objects};
use super::relief::{self, Overload};
use super::reservations::{self, Reserved};
use super::{Selection, Target};
use crate::output::{self, Format, OutputOptions, amount, printable, some_of, table};

const VERSION: &str = "overcommit.katalyst.kubewharf.io/v1alpha1";
const RATIOS: &str = "resourceOvercommitRatio";
/// More nodes than this are listed only with `-o wide`.
const MAX_LISTED: usize = 25;

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A file or directory with NodeOvercommitConfigs, or - for the standard input; can be repeated. A file with Nodes in
    /// it is a dump, and stands in for the cluster
    #[arg(short, long, env = "PLIMSOLL_FILENAME", value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    target: Target,
}

/// What would change on each node.
#[derive(Serialize)]
pub(super) struct Plan {
    /// Those that would change, or be held up.
    nodes: Vec<NodeChange>,
    unchanged: usize,
    overlaps: Vec<Finding>,
    /// By config, whether or not their amounts would change yet.
    canaries: BTreeMap<String, Vec<String>>,
    reservations: Vec<Reserved>,
    overloads: Vec<Overload>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeChange {
    name: String,
    config: Option<String>,
    canary: bool,
    held_up: bool,
    #[serde(flatten)]
    changes: PerResource<Change>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Change {
    before: Quantity,
    after: Quantity,
    /// Where it ends up as pods leave.
    target: Quantity,
    requested: Quantity,
    bound_by: Bound,
}

pub(crate) async fn show(options: Options) -> Result<()> {
    let mut files = Vec::new();
    let mut would_be_dumps = Vec::new();
    for path in &options.filename {
        let read = manifests::read(path)?;
        let has_any = |test: fn(&Objects) -> bool| read.iter().any(test);
        if has_any(|objects| objects.dump.has_pods()) || !has_any(|objects| !objects.configs.is_empty()) {
            would_be_dumps.push((path, if has_any(|objects| objects.count > 0) { "has no Node" } else { "is empty" }));
        }
        files.extend(read);
    }
    let (dumps, others): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.dump.has_nodes());
    if dumps.is_empty() {
        for (path, lack) in would_be_dumps {
            output::note(&format!("Warning: {path:?} {lack}, so it is no dump and the plan is for the live cluster."));
        }
    }
    let is_dump_alone = others.is_empty();
    let dumped: Objects = dumps.into_iter().collect();
    let mut written: Objects = others.into_iter().collect();
    let is_stored = |config: &&Value| config["metadata"]["uid"].is_string();
    let proposals = Vec::from_iter(dumped.configs.iter().filter(|config| !is_stored(config)).chain(&written.configs));
    ensure!(
        !proposals.is_empty() || is_dump_alone && !dumped.configs.is_empty(),
        "there is no {KIND} in the input; name a file that has one with -f"
    );
    let mut snapshot = if dumped.dump.has_nodes() {
        // A dump may come in several files. What lies beside the nodes has the last word on what is stored.
        written.dump.append(dumped.dump);
        if !written.dump.has_pods() {
            output::note("Warning: the dump has no pods, so no node seems held up; dump nodes,pods,noc,kcnr with -A.");
        }
        let mut snapshot =
            ClusterSnapshot::from_dump(written.dump, &options.selection.selector, &options.target.decisions);
        for config in written.configs.iter().chain(&dumped.configs).filter(is_stored) {
            snapshot.add_stored(config).with_context(|| cannot_use(config))?;
        }
        snapshot
    } else {
        options.target.snapshot(NodeFilter::Selected(&options.selection.selector)).await?
    };
    for manifest in &proposals {
        check(manifest).and_then(|()| Ok(snapshot.propose(manifest)?)).with_context(|| cannot_use(manifest))?;
    }
    let nodes = snapshot.nodes();
    for name in proposals.iter().filter_map(|manifest| manifest["metadata"]["name"].as_str()) {
        if let Some(why) = why_unused(&snapshot, &nodes, name, &options.selection) {
            output::note(&format!("Warning: {name} would govern no node, since {why}."));
        }
    }
    Plan { overlaps: finding::of_overlaps(&snapshot, &nodes), ..Plan::of(&nodes) }.show(&options.output)
}

fn why_unused(snapshot: &ClusterSnapshot, nodes: &[NodeView], name: &str, shown: &Selection) -> Option<String> {
    let (config, _, is_released) = snapshot.configs().find(|(config, ..)| config.name == name)?;
    let selected = nodes.iter().filter(|node| node.selected_by.iter().any(|it| it == name));
    let winners = BTreeSet::from_iter(selected.filter_map(NodeView::config));
    Some(match winners.first() {
        _ if winners.contains(name) => return None,
        _ if is_released => "`plimsoll release` has suspended it; run that with --undo".into(),
        _ if config.selector.is_empty() => "its selector is empty; fill in spec.nodeSelector".into(),
        Some(winner) => format!("{winner} selects the same nodes and wins by age or name"),
        None if !shown.selector.is_empty() => format!("none of those that -l selects matches {}", config.selector),
        None => format!("none has labels that match {}", config.selector),
    })
}

fn cannot_use(config: &Value) -> String {
    format!("cannot use the {KIND} {}", config["metadata"]["name"])
}

/// What `kubectl apply` would refuse, and the controller therefore never sees.
fn check(manifest: &Value) -> Result<()> {
    ensure!(manifest["apiVersion"] == VERSION, "its apiVersion must be {VERSION}");
    ensure!(manifest["metadata"]["name"].is_string(), "it needs a metadata.name");
    let fields = |value: &Value| {
        Vec::from_iter(value.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), value.clone())))
    };
    if let Some((name, _)) = fields(manifest)
        .iter()
        .find(|(name, _)| !["apiVersion", "kind", "metadata", "spec", "status"].contains(&name.as_str()))
    {
        bail!("it has no field {name:?}; check the spelling and the indentation");
    }
    let spec = &manifest["spec"];
    if let Some(unknown) = NodeOvercommitConfigSpec::unknown_field(spec) {
        bail!(unknown);
    }
    for (path, parent) in [("spec", spec), ("spec.canary", &spec["canary"])] {
        if let Some((name, ratio)) = fields(&parent[RATIOS]).iter().find(|(_, ratio)| ratio.is_number()) {
            bail!("{path}.{RATIOS}.{name} needs quotes; write \"{ratio}\"");
        }
    }
    Ok(())
}

impl Plan {
    pub(super) fn of(nodes: &[NodeView]) -> Self {
        let change = |node: &NodeView| NodeChange {
            name: node.name.clone(),
            config: node.config().map(Into::into),
            canary: node.is_canary(),
            held_up: node.is_held_up(),
            changes: PerResource::from_fn(|r| {
                let Steps { advertised: after, target, bound_by, .. } = Steps::of(node, r);
                Change { before: node.shown[r], after, target, requested: node.requested[r], bound_by }
            }),
        };
        let mut changed = Vec::from_iter(nodes.iter().map(change).filter(|node| node.changes.any(Change::changed)));
        changed.sort_by_key(|node| !node.held_up);
        let mut canaries = BTreeMap::<_, Vec<_>>::new();
        for node in nodes.iter().filter(|node| node.is_canary()) {
            canaries.entry(node.config().unwrap_or_default().into()).or_default().push(node.name.clone());
        }
        Self {
            canaries,
            unchanged: nodes.len() - changed.len(),
            nodes: changed,
            overlaps: Vec::new(),
            reservations: reservations::on(nodes),
            overloads: relief::overloads(nodes),
        }
    }

    pub(super) fn show(&self, output: &OutputOptions) -> Result<()> {
        output.show(self, |plan| Ok(plan.render(if output.output == Format::Wide { usize::MAX } else { MAX_LISTED })))
    }

    fn render(&self, listed: usize) -> String {
        let rows = self.nodes.iter().take(listed).flat_map(|node| {
            Resource::ALL.into_iter().filter(|&r| node.changes[r].changed()).map(move |r| {
                let Change { before, after, target, requested, bound_by } = node.changes[r];
                let amounts = [before, after, target, requested].map(|it| amount(r, it));
                let cause =
                    if node.canary && bound_by == Bound::Config { "the canary's ratio" } else { bound_by.words() };
                [&[node.name.clone(), r.name().into()][..], &amounts, &[cause.into()]].concat()
            })
        });
        let header = ["NODE", "RESOURCE", "NOW", "AFTER", "TARGET", "REQUESTED", "SET BY"];
        let mut parts = Vec::from_iter((!self.nodes.is_empty()).then(|| table(&header, &[2, 3, 4, 5], rows)));
        parts.extend(
            (self.nodes.len() > listed).then(|| format!("-o wide lists the other {}.", self.nodes.len() - listed)),
        );
        for (config, nodes) in &self.canaries {
            parts.push(printable(&format!("The canaries of {config} would be {}.", some_of(nodes))));
        }
        parts.extend(self.overlaps.iter().map(Finding::render));
        parts.extend(reservations::render(&self.reservations));
        parts.extend(self.overloads.iter().map(Overload::render));
        let [cpu, memory] = Resource::ALL.map(|r| {
            let difference: Quantity =
                self.nodes.iter().map(|node| node.changes[r].after - node.changes[r].before).sum();
            let sign = if difference < Quantity::ZERO { '-' } else { '+' };
            format!("{sign}{}", amount(r, difference.max(Quantity::ZERO - difference)))
        });
        let affected = count(self.nodes.len(), "node");
        let mut summary = format!("{affected} affected and {} not: {cpu} cores, {memory} of memory.", self.unchanged);
        let held_up = Vec::from_iter(self.nodes.iter().filter(|node| node.held_up).map(|node| node.name.clone()));
        if !held_up.is_empty() {
            summary +=
                &format!("\nHeld up by their pods, and full until enough leave: {}.", printable(&some_of(&held_up)));
        }
        parts.push(summary + "\nNothing was written.");
        parts.join("\n\n") + "\n"
    }
}

impl Change {
    fn changed(&self) -> bool {
        self.before != self.after || self.bound_by == Bound::Floor
    }
}
