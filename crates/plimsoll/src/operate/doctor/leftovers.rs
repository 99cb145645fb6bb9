//! What Katalyst or NFD has left, and would fight with Plimsoll.

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{Api, Client};
use plimsoll_api::overcommit::katalyst::WEBHOOK_CONFIGURATION;
use plimsoll_controller::NodeView;
use plimsoll_kube::ApiCall;

use super::workloads::{Container, Workload};
use super::{Finding, Findings};

pub(super) async fn check(client: &Client, workloads: &[Workload], nodes: &[NodeView]) -> Findings {
    let webhooks = Api::<MutatingWebhookConfiguration>::all(client.clone());
    let webhook = webhooks.get_metadata_opt(WEBHOOK_CONFIGURATION).in_order_to("read Katalyst's webhook").await?;
    let running = |program: &'static str| {
        let runs = move |container: &Container| {
            let mut words = container.words().chain([&container.image]);
            // Plimsoll's image runs under NFD's command too.
            words.any(|word| word.contains(program)) && !container.image.contains("plimsoll")
        };
        workloads
            .iter()
            .filter(move |it| it.pod.containers.iter().any(runs))
            .map(|it| format!("{}/{}", it.namespace, it.name))
    };
    let unowned = nodes.iter().filter(|node| node.has_foreign_amounts());
    let findings = [
        webhook.map(|_| {
            let remedy = format!(
                "Once every config is Ready, run `kubectl delete mutatingwebhookconfiguration {WEBHOOK_CONFIGURATION}`."
            );
            Finding::error("KatalystWebhook", "Katalyst's node webhook is still registered", remedy)
        }),
        Finding::warning(
            "KatalystController",
            "Katalyst's controller runs",
            "Turn off its overcommit, kcc and cnc-lifecycle controllers, or both will write the same fields.",
        )
        .about(running("katalyst-controller")),
        Finding::warning(
            "KatalystAgent",
            "Katalyst's agent runs",
            "Remove it, or give Plimsoll's agent --report=false.",
        )
        .about(running("katalyst-agent")),
        Finding::warning(
            "KatalystAmounts",
            "Nodes still have amounts from Katalyst",
            "Start Plimsoll's controller, which takes them over.",
        )
        .about(unowned.map(|node| node.name.clone())),
        Finding::warning(
            "TopologyUpdater",
            "NFD's or another topology exporter runs",
            "Remove it, or give Plimsoll's agent --topology=false. Two writers undo each other.",
        )
        .about(running("nfd-topology-updater").chain(running("resource-topology-exporter"))),
    ];
    Ok(findings.into_iter().flatten().collect())
}
