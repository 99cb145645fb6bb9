//! The third step: the amount below which the node must not fall, because its pods need it.

use std::time::Duration;

use super::{AdmissionStep, Assignment, NodeInputs};
use crate::overcommit::node::Fall;
use crate::overcommit::{Claim, Reservation};
use crate::{Amounts, Quantity, Resource, Timestamp};

/// How long after a fall a binding that passed the guard by may still land.
const LATE_BINDING: Duration = Duration::from_secs(60);

/// Pods and reservations stop a fall. Only three things raise a node: a pod that the kubelet has accepted, one that was
/// bound as the amount fell, and a DaemonSet's pod that waits for a held-up node.
pub(super) fn floor(
    inputs: &NodeInputs<'_>,
    assignment: &Assignment,
    reservations: &[Reservation],
    resource: Resource,
    target: Quantity,
) -> Quantity {
    let pods = inputs.pods;
    let promised = assignment.promised[resource];
    let unmirrored = assignment.reported.unmirrored.requested(assignment.physical());
    let reserved = |reservation: &Reservation| reservation.requests[resource];
    // A pod that the scheduler has yet to place has to fit by the scheduler's count.
    let awaits_scheduler = reservations.iter().any(|it| !matches!(it.claim, Claim::DaemonLeft { .. }));
    let deferred = if awaits_scheduler { pods.deferred[resource] } else { Quantity::ZERO };
    let needed = pods.requested[resource] + deferred + unmirrored[resource] + reservations.iter().map(reserved).sum();
    let kept = needed.min(promised);

    let lost_hardware = assignment.earlier.covered_on.is_some_and(|then| assignment.has_shrunk_since(then, resource));
    let accepted = if lost_hardware { Quantity::ZERO } else { assignment.accepted(pods)[resource] };

    let bound_late = pods.granted[resource].min(offered_lately(assignment, inputs.now)[resource]);

    // All else must fit as it is, or pods that nothing has promised room would be raised along with the DaemonSet's.
    let pending_daemons = reservations.iter().filter(|it| it.claim == Claim::DaemonPending).map(reserved).sum();
    let all_else_fits = needed - pending_daemons - deferred <= promised;
    let may_rise =
        pending_daemons > Quantity::ZERO && inputs.admission == AdmissionStep::Works && kept > target && all_else_fits;
    let with_daemons = if may_rise { needed } else { Quantity::ZERO };

    kept.max(accepted).max(bound_late).max(with_daemons)
}

/// The most that the node advertised before its recent falls. It is zero if there were none.
pub(super) fn offered_lately(assignment: &Assignment, now: Timestamp) -> Amounts {
    let Some(Fall { from, capacity, .. }) = assignment.earlier.fall.filter(|fall| now < fall.at + LATE_BINDING) else {
        return Amounts::default();
    };
    Amounts::from_fn(|r| if assignment.has_shrunk_since(capacity, r) { Quantity::ZERO } else { from[r] })
}
