use kube::ResourceExt;
use plimsoll_api::pod::{Container, MIRROR_ANNOTATION, Pod};
use plimsoll_core::Quantity;
use plimsoll_core::topology::{ContainerFacts, Phase, PodFacts, PodKey, is_memory};

pub(super) fn read(pod: &Pod) -> (PodKey, PodFacts) {
    let status = pod.status.as_ref();
    let phase = match status.and_then(|status| status.phase.as_deref()) {
        Some("Succeeded" | "Failed") => Phase::Finished,
        Some("Pending") | None => Phase::Pending,
        Some(_) => Phase::Running,
    };
    let guaranteed = status.and_then(|status| status.qos_class.as_deref()) == Some("Guaranteed");
    let containers = pod.spec.iter().flat_map(|spec| {
        let init =
            spec.init_containers.iter().flatten().map(|init| (init, init.restart_policy.as_deref() != Some("Always")));
        init.chain(spec.containers.iter().flatten().map(|app| (app, false)))
    });
    let containers = containers.map(|(container, runs_to_completion)| ContainerFacts {
        name: container.name.clone(),
        runs_to_completion,
        may_be_pinned: guaranteed && requests(container).any(|(name, amount)| can_be_pinned(name, amount)),
        extended_resources: requests(container)
            .filter(|(name, _)| is_extended(name))
            .map(|(name, _)| name.to_owned())
            .collect(),
    });
    (
        PodKey::new(pod.namespace().unwrap_or_default(), pod.name_any()),
        PodFacts {
            uid: pod.uid().unwrap_or_default(),
            static_uid: pod.annotations().get(MIRROR_ANNOTATION).cloned(),
            workload: pod.controller().map(|controller| controller.workload),
            requests: plimsoll_api::pod::size(pod).requested,
            phase,
            is_accepted: status.is_some_and(|status| status.start_time.is_some()),
            has_shape: plimsoll_api::pod::shape(pod).is_some(),
            containers: containers.collect(),
        },
    )
}

fn requests(container: &Container) -> impl Iterator<Item = (&str, Quantity)> {
    let requests = container.resources.iter().flat_map(|resources| resources.requests.iter().flatten());
    requests.map(|(name, amount)| (name.as_str(), amount.0.parse().unwrap_or_default()))
}

fn can_be_pinned(name: &str, amount: Quantity) -> bool {
    amount > Quantity::ZERO && (is_memory(name) || (name == "cpu" && amount.is_whole()))
}

fn is_extended(name: &str) -> bool {
    name.contains('/') && !name.contains("kubernetes.io/")
}
