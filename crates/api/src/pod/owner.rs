//! Whose a pod is, and whether it may be evicted.

use kube::ResourceExt;
use plimsoll_core::estimate::WorkloadProfile;
use plimsoll_core::relief::Exemption;

use super::{MIRROR_ANNOTATION, Pod};
use crate::relief::EVICT;

/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
/// The kinds that manage ReplicaSets, with the label that holds the end of a ReplicaSet's name.
const TEMPLATE_HASHES: [(&str, &str); 2] =
    [("Deployment", "pod-template-hash"), ("Rollout", "rollouts-pod-template-hash")];
/// A CronJob's Job is named after it and its minute since 1970.
const MINUTE_DIGITS: usize = 8;

/// The object that made a pod, and would make its replacement.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Controller {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    /// The owner that outlasts roll-outs and runs, as `namespace/Kind/name`.
    pub workload: String,
    /// A hash of the pod's images and requests.
    pub template: u32,
}

impl Pod {
    /// The workload is told from the names that Kubernetes gives, so that no other kind has to be watched.
    pub fn controller(&self) -> Option<Controller> {
        // A Node owns its static pods, which have nothing in common.
        let owner =
            self.owner_references().iter().find(|owner| owner.controller == Some(true) && owner.kind != "Node")?;
        let containers =
            self.spec.iter().flat_map(|spec| spec.init_containers.iter().chain(&spec.containers).flatten());
        let images = containers.filter_map(|container| container.image.as_deref());
        let (stem, suffix) = owner.name.rsplit_once('-').unwrap_or_default();
        let is_hash = |label: &str| self.labels().get(label).is_some_and(|hash| hash == suffix);
        let is_minute = suffix.len() == MINUTE_DIGITS && suffix.bytes().all(|byte| byte.is_ascii_digit());
        let top_kind = match owner.kind.as_str() {
            "ReplicaSet" => TEMPLATE_HASHES.into_iter().find(|(_, label)| is_hash(label)).map(|(kind, _)| kind),
            "Job" if is_minute => Some("CronJob"),
            _ => None,
        };
        let (kind, name) = top_kind.map_or((owner.kind.as_str(), owner.name.as_str()), |kind| (kind, stem));
        Some(Controller {
            api_version: owner.api_version.clone(),
            kind: owner.kind.clone(),
            name: owner.name.clone(),
            uid: owner.uid.clone(),
            template: WorkloadProfile::template_of(images, super::size(self).requested),
            workload: format!("{}/{kind}/{name}", self.namespace().unwrap_or_default()),
        })
    }

    /// Why relief must leave it alone, as far as the pod itself shows.
    pub fn exemption(&self) -> Option<Exemption> {
        let spec = self.spec.as_ref()?;
        let controller = self.owner_references().iter().find(|owner| owner.controller == Some(true));
        // A pod that runs to its end is a step of something, such as a workflow, which may well fail with it.
        let keeps_running = spec.restart_policy.as_deref().is_none_or(|policy| policy == "Always");
        let is_replaced = controller.is_some_and(|owner| match owner.kind.as_str() {
            "ReplicaSet" | "ReplicationController" | "StatefulSet" | "Job" => true,
            "Pod" | "Node" => false,
            _ => keeps_running,
        });
        let exemptions = [
            (self.annotations().contains_key(MIRROR_ANNOTATION), Exemption::Static),
            (self.owner_references().iter().any(|owner| owner.kind == "DaemonSet"), Exemption::DaemonSet),
            (spec.priority >= Some(CRITICAL_PRIORITY), Exemption::Critical),
            (self.opts_out(), Exemption::OptedOut),
            (!is_replaced, Exemption::NotReplaced),
        ];
        exemptions.into_iter().find(|&(applies, _)| applies).map(|(_, exemption)| exemption)
    }

    /// A value that is misspelt opts out too, since whoever wrote it did not mean the default.
    fn opts_out(&self) -> bool {
        let other_than =
            |key, default: &str| self.annotations().get(key).is_some_and(|it| !it.eq_ignore_ascii_case(default));
        other_than(EVICT, "true")
            || other_than("cluster-autoscaler.kubernetes.io/safe-to-evict", "true")
            || other_than("karpenter.sh/do-not-disrupt", "false")
            || other_than("karpenter.sh/do-not-evict", "false")
            || self.annotations().contains_key("descheduler.alpha.kubernetes.io/prefer-no-eviction")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(kind: &str, owner: &str, mut metadata: Value, spec: Value) -> Pod {
        metadata["namespace"] = json!("ns");
        metadata["ownerReferences"] =
            json!([{ "apiVersion": "v1", "kind": kind, "name": owner, "uid": "1", "controller": !kind.is_empty() }]);
        serde_json::from_value(json!({ "metadata": metadata, "spec": spec })).unwrap()
    }

    #[test]
    fn a_workload_outlasts_its_replica_sets_and_jobs() {
        for (kind, owner, label, want) in [
            ("ReplicaSet", "my-web-5d8f", "pod-template-hash", Some("ns/Deployment/my-web")),
            ("ReplicaSet", "my-web-5d8f", "rollouts-pod-template-hash", Some("ns/Rollout/my-web")),
            ("ReplicaSet", "my-web", "pod-template-hash", Some("ns/ReplicaSet/my-web")),
            ("Job", "backup-29833920", "", Some("ns/CronJob/backup")),
            ("Job", "migrate-2", "", Some("ns/Job/migrate-2")),
            ("StatefulSet", "db-5d8f", "pod-template-hash", Some("ns/StatefulSet/db-5d8f")),
            ("Node", "node-a", "", None),
            ("", "not-a-controller", "", None),
        ] {
            let controller = pod(kind, owner, json!({ "labels": { label: "5d8f" } }), json!({})).controller();
            assert_eq!(controller.map(|it| it.workload).as_deref(), want, "{owner}");
        }
    }

    #[test]
    fn knows_the_pods_that_must_stay() {
        let once = json!({ "restartPolicy": "Never" });
        for (kind, annotation, spec, want) in [
            ("ReplicaSet", ("", ""), json!({}), None),
            ("Job", ("", ""), once.clone(), None),
            ("CloneSet", ("", ""), json!({}), None),
            ("Workflow", ("", ""), once, Some(Exemption::NotReplaced)),
            ("", ("", ""), json!({}), Some(Exemption::NotReplaced)),
            ("DaemonSet", ("", ""), json!({}), Some(Exemption::DaemonSet)),
            ("Node", (MIRROR_ANNOTATION, "x"), json!({}), Some(Exemption::Static)),
            ("ReplicaSet", ("", ""), json!({ "priority": 2_000_000_000 }), Some(Exemption::Critical)),
            ("ReplicaSet", (EVICT, "false"), json!({}), Some(Exemption::OptedOut)),
            (
                "ReplicaSet",
                ("cluster-autoscaler.kubernetes.io/safe-to-evict", "False"),
                json!({}),
                Some(Exemption::OptedOut),
            ),
            ("ReplicaSet", ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true"), json!({}), None),
            ("ReplicaSet", ("karpenter.sh/do-not-disrupt", "true"), json!({}), Some(Exemption::OptedOut)),
            (
                "ReplicaSet",
                ("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""),
                json!({}),
                Some(Exemption::OptedOut),
            ),
        ] {
            let pod = pod(kind, "owner", json!({ "annotations": { annotation.0: annotation.1 } }), spec);
            assert_eq!(pod.exemption(), want, "{kind} {annotation:?}");
        }
    }
}
