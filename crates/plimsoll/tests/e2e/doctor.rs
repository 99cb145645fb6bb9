//! What `doctor` says of the guard and of containers, and what `release` leaves.

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Pod, eventually, stdout_of, until_equal};
use serde_json::json;

use crate::support::{Daemon, add_bare_node, as_admin, assert_contains, cluster_with_crds, outcome, plimsoll};

const GUARD: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/guard.plimsoll.dev";

async fn diagnosis(cluster: &Cluster) -> Result<String> {
    Ok(outcome(as_admin(cluster, "doctor")).await?.1)
}

#[tokio::test]
async fn it_says_how_to_open_the_way_to_the_guard_and_which_containers_are_misled() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    add_bare_node(&cluster, "node-a", Some("batch")).await?;
    let labels = json!({ "metadata": { "labels": { "cloud.google.com/gke-nodepool": "a" } } });
    cluster.api.patch("/api/v1/nodes/node-a", labels).await?;
    let [listened, called] = [cluster.sandbox.port()?, cluster.sandbox.port()?];
    let mut command = plimsoll().command(&["controller", &format!("--webhook-listen=127.0.0.1:{listened}")]);
    command.arg(format!("--webhook-url=https://127.0.0.1:{called}")).env("KUBECONFIG", cluster.kubeconfig("admin"));
    let _controller = Daemon::start(&cluster, command)?;
    until_equal("the guard is registered", true, async || cluster.api.exists(GUARD).await).await?;
    let before_any_config = diagnosis(&cluster).await?;
    assert_contains(&before_any_config, "The API server cannot reach the guard");
    assert_contains(&before_any_config, "add a firewall rule for tcp:9443");

    let env = ["cpu", "memory"]
        .map(|it| json!({ "name": it, "valueFrom": { "resourceFieldRef": { "resource": format!("limits.{it}") } } }));
    let containers =
        json!([{ "name": "main", "image": "none", "env": env, "resources": { "requests": { "cpu": "3" } } }]);
    Pod::burstable("go", json!({})).with("containers", containers).on("node-a").create(&cluster.api).await?;
    assert_contains(&diagnosis(&cluster).await?, "✓ containers");
    let explained = stdout_of(as_admin(&cluster, "explain node-a -o json")).await?;
    assert_contains(&explained, r#""floor": "3""#);
    cluster.api.set_ratio("batch", "2").await?;
    let diagnosis = diagnosis(&cluster).await?;
    assert_contains(&diagnosis, "allocatable: default/go (main, limits.cpu)\n");
    assert!(!diagnosis.contains("plimsoll doctor"), "{diagnosis}");
    Ok(())
}

#[tokio::test]
async fn with_no_config_a_deleted_guard_returns_and_a_released_one_stays_away_until_that_is_undone() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut command = plimsoll().controller(&cluster, cluster.sandbox.port()?);
    command.arg("--lease-duration=2s");
    let _controller = Daemon::start(&cluster, command)?;
    let until_registered =
        async || until_equal("the guard is there", true, async || cluster.api.exists(GUARD).await).await;
    until_registered().await?;
    cluster.api.delete(GUARD).await?;
    until_registered().await?;
    stdout_of(as_admin(&cluster, "release")).await?;
    cluster.let_the_leader_work().await?;
    assert!(!cluster.api.exists(GUARD).await?);
    stdout_of(as_admin(&cluster, "release --undo")).await?;
    until_registered().await
}

#[tokio::test]
async fn release_leaves_the_finalizers_that_katalyst_has_set() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    cluster.api.register("agents", Kind::AGENT_CONFIG).await?;
    cluster.api.put(Kind::AGENT_CONFIG, "ours", json!({ "config": {} })).await?;
    let finalizers = async |name| {
        anyhow::Ok(cluster.api.get(&Kind::AGENT_CONFIG.path(name)).await?["metadata"]["finalizers"].take())
    };
    let same_name = eventually("it has a finalizer", async || {
        Some(finalizers("ours").await?).filter(|it| it.is_array()).ok_or(anyhow::anyhow!("it has none"))
    })
    .await?;
    controller.terminate().await?;
    cluster.api.put(Kind::AGENT_CONFIG, "theirs", json!({ "config": {} })).await?;
    cluster.api.patch(&Kind::AGENT_CONFIG.path("theirs"), json!({ "metadata": { "finalizers": same_name } })).await?;
    stdout_of(as_admin(&cluster, "release")).await?;
    assert_eq!([finalizers("ours").await?, finalizers("theirs").await?], [json!(null), same_name]);
    Ok(())
}
