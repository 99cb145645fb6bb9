//! The daemons under the roles that the chart gives them.

use anyhow::Result;
use plimsoll_lab::{Api, Cluster, ClusterSetup, Kind, Node, Pod, stdout_of, until_equal};
use serde_json::{Value, json};

use super::render;
use crate::support::{
    Daemon, add_bare_node, as_admin, assert_contains, cluster_with_crds, event, outcome, plimsoll, project,
};

async fn cluster_with_roles(roles: &[(&str, &str)]) -> Result<Cluster> {
    let cluster = cluster_with_crds(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    cluster.apply(&render("--namespace=default --set=installCRDs=false").await?).await?;
    cluster.api.register("agents", Kind::AGENT_CONFIG).await?;
    for (kind, name) in roles {
        let binding = format!("{kind}binding");
        let role = format!("--{kind}={name}");
        cluster.kubectl(&["create", &binding, "chart", &role, "--user=limited"], "").await?;
    }
    // The authorizer learns of bindings in order, so a later one shows that these are in force.
    cluster.grant(json!([])).await?;
    Ok(cluster)
}

async fn until_status(cluster: &Cluster, count: &str) -> Result<()> {
    let read = async || Ok(cluster.api.get(&Kind::AGENT_CONFIG.path("fleet")).await?["status"][count].take());
    until_equal(count, 1, read).await
}

fn assert_nothing_was_forbidden(cluster: &Cluster) -> Result<()> {
    assert_eq!(cluster.requests("limited")?.into_iter().filter(|request| request.code == 403).collect::<Vec<_>>(), []);
    Ok(())
}

#[tokio::test]
async fn the_agents_role_is_enough() -> Result<()> {
    let cluster = cluster_with_roles(&[("clusterrole", "plimsoll-agent")]).await?;
    let node = Node::join(&cluster, "node-a").await?;
    let mut command = plimsoll().agent(&cluster, &node);
    command.args(["--estimator=peak", "--kubeconfig"]).arg(cluster.kubeconfig("limited"));
    command.arg(format!("--kubelet-config-uri=https://127.0.0.1:{}/configz", node.config["port"]));
    let agent = Daemon::start(&cluster, command)?;
    agent.until_ready().await?;
    Pod::guaranteed("pinned", json!({ "cpu": "4", "memory": "1Gi" })).on("node-a").run(&cluster.api).await?;
    cluster.api.until_available("node-a", "cpu", &["10", "16"]).await?;
    let _controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    cluster.api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
    until_status(&cluster, "appliedNodes").await?;
    assert_nothing_was_forbidden(&cluster)
}

#[tokio::test]
async fn the_controllers_roles_are_enough_in_both_modes() -> Result<()> {
    let cluster =
        cluster_with_roles(&[("clusterrole", "plimsoll-controller"), ("role", "plimsoll-controller")]).await?;
    add_bare_node(&cluster, "node-a", Some("batch")).await?;
    for (mode, ratio, cpus, last_words) in
        [("webhook", "2", "60", "the webhook answers"), ("policy", "3", "90", "removed the unused MutatingWebhook")]
    {
        let mut command = plimsoll().controller(&cluster, cluster.sandbox.port()?);
        command.args(["--enforce", mode, "--keep-webhook-for=1s", "--kubeconfig"]).arg(cluster.kubeconfig("limited"));
        let mut controller = Daemon::start(&cluster, command)?;
        cluster.api.set_ratio("batch", ratio).await?;
        cluster.api.until_allocatable("node-a", "cpu", cpus).await?;
        event(&cluster, "batch", "Applied").await?;
        cluster.api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
        until_status(&cluster, "updatedNodes").await?;
        cluster.api.delete(&Kind::AGENT_CONFIG.path("fleet")).await?;
        let revisions =
            async || Ok(cluster.api.list("/apis/config.plimsoll.dev/v1alpha1/configrevisions").await?.len());
        until_equal("the number of revisions", 0, revisions).await?;
        until_equal("it exists", false, async || cluster.api.exists(&Kind::AGENT_CONFIG.path("fleet")).await).await?;
        controller.logs(last_words).await?;
        controller.terminate().await?;
    }
    stdout_of(as_admin(&cluster, &format!("release --kubeconfig {}", cluster.kubeconfig("limited").display()))).await?;
    assert_nothing_was_forbidden(&cluster)
}

#[tokio::test]
async fn an_agent_may_write_its_own_nodes_objects_and_no_others() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    cluster.apply(&std::fs::read_to_string(project("deploy/plimsoll.yaml"))?).await?;
    let kubectl = async |line: &str, input: &str| cluster.kubectl(&Vec::from_iter(line.split(' ')), input).await;
    let containers = json!([{ "name": "main", "image": "none" }]);
    let spec = json!({ "nodeName": "node-a", "serviceAccountName": "plimsoll-agent", "containers": containers });
    cluster
        .api
        .create("/api/v1/namespaces/plimsoll/pods", json!({ "metadata": { "name": "agent" }, "spec": spec }))
        .await?;
    let client = async |binding: &str| {
        let token = kubectl(&format!("create token plimsoll-agent -n plimsoll{binding}"), "").await?;
        let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig("limited"))?)?;
        config["users"][0]["user"]["token"] = json!(token.trim());
        std::fs::write(cluster.kubeconfig("pod"), config.to_string())?;
        Api::new(&cluster.kubeconfig("pod")).await
    };
    let unbound = client("").await?;
    let agent = client(" --bound-object-kind=Pod --bound-object-name=agent").await?;
    let verdict = |outcome: Result<Value>| match outcome.map_err(|error| format!("{error:#}")) {
        Err(error) if error.contains("only the objects of the node that its pod runs on") => "refused".into(),
        other => other.err().unwrap_or("allowed".into()),
    };
    let create = async |api: &Api, version: &str, kind: &str, node: &str, query: &str| {
        let path = format!("/apis/{version}/{}s", kind.to_lowercase().replace("topology", "topologie"));
        let object = json!({ "apiVersion": version, "kind": kind, "metadata": { "name": node }, "zones": [] });
        (verdict(api.create(&format!("{path}{query}"), object).await), format!("{path}/{node}"))
    };
    let publish = async |api, node| {
        create(api, "topology.node.k8s.io/v1alpha2", "NodeResourceTopology", node, "?dryRun=All").await.0
    };
    until_equal("the policy is in force", "refused", async || Ok(publish(&agent, "node-b").await)).await?;
    assert_eq!([publish(&agent, "node-a").await, publish(&unbound, "node-a").await], ["allowed", "refused"]);
    for (node, want) in [("node-a", "allowed"), ("node-b", "refused")] {
        let (_, report) =
            create(&cluster.api, "node.katalyst.kubewharf.io/v1alpha1", "CustomNodeResource", node, "").await;
        let (_, config) =
            create(&cluster.api, "config.katalyst.kubewharf.io/v1alpha1", "CustomNodeConfig", node, "").await;
        for path in [format!("{report}/status"), report, config] {
            let patch = json!({ "metadata": { "annotations": { "a": "b" } }, "status": { "topologyPolicy": "None" } });
            assert_eq!(verdict(agent.patch(&path, patch).await), want, "{path}");
        }
    }

    // The doctor knows what these roles are for.
    assert_contains(&outcome(as_admin(&cluster, "doctor")).await?.1, "✓ permissions");
    kubectl("delete clusterrolebinding plimsoll-agent", "").await?;
    let has_noticed = async || {
        Ok(outcome(as_admin(&cluster, "doctor"))
            .await?
            .1
            .contains("plimsoll/plimsoll-agent lacks permissions: list pods"))
    };
    until_equal("the doctor has noticed", true, has_noticed).await
}

#[tokio::test]
async fn release_works_under_the_role_of_a_controller_without_dynamic_configuration() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    cluster.apply(&render("--namespace=default --set=installCRDs=false,features.dynamicConfig=false").await?).await?;
    let bind = ["create", "clusterrolebinding", "limited", "--clusterrole=plimsoll-controller", "--user=limited"];
    cluster.kubectl(&bind, "").await?;
    let release = format!("release --kubeconfig {}", cluster.kubeconfig("limited").display());
    plimsoll_lab::eventually("it succeeds", async || stdout_of(as_admin(&cluster, &release)).await).await.map(drop)
}
