//! What both daemons read from a Pod. The other fields are skipped, which keeps their decoders out of the binary.

use k8s_openapi::api::core::v1::{self, Toleration};
use kube::api::ObjectMeta;
use plimsoll_core::overcommit::{ContainerRequests, ContainerRole, PodRequests, Requests};
use plimsoll_core::{Amounts, PerResource};
use serde::Deserialize;
use serde::de::IgnoredAny;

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
    pub restart_policy: Option<String>,
    pub tolerations: Option<Vec<Toleration>>,
    pub init_containers: Option<Vec<Container>>,
    pub containers: Option<Vec<Container>>,
    overhead: Option<ResourceList>,
    resources: Option<ResourceRequirements>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub restart_policy: Option<String>,
    pub resources: Option<ResourceRequirements>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ResourceRequirements {
    pub requests: Option<ResourceList>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: Option<String>,
    pub qos_class: Option<String>,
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
    reason: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerStatus {
    #[serde(default)]
    name: String,
    allocated_resources: Option<ResourceList>,
    resources: Option<ResourceRequirements>,
}

/// What the pod takes from its node's allocatable.
pub fn requests(pod: &Pod) -> Amounts {
    let of_spec = |spec| itemised(spec, pod.status.as_ref().unwrap_or(&PodStatus::default())).total();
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
    let init_containers = spec.init_containers.iter().flatten().map(|init| {
        let role =
            if init.restart_policy.as_deref() == Some("Always") { ContainerRole::Sidecar } else { ContainerRole::Init };
        container(init, role, &status.init_container_statuses)
    });
    let apps =
        spec.containers.iter().flatten().map(|app| container(app, ContainerRole::App, &status.container_statuses));
    let mut resize_reasons =
        status.conditions.iter().flatten().filter(|c| c.r#type == "PodResizePending").map(|c| &c.reason);
    let is_infeasible = |reason: &Option<String>| reason.as_deref() == Some("Infeasible");
    let overhead = amounts(spec.overhead.as_ref());
    PodRequests {
        containers: init_containers.chain(apps).collect(),
        pod_level: Requests {
            desired: requested(spec.resources.as_ref()),
            allocated: amounts(status.allocated_resources.as_ref()),
            actual: requested(status.resources.as_ref()),
        },
        overhead: Amounts::from_fn(|resource| overhead[resource].unwrap_or_default()),
        resize_infeasible: resize_reasons.any(is_infeasible) || is_infeasible(&status.resize),
    }
}

fn requested(resources: Option<&ResourceRequirements>) -> PerResource<Option<plimsoll_core::Quantity>> {
    amounts(resources.and_then(|resources| resources.requests.as_ref()))
}

fn amounts(list: Option<&ResourceList>) -> PerResource<Option<plimsoll_core::Quantity>> {
    PerResource::from_fn(|resource| list?.get(resource.name())?.0.parse().ok())
}
