//! What live pods request, by node.

use std::collections::{BTreeMap, HashMap, HashSet};

use k8s_openapi::api::core::v1::{ObjectReference, Pod, Toleration};
use kube::ResourceExt;
use plimsoll_api::overcommit::keys;
use plimsoll_api::pod::MIRROR_ANNOTATION;
use plimsoll_core::Timestamp;
use plimsoll_core::overcommit::{Amounts, DAEMON_GRACE, Daemon, Load};

use super::Dirty;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodEntry {
    pub(crate) uid: String,
    pub(super) namespace: String,
    pub(super) name: String,
    /// Empty while the pod is not bound.
    node: String,
    pub(crate) requests: Amounts,
    admitted: bool,
    /// For a DaemonSet or static pod, what its replacement will have in common with it.
    owner: Option<String>,
    tolerant: bool,
}

impl PodEntry {
    pub(super) fn new(pod: Pod) -> Self {
        let (namespace, name, uid) =
            (pod.namespace().unwrap_or_default(), pod.name_any(), pod.uid().unwrap_or_default());
        let is_static = pod.annotations().contains_key(MIRROR_ANNOTATION);
        // Third-party DaemonSets, such as OpenKruise's, share the kind's name.
        let daemon_set = pod.owner_references().iter().find(|owner| owner.kind == "DaemonSet");
        let owner = match daemon_set {
            Some(owner) => Some(format!("daemonset/{namespace}/{}", owner.name)),
            None => is_static.then(|| format!("pod/{namespace}/{name}")),
        };
        let requests = plimsoll_api::pod::requests(&pod);
        let (spec, status) = (pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        Self {
            requests,
            admitted: status.start_time.is_some(),
            tolerant: is_static || spec.tolerations.iter().flatten().any(tolerates_the_taint),
            node: spec.node_name.unwrap_or_default(),
            uid,
            namespace,
            name,
            owner,
        }
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace: Some(self.namespace.clone()),
            name: Some(self.name.clone()),
            uid: Some(self.uid.clone()),
            ..ObjectReference::default()
        }
    }

    fn daemon(&self, left_at: Option<Timestamp>) -> Option<(String, Daemon)> {
        Some((self.owner.clone()?, Daemon { share: self.requests, tolerant: self.tolerant, left_at }))
    }
}

fn tolerates_the_taint(toleration: &Toleration) -> bool {
    let [key, operator, value, effect] = [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
        .map(|field| field.as_deref().unwrap_or(""));
    ["", keys::HELD_UP_TAINT].contains(&key)
        && ["", "NoSchedule"].contains(&effect)
        && (operator == "Exists" || value.is_empty())
}

#[derive(Default)]
pub(crate) struct PodIndex {
    /// By node and then UID. Pods that are not bound are under the empty name.
    by_node: HashMap<String, HashMap<String, PodEntry>>,
    /// The sum over the unbound pods, until one of them changes.
    waiting: Option<Amounts>,
    /// DaemonSet and static pods that left lately, by node and then owner.
    departed: HashMap<String, BTreeMap<String, Daemon>>,
    next_sweep: Timestamp,
}

impl PodIndex {
    pub(crate) fn on(&self, node: &str) -> impl Iterator<Item = &PodEntry> {
        self.by_node.get(node).into_iter().flat_map(HashMap::values)
    }

    pub(crate) fn larger_than(&self, node: &str, size: Amounts) -> impl Iterator<Item = &PodEntry> {
        self.on(node).filter(move |pod| pod.requests.cpu > size.cpu || pod.requests.memory > size.memory)
    }

    pub(crate) fn load(&mut self, node: &str) -> Load {
        let waiting = self.waiting.unwrap_or_else(|| self.on("").map(|pod| pod.requests).sum());
        self.waiting = Some(waiting);
        let mut daemons = self.departed.get(node).cloned().unwrap_or_default();
        // During a surge one owner has two pods here, and which of them counts must not depend on their order.
        let mut present: Vec<_> = self.on(node).filter(|pod| pod.owner.is_some()).collect();
        present.sort_by_key(|pod| &pod.uid);
        daemons.extend(present.into_iter().filter_map(|pod| pod.daemon(None)));
        Load {
            requested: self.on(node).map(|pod| pod.requests).sum(),
            admitted: self.on(node).filter(|pod| pod.admitted).map(|pod| pod.requests).sum(),
            waiting,
            daemons,
        }
    }

    pub(super) fn apply(&mut self, pod: PodEntry, dirty: &mut Dirty) {
        if !pod.node.is_empty() {
            self.take("", &pod.uid, dirty);
        }
        let (node, pods) = (pod.node.clone(), self.by_node.entry(pod.node.clone()).or_default());
        if pods.get(&pod.uid) != Some(&pod) {
            pods.insert(pod.uid.clone(), pod);
            self.touch(&node, dirty);
        }
    }

    pub(super) fn remove(&mut self, pod: &PodEntry, now: Timestamp, dirty: &mut Dirty) {
        self.take("", &pod.uid, dirty);
        if let Some(daemon) = self.take(&pod.node, &pod.uid, dirty).and_then(|pod| pod.daemon(Some(now))) {
            self.sweep(now);
            self.departed.entry(pod.node.clone()).or_default().extend([daemon]);
        }
    }

    pub(super) fn replace(&mut self, pods: Vec<PodEntry>, now: Timestamp, dirty: &mut Dirty) {
        let present: HashSet<_> = pods.iter().map(|pod| &pod.uid).collect();
        let known = self.by_node.values().flat_map(HashMap::values);
        for gone in known.filter(|pod| !present.contains(&pod.uid)).cloned().collect::<Vec<_>>() {
            self.remove(&gone, now, dirty);
        }
        pods.into_iter().for_each(|pod| self.apply(pod, dirty));
    }

    fn take(&mut self, node: &str, uid: &str, dirty: &mut Dirty) -> Option<PodEntry> {
        let pods = self.by_node.get_mut(node)?;
        let pod = pods.remove(uid)?;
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(metadata: Value, spec: Value, status: Value) -> PodEntry {
        PodEntry::new(serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status })).unwrap())
    }

    fn container(name: &str, cpu: &str) -> Value {
        json!({ "name": name, "resources": { "requests": { "cpu": cpu } } })
    }

    #[test]
    fn reads_every_field_that_counts_towards_a_request() {
        let mut sidecar = container("sidecar", "1");
        sidecar["restartPolicy"] = json!("Always");
        let apps = json!([container("app", "2")]);
        let applied = |cpu| json!([container("app", cpu)]);
        let refused = json!([{ "type": "PodResizePending", "status": "True", "reason": "Infeasible" }]);
        for (spec, status, want) in [
            (json!({ "containers": apps, "initContainers": [sidecar, container("init", "4")] }), json!({}), "5"),
            (
                json!({
                    "containers": apps,
                    "overhead": { "cpu": "100m" },
                    "resources": { "requests": { "cpu": "3" } },
                }),
                json!({}),
                "3100m",
            ),
            (json!({ "containers": apps }), json!({ "containerStatuses": applied("6") }), "6"),
            (
                json!({ "containers": apps }),
                json!({ "containerStatuses": [{ "name": "app", "allocatedResources": { "cpu": "7" } }] }),
                "7",
            ),
            (json!({ "containers": apps }), json!({ "containerStatuses": applied("1"), "conditions": refused }), "1"),
        ] {
            assert_eq!(pod(json!({}), spec.clone(), status).requests.cpu.to_string(), want, "{spec}");
        }
    }

    #[test]
    fn knows_which_tolerations_cover_the_taint() {
        for (toleration, want) in [
            (json!({ "operator": "Exists" }), true),
            (json!({ "operator": "Exists", "effect": "NoSchedule" }), true),
            (json!({ "key": keys::HELD_UP_TAINT }), true),
            (json!({ "key": keys::HELD_UP_TAINT, "value": "true" }), false),
            (json!({ "operator": "Exists", "effect": "NoExecute" }), false),
            (json!({ "key": "node.kubernetes.io/unschedulable", "operator": "Exists" }), false),
        ] {
            assert_eq!(tolerates_the_taint(&serde_json::from_value(toleration.clone()).unwrap()), want, "{toleration}");
        }
    }

    #[test]
    fn follows_a_static_pod_from_waiting_through_a_missed_deletion_to_its_return() {
        let mirror = |uid: &str, node: &str| {
            let metadata =
                json!({ "namespace": "ns", "name": "etcd", "uid": uid, "annotations": { MIRROR_ANNOTATION: "x" } });
            pod(metadata, json!({ "nodeName": node, "containers": [container("app", "2")] }), json!({}))
        };
        let (mut index, mut dirty) = (PodIndex::default(), Dirty::default());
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
        index.replace(Vec::new(), Timestamp(7), &mut dirty);
        assert_eq!(state(&mut index), ("0 0".into(), Some(Some(Timestamp(7)))));
        index.apply(mirror("2", "n"), &mut dirty);
        assert_eq!(state(&mut index), ("0 2".into(), Some(None)));
    }
}
