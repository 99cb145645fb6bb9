//! A change of a large pool's ratio, against a client that only patches each node.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use http::Method;
use plimsoll_lab::{Cluster, Plimsoll, stdout_of};
use serde_json::json;

use super::controller::{Controller, start_cluster};
use super::fleet::{self, node_name, send_all};

const NODE_WRITES: &str = r#"plimsoll_node_writes_total{outcome="written"}"#;
const CONFLICTS: &str = r#"plimsoll_node_writes_total{outcome="conflict"}"#;
const NODES: usize = 2000;

pub(super) async fn run(plimsoll: Plimsoll<'_>) -> Result<()> {
    let cluster = &start_cluster(plimsoll).await?;
    let create = |index| ("/api/v1/nodes".into(), fleet::node(index).to_string());
    send_all(&cluster.api, Method::POST, 0..NODES, create).await?;
    for (enforce, ratio) in [("policy", 3), ("webhook", 4)] {
        let controller = Controller::start(plimsoll, cluster, enforce, None, NODES).await?;
        ratio_change(cluster, controller, enforce, ratio).await?;
    }
    Ok(())
}

async fn ratio_change(cluster: &Cluster, mut controller: Controller, enforce: &str, ratio: usize) -> Result<()> {
    let before = controller.metric(NODE_WRITES).await?;
    let conflicts = controller.metric(CONFLICTS).await?;
    let start = Instant::now();
    cluster.api.set_ratio("batch", &ratio.to_string()).await?;
    controller.until(NODE_WRITES, before + NODES).await?;
    let took = start.elapsed();
    controller.until_idle().await?;
    let writes = controller.metric(NODE_WRITES).await? - before + controller.metric(CONFLICTS).await? - conflicts;
    controller.process.terminate().await?;

    let kinds = "mutatingadmissionpolicies,mutatingadmissionpolicybindings,mutatingwebhookconfigurations,\
                     validatingadmissionpolicybindings";
    cluster.kubectl(&["delete", kinds, "overcommit.plimsoll.dev", "--ignore-not-found"], "").await?;
    tokio::time::sleep(Duration::from_secs(2)).await;
    let bare = patch_each_node(cluster, 110 + ratio).await?;
    println!(
        "a ratio change on {NODES} nodes with the {enforce}: {took:.1?} and {writes} writes, {:.2} times a bare client's {bare:.1?}",
        took.div_duration_f64(bare)
    );
    Ok(())
}

/// With curl, since this program is not optimized. It keeps its connections, and asks for the shortest reply.
async fn patch_each_node(cluster: &Cluster, pods: usize) -> Result<Duration> {
    let dir = cluster.sandbox.dir();
    let token = std::fs::read_to_string(cluster.token_file("admin"))?;
    let url = |index| format!("url=https://127.0.0.1:{}/api/v1/nodes/{}/status\n", cluster.port, node_name(index));
    let config = format!("header=\"Authorization: Bearer {token}\"\n{}", String::from_iter((0..NODES).map(url)));
    std::fs::write(dir.join("curl"), config)?;
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--fail",
        "--fail-early",
        "--noproxy",
        "*",
        "--parallel",
        "--parallel-max",
        "16",
        "-XPATCH",
    ]);
    curl.args([
        "-HContent-Type: application/merge-patch+json",
        "-HAccept: application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    ]);
    curl.arg("-d").arg(json!({ "status": { "allocatable": { "pods": pods.to_string() } } }).to_string());
    curl.arg("--cacert").arg(dir.join("ca.crt")).arg("--config").arg(dir.join("curl"));
    let start = Instant::now();
    stdout_of(curl).await?;
    Ok(start.elapsed())
}
