//! One node, its kubelet, a scheduler and the controller, played through the pure decisions.
//!
//! [`amounts`] varies configs, hardware and the writers of the Node. [`bindings`] varies what each party has seen.

mod amounts;
mod bindings;

use std::time::Duration;

use super::selection::{config, in_pool};
use super::size::size;
use super::*;
use crate::{PerResource, Resource, Timestamp};

pub(super) struct World {
    pub(super) hardware: PerResource<Size>,
    pub(super) node: NodeState,
    pub(super) pool: &'static str,
    pub(super) configs: Vec<Config>,
    pub(super) report: AgentReport,
    pub(super) pods: PodDemand,
    pub(super) admission: AdmissionStep,
    pub(super) guard: Guard,
    pub(super) now: Timestamp,
    pub(super) writes: usize,
}

impl World {
    /// A node with 30 of 32 CPUs allocatable, in a pool that has no config yet.
    pub(super) fn new() -> Self {
        let hardware = PerResource { cpu: size("30/32"), memory: size("120Gi/128Gi") };
        Self {
            hardware,
            node: NodeState { status: hardware, ..NodeState::default() },
            pool: "pool",
            configs: Vec::new(),
            report: AgentReport::default(),
            pods: PodDemand::default(),
            admission: AdmissionStep::Works,
            guard: Guard::Answers,
            now: Timestamp::from_millis(1_000_000),
            writes: 0,
        }
    }

    pub(super) fn configure(&mut self, ratios: &[(&str, &str)]) {
        self.configs = vec![config("config", 0, "pool", ratios)];
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
    }

    pub(super) fn decision(&self) -> Option<Decision> {
        let earlier = self.node.annotations.as_ref().and_then(NodeAnnotations::applied_config);
        let config = select(&in_pool(self.pool), &self.configs, earlier);
        let Self { node, report, pods, .. } = self;
        decide(&NodeInputs {
            node,
            config: config.as_ref(),
            report,
            expected: Default::default(),
            climb: None,
            was_managed: false,
            pods,
            admission: self.admission,
            guard: self.guard,
            now: self.now,
        })
    }

    /// One write by the controller. As on a real API server, status and taints cannot change together.
    pub(super) fn step(&mut self) -> bool {
        self.decision().is_some_and(|decision| self.write(decision))
    }

    /// Returns whether that changed the Node.
    fn write(&mut self, decision: Decision) -> bool {
        let before = self.node.clone();
        if decision.status == self.node.status {
            self.node.tainted = decision.tainted;
        }
        self.node.status = decision.status;
        self.node.annotations = decision.annotations;
        self.label();
        self.writes += usize::from(self.node != before);
        self.node != before
    }

    pub(super) fn settle(&mut self) {
        assert!((0..4).any(|_| !self.step()), "the controller keeps writing");
    }

    /// A write to the status by anyone but the controller, through the admission step.
    pub(super) fn write_status(&mut self, incoming: PerResource<Size>, labelled: PerResource<Size>) {
        let stored = std::mem::replace(&mut self.node.status, incoming);
        let Some(annotations) = self.node.annotations.as_mut().filter(|_| self.admission == AdmissionStep::Works)
        else {
            return;
        };
        for r in Resource::ALL {
            let write = StatusWrite {
                stored: stored[r],
                incoming: incoming[r],
                labelled_advertised: labelled[r],
                ..StatusWrite::default()
            };
            annotations.enforced[r] = annotations.enforced[r].admit(r, &write);
            self.node.status[r] = annotations.enforced[r].advertised;
        }
        self.label();
    }

    pub(super) fn heartbeat(&mut self) {
        self.write_status(self.hardware, self.labelled());
    }

    fn labelled(&self) -> PerResource<Size> {
        PerResource::from_fn(|r| self.node.katalyst[r].overcommit)
    }

    fn label(&mut self) {
        for r in Resource::ALL {
            let overcommit = if self.node.annotations.is_some() { self.node.status[r] } else { Size::default() };
            self.node.katalyst[r] = KatalystAnnotations { overcommit, ..KatalystAnnotations::default() };
        }
    }
}
