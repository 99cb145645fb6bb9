//! The answer for each pool, and for the cluster.

use plimsoll_core::{PerResource, Quantity, Resource, count};
use plimsoll_replay::in_parallel;
use serde::Serialize;
use std::collections::BTreeSet;

use crate::choice::{Baseline, Choice, LADDER, Ladder};
use crate::packing::{Demand, highest};
use crate::pool::Pool;
use crate::simulation::{Outcome, simulate};
use crate::workloads::{self, Risk, Waste};
use crate::{Error, History, NodeSize, advice};

/// A chart has at most this many points.
const POINTS: usize = 168;
const NOT_MODELLED: [&str; 6] = [
    "Affinities, topology spread, taints, volumes' zones, GPUs and other devices: any pod may go to any node of its pool",
    "Priorities, disruption budgets and do-not-evict annotations",
    "Spare nodes for a failure or an upgrade, and the minutes that a new node takes",
    "NUMA zones, and kubelets that pin memory",
    "Spikes of CPU shorter than a step, and OOM kills that come before relief does",
    "Anything that did not happen in this history, such as a yearly peak",
];

/// What the user knows and the data does not.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub node_size: Option<NodeSize>,
    pub pool_label: Option<String>,
    /// Whether kubelets pin the CPUs of Guaranteed pods.
    pub pins_cpus: bool,
    /// For an hour of one node: of the pool of that name, or else of any.
    pub prices: Vec<(Option<String>, f64)>,
}

/// The counts of nodes are those at the peak. *After* is under the careful choice.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assessment {
    pub days: f64,
    pub nodes_now: usize,
    /// With tighter packing alone.
    pub nodes_packed: usize,
    pub nodes_after: usize,
    pub nodes_bolder: usize,
    /// That of the largest pool.
    pub limited_by: Resource,
    pub saving_per_month: Option<f64>,
    pub verdict: String,
    pub pools: Vec<PoolResult>,
    /// The NodeOvercommitConfigs of the careful choice, as YAML.
    pub configs: String,
    pub notes: Vec<String>,
    pub not_modelled: [&'static str; 6],
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolResult {
    pub name: String,
    #[serde(skip)]
    pub(crate) group: String,
    #[serde(skip)]
    pub(crate) label: Option<(String, String)>,
    #[serde(skip)]
    pub(crate) unless: BTreeSet<String>,
    pub node_size: PerResource<Quantity>,
    pub pods: usize,
    pub nodes_now: usize,
    pub nodes_packed: usize,
    pub nodes_after: usize,
    pub limited_by: Resource,
    /// It is in fact the kubelets' limit on pods that keeps the pool from shrinking.
    pub is_at_pod_limit: bool,
    pub careful: Choice,
    pub bolder: Choice,
    pub tried: Vec<Choice>,
    pub wasteful: Vec<Waste>,
    pub risky: Vec<Risk>,
    #[serde(skip)]
    pub(crate) charts: Charts,
}

/// Each point is the highest of its stretch of steps.
#[derive(Clone, Debug, Default)]
pub(crate) struct Charts {
    pub(crate) requested: PerResource<Vec<f64>>,
    pub(crate) used: PerResource<Vec<f64>>,
}

/// A pool that has been replayed under each config.
struct Replayed<'a> {
    pool: &'a Pool<'a>,
    demand: Demand,
    ladder: Ladder,
    outcomes: &'a [Outcome],
}

impl Assessment {
    /// `advance` hears how many runs there are in all, after each.
    pub fn of(history: &History, options: &Options, advance: &(dyn Fn(usize) + Sync)) -> Result<Self, Error> {
        let mut notes = history.notes.clone();
        let pools = Pool::all(history, options, &mut notes)?;
        if let Some(name) =
            options.prices.iter().flat_map(|(name, _)| name).find(|&name| pools.iter().all(|it| it.group != *name))
        {
            return Err(Error(format!("--node-price names {name:?}, which is no pool; assess without it to see them")));
        }
        let runs = pools.len() * LADDER.len();
        let outcomes = in_parallel(runs, |run| {
            let outcome = simulate(&pools[run / LADDER.len()], LADDER[run % LADDER.len()]);
            advance(runs);
            outcome
        });
        let replayed = Vec::from_iter(pools.iter().zip(outcomes.chunks(LADDER.len())).map(|(pool, outcomes)| {
            let demand = Demand::of(pool.members.iter(), history.times.len());
            Replayed { pool, ladder: Ladder::new(pool, &demand, outcomes, options), demand, outcomes }
        }));
        let mut results = Vec::from_iter(replayed.iter().map(|one| PoolResult::new(one, &replayed)));
        let total = |figure: fn(&PoolResult) -> usize| {
            Baseline::peak_together(replayed.iter().map(|it| &it.ladder.baseline).zip(results.iter().map(figure)))
        };
        let nodes_now = total(|pool| pool.nodes_now);
        let nodes_packed = total(|pool| pool.nodes_packed);
        let nodes_after = total(|pool| pool.nodes_after);
        let nodes_bolder = total(|pool| pool.bolder.nodes);
        results.sort_by_key(|pool| std::cmp::Reverse(pool.nodes_now));

        if nodes_now < results.iter().map(|pool| pool.nodes_now).sum() {
            notes.push(
                "The pools were largest at different times, so the cluster's counts are less than their sums".into(),
            );
        }
        notes.extend(advice::on_missing_requests(history));
        let pinned = pools.iter().flat_map(|pool| &pool.members).filter(|member| member.is_pinned).count();
        let pinning =
            "counted as pinned, being Guaranteed with whole CPUs; if your kubelets pin none, pass --cpu-manager none";
        notes.extend((pinned > 0).then(|| format!("{} {pinning}", count(pinned, "pod"))));
        let mut assessment = Self {
            days: history.days(),
            nodes_now,
            nodes_packed,
            nodes_after,
            nodes_bolder,
            limited_by: results
                .iter()
                .max_by_key(|pool| pool.nodes_after)
                .map_or(Resource::Cpu, |pool| pool.limited_by),
            saving_per_month: results.iter().filter_map(|pool| pool.careful.saving_per_month).reduce(|a, b| a + b),
            verdict: String::new(),
            configs: advice::configs(&results),
            pools: results,
            notes: advice::on_the_length(history.days()).into_iter().chain(notes).collect(),
            not_modelled: NOT_MODELLED,
        };
        assessment.verdict = advice::verdict(&assessment);
        Ok(assessment)
    }
}

impl PoolResult {
    fn new(one: &Replayed<'_>, all: &[Replayed<'_>]) -> Self {
        let Replayed { pool, demand, ladder: Ladder { baseline, rungs }, outcomes } = one;
        let steps = pool.history.times.len();
        let namesakes = Vec::from_iter(all.iter().filter(|it| it.pool.group == pool.group).map(|it| &it.ladder));
        let [careful, bolder] = Ladder::choose(&namesakes);
        let careful = &rungs[careful];
        let (wasteful, risky) = workloads::notable(pool, &outcomes[bolder].evictions);
        let [cpu, memory] = Resource::ALL.map(|resource| resource.show(pool.size.of(resource)));
        let thinned = |series: &PerResource<Vec<f64>>| {
            PerResource::from_fn(|resource| {
                series[resource].chunks(steps.div_ceil(POINTS)).map(|it| highest(it).1).collect()
            })
        };
        Self {
            name: if namesakes.len() > 1 {
                format!("{} ({cpu} CPUs, {memory})", pool.group)
            } else {
                pool.group.clone()
            },
            group: pool.group.clone(),
            label: pool.label.clone(),
            unless: pool.unless.clone(),
            node_size: PerResource::from_fn(|resource| resource.rounded(pool.size.of(resource))),
            pods: demand.most_pods(),
            nodes_now: baseline.now,
            nodes_packed: baseline.packed,
            nodes_after: careful.nodes,
            // Where nothing is gained, the boldest run shows what stands in the way.
            limited_by: if careful.overcommits() { careful } else { &rungs[rungs.len() - 1] }.limited_by,
            is_at_pod_limit: careful.nodes <= baseline.for_pods && baseline.for_pods > 1,
            careful: careful.clone(),
            bolder: rungs[bolder].clone(),
            wasteful,
            risky,
            charts: Charts { requested: thinned(&demand.requested), used: thinned(&demand.used) },
            tried: rungs.clone(),
        }
    }

    /// Such as `memory` or `the limit on pods`.
    pub fn limit(&self) -> &'static str {
        match self.limited_by {
            _ if self.is_at_pod_limit => "the limit on pods",
            Resource::Cpu => "CPU",
            Resource::Memory => "memory",
        }
    }
}
