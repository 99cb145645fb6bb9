//! The evictions that the Nodes record, each with the pod that has replaced its victim.

use std::collections::{BTreeSet, HashMap};

use plimsoll_core::overcommit::{Claim, Refusal, Reservation};
use plimsoll_core::relief::{Eviction, Haven, Load, Record};
use plimsoll_core::{Amounts, PerResource, Resource, Timestamp};

use super::pods::PodIndex;
use super::{Cluster, NodeEntry, PodEntry, PodView};

/// There are few, so the whole is made anew when a Node's record changes.
#[derive(Default)]
pub(crate) struct Moves {
    /// The oldest first.
    all: Vec<Move>,
    /// By the UID of the victim's controller. These are places in `all`.
    by_controller: HashMap<String, Vec<usize>>,
    by_destination: HashMap<String, Vec<usize>>,
}

/// One evicted pod on its way to another node.
pub(crate) struct Move {
    pub(crate) eviction: Eviction,
    replacement: Option<Replacement>,
}

#[derive(Clone, PartialEq)]
struct Replacement {
    identity: String,
    /// `None` while it is not bound.
    node: Option<String>,
}

impl Move {
    /// The identity of the replacement, while that waits for a node.
    pub(crate) fn waiting_pod(&self) -> Option<&str> {
        Some(&self.replacement.as_ref().filter(|it| it.node.is_none())?.identity)
    }

    pub(super) fn holder(&self) -> String {
        format!("replacement/{}", self.eviction.name())
    }

    fn landed_on(&self) -> Option<&str> {
        self.replacement.as_ref()?.node.as_deref()
    }

    fn is_replaced_by(&self, pod: &PodEntry) -> bool {
        self.replacement.as_ref().is_some_and(|it| it.identity == pod.identity())
    }
}

impl Moves {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Move> {
        self.all.iter()
    }

    /// The move in which `pod` is the replacement, or will be once the watch brings it.
    pub(crate) fn of(&self, pod: &PodEntry) -> Option<&Move> {
        self.place_of(pod).map(|place| &self.all[place])
    }

    fn bound_for(&self, node: &str) -> impl Iterator<Item = &Move> {
        self.by_destination.get(node).into_iter().flatten().map(|&place| &self.all[place])
    }

    fn place_of(&self, pod: &PodEntry) -> Option<usize> {
        let places = self.by_controller.get(&pod.controller()?.uid)?.iter().copied();
        let is_open = |it: &Move| it.replacement.is_none() && pod.created_at() > it.eviction.newest_sibling;
        let own = places.clone().find(|&place| self.all[place].is_replaced_by(pod));
        own.or_else(|| places.clone().find(|&place| is_open(&self.all[place])))
    }

    /// Returns the nodes whose reservations may have changed.
    pub(super) fn rebuild<'a>(
        &mut self,
        records: impl Iterator<Item = &'a Record>,
        pods: &PodIndex,
        now: Timestamp,
    ) -> BTreeSet<String> {
        let earlier = std::mem::take(self);
        let mut known: HashMap<_, _> = earlier.all.into_iter().map(|it| (it.eviction.pod, it.replacement)).collect();
        let evictions = records.flat_map(|record| record.as_of(now).evictions);
        self.all =
            evictions.map(|eviction| Move { replacement: known.remove(&eviction.pod).flatten(), eviction }).collect();
        self.all.sort_by_key(|it| it.eviction.at);
        for (place, Move { eviction, .. }) in self.all.iter().enumerate() {
            self.by_controller.entry(eviction.controller.clone()).or_default().push(place);
            if let Some(node) = &eviction.to {
                self.by_destination.entry(node.clone()).or_default().push(place);
            }
        }
        self.match_in_order(pods, now);
        earlier.by_destination.into_keys().chain(self.by_destination.keys().cloned()).collect()
    }

    /// After a list, whose pods come in no order of age. Returns the nodes whose reservations may have changed.
    pub(super) fn match_anew(&mut self, pods: &PodIndex, now: Timestamp) -> Vec<String> {
        self.all.iter_mut().for_each(|it| it.replacement = None);
        self.match_in_order(pods, now);
        self.by_destination.keys().cloned().collect()
    }

    fn match_in_order(&mut self, pods: &PodIndex, now: Timestamp) {
        if self.all.iter().any(|it| it.replacement.is_none() && now < it.eviction.forgotten_at()) {
            let mut successors = Vec::from_iter(pods.all().filter(|pod| self.place_of(pod).is_some()));
            successors.sort_by_key(|pod| pod.created_at());
            for pod in successors {
                self.follow(pod, true);
            }
        }
    }

    /// Notes what the watch says of a pod. Returns the node whose reservation that has changed.
    pub(super) fn follow(&mut self, pod: &PodEntry, exists: bool) -> Option<String> {
        let place = self.place_of(pod)?;
        let it = &mut self.all[place];
        let node = pod.is_bound().then(|| pod.node.to_string());
        // If one is deleted before it is bound, the next takes its place.
        let replacement = (exists || node.is_some()).then(|| Replacement { identity: pod.identity().into(), node });
        let has_changed = std::mem::replace(&mut it.replacement, replacement) != it.replacement;
        it.eviction.to.clone().filter(|_| has_changed)
    }
}

impl Cluster {
    /// The room that `node` keeps for replacements.
    pub(super) fn reserved_for_moves(&self, node: &str, now: Timestamp) -> impl Iterator<Item = Reservation> {
        self.moves.bound_for(node).filter_map(move |it| {
            let is_its_replacement = |pod| self.moves.of(pod).is_some_and(|its| std::ptr::eq(its, it));
            let is_being_bound = || self.ledger.bindings(now).any(is_its_replacement);
            let until = it.eviction.reserved_until(it.replacement.is_some());
            let claim = Claim::Replacement { until };
            let reservation =
                Reservation { holder: it.holder(), requests: it.eviction.requests, claim, tolerant: false };
            (now < until && it.landed_on().is_none() && !is_being_bound()).then_some(reservation)
        })
    }

    /// Keeps a replacement off the node that was relieved and, while it has room elsewhere, off those that it would overload.
    pub(super) fn refusal_of_move(&self, node: &NodeEntry, pod: &PodEntry, now: Timestamp) -> Option<Refusal> {
        let it = self.moves.of(pod).filter(|it| it.eviction.bars_return(now))?;
        // The scheduler has made room for it there, and its victims would have gone for nothing.
        if self.candidate(pod, &node.name, now).has_preempted {
            return None;
        }
        if it.eviction.from == node.name {
            return Some(Refusal::Evicted);
        }
        let destination = it.eviction.to.as_ref().filter(|to| **to != node.name)?;
        let haven = self.haven(node, now);
        let would_overload = node.has_a_config() && haven.load.is_some() && !haven.can_bear(it.eviction.mover());
        would_overload.then(|| Refusal::ReservedElsewhere { node: destination.clone() })
    }

    /// The node as a destination. Its measurement may not have the pods that were moved there lately.
    pub(crate) fn haven(&self, node: &NodeEntry, now: Timestamp) -> Haven {
        let sent_here =
            self.moves.bound_for(&node.name).filter(|it| it.landed_on().is_none_or(|other| other == node.name));
        let unasked = self.pods.on(&node.name).filter_map(|pod| self.moves.of(pod));
        let unasked = unasked.filter(|it| it.eviction.to.as_ref() != Some(&node.name));
        let arrivals = Vec::from_iter(sent_here.chain(unasked).filter(|it| it.eviction.is_recent(now)));
        let with_arrivals = |resource: Resource, load: Load| Load {
            used: load.used + arrivals.iter().map(|it| it.eviction.used[resource]).sum::<f64>(),
            ..load
        };
        let demand = self.demand(&node.name, PodView::default(), now);
        let reserved: Amounts = demand.incoming.iter().map(|reservation| reservation.requests).sum();
        let physical = node.state.physical();
        let takes_no_more =
            self.overloaded.contains(&node.name) || Resource::ALL.iter().any(|&r| node.state.is_resting(r, now));
        Haven {
            load: self.loads(node, now).map(|loads| PerResource::from_fn(|r| with_arrivals(r, loads[r]))),
            physical: physical.approximate(),
            requested: (demand.requested + reserved).approximate(),
            ceiling: if takes_no_more { PerResource::default() } else { node.state.ceiling().approximate() },
        }
    }
}
