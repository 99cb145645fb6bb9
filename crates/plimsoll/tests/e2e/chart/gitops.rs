//! The chart as mere manifests, which are applied and deleted with no hook.

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Pod, eventually, stdout_of, until_equal};
use serde_json::{Value, json};

use super::{controller_flags, render};
use crate::support::{Daemon, add_bare_node, amounts, as_admin, cluster_with_crds, plimsoll};

const SETTINGS: &str = "--namespace=default";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// As its pod would run it, but on loopback. The API server finds no endpoint behind the Service.
async fn start_controller(cluster: &Cluster) -> Result<Daemon> {
    let token = cluster.kubectl(&["create", "token", "plimsoll-controller"], "").await?;
    let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig("limited"))?)?;
    config["users"][0]["user"]["token"] = json!(token.trim());
    std::fs::write(cluster.kubeconfig("pod"), config.to_string())?;
    let mut flags = controller_flags(SETTINGS).await?;
    flags.retain(|flag| !flag.contains("listen="));
    let mut command = plimsoll().command(&[]);
    command.args(flags).arg(format!("--webhook-listen=127.0.0.1:{}", cluster.sandbox.port()?));
    command.env("KUBECONFIG", cluster.kubeconfig("pod")).env("PLIMSOLL_SERVICE_ACCOUNT", "plimsoll-controller");
    Daemon::start(cluster, command)
}

async fn cluster() -> Result<Cluster> {
    let mut cluster = cluster_with_crds(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    cluster.start_controllers("garbagecollector")?;
    cluster.apply(&render(SETTINGS).await?).await?;
    Ok(cluster)
}

async fn set_ratio(cluster: &Cluster, cpu: &str) -> Result<()> {
    let spec = json!({
        "nodeOvercommitSelectorVal": "batch", "resourceOvercommitRatio": { "cpu": cpu }, "enableDynamicOvercommit": false,
    });
    eventually("the config is stored", async || cluster.api.put_config("batch", spec.clone()).await.map(drop)).await
}

/// Leaves `full` over-full at 60 CPUs, and `idle` empty.
async fn overcommit(cluster: &Cluster) -> Result<()> {
    set_ratio(cluster, "2").await?;
    for node in ["full", "idle"] {
        add_bare_node(cluster, node, Some("batch")).await?;
        cluster.api.until_allocatable(node, "cpu", "60").await?;
    }
    Pod::burstable("large", json!({ "cpu": "50" })).on("full").create(&cluster.api).await
}

/// The kinds of the admission objects that the controller has registered, with those that have no owner marked.
async fn registered(cluster: &Cluster) -> Result<String> {
    let kinds = "mutatingadmissionpolicies,mutatingadmissionpolicybindings,validatingadmissionpolicies,\
                 validatingadmissionpolicybindings,mutatingwebhookconfigurations,validatingwebhookconfigurations";
    let listed = cluster.kubectl(&["get", kinds, "-l=app.kubernetes.io/managed-by=plimsoll", "-o=json"], "").await?;
    let listed: Value = serde_json::from_str(&listed)?;
    let describe = |object: &Value| {
        let is_owned = object["metadata"]["ownerReferences"][0]["name"] == "plimsoll-controller";
        format!("{}{}", object["kind"].as_str().unwrap_or_default(), if is_owned { "" } else { "!" })
    };
    Ok(Vec::from_iter(plimsoll_lab::items(&listed["items"]).map(describe)).join(" "))
}

async fn until_tainted(cluster: &Cluster, want: bool) -> Result<()> {
    until_equal("it is tainted", want, async || Ok(cluster.api.node("full").await?["spec"]["taints"].is_array())).await
}

#[tokio::test]
async fn one_apply_installs_it_beside_another_programs_crd_and_nothing_drifts() -> Result<()> {
    let cluster = Cluster::start(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    let name = "noderesourcetopologies.topology.node.k8s.io";
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let spec = json!({
        "group": "topology.node.k8s.io", "scope": "Cluster",
        "names": { "plural": "noderesourcetopologies", "kind": "NodeResourceTopology" },
        "versions": [{ "name": "v1alpha2", "served": true, "storage": true, "schema": schema }],
    });
    let metadata = json!({ "name": name, "annotations": { "api-approved.kubernetes.io": "unapproved" } });
    let foreign = cluster.api.create(CRDS, json!({ "metadata": metadata, "spec": spec })).await?;
    let manifests = render(SETTINGS).await?;
    assert!(!manifests.contains("helm.sh/hook"));
    let apply = ["apply", "--server-side", "--field-manager=gitops", "--filename=-"];
    cluster.kubectl(&apply, &manifests).await?;

    let _controller = start_controller(&cluster).await?;
    until_equal("the number of CRDs", 8, async || Ok(cluster.api.list(CRDS).await?.len())).await?;
    overcommit(&cluster).await?;
    cluster.api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
    let updated =
        async || Ok(cluster.api.get(&Kind::AGENT_CONFIG.path("fleet")).await?["status"]["updatedNodes"].take());
    until_equal("the AgentConfig has reached its nodes", 2, updated).await?;
    assert_eq!(cluster.api.get(&format!("{CRDS}/{name}")).await?["spec"], foreign["spec"]);
    // Each of these fails if the controller has changed or taken a field of the manifests.
    cluster.kubectl(&["diff", "--server-side", "--field-manager=gitops", "--filename=-"], &manifests).await?;
    cluster.kubectl(&apply, &manifests).await.map(drop)
}

#[tokio::test]
async fn deleted_at_once_it_keeps_the_amounts_of_over_full_nodes_alone() -> Result<()> {
    let cluster = cluster().await?;
    let mut controller = start_controller(&cluster).await?;
    overcommit(&cluster).await?;
    let policy = "MutatingAdmissionPolicy! MutatingAdmissionPolicyBinding!";
    let guard = "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration";
    until_equal("what is registered", format!("{policy} {guard}"), async || registered(&cluster).await).await?;
    let reported = async |node: &str| {
        let patch = json!({ "status": amounts("30/32", "120Gi/128Gi") });
        Ok(cluster.api.patch(&format!("/api/v1/nodes/{node}/status"), patch).await?["status"]["allocatable"]["cpu"]
            .take())
    };
    assert_eq!(reported("idle").await?, "60");

    controller.kill();
    cluster.kubectl(&["delete", "--filename=-"], &render(SETTINGS).await?).await?;
    until_equal("what is left", policy, async || registered(&cluster).await).await?;
    until_equal("the idle node's CPUs", "30", async || reported("idle").await).await?;
    assert_eq!(reported("full").await?, "60");
    cluster.api.force_delete_pod("large").await?;
    stdout_of(as_admin(&cluster, "release --wait")).await?;
    assert_eq!(registered(&cluster).await?, "");
    Ok(())
}

#[tokio::test]
async fn deleted_piece_by_piece_it_leaves_no_taint_and_with_no_over_full_node_nothing() -> Result<()> {
    let cluster = cluster().await?;
    let mut first = start_controller(&cluster).await?;
    overcommit(&cluster).await?;
    set_ratio(&cluster, "1.2").await?;
    until_tainted(&cluster, true).await?;
    // The Deployment goes first.
    first.terminate().await?;
    until_tainted(&cluster, false).await?;

    let mut second = start_controller(&cluster).await?;
    until_tainted(&cluster, true).await?;
    cluster.kubectl(&["delete", "service", "plimsoll-controller"], "").await?;
    until_tainted(&cluster, false).await?;
    second.until_metric("plimsoll_leader", 0.0).await?;

    cluster.apply(&render(SETTINGS).await?).await?;
    cluster.api.force_delete_pod("large").await?;
    cluster.api.until_allocatable("full", "cpu", "36").await?;
    until_equal("something has no owner", false, async || Ok(registered(&cluster).await?.contains('!'))).await?;
    let manifests = render(SETTINGS).await?;
    let delete = async || cluster.kubectl(&["delete", "--ignore-not-found", "--filename=-"], &manifests).await;
    eventually("all is deleted", delete).await?;
    second.terminate().await?;
    until_equal("what is left", "", async || registered(&cluster).await).await
}

#[tokio::test]
async fn while_a_node_is_tainted_the_permission_to_lift_that_goes_last() -> Result<()> {
    let cluster = cluster().await?;
    let mut controller = start_controller(&cluster).await?;
    overcommit(&cluster).await?;
    set_ratio(&cluster, "1.2").await?;
    until_tainted(&cluster, true).await?;
    let manifests = render(SETTINGS).await?;
    let try_to_delete = ["delete", "clusterrole", "plimsoll-controller", "--dry-run=server"];
    until_equal("it is refused", true, async || Ok(cluster.kubectl(&try_to_delete, "").await.is_err())).await?;

    let delete = async || cluster.kubectl(&["delete", "--ignore-not-found", "--filename=-"], &manifests).await;
    let refusal = delete().await.err().map(|error| error.to_string()).unwrap_or_default();
    assert_eq!(refusal.matches("needs this to lift its taints").count(), 3, "{refusal}");
    controller.terminate().await?;
    until_tainted(&cluster, false).await?;
    eventually("the rest is deleted", delete).await?;
    let policy = "MutatingAdmissionPolicy! MutatingAdmissionPolicyBinding!";
    until_equal("what is left", policy, async || registered(&cluster).await).await
}
