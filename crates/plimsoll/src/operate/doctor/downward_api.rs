//! Containers that size themselves from their node's allocatable, which overcommit raises.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, ResourceFieldSelector};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use plimsoll_controller::NodeView;
use plimsoll_core::Resource;
use plimsoll_core::overcommit::Ratio;
use plimsoll_kube::for_each;

use super::{Finding, Findings};

pub(super) async fn check(client: &Client, nodes: &[NodeView]) -> Findings {
    let pooled = BTreeMap::from_iter(nodes.iter().filter(|it| it.decision.is_some()).map(|node| (&node.name, node)));
    if pooled.is_empty() {
        return Ok(Vec::new());
    }
    let mut found = BTreeSet::new();
    let examine = |pod: Pod| {
        let Some(spec) = &pod.spec else { return };
        let Some(node) = spec.node_name.as_ref().and_then(|name| pooled.get(name)) else { return };
        for resource in Resource::ALL.into_iter().filter(|&resource| may_be_raised(node, resource)) {
            let namespace = pod.namespace().unwrap_or_default();
            let name = |container| format!("{namespace}/{} ({container}, limits.{})", pod.name_any(), resource.name());
            found.extend(sized_by_the_node(spec, resource).map(name));
        }
    };
    let live = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    for_each(&Api::<Pod>::all(client.clone()), live, "pods", examine).await?;
    let finding = Finding::warning(
        "SizedByAllocatable",
        "Containers read a limit that they do not have through the downward API, and get the overcommitted allocatable",
        "Give them that limit, or have them read their request. Otherwise they size heaps and thread pools for a machine \
         that is not there.",
    );
    Ok(Vec::from_iter(finding.about(found)))
}

fn may_be_raised(node: &NodeView, resource: Resource) -> bool {
    node.shown[resource] > node.physical()[resource]
        || node.applied_config().is_some_and(|config| config.setting.ratios[resource].value() > Ratio::ONE)
}

/// The names of the containers whose missing limit is read, in a variable or in a volume.
fn sized_by_the_node(spec: &PodSpec, resource: Resource) -> impl Iterator<Item = &str> {
    let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    let in_variables = containers().flat_map(|container| {
        let sources =
            container.env.iter().flatten().filter_map(|it| it.value_from.as_ref()?.resource_field_ref.as_ref());
        sources.map(|source| (source, container.name.as_str()))
    });
    let files = spec.volumes.iter().flatten().flat_map(|volume| {
        let projections = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        let projected = projections.filter_map(|projection| projection.downward_api.as_ref()?.items.as_ref());
        projected.chain(volume.downward_api.iter().filter_map(|it| it.items.as_ref())).flatten()
    });
    let in_files = files.filter_map(|file| Some((file.resource_field_ref.as_ref()?, "")));
    let lacks_the_limit = move |container: &&Container| {
        let mut limits = container.resources.iter().chain(&spec.resources).filter_map(|it| it.limits.as_ref());
        !limits.any(|limits| limits.get(resource.name()).is_some_and(|limit| limit.0 != "0"))
    };
    let read = move |(source, own): (&ResourceFieldSelector, &str)| {
        let name = source.container_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(own);
        let container = containers().find(|container| container.name == name).filter(lacks_the_limit)?;
        (source.resource.strip_prefix("limits.") == Some(resource.name())).then_some(container.name.as_str())
    };
    in_variables.chain(in_files).filter_map(read)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_limit_that_is_read_and_not_set_counts() {
        let source = |field: &str, of: Value| json!({ "resourceFieldRef": { "resource": field, "containerName": of } });
        let env = |field, of| json!([{ "name": "A", "valueFrom": source(field, of) }]);
        let files = json!({ "items": [{ "path": "a", "resourceFieldRef": source("limits.cpu", json!("b"))["resourceFieldRef"] }] });
        let limited = json!({ "limits": { "cpu": "1" } });
        let b = json!({ "name": "b" });
        for (spec, want) in [
            (json!({ "containers": [{ "name": "a", "env": env("limits.cpu", Value::Null) }] }), &["a"][..]),
            (json!({ "containers": [{ "name": "a", "env": env("requests.cpu", Value::Null) }] }), &[]),
            (json!({ "containers": [{ "name": "a", "env": env("limits.memory", Value::Null) }] }), &[]),
            (
                json!({ "containers": [{ "name": "a", "env": env("limits.cpu", Value::Null), "resources": limited }] }),
                &[],
            ),
            (
                json!({ "containers": [{ "name": "a", "env": env("limits.cpu", json!("b")), "resources": limited }, b] }),
                &["b"],
            ),
            (
                json!({ "containers": [], "initContainers": [{ "name": "a", "env": env("limits.cpu", json!("")) }] }),
                &["a"],
            ),
            (json!({ "containers": [b], "volumes": [{ "name": "v", "downwardAPI": files }] }), &["b"]),
            (
                json!({ "containers": [b], "volumes": [{ "name": "v", "projected": { "sources": [{ "downwardAPI": files }] } }] }),
                &["b"],
            ),
        ] {
            let parsed = serde_json::from_value(spec.clone()).unwrap();
            assert_eq!(Vec::from_iter(sized_by_the_node(&parsed, Resource::Cpu)), want, "{spec}");
        }
    }
}
