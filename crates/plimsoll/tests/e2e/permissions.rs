//! The daemons under the roles that the manual gives them.

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Node, Pod};
use serde_json::json;

use crate::support::{Daemon, add_bare_node, cluster_with_crds, event, plimsoll};

async fn cluster_with_documented_roles(roles: &[(&str, &str)]) -> Result<Cluster> {
    let cluster = cluster_with_crds(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/permissions.md"))?;
    for block in page.split("```").filter_map(|part| part.strip_prefix("yaml")) {
        cluster.apply(block).await?;
    }
    for (kind, name) in roles {
        cluster
            .kubectl(&["create", &format!("{kind}binding"), name, &format!("--{kind}={name}"), "--user=limited"], "")
            .await?;
    }
    Ok(cluster)
}

async fn until_status(cluster: &Cluster, count: &str) -> Result<()> {
    let read = async || Ok(cluster.api.get(&Kind::AGENT_CONFIG.path("fleet")).await?["status"][count].take());
    plimsoll_lab::until_equal(count, 1, read).await
}

fn assert_nothing_was_forbidden(cluster: &Cluster) -> Result<()> {
    assert_eq!(cluster.requests("limited")?.into_iter().filter(|request| request.code == 403).collect::<Vec<_>>(), []);
    Ok(())
}

#[tokio::test]
async fn the_agents_role_is_enough() -> Result<()> {
    let cluster = cluster_with_documented_roles(&[("clusterrole", "plimsoll-agent")]).await?;
    let node = Node::join(&cluster, "node-a").await?;
    let mut command = plimsoll().agent(&cluster, &node);
    command.args(["--estimator=peak", "--kubeconfig"]).arg(cluster.kubeconfig("limited"));
    command.arg(format!("--kubelet-config-uri=https://127.0.0.1:{}/configz", node.config["port"]));
    let agent = Daemon::start(&cluster, command)?;
    agent.until_ready().await?;
    Pod::guaranteed("pinned", json!({ "cpu": "4", "memory": "1Gi" })).on("node-a").run(&cluster.api).await?;
    cluster.api.until_available("node-a", "cpu", &["10", "16"]).await?;
    let _controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    cluster.api.register("agents", Kind::AGENT_CONFIG).await?;
    cluster.api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
    until_status(&cluster, "appliedNodes").await?;
    assert_nothing_was_forbidden(&cluster)
}

#[tokio::test]
async fn the_controllers_roles_are_enough_in_both_modes() -> Result<()> {
    let cluster =
        cluster_with_documented_roles(&[("clusterrole", "plimsoll-controller"), ("role", "plimsoll-controller")])
            .await?;
    add_bare_node(&cluster, "node-a", Some("batch")).await?;
    for (mode, ratio, cpus, last_words) in
        [("webhook", "2", "60", "the webhook answers"), ("policy", "3", "90", "removed the unused MutatingWebhook")]
    {
        let mut command = plimsoll().controller(&cluster, cluster.sandbox.port()?);
        command.args(["--enforce", mode, "--kubeconfig"]).arg(cluster.kubeconfig("limited"));
        let mut controller = Daemon::start(&cluster, command)?;
        cluster.api.set_ratio("batch", ratio).await?;
        cluster.api.until_allocatable("node-a", "cpu", cpus).await?;
        event(&cluster, "batch", "Applied").await?;
        cluster.api.register("agents", Kind::AGENT_CONFIG).await?;
        cluster.api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
        until_status(&cluster, "updatedNodes").await?;
        cluster.api.delete(&Kind::AGENT_CONFIG.path("fleet")).await?;
        let revisions =
            async || Ok(cluster.api.list("/apis/config.plimsoll.dev/v1alpha1/configrevisions").await?.len());
        plimsoll_lab::until_equal("the number of revisions", 0, revisions).await?;
        controller.logs(last_words).await?;
        controller.terminate().await?;
    }
    assert_nothing_was_forbidden(&cluster)
}
