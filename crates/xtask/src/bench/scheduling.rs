//! What the guard adds to the real scheduler's time for many pods.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http::Method;
use plimsoll_lab::{Cluster, ClusterSetup, Plimsoll, Process, metric, until_equal};
use serde_json::json;

use super::fleet::{self, send_all};
use super::reviews::{GUARD_SECONDS, Histogram};

const NODES: usize = 200;
const PODS: usize = 3000;

pub(super) async fn run(plimsoll: Plimsoll<'_>) -> Result<()> {
    let plain = measure(None).await?;
    let guarded = measure(Some(plimsoll)).await?;
    let ratio = guarded.div_duration_f64(plain);
    println!(
        "{PODS} pods are bound on {NODES} nodes in {guarded:.1?}, {ratio:.2} times the {plain:.1?} with no Plimsoll"
    );
    Ok(())
}

/// From the first binding to the last. The pods are all there before the scheduler starts.
async fn measure(plimsoll: Option<Plimsoll<'_>>) -> Result<Duration> {
    let mut cluster = Cluster::start(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    let api = &cluster.api.clone();
    send_all(api, Method::POST, 0..NODES, |index| ("/api/v1/nodes".into(), fleet::node(index).to_string())).await?;
    let port = cluster.sandbox.port()?;
    let mut controller = None;
    if let Some(plimsoll) = plimsoll {
        plimsoll.install_crds(&cluster).await?;
        api.set_ratio("batch", "2").await?;
        let mut command = plimsoll.controller(&cluster, cluster.sandbox.port()?);
        command.args(["--kube-api-qps=100000", "--lease-duration=30s", &format!("--listen=127.0.0.1:{port}")]);
        controller = Some(cluster.sandbox.spawn("controller", &mut command)?);
        let applied = async || metric(port, r#"plimsoll_overcommit_nodes{config="batch",state="applied"}"#).await;
        until_equal("the nodes that have grown", NODES as f64, applied).await?;
    }
    send_all(api, Method::POST, 0..PODS, |index| (fleet::PODS.into(), fleet::unbound_pod(index).to_string())).await?;
    let connection = json!({ "qps": 100_000, "burst": 100_000 });
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "clientConnection": connection,
    });
    cluster.start_scheduler_with(None, config)?;
    let until_any = async |selector: &str, want: bool| {
        let give_up = Instant::now() + Duration::from_secs(300);
        while api.list(&format!("{}?limit=1&fieldSelector={selector}", fleet::PODS)).await?.is_empty() == want {
            ensure!(Instant::now() < give_up, "the pods are not bound");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(Instant::now())
    };
    let first = until_any("spec.nodeName!=", true).await?;
    let cpu = || {
        anyhow::Ok([cluster.apiserver.cpu_time()?, controller.as_ref().map_or(Ok(Duration::ZERO), Process::cpu_time)?])
    };
    let at_first = cpu()?;
    let last = until_any("spec.nodeName=", false).await?;
    let at_last = cpu()?;
    println!("CPU: {:.1?} for the API server, {:.1?} for Plimsoll", at_last[0] - at_first[0], at_last[1] - at_first[1]);
    if controller.is_some() {
        for outcome in ["allowed", "unjudged", "refused"] {
            let series = format!("plimsoll_guard_reviews_total{{outcome=\"{outcome}\"}}");
            println!("the guard's reviews that ended as {outcome}: {}", metric(port, &series).await?);
        }
        println!("their own time: {}", Histogram::read(port, GUARD_SECONDS).await?.p99());
    }
    Ok(last - first)
}
