//! `plimsoll status`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use plimsoll_controller::{NodeFilter, NodeView};
use plimsoll_core::{PerResource, Quantity, Resource, count};
use serde::Serialize;

use super::canaries::{self, Comparison};
use super::finding::{self, Finding};
use super::relief::{self, Evicted, Overload};
use super::reservations::{self, Reserved};
use super::{Selection, Target};
use crate::output::{Format, OutputOptions, amount, bar, printable, table};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Only this pool
    #[arg(value_name = "POOL", add = crate::completion::pools())]
    pool: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Status {
    pools: Vec<Pool>,
    gained: PerResource<Quantity>,
    canaries: Vec<Comparison>,
    reservations: Vec<Reserved>,
    overloads: Vec<Overload>,
    evictions: Vec<Evicted>,
    attention: Vec<Finding>,
}

#[derive(Serialize)]
struct Pool {
    /// Empty for nodes that have left their pool, and are stepping down.
    name: String,
    configs: BTreeSet<String>,
    #[serde(flatten)]
    totals: PerResource<Totals>,
    nodes: Vec<Node>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    #[serde(flatten)]
    totals: PerResource<Totals>,
}

#[derive(Serialize)]
struct Totals {
    physical: Quantity,
    advertised: Quantity,
    requested: Quantity,
    /// On the nodes whose agent measures it. `None` if none does.
    used: Option<Quantity>,
    /// The physical amount of those nodes.
    measured: Quantity,
}

pub(crate) async fn show(options: Options) -> Result<()> {
    let snapshot = options.target.snapshot(NodeFilter::Selected(&options.selection.selector)).await?;
    let mut nodes = snapshot.nodes();
    let selector = &options.selection.selector;
    let when_empty = match (&options.pool, selector.is_empty()) {
        (_, false) if nodes.is_empty() => format!("No node has labels that match {selector}."),
        (Some(pool), _) => format!("No such node is in the pool {pool}. `plimsoll status` lists the pools."),
        (None, false) => format!("None of the nodes that match {selector} is in a pool."),
        (None, true) => "No node is in a pool. Select some with a config, as docs/overcommit.md shows.".into(),
    };
    nodes.retain(|node| options.pool.as_ref().is_none_or(|pool| node.pool == *pool));
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for node in nodes.iter().filter(|node| !node.pool.is_empty() || node.decision.is_some()) {
        by_pool.entry(&node.pool).or_default().push(node);
    }
    let pools = by_pool.into_iter().map(|(name, nodes)| Pool {
        name: name.clone(),
        configs: nodes.iter().filter_map(|node| Some(node.config()?.into())).collect(),
        totals: totals(&nodes),
        nodes: nodes.iter().map(|&node| Node { name: node.name.clone(), totals: totals(&[node]) }).collect(),
    });
    let mut attention =
        [finding::of_configs(&snapshot), finding::of_overlaps(&snapshot, &nodes), finding::of_nodes(&nodes)].concat();
    attention.sort_by_key(|finding| finding.severity);
    let gained = PerResource::from_fn(|r| nodes.iter().map(|node| node.shown[r] - node.physical()[r]).sum());
    let status = Status {
        pools: pools.collect(),
        gained,
        canaries: canaries::compare(&nodes),
        reservations: reservations::on(&nodes),
        overloads: relief::overloads(&nodes),
        evictions: relief::evictions(&nodes),
        attention,
    };
    options.output.show(&status, |status| Ok(render(status, &when_empty, options.output.output == Format::Wide)))
}

fn totals(nodes: &[&NodeView]) -> PerResource<Totals> {
    PerResource::from_fn(|r| {
        let measured =
            || nodes.iter().filter_map(|node| Some((node.usage.as_ref()?.figures[r].used, node.physical()[r])));
        Totals {
            physical: nodes.iter().map(|node| node.physical()[r]).sum(),
            advertised: nodes.iter().map(|node| node.shown[r]).sum(),
            requested: nodes.iter().map(|node| node.requested[r]).sum(),
            used: measured().map(|(used, _)| used).reduce(|a, b| a + b),
            measured: measured().map(|(_, physical)| physical).sum(),
        }
    })
}

fn render(status: &Status, when_empty: &str, with_nodes: bool) -> String {
    let mut parts = Vec::new();
    if status.pools.is_empty() {
        parts.push(printable(when_empty));
    } else {
        let pool_name = |pool: &Pool| if pool.name.is_empty() { "(none)".into() } else { pool.name.clone() };
        let pools =
            status.pools.iter().flat_map(|pool| rows([pool_name(pool), pool.nodes.len().to_string()], &pool.totals));
        parts.push(amounts(["POOL", "NODES"], pools));
        if with_nodes {
            let nodes = status.pools.iter().flat_map(|pool| pool.nodes.iter().map(move |node| (pool, node)));
            parts.push(amounts(
                ["NODE", "POOL"],
                nodes.flat_map(|(pool, node)| rows([node.name.clone(), pool_name(pool)], &node.totals)),
            ));
        }
        let [cpu, memory] = Resource::ALL.map(|resource| amount(resource, status.gained[resource]));
        let nodes = count(status.pools.iter().map(|pool| pool.nodes.len()).sum(), "node");
        parts.push(format!("Gained: {cpu} cores and {memory} of memory on {nodes}."));
    }
    parts.extend(status.canaries.iter().map(Comparison::render));
    parts.extend(reservations::render(&status.reservations));
    parts.extend(relief::render_evictions(&status.evictions));
    parts.extend(status.attention.iter().map(Finding::render));
    parts.join("\n\n") + "\n"
}

fn amounts(lead: [&str; 2], rows: impl Iterator<Item = Vec<String>>) -> String {
    let header = ["RESOURCE", "PHYSICAL", "ADVERTISED", "REQUESTED", "OF ADVERTISED", "USED", "OF PHYSICAL"];
    table(&[&lead[..], &header].concat(), &[3, 4, 5, 7], rows)
}

fn rows(lead: [String; 2], totals: &PerResource<Totals>) -> [Vec<String>; 2] {
    Resource::ALL.map(|resource| {
        let Totals { physical, advertised, requested, used, measured } = totals[resource];
        let share = |part: Quantity, whole: Quantity| {
            [amount(resource, part), bar(part.approximate(), whole.approximate(), 10)]
        };
        let sizes = [resource.name().into(), amount(resource, physical), amount(resource, advertised)];
        [&lead[..], &sizes, &share(requested, advertised), &used.map(|used| share(used, measured)).unwrap_or_default()]
            .concat()
    })
}
