//! How long an overload of memory lasts before a pod is evicted, at the default settings.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use plimsoll_lab::{Cluster, ClusterSetup, Machine, Node, Plimsoll, Pod, metric, until_equal};
use serde_json::json;

use super::{report_times, until_seen};

const PODS: &str = "/api/v1/namespaces/default/pods";
const NODES: [&str; 4] = ["node-a", "node-b", "node-c", "node-d"];
const ROUNDS: u32 = 2;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn run(plimsoll: Plimsoll<'_>) -> Result<()> {
    let mut cluster = Cluster::start(ClusterSetup::default()).await?;
    plimsoll.install_crds(&cluster).await?;
    cluster.start_scheduler()?;
    cluster.start_controllers("deployment,replicaset")?;
    let _controller =
        cluster.sandbox.spawn("controller", &mut plimsoll.controller(&cluster, cluster.sandbox.port()?))?;
    let times =
        try_join_all(NODES.into_iter().zip(0..).map(|(name, rank)| overload(plimsoll, &cluster, name, rank))).await?;
    report_times("from an overload of memory to the eviction", times.concat());
    Ok(())
}

/// An idle node fills at once. Each trial starts at another point between two samples, the first right after one.
async fn overload(plimsoll: Plimsoll<'_>, cluster: &Cluster, name: &str, rank: u32) -> Result<Vec<Duration>> {
    let api = &cluster.api;
    let mut node = Node::new(cluster, name, Machine::default())?.without_pinning();
    node.start(cluster).await?;
    let port = cluster.sandbox.port()?;
    let mut agent = plimsoll.agent(cluster, &node);
    let _agent =
        cluster.sandbox.spawn("agent", agent.args(["--estimator=peak", &format!("--listen=127.0.0.1:{port}")]))?;
    let spec = json!({
        "nodeOvercommitSelectorVal": name, "resourceOvercommitRatio": { "memory": "2" }, "enableDynamicOvercommit": false,
    });
    api.put_config(name, spec).await?;
    api.set_pool(name, Some(name)).await?;
    let mut pods = Vec::new();
    for round in 0..=ROUNDS {
        let app = format!("{name}-{round}");
        let on_the_node = json!({ "katalyst.kubewharf.io/overcommit_node_pool": name });
        Pod::burstable(&app, json!({ "memory": "70Gi" })).with("nodeSelector", on_the_node).deploy(api, 1).await?;
        pods.extend(api.until_replicas_on(&app, &[name]).await?);
    }

    let mut times = Vec::new();
    for (pod, round) in pods.iter().zip(0..ROUNDS) {
        node.set_usage(pod, 0.1, 1 << 30).await?;
        let used = async || metric(port, r#"plimsoll_estimate_used{resource="memory"}"#).await;
        until_equal("the memory in the last sample", f64::from(1 << 30), used).await?;
        tokio::time::sleep(SAMPLE_INTERVAL * (round * 4 + rank) / (ROUNDS * 4)).await;
        let mut changes = api.watch(PODS, &api.get(PODS).await?);
        node.set_usage(pod, 0.1, 124 << 30).await?;
        let started = Instant::now();
        until_seen(&mut changes, |it| {
            it["metadata"]["name"] == **pod && it["metadata"]["deletionTimestamp"].is_string()
        })
        .await?;
        times.push(started.elapsed());
    }
    Ok(times)
}
