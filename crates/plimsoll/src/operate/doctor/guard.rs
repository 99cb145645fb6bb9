//! Whether the API server reaches the guard, and how to open the way.

use kube::Client;
use plimsoll_controller::{NodeView, Silence, guard_silence};

use super::workloads::{Container, Workload};
use super::{Finding, Findings};

const ELSEWHERE: &str = "Let the control plane through any firewall to the nodes on TCP port PORT";
/// A label that a provider gives its nodes, and what to do there.
const BY_PROVIDER: [(&str, &str); 3] = [
    (
        "cloud.google.com/gke-nodepool",
        "A private GKE cluster lets its control plane reach only the ports 443 and 10250, so add a firewall rule for \
         tcp:PORT from the control plane's range to the nodes' tag",
    ),
    (
        "k8s.io/cloud-provider-aws",
        "In the nodes' security group, allow TCP port PORT from the cluster's security group",
    ),
    (
        "kubernetes.azure.com/cluster",
        "On AKS the calls come from the konnectivity-agent pods in kube-system, to port PORT",
    ),
];

pub(super) async fn check(client: &Client, workloads: &[Workload], nodes: &[NodeView]) -> Findings {
    let mut containers = workloads.iter().flat_map(|workload| &workload.pod.containers);
    let controller = containers.find(|container| container.runs("controller"));
    let is_needed = nodes.iter().any(|node| node.is_managed || !node.rejected_pods.is_empty());
    let Some(silence) = guard_silence(client).await? else { return Ok(Vec::new()) };
    let (cause, remedy) = match silence {
        Silence::Unregistered if !is_needed && controller.is_none_or(|it| it.flag("guard") == Some("false")) => {
            return Ok(Vec::new());
        }
        Silence::Unregistered => (
            "The guard is not registered",
            "Run the controller without --guard=false. After `plimsoll release`, run that with --undo.".into(),
        ),
        Silence::Unreachable => ("The API server cannot reach the guard", how_to_open(controller, nodes)),
        other => ("The guard does not answer", format!("Let the controller's pods reach each other: {other}.")),
    };
    let message = format!("{cause}, so held-up nodes are tainted and kubelets can be sent pods that they refuse");
    Ok(vec![Finding::warning("GuardSilent", message, remedy)])
}

fn how_to_open(controller: Option<&Container>, nodes: &[NodeView]) -> String {
    let address = controller.and_then(|container| container.flag("webhook-listen"));
    let port = address.and_then(|address| address.rsplit(':').next()).unwrap_or("9443");
    let provider = BY_PROVIDER.iter().find(|(label, _)| nodes.iter().any(|node| node.labels.contains_key(*label)));
    let step = provider.map_or(ELSEWHERE, |(_, step)| step).replace("PORT", port);
    format!(
        "Check that a controller is Ready, and its --webhook-service or --webhook-url. {step}. Any NetworkPolicy must allow \
         that port too. If the control plane has no route to pods, set controller.hostNetwork."
    )
}
