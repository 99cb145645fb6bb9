//! What live pods request, by node.

use std::collections::{BTreeMap, HashMap};

use plimsoll_core::overcommit::{DAEMON_GRACE, Daemon, PodDemand};
use plimsoll_core::{Amounts, Timestamp};

use super::Dirty;
use super::pod::PodEntry;

#[derive(Default)]
pub(crate) struct PodIndex {
    /// Each list is sorted by identity. Pods that are not bound are under the empty name.
    by_node: HashMap<String, Vec<PodEntry>>,
    /// The sum over the unbound pods, until one of them changes.
    waiting: Option<Amounts>,
    /// DaemonSet and static pods that left lately, by node and then owner.
    departed: HashMap<String, BTreeMap<String, Daemon>>,
    next_sweep: Timestamp,
}

impl PodIndex {
    pub(crate) fn larger_than(&self, node: &str, size: Amounts) -> impl Iterator<Item = &PodEntry> {
        self.on(node).filter(move |pod| pod.requests().cpu > size.cpu || pod.requests().memory > size.memory)
    }

    pub(crate) fn load(&mut self, node: &str) -> PodDemand {
        let waiting = self.waiting.unwrap_or_else(|| self.on("").map(PodEntry::requests).sum());
        self.waiting = Some(waiting);
        let mut daemons = self.departed.get(node).cloned().unwrap_or_default();
        daemons.extend(self.on(node).filter_map(|pod| pod.daemon(None)));
        PodDemand {
            requested: self.on(node).map(PodEntry::requests).sum(),
            admitted: self.on(node).filter(|pod| pod.admitted).map(PodEntry::requests).sum(),
            waiting,
            daemons,
        }
    }

    pub(super) fn apply(&mut self, pod: PodEntry, dirty: &mut Dirty) {
        if !pod.node.is_empty() {
            self.take("", pod.identity(), dirty);
        }
        let node = pod.node.clone();
        let pods = self.by_node.entry(pod.node.to_string()).or_default();
        match place(pods, pod.identity()) {
            Ok(index) if pods[index] == pod => return,
            Ok(index) => pods[index] = pod,
            Err(index) => pods.insert(index, pod),
        }
        self.touch(&node, dirty);
    }

    pub(super) fn remove(&mut self, pod: &PodEntry, now: Timestamp, dirty: &mut Dirty) {
        self.take("", pod.identity(), dirty);
        if let Some(daemon) = self.take(&pod.node, pod.identity(), dirty).and_then(|pod| pod.daemon(Some(now))) {
            self.sweep(now);
            self.departed.entry(pod.node.to_string()).or_default().extend([daemon]);
        }
    }

    pub(super) fn replace(&mut self, mut pods: Vec<PodEntry>, now: Timestamp, dirty: &mut Dirty) {
        pods.sort_unstable_by(|a, b| a.identity().cmp(b.identity()));
        let gone = self.by_node.values().flatten().filter(|known| place(&pods, known.identity()).is_err());
        for pod in Vec::from_iter(gone.cloned()) {
            self.remove(&pod, now, dirty);
        }
        pods.into_iter().for_each(|pod| self.apply(pod, dirty));
    }

    fn on(&self, node: &str) -> impl Iterator<Item = &PodEntry> {
        self.by_node.get(node).into_iter().flatten()
    }

    fn take(&mut self, node: &str, identity: &str, dirty: &mut Dirty) -> Option<PodEntry> {
        let pods = self.by_node.get_mut(node)?;
        let pod = pods.remove(place(pods, identity).ok()?);
        if pods.is_empty() {
            self.by_node.remove(node);
        }
        self.touch(node, dirty);
        Some(pod)
    }

    fn touch(&mut self, node: &str, dirty: &mut Dirty) {
        if node.is_empty() {
            self.waiting = None;
        } else {
            dirty.nodes.insert(node.to_owned());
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
    use crate::cache::pod::tests::{container, pod};

    #[test]
    fn follows_a_static_pod_from_waiting_through_a_missed_deletion_to_its_return() {
        let mirror = |uid: &str, node: &str| {
            let metadata =
                json!({ "namespace": "ns", "name": "etcd", "uid": uid, "annotations": { MIRROR_ANNOTATION: "x" } });
            pod(metadata, json!({ "nodeName": node, "containers": [container("app", "2")] }), json!({}))
        };
        let mut index = PodIndex::default();
        let mut dirty = Dirty::default();
        let state = |index: &mut PodIndex| {
            let load = index.load("n");
            (
                format!("{} {}", load.waiting.cpu, load.requested.cpu),
                load.daemons.get("pod/ns/etcd").map(|daemon| daemon.left_at),
            )
        };
        index.apply(mirror("1", ""), &mut dirty);
        assert_eq!(state(&mut index), ("2 0".into(), None));
        index.apply(mirror("1", "n"), &mut dirty);
        assert_eq!(state(&mut index), ("0 2".into(), Some(None)));
        index.replace(Vec::new(), Timestamp::from_millis(7), &mut dirty);
        assert_eq!(state(&mut index), ("0 0".into(), Some(Some(Timestamp::from_millis(7)))));
        index.apply(mirror("2", "n"), &mut dirty);
        assert_eq!(state(&mut index), ("0 2".into(), Some(None)));
    }
}
