//! What the agents publish, and what that says of the kubelets.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use plimsoll_agent::topology::{read_policy, read_zones};
use plimsoll_api::topology::{NodeResourceTopology, TopologyContent};
use plimsoll_controller::NodeView;
use plimsoll_kube::for_each;

use super::{Finding, Findings};

const NO_ALIGNMENT: &str = "the kubelet does not keep pods in one of the node's NUMA zones, so schedulers do not \
    filter by them; set its topologyManagerPolicy to single-numa-node if you want that";

pub(super) async fn topologies(client: &Client, nodes: &[NodeView]) -> Findings {
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<NodeResourceTopology>(&()));
    let (mut silent, mut faults) =
        (BTreeSet::from_iter(nodes.iter().map(|node| node.name.clone())), BTreeMap::<_, Vec<_>>::new());
    let examine = |object: DynamicObject| {
        let name = object.name_any();
        let Ok(content) = serde_json::from_value::<TopologyContent>(object.data) else { return };
        let Some(policy) = read_policy(&content).filter(|_| silent.remove(&name)) else { return };
        let zones = read_zones(&content);
        let unaligned = (zones.len() > 1 && !policy.is_single_numa_node()).then(|| NO_ALIGNMENT.to_owned());
        for fault in policy.warnings(&zones).iter().map(ToString::to_string).chain(unaligned) {
            faults.entry(fault).or_default().push(name.clone());
        }
    };
    match for_each(&api, ListParams::default(), "noderesourcetopologies", examine).await {
        // The check of the CRDs says so.
        Err(error) if error.is_kind_missing() => {}
        listed => listed?,
    }
    let kubelets = faults.into_iter().filter_map(|(fault, nodes)| {
        Finding::warning("KubeletSettings", "Kubelet settings defeat NUMA-aware scheduling", format!("There, {fault}."))
            .about(nodes)
    });
    let remedy = "Check that the agent's pod runs there, and read its log.";
    Ok(Finding::warning("NoAgent", "No agent has published NUMA zones", remedy)
        .about(silent)
        .into_iter()
        .chain(kubelets)
        .collect())
}
