//! What the agents publish, and what that says of the kubelets.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, ResourceExt};
use plimsoll_api::topology::{NodeResourceTopology, TopologyContent, read_policy, read_zones};
use plimsoll_controller::NodeView;
use plimsoll_core::report::Signal;
use plimsoll_kube::for_each;

use super::{Finding, Findings};

const NO_ALIGNMENT: &str = "the kubelet does not keep pods in one of the node's NUMA zones, so schedulers do not \
    filter by them; set its topologyManagerPolicy to single-numa-node if you want that";

/// For each signal that an agent can lack: the finding's reason, message and remedy.
const MISSING: [(Signal, &str, &str, &str); 6] = [
    (
        Signal::KubeletSettings,
        "KubeletSettingsUnreadable",
        "The kubelet's settings cannot be read, so the topology policy is not published",
        "Pinned CPUs and estimates do not depend on them. The agent's log names what it tried; point \
         --kubelet-config-uri at the kubelet's file or its /configz.",
    ),
    (
        Signal::Allocations,
        "AllocationsUnreadable",
        "The agent cannot read the NUMA zones, or what pods hold in them",
        "Check that it can use /sys and the kubelet's pod resources socket. Its log names the cause.",
    ),
    (Signal::Pods, "PodsUnreadable", "The agent cannot list its node's pods", "Give it the roles in docs/security.md."),
    (Signal::Node, "NodeUnreadable", "The agent cannot read its Node", "Give it the roles in docs/security.md."),
    (
        Signal::Usage,
        "UsageUnreadable",
        "The agent finds no cgroup for pods, so its estimate stays at 1",
        "Mount the host's /sys with its cgroups, or see the agent's --cgroup-root.",
    ),
    (
        Signal::Stalls,
        "NoPressureStallInformation",
        "The kernel gives no pressure stall information (PSI), so stalls cannot stop a node's growth",
        "Boot the node with psi=1. Usage, OOM kills and the kubelet's MemoryPressure still count.",
    ),
];

pub(super) async fn agents(client: &Client, nodes: &[NodeView]) -> Findings {
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<NodeResourceTopology>(&()));
    let mut silent = BTreeSet::from_iter(nodes.iter().filter(|node| !is_virtual(node)).map(|node| node.name.clone()));
    let mut faults = BTreeMap::<String, Vec<String>>::new();
    let mut missing = BTreeMap::<Signal, BTreeSet<String>>::new();
    let examine = |object: DynamicObject| {
        let name = object.name_any();
        let Ok(content) = serde_json::from_value::<TopologyContent>(object.data) else { return };
        if !silent.remove(&name) {
            return;
        }
        let Some(policy) = read_policy(&content) else {
            missing.entry(Signal::KubeletSettings).or_default().insert(name);
            return;
        };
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
    for node in nodes {
        for &signal in node.agent.iter().flat_map(|agent| &agent.missing) {
            missing.entry(signal).or_default().insert(node.name.clone());
        }
    }

    let remedy = "Check that the agent's pod runs there, and read its log.";
    let mut findings =
        Vec::from_iter(Finding::warning("NoAgent", "No agent has published NUMA zones", remedy).about(silent));
    for (signal, reason, message, remedy) in MISSING {
        findings.extend(Finding::warning(reason, message, remedy).about(missing.remove(&signal).unwrap_or_default()));
    }
    for (fault, nodes) in faults {
        let message = "Kubelet settings defeat NUMA-aware scheduling";
        findings.extend(Finding::warning("KubeletSettings", message, format!("There, {fault}.")).about(nodes));
    }
    Ok(findings)
}

/// No DaemonSet runs on such a node.
fn is_virtual(node: &NodeView) -> bool {
    let marks = [("eks.amazonaws.com/compute-type", "fargate"), ("type", "virtual-kubelet")];
    marks.iter().any(|&(key, value)| node.labels.get(key).is_some_and(|it| it == value))
}
