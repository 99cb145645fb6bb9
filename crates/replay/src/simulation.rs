//! A fleet of nodes that takes pods from one endless queue, step by step.

use std::iter::Peekable;

use plimsoll_core::DAY_SECONDS;
pub(crate) use plimsoll_core::estimate::MAX_RATIO;
use plimsoll_core::relief::Load;

use crate::backlog::{Pod, backlog};
use crate::case::{Case, Outcome};
use crate::estimators::Spec;
use crate::relief::Evictor;

/// Far above what a kubelet allows. It bounds the work where requests are tiny.
pub const MAX_PODS: usize = 2000;

/// A pod on a node. It runs in the steps from `start` up to `end`.
#[derive(Clone, Copy)]
pub(crate) struct Tenant<'a> {
    pub(crate) pod: Pod<'a>,
    pub(crate) start: usize,
    pub(crate) end: usize,
    /// What it used in the step before.
    pub(crate) used: f64,
    /// It replaces a pod that was evicted.
    pub(crate) was_moved: bool,
}

/// Its amounts are in millicores or mebibytes.
#[derive(Clone, Default)]
pub(crate) struct Node<'a> {
    pub(crate) number: usize,
    pub(crate) step: usize,
    pub(crate) allocatable: f64,
    pub(crate) requested: f64,
    /// What its tenants used in the step before.
    pub(crate) used: f64,
    /// In the order of their admission.
    pub(crate) tenants: Vec<Tenant<'a>>,
}

impl Node<'_> {
    /// In cores or bytes, of which a millicore or a mebibyte is that `unit`.
    pub(crate) fn load(&self, unit: f64) -> Load {
        Load { used: self.used * unit, size: self.allocatable * unit }
    }
}

/// An estimator for a whole fleet. Only the oracle looks at the present step or beyond.
pub(crate) trait Policy {
    /// A step has ended, and its pods are all still there.
    fn learn(&mut self, _nodes: &[Node<'_>]) {}

    /// The tenant at `index` has left, and those after it have moved up.
    fn leave(&mut self, _index: usize, _tenant: Tenant<'_>, _node: &Node<'_>) {}

    fn ratio(&mut self, node: &Node<'_>) -> f64;

    /// Of the nodes on which the pod fits under their ratios, the one that it goes to.
    fn place(&mut self, _tenant: Tenant<'_>, fitting: &mut dyn Iterator<Item = (&Node<'_>, f64)>) -> Option<usize> {
        fitting.min_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(node, _)| node.number)
    }

    /// It is the node's last tenant from now on.
    fn arrive(&mut self, _tenant: Tenant<'_>, _node: &Node<'_>) {}
}

/// One step of one node, in shares of its allocatable.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) ratio: f64,
    pub(crate) requested: f64,
    pub(crate) used: f64,
}

/// One run.
struct Simulation<'a, Backlog: Iterator> {
    nodes: Vec<Node<'a>>,
    ratios: Vec<f64>,
    backlog: Peekable<Backlog>,
    policy: Box<dyn Policy + 'a>,
    evictor: Evictor<'a>,
    ceiling: f64,
}

impl Case<'_> {
    pub fn run(self, spec: Spec, ceiling: f64, seed: u64) -> Outcome {
        self.run_and_watch(spec, ceiling, seed, |_| {})
    }

    /// `watch` sees each step of the first node.
    pub(crate) fn run_and_watch(self, spec: Spec, ceiling: f64, seed: u64, mut watch: impl FnMut(Moment)) -> Outcome {
        let allocatable = self.allocatable();
        let ceiling = ceiling.clamp(1.0, MAX_RATIO);
        let mut simulation = Simulation {
            nodes: (0..self.nodes).map(|number| Node { number, allocatable, ..Node::default() }).collect(),
            ratios: vec![1.0; self.nodes],
            backlog: backlog(self, seed).peekable(),
            policy: spec.start(self),
            evictor: Evictor::new(self, spec.evicts(), ceiling),
            ceiling,
        };
        let mut outcome = Outcome::default();
        let mut pod_steps = 0;
        let mut overloaded = 0;
        for step in 0..self.trace.steps {
            simulation.advance_to(step);
            for node in &simulation.nodes {
                outcome.gain += node.requested / allocatable;
                outcome.is_crowded |= node.tenants.len() >= MAX_PODS;
                overloaded += usize::from(node.used > allocatable);
                pod_steps += node.tenants.len();
            }
            let Node { requested, used, .. } = simulation.nodes[0];
            watch(Moment { ratio: simulation.ratios[0], requested: requested / allocatable, used: used / allocatable });
        }
        let node_steps = (self.nodes * self.trace.steps) as f64;
        let step_seconds = self.trace.step_seconds as f64;
        let Evictor { evictions, steps_waited, .. } = simulation.evictor;
        Outcome {
            gain: outcome.gain / node_steps,
            overload: overloaded as f64 / node_steps,
            evictions: 1000.0 * evictions as f64 / (pod_steps.max(1) as f64 * step_seconds / DAY_SECONDS as f64),
            wait_seconds: steps_waited as f64 * step_seconds / evictions.max(1) as f64,
            ..outcome
        }
    }
}

impl<'a, Backlog: Iterator<Item = Pod<'a>>> Simulation<'a, Backlog> {
    fn advance_to(&mut self, step: usize) {
        if step > 0 {
            self.policy.learn(&self.nodes);
        }
        for number in 0..self.nodes.len() {
            self.nodes[number].step = step;
            while let Some(index) = self.nodes[number].tenants.iter().rposition(|tenant| tenant.end <= step) {
                self.remove(number, index);
            }
        }
        for number in 0..self.nodes.len() {
            for index in self.evictor.relieve(&self.nodes, number) {
                self.remove(number, index);
            }
        }
        for (node, ratio) in self.nodes.iter().zip(&mut self.ratios) {
            let highest = if self.evictor.is_resting(node) { 1.0 } else { self.ceiling };
            *ratio = self.policy.ratio(node).min(highest).max(1.0);
        }
        while let Some((number, tenant)) = self.evictor.next_replacement(&self.nodes) {
            self.add(number, tenant);
        }
        if !self.evictor.leave_the_rest_waiting() {
            while self.admit_the_next(step) {}
        }
        for node in &mut self.nodes {
            node.used = 0.0;
            for tenant in &mut node.tenants {
                tenant.used = tenant.pod.usage(step);
                node.used += tenant.used;
            }
        }
    }

    /// Returns whether the head of the queue fitted anywhere.
    fn admit_the_next(&mut self, step: usize) -> bool {
        let Some(&pod) = self.backlog.peek() else { return false };
        let tenant = Tenant { pod, start: step, end: step.saturating_add(pod.lifetime), used: 0.0, was_moved: false };
        let mut fitting = self.nodes.iter().zip(&self.ratios).filter_map(|(node, ratio)| {
            let [needed, advertised] = [node.requested + pod.request, ratio * node.allocatable];
            (needed <= advertised + 1e-6 && node.tenants.len() < MAX_PODS).then(|| (node, needed / advertised))
        });
        let Some(number) = self.policy.place(tenant, &mut fitting) else { return false };
        self.add(number, tenant);
        self.backlog.next();
        true
    }

    fn add(&mut self, number: usize, tenant: Tenant<'a>) {
        let node = &mut self.nodes[number];
        node.requested += tenant.pod.request;
        node.used += tenant.used;
        node.tenants.push(tenant);
        self.policy.arrive(tenant, node);
    }

    fn remove(&mut self, number: usize, index: usize) {
        let node = &mut self.nodes[number];
        let tenant = node.tenants.remove(index);
        node.requested -= tenant.pod.request;
        node.used -= tenant.used;
        self.policy.leave(index, tenant, node);
    }
}
