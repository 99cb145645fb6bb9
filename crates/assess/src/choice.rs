//! The configs that are tried, what each would do to a pool, and which of them to recommend.

use plimsoll_core::relief::Relief;
use plimsoll_core::{DAY_SECONDS, PerResource, Resource};
use plimsoll_replay::{EVICTION_BUDGET, budget};
use serde::Serialize;

use crate::Options;
use crate::packing::{Demand, overloaded_steps_as_placed};
use crate::pool::Pool;
use crate::simulation::{Outcome, Setting};

/// What is tried, from the most careful on. The careful choice is among those that evict for memory alone.
pub(crate) const LADDER: [Setting; 6] = [
    NO_OVERCOMMIT,
    setting(1.5, 1.0, Relief::Memory),
    setting(1.5, 1.5, Relief::Memory),
    setting(2.0, 1.5, Relief::Memory),
    setting(3.0, 2.0, Relief::Memory),
    setting(4.0, 2.5, Relief::All),
];
const NO_OVERCOMMIT: Setting = setting(1.0, 1.0, Relief::Off);
/// The careful choice may use this share of each budget.
const CAREFUL_SHARE: f64 = 0.5;
const HOURS_A_MONTH: f64 = 730.0;
/// Nodes that are there for less than this and are not needed for the requests are an upgrade's.
const SURGE_SECONDS: u64 = 3 * 3600;

const fn setting(cpu: f64, memory: f64, relief: Relief) -> Setting {
    Setting { ceilings: PerResource { cpu, memory }, relief }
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

/// What a pool has and needs whatever the config.
pub(crate) struct Baseline {
    pub(crate) now: usize,
    pub(crate) packed: usize,
    pub(crate) for_pods: usize,
    /// The nodes that stayed, for each step.
    lasting: Vec<usize>,
    /// `None` if the data has no nodes.
    mean_now: Option<f64>,
    for_usage: PerResource<usize>,
    pod_days: f64,
    price: Option<f64>,
}

/// A pool with a choice for each rung of the ladder.
pub(crate) struct Ladder {
    pub(crate) baseline: Baseline,
    pub(crate) rungs: Vec<Choice>,
}

impl Ladder {
    pub(crate) fn new(pool: &Pool<'_>, demand: &Demand, outcomes: &[Outcome], options: &Options) -> Self {
        let mut present = vec![0usize; pool.history.times.len()];
        for node in &pool.nodes {
            let steps = std::collections::BTreeSet::from_iter(node.steps.iter().cloned().flatten());
            steps.into_iter().for_each(|step| present[step] += 1);
        }
        let mut baseline = Baseline::new(pool, demand, &present, options);
        let mut plain = Choice::new(pool, NO_OVERCOMMIT, &outcomes[0], &baseline);
        if plain.risk > 1.0 && baseline.mean_now.is_some() {
            // The pods use more than they request, so the loose packing is all that keeps their nodes healthy.
            baseline.packed = baseline.packed.max(baseline.now);
            let as_it_was =
                Outcome { nodes: present, overloaded_steps: overloaded_steps_as_placed(pool), ..outcomes[0].clone() };
            plain = Choice::new(pool, NO_OVERCOMMIT, &as_it_was, &baseline);
        }
        let others = LADDER.into_iter().zip(outcomes).skip(1);
        let others = others.map(|(setting, outcome)| Choice::new(pool, setting, outcome, &baseline));
        Self { rungs: [plain].into_iter().chain(others).collect(), baseline }
    }

    /// The rungs of the careful and the bolder choice, for pools that share a label and so a config. Each must bear it.
    pub(crate) fn choose(sizes: &[&Self]) -> [usize; 2] {
        // Of two that need as many nodes, the earlier has the lower ceilings.
        let best = |is_allowed: fn(&Choice) -> bool| {
            let allowed =
                (0..LADDER.len()).filter(|&rung| rung == 0 || sizes.iter().all(|it| is_allowed(&it.rungs[rung])));
            allowed.min_by_key(|&rung| sizes.iter().map(|it| it.rungs[rung].nodes).sum::<usize>()).unwrap_or(0)
        };
        [best(|it| it.setting.relief == Relief::Memory && it.risk <= CAREFUL_SHARE), best(|it| it.risk <= 1.0)]
    }
}

impl Baseline {
    fn new(pool: &Pool<'_>, demand: &Demand, present: &[usize], options: &Options) -> Self {
        let history = pool.history;
        let surge = (SURGE_SECONDS / history.step_seconds) as usize;
        let fewest_from = |step: usize| present[step..].iter().take(surge + 1).copied().min().unwrap_or(0);
        let last_whole = present.len().saturating_sub(surge + 1);
        let lasting = Vec::from_iter((0..present.len()).map(|step| fewest_from(step.min(last_whole))));
        let [most, most_lasting] = [present, &lasting].map(|counts| counts.iter().copied().max().unwrap_or(0));
        let by_requests = demand.nodes_when_packed(pool);
        let now = if most > 0 { by_requests.clamp(most_lasting, most) } else { by_requests };
        let for_usage = demand.nodes_for_usage(pool);
        let pod_steps: usize = pool.members.iter().map(|member| member.pod.steps.len()).sum();
        let price_of = |name: Option<&String>| options.prices.iter().rev().find(|(its, _)| its.as_ref() == name);
        Self {
            now,
            packed: by_requests.min(now).max(for_usage.cpu).max(for_usage.memory),
            for_pods: demand.nodes_for_pods(pool),
            lasting,
            mean_now: (most > 0).then(|| present.iter().sum::<usize>() as f64 / present.len() as f64),
            for_usage,
            pod_days: pod_steps as f64 * history.step_seconds as f64 / DAY_SECONDS as f64,
            price: price_of(Some(&pool.group)).or(price_of(None)).map(|&(_, price)| price),
        }
    }

    /// The most nodes at any one time, where each pool has that many at its own peak and fewer while it was smaller.
    pub(crate) fn peak_together<'a>(pools: impl Iterator<Item = (&'a Self, usize)>) -> usize {
        let mut sums = Vec::new();
        for (Self { lasting, .. }, nodes) in pools {
            let beyond = nodes.saturating_sub(lasting.iter().copied().max().unwrap_or(0));
            sums.resize(lasting.len(), 0);
            sums.iter_mut().zip(lasting).for_each(|(sum, present)| *sum += nodes.min(present + beyond));
        }
        sums.into_iter().max().unwrap_or(0)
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
