//! The live pods, by node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use plimsoll_core::overcommit::{DAEMON_GRACE, Daemon};
use plimsoll_core::{Amounts, PerResource, Quantity, Resource, Timestamp};
use plimsoll_kube::{Change, Freshness};

use super::pod::PodEntry;

/// Pods that are not bound are kept under this name of a node.
const UNBOUND: &str = "";

/// The live pods. It is no [`Store`](super::Store), which would keep a key and a version for each of 150,000.
#[derive(Default)]
pub(crate) struct PodIndex {
    /// Each list is sorted by identity.
    by_node: HashMap<String, Vec<PodEntry>>,
    /// The identities of the unbound pods that have a reservation, by node.
    incoming: HashMap<String, BTreeSet<Box<str>>>,
    /// What the unbound pods request together, in millicores and bytes. A quantity would saturate, and lose count.
    waiting: PerResource<i128>,
    departures: HashMap<String, Departures>,
    /// By node, the pods of workloads that have left lately and have no successor there yet.
    replicas_that_left: HashMap<String, Vec<(PodEntry, Timestamp)>>,
    next_sweep: Timestamp,
    freshness: Freshness,
}

/// The pods that have left one node lately, and whose room is kept.
#[derive(Clone, Default)]
pub(super) struct Departures {
    /// By owner.
    pub(super) daemons: BTreeMap<String, Daemon>,
    pub(super) victim_left_at: Option<Timestamp>,
}

impl PodIndex {
    pub(crate) fn freshness(&self) -> &Freshness {
        &self.freshness
    }

    pub(crate) fn on(&self, node: &str) -> std::slice::Iter<'_, PodEntry> {
        self.list_of(node).iter()
    }

    /// The same pod, in the memory that it already has here if it has not changed.
    pub(super) fn shared(&self, pod: PodEntry) -> PodEntry {
        let pods = self.list_of(&pod.node);
        place(pods, pod.identity())
            .ok()
            .map(|index| &pods[index])
            .filter(|known| **known == pod)
            .cloned()
            .unwrap_or(pod)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &PodEntry> {
        self.by_node.values().flatten()
    }

    pub(crate) fn larger_than(&self, node: &str, size: Amounts) -> impl Iterator<Item = &PodEntry> {
        self.on(node).filter(move |pod| pod.size().granted.exceeds(size))
    }

    /// The unbound pods whose identity starts with `prefix`.
    pub(crate) fn unbound<'a>(&'a self, prefix: &str) -> &'a [PodEntry] {
        let pods = self.list_of(UNBOUND);
        let from_prefix = &pods[pods.partition_point(|pod| pod.identity() < prefix)..];
        &from_prefix[..from_prefix.partition_point(|pod| pod.identity().starts_with(prefix))]
    }

    /// The unbound pods that have a reservation on `node`.
    pub(super) fn incoming(&self, node: &str) -> impl Iterator<Item = &PodEntry> {
        self.incoming.get(node).into_iter().flatten().filter_map(|identity| self.unbound(identity).first())
    }

    /// What all unbound pods request.
    pub(super) fn waiting(&self) -> Amounts {
        Amounts {
            cpu: Quantity::from_millis(self.waiting.cpu.try_into().unwrap_or(i64::MAX)),
            memory: Quantity::from_bytes(self.waiting.memory.try_into().unwrap_or(u64::MAX)),
        }
    }

    /// Whether the scheduler is preempting a pod there, or has lately.
    pub(crate) fn has_had_a_victim(&self, node: &str, now: Timestamp) -> bool {
        let left_at = self.departures.get(node).and_then(|departures| departures.victim_left_at);
        left_at.is_some_and(|at| now < at + DAEMON_GRACE) || self.on(node).any(|pod| pod.is_preempted)
    }

    pub(super) fn replicas_that_left(&self, node: &str) -> &[(PodEntry, Timestamp)] {
        self.replicas_that_left.get(node).map_or(&[], Vec::as_slice)
    }

    pub(super) fn departures(&self, node: &str) -> Departures {
        self.departures.get(node).cloned().unwrap_or_default()
    }

    /// Returns the nodes whose pods have changed. `seen` hears of each pod, and whether it exists.
    pub(super) fn apply(
        &mut self,
        change: Change<PodEntry>,
        now: Timestamp,
        mut seen: impl FnMut(&PodEntry, bool),
    ) -> BTreeSet<String> {
        self.freshness.observe(&change);
        let (gone, present) = match change {
            Change::Applied(pod) => (Vec::new(), vec![pod]),
            Change::Deleted(pod) => (vec![pod], Vec::new()),
            Change::Listed(mut pods) | Change::ListedLate(mut pods) => {
                pods.sort_unstable_by(|a, b| a.identity().cmp(b.identity()));
                let gone = self.by_node.values().flatten().filter(|known| place(&pods, known.identity()).is_err());
                (gone.cloned().collect(), pods)
            }
            Change::Stale(_) | Change::Resumed => (Vec::new(), Vec::new()),
        };
        let mut nodes = BTreeSet::new();
        for pod in gone {
            seen(&pod, false);
            nodes.extend(self.take_unbound(&pod));
            nodes.extend(self.remove(&pod, now));
        }
        for pod in present {
            seen(&pod, true);
            nodes.extend(self.take_unbound(&pod));
            nodes.extend(self.insert(pod));
        }
        nodes
    }

    fn list_of(&self, node: &str) -> &[PodEntry] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// Returns the node that the pod is on or meant for, if anything has changed.
    fn insert(&mut self, pod: PodEntry) -> Option<String> {
        let node = if pod.is_bound() { Some(pod.node.to_string()) } else { pod.destination().map(Into::into) };
        if !pod.is_bound() {
            self.count_as_waiting(&pod, 1);
        }
        if let Some(destination) = pod.destination() {
            self.incoming.entry(destination.into()).or_default().insert(pod.identity().into());
        }
        let pods = self.by_node.entry(pod.node.to_string()).or_default();
        match place(pods, pod.identity()) {
            Ok(index) if pods[index] == pod => return None,
            Ok(index) => pods[index] = pod,
            Err(index) => {
                if let Some(departed) = self.replicas_that_left.get_mut(pod.node.as_str()) {
                    match departed.iter().position(|(earlier, _)| earlier.workload() == pod.workload()) {
                        Some(predecessor) => drop(departed.remove(predecessor)),
                        // A stranger has come into their room.
                        None => departed.clear(),
                    }
                }
                pods.insert(index, pod);
            }
        }
        node
    }

    /// Returns the pod's node, if it was there.
    fn remove(&mut self, pod: &PodEntry, now: Timestamp) -> Option<String> {
        let removed = self.take(&pod.node, pod.identity())?;
        let daemon = removed.daemon(Some(now));
        if daemon.is_some() || pod.is_preempted {
            self.sweep(now);
            let departures = self.departures.entry(pod.node.to_string()).or_default();
            departures.daemons.extend(daemon);
            departures.victim_left_at = pod.is_preempted.then_some(now).or(departures.victim_left_at);
        }
        if removed.workload().is_some() {
            self.sweep(now);
            self.replicas_that_left.entry(pod.node.to_string()).or_default().push((removed, now));
        }
        Some(pod.node.to_string())
    }

    /// Forgets what was known of the pod while it was unbound. Returns the node on which it had a reservation.
    fn take_unbound(&mut self, pod: &PodEntry) -> Option<String> {
        let earlier = self.take(UNBOUND, pod.identity())?;
        self.count_as_waiting(&earlier, -1);
        let node = earlier.destination()?;
        let incoming = self.incoming.get_mut(node)?;
        incoming.remove(pod.identity());
        if incoming.is_empty() {
            self.incoming.remove(node);
        }
        Some(node.into())
    }

    fn take(&mut self, node: &str, identity: &str) -> Option<PodEntry> {
        let pods = self.by_node.get_mut(node)?;
        let pod = pods.remove(place(pods, identity).ok()?);
        if pods.is_empty() {
            self.by_node.remove(node);
        }
        Some(pod)
    }

    fn count_as_waiting(&mut self, pod: &PodEntry, times: i128) {
        for resource in Resource::ALL {
            self.waiting[resource] += times * i128::from(resource.count(pod.requests()[resource]));
        }
    }

    fn sweep(&mut self, now: Timestamp) {
        if now >= self.next_sweep {
            self.next_sweep = now + DAEMON_GRACE;
            self.replicas_that_left.retain(|_, pods| {
                pods.retain(|&(_, left_at)| now < left_at + DAEMON_GRACE);
                !pods.is_empty()
            });
            self.departures.retain(|_, departures| {
                departures.daemons.retain(|_, daemon| daemon.has_share(now));
                !departures.daemons.is_empty() || departures.victim_left_at.is_some_and(|at| now < at + DAEMON_GRACE)
            });
        }
    }
}

fn place(pods: &[PodEntry], identity: &str) -> Result<usize, usize> {
    pods.binary_search_by(|pod| pod.identity().cmp(identity))
}
