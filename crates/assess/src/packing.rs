//! What a pool's pods request and use over time, and the nodes that this takes with no overcommit.

use plimsoll_core::{PerResource, Resource};

use crate::pool::{Member, Pool};

/// Sums of floats may be off in their last bits.
pub(crate) const TOLERANCE: f64 = 1e-9;

/// For each step, over the pods that are placed.
pub(crate) struct Demand {
    pub(crate) requested: PerResource<Vec<f64>>,
    pub(crate) used: PerResource<Vec<f64>>,
    pods: Vec<f64>,
}

impl Demand {
    pub(crate) fn of<'a>(members: impl Iterator<Item = &'a Member<'a>>, steps: usize) -> Self {
        let zeros = || PerResource::from_fn(|_| vec![0.0; steps]);
        let mut demand = Self { requested: zeros(), used: zeros(), pods: vec![0.0; steps] };
        for Member { pod, requests, .. } in members {
            pod.steps.clone().for_each(|step| demand.pods[step] += 1.0);
            for resource in Resource::ALL {
                for step in pod.steps.clone() {
                    demand.requested[resource][step] += requests[resource];
                    demand.used[resource][step] += pod.used(resource, step);
                }
            }
        }
        demand
    }

    pub(crate) fn most_pods(&self) -> usize {
        highest(&self.pods).1 as usize
    }

    /// The nodes that the usage alone would fill at its peak, for each resource.
    pub(crate) fn nodes_for_usage(&self, pool: &Pool<'_>) -> PerResource<usize> {
        PerResource::from_fn(|resource| {
            let size = pool.size.of(resource);
            let room = |step: usize| (size - pool.overhead.usage[resource][step]).max(size / 100.0);
            let filled = self.used[resource].iter().enumerate().map(|(step, used)| used / room(step));
            let (step, nodes) = highest(&Vec::from_iter(filled));
            let whole = pack(pool, step, |member| [member.pod.used(resource, step) / room(step), 0.0, 0.0]);
            if nodes > 0.0 { whole.max((nodes - TOLERANCE).ceil() as usize) } else { 0 }
        })
    }

    pub(crate) fn nodes_for_pods(&self, pool: &Pool<'_>) -> usize {
        self.most_pods().div_ceil(pool.room_for_pods())
    }

    /// The nodes that the requests take when they are packed tightly, at the steps at which that is hardest.
    pub(crate) fn nodes_when_packed(&self, pool: &Pool<'_>) -> usize {
        let fullest = [&self.requested.cpu, &self.requested.memory, &self.pods].map(|series| highest(series).0);
        let shares = |member: &Member<'_>| {
            let [cpu, memory] = Resource::ALL.map(|resource| member.requests[resource] / pool.room(resource));
            [cpu, memory, 1.0 / pool.room_for_pods() as f64]
        };
        fullest.into_iter().map(|step| pack(pool, step, shares)).max().unwrap_or(0)
    }
}

/// The step with the highest value, and that value.
pub(crate) fn highest(series: &[f64]) -> (usize, f64) {
    series.iter().copied().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

/// The steps in which nodes were overloaded with the pods where they really were, summed over the nodes.
pub(crate) fn overloaded_steps_as_placed(pool: &Pool<'_>) -> PerResource<usize> {
    let mut placed = Vec::from_iter(pool.members.iter().filter(|member| member.pod.node.is_some()));
    placed.sort_by_key(|member| member.pod.node);
    let mut overloaded = PerResource::<usize>::default();
    for neighbours in placed.chunk_by(|a, b| a.pod.node == b.pod.node) {
        let demand = Demand::of(neighbours.iter().copied(), pool.history.times.len());
        for resource in Resource::ALL {
            let steps = demand.used[resource].iter().zip(&pool.overhead.usage[resource]);
            overloaded[resource] += steps.filter(|&(used, overhead)| used + overhead > pool.size.of(resource)).count();
        }
    }
    overloaded
}

/// The largest pod first, each on the first node that has room. `shares` are of a node's CPU, memory and pods.
fn pack(pool: &Pool<'_>, step: usize, shares: impl Fn(&Member<'_>) -> [f64; 3]) -> usize {
    let mut pods = Vec::from_iter(pool.members.iter().filter(|member| member.pod.steps.contains(&step)).map(shares));
    pods.sort_by(|a, b| b[0].max(b[1]).total_cmp(&a[0].max(a[1])));
    let mut nodes = Vec::<[f64; 3]>::new();
    for pod in pods {
        match nodes.iter_mut().find(|node| (0..3).all(|part| node[part] + pod[part] <= 1.0 + TOLERANCE)) {
            Some(node) => (0..3).for_each(|part| node[part] += pod[part]),
            None => nodes.push(pod),
        }
    }
    nodes.len()
}
