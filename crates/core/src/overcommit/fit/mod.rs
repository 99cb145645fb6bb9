//! The guard's decision for one binding.
//!
//! The scheduler has already checked the pod against the allocatable that it last saw. This closes the gaps in that: the
//! room that a held-up node is about to give up, room that is reserved, amounts that have changed since, the shared
//! pool, and the NUMA zones.

mod refusal;
#[cfg(test)]
mod tests;

pub use refusal::{Refusal, Shortfall};

use super::{Claim, EnforcedAmounts, Movement, NodeState, PodDemand, Reservation, reservation};
use crate::placement::{PodShape, ZoneFit, Zones};
use crate::{Amounts, PerResource, Quantity, Resource, Timestamp};

/// A pod that is being bound.
#[derive(Clone, Debug, Default)]
pub struct Candidate<'a> {
    /// The name under which it would hold a reservation.
    pub holder: String,
    pub requests: Amounts,
    pub priority: i32,
    /// Whether the scheduler has preempted pods on this node for it.
    pub has_preempted: bool,
    pub shape: Option<&'a PodShape>,
}

/// Whether a pod may be bound to a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Fit {
    Yes,
    /// The node's amounts or its pinned pods are changing. Ask again in a moment.
    Wait,
    No(Refusal),
}

/// Decides whether `pod` may be bound to a node. `pods` must not count it, other than by its reservation.
pub fn fit(
    node: &NodeState,
    pods: &PodDemand,
    movement: &Movement,
    zones: Option<&Zones<'_>>,
    pod: &Candidate<'_>,
    now: Timestamp,
) -> Fit {
    let by_amounts = fit_amounts(node, pods, movement, pod, now);
    match zones.zip(pod.shape).filter(|_| !matches!(by_amounts, Fit::No(_))).map(|(zones, shape)| zones.fit(shape)) {
        Some(ZoneFit::No(rejection)) => Fit::No(Refusal::Kubelet(rejection)),
        Some(ZoneFit::Wait) => Fit::Wait,
        Some(ZoneFit::Yes) | None => by_amounts,
    }
}

fn fit_amounts(node: &NodeState, pods: &PodDemand, movement: &Movement, pod: &Candidate<'_>, now: Timestamp) -> Fit {
    if !movement.concerns(node) {
        return Fit::Yes;
    }
    let room = Room::on(node, pods, now);
    // As for the scheduler, a resource of which the pod asks nothing cannot keep it out.
    let requested = || Resource::ALL.into_iter().filter(|&resource| pod.requests[resource] > Quantity::ZERO);
    let refusal =
        |resource, shortfall| Fit::No(Refusal::Amount { resource, request: pod.requests[resource], shortfall });

    if let Some(resource) = requested().find(|&r| pod.requests[r] > room.physical[r]) {
        return refusal(resource, Shortfall::LargerThanNode { physical: room.physical[resource] });
    }
    if let Some((resource, shortfall)) = requested().find_map(|r| Some((r, room.shortfall(r, pod)?))) {
        // The scheduler can see a rise before this replica's watch does.
        let may_have_risen = movement.writing.is_some_and(|amounts| amounts[resource] > room.allocatable[resource]);
        return if may_have_risen { Fit::Wait } else { refusal(resource, shortfall) };
    }
    if let Some(shortfall) = squeezed_shared_pool(node, pods, &room, pod) {
        return refusal(Resource::Cpu, shortfall);
    }
    let lacking_in = |room: &Room| requested().find(|&resource| room.shortfall(resource, pod).is_some());
    let seen_by_kubelet = movement.before_rise.into_iter().fold(room, Room::capped);
    if let Some(resource) = lacking_in(&seen_by_kubelet).filter(|_| movement.is_in_a_blind_spell) {
        return refusal(resource, Shortfall::UnseenRise { before: seen_by_kubelet.allocatable[resource] });
    }
    let settled = movement.writing.into_iter().fold(seen_by_kubelet, Room::capped);
    if lacking_in(&settled).is_some() { Fit::Wait } else { Fit::Yes }
}

/// At a ratio of 2, each CPU that is pinned takes two from what the other pods may request, and the scheduler counts one.
///
/// A pod that has preempted and a DaemonSet's pod have their room, as on a held-up node, and the node steps down later.
fn squeezed_shared_pool(node: &NodeState, pods: &PodDemand, room: &Room, pod: &Candidate<'_>) -> Option<Shortfall> {
    let is_of_a_daemon = |it: &Reservation| matches!(it.claim, Claim::DaemonPending | Claim::DaemonLeft { .. });
    let is_a_daemon = room.reservations.iter().any(|it| it.holder == pod.holder && is_of_a_daemon(it));
    let to_pin = pod.shape.map(PodShape::pinned_cpus).filter(|&cpus| cpus > 0 && !pod.has_preempted && !is_a_daemon)?;
    let enforced = node.annotations.as_ref()?.enforced.cpu;
    let pinned = enforced.pinned.max(Quantity::from_units(pods.pinned_cpus?)) + Quantity::from_units(to_pin);
    let pinned = pinned.min(room.physical.cpu);
    let limit = EnforcedAmounts { pinned, ..enforced }.target(Resource::Cpu) - pinned;
    let requested = room.taken.cpu + pod.requests.cpu - pinned;
    (requested > limit).then_some(Shortfall::SharedPool { requested, cpus: room.physical.cpu - pinned, limit })
}

/// Whether a DaemonSet's new pod would find no room of its own only because its node is held up.
pub fn awaits_raise(
    node: &NodeState,
    pods: &PodDemand,
    movement: &Movement,
    pod: &Candidate<'_>,
    now: Timestamp,
) -> bool {
    let room = movement.writing.into_iter().fold(Room::on(node, pods, now), Room::capped);
    let for_others: Amounts = room.reservations.iter().filter(|it| it.holder != pod.holder).map(|it| it.requests).sum();
    let needed = room.taken + pods.deferred + for_others + pod.requests;
    let lacks_room = |r| node.is_held_up_in(r) && pod.requests[r] > Quantity::ZERO && needed[r] > room.allocatable[r];
    reservation::can_get_room(node, pods, room.physical, pod.requests) && Resource::ALL.into_iter().any(lacks_room)
}

impl Movement {
    /// Whether the guard has a say in bindings to this node: Plimsoll manages it, is about to or lately did, or keeps room there.
    pub fn concerns(&self, node: &NodeState) -> bool {
        node.annotations.is_some() || self.writing.is_some() || self.fell_lately || self.is_held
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
        let mut enforced = node.annotations.as_ref().map(|annotations| annotations.enforced);
        if let Some(PerResource { cpu, .. }) = &mut enforced {
            // The node's report may not have the pods that were pinned last.
            cpu.pinned = cpu.pinned.max(Quantity::from_units(pods.pinned_cpus.unwrap_or(0)));
        }
        let physical = node.physical();
        let target = Amounts::from_fn(|r| enforced.map_or(allocatable[r], |it| it[r].target(r).min(allocatable[r])));
        let unmirrored = node.record().map(|record| record.reported.unmirrored.granted()).unwrap_or_default();
        let reservations = reservation::reservations(node, pods, physical, now);
        Self { physical, target, allocatable, taken: pods.granted + unmirrored, reservations }
    }

    /// The same under an allocatable of at most `cap`.
    fn capped(self, cap: Amounts) -> Self {
        Self { target: self.target.lowest(cap), allocatable: self.allocatable.lowest(cap), ..self }
    }

    fn shortfall(&self, resource: Resource, pod: &Candidate<'_>) -> Option<Shortfall> {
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
            Claim::DaemonLeft { .. } | Claim::Replacement { .. } => true,
        };
        let in_the_way = || self.reservations.iter().filter(keeps_it_out);
        let reserved: Quantity = in_the_way().map(|reservation| reservation.requests[resource]).sum();
        let largest = in_the_way().max_by_key(|reservation| reservation.requests[resource])?;
        let shortfall = Shortfall::Reserved { holder: largest.holder.clone(), reserved: largest.requests[resource] };
        (needed + reserved > target).then_some(shortfall)
    }
}
