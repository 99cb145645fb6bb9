//! One live pod. There can be 150,000, so it is kept small.

use internment::ArcIntern;
use k8s_openapi::api::core::v1::{ObjectReference, Toleration};
use kube::ResourceExt;
use plimsoll_api::overcommit::keys;
use plimsoll_api::pod::{MIRROR_ANNOTATION, Pod};
use plimsoll_core::overcommit::Daemon;
use plimsoll_core::{Amounts, Quantity, Resource, Timestamp};

/// The field selector for the pods that count.
pub(crate) const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// What is kept of a Pod.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodEntry {
    /// `namespace/name/uid`.
    identity: Box<str>,
    /// Empty while the pod is not bound.
    pub(super) node: ArcIntern<String>,
    /// For a DaemonSet or static pod, what its replacement will have in common with it.
    owner: Option<ArcIntern<String>>,
    millicores: i64,
    bytes: i64,
    pub(super) admitted: bool,
    tolerant: bool,
}

impl PodEntry {
    pub(crate) fn new(pod: Pod) -> Self {
        let namespace = pod.namespace().unwrap_or_default();
        let name = pod.name_any();
        let is_static = pod.annotations().contains_key(MIRROR_ANNOTATION);
        // Third-party DaemonSets, such as OpenKruise's, share the kind's name.
        let daemon_set = pod.owner_references().iter().find(|owner| owner.kind == "DaemonSet");
        let owner = match daemon_set {
            Some(owner) => Some(format!("daemonset/{namespace}/{}", owner.name)),
            None => is_static.then(|| format!("pod/{namespace}/{name}")),
        };
        let identity = [namespace, name, pod.uid().unwrap_or_default()];
        let requests = plimsoll_api::pod::requests(&pod);
        let spec = pod.spec.unwrap_or_default();
        Self {
            identity: identity.join("/").into(),
            node: spec.node_name.unwrap_or_default().into(),
            owner: owner.map(Into::into),
            millicores: Resource::Cpu.count(requests.cpu),
            bytes: Resource::Memory.count(requests.memory),
            admitted: pod.status.is_some_and(|status| status.start_time.is_some()),
            tolerant: is_static || spec.tolerations.iter().flatten().any(tolerates_the_taint),
        }
    }

    pub(crate) fn identity(&self) -> &str {
        &self.identity
    }

    /// `namespace/name`.
    pub(crate) fn name(&self) -> &str {
        self.identity.rsplit_once('/').map_or("", |(name, _)| name)
    }

    pub(crate) fn requests(&self) -> Amounts {
        Amounts { cpu: Quantity::from_millis(self.millicores), memory: Quantity::from_bytes(self.bytes.unsigned_abs()) }
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        let mut parts = self.identity.splitn(3, '/').map(str::to_owned);
        let [namespace, name, uid] = [(); 3].map(|()| parts.next());
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Pod".into()),
            namespace,
            name,
            uid,
            ..ObjectReference::default()
        }
    }

    pub(super) fn daemon(&self, left_at: Option<Timestamp>) -> Option<(String, Daemon)> {
        Some((self.owner.as_ref()?.to_string(), Daemon { share: self.requests(), tolerant: self.tolerant, left_at }))
    }
}

fn tolerates_the_taint(toleration: &Toleration) -> bool {
    let [key, operator, value, effect] = [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
        .map(|field| field.as_deref().unwrap_or(""));
    ["", keys::HELD_UP_TAINT].contains(&key)
        && ["", "NoSchedule"].contains(&effect)
        && (operator == "Exists" || value.is_empty())
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub(in crate::state) fn pod(metadata: Value, spec: Value, status: Value) -> PodEntry {
        PodEntry::new(serde_json::from_value(json!({ "metadata": metadata, "spec": spec, "status": status })).unwrap())
    }

    pub(in crate::state) fn container(name: &str, cpu: &str) -> Value {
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
            assert_eq!(pod(json!({}), spec.clone(), status).requests().cpu.to_string(), want, "{spec}");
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
}
