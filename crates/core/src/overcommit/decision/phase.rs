//! The last step: how the node gets from its present amounts to the higher of its target and its floor.

use std::time::Duration;

use super::{AdmissionStep, Assignment, Breakdown, Guard, NodeInputs, floor};
use crate::overcommit::node::Fall;
use crate::overcommit::{Claim, Reservation};
use crate::{Amounts, PerResource, Quantity, Resource, Timestamp};

/// How long a fall waits for the bindings that the guard does not see.
const FENCE: Duration = Duration::from_secs(2);
/// How long a victim's room waits for the pod that preempted it. The scheduler nominates that pod only afterwards.
const NOMINATION_LAG: Duration = Duration::from_secs(3);
/// How long the annotations stay on a node that is back at its physical size, in case a late binding needs them.
const LINGER: Duration = Duration::from_secs(5);

/// Where a node is on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    AtTarget,
    /// It advertises its floor, and steps down as pods leave.
    HeldUp,
    /// A fall is due, and waits for a pod that may be on its way into that room.
    Pausing {
        until: Timestamp,
    },
    /// It has no config and is back at its physical size.
    Leaving {
        until: Timestamp,
    },
    /// Its annotations go.
    Left,
}

/// The next move.
pub(super) struct Step {
    pub(super) phase: Phase,
    pub(super) allocatable: Amounts,
    pub(super) tainted: bool,
    pub(super) fenced_at: Option<Timestamp>,
    pub(super) fall: Option<Fall>,
}

pub(super) fn step(
    inputs: &NodeInputs<'_>,
    assignment: &Assignment,
    reservations: &[Reservation],
    why: &PerResource<Breakdown>,
) -> Step {
    let now = inputs.now;
    let wanted = Amounts::from_fn(|resource| why[resource].advertised());
    let is_held_up = why.any(Breakdown::is_held_up);
    // With no guard, a fence counts only from when its taint went up.
    let fence_stands = inputs.guard == Guard::Answers || inputs.node.tainted;
    let fenced_at = assignment.earlier.fenced_at.filter(|_| fence_stands).map_or(now, |at| at.min(now));
    let shown = shown_to_the_scheduler(inputs, assignment);
    let pause = pause_until(inputs, shown, wanted, fenced_at);

    let allocatable = if pause.is_some() { wanted.highest(shown) } else { wanted };
    let fall = fall_to(allocatable, assignment, now);
    let phase = match (pause, fall.map(|fall| fall.at + LINGER)) {
        (Some(until), _) => Phase::Pausing { until },
        _ if is_held_up => Phase::HeldUp,
        _ if assignment.config.is_some() => Phase::AtTarget,
        (_, Some(until)) if now < until => Phase::Leaving { until },
        _ => Phase::Left,
    };
    let tainted = is_tainted(inputs, assignment, reservations, phase);
    Step { phase, allocatable, tainted, fenced_at: (tainted || pause.is_some()).then_some(fenced_at), fall }
}

/// A fall that the scheduler may have missed is taken back, unless it was for lost hardware.
fn shown_to_the_scheduler(inputs: &NodeInputs<'_>, assignment: &Assignment) -> Amounts {
    let blindness = inputs.pods.blindness.filter(|_| inputs.admission == AdmissionStep::Works);
    let before_fall = blindness.map(|it| it.before_fall.lowest(floor::offered_lately(assignment, it.spell.from)));
    inputs.node.allocatable().highest(before_fall.unwrap_or_default())
}

/// `None` if no fall is due, or none has to wait.
fn pause_until(inputs: &NodeInputs<'_>, shown: Amounts, wanted: Amounts, fenced_at: Timestamp) -> Option<Timestamp> {
    let pods = inputs.pods;
    let may_be_taken = |r: Resource| {
        wanted[r] < shown[r] && pods.unguarded[r] > Quantity::ZERO && pods.requested[r] + pods.unguarded[r] > wanted[r]
    };
    let for_bindings = Resource::ALL.into_iter().any(may_be_taken).then(|| fenced_at + FENCE);
    let for_nomination = pods.victim_left_at.map(|at| at + NOMINATION_LAG);
    // The guard is the likeliest to be out of reach just when the scheduler cannot see a fall.
    let until = for_bindings.max(for_nomination).max(pods.blindness.map(|it| it.spell.until));
    until.filter(|&until| shown.exceeds(wanted) && inputs.now < until)
}

/// The node's latest fall, once it advertises `allocatable`.
fn fall_to(allocatable: Amounts, assignment: &Assignment, now: Timestamp) -> Option<Fall> {
    if !assignment.promised.exceeds(allocatable) {
        return assignment.earlier.fall.map(|fall| Fall { at: fall.at.min(now), ..fall });
    }
    let from = assignment.promised.highest(floor::offered_lately(assignment, now));
    Some(Fall { at: now, from, capacity: assignment.capacity() })
}

fn is_tainted(inputs: &NodeInputs<'_>, assignment: &Assignment, reservations: &[Reservation], phase: Phase) -> bool {
    // The room for static pods of unknown size is large and looks free, so the scheduler would send every pod here.
    let has_standing_room = assignment.reported.unmirrored.are_of_unknown_size();
    // The DaemonSet controller creates no pod for a node with a taint that the pod does not tolerate.
    let keeps_a_daemon_out = reservations.iter().any(|it| !it.tolerant && !matches!(it.claim, Claim::Nominated { .. }));
    match phase {
        // Only a pause for a blind spell is long enough to cost a DaemonSet its room.
        Phase::Pausing { .. } if inputs.pods.blindness.is_none() => inputs.guard == Guard::Silent,
        Phase::Pausing { .. } | Phase::HeldUp => {
            (inputs.guard == Guard::Silent || has_standing_room) && !keeps_a_daemon_out
        }
        Phase::AtTarget | Phase::Leaving { .. } | Phase::Left => false,
    }
}
