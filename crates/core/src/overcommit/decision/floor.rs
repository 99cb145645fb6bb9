//! The third step: the amount below which the node must not fall, because its pods need it.

use std::time::Duration;

use super::{AdmissionStep, Assignment, Breakdown, NodeInputs};
use crate::overcommit::node::Fall;
use crate::overcommit::{Claim, EstimateState, Limit, Reservation};
use crate::{Amounts, Quantity, Resource, Timestamp};

/// How long after a fall a binding that passed the guard by may still land.
const LATE_BINDING: Duration = Duration::from_secs(60);

/// Pods and reservations stop a fall. Only four things raise a node: a pod that the kubelet has accepted, one that was
/// bound as the amount fell, a DaemonSet's pod that waits for a held-up node, and the replacement of an evicted pod.
pub(super) fn floor(
    inputs: &NodeInputs<'_>,
    assignment: &Assignment,
    reservations: &[Reservation],
    resource: Resource,
    why: &Breakdown,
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

    let sum_of = |is_meant: fn(Claim) -> bool| reservations.iter().filter(|it| is_meant(it.claim)).map(reserved).sum();
    let pending_daemons: Quantity = sum_of(|claim| claim == Claim::DaemonPending);
    let replacements: Quantity = sum_of(|claim| matches!(claim, Claim::Replacement { .. }));
    // All else must fit as it is, or pods that nothing has promised room would be raised along with these.
    let all_else_fits = needed - pending_daemons - replacements - deferred <= promised;
    let may_rise = inputs.admission == AdmissionStep::Works && all_else_fits;
    let for_daemons = may_rise && pending_daemons > Quantity::ZERO && kept > why.target;
    let with_daemons = if for_daemons { needed - replacements } else { Quantity::ZERO };
    let for_replacements = may_rise && replacements > Quantity::ZERO;
    let with_replacements = if for_replacements { needed.min(ceiling(why, resource)) } else { Quantity::ZERO };

    kept.max(accepted).max(bound_late).max(with_daemons).max(with_replacements)
}

/// A reservation overrules an estimate, but not the lack of one, nor any other limit.
fn ceiling(why: &Breakdown, resource: Resource) -> Quantity {
    match (why.limit, &why.estimate) {
        (Limit::Estimate, EstimateState::Dated(_)) => {
            why.ceiling.value().amplify(resource, why.physical.allocatable, why.pinned)
        }
        _ => why.target,
    }
}

/// The most that the node advertised before its recent falls. It is zero if there were none.
pub(super) fn offered_lately(assignment: &Assignment, now: Timestamp) -> Amounts {
    let Some(Fall { from, capacity, .. }) = assignment.earlier.fall.filter(|fall| now < fall.at + LATE_BINDING) else {
        return Amounts::default();
    };
    Amounts::from_fn(|r| if assignment.has_shrunk_since(capacity, r) { Quantity::ZERO } else { from[r] })
}
