//! Sends reviews to a controller as an API server would, and reads how long they took it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use http::Method;
use plimsoll_lab::{Api, Cluster, http_get};
use serde_json::{Value, json};

use super::report_times;

pub(super) const GUARD_SECONDS: &str = "plimsoll_guard_review_seconds";

/// As many as an API server keeps open.
const CONNECTIONS: usize = 25;
const BETWEEN_REVIEWS: Duration = Duration::from_millis(2);

/// An AdmissionReview of a core kind, with these further fields of its request.
pub(super) fn review(kind: &str, resource: &str, mut request: Value) -> String {
    request["uid"] = json!("1");
    request["userInfo"] = json!({});
    request["kind"] = json!({ "group": "", "version": "v1", "kind": kind });
    request["resource"] = json!({ "group": "", "version": "v1", "resource": resource });
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request }).to_string()
}

/// Sends 500 a second to the webhook's `port`. Each reply must have the text `wanted`.
pub(super) async fn send(cluster: &Cluster, port: u16, path: &str, reviews: Vec<String>, wanted: &str) -> Result<()> {
    let authority =
        cluster.api.get(plimsoll_lab::GUARD_WEBHOOKS).await?["webhooks"][0]["clientConfig"]["caBundle"].take();
    let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig("limited"))?)?;
    config["clusters"][0]["cluster"] =
        json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": authority });
    std::fs::write(cluster.kubeconfig("webhook"), config.to_string())?;
    let webhook = Api::new(&cluster.kubeconfig("webhook")).await?;
    let count = reviews.len();
    let bytes = reviews.first().map_or(0, String::len);
    let start = tokio::time::Instant::now();
    let send = async |(number, review)| {
        tokio::time::sleep_until(start + BETWEEN_REVIEWS * number).await;
        let sent = Instant::now();
        let reply = webhook.send_text(Method::POST, path, review).await.ok();
        reply.filter(|reply| reply.contains(wanted)).map(|_| sent.elapsed())
    };
    let replies: Vec<_> = stream::iter((0..).zip(reviews)).map(send).buffer_unordered(CONNECTIONS).collect().await;
    let times = Vec::from_iter(replies.into_iter().flatten());
    println!("  {count} reviews of {bytes} bytes in {:.1?}: {} failed", start.elapsed(), count - times.len());
    report_times("  the round trip, with TLS and this client", times);
    Ok(())
}

/// The bound of each bucket, in seconds, and its count.
pub(super) struct Histogram(Vec<(String, f64)>);

impl Histogram {
    pub(super) async fn read(metrics_port: u16, name: &str) -> Result<Self> {
        let (_, metrics) = http_get(metrics_port, "/metrics").await?;
        let prefix = format!("{name}_bucket{{le=\"");
        let buckets = metrics.lines().filter_map(|line| line.strip_prefix(&prefix)?.split_once("\"} "));
        let bucket = |(bound, count): (&str, &str)| Ok((bound.into(), count.parse().context("no count")?));
        let buckets = buckets.map(bucket).collect::<Result<Vec<_>>>()?;
        ensure!(!buckets.is_empty(), "there is no {name}");
        Ok(Self(buckets))
    }

    pub(super) fn since(mut self, earlier: &Self) -> Self {
        self.0.iter_mut().zip(&earlier.0).for_each(|((_, count), (_, before))| *count -= before);
        self
    }

    /// The bound of the first bucket that holds 99% of all, and how many those are.
    pub(super) fn p99(&self) -> String {
        let all = self.0.last().map_or(0.0, |(_, count)| *count);
        let bound = self.0.iter().find(|(_, count)| *count >= 0.99 * all).map_or("", |(bound, _)| bound);
        format!("p99 at most {bound} s, of {all}")
    }
}
