//! Several estimators side by side, and the ceiling that the evidence supports.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use plimsoll_core::Resource;
use serde::Serialize;

use crate::simulation::MAX_RATIO;
use crate::{Case, Outcome, Spec, budget};

const CEILINGS: [f64; 7] = [1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0];
/// A ceiling that keeps this share of the gain is high enough.
const ENOUGH: f64 = 0.97;

/// The cases, seeds and estimators to run.
pub struct Experiment<'a> {
    pub cases: Vec<Case<'a>>,
    pub seeds: Vec<u64>,
    /// None means all.
    pub estimators: Vec<Spec>,
}

/// The results of an experiment.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub seeds: Vec<u64>,
    pub cases: Vec<Table>,
}

/// The results for one resource and fleet.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    pub resource: &'static str,
    pub fleet: &'static str,
    pub relief: bool,
    pub workloads: usize,
    pub budget: f64,
    pub results: Vec<Row>,
    /// For a NodeOvercommitConfig whose nodes run `peak`, if that was among the estimators.
    pub recommended_ceiling: Option<f64>,
}

/// One estimator's result.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub estimator: String,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The gain as a share of the oracle's.
    pub score: f64,
    pub within_budget: bool,
}

impl Experiment<'_> {
    /// How often [`Experiment::run`] will call `advance`.
    pub fn length(&self) -> usize {
        self.cases.iter().map(|&case| self.runs(case).len() * self.seeds.len()).sum()
    }

    pub fn run(&self, advance: &(dyn Fn() + Sync)) -> Comparison {
        Comparison {
            seeds: self.seeds.clone(),
            cases: self.cases.iter().map(|&case| self.table(case, advance)).collect(),
        }
    }

    pub(crate) fn shown(&self, case: Case<'_>) -> Vec<Spec> {
        if self.estimators.is_empty() {
            Spec::all(case.resource, case.trace.step_seconds)
        } else {
            self.estimators.clone()
        }
    }

    /// Each estimator with its ceiling: those that are shown, and those that the score and the advice need.
    fn runs(&self, case: Case<'_>) -> Vec<(Spec, f64)> {
        let shown = self.shown(case);
        let oracle = Some(Spec::Oracle).filter(|oracle| !shown.contains(oracle));
        let capped = CEILINGS.into_iter().filter(|_| shown.contains(&Spec::Peak)).map(|ceiling| (Spec::Peak, ceiling));
        shown.iter().copied().chain(oracle).map(|spec| (spec, MAX_RATIO)).chain(capped).collect()
    }

    fn table(&self, case: Case<'_>, advance: &(dyn Fn() + Sync)) -> Table {
        let runs = self.runs(case);
        let seeds = self.seeds.len();
        let budget = budget(case.resource);
        let outcomes = in_parallel(runs.len() * seeds, |index| {
            let (spec, ceiling) = runs[index / seeds];
            let outcome = case.run(spec, ceiling, self.seeds[index % seeds]);
            advance();
            outcome
        });
        let means: Vec<_> = runs.into_iter().zip(outcomes.chunks(seeds).map(Outcome::mean)).collect();
        let find = |run| means.iter().find(|(found, _)| *found == run).map(|&(_, outcome)| outcome);
        let best = find((Spec::Oracle, MAX_RATIO)).unwrap_or_default().gain;
        let row = |&((spec, _), outcome): &((Spec, f64), Outcome)| Row {
            estimator: spec.to_string(),
            outcome,
            score: outcome.gain / best,
            within_budget: outcome.is_within_budgets(case.resource),
        };
        let capped = CEILINGS.into_iter().filter_map(|ceiling| Some((ceiling, find((Spec::Peak, ceiling))?)));
        Table {
            resource: case.resource.name(),
            fleet: case.fleet.name(),
            relief: case.relief.covers(case.resource),
            workloads: case.workloads().len(),
            budget,
            results: means.iter().take(self.shown(case).len()).map(row).collect(),
            recommended_ceiling: find((Spec::Peak, MAX_RATIO)).map(|free| recommend(capped, free.gain, case.resource)),
        }
    }
}

/// The lowest ceiling that costs little gain, but none at or above one that is over budget or was not put to the test.
fn recommend(capped: impl Iterator<Item = (f64, Outcome)>, free_gain: f64, resource: Resource) -> f64 {
    let mut chosen = 1.0;
    let is_proven = |outcome: &Outcome| outcome.is_within_budgets(resource) && !outcome.is_crowded;
    for (ceiling, outcome) in capped.take_while(|(_, outcome)| is_proven(outcome) && free_gain > 1.0) {
        chosen = ceiling;
        if outcome.gain >= ENOUGH * free_gain {
            break;
        }
    }
    chosen
}

/// `work(0)` to `work(count - 1)`, in that order.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < count);
    let share = || Vec::from_iter(std::iter::from_fn(take).map(|index| (index, work(index))));
    let mut done: Vec<_> = thread::scope(|scope| {
        let workers =
            Vec::from_iter((0..thread::available_parallelism().map_or(1, usize::from)).map(|_| scope.spawn(share)));
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    done.sort_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ceiling_is_as_low_as_the_gain_allows_and_never_over_budget() {
        for (free_gain, overloads, want) in [
            (1.5, [0.0, 0.0, 0.0], 1.5),
            (5.0, [0.0, 0.0, 0.0], 2.0),
            (5.0, [0.0, 0.1, 0.0], 1.25),
            (5.0, [0.1, 0.0, 0.0], 1.0),
            (0.9, [0.0, 0.0, 0.0], 1.0),
        ] {
            let capped = CEILINGS
                .into_iter()
                .zip(overloads)
                .map(|(at, overload)| (at, Outcome { gain: at.min(free_gain), overload, ..Outcome::default() }));
            assert_eq!(recommend(capped, free_gain, Resource::Cpu), want);
        }
        let crowded_from_two =
            CEILINGS.map(|at| (at, Outcome { gain: at, is_crowded: at >= 2.0, ..Outcome::default() }));
        assert_eq!(recommend(crowded_from_two.into_iter(), 5.0, Resource::Cpu), 1.5);
    }
}
