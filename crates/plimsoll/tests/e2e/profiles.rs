//! Workloads' profiles, and the controller's estimates from them. With a warm-up of a second, an hour takes twelve.

use anyhow::{Context, Result, ensure};
use plimsoll_core::Quantity;
use plimsoll_lab::{Cluster, ClusterSetup, DEPLOYMENTS, Machine, Node, Pod, eventually, stdout_of, until_equal};
use serde_json::{Value, json};

use crate::support::{Daemon, as_admin, assert_contains, cluster_with_crds, outcome, plimsoll};

const NODE: &str = "node-a";
const GI: u64 = 1 << 30;

/// A node of 30 CPUs under a ceiling of 4.
struct Lab {
    controller: Option<Daemon>,
    agent: Option<Daemon>,
    node: Node,
    cluster: Cluster,
}

impl Lab {
    async fn start() -> Result<Self> {
        let mut cluster = cluster_with_crds(ClusterSetup::default()).await?;
        cluster.start_scheduler()?;
        cluster.start_controllers("deployment,replicaset,disruption,garbagecollector")?;
        let mut node = Node::new(&cluster, NODE, Machine::default())?.without_pinning();
        node.start(&cluster).await?;
        cluster.api.set_pool(NODE, Some("batch")).await?;
        let spec =
            json!({ "nodeOvercommitSelectorVal": "batch", "resourceOvercommitRatio": { "cpu": "4", "memory": "4" } });
        cluster.api.put_config("batch", spec).await?;
        let mut lab = Self { controller: None, agent: None, node, cluster };
        lab.start_controller()?;
        lab.start_agent("1s")?;
        Ok(lab)
    }

    fn start_controller(&mut self) -> Result<()> {
        self.controller = None;
        let controller = plimsoll().controller(&self.cluster, self.cluster.sandbox.port()?);
        self.controller = Some(Daemon::start(&self.cluster, controller)?);
        Ok(())
    }

    fn start_agent(&mut self, warm_up: &str) -> Result<()> {
        self.agent = None;
        let mut agent = plimsoll().agent(&self.cluster, &self.node);
        agent.args(["--estimator=peak", "--warm-up", warm_up]);
        self.agent = Some(Daemon::start(&self.cluster, agent)?);
        Ok(())
    }

    async fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(&stdout_of(as_admin(&self.cluster, &format!("{line} -o json"))).await?)?)
    }

    async fn allocatable(&self, resource: &str) -> Result<f64> {
        number(&self.cluster.api.node(NODE).await?["status"]["allocatable"][resource])
    }

    async fn until_allocatable(&self, resource: &str, is_wanted: impl Fn(f64) -> bool) -> Result<f64> {
        eventually(&format!("the allocatable {resource}"), async || {
            let amount = self.allocatable(resource).await?;
            ensure!(is_wanted(amount), "it is {amount}");
            Ok(amount)
        })
        .await
    }
}

fn number(quantity: &Value) -> Result<f64> {
    Ok(quantity.as_str().context("no quantity")?.parse::<Quantity>()?.approximate())
}

#[tokio::test]
async fn a_rolling_update_leaves_a_full_node_as_it_was_and_a_new_leader_predicts_the_same() -> Result<()> {
    let mut lab = Lab::start().await?;
    let api = lab.cluster.api.clone();
    lab.node.set_usage_of_all(0.05, GI / 16);
    // At the careful reserve, there is no room for a fifteenth.
    Pod::burstable("web", json!({ "cpu": "4" })).deploy(&api, 14).await?;
    let first = api.until_replicas_on("web", &[NODE; 14]).await?;
    let profile = eventually("the profile", async || lab.json("profile deployment/web").await).await?;
    assert_eq!(profile["memory"]["peak"], "64Mi");

    // From now on a stranger would count at its request for as long as the test runs.
    lab.start_agent("5m")?;
    let is_settled =
        async || Ok(lab.json("explain node-a").await?["evidence"]["cpu"]["workloads"][0]["hasProfile"].take());
    until_equal("the profile counts", true, is_settled).await?;
    lab.cluster.let_the_leader_work().await?;
    let before = api.node(NODE).await?;
    let size = lab.allocatable("cpu").await?;
    assert!((56.0..60.5).contains(&size), "{size}");
    let image = json!([{ "name": "main", "image": "stub:2", "resources": { "requests": { "cpu": "4" } } }]);
    let strategy = json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 3 } });
    let update = json!({ "spec": { "strategy": strategy, "template": { "spec": { "containers": image } } } });
    api.patch(&format!("{DEPLOYMENTS}/web"), update).await?;
    let is_done = async || Ok(api.replicas("web").await?.iter().filter(|(name, _)| !first.contains(name)).count());
    until_equal("the new pods that run", 14, is_done).await?;
    for amount in api.cpu_history(&before).await? {
        assert!((number(&json!(amount))? - size).abs() <= 1.5, "{amount} after {size}");
    }

    let explained = stdout_of(as_admin(&lab.cluster, "explain node-a")).await?;
    assert_contains(&explained, "default/Deployment/web    14");
    assert_contains(&explained, ":00 UTC and a reserve of");
    let before = api.node(NODE).await?;
    lab.start_controller()?;
    lab.controller.as_ref().context("no controller")?.until_metric("plimsoll_estimate_profiles", 1.0).await?;
    lab.cluster.let_the_leader_work().await?;
    assert_eq!(api.cpu_history(&before).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_spike_leaves_with_its_pods_and_a_budget_that_refuses_makes_the_reserve_careful() -> Result<()> {
    let lab = Lab::start().await?;
    let api = &lab.cluster.api;
    let asking = |name| Pod::burstable(name, json!({ "memory": "20Gi" }));
    lab.node.set_usage_of_all(0.05, 19 * GI);
    asking("spiky").deploy(api, 6).await?;
    api.until_replicas_on("spiky", &[NODE; 6]).await?;
    let peak = async || number(&lab.json("explain node-a").await?["memory"]["usage"]["peak"]);
    until_equal("the spike shows", true, async || Ok(peak().await? > 114.0 * GI as f64)).await?;
    api.delete(&format!("{DEPLOYMENTS}/spiky")).await?;
    until_equal("the pods that are left", 0, async || Ok(api.pods().await?.len())).await?;

    lab.node.set_usage_of_all(0.05, 2 * GI);
    asking("calm").deploy(api, 6).await?;
    lab.until_allocatable("memory", |bytes| bytes > 160.0 * GI as f64).await?;
    let has_relief = async || Ok(lab.json("explain node-a").await?["evidence"]["memory"]["hasRelief"].take());
    until_equal("relief counts", true, has_relief).await?;
    let budget = json!({ "maxUnavailable": 0, "selector": { "matchLabels": { "app": "calm" } } });
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    api.create(budgets, json!({ "metadata": { "name": "calm" }, "spec": budget })).await?;
    until_equal("relief counts", false, has_relief).await?;

    assert_contains(&stdout_of(as_admin(&lab.cluster, "profile")).await?, "default/Deployment/calm");
    assert_contains(&stdout_of(as_admin(&lab.cluster, "profile calm")).await?, "Relief is not counted on");
    let (code, said) = outcome(as_admin(&lab.cluster, "profile calm -n elsewhere")).await?;
    assert!(code == 1 && said.contains("has no profile in the namespace elsewhere"), "{said}");
    Ok(())
}
