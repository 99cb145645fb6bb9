//! The controller's decision for one node, in four steps.
//!
//! 1. [`assign`] finds the node's physical size, or that the node is not Plimsoll's.
//! 2. [`target`] works out what it should advertise.
//! 3. [`floor`] works out what its pods need.
//! 4. [`phase`] says how it gets from here to the higher of the two.

mod assign;
mod floor;
mod phase;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use assign::Assignment;
pub use phase::Phase;
use phase::Step;

use super::{
    AgentReport, AppliedConfig, Claim, EnforcedAmounts, EstimateState, Expected, Limit, NodeAnnotations, NodeState,
    PersistedState, PodDemand, Reservation, Size, UnmirroredPods, WrittenRatio, reservation,
};
use crate::estimate::Climb;
use crate::{Amounts, PerResource, Quantity, Resource, Timestamp};

/// Everything that a decision rests on.
#[derive(Clone, Copy, Debug)]
pub struct NodeInputs<'a> {
    pub node: &'a NodeState,
    /// What governs it now.
    pub config: Option<&'a AppliedConfig>,
    /// Whether something other than its annotations shows that the node has been Plimsoll's.
    pub was_managed: bool,
    /// Its estimates are those of `climb`, if there is one.
    pub report: &'a AgentReport,
    pub climb: Option<Climb>,
    pub expected: Expected,
    pub pods: &'a PodDemand,
    pub admission: AdmissionStep,
    pub guard: Guard,
    pub now: Timestamp,
}

/// Whether the kubelet's reports are kept from undoing the amounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdmissionStep {
    Works,
    /// Nothing grows, since the kubelet might undo that under the new pods.
    Unproven,
    /// It has been away for long. Nodes step down, so that their kubelets can report again.
    Lost,
}

/// Whether bindings pass through [`fit`](super::fit).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    Answers,
    /// A taint has to keep pods out of the room that a node is giving up.
    Silent,
}

/// What the Node should say, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub status: PerResource<Size>,
    /// `None` lets go of the node.
    pub annotations: Option<NodeAnnotations>,
    pub tainted: bool,
    pub phase: Phase,
    pub why: PerResource<Breakdown>,
    pub reservations: Vec<Reservation>,
    pub unmirrored: UnmirroredPods,
    /// When the passing of time alone will change this decision.
    pub recheck_at: Option<Timestamp>,
}

/// The steps from the physical amount of one resource to the advertised one.
#[derive(Clone, Debug, PartialEq)]
pub struct Breakdown {
    pub physical: Size,
    pub ceiling: WrittenRatio,
    pub estimate: EstimateState,
    pub ratio: WrittenRatio,
    pub limit: Limit,
    pub pinned: Quantity,
    pub target: Quantity,
    pub floor: Quantity,
}

/// Decides what a node advertises. `None` means that the node is not Plimsoll's to touch.
pub fn decide(inputs: &NodeInputs<'_>) -> Option<Decision> {
    let assignment = assign::assign(inputs)?;
    let mut reservations = reservation::reservations(inputs.node, inputs.pods, assignment.physical(), inputs.now);
    // With no guard any pod could take a replacement's room, and the node would be raised again and again.
    reservations.retain(|it| inputs.guard == Guard::Answers || !matches!(it.claim, Claim::Replacement { .. }));
    let why = PerResource::from_fn(|resource| {
        let breakdown = target::target(inputs, &assignment, resource);
        Breakdown { floor: floor::floor(inputs, &assignment, &reservations, resource, &breakdown), ..breakdown }
    });
    let step = phase::step(inputs, &assignment, &reservations, &why);
    let status = PerResource::from_fn(|resource| {
        let physical = why[resource].physical;
        // Autoscalers count capacity against their limits, and learn the size of a machine type from it.
        Size { allocatable: step.allocatable[resource].written_like(physical.allocatable), ..physical }
    });
    Some(Decision {
        annotations: (step.phase != Phase::Left).then(|| annotations(inputs, &assignment, &step, &why, status)),
        recheck_at: next_deadline(inputs, step.phase, &reservations),
        unmirrored: assignment.reported.unmirrored,
        tainted: step.tainted,
        phase: step.phase,
        status,
        why,
        reservations,
    })
}

fn annotations(
    inputs: &NodeInputs<'_>,
    assignment: &Assignment,
    step: &Step,
    why: &PerResource<Breakdown>,
    status: PerResource<Size>,
) -> NodeAnnotations {
    let is_held_up = why.any(Breakdown::is_held_up);
    let is_covered = !assignment.accepted(inputs.pods).exceeds(step.allocatable);
    let record = PersistedState {
        applied_config: assignment.config.clone(),
        reported: assignment.reported,
        fall: step.fall,
        fenced_at: step.fenced_at,
        daemons: if is_held_up { reservation::daemons(inputs.node, inputs.pods, inputs.now) } else { BTreeMap::new() },
        estimate: inputs.climb.map(|climb| climb.rungs),
        covered_on: if is_covered { Some(assignment.capacity()) } else { assignment.earlier.covered_on },
    };
    NodeAnnotations {
        enforced: PerResource::from_fn(|resource| EnforcedAmounts {
            advertised: status[resource],
            physical: why[resource].physical,
            basis: why[resource].physical.capacity,
            ratio: why[resource].ratio.value(),
            pinned: why[resource].pinned,
        }),
        overfull: PerResource::from_fn(|resource| why[resource].floor > why[resource].physical.allocatable),
        record: Some(record),
    }
}

fn next_deadline(inputs: &NodeInputs<'_>, phase: Phase, reservations: &[Reservation]) -> Option<Timestamp> {
    let rest = inputs.node.rests_until;
    let ends = [
        inputs.report.expires,
        inputs.pods.expires,
        rest.cpu,
        rest.memory,
        inputs.climb.and_then(|climb| climb.next_at),
    ];
    let mut deadlines = Vec::from_iter(ends.into_iter().flatten());
    if let Phase::Pausing { until } | Phase::Leaving { until } = phase {
        deadlines.push(until);
    }
    for reservation in reservations {
        if let Claim::DaemonLeft { until } | Claim::Replacement { until } = reservation.claim {
            deadlines.push(until);
        }
    }
    deadlines.into_iter().filter(|&at| at > inputs.now).min()
}

impl Decision {
    /// The kubelet's allocatable.
    pub fn physical(&self) -> Amounts {
        Amounts::from_fn(|resource| self.why[resource].physical.allocatable)
    }

    pub fn allocatable(&self) -> Amounts {
        Amounts::from_fn(|resource| self.status[resource].allocatable)
    }

    /// Whether it takes away anything that protects a pod. Such a decision is safe only on a fresh view of the pods.
    pub fn gives_up_room(&self, node: &NodeState) -> bool {
        let Some(before) = &node.annotations else {
            let by_katalyst = Amounts::from_fn(|resource| node.katalyst[resource].overcommit.allocatable);
            return node.allocatable().exceeds(self.allocatable()) || by_katalyst.exceeds(self.allocatable());
        };
        let Some(after) = &self.annotations else { return true };
        Resource::ALL.into_iter().any(|r| {
            let promised = node.status[r].allocatable.max(before.enforced[r].advertised.allocatable);
            self.status[r].allocatable < promised || (before.overfull[r] && !after.overfull[r])
        })
    }
}

impl Breakdown {
    /// The allocatable at which the node comes to rest.
    pub fn advertised(&self) -> Quantity {
        self.target.max(self.floor)
    }

    /// Whether pods keep the node above its target.
    pub fn is_held_up(&self) -> bool {
        self.floor > self.target
    }

    /// The ratio that Katalyst's scheduler plugin must find beside the ceiling to arrive at the one in force.
    pub fn realtime_ratio(&self) -> Option<&WrittenRatio> {
        match (&self.estimate, self.limit) {
            (EstimateState::Dated(estimate) | EstimateState::Undated(estimate), Limit::Config) => Some(estimate),
            (_, Limit::Config) => None,
            _ => Some(&self.ratio),
        }
    }
}
