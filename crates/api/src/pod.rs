//! What both daemons read from a Pod.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, ContainerStatus, Pod, PodSpec, PodStatus, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use plimsoll_core::overcommit::{Amounts, ContainerRequests, ContainerRole, PerResource, PodRequests, Requests};

/// On the Pod that stands for a static one: the UID by which the kubelet knows that.
pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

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
    let apps = spec.containers.iter().map(|app| container(app, ContainerRole::App, &status.container_statuses));
    let mut resize_reasons =
        status.conditions.iter().flatten().filter(|c| c.type_ == "PodResizePending").map(|c| &c.reason);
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

fn amounts(list: Option<&BTreeMap<String, Quantity>>) -> PerResource<Option<plimsoll_core::Quantity>> {
    PerResource::from_fn(|resource| list?.get(resource.name())?.0.parse().ok())
}
