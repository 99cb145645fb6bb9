//! What each admission step adds to a write of a Node's status, and the webhook under load.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use http::Method;
use plimsoll_lab::{Api, Cluster, ClusterSetup, Plimsoll, http_get};
use serde_json::{Value, json};

use super::{fleet, report_times};

const WRITES: u32 = 500;
const REVIEWS: u32 = 10_000;
/// As many as an API server keeps open.
const CONNECTIONS: usize = 25;
const BETWEEN_REVIEWS: Duration = Duration::from_millis(2);

pub(super) async fn run(plimsoll: Plimsoll<'_>) -> Result<()> {
    let cluster = Cluster::start(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    plimsoll.install_crds(&cluster).await?;
    cluster.api.create("/api/v1/nodes", fleet::node(0)).await?;
    write_statuses(&cluster, "no admission step").await?;
    cluster.api.set_ratio("batch", "2").await?;
    for (mode, is_ready) in
        [("policy", "advertising"), ("webhook", "removed the unused MutatingAdmissionPolicyBinding")]
    {
        let [webhook, metrics] = [cluster.sandbox.port()?, cluster.sandbox.port()?];
        let mut command = plimsoll.controller(&cluster, webhook);
        command.args(["--enforce", mode, "--listen", &format!("127.0.0.1:{metrics}")]);
        let mut controller = cluster.sandbox.spawn("controller", &mut command)?;
        controller.logs(is_ready).await?;
        write_statuses(&cluster, &format!("the {mode}")).await?;
        if mode == "webhook" {
            load(&cluster, webhook, metrics).await?;
        }
        controller.terminate().await?;
    }
    Ok(())
}

/// As a kubelet does, with the physical amounts, and with something new each time so that each is stored.
async fn write_statuses(cluster: &Cluster, step: &str) -> Result<()> {
    let path = format!("/api/v1/nodes/{}/status", fleet::node_name(0));
    let mut status = fleet::node(0)["status"].take();
    let cpu = cluster.apiserver.cpu_time()?;
    let mut times = Vec::new();
    for write in 0..WRITES {
        status["images"][0]["sizeBytes"] = json!(write);
        let body = json!({ "status": status }).to_string();
        let start = Instant::now();
        cluster.api.send_text(Method::PATCH, &path, body).await?;
        times.push(start.elapsed());
    }
    report_times(&format!("a status write with {step}"), times);
    println!("  the API server's CPU for each: {:?}", (cluster.apiserver.cpu_time()? - cpu) / WRITES);
    Ok(())
}

async fn load(cluster: &Cluster, port: u16, metrics_port: u16) -> Result<()> {
    let registration = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/overcommit.plimsoll.dev";
    let authority = cluster.api.get(registration).await?["webhooks"][0]["clientConfig"]["caBundle"].take();
    let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig("limited"))?)?;
    config["clusters"][0]["cluster"] =
        json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": authority });
    std::fs::write(cluster.kubeconfig("webhook"), config.to_string())?;
    let webhook = Api::new(&cluster.kubeconfig("webhook")).await?;
    let old = cluster.api.node(&fleet::node_name(0)).await?;
    let mut new = old.clone();
    new["status"] = fleet::node(0)["status"].take();
    let review = json!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": "1", "operation": "UPDATE", "userInfo": {}, "subResource": "status", "object": new, "oldObject": old,
            "kind": { "group": "", "version": "v1", "kind": "Node" },
            "resource": { "group": "", "version": "v1", "resource": "nodes" },
        },
    })
    .to_string();

    let start = tokio::time::Instant::now();
    let send = async |number| {
        tokio::time::sleep_until(start + BETWEEN_REVIEWS * number).await;
        let sent = Instant::now();
        webhook
            .send_text(Method::POST, "/node", review.clone())
            .await
            .ok()
            .filter(|reply| reply.contains("JSONPatch"))
            .map(|_| sent.elapsed())
    };
    let replies: Vec<_> = stream::iter(0..REVIEWS).map(send).buffer_unordered(CONNECTIONS).collect().await;
    let times = Vec::from_iter(replies.into_iter().flatten());
    println!(
        "{REVIEWS} reviews of {} bytes in {:.1?}: {} failed",
        review.len(),
        start.elapsed(),
        REVIEWS as usize - times.len()
    );
    report_times("  the round trip, with TLS and this client", times);
    let (_, metrics) = http_get(metrics_port, "/metrics").await?;
    let buckets = metrics
        .lines()
        .filter_map(|line| line.strip_prefix("plimsoll_webhook_review_seconds_bucket{le=\"")?.split_once("\"} "));
    let buckets = buckets.map(|(bound, count)| Ok((bound, count.parse::<f64>()?))).collect::<Result<Vec<_>>>()?;
    let all = buckets.last().context("the webhook has no histogram")?.1;
    let (bound, _) = buckets.iter().find(|(_, count)| *count >= 0.99 * all).context("no bucket")?;
    println!("  the webhook's own time: p99 at most {bound} s");
    Ok(())
}
