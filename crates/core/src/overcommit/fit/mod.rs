//! The guard's decision for one binding.
//!
//! The scheduler has already checked the pod against the allocatable that it last saw. This closes the gaps in that: the
//! room that a held-up node is about to give up, room that is reserved, and amounts that have changed since.

#[cfg(test)]
mod tests;

use std::fmt;

use super::{Claim, Movement, NodeState, PodDemand, Reservation, reservation};
use crate::{Amounts, Quantity, Resource, Timestamp};

/// A pod that is being bound.
#[derive(Clone, Debug, Default)]
pub struct Candidate {
    /// The name under which it would hold a reservation.
    pub holder: String,
    pub requests: Amounts,
    pub priority: i32,
    /// Whether the scheduler has preempted pods on this node for it.
    pub has_preempted: bool,
}

/// Whether a pod may be bound to a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Fit {
    Yes,
    /// The node's amounts are changing. Ask again in a moment.
    Wait,
    No(Refusal),
}

/// Why a pod may not be bound to a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub resource: Resource,
    pub request: Quantity,
    pub shortfall: Shortfall,
}

/// What the node lacks.
#[derive(Clone, Debug, PartialEq)]
pub enum Shortfall {
    LargerThanNode { physical: Quantity },
    HeldUp { taken: Quantity, target: Quantity },
    Full { taken: Quantity, limit: Quantity },
    Reserved { holder: String, reserved: Quantity },
}

impl Shortfall {
    pub const LABELS: [&str; 4] = ["larger_than_node", "held_up", "full", "reserved"];

    /// Names it in metrics.
    pub fn label(&self) -> &'static str {
        let [larger_than_node, held_up, full, reserved] = Self::LABELS;
        match self {
            Self::LargerThanNode { .. } => larger_than_node,
            Self::HeldUp { .. } => held_up,
            Self::Full { .. } => full,
            Self::Reserved { .. } => reserved,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pod requests {} {}, ", self.resource.name(), self.request)?;
        match &self.shortfall {
            Shortfall::LargerThanNode { physical } => write!(
                f,
                "which is larger than the {physical} that the node physically has; lower its requests, or give it a \
                 node selector for a larger node"
            ),
            Shortfall::HeldUp { taken, target } => write!(
                f,
                "and the node is held up: its pods request {taken}, and it is stepping down to its target of {target}"
            ),
            Shortfall::Full { taken, limit } => {
                write!(f, "and it no longer fits: the node's pods request {taken} of its target of {limit}")
            }
            Shortfall::Reserved { holder, reserved } => {
                write!(f, "and the room that is left is reserved: {reserved} of it for {holder}")
            }
        }
    }
}

/// Decides whether `pod` may be bound to a node. `pods` must not count it, other than by its reservation.
pub fn fit(node: &NodeState, pods: &PodDemand, movement: &Movement, pod: &Candidate, now: Timestamp) -> Fit {
    if !movement.concerns(node) {
        return Fit::Yes;
    }
    let room = Room::on(node, pods, now);
    // As for the scheduler, a resource of which the pod asks nothing cannot keep it out.
    let requested = || Resource::ALL.into_iter().filter(|&resource| pod.requests[resource] > Quantity::ZERO);
    let refusal = |resource, shortfall| Fit::No(Refusal { resource, request: pod.requests[resource], shortfall });

    // To refuse a pod that has preempted would have it preempt again, for ever.
    if let Some(resource) = requested().find(|&r| pod.requests[r] > room.physical[r] && !pod.has_preempted) {
        return refusal(resource, Shortfall::LargerThanNode { physical: room.physical[resource] });
    }
    if let Some((resource, shortfall)) = requested().find_map(|r| Some((r, room.shortfall(r, pod)?))) {
        // The scheduler can see a rise before this replica's watch does.
        let may_have_risen = movement.writing.is_some_and(|amounts| amounts[resource] > room.allocatable[resource]);
        return if may_have_risen { Fit::Wait } else { refusal(resource, shortfall) };
    }
    let settled = movement.writing.into_iter().chain(movement.before_rise).fold(room, Room::capped);
    if requested().all(|resource| settled.shortfall(resource, pod).is_none()) { Fit::Yes } else { Fit::Wait }
}

/// Whether a DaemonSet's new pod would find no room of its own only because its node is held up.
pub fn awaits_raise(node: &NodeState, pods: &PodDemand, movement: &Movement, pod: &Candidate, now: Timestamp) -> bool {
    let room = movement.writing.into_iter().fold(Room::on(node, pods, now), Room::capped);
    let for_others: Amounts = room.reservations.iter().filter(|it| it.holder != pod.holder).map(|it| it.requests).sum();
    let needed = room.taken + pods.deferred + for_others + pod.requests;
    let lacks_room = |r| node.is_held_up_in(r) && pod.requests[r] > Quantity::ZERO && needed[r] > room.allocatable[r];
    reservation::can_get_room(node, pods, room.physical, pod.requests) && Resource::ALL.into_iter().any(lacks_room)
}

impl Movement {
    /// Whether the guard has a say in bindings to this node: Plimsoll manages it, is about to, or lately did.
    pub fn concerns(&self, node: &NodeState) -> bool {
        node.annotations.is_some() || self.writing.is_some() || self.fell_lately
    }
}

/// What a node has, and what is spoken for.
struct Room {
    physical: Amounts,
    /// Never more than `allocatable`.
    target: Amounts,
    allocatable: Amounts,
    taken: Amounts,
    reservations: Vec<Reservation>,
}

impl Room {
    fn on(node: &NodeState, pods: &PodDemand, now: Timestamp) -> Self {
        let allocatable = node.allocatable();
        let enforced = node.annotations.as_ref().map(|annotations| &annotations.enforced);
        let physical = Amounts::from_fn(|r| enforced.map_or(allocatable[r], |it| it[r].physical.allocatable));
        let target = Amounts::from_fn(|r| enforced.map_or(allocatable[r], |it| it[r].target(r).min(allocatable[r])));
        let unmirrored = node.record().map(|record| record.reported.unmirrored.granted()).unwrap_or_default();
        let reservations = reservation::reservations(node, pods, physical, now);
        Self { physical, target, allocatable, taken: pods.granted + unmirrored, reservations }
    }

    /// The same under an allocatable of at most `cap`.
    fn capped(self, cap: Amounts) -> Self {
        Self { target: self.target.lowest(cap), allocatable: self.allocatable.lowest(cap), ..self }
    }

    fn shortfall(&self, resource: Resource, pod: &Candidate) -> Option<Shortfall> {
        let taken = self.taken[resource];
        let needed = taken + pod.requests[resource];
        let target = self.target[resource];
        let allocatable = self.allocatable[resource];
        if self.reservations.iter().any(|reservation| reservation.holder == pod.holder) {
            return (needed > allocatable).then_some(Shortfall::Full { taken, limit: allocatable });
        }
        if needed > target {
            let is_held_up = taken > target;
            return Some(if is_held_up {
                Shortfall::HeldUp { taken, target }
            } else {
                Shortfall::Full { taken, limit: target }
            });
        }
        let keeps_it_out = |reservation: &&Reservation| match reservation.claim {
            // The scheduler lets a pod of higher priority take a nominated pod's room.
            Claim::Nominated { priority } => priority >= pod.priority,
            // One that does not fit yet has no room to be kept out of.
            Claim::DaemonPending => !(self.taken + reservation.requests).exceeds(self.allocatable),
            Claim::DaemonLeft { .. } => true,
        };
        let in_the_way = || self.reservations.iter().filter(keeps_it_out);
        let reserved: Quantity = in_the_way().map(|reservation| reservation.requests[resource]).sum();
        let largest = in_the_way().max_by_key(|reservation| reservation.requests[resource])?;
        let shortfall = Shortfall::Reserved { holder: largest.holder.clone(), reserved: largest.requests[resource] };
        (needed + reserved > target).then_some(shortfall)
    }
}
