//! One node as the commands show it.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_core::estimate::Summary;
use plimsoll_core::overcommit::{
    AdmissionStep, AppliedConfig, Decision, Guard, NodeAnnotations, Reservation, UnmirroredPods,
};
use plimsoll_core::relief::Eviction;
use plimsoll_core::report::AgentStatus;
use plimsoll_core::{Amounts, PerResource};

use super::{ClusterSnapshot, ReportDetails};
use crate::features::overcommit::{Circumstances, decide_for};
use crate::state::{NodeEntry, Overloaded, PodView};

/// One node, and what the controller would decide for it.
pub struct NodeView {
    pub name: String,
    pub pool: String,
    /// The names of the configs, whether or not they govern it.
    pub selected_by: Vec<String>,
    /// The allocatable in its status.
    pub shown: Amounts,
    pub requested: Amounts,
    /// By the pods that its kubelet has accepted.
    pub accepted: Amounts,
    pub is_managed: bool,
    pub labels: BTreeMap<String, String>,
    /// `None` if the node is left alone.
    pub decision: Option<Decision>,
    pub estimate_age: Option<Duration>,
    /// Only while the estimate counts as fresh.
    pub usage: Option<Summary>,
    /// `None` unless Plimsoll's agent reports there.
    pub agent: Option<AgentStatus>,
    /// The pods that alone request more than the node physically has.
    pub oversized_pods: Vec<String>,
    /// The pods that its kubelet has failed at admission, each with the reason.
    pub rejected_pods: Vec<(String, String)>,
    /// The higher of the shares in use of its shared CPUs and its memory.
    pub load: Option<f64>,
    pub overloads: Vec<Overloaded>,
    /// For what share of the last full hour. `None` unless its agent is reporting, and has had one.
    pub overloaded_last_hour: Option<PerResource<f64>>,
    /// The pods that relief has evicted from it lately.
    pub evictions: Vec<Eviction>,
}

impl NodeView {
    pub fn physical(&self) -> Amounts {
        self.decision.as_ref().map_or(self.shown, Decision::physical)
    }

    pub fn applied_config(&self) -> Option<&AppliedConfig> {
        self.decision.as_ref()?.annotations.as_ref().and_then(NodeAnnotations::applied_config)
    }

    pub fn config(&self) -> Option<&str> {
        Some(&self.applied_config()?.config)
    }

    pub fn is_canary(&self) -> bool {
        self.applied_config().is_some_and(|config| config.is_canary)
    }

    pub fn reservations(&self) -> &[Reservation] {
        self.decision.as_ref().map_or(&[], |decision| &decision.reservations)
    }

    pub fn reserved(&self) -> Amounts {
        self.reservations().iter().map(|reservation| reservation.requests).sum()
    }

    pub fn unmirrored(&self) -> UnmirroredPods {
        self.decision.as_ref().map(|decision| decision.unmirrored).unwrap_or_default()
    }

    pub fn has_foreign_amounts(&self) -> bool {
        !self.is_managed && self.shown != self.physical()
    }

    pub fn is_held_up(&self) -> bool {
        self.decision.as_ref().is_some_and(|decision| decision.why.any(|why| why.is_held_up()))
    }
}

impl ClusterSnapshot {
    pub(super) fn view(&self, node: &NodeEntry) -> NodeView {
        let pods = &self.cluster.pods;
        let circumstances = Circumstances {
            admission: AdmissionStep::Works,
            guard: Guard::Answers,
            pods: PodView::default(),
            now: self.now,
        };
        let decision = decide_for(&self.cluster, node, &self.options, circumstances);
        let demand = self.cluster.demand(&node.name, PodView::default(), self.now);
        let ReportDetails { estimate, agent } = self.details.get(&node.name).cloned().unwrap_or_default();
        let estimate_age = estimate.reported_at.map(|at| self.now.since(at));
        let oversized = decision.iter().flat_map(|decision| pods.larger_than(&node.name, decision.physical()));
        let mut oversized_pods: Vec<_> = oversized.map(|pod| pod.name().to_owned()).collect();
        oversized_pods.sort();
        let is_fresh = estimate_age.is_some_and(|age| age < self.options.estimate_max_age);
        let hour = self.cluster.reports.get(&node.name).filter(|_| is_fresh).and_then(|report| report.hour.as_ref());
        NodeView {
            name: node.name.clone(),
            pool: self.cluster.pool_of(&node.name).into(),
            selected_by: self.cluster.configs_selecting(&node.name).into(),
            overloaded_last_hour: hour.map(|hour| PerResource::from_fn(|it| hour.overloaded_hours(it))),
            shown: node.state.allocatable(),
            requested: demand.requested,
            accepted: demand.accepted,
            is_managed: node.is_managed(),
            labels: node.all_labels(),
            usage: estimate.usage.filter(|_| is_fresh),
            decision,
            agent,
            estimate_age,
            oversized_pods,
            rejected_pods: self.rejected_pods.get(&node.name).cloned().unwrap_or_default(),
            load: self.cluster.load(node, self.now),
            overloads: self.cluster.overloads(node, None, self.now),
            evictions: node.relief.as_ref().map(|record| record.as_of(self.now).evictions).unwrap_or_default(),
        }
    }
}
