//! What is under way and does not show in the watches yet.
//!
//! The guard and the reconciler both decide and note the outcome here in one step. So a fall counts every binding that
//! was allowed before it, and a binding is held to every fall that was sent before it.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::{Blindness, Outages};
use crate::{Amounts, Timestamp};

/// The API server gives up on a request after this, so what has not been stored by then never will be.
const REQUEST_LIFETIME: Duration = Duration::from_secs(60);
/// How long an entry is kept after that. A watch can stall for five minutes before it is known to be stale.
const OVERDUE_LIFETIME: Duration = Duration::from_secs(600);
/// How long a DaemonSet's pod may take from its review to the watch. If it is later, it claims its room again.
const CREATION_LIFETIME: Duration = Duration::from_secs(15);
/// Each refusal renews a hold, and the scheduler tries again within ten seconds.
const HOLD_LIFETIME: Duration = Duration::from_secs(30);
/// How long a kubelet may take to see that its Node has grown. Until then it would fail a pod in the new room.
const KUBELET_LAG: Duration = Duration::from_secs(1);
/// The scheduler may wait ten minutes for a volume between choosing a node and binding the pod.
const LONGEST_BINDING: Duration = Duration::from_secs(660);

/// The pods on their way to each node, and the changes of its amounts. `P` is what the caller keeps of a pod.
#[derive(Debug)]
pub struct Ledger<P> {
    /// By the pod's identity.
    pods: HashMap<String, InFlight<P>>,
    /// The identities of those pods. While a watch stalls there can be tens of thousands.
    by_node: HashMap<String, BTreeSet<String>>,
    nodes: HashMap<String, NodeHistory>,
    next_sweep: Timestamp,
    pub outages: Outages,
}

/// A pod that is on its way to a node.
#[derive(Clone, Debug)]
pub struct InFlight<P> {
    pub pod: P,
    pub node: String,
    pub stage: Stage,
    pub until: Timestamp,
}

/// How far a pod has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Creation,
    /// It has preempted pods on the node, and was then refused.
    Hold,
    Binding,
}

#[derive(Clone, Copy, Debug, Default)]
struct NodeHistory {
    writing: Option<Expiring>,
    /// It lasts longer in a blind spell.
    before_rise: Option<Expiring>,
    /// What the node had before its last fall, if this replica wrote that. Another's, such as `release`'s, is left alone.
    before_own_fall: Option<Amounts>,
    fell_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
struct Expiring {
    allocatable: Amounts,
    until: Timestamp,
}

/// How a node's allocatable is changing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Movement {
    /// What a write that is under way will make it.
    pub writing: Option<Amounts>,
    /// What it was before a rise that the kubelet may not have seen yet.
    pub before_rise: Option<Amounts>,
    /// Whether the kubelet's watch may be broken, so that it will not see the rise in a moment either.
    pub is_in_a_blind_spell: bool,
    /// Whether the scheduler may still bind a pod that it placed before a fall.
    pub fell_lately: bool,
    /// Whether a refused pod has a [hold](Ledger::hold) on room there.
    pub is_held: bool,
}

impl<P> Default for Ledger<P> {
    fn default() -> Self {
        Self {
            pods: HashMap::new(),
            by_node: HashMap::new(),
            nodes: HashMap::new(),
            next_sweep: Timestamp::default(),
            outages: Outages::default(),
        }
    }
}

impl<P> Ledger<P> {
    /// Notes a binding that the guard allows. It replaces an earlier attempt of the same pod.
    pub fn allow_binding(&mut self, identity: &str, pod: P, node: &str, now: Timestamp) {
        let entry = InFlight { pod, node: node.into(), stage: Stage::Binding, until: now + REQUEST_LIFETIME };
        self.insert(identity, entry, now);
    }

    /// Notes a DaemonSet's pod that is about to be created.
    pub fn expect_creation(&mut self, identity: &str, pod: P, node: &str, now: Timestamp) {
        let entry = InFlight { pod, node: node.into(), stage: Stage::Creation, until: now + CREATION_LIFETIME };
        self.insert(identity, entry, now);
    }

    /// Keeps the victims' room for a pod that was refused after it had preempted. If others refilled the room, the pod would
    /// preempt them too, and so on for ever. While it stays free, the scheduler sees no need to.
    pub fn hold(&mut self, identity: &str, pod: P, node: &str, now: Timestamp) {
        self.insert(identity, InFlight { pod, node: node.into(), stage: Stage::Hold, until: now + HOLD_LIFETIME }, now);
    }

    pub fn holds(&self, identity: &str, node: &str, now: Timestamp) -> bool {
        self.pods
            .get(identity)
            .is_some_and(|entry| entry.stage == Stage::Hold && entry.node == node && now < entry.until)
    }

    /// The watch shows the pod, which settles its creation, and its binding if it `is_bound`.
    pub fn pod_seen(&mut self, identity: &str, is_bound: bool) -> Option<InFlight<P>> {
        let entry = self.pods.get(identity)?;
        if is_bound || entry.stage == Stage::Creation { self.pod_gone(identity) } else { None }
    }

    pub fn pod_gone(&mut self, identity: &str) -> Option<InFlight<P>> {
        let entry = self.pods.remove(identity)?;
        if self.by_node.get_mut(&entry.node).is_some_and(|pods| pods.remove(identity) && pods.is_empty()) {
            self.by_node.remove(&entry.node);
        }
        Some(entry)
    }

    /// The pods that are on their way to `node`.
    pub fn in_flight(&self, node: &str, now: Timestamp) -> impl Iterator<Item = &InFlight<P>> + use<'_, P> {
        self.entries_for(node).filter(move |entry| now < entry.until)
    }

    /// Whether a binding to this node or a write of it has not shown in time. Either it has failed or a watch has
    /// stalled, and only the API server can tell which.
    pub fn is_in_doubt(&self, node: &str, now: Timestamp) -> bool {
        let is_overdue = |until: Timestamp| until <= now && now < until + OVERDUE_LIFETIME;
        let write = self.nodes.get(node).and_then(|history| history.writing);
        write.is_some_and(|write| is_overdue(write.until))
            || self.entries_for(node).any(|entry| entry.stage == Stage::Binding && is_overdue(entry.until))
    }

    /// The pods that are being bound to any node.
    pub fn bindings(&self, now: Timestamp) -> impl Iterator<Item = &P> {
        let is_binding = move |entry: &&InFlight<P>| entry.stage == Stage::Binding && now < entry.until;
        self.pods.values().filter(is_binding).map(|entry| &entry.pod)
    }

    pub fn is_being_bound(&self, identity: &str, now: Timestamp) -> bool {
        self.pods.get(identity).is_some_and(|entry| entry.stage == Stage::Binding && now < entry.until)
    }

    /// Notes a write of a Node, before it is sent. It must be conditional on the version that the watch has brought.
    pub fn begin_write(&mut self, node: &str, allocatable: Amounts, now: Timestamp) {
        let history = self.nodes.entry(node.into()).or_default();
        // An earlier write that was never answered may land in place of this one.
        let earlier = history.writing.filter(|earlier| now < earlier.until).map_or(allocatable, |it| it.allocatable);
        history.writing = Some(Expiring { allocatable: allocatable.lowest(earlier), until: now + REQUEST_LIFETIME });
    }

    /// The API server has refused that write.
    pub fn abandon_write(&mut self, node: &str) {
        if let Some(history) = self.nodes.get_mut(node) {
            history.writing = None;
        }
    }

    /// The watch has brought a later version of the Node, so a write that was under way has landed or will conflict.
    pub fn node_changed(&mut self, node: &str, before: Amounts, after: Amounts, now: Timestamp) {
        let written = self.nodes.get_mut(node).and_then(|history| history.writing.take());
        if before.exceeds(after) {
            let history = self.nodes.entry(node.into()).or_default();
            history.before_own_fall = written.filter(|it| it.allocatable == after).map(|_| before);
            history.fell_at = Some(now);
        }
        if after.exceeds(before) {
            let unseen = self.movement(node, now).before_rise.unwrap_or(before);
            let before_rise = Expiring { allocatable: before.lowest(unseen), until: now + KUBELET_LAG };
            self.nodes.entry(node.into()).or_default().before_rise = Some(before_rise);
        }
    }

    pub fn node_gone(&mut self, node: &str) {
        self.nodes.remove(node);
    }

    pub fn movement(&self, node: &str, now: Timestamp) -> Movement {
        let history = self.nodes.get(node).copied().unwrap_or_default();
        let as_of = |at, amounts: Option<Expiring>| amounts.filter(|it| at < it.until).map(|it| it.allocatable);
        let blind_spell = self.outages.blind_spell(now);
        Movement {
            writing: as_of(now, history.writing),
            before_rise: as_of(blind_spell.map_or(now, |spell| spell.from), history.before_rise),
            is_in_a_blind_spell: blind_spell.is_some(),
            fell_lately: history.fell_at.is_some_and(|at| now < at + LONGEST_BINDING),
            is_held: self.in_flight(node, now).any(|entry| entry.stage == Stage::Hold),
        }
    }

    /// `None` outside a blind spell.
    pub fn blindness(&self, node: &str, now: Timestamp) -> Option<Blindness> {
        let spell = self.outages.blind_spell(now)?;
        let history = self.nodes.get(node).filter(|history| history.fell_at.is_some_and(|at| at >= spell.from));
        Some(Blindness { spell, before_fall: history.and_then(|it| it.before_own_fall).unwrap_or_default() })
    }

    fn entries_for(&self, node: &str) -> impl Iterator<Item = &InFlight<P>> + use<'_, P> {
        self.by_node.get(node).into_iter().flatten().filter_map(|identity| self.pods.get(identity))
    }

    fn insert(&mut self, identity: &str, entry: InFlight<P>, now: Timestamp) {
        if now >= self.next_sweep {
            self.next_sweep = now + REQUEST_LIFETIME;
            let lapsed = self.pods.iter().filter(|(_, entry)| now >= entry.until + OVERDUE_LIFETIME);
            for identity in Vec::from_iter(lapsed.map(|(identity, _)| identity.clone())) {
                self.pod_gone(&identity);
            }
        }
        self.pod_gone(identity);
        self.by_node.entry(entry.node.clone()).or_default().insert(identity.into());
        self.pods.insert(identity.into(), entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::quantity::q;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_millis(seconds * 1000)
    }

    fn cpus(amount: &str) -> Amounts {
        Amounts { cpu: q(amount), memory: q("1") }
    }

    #[test]
    fn a_binding_stays_until_the_pod_shows_as_bound_or_the_request_must_have_ended() {
        let mut ledger = Ledger::default();
        ledger.allow_binding("lands", (), "a", at(0));
        ledger.allow_binding("is denied", (), "a", at(0));
        ledger.expect_creation("is created", (), "a", at(0));
        for pod in ["lands", "is created"] {
            ledger.pod_seen(pod, false);
        }
        assert_eq!(ledger.in_flight("a", at(1)).count(), 2);
        ledger.pod_seen("lands", true);
        assert_eq!([at(59), at(60)].map(|now| ledger.in_flight("a", now).count()), [1, 0]);
        assert_eq!([at(59), at(60)].map(|now| ledger.is_in_doubt("a", now)), [false, true]);
    }

    #[test]
    fn a_pod_that_is_bound_again_counts_on_its_last_node_alone() {
        let mut ledger = Ledger::default();
        ledger.allow_binding("pod", (), "a", at(0));
        ledger.allow_binding("pod", (), "b", at(1));
        assert_eq!(["a", "b"].map(|node| ledger.in_flight(node, at(2)).count()), [0, 1]);
        ledger.allow_binding("much later", (), "c", at(700));
        assert_eq!((ledger.pods.len(), ledger.by_node.len()), (1, 1));
    }

    #[test]
    fn of_two_unanswered_writes_and_of_two_quick_rises_the_lower_counts() {
        let mut ledger = Ledger::<()>::default();
        ledger.begin_write("a", cpus("36"), at(0));
        ledger.begin_write("a", cpus("60"), at(1));
        assert_eq!(ledger.movement("a", at(2)).writing, Some(cpus("36")));
        ledger.node_changed("a", cpus("40"), cpus("60"), at(2));
        ledger.node_changed("a", cpus("60"), cpus("90"), at(2));
        assert_eq!(ledger.movement("a", at(2)), Movement { before_rise: Some(cpus("40")), ..Movement::default() });
        assert_eq!(ledger.movement("a", at(3)), Movement::default());
    }

    #[test]
    fn a_rise_from_just_before_an_outage_on_counts_as_unseen_until_the_blind_spell_ends() {
        let mut ledger = Ledger::<()>::default();
        ledger.node_changed("long before", cpus("40"), cpus("60"), at(0));
        ledger.node_changed("just before", cpus("40"), cpus("60"), at(10));
        ledger.outages.watch_expired(at(10));
        ledger.outages.watch_is_back(at(13));
        ledger.node_changed("twice after", cpus("40"), cpus("50"), at(14));
        ledger.node_changed("twice after", cpus("50"), cpus("60"), at(20));
        let unseen = |now| ["long before", "just before", "twice after"].map(|it| ledger.movement(it, now).before_rise);
        assert_eq!(unseen(at(32)), [None, Some(cpus("40")), Some(cpus("40"))]);
        assert_eq!(unseen(at(33)), [None; 3]);
    }

    #[test]
    fn an_own_fall_that_shows_only_after_the_watch_broke_may_have_been_missed() {
        let mut ledger = Ledger::<()>::default();
        let missed = |ledger: &Ledger<()>, now| ledger.blindness("a", now).map(|it| it.before_fall);
        ledger.begin_write("a", cpus("60"), at(9));
        ledger.node_changed("a", cpus("90"), cpus("60"), at(9));
        ledger.begin_write("a", cpus("50"), at(10));
        ledger.outages.watch_expired(at(10));
        ledger.outages.watch_is_back(at(13));
        assert_eq!(missed(&ledger, at(13)), Some(Amounts::default()));
        ledger.node_changed("a", cpus("60"), cpus("50"), at(13));
        assert_eq!([at(32), at(33)].map(|now| missed(&ledger, now)), [Some(cpus("60")), None]);

        ledger.node_changed("a", cpus("50"), cpus("30"), at(14));
        assert_eq!(missed(&ledger, at(14)), Some(Amounts::default()), "another program has lowered it");
    }
}
