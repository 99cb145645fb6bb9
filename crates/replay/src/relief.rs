//! The product's relief, with its limits, on a simulated fleet.

use std::collections::VecDeque;

use plimsoll_core::relief::{self, Haven, Load, Mover, PoolSize};
use plimsoll_core::{PerResource, Timestamp};

use crate::case::Case;
use crate::product::{Evictions, Patient, Resident};
use crate::simulation::{MAX_PODS, Node, Tenant};

/// Evicts from overloaded nodes, and holds the evicted pods until they are placed.
pub(crate) struct Evictor<'a> {
    case: Case<'a>,
    is_on: bool,
    ceiling: f64,
    record: Evictions,
    /// In the order of their eviction, each with the lifetime that it has left.
    waiting: VecDeque<Tenant<'a>>,
    pub(crate) evictions: usize,
    pub(crate) steps_waited: usize,
}

impl<'a> Evictor<'a> {
    pub(crate) fn new(case: Case<'a>, may_evict: bool, ceiling: f64) -> Self {
        let is_on = may_evict && case.relief.covers(case.resource);
        Self {
            case,
            is_on,
            ceiling,
            record: Evictions::default(),
            waiting: VecDeque::new(),
            evictions: 0,
            steps_waited: 0,
        }
    }

    /// The places of the node's victims, the last first.
    pub(crate) fn relieve(&mut self, nodes: &[Node<'a>], number: usize) -> Vec<usize> {
        let node = &nodes[number];
        if !self.is_on || !self.is_overloaded(node) {
            return Vec::new();
        }
        let unit = self.case.unit();
        let resident = |it: &Tenant<'_>| Resident {
            workload: it.pod.owner,
            request: it.pod.request * unit,
            used: it.used * unit,
            is_evictable: true,
            moved_at: it.was_moved.then(|| self.time(it.start)),
        };
        let residents = node.tenants.iter().map(resident).collect();
        let patient = Patient { number, resource: self.case.resource, load: node.load(unit), residents };
        let pool_size =
            PoolSize { nodes: nodes.len(), overloaded: nodes.iter().filter(|it| self.is_overloaded(it)).count() };
        let mut victims = self.record.relieve(&patient, pool_size, self.time(node.step));
        for mut tenant in victims.iter().map(|&index| node.tenants[index]) {
            tenant.pod.lifetime = tenant.end - node.step;
            self.waiting.push_back(Tenant { was_moved: true, ..tenant });
            self.evictions += 1;
        }
        victims.sort_unstable_by(|a, b| b.cmp(a));
        victims
    }

    pub(crate) fn is_resting(&self, node: &Node<'_>) -> bool {
        self.record.is_resting(node.number, self.case.resource, self.time(node.step))
    }

    /// The first pod that waits, with its node, if one can bear it.
    pub(crate) fn next_replacement(&mut self, nodes: &[Node<'a>]) -> Option<(usize, Tenant<'a>)> {
        let &tenant = self.waiting.front()?;
        let haven = |node: &Node<'_>| Haven {
            load: Some(PerResource::from_fn(|it| {
                if it == self.case.resource { node.load(self.case.unit()) } else { Load::default() }
            })),
            physical: self.amounts(node.allocatable),
            requested: self.amounts(node.requested),
            ceiling: self.amounts(node.allocatable * self.ceiling),
        };
        let open = nodes.iter().filter(|node| !self.is_resting(node) && node.tenants.len() < MAX_PODS);
        let mover = Mover { requests: self.amounts(tenant.pod.request), used: self.amounts(tenant.used) };
        let node = relief::destination(open.map(|node| (node, haven(node))), mover, self.case.resource)?;
        self.waiting.pop_front();
        Some((node.number, Tenant { start: node.step, end: node.step.saturating_add(tenant.pod.lifetime), ..tenant }))
    }

    /// Counts a step's wait for each pod that is left, and returns whether there are any.
    pub(crate) fn leave_the_rest_waiting(&mut self) -> bool {
        self.steps_waited += self.waiting.len();
        !self.waiting.is_empty()
    }

    fn is_overloaded(&self, node: &Node<'_>) -> bool {
        let load = node.load(self.case.unit());
        load.used >= load.overloaded_from(self.case.resource)
    }

    /// In cores and bytes, with nothing of the other resource.
    fn amounts(&self, amount: f64) -> PerResource<f64> {
        PerResource::from_fn(|resource| if resource == self.case.resource { amount * self.case.unit() } else { 0.0 })
    }

    fn time(&self, step: usize) -> Timestamp {
        Timestamp::from_millis((step as u64).saturating_mul(self.case.trace.step_seconds * 1000) as i64)
    }
}
