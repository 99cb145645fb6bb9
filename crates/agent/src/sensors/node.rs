//! This node's Node object.

use futures::StreamExt;
use kube::{Api, Client, ResourceExt};
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::katalyst;
use plimsoll_core::overcommit::StatusField;
use plimsoll_core::{Amounts, Quantity, Resource};
use plimsoll_kube::{Change, named, watch};

use super::{Sensor, SensorError};
use crate::kubelet::KubeletIdentity;

/// k3s and RKE2 record their own command line here, as a JSON list.
const NODE_ARGS: [&str; 2] = ["k3s.io/node-args", "rke2.io/node-args"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NodeFacts {
    /// The kubelet's allocatable.
    pub(crate) physical: Amounts,
    pub(crate) has_memory_pressure: bool,
    pub(crate) kubelet: KubeletIdentity,
}

pub(super) async fn follow(client: Option<&Client>, name: &str, mut sensor: Sensor<NodeFacts>) {
    let Some(client) = client else { return };
    let mut changes = watch(Api::<Node>::all(client.clone()), named(name), "nodes", read);
    while let Some(change) = changes.next().await {
        let node = match change {
            Change::Listed(mut found) => found.pop().ok_or(SensorError::NoNode),
            Change::Applied(node) => Ok(node),
            Change::Deleted(_) => Err(SensorError::NoNode),
            Change::Lost(error) => Err(error.into()),
        };
        match node {
            Ok(node) => sensor.publish_change(node),
            Err(error) => sensor.fail(error),
        }
    }
}

fn read(node: Node) -> NodeFacts {
    let status = node.status.as_ref();
    let physical = |resource: Resource| {
        let original = node.annotations().get(&katalyst::original(StatusField::Allocatable.name(), resource.name()));
        let shown = status.and_then(|status| Some(&status.allocatable.as_ref()?.get(resource.name())?.0));
        // The status is amplified while there is an original, unless the node has just shrunk.
        original.into_iter().chain(shown).filter_map(|text| text.parse::<Quantity>().ok()).min().unwrap_or_default()
    };
    let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
    NodeFacts {
        physical: Amounts::from_fn(physical),
        has_memory_pressure: conditions
            .any(|condition| condition.type_ == "MemoryPressure" && condition.status == "True"),
        kubelet: kubelet(&node),
    }
}

fn kubelet(node: &Node) -> KubeletIdentity {
    let status = node.status.as_ref();
    let endpoint = status.and_then(|status| status.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref());
    let version = status.and_then(|status| status.node_info.as_ref()?.kubelet_version.as_deref());
    let node_args = NODE_ARGS.into_iter().find_map(|key| node.annotations().get(key));
    KubeletIdentity {
        port: endpoint.and_then(|endpoint| endpoint.port.try_into().ok()).filter(|&port| port != 0),
        minor_version: version.and_then(|version| version.split('.').nth(1)?.parse().ok()),
        k3s_arguments: node_args.and_then(|list| serde_json::from_str(list).ok()),
    }
}
