//! The answer for each pool, and for the cluster.

use plimsoll_core::relief::Relief;
use plimsoll_core::{PerResource, Quantity, Resource};
use plimsoll_replay::{EVICTION_BUDGET, budget, in_parallel};
use serde::Serialize;

use crate::packing::Demand;
use crate::pool::Pool;
use crate::simulation::{Outcome, Setting, simulate};
use crate::workloads::{self, Risk, Waste};
use crate::{Error, History, NodeSize, advice, count};

/// What is tried, from the most careful on. The careful choice is among those that evict for memory alone.
const LADDER: [Setting; 6] = [
    setting(1.5, 1.0, Relief::Memory),
    setting(1.5, 1.5, Relief::Memory),
    setting(2.0, 1.5, Relief::Memory),
    setting(3.0, 2.0, Relief::Memory),
    setting(4.0, 2.5, Relief::All),
    setting(6.0, 4.0, Relief::All),
];
const NO_OVERCOMMIT: Setting = setting(1.0, 1.0, Relief::Off);
const RUNS_PER_POOL: usize = LADDER.len() + 1;
/// The careful choice may use this share of each budget.
const CAREFUL_SHARE: f64 = 0.5;
const HOURS_A_MONTH: f64 = 730.0;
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

const fn setting(cpu: f64, memory: f64, relief: Relief) -> Setting {
    Setting { ceilings: PerResource { cpu, memory }, relief }
}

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

/// The counts of nodes are those at each pool's peak. *After* is under the careful choice.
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
    pub(crate) selector: Option<String>,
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

/// What one config would do to one pool.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Choice {
    #[serde(flatten)]
    pub setting: Setting,
    pub nodes: usize,
    pub mean_nodes: f64,
    pub limited_by: Resource,
    /// The share of a node's time in which its pods use more than it has.
    pub overload: PerResource<f64>,
    pub evictions_per_day: f64,
    /// The largest share that it uses of a budget for overload or evictions.
    pub risk: f64,
    pub saving_per_month: Option<f64>,
}

/// Each point is the highest of its stretch of steps.
#[derive(Clone, Debug, Default)]
pub(crate) struct Charts {
    pub(crate) requested: PerResource<Vec<f64>>,
    pub(crate) used: PerResource<Vec<f64>>,
}

/// What a pool needs whatever the config.
struct Baseline {
    now: usize,
    /// `None` if the data has no nodes.
    mean_now: Option<f64>,
    packed: usize,
    for_usage: PerResource<usize>,
    for_pods: usize,
    pod_days: f64,
    price: Option<f64>,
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
        let settings = Vec::from_iter([NO_OVERCOMMIT].into_iter().chain(LADDER));
        let outcomes = in_parallel(pools.len() * RUNS_PER_POOL, |run| {
            let outcome = simulate(&pools[run / RUNS_PER_POOL], settings[run % RUNS_PER_POOL]);
            advance(pools.len() * RUNS_PER_POOL);
            outcome
        });
        let result = |(pool, outcomes): (&Pool<'_>, &[Outcome])| {
            let has_namesakes = pools.iter().filter(|other| other.group == pool.group).count() > 1;
            PoolResult::new(pool, &Vec::from_iter(settings.iter().copied().zip(outcomes)), has_namesakes, options)
        };
        let mut results = Vec::from_iter(pools.iter().zip(outcomes.chunks(RUNS_PER_POOL)).map(result));
        results.sort_by_key(|pool| std::cmp::Reverse(pool.nodes_now));

        let pinned = pools.iter().flat_map(|pool| &pool.members).filter(|member| member.is_pinned).count();
        let pinning =
            "are Guaranteed with whole CPUs, and count as pinned; if your kubelets pin none, pass --cpu-manager none";
        notes.extend((pinned > 0).then(|| format!("{} {pinning}", count(pinned, "pod"))));
        let total = |figure: fn(&PoolResult) -> usize| results.iter().map(figure).sum();
        let mut assessment = Self {
            days: history.days(),
            nodes_now: total(|pool| pool.nodes_now),
            nodes_packed: total(|pool| pool.nodes_packed),
            nodes_after: total(|pool| pool.nodes_after),
            nodes_bolder: total(|pool| pool.bolder.nodes),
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
    /// The first of the `runs` has no overcommit.
    fn new(pool: &Pool<'_>, runs: &[(Setting, &Outcome)], has_namesakes: bool, options: &Options) -> Self {
        let steps = pool.history.times.len();
        let demand = Demand::of(pool.members.iter(), steps);
        let baseline = Baseline::of(pool, &demand, options);
        let tried =
            Vec::from_iter(runs.iter().map(|&(setting, outcome)| Choice::new(pool, setting, outcome, &baseline)));
        // Of two that need as many nodes, the earlier has the lower ceilings.
        let best = |is_allowed: &dyn Fn(&Choice) -> bool| {
            (0..tried.len())
                .filter(|&run| run == 0 || is_allowed(&tried[run]))
                .min_by_key(|&run| tried[run].nodes)
                .unwrap_or(0)
        };
        let careful = &tried[best(&|choice| choice.setting.relief == Relief::Memory && choice.risk <= CAREFUL_SHARE)];
        let bolder = best(&|choice| choice.risk <= 1.0);
        let (wasteful, risky) = workloads::notable(pool, &runs[bolder].1.evictions);
        let [cpu, memory] = Resource::ALL.map(|resource| resource.show(pool.size.of(resource)));
        let thinned = |series: &PerResource<Vec<f64>>| {
            let highest = |stretch: &[f64]| stretch.iter().copied().fold(0.0, f64::max);
            PerResource::from_fn(|resource| series[resource].chunks(steps.div_ceil(POINTS)).map(highest).collect())
        };
        Self {
            name: if has_namesakes { format!("{} ({cpu} CPUs, {memory})", pool.group) } else { pool.group.clone() },
            group: pool.group.clone(),
            selector: pool.selector.clone(),
            node_size: PerResource::from_fn(|resource| resource.rounded(pool.size.of(resource))),
            pods: demand.most_pods(),
            nodes_now: baseline.now,
            nodes_packed: baseline.packed,
            nodes_after: careful.nodes,
            limited_by: careful.limited_by,
            is_at_pod_limit: careful.nodes <= baseline.for_pods && baseline.for_pods > 1,
            careful: careful.clone(),
            bolder: tried[bolder].clone(),
            wasteful,
            risky,
            charts: Charts { requested: thinned(&demand.requested), used: thinned(&demand.used) },
            tried,
        }
    }

    /// Such as `memory` or `the limit on pods`.
    pub fn limit(&self) -> &'static str {
        if self.is_at_pod_limit { "the limit on pods" } else { self.limited_by.name() }
    }
}

impl Baseline {
    fn of(pool: &Pool<'_>, demand: &Demand, options: &Options) -> Self {
        let history = pool.history;
        let mut present = vec![0usize; history.times.len()];
        for node in &pool.nodes {
            let steps = std::collections::BTreeSet::from_iter(node.steps.iter().cloned().flatten());
            steps.into_iter().for_each(|step| present[step] += 1);
        }
        let actual = present.iter().copied().max().filter(|&most| most > 0);
        let by_requests = demand.nodes_when_packed(pool);
        let now = actual.unwrap_or(by_requests);
        let for_usage = demand.nodes_for_usage(pool);
        let pod_steps: usize = pool.members.iter().map(|member| member.pod.steps.len()).sum();
        let price_of = |name: Option<&String>| options.prices.iter().rev().find(|(its, _)| its.as_ref() == name);
        Self {
            now,
            mean_now: actual.map(|_| present.iter().sum::<usize>() as f64 / present.len() as f64),
            packed: by_requests.min(now).max(for_usage.cpu).max(for_usage.memory),
            for_usage,
            for_pods: demand.nodes_for_pods(pool),
            pod_days: pod_steps as f64 * history.step_seconds as f64 / 86_400.0,
            price: price_of(Some(&pool.group)).or(price_of(None)).map(|&(_, price)| price),
        }
    }
}

impl Choice {
    /// A run that needs more nodes than tight packing does has gained nothing, and is no worse than that.
    fn new(pool: &Pool<'_>, setting: Setting, outcome: &Outcome, baseline: &Baseline) -> Self {
        let most = outcome.nodes.iter().copied().max().unwrap_or(0);
        let by_the_run = if setting == NO_OVERCOMMIT { baseline.packed } else { most.min(baseline.packed) };
        let nodes = by_the_run.max(baseline.for_usage.cpu).max(baseline.for_usage.memory);
        let node_steps = outcome.nodes.iter().sum::<usize>().max(1) as f64;
        let mean_nodes = (node_steps / outcome.nodes.len() as f64).min(nodes as f64);
        let overload = PerResource::from_fn(|resource| outcome.overloaded_steps[resource] as f64 / node_steps);
        let evictions = outcome.evictions.iter().sum::<usize>() as f64;
        let of_budgets = Resource::ALL.map(|resource| overload[resource] / budget(resource));
        let is_memory = match Resource::ALL.map(|resource| baseline.for_usage[resource] >= nodes && nodes > 1) {
            [for_cpu, for_memory] if for_cpu != for_memory => for_memory,
            _ => outcome.fullness.memory > outcome.fullness.cpu,
        };
        // A pool that is scaled today saves less than its peak suggests, and one that is not is not taken to start.
        let at_the_peak = baseline.now as f64 - nodes as f64;
        let saved = baseline.mean_now.map_or(at_the_peak, |mean_now| at_the_peak.min(mean_now - mean_nodes));
        Self {
            setting,
            nodes,
            mean_nodes,
            limited_by: if is_memory { Resource::Memory } else { Resource::Cpu },
            overload,
            evictions_per_day: evictions / pool.history.days(),
            risk: of_budgets.into_iter().fold(1000.0 * evictions / baseline.pod_days / EVICTION_BUDGET, f64::max),
            saving_per_month: baseline.price.map(|price| (saved.max(0.0) * price * HOURS_A_MONTH).round()),
        }
    }

    pub fn overcommits(&self) -> bool {
        self.setting != NO_OVERCOMMIT
    }

    /// Such as `cpu 2, memory 1.5, relief Memory`.
    pub fn config(&self) -> String {
        let Setting { ceilings: PerResource { cpu, memory }, relief } = self.setting;
        if self.overcommits() {
            format!("cpu {cpu}, memory {memory}, relief {relief:?}")
        } else {
            "no overcommit".into()
        }
    }

    /// For how long the average node is overloaded in a day, such as `0.4 min`.
    pub fn overloaded(&self, resource: Resource) -> String {
        match self.overload[resource] * 1440.0 {
            0.0 => "never".into(),
            ..0.1 => "< 0.1 min".into(),
            minutes => format!("{minutes:.1} min"),
        }
    }
}
