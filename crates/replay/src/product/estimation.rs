//! Feeds the estimator of one resource, as the agents and the controller do.

use std::time::Duration;

use plimsoll_core::estimate::{
    Caution, Estimator, HourUsage, Method, Outlook, PodHistory, Profile, Replicas, SharedPool, Tally, Tick, Trial,
    predict,
};
use plimsoll_core::relief::Load;
use plimsoll_core::{DEFAULT_WARM_UP, Resource};

/// What the controller knows of one pool. Its workloads are known by their numbers.
pub struct Estimation {
    resource: Resource,
    method: Method,
    step: Duration,
    tick: Tick,
    workloads: Vec<Workload>,
    /// The workloads on the node that is being predicted, and for each workload its place among them.
    present: Vec<(usize, Replicas)>,
    places: Vec<u32>,
    caution: Caution,
    trial: Trial,
}

#[derive(Clone, Default)]
struct Workload {
    profile: Option<Profile>,
    request: f64,
    witnesses: Vec<HourUsage>,
}

/// What one node's agent remembers.
#[derive(Clone, Default)]
pub struct Agent {
    estimator: Estimator,
    /// In the order of their arrival.
    pods: Vec<Pod>,
    /// The pods that have left in this hour.
    departed: Vec<(usize, Tally)>,
    is_full: bool,
    /// The last that was predicted.
    pub peak: f64,
}

#[derive(Clone, Copy)]
struct Pod {
    workload: Option<usize>,
    history: PodHistory,
    tally: Tally,
}

impl Agent {
    /// The pod at `index` has left, and those after it have moved up.
    pub fn leave(&mut self, index: usize) {
        let Pod { workload, tally, .. } = self.pods.remove(index);
        self.departed.extend(workload.map(|workload| (workload, tally)));
    }
}

impl Estimation {
    pub fn new(resource: Resource, method: Method, step: Duration, workloads: usize, has_relief: bool) -> Self {
        Self {
            resource,
            method,
            step,
            tick: Tick::new(step, DEFAULT_WARM_UP),
            workloads: vec![Workload::default(); workloads],
            present: Vec::new(),
            places: vec![0; workloads],
            caution: Caution { has_relief, ..Caution::default() },
            trial: Trial::default(),
        }
    }

    pub fn set_nodes(&mut self, count: usize) {
        self.caution.nodes = count.try_into().ok();
    }

    pub fn arrive(&mut self, agent: &mut Agent, workload: Option<usize>, request: f64) {
        agent.pods.push(Pod { workload, history: PodHistory::new(request), tally: Tally::default() });
        if let Some(workload) = workload {
            self.workloads[workload].request = request;
        }
    }

    /// Takes one sample of each pod of a node that has this load, and whose pods request that much.
    pub fn record(
        &mut self,
        agent: &mut Agent,
        samples: impl Iterator<Item = Option<f64>>,
        load: Load,
        requested: f64,
    ) {
        for (pod, sample) in agent.pods.iter_mut().zip(samples) {
            pod.history.record(self.resource, sample, self.tick);
            pod.tally.count(&pod.history, self.tick);
        }
        if requested > load.size {
            let hours = self.step.as_secs_f64() / 3600.0;
            self.trial.full_hours += hours * f64::from(agent.is_full);
            self.trial.overloaded_hours += hours * f64::from(load.used >= load.overloaded_from(self.resource));
        }
    }

    pub fn end_the_hour<'a>(&mut self, agents: impl Iterator<Item = &'a mut Agent>, hour_of_day: usize) {
        let mut heard = Vec::new();
        for agent in agents {
            self.trial.nodes += 1;
            let mut tallies = std::mem::take(&mut agent.departed);
            tallies
                .extend(agent.pods.iter_mut().filter_map(|pod| Some((pod.workload?, std::mem::take(&mut pod.tally)))));
            tallies.sort_unstable_by_key(|&(workload, _)| workload);
            for pods in tallies.chunk_by(|a, b| a.0 == b.0) {
                let (workload, mut sum) = pods[0];
                pods[1..].iter().for_each(|&(_, tally)| sum.merge(tally));
                heard.push(workload);
                self.workloads[workload].witnesses.extend(sum.usage());
            }
        }
        for number in heard {
            let Workload { profile, request, witnesses, .. } = &mut self.workloads[number];
            if let Some(usage) = HourUsage::agreed(witnesses, *request, profile.as_ref()) {
                profile.get_or_insert_default().learn(self.resource, hour_of_day, usage);
            }
            witnesses.clear();
        }
        let trial = std::mem::take(&mut self.trial);
        if self.caution.has_relief {
            self.caution.margin = self.caution.margin.after(self.resource, trial);
        }
    }

    /// For a node whose shared pool has that size. Call it once in each step.
    pub fn ratio(&mut self, agent: &mut Agent, allocatable: f64, may_count_on_relief: bool) -> f64 {
        let Self { resource, tick, .. } = *self;
        self.present.clear();
        for (pod, workload) in agent.pods.iter().filter_map(|pod| Some((pod, pod.workload?))) {
            let place = &mut self.places[workload];
            // It may be left over from another node.
            if self.present.get(*place as usize).is_none_or(|&(other, _)| other != workload) {
                *place = self.present.len() as u32;
                self.present.push((workload, Replicas::default()));
            }
            self.present[*place as usize].1.add(resource, &pod.history, tick);
        }
        let profile_of = |workload: usize| self.workloads[workload].profile.as_ref();
        let known =
            self.present.iter().map(|(workload, replicas)| Outlook::new(resource, replicas, profile_of(*workload)));
        let lone = agent
            .pods
            .iter()
            .filter(|pod| pod.workload.is_none())
            .map(|pod| Outlook::alone(resource, &pod.history, tick));
        let caution = Caution { has_relief: self.caution.has_relief && may_count_on_relief, ..self.caution };
        let prediction = predict(resource, known.chain(lone), caution);
        // A trace has no stalls or kills.
        let pool = SharedPool { resource, allocatable, is_under_pressure: false, is_blind: false };
        agent.is_full = prediction.fills(pool);
        agent.peak = prediction.peak;
        agent.estimator.step(self.method, pool, &prediction, tick).value()
    }
}
