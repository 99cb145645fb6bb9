//! This node's Node object.

use futures::StreamExt;
use kube::{Api, Client, ResourceExt};
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::annotations;
use plimsoll_core::{Amounts, Quantity, Resource};
use plimsoll_kube::watch_one;

use super::{Sensor, SensorError};
use crate::kubelet::KubeletIdentity;

/// k3s and RKE2 record their own command line here, as a JSON list.
const NODE_ARGS: [&str; 2] = ["k3s.io/node-args", "rke2.io/node-args"];

/// What the agent needs of its Node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NodeFacts {
    /// The kubelet's allocatable.
    pub(crate) physical: Amounts,
    pub(crate) memory_capacity: Quantity,
    pub(crate) has_memory_pressure: bool,
    pub(crate) kubelet: KubeletIdentity,
}

pub(super) async fn follow(client: Option<&Client>, name: &str, mut sensor: Sensor<NodeFacts>) {
    let Some(client) = client else { return };
    let mut states = watch_one(Api::<Node>::all(client.clone()), name, "nodes", read);
    while let Some(state) = states.next().await {
        match state.map_err(SensorError::from).and_then(|node| node.ok_or(SensorError::NoNode)) {
            Ok(node) => sensor.publish_change(node),
            Err(error) => sensor.fail(error),
        }
    }
}

fn read(node: Node) -> NodeFacts {
    let status = node.status.as_ref();
    let physical = |resource: Resource| {
        let recorded = annotations::read_amounts(node.annotations(), resource).map(|amounts| amounts.physical);
        let recorded = recorded.unwrap_or_else(|| annotations::read_katalyst(node.annotations(), resource).original);
        let shown = status.map(|status| status.size(resource)).unwrap_or_default();
        // The status is amplified while a physical amount is recorded, unless the node has just shrunk.
        let stated = [recorded.allocatable, shown.allocatable].into_iter().filter(|&amount| amount > Quantity::ZERO);
        stated.min().unwrap_or_default()
    };
    let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
    NodeFacts {
        physical: Amounts::from_fn(physical),
        memory_capacity: status.map(|status| status.size(Resource::Memory).capacity).unwrap_or_default(),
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
