//! What needs attention, with its remedy.

use std::collections::BTreeMap;

use anstyle::AnsiColor;
use plimsoll_controller::{ClusterSnapshot, NodeView};
use plimsoll_core::Resource;
use plimsoll_core::overcommit::{Breakdown, EstimateState, Limit};
use plimsoll_core::placement::is_hot;
use serde::Serialize;

use super::relief::{self, Overload};
use crate::output::{coloured, printable, some_of};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Severity {
    Error,
    Warning,
}

/// Something that needs attention, with its remedy.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Finding {
    pub(super) severity: Severity,
    /// For programs.
    pub(super) reason: &'static str,
    pub(super) message: String,
    /// The names of what it is about.
    pub(super) objects: Vec<String>,
    pub(super) remedy: String,
}

impl Finding {
    pub(super) fn error(reason: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Error, reason, message: message.into(), objects: Vec::new(), remedy: remedy.into() }
    }

    pub(super) fn warning(reason: &'static str, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(reason, message, remedy) }
    }

    /// `None` if it is about nothing.
    pub(super) fn about(self, objects: impl IntoIterator<Item = String>) -> Option<Self> {
        Some(Self { objects: objects.into_iter().collect(), ..self }).filter(|finding| !finding.objects.is_empty())
    }

    pub(super) fn render(&self) -> String {
        let mark = match self.severity {
            Severity::Error => coloured(AnsiColor::Red, "✗"),
            Severity::Warning => coloured(AnsiColor::Yellow, "!"),
        };
        let is_named = self.objects.iter().all(|object| self.message.starts_with(&format!("{object} ")));
        let objects = if is_named { String::new() } else { format!(": {}", some_of(&self.objects)) };
        format!("{mark} {}\n  {}", printable(&format!("{}{objects}", self.message)), printable(&self.remedy))
    }
}

pub(super) fn of_nodes(nodes: &[NodeView]) -> Vec<Finding> {
    let named = |test: &dyn Fn(&NodeView) -> bool| {
        Vec::from_iter(nodes.iter().filter(|node| test(node)).map(|node| node.name.clone()))
    };
    let by_reason = |test: fn(&Breakdown) -> bool| {
        named(&|node| node.decision.as_ref().is_some_and(|decision| decision.why.any(test)))
    };
    let is_behind = |node: &NodeView| {
        node.decision.as_ref().is_some_and(|it| Resource::ALL.iter().any(|&r| node.shown[r] != it.why[r].advertised()))
    };
    let is_stopped = |node: &NodeView| {
        node.config().is_some()
            && node.usage.as_ref().is_some_and(|usage| usage.figures.any(|it| it.stopped_by.is_some()))
    };
    let findings = [
        Finding::error(
            "EstimateExpired",
            "The agent is silent, so the ratio is back at 1",
            "Check the agent's pod and the clock there, or set enableDynamicOvercommit to false.",
        )
        .about(by_reason(|why| why.estimate == EstimateState::Expired && why.limit == Limit::Estimate)),
        Finding::error(
            "LargerThanNode",
            "Pods request more than their node physically has",
            "Lower their requests, or move them to a larger node.",
        )
        .about(nodes.iter().flat_map(|node| node.oversized_pods.iter().map(|pod| format!("{pod} on {}", node.name)))),
        Finding::error(
            "BelowItsPods",
            "Running pods request more than the allocatable, so a restart of the kubelet would fail some",
            "Start the controller. If the node has lost its pool's label, give that back.",
        )
        .about(named(&|node| node.accepted.exceeds(node.shown))),
        Finding::warning(
            "RefusedByKubelet",
            "Kubelets have failed pods that were bound to them",
            "`plimsoll explain pod NAME` says why. The guard prevents that where it answers and the node has an agent, unless \
             the pod names its node. Delete the failed pods afterwards.",
        )
        .about(nodes.iter().flat_map(rejected_pods)),
        Finding::warning(
            "Hot",
            "Most of the memory or of the shared CPUs is in use",
            "In a pool, new pods avoid such a node while a cooler one has room. `plimsoll explain NODE` has the figures.",
        )
        .about(named(&|node| node.overloads.is_empty() && node.load.is_some_and(|load| is_hot(load, false)))),
        Finding::warning(
            "UnmirroredPods",
            "Static pods have no mirror pod, so the scheduler does not count them and picks room that is not there",
            "The kubelet's log says why it cannot create one. Usually the namespace is missing, or Pod Security refuses it.",
        )
        .about(named(&|node| node.unmirrored().count > 0)),
        Finding::warning(
            "EstimateAwaited",
            "No agent has reported an estimate, so the ratio stays at 1",
            "Run the agent there with an estimator, or set enableDynamicOvercommit to false.",
        )
        .about(by_reason(|why| why.estimate == EstimateState::Awaited && why.limit == Limit::Estimate)),
        Finding::warning(
            "HeldUp",
            "Pods request more than the target, so the node is full",
            "The amounts step down as pods leave. Drain a node to hurry that.",
        )
        .about(named(&NodeView::is_held_up)),
        Finding::warning("UnderPressure", "Pressure has stopped growth", "`plimsoll explain NODE` names the sign.")
            .about(named(&is_stopped)),
        Finding::warning(
            "StaticMemoryManager",
            "Memory is not overcommitted, since the kubelet pins it",
            "Take memory out of the config, or set the kubelet's memoryManagerPolicy to None.",
        )
        .about(by_reason(|why| why.limit == Limit::StaticMemoryManager)),
        Finding::warning(
            "ProtectedMemory",
            "Memory is not overcommitted, since MemoryQoS has the kernel protect all that pods request",
            "Take memory out of the config, or set the kubelet's memoryReservationPolicy to None. Before Kubernetes \
             1.36, turn its feature gate MemoryQoS off.",
        )
        .about(by_reason(|why| why.limit == Limit::ProtectedMemory)),
        Finding::warning(
            "UnknownPinning",
            "No agent has said what the kubelet pins, so a ratio stays at 1",
            "Check that the agent runs there and can read the kubelet's directory. Its log names the cause.",
        )
        .about(by_reason(|why| why.limit == Limit::UnknownPinning)),
        Finding::warning(
            "NotApplied",
            "The amounts are not yet the decided ones",
            "If that lasts, check that a controller runs. `kubectl describe noc` and its log say what holds it up.",
        )
        .about(named(&is_behind)),
    ];
    relief::overloads(nodes).iter().map(Overload::finding).chain(findings.into_iter().flatten()).collect()
}

fn rejected_pods(node: &NodeView) -> impl Iterator<Item = String> {
    node.rejected_pods.iter().map(|(pod, reason)| format!("{pod} on {} ({reason})", node.name))
}

/// What the controller says of the configs that nodes do not show.
pub(super) fn of_configs(snapshot: &ClusterSnapshot) -> Vec<Finding> {
    let findings = snapshot.configs().filter_map(|(config, status, is_released)| {
        let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
        let (reason, message) = ready.map_or(("", ""), |ready| (&ready.reason, &ready.message));
        let finding = match (&config.setting, reason) {
            _ if is_released => {
                Finding::warning("Released", "A config is suspended", "`plimsoll release --undo` applies it again.")
            }
            (Err(error), _) => Finding::error("Invalid", "A config is invalid", format!("{error}.")),
            (_, "NotEnforced" | "WriteFailed") => {
                Finding::error("NotEnforced", "A config cannot be applied", format!("{message}."))
            }
            (_, "Superseded" | "NoSelector" | "NoNodes") => {
                Finding::warning("Unused", "A config has no effect", format!("{message}."))
            }
            _ => return None,
        };
        finding.about([config.name.clone()])
    });
    findings.collect()
}

/// One for each config that loses nodes to another.
pub(super) fn of_overlaps(snapshot: &ClusterSnapshot, nodes: &[NodeView]) -> Vec<Finding> {
    let mut lost = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        for loser in snapshot.losers_on(node) {
            lost.entry((node.config().unwrap_or_default(), loser)).or_default().push(node.name.clone());
        }
    }
    let findings = lost.into_iter().filter_map(|((winner, loser), nodes)| {
        let message = format!("The config {winner} wins over {loser} on the nodes that both select");
        Finding::warning(
            "Overlap",
            message,
            "The newer wins, or else the first by name. If that is not meant, narrow one of the two selectors.",
        )
        .about(nodes)
    });
    findings.collect()
}
