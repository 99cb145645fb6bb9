//! What a Pod asks of a kubelet's CPU, memory and device managers.

use plimsoll_core::overcommit::ContainerRole;
use plimsoll_core::placement::{ContainerShape, PodShape};
use plimsoll_core::topology::is_memory;
use plimsoll_core::{Quantity, Resource};

use super::{Container, Pod};
use crate::quantity::ResourceList;

/// `None` for a pod that no manager has anything to do with.
pub fn shape(pod: &Pod) -> Option<PodShape> {
    let spec = pod.spec.as_ref()?;
    // A kubelet before 1.32 erases the class of a pod that it refuses.
    let is_guaranteed = match pod.status.as_ref().and_then(|status| status.qos_class.as_deref()) {
        Some(class) => class == "Guaranteed",
        None => spec.init_containers.iter().chain(&spec.containers).flatten().all(requests_its_limits),
    };
    let pod_level =
        spec.resources.iter().flat_map(|it| amounts(it.requests.as_ref()).chain(amounts(it.limits.as_ref())));
    let has_pod_level_resources = pod_level.count() > 0;
    let init_containers = spec.init_containers.iter().flatten().map(|init| (init, init.role_as_init_container()));
    let containers = init_containers.chain(spec.containers.iter().flatten().map(|app| (app, ContainerRole::App)));
    let is_pinned = is_guaranteed && !has_pod_level_resources;
    let containers = Vec::from_iter(containers.map(|(container, role)| of_container(container, role, is_pinned)));
    let has_devices = containers.iter().any(|container| !container.devices.is_empty());
    (is_guaranteed || has_devices).then_some(PodShape { containers, has_pod_level_resources })
}

fn requests_its_limits(container: &Container) -> bool {
    let Some(resources) = &container.resources else { return false };
    Resource::ALL.into_iter().all(|resource| {
        let amount = |list| amounts(list).find(|&(name, _)| name == resource.name());
        amount(resources.limits.as_ref()).is_some_and(|limit| Some(limit) == amount(resources.requests.as_ref()))
    })
}

fn of_container(container: &Container, role: ContainerRole, is_pinned: bool) -> ContainerShape {
    let resources = container.resources.as_ref();
    let pinned = || amounts(resources.and_then(|it| it.requests.as_ref()).filter(|_| is_pinned));
    let memory = || pinned().filter(|(name, _)| is_memory(name));
    let cpus = pinned().find(|&(name, amount)| name == Resource::Cpu.name() && amount.is_whole());
    let devices = amounts(resources.and_then(|it| it.limits.as_ref())).filter(|(name, _)| name.contains('/'));
    ContainerShape {
        role,
        cpus: cpus.map_or(0, |(_, amount)| count(amount)),
        memory: memory().map(|(name, amount)| (name.into(), Resource::Memory.count(amount).unsigned_abs())).collect(),
        has_fractional_bytes: memory().any(|(_, amount)| !amount.is_whole()),
        devices: devices.map(|(name, amount)| (name.into(), count(amount))).collect(),
    }
}

fn amounts(list: Option<&ResourceList>) -> impl Iterator<Item = (&str, Quantity)> {
    list.into_iter().flatten().map(|(name, amount)| (name.as_str(), amount.0.parse().unwrap_or_default()))
}

fn count(amount: Quantity) -> u32 {
    amount.approximate().round() as u32
}
