//! Relief, with the real scheduler and the real ReplicaSet and disruption controllers.

mod containers;
mod replacements;
mod restraint;

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Machine, Node, Pod, find, stdout_of, until_equal};
use serde_json::{Value, json};

use crate::support::{Daemon, as_admin, assert_contains, cluster_with_crds, event, plimsoll};

const POOL: &str = "batch";
const GI: u64 = 1 << 30;

/// A pool at a fixed ratio of 2, whose nodes have 30 CPUs and 125Gi.
struct Lab {
    controller: Option<Daemon>,
    agents: Vec<Daemon>,
    nodes: Vec<Node>,
    cluster: Cluster,
}

impl Lab {
    /// It has `node-a` alone, so that the first pods all go there.
    async fn start(agent_flags: &str) -> Result<Self> {
        let mut cluster = cluster_with_crds(ClusterSetup::default()).await?;
        cluster.start_scheduler()?;
        cluster.start_controllers("deployment,replicaset,disruption")?;
        let spec = json!({
            "nodeOvercommitSelectorVal": POOL, "resourceOvercommitRatio": { "cpu": "2", "memory": "2" },
            "enableDynamicOvercommit": false,
        });
        cluster.api.put_config(POOL, spec).await?;
        let mut lab = Self { controller: None, agents: Vec::new(), nodes: Vec::new(), cluster };
        lab.start_controller(&[])?;
        lab.join("node-a", agent_flags).await?;
        Ok(lab)
    }

    fn start_controller(&mut self, flags: &[&str]) -> Result<()> {
        self.controller = None;
        let mut controller = plimsoll().controller(&self.cluster, self.cluster.sandbox.port()?);
        controller.args(flags);
        self.controller = Some(Daemon::start(&self.cluster, controller)?);
        Ok(())
    }

    async fn join(&mut self, name: &str, agent_flags: &str) -> Result<()> {
        let mut node = Node::new(&self.cluster, name, Machine::default())?.without_pinning();
        node.start(&self.cluster).await?;
        let mut agent = plimsoll().agent(&self.cluster, &node);
        agent.args(agent_flags.split(' '));
        self.agents.push(Daemon::start(&self.cluster, agent)?);
        self.nodes.push(node);
        self.cluster.api.set_pool(name, Some(POOL)).await?;
        self.cluster.api.until_allocatable(name, "cpu", "60").await
    }

    /// Runs a Deployment on `node-a`, and returns its pods' names.
    async fn deploy(&self, pod: Pod, replicas: usize) -> Result<Vec<String>> {
        pod.deploy(&self.cluster.api, replicas).await?;
        let app = pod.manifest["metadata"]["name"].as_str().unwrap_or_default();
        self.cluster.api.until_replicas_on(app, &vec!["node-a"; replicas]).await
    }

    /// The pods that the API server was asked to evict in earnest, in order.
    fn evicted(&self) -> Result<Vec<String>> {
        let requests = self.cluster.requests("controller")?.into_iter();
        Ok(requests.filter(|it| it.resource == "pods/eviction" && it.is_write()).map(|it| it.name).collect())
    }

    async fn until_hindered_by(&self, hindrance: &str) -> Result<()> {
        let explained = async || {
            let explanation = stdout_of(as_admin(&self.cluster, "explain node-a -o json")).await?;
            Ok(serde_json::from_str::<Value>(&explanation)?["overloads"][0]["hindrance"].take())
        };
        until_equal("why nothing is evicted", hindrance, explained).await
    }
}

fn asking(name: &str, gibibytes: u32) -> Pod {
    Pod::burstable(name, json!({ "cpu": "1", "memory": format!("{gibibytes}Gi") }))
}

#[tokio::test]
async fn one_pod_moves_where_one_is_enough_and_priorities_and_budgets_hold() -> Result<()> {
    let mut lab = Lab::start("--estimator=peak --sample-interval=1s").await?;
    let api = lab.cluster.api.clone();
    let classes = "/apis/scheduling.k8s.io/v1/priorityclasses";
    api.create(classes, json!({ "metadata": { "name": "high" }, "value": 1000 })).await?;
    let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
    let budget = json!({ "maxUnavailable": 0, "selector": { "matchLabels": { "app": "guarded" } } });
    api.create(budgets, json!({ "metadata": { "name": "guarded" }, "spec": budget })).await?;
    let mut opted_out = asking("opted-out", 5);
    opted_out.manifest["metadata"]["annotations"] = json!({ "karpenter.sh/do-not-disrupt": "true" });
    asking("bare", 5).run(&api).await?;
    let mut usage = vec![("bare".to_owned(), 20)];
    for (pod, gibibytes) in [
        (opted_out, 20),
        (asking("important", 5).with("priorityClassName", json!("high")), 30),
        (asking("pinned-there", 5).on("node-a"), 19),
        (asking("guarded", 5), 15),
        (asking("web", 40), 14),
        (asking("idle", 100), 5),
    ] {
        usage.push((lab.deploy(pod, 1).await?.remove(0), gibibytes));
    }
    lab.join("node-b", "--estimator=peak --sample-interval=1s").await?;
    for (pod, gibibytes) in &usage {
        lab.nodes[0].set_usage(pod, 0.1, gibibytes * GI).await?;
    }

    api.until_replicas_on("web", &["node-b"]).await?;
    let web = &usage[5].0;
    let said = event(&lab.cluster, web, "EvictedForOverload").await?;
    for part in ["used 14Gi of memory on a request of 40Gi", "reserved on node-b", "123Gi of 125Gi in use (98%)"] {
        assert_contains(&said, part);
    }
    assert_eq!(event(&lab.cluster, "web", "EvictedForOverload").await?, said);
    assert_contains(&event(&lab.cluster, "node-a", "Overloaded").await?, "most of all by default/important-");
    event(&lab.cluster, "node-a", "OverloadEnded").await?;
    lab.cluster.let_the_leader_work().await?;
    assert_eq!(lab.evicted()?, [web.as_str()]);
    assert_contains(&stdout_of(as_admin(&lab.cluster, "explain node-a")).await?, web);

    // A node that leaves its pool keeps only its evictions, and those only while a config is there to count them.
    api.delete(&format!("{}/idle", plimsoll_lab::DEPLOYMENTS)).await?;
    api.set_pool("node-a", None).await?;
    let marks = async || {
        let annotations = api.node("node-a").await?["metadata"]["annotations"].take();
        let keys = annotations.as_object().into_iter().flat_map(|annotations| annotations.keys());
        Ok(Vec::from_iter(keys.filter(|key| key.contains("plimsoll")).cloned()).join(" "))
    };
    until_equal("Plimsoll's annotations on the node", plimsoll_api::relief::RECORD, &marks).await?;
    api.delete_config(POOL).await?;
    until_equal("Plimsoll's annotations on the node", "", &marks).await
}

#[tokio::test]
async fn an_overload_of_cpu_is_shown_everywhere_and_relieved_only_on_request() -> Result<()> {
    let mut lab = Lab::start("--warm-up=10s").await?;
    let api = lab.cluster.api.clone();
    let pods = lab.deploy(Pod::burstable("web", json!({ "cpu": "12" })), 3).await?;
    lab.join("node-b", "--warm-up=10s").await?;
    for (pod, cores) in pods.iter().zip([16.0, 10.0, 8.0]) {
        lab.nodes[0].set_usage(pod, cores, GI).await?;
    }
    assert_contains(&event(&lab.cluster, "node-a", "ReliefBlocked").await?, "since relief is Memory");
    let busiest = format!("default/{}", pods[0]);
    let status = stdout_of(as_admin(&lab.cluster, "status")).await?;
    assert_contains(&status, "node-a is overloaded in cpu since 20");
    assert_contains(&status, &format!("most of all by {busiest}"));
    let names_it = async || {
        let condition = find(&api.config(POOL).await?["status"]["conditions"], "type", "Overloaded").to_string();
        Ok(condition.contains("node-a in cpu since") && condition.contains(&busiest))
    };
    until_equal("the pool's condition names the node and the pod", true, names_it).await?;
    let controller = lab.controller.as_ref().expect("it runs");
    let of_node = r#"pool="batch",node="node-a",resource="cpu""#;
    controller.until_metric(&format!(r#"plimsoll_relief_blocked{{{of_node},reason="not_covered"}}"#), 1.0).await?;
    assert!(controller.metric(&format!(r#"plimsoll_relief_pod_usage{{{of_node},name="{busiest}"}}"#)).await? > 1.0);

    // Without quotes, YAML reads Off as false.
    let file = lab.cluster.sandbox.dir().join("config.yaml");
    for (relief, want) in [("Off", "since relief is Off".into()), ("All", format!("Relief would evict {busiest} now"))]
    {
        let manifest = format!(
            "apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1\nkind: NodeOvercommitConfig\nmetadata: {{name: {POOL}}}\n\
             spec:\n  nodeOvercommitSelectorVal: {POOL}\n  resourceOvercommitRatio: {{cpu: \"2\"}}\n  relief: {relief}\n"
        );
        std::fs::write(&file, &manifest)?;
        let plan = async || {
            Ok(stdout_of(as_admin(&lab.cluster, &format!("plan -f {}", file.display()))).await?.contains(&want))
        };
        until_equal(&format!("the plan says {want}"), true, plan).await?;
        assert_eq!(lab.evicted()?, [""; 0]);
        lab.cluster.apply(&manifest).await?;
    }
    api.until_replicas_on("web", &["node-a", "node-a", "node-b"]).await?;
    controller.until_no_series("plimsoll_relief_pod_usage{").await?;
    assert_eq!(controller.metric(r#"plimsoll_relief_evictions_total{pool="batch",resource="cpu"}"#).await?, 1.0);
    assert!(api.put_config(POOL, json!({ "relief": "memory" })).await.is_err());
    Ok(())
}
