//! What each admission step adds to a write of a Node's status, and the webhook under load.

use std::time::Duration;

use anyhow::Result;
use http::Method;
use plimsoll_core::overcommit::POOL_LABEL;
use plimsoll_lab::{Cluster, ClusterSetup, Plimsoll};
use serde_json::json;

use super::fleet;
use super::reviews::{self, Histogram};

const POOLED: usize = 0;
const OUTSIDER: usize = 1;
const WRITES: u32 = 1000;
const REVIEWS: usize = 10_000;

pub(super) async fn run(plimsoll: Plimsoll<'_>) -> Result<()> {
    let cluster = Cluster::start(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    plimsoll.install_crds(&cluster).await?;
    let mut outsider = fleet::node(OUTSIDER);
    outsider["metadata"]["labels"][POOL_LABEL] = json!("");
    for node in [fleet::node(POOLED), outsider] {
        cluster.api.create("/api/v1/nodes", node).await?;
    }
    // The first round warms the API server up.
    heartbeats(&cluster, POOLED).await?;
    let plain = heartbeats(&cluster, POOLED).await?;
    println!("the API server's CPU for a routine status patch with no Plimsoll: {plain:.1?}");
    cluster.api.set_ratio("batch", "2").await?;
    for (mode, is_ready) in
        [("policy", "advertising"), ("webhook", "removed the unused MutatingAdmissionPolicyBinding")]
    {
        let [webhook, metrics] = [cluster.sandbox.port()?, cluster.sandbox.port()?];
        let mut command = plimsoll.controller(&cluster, webhook);
        command.args(["--enforce", mode, "--listen", &format!("127.0.0.1:{metrics}")]);
        let mut controller = cluster.sandbox.spawn("controller", &mut command)?;
        controller.logs(is_ready).await?;
        for (node, which) in [(POOLED, "a pooled node"), (OUTSIDER, "a node in no pool")] {
            let cpu = heartbeats(&cluster, node).await?;
            println!("  with the {mode}, {which}: {cpu:.1?}, {:.2} times that", cpu.div_duration_f64(plain));
        }
        if mode == "webhook" {
            load(&cluster, webhook, metrics).await?;
        }
        controller.terminate().await?;
    }
    Ok(())
}

/// Sends what a kubelet does whose amounts are not the stored ones, and returns the API server's CPU for each. With no
/// Plimsoll only the first is stored, so the comparison is with the cheapest write that there is.
async fn heartbeats(cluster: &Cluster, node: usize) -> Result<Duration> {
    let path = format!("/api/v1/nodes/{}/status", fleet::node_name(node));
    let mut status = fleet::node(node)["status"].take();
    let stored = cluster.api.node(&fleet::node_name(node)).await?;
    // A pooled node's stored heartbeat stays behind the kubelet's.
    let is_held_back = stored["status"]["allocatable"] != status["allocatable"];
    for condition in status["conditions"].as_array_mut().into_iter().flatten() {
        condition["lastHeartbeatTime"] =
            json!(if is_held_back { "2026-01-01T00:00:20Z" } else { "2026-01-01T00:00:10Z" });
    }
    let body =
        json!({ "status": { "allocatable": status["allocatable"], "conditions": status["conditions"] } }).to_string();
    let before = cluster.apiserver.cpu_time()?;
    for _ in 0..WRITES {
        cluster.api.send_text(Method::PATCH, &path, body.clone()).await?;
    }
    Ok((cluster.apiserver.cpu_time()? - before) / WRITES)
}

async fn load(cluster: &Cluster, port: u16, metrics_port: u16) -> Result<()> {
    let old = cluster.api.node(&fleet::node_name(0)).await?;
    let mut new = old.clone();
    new["status"] = fleet::node(0)["status"].take();
    let request = json!({ "operation": "UPDATE", "subResource": "status", "object": new, "oldObject": old });
    reviews::send(cluster, port, "/node", vec![reviews::review("Node", "nodes", request); REVIEWS], "JSONPatch")
        .await?;
    let times = Histogram::read(metrics_port, "plimsoll_webhook_review_seconds").await?;
    println!("  the webhook's own time: {}", times.p99());
    Ok(())
}
