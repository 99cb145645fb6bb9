//! Nodes with an endless backlog of pods, each of which behaves like one of the trace's workloads.

use plimsoll_core::Resource;
pub(crate) use plimsoll_core::estimate::MAX_RATIO;
use serde::Serialize;

use crate::estimators::Spec;
use crate::trace::{Trace, Workload};

/// An hour, six hours, a day, three days and a week.
const LIFETIME_SECONDS: [u64; 5] = [3600, 21_600, 86_400, 259_200, 604_800];
/// Far above what a kubelet allows. It bounds the work where requests are tiny.
pub const MAX_PODS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fleet {
    Small,
    Large,
}

impl Fleet {
    pub const ALL: [Self; 2] = [Self::Small, Self::Large];

    pub fn name(self) -> &'static str {
        match self {
            Self::Small => "small",
            Self::Large => "large",
        }
    }

    pub fn nodes(self) -> u64 {
        match self {
            Self::Small => 32,
            Self::Large => 8,
        }
    }

    /// In millicores or mebibytes.
    pub fn allocatable(self, resource: Resource) -> f64 {
        let small = match resource {
            Resource::Cpu => 32_000.0,
            Resource::Memory => 131_072.0,
        };
        if self == Self::Small { small } else { 4.0 * small }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    pub trace: &'a Trace,
    pub resource: Resource,
    pub fleet: Fleet,
    /// Multiplies every pod's lifetime.
    pub longevity: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Outcome {
    /// The mean of requests over allocatable.
    pub gain: f64,
    /// The share of node-steps in which usage exceeds allocatable.
    pub overload: f64,
    /// A node has held as many pods as the replay allows, so that limit and not the estimator decided.
    #[serde(skip)]
    pub is_crowded: bool,
}

/// A pod on a node. It runs in the steps from `start` up to `end`.
#[derive(Clone, Copy)]
pub(crate) struct Tenant<'a> {
    pub(crate) workload: &'a Workload,
    pub(crate) start: usize,
    pub(crate) end: usize,
}

pub(crate) struct Node<'a> {
    pub(crate) step: usize,
    pub(crate) allocatable: f64,
    pub(crate) requested: f64,
    /// In the order of their admission.
    pub(crate) tenants: Vec<Tenant<'a>>,
}

/// An estimator on one node. Only the oracle looks at the present step or beyond.
pub(crate) trait Policy {
    /// The tenant at `index` has left, and those after it have moved up.
    fn leave(&mut self, _index: usize, _tenant: Tenant<'_>, _node: &Node<'_>) {}

    fn ratio(&mut self, node: &Node<'_>) -> f64;

    /// Asked of a pod that fits under the ratio. It is the node's last tenant from then on, if the answer is yes.
    fn admit(&mut self, _tenant: Tenant<'_>, _node: &Node<'_>) -> bool {
        true
    }
}

/// One step of one node, in shares of its allocatable.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) ratio: f64,
    pub(crate) requested: f64,
    pub(crate) used: f64,
    pub(crate) is_crowded: bool,
}

impl<'a> Case<'a> {
    /// A workload that is larger than a node would block the backlog for ever.
    pub(crate) fn workloads(self) -> Vec<&'a Workload> {
        let fits = |workload: &&Workload| workload.request <= self.fleet.allocatable(self.resource);
        self.trace.workloads[self.resource].iter().filter(fits).collect()
    }

    pub fn too_large(self) -> usize {
        self.trace.workloads[self.resource].len() - self.workloads().len()
    }

    pub fn is_empty(self) -> bool {
        self.workloads().is_empty()
    }

    /// The mean over the fleet.
    pub fn run(self, spec: Spec, ceiling: f64, seed: u64) -> Outcome {
        let mut requested = 0.0;
        let mut overloaded = 0.0;
        let mut is_crowded = false;
        for node in 0..self.fleet.nodes() {
            self.run_node(spec, ceiling, seed, node, |moment| {
                requested += moment.requested;
                overloaded += f64::from(moment.used > 1.0);
                is_crowded |= moment.is_crowded;
            });
        }
        let steps = self.fleet.nodes() as f64 * self.trace.steps as f64;
        Outcome { gain: requested / steps, overload: overloaded / steps, is_crowded }
    }

    pub(crate) fn run_node(self, spec: Spec, ceiling: f64, seed: u64, number: u64, mut observe: impl FnMut(Moment)) {
        let workloads = self.workloads();
        let allocatable = self.fleet.allocatable(self.resource);
        let lifetimes = LIFETIME_SECONDS
            .map(|seconds| (seconds as f64 * self.longevity / self.trace.step_seconds as f64).ceil() as usize);
        let draws = (0..).map(|pod| split_mix((seed << 48).wrapping_add(number << 32).wrapping_add(pod)));
        let lottery = Lottery::new(workloads);
        let mut backlog = draws.map_while(|z| Some((lottery.draw(z)?, lifetimes[(z as u32 % 5) as usize]))).peekable();
        let mut policy = spec.start(self);
        let mut node = Node { step: 0, allocatable, requested: 0.0, tenants: Vec::new() };
        for step in 0..self.trace.steps {
            node.step = step;
            for index in (0..node.tenants.len()).rev() {
                if node.tenants[index].end <= step {
                    let tenant = node.tenants.remove(index);
                    node.requested -= tenant.workload.request;
                    policy.leave(index, tenant, &node);
                }
            }
            let ratio = policy.ratio(&node).min(ceiling).clamp(1.0, MAX_RATIO);
            while let Some(&(workload, lifetime)) = backlog.peek() {
                let tenant = Tenant { workload, start: step, end: step.saturating_add(lifetime) };
                let fits = node.requested + workload.request <= ratio * allocatable + 1e-6;
                if !fits || node.tenants.len() >= MAX_PODS || !policy.admit(tenant, &node) {
                    break;
                }
                node.requested += workload.request;
                node.tenants.push(tenant);
                backlog.next();
            }
            let used: f64 = node.tenants.iter().map(|tenant| tenant.workload.usage(step)).sum();
            let is_crowded = node.tenants.len() >= MAX_PODS;
            observe(Moment { ratio, requested: node.requested / allocatable, used: used / allocatable, is_crowded });
        }
    }
}

/// Draws each workload as often as it ran.
struct Lottery<'a> {
    workloads: Vec<&'a Workload>,
    /// The sum of the weights up to and with each.
    cumulative: Vec<u64>,
    heaviest: u64,
}

impl<'a> Lottery<'a> {
    fn new(workloads: Vec<&'a Workload>) -> Self {
        let weights = || workloads.iter().map(|workload| workload.weight());
        let cumulative = weights().scan(0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        Self { cumulative: cumulative.collect(), heaviest: weights().max().unwrap_or(0), workloads }
    }

    /// A uniform draw stands with the chance of its weight, and is otherwise made again by weight. So equal weights
    /// give the uniform draw, and a missing sample changes hardly any.
    fn draw(&self, z: u64) -> Option<&'a Workload> {
        let uniform = self.workloads[((z >> 32) as usize).checked_rem(self.workloads.len())?];
        let chance = split_mix(z);
        if chance % self.heaviest < uniform.weight() {
            return Some(uniform);
        }
        let ticket = split_mix(chance) % self.cumulative.last()?;
        Some(self.workloads[self.cumulative.partition_point(|&sum| sum <= ticket)])
    }
}

/// One round of SplitMix64, so that any implementation can draw the same backlog.
fn split_mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}
