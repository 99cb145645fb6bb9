//! One live pod. There can be 150,000, so it is kept small.

use std::ops::Deref;
use std::sync::Arc;

use internment::ArcIntern;
use k8s_openapi::api::core::v1::{ObjectReference, Taint, Toleration};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use plimsoll_api::overcommit::held_up_taint;
use plimsoll_api::placement::{EXTENDER_PREFIX, GUARD};
use plimsoll_api::pod::{Controller, MIRROR_ANNOTATION, Pod, Scheduling};
use plimsoll_core::config::ObjectKey;
use plimsoll_core::overcommit::{Candidate, Claim, Daemon, PodSize, Reservation};
use plimsoll_core::placement::PodShape;
use plimsoll_core::relief::Exemption;
use plimsoll_core::{Amounts, PerResource, PodTag, Quantity, Timestamp};

/// The field selector for the pods that count.
pub(crate) const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// A live pod. Its copies share their memory.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PodEntry(Arc<PodFields>);

/// What is kept of a Pod.
#[derive(Debug, PartialEq)]
pub(crate) struct PodFields {
    /// `namespace/name/uid`.
    identity: Box<str>,
    /// Empty while the pod is not bound.
    pub(super) node: ArcIntern<String>,
    /// For a DaemonSet or static pod, what its replacement will have in common with it.
    owner: Option<ArcIntern<String>>,
    controller: Option<ArcIntern<Controller>>,
    /// In seconds since 1970, as is the next.
    created_at: u32,
    /// When its grace period ends, or zero if it is not deleted.
    leaves_at: u32,
    pub(crate) exemption: Option<Exemption>,
    /// Only an unbound pod has one.
    destination: Option<Box<Destination>>,
    shape: Option<ArcIntern<PodShape>>,
    pub(crate) turned_away_by: Option<Gate>,
    size: ArcIntern<Counts>,
    pub(crate) priority: i32,
    pub(super) is_accepted: bool,
    pub(super) is_preempted: bool,
    tolerant: bool,
}

/// A [`PodSize`] in millicores and bytes. Replicas share one.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Counts {
    requested: PerResource<i64>,
    granted: PerResource<i64>,
    is_deferred: bool,
}

/// The part of Plimsoll that the scheduler's last attempt for a pod ended at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gate {
    Guard,
    Extender,
}

/// The node that an unbound pod is meant for.
#[derive(Clone, Debug, PartialEq)]
struct Destination {
    node: String,
    claim: Claim,
    /// The scheduler has found no room for it before, so it may have preempted.
    was_unschedulable: bool,
    /// From Kubernetes 1.35, such a pod is nominated while it waits for a volume or a device.
    has_claims: bool,
}

impl Deref for PodEntry {
    type Target = PodFields;

    fn deref(&self) -> &PodFields {
        &self.0
    }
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
        let destination = Destination::of(&pod, daemon_set.is_some());
        let identity = [namespace, name, pod.uid().unwrap_or_default()];
        let size = plimsoll_api::pod::size(&pod);
        let is_preempted = pod.is_preempted();
        let shape = plimsoll_api::pod::shape(&pod).map(Into::into);
        let gates = [(GUARD, Gate::Guard), (EXTENDER_PREFIX, Gate::Extender)];
        let turned_away_by =
            gates.into_iter().find(|(mark, _)| pod.scheduling_message().contains(mark)).map(|(_, gate)| gate);
        let controller = pod.controller().map(Into::into);
        let exemption = pod.exemption();
        let seconds = |time: Option<Time>| time.and_then(|time| time.0.as_second().try_into().ok()).unwrap_or(0);
        let spec = pod.spec.unwrap_or_default();
        Self(Arc::new(PodFields {
            controller,
            exemption,
            created_at: seconds(pod.metadata.creation_timestamp),
            leaves_at: seconds(pod.metadata.deletion_timestamp),
            identity: identity.join("/").into(),
            node: spec.node_name.unwrap_or_default().into(),
            owner: owner.map(Into::into),
            destination: destination.map(Box::new),
            shape,
            turned_away_by,
            size: ArcIntern::new(Counts {
                requested: PerResource::from_fn(|resource| resource.count(size.requested[resource])),
                granted: PerResource::from_fn(|resource| resource.count(size.granted[resource])),
                is_deferred: size.is_deferred,
            }),
            priority: spec.priority.unwrap_or_default(),
            is_accepted: pod.status.is_some_and(|status| status.start_time.is_some()),
            is_preempted,
            tolerant: is_static || spec.tolerations.iter().flatten().any(tolerates_the_taint),
        }))
    }

    pub(crate) fn identity(&self) -> &str {
        &self.identity
    }

    /// `namespace/name`.
    pub(crate) fn name(&self) -> &str {
        self.identity.rsplit_once('/').map_or("", |(name, _)| name)
    }

    pub(crate) fn uid(&self) -> &str {
        self.identity.rsplit_once('/').map_or("", |(_, uid)| uid)
    }

    pub(crate) fn tag(&self) -> PodTag {
        PodTag::of(&self.identity)
    }

    pub(crate) fn controller(&self) -> Option<&Controller> {
        self.controller.as_deref()
    }

    /// `namespace/Kind/name`.
    pub(crate) fn workload(&self) -> Option<&str> {
        Some(&self.controller()?.workload)
    }

    pub(crate) fn created_at(&self) -> Timestamp {
        Timestamp::from_millis(i64::from(self.created_at) * 1000)
    }

    pub(crate) fn leaves_at(&self) -> Option<Timestamp> {
        (self.leaves_at > 0).then(|| Timestamp::from_millis(i64::from(self.leaves_at) * 1000))
    }

    pub(crate) fn key(&self) -> ObjectKey {
        let (namespace, name) = self.name().split_once('/').unwrap_or_default();
        ObjectKey::new(namespace, name)
    }

    pub(crate) fn shape(&self) -> Option<&PodShape> {
        self.shape.as_deref()
    }

    pub(crate) fn is_bound(&self) -> bool {
        !self.node.is_empty()
    }

    pub(crate) fn size(&self) -> PodSize {
        let amounts = |counts: PerResource<i64>| Amounts {
            cpu: Quantity::from_millis(counts.cpu),
            memory: Quantity::from_bytes(counts.memory.unsigned_abs()),
        };
        let Counts { requested, granted, is_deferred } = *self.size;
        PodSize { requested: amounts(requested), granted: amounts(granted), is_deferred }
    }

    pub(crate) fn requests(&self) -> Amounts {
        self.size().requested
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

    /// The node on which it has a reservation.
    pub(crate) fn destination(&self) -> Option<&str> {
        Some(&self.destination.as_ref()?.node)
    }

    pub(super) fn reservation_on(&self, node: &str) -> Option<Reservation> {
        let claim = self.destination.as_ref().filter(|destination| destination.node == node)?.claim;
        Some(Reservation { holder: self.holder(), requests: self.requests(), claim, tolerant: self.tolerant })
    }

    /// What it would have if it were still nominated.
    pub(super) fn as_nominee(&self) -> Reservation {
        let claim = Claim::Nominated { priority: self.priority };
        Reservation { holder: self.holder(), requests: self.requests(), claim, tolerant: self.tolerant }
    }

    pub(super) fn as_candidate(&self, has_preempted: bool) -> Candidate<'_> {
        Candidate {
            holder: self.holder(),
            requests: self.requests(),
            priority: self.priority,
            has_preempted,
            shape: self.shape(),
        }
    }

    pub(super) fn may_have_preempted_on(&self, node: &str) -> bool {
        self.nomination().is_some_and(|it| it.node == node && it.was_unschedulable)
    }

    pub(super) fn may_await_a_claim(&self) -> bool {
        self.nomination().is_some_and(|nomination| nomination.has_claims)
    }

    fn nomination(&self) -> Option<&Destination> {
        self.destination.as_deref().filter(|destination| destination.claim != Claim::DaemonPending)
    }

    pub(super) fn daemon(&self, left_at: Option<Timestamp>) -> Option<(String, Daemon)> {
        Some((self.owner.as_ref()?.to_string(), Daemon { share: self.requests(), tolerant: self.tolerant, left_at }))
    }

    fn holder(&self) -> String {
        self.owner.as_ref().map_or_else(|| format!("pod/{}", self.name()), ToString::to_string)
    }
}

impl Destination {
    fn of(pod: &Pod, is_of_a_daemon_set: bool) -> Option<Self> {
        let spec = pod.spec.as_ref().filter(|spec| spec.node_name.as_ref().is_none_or(String::is_empty))?;
        let nominated = pod.status.as_ref().and_then(|status| status.nominated_node_name.as_deref());
        let nominated = nominated.filter(|node| !node.is_empty());
        let was_unschedulable = pod.scheduling() != Scheduling::Open;
        // A pod that has preempted will get its victims' room, and needs no more.
        let has_preempted = nominated.is_some() && was_unschedulable;
        let waits_for_room = is_of_a_daemon_set && !has_preempted && pod.scheduling() != Scheduling::Blocked;
        let (node, claim) = match pod.only_node().filter(|_| waits_for_room) {
            Some(node) => (node, Claim::DaemonPending),
            None => (nominated?, Claim::Nominated { priority: spec.priority.unwrap_or_default() }),
        };
        Some(Self { node: node.into(), claim, was_unschedulable, has_claims: pod.has_claims() })
    }
}

fn tolerates_the_taint(toleration: &Toleration) -> bool {
    tolerates(toleration, &held_up_taint())
}

pub(crate) fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let [key, operator, value, effect] = [&toleration.key, &toleration.operator, &toleration.value, &toleration.effect]
        .map(|field| field.as_deref().unwrap_or(""));
    ["", &taint.key].contains(&key)
        && ["", &taint.effect].contains(&effect)
        && (operator == "Exists" || value == taint.value.as_deref().unwrap_or(""))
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
        let deferred = json!([{ "type": "PodResizePending", "status": "True", "reason": "Deferred" }]);
        for (spec, status, want) in [
            (json!({ "containers": apps }), json!({ "containerStatuses": applied("1"), "conditions": deferred }), "2"),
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
    fn an_unbound_pod_claims_room_only_where_room_is_all_that_it_lacks() {
        let daemon =
            json!({ "ownerReferences": [{ "apiVersion": "", "kind": "DaemonSet", "name": "cni", "uid": "" }] });
        let by_name = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": ["n"] }] });
        let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [by_name] } });
        let spec = json!({ "priority": 7, "affinity": { "nodeAffinity": required } });
        let status = |nominated: &str, message: Option<&str>| {
            let condition = |message| json!({ "type": "PodScheduled", "reason": "Unschedulable", "message": message });
            json!({ "nominatedNodeName": nominated, "conditions": Vec::from_iter(message.map(condition)) })
        };
        let full = Some("0/3 nodes are available: 1 Insufficient cpu, 2 node(s) didn't satisfy plugin(s)");
        let nominated = Some(Claim::Nominated { priority: 7 });
        for (case, metadata, status, claim, has_preempted) in [
            ("a DaemonSet's new pod", &daemon, status("", None), Some(Claim::DaemonPending), false),
            ("one that found no room", &daemon, status("", full), Some(Claim::DaemonPending), false),
            ("one whose port is taken", &daemon, status("", Some("1 node(s) didn't have free ports")), None, false),
            ("one that lacks more", &daemon, status("", Some("1 Insufficient cpu, 1 Too many pods")), None, false),
            ("one that has preempted", &daemon, status("n", full), nominated, true),
            ("another pod with that affinity", &json!({}), status("", full), None, false),
            ("a pod that waits for a volume", &json!({}), status("n", None), nominated, false),
        ] {
            let pod = pod(metadata.clone(), spec.clone(), status);
            assert_eq!(pod.reservation_on("n").map(|reservation| reservation.claim), claim, "{case}");
            assert_eq!(pod.may_have_preempted_on("n"), has_preempted, "{case}");
        }
    }

    #[test]
    fn knows_which_tolerations_cover_the_taint() {
        for (toleration, want) in [
            (json!({ "operator": "Exists" }), true),
            (json!({ "operator": "Exists", "effect": "NoSchedule" }), true),
            (json!({ "key": held_up_taint().key }), true),
            (json!({ "key": held_up_taint().key, "value": "true" }), false),
            (json!({ "operator": "Exists", "effect": "NoExecute" }), false),
            (json!({ "key": "node.kubernetes.io/unschedulable", "operator": "Exists" }), false),
        ] {
            assert_eq!(tolerates_the_taint(&serde_json::from_value(toleration.clone()).unwrap()), want, "{toleration}");
        }
    }
}
