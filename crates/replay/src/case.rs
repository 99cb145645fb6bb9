//! One trace, one resource and one fleet, and what comes of replaying them.

use plimsoll_core::relief::Relief;
use plimsoll_core::{PerResource, Resource};
use serde::Serialize;

use crate::trace::{Trace, Workload};

/// For 1,000 pod-days.
pub const EVICTION_BUDGET: f64 = 10.0;
pub const WAIT_BUDGET_SECONDS: f64 = 7200.0;

/// The share of node-steps that may be overloaded.
pub fn budget(resource: Resource) -> f64 {
    PerResource { cpu: 0.001, memory: 0.0001 }[resource]
}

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

    pub fn nodes(self) -> usize {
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

/// A way of making the replay harder for the estimator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stress {
    /// Three pods in ten have no workload.
    Unknown,
    /// Replicas come eight at a time.
    Replicas,
    /// Halfway through, half the workloads start to behave like others.
    Change,
}

impl Stress {
    pub const ALL: [Self; 3] = [Self::Unknown, Self::Replicas, Self::Change];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Replicas => "replicas",
            Self::Change => "change",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Case<'a> {
    pub trace: &'a Trace,
    pub resource: Resource,
    pub fleet: Fleet,
    pub nodes: usize,
    pub relief: Relief,
    /// Multiplies every pod's lifetime.
    pub longevity: f64,
    pub stress: Option<Stress>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// The mean of requests over allocatable.
    pub gain: f64,
    /// The share of node-steps in which usage exceeds allocatable.
    pub overload: f64,
    /// For 1,000 pod-days.
    pub evictions: f64,
    /// The mean time from an eviction until the pod runs again, or the replay ends.
    pub wait_seconds: f64,
    /// A node has held as many pods as the replay allows, so that limit and not the estimator decided.
    #[serde(skip)]
    pub is_crowded: bool,
}

impl Outcome {
    pub fn mean(outcomes: &[Self]) -> Self {
        let mean = |figure: fn(&Self) -> f64| outcomes.iter().map(figure).sum::<f64>() / outcomes.len() as f64;
        let evictions = mean(|it| it.evictions);
        Self {
            gain: mean(|it| it.gain),
            overload: mean(|it| it.overload),
            evictions,
            wait_seconds: if evictions > 0.0 { mean(|it| it.wait_seconds * it.evictions) / evictions } else { 0.0 },
            is_crowded: outcomes.iter().any(|it| it.is_crowded),
        }
    }

    pub fn is_within_budgets(&self, resource: Resource) -> bool {
        self.overload <= budget(resource)
            && self.evictions <= EVICTION_BUDGET
            && self.wait_seconds <= WAIT_BUDGET_SECONDS
    }
}

impl<'a> Case<'a> {
    pub fn new(trace: &'a Trace, resource: Resource, fleet: Fleet) -> Self {
        Self { trace, resource, fleet, nodes: fleet.nodes(), relief: Relief::default(), longevity: 1.0, stress: None }
    }

    /// Of one node, in millicores or mebibytes.
    pub(crate) fn allocatable(self) -> f64 {
        self.fleet.allocatable(self.resource)
    }

    /// A millicore in cores, or a mebibyte in bytes.
    pub(crate) fn unit(self) -> f64 {
        PerResource { cpu: 0.001, memory: 1_048_576.0 }[self.resource]
    }

    /// A workload that is larger than a node would block the backlog for ever.
    pub(crate) fn workloads(self) -> Vec<&'a Workload> {
        self.trace.workloads[self.resource].iter().filter(|workload| workload.request <= self.allocatable()).collect()
    }

    pub fn too_large(self) -> usize {
        self.trace.workloads[self.resource].len() - self.workloads().len()
    }

    pub fn is_empty(self) -> bool {
        self.workloads().is_empty()
    }
}
