//! What both daemons read from a Pod. The other fields are skipped, which keeps their decoders out of the binary.

mod owner;
mod shape;

use k8s_openapi::api::core::v1::{self, Toleration};
use kube::api::ObjectMeta;
pub use owner::Controller;
use plimsoll_core::overcommit::{ContainerRequests, ContainerRole, PodRequests, PodSize, Requests, Resize};
use plimsoll_core::{Amounts, PerResource};
use serde::Deserialize;
use serde::de::IgnoredAny;
pub use shape::shape;

use crate::quantity::ResourceList;

/// On the Pod that stands for a static one: the UID by which the kubelet knows that.
pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = v1::Pod)]
pub struct Pod {
    #[serde(deserialize_with = "crate::metadata::read")]
    pub metadata: ObjectMeta,
    pub spec: Option<PodSpec>,
    pub status: Option<PodStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub priority: Option<i32>,
    pub node_selector: Option<std::collections::BTreeMap<String, String>>,
    affinity: Option<Affinity>,
    volumes: Option<Vec<Volume>>,
    resource_claims: Option<IgnoredAny>,
    pub restart_policy: Option<String>,
    pub tolerations: Option<Vec<Toleration>>,
    pub init_containers: Option<Vec<Container>>,
    pub containers: Option<Vec<Container>>,
    overhead: Option<ResourceList>,
    resources: Option<ResourceRequirements>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    #[serde(default)]
    claim_name: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<NodeAffinity>,
}

#[derive(Clone, Debug, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<v1::NodeSelector>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    image: Option<String>,
    pub restart_policy: Option<String>,
    pub resources: Option<ResourceRequirements>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ResourceRequirements {
    pub requests: Option<ResourceList>,
    limits: Option<ResourceList>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Option<String>,
    pub reason: Option<String>,
    pub qos_class: Option<String>,
    pub nominated_node_name: Option<String>,
    pub start_time: Option<IgnoredAny>,
    conditions: Option<Vec<Condition>>,
    init_container_statuses: Option<Vec<ContainerStatus>>,
    container_statuses: Option<Vec<ContainerStatus>>,
    allocated_resources: Option<ResourceList>,
    resources: Option<ResourceRequirements>,
    resize: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Condition {
    #[serde(default)]
    r#type: String,
    status: Option<String>,
    reason: Option<String>,
    message: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerStatus {
    #[serde(default)]
    name: String,
    allocated_resources: Option<ResourceList>,
    resources: Option<ResourceRequirements>,
}

/// What the scheduler last said of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduling {
    /// It has not found the pod unschedulable.
    Open,
    /// Some node lacks only CPU or memory for it.
    LacksRoom,
    /// Something else keeps the pod from being scheduled.
    Blocked,
}

impl Pod {
    pub fn required_affinity(&self) -> Option<&v1::NodeSelector> {
        self.spec.as_ref()?.affinity.as_ref()?.node_affinity.as_ref()?.required.as_ref()
    }

    /// Why the scheduler's last attempt failed, in its words.
    pub fn scheduling_message(&self) -> &str {
        self.condition("PodScheduled").and_then(|condition| condition.message.as_deref()).unwrap_or_default()
    }

    /// The reason for which its kubelet failed it at admission, for want of room.
    pub fn rejection(&self) -> Option<&str> {
        const OF_THE_MANAGERS: [&str; 3] = ["TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError"];
        let reason = self.status.as_ref()?.reason.as_deref()?;
        (OF_THE_MANAGERS.contains(&reason) || reason.starts_with("OutOf")).then_some(reason)
    }

    /// The one node that the pod's affinity names, as the DaemonSet controller writes it.
    pub fn only_node(&self) -> Option<&str> {
        let mut fields = self.required_affinity()?.node_selector_terms.first()?.match_fields.iter().flatten();
        let by_name = fields.find(|field| field.key == "metadata.name" && field.operator == "In")?;
        by_name.values.as_ref()?.first().map(String::as_str)
    }

    /// Whether the scheduler may have a volume or a device to wait for, between choosing a node and binding the pod.
    pub fn has_claims(&self) -> bool {
        let is_claim = |volume: &Volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some();
        self.spec
            .as_ref()
            .is_some_and(|spec| spec.resource_claims.is_some() || spec.volumes.iter().flatten().any(is_claim))
    }

    /// The PersistentVolumeClaims that would outlast it.
    pub fn claim_names(&self) -> impl Iterator<Item = &str> {
        let volumes = self.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        volumes.filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str()))
    }

    pub fn scheduling(&self) -> Scheduling {
        let Some(scheduled) = self.condition("PodScheduled") else { return Scheduling::Open };
        // The scheduler's message has the reasons of the first filter that failed, and no field says that.
        let message = scheduled.message.as_deref().unwrap_or_default();
        let is_room = |lacking: &str| lacking.starts_with("cpu") || lacking.starts_with("memory");
        let mut shortages = message.split("Insufficient ").skip(1).peekable();
        let lacks_room = shortages.peek().is_some() && shortages.all(is_room) && !message.contains("Too many pods");
        match scheduled.reason.as_deref() {
            Some("Unschedulable") if lacks_room => Scheduling::LacksRoom,
            Some("Unschedulable" | "SchedulingGated") => Scheduling::Blocked,
            _ => Scheduling::Open,
        }
    }

    /// Whether the scheduler has chosen it as a victim.
    pub fn is_preempted(&self) -> bool {
        self.condition("DisruptionTarget").is_some_and(|condition| {
            condition.status.as_deref() == Some("True") && condition.reason.as_deref() == Some("PreemptionByScheduler")
        })
    }

    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.r#type == kind)
    }
}

impl Container {
    fn role_as_init_container(&self) -> ContainerRole {
        if self.restart_policy.as_deref() == Some("Always") { ContainerRole::Sidecar } else { ContainerRole::Init }
    }
}

/// What the pod takes from its node's allocatable.
pub fn size(pod: &Pod) -> PodSize {
    let of_spec = |spec| itemised(spec, pod.status.as_ref().unwrap_or(&PodStatus::default())).size();
    pod.spec.as_ref().map(of_spec).unwrap_or_default()
}

fn itemised(spec: &PodSpec, status: &PodStatus) -> PodRequests {
    let container = |container: &Container, role, statuses: &Option<Vec<ContainerStatus>>| {
        let status = statuses.iter().flatten().find(|status| status.name == container.name);
        let requests = Requests {
            desired: requested(container.resources.as_ref()),
            allocated: amounts(status.and_then(|status| status.allocated_resources.as_ref())),
            actual: requested(status.and_then(|status| status.resources.as_ref())),
        };
        ContainerRequests { role, requests }
    };
    let init_containers = spec.init_containers.iter().flatten();
    let init_containers =
        init_containers.map(|init| container(init, init.role_as_init_container(), &status.init_container_statuses));
    let apps =
        spec.containers.iter().flatten().map(|app| container(app, ContainerRole::App, &status.container_statuses));
    let pending = status.conditions.iter().flatten().find(|condition| condition.r#type == "PodResizePending");
    let resize = match pending.and_then(|condition| condition.reason.as_deref()).or(status.resize.as_deref()) {
        Some("Deferred") => Resize::Deferred,
        Some("Infeasible") => Resize::Infeasible,
        _ => Resize::Unopposed,
    };
    let overhead = amounts(spec.overhead.as_ref());
    PodRequests {
        containers: init_containers.chain(apps).collect(),
        pod_level: Requests {
            desired: requested(spec.resources.as_ref()),
            allocated: amounts(status.allocated_resources.as_ref()),
            actual: requested(status.resources.as_ref()),
        },
        overhead: Amounts::from_fn(|resource| overhead[resource].unwrap_or_default()),
        resize,
    }
}

fn requested(resources: Option<&ResourceRequirements>) -> PerResource<Option<plimsoll_core::Quantity>> {
    amounts(resources.and_then(|resources| resources.requests.as_ref()))
}

fn amounts(list: Option<&ResourceList>) -> PerResource<Option<plimsoll_core::Quantity>> {
    PerResource::from_fn(|resource| list?.get(resource.name())?.0.parse().ok())
}
