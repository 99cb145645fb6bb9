//! What live pods request, by node.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use plimsoll_core::overcommit::{DAEMON_GRACE, Daemon, PodDemand};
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
    /// What the unbound pods request together, in millicores and bytes. A quantity would saturate, and lose count.
    waiting: PerResource<i128>,
    /// DaemonSet and static pods that left lately, by node and then owner.
    departed: HashMap<String, BTreeMap<String, Daemon>>,
    next_sweep: Timestamp,
    freshness: Freshness,
}

impl PodIndex {
    pub(crate) fn freshness(&self) -> &Freshness {
        &self.freshness
    }

    pub(crate) fn on(&self, node: &str) -> impl Iterator<Item = &PodEntry> {
        self.by_node.get(node).into_iter().flatten()
    }

    pub(crate) fn larger_than(&self, node: &str, size: Amounts) -> impl Iterator<Item = &PodEntry> {
        self.on(node).filter(move |pod| pod.requests().cpu > size.cpu || pod.requests().memory > size.memory)
    }

    pub(crate) fn demand(&self, node: &str) -> PodDemand {
        let mut daemons = self.departed.get(node).cloned().unwrap_or_default();
        daemons.extend(self.on(node).filter_map(|pod| pod.daemon(None)));
        PodDemand {
            requested: self.on(node).map(PodEntry::requests).sum(),
            admitted: self.on(node).filter(|pod| pod.admitted).map(PodEntry::requests).sum(),
            waiting: Amounts {
                cpu: Quantity::from_millis(self.waiting.cpu.try_into().unwrap_or(i64::MAX)),
                memory: Quantity::from_bytes(self.waiting.memory.try_into().unwrap_or(u64::MAX)),
            },
            daemons,
        }
    }

    /// Returns the nodes whose pods have changed.
    pub(super) fn apply(&mut self, change: Change<PodEntry>, now: Timestamp) -> BTreeSet<String> {
        self.freshness.observe(&change);
        let mut nodes = BTreeSet::new();
        match change {
            Change::Applied(pod) => nodes.extend(self.insert(pod)),
            Change::Deleted(pod) => nodes.extend(self.remove(&pod, now)),
            Change::Listed(mut pods) | Change::ListedLate(mut pods) => {
                pods.sort_unstable_by(|a, b| a.identity().cmp(b.identity()));
                let gone = self.by_node.values().flatten().filter(|known| place(&pods, known.identity()).is_err());
                for pod in Vec::from_iter(gone.cloned()) {
                    nodes.extend(self.remove(&pod, now));
                }
                for pod in pods {
                    nodes.extend(self.insert(pod));
                }
            }
            Change::Stale(_) | Change::Resumed => {}
        }
        nodes.remove(UNBOUND);
        nodes
    }

    /// Returns the pod's node, if anything has changed.
    fn insert(&mut self, pod: PodEntry) -> Option<String> {
        self.take(UNBOUND, pod.identity());
        if pod.node.as_str() == UNBOUND {
            self.count_as_waiting(&pod, 1);
        }
        let node = pod.node.to_string();
        let pods = self.by_node.entry(node.clone()).or_default();
        match place(pods, pod.identity()) {
            Ok(index) if pods[index] == pod => return None,
            Ok(index) => pods[index] = pod,
            Err(index) => pods.insert(index, pod),
        }
        Some(node)
    }

    /// Returns the pod's node, if it was there.
    fn remove(&mut self, pod: &PodEntry, now: Timestamp) -> Option<String> {
        self.take(UNBOUND, pod.identity());
        let removed = self.take(&pod.node, pod.identity())?;
        if let Some(daemon) = removed.daemon(Some(now)) {
            self.sweep(now);
            self.departed.entry(pod.node.to_string()).or_default().extend([daemon]);
        }
        Some(pod.node.to_string())
    }

    fn take(&mut self, node: &str, identity: &str) -> Option<PodEntry> {
        let pods = self.by_node.get_mut(node)?;
        let pod = pods.remove(place(pods, identity).ok()?);
        if pods.is_empty() {
            self.by_node.remove(node);
        }
        if node == UNBOUND {
            self.count_as_waiting(&pod, -1);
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
            self.departed.retain(|_, daemons| {
                daemons.retain(|_, daemon| daemon.has_share(now));
                !daemons.is_empty()
            });
        }
    }
}

fn place(pods: &[PodEntry], identity: &str) -> Result<usize, usize> {
    pods.binary_search_by(|pod| pod.identity().cmp(identity))
}

#[cfg(test)]
mod tests {
    use plimsoll_api::pod::MIRROR_ANNOTATION;
    use serde_json::json;

    use super::*;
    use crate::state::pod::tests::{container, pod};

    #[test]
    fn absurd_requests_leave_no_trace_in_what_is_waiting() {
        let waiting = |name: &str, memory: &str| {
            let containers = json!([{ "name": "app", "resources": { "requests": { "memory": memory } } }]);
            pod(json!({ "name": name }), json!({ "containers": containers }), json!({}))
        };
        let mut index = PodIndex::default();
        index.apply(Change::Listed(vec![waiting("a", "5Ei"), waiting("b", "5Ei")]), Timestamp::default());
        index.apply(Change::Listed(vec![waiting("c", "1Gi")]), Timestamp::default());
        assert_eq!(index.demand("n").waiting.memory, "1Gi".parse().unwrap());
    }

    #[test]
    fn follows_a_static_pod_from_waiting_through_a_missed_deletion_to_its_return() {
        let mirror = |uid: &str, node: &str| {
            let metadata =
                json!({ "namespace": "ns", "name": "etcd", "uid": uid, "annotations": { MIRROR_ANNOTATION: "x" } });
            pod(metadata, json!({ "nodeName": node, "containers": [container("app", "2")] }), json!({}))
        };
        let mut index = PodIndex::default();
        let state = |index: &PodIndex| {
            let load = index.demand("n");
            (
                format!("{} {}", load.waiting.cpu, load.requested.cpu),
                load.daemons.get("pod/ns/etcd").map(|daemon| daemon.left_at),
            )
        };
        index.insert(mirror("1", ""));
        assert_eq!(state(&index), ("2 0".into(), None));
        index.insert(mirror("1", "n"));
        assert_eq!(state(&index), ("0 2".into(), Some(None)));
        index.apply(Change::Listed(Vec::new()), Timestamp::from_millis(7));
        assert_eq!(state(&index), ("0 0".into(), Some(Some(Timestamp::from_millis(7)))));
        index.insert(mirror("2", "n"));
        assert_eq!(state(&index), ("0 2".into(), Some(None)));
    }
}
