//! One pool's own pods, as they came and went, on nodes that Plimsoll overcommits and an autoscaler adds and removes.
//!
//! The first day is played backwards beforehand and not counted. So the history starts on a pool that has had a day to
//! learn and to shrink, and holds just the pods of its first step.

mod machine;
mod placement;
mod samples;

use std::time::Duration;

use machine::{Machine, Tenant};
use plimsoll_core::estimate::Method;
use plimsoll_core::relief::{PoolSize, Relief};
use plimsoll_core::{DAY_SECONDS, PerResource, Resource, Timestamp};
use plimsoll_replay::product::{Estimation, Evictions};
use serde::Serialize;

use crate::packing::TOLERANCE;
use crate::pool::Pool;

/// A NodeOvercommitConfig's spec.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Setting {
    pub ceilings: PerResource<f64>,
    pub relief: Relief,
}

impl Setting {
    /// At a ceiling of 1 an estimate changes nothing, and the autoscaler goes by requests alone.
    fn needs_an_estimate(self, resource: Resource) -> bool {
        self.ceilings[resource] > 1.0
    }
}

/// What one run comes to.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outcome {
    /// For each step.
    pub(crate) nodes: Vec<usize>,
    pub(crate) overloaded_steps: PerResource<usize>,
    /// For each workload.
    pub(crate) evictions: Vec<usize>,
    /// The share of what the nodes advertise that is requested, summed over the steps.
    pub(crate) fullness: PerResource<f64>,
}

struct Simulation<'a> {
    pool: &'a Pool<'a>,
    setting: Setting,
    machines: Vec<Machine>,
    estimation: PerResource<Estimation>,
    record: Evictions,
    /// The step that is being played.
    step: usize,
    /// It goes forwards in the prelude too.
    now: Timestamp,
    machines_made: usize,
    outcome: Outcome,
}

pub(crate) fn simulate(pool: &Pool<'_>, setting: Setting) -> Outcome {
    let history = pool.history;
    let steps = history.times.len();
    let step_length = Duration::from_secs(history.step_seconds);
    // The overhead is one more workload.
    let estimation =
        |r| Estimation::new(r, Method::Peak, step_length, pool.workloads.len() + 1, setting.relief.covers(r));
    let fresh_outcome = || Outcome { evictions: vec![0; pool.workloads.len()], ..Outcome::default() };
    let mut simulation = Simulation {
        pool,
        setting,
        machines: Vec::new(),
        estimation: PerResource::from_fn(estimation),
        record: Evictions::default(),
        step: 0,
        now: Timestamp::default(),
        machines_made: 0,
        outcome: fresh_outcome(),
    };

    let turn = (DAY_SECONDS.div_ceil(history.step_seconds) as usize).min(steps - 1);
    let [mut backwards, mut forwards] = [turn + 1, steps].map(|steps| vec![Vec::new(); steps]);
    for (number, member) in pool.members.iter().enumerate() {
        let life = &member.pod.steps;
        if life.start <= turn {
            backwards[turn.min(life.end - 1)].push(number);
        }
        if life.start > 0 {
            forwards[life.start].push(number);
        }
    }
    for (step, arrivals) in backwards.into_iter().enumerate().rev() {
        simulation.play(step, arrivals);
    }
    simulation.outcome = fresh_outcome();
    for (step, arrivals) in forwards.into_iter().enumerate() {
        simulation.play(step, arrivals);
    }
    simulation.outcome
}

impl Simulation<'_> {
    /// Each decision rests on the samples of the step before.
    fn play(&mut self, step: usize, arrivals: Vec<usize>) {
        let hour_of = |step: usize| self.pool.history.times[step].div_euclid(3600);
        if hour_of(step) != hour_of(self.step) {
            for resource in Resource::ALL {
                let agents = self.machines.iter_mut().map(|machine| &mut machine.agents[resource]);
                self.estimation[resource].end_the_hour(agents, hour_of(self.step).rem_euclid(24) as usize);
            }
        }
        self.step = step;
        self.now = self.now + Duration::from_secs(self.pool.history.step_seconds);
        self.machines.iter_mut().for_each(|machine| machine.dismiss(step));
        self.machines.retain(|machine| !machine.tenants.is_empty());
        let evicted = self.relieve();
        self.estimate();
        for (tenant, short) in evicted {
            self.replace(tenant, short);
        }
        self.schedule(arrivals);
        self.consolidate();
        self.machines.retain(|machine| !machine.tenants.is_empty());
        self.measure();
    }

    fn relieve(&mut self) -> Vec<(Tenant, Resource)> {
        let mut evicted = Vec::new();
        for resource in [Resource::Memory, Resource::Cpu].into_iter().filter(|&it| self.setting.relief.covers(it)) {
            let overloaded = self.machines.iter().filter(|machine| machine.is_overloaded(resource)).count();
            let pool_size = PoolSize { nodes: self.machines.len(), overloaded };
            for machine in self.machines.iter_mut().filter(|machine| machine.is_overloaded(resource)) {
                let mut victims = self.record.relieve(&machine.as_patient(resource, self.pool), pool_size, self.now);
                victims.sort_unstable_by(|a, b| b.cmp(a));
                for tenant in victims.into_iter().map(|index| machine.remove(index)) {
                    self.outcome.evictions[tenant.workload] += 1;
                    evicted.push((tenant, resource));
                }
            }
        }
        evicted
    }

    fn estimate(&mut self) {
        for resource in Resource::ALL.into_iter().filter(|&resource| self.setting.needs_an_estimate(resource)) {
            let estimation = &mut self.estimation[resource];
            estimation.set_nodes(self.machines.len());
            for machine in &mut self.machines {
                let shared_pool = machine.shared_pool(resource);
                let may_count_on_relief = machine.is_mostly_evictable(resource);
                let estimate = estimation.ratio(&mut machine.agents[resource], shared_pool, may_count_on_relief);
                let is_resting = self.record.is_resting(machine.number, resource, self.now);
                machine.ratios[resource] = if is_resting { 1.0 } else { estimate.min(self.setting.ceilings[resource]) };
            }
        }
    }

    fn measure(&mut self) {
        self.outcome.nodes.push(self.machines.len());
        let mut requested = PerResource::<f64>::default();
        let mut advertised = PerResource::<f64>::default();
        for machine in &mut self.machines {
            for resource in Resource::ALL {
                let estimation = self.setting.needs_an_estimate(resource).then_some(&mut self.estimation[resource]);
                machine.sample(resource, self.step, self.pool, estimation);
                let load = machine.load(resource);
                self.outcome.overloaded_steps[resource] += usize::from(load.used > load.size * (1.0 + TOLERANCE));
                requested[resource] += machine.requested[resource];
                advertised[resource] += machine.target(resource).max(machine.requested[resource]);
            }
        }
        for resource in Resource::ALL.into_iter().filter(|&resource| advertised[resource] > 0.0) {
            self.outcome.fullness[resource] += requested[resource] / advertised[resource];
        }
    }
}
