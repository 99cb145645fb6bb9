//! Bursts of pinned pods under each way of scheduling them.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use futures::future::try_join_all;
use plimsoll_lab::{Api, Cluster, ClusterSetup, Node, Plimsoll, Pod};
use serde_json::{Value, json};

use super::report_times;

const PODS: &str = "/api/v1/namespaces/default/pods";
const NODES: [&str; 4] = ["node-a", "node-b", "node-c", "node-d"];
const WITNESS: &str = "witness";
const BURSTS: u64 = 4;
const PODS_PER_BURST: usize = 16;
/// A burst is over when no pod has been bound for longer than the scheduler's longest backoff.
const QUIET: Duration = Duration::from_secs(11);

#[derive(Clone, Copy, Debug)]
enum Way<'a> {
    Stock,
    Guard,
    Extender,
    /// The scheduler of scheduler-plugins, with NodeResourceTopologyMatch.
    Upstream(&'a Path),
}

pub(super) async fn run(plimsoll: Plimsoll<'_>, upstream: Option<&Path>) -> Result<()> {
    for way in [Way::Stock, Way::Guard, Way::Extender].into_iter().chain(upstream.map(Way::Upstream)) {
        measure(plimsoll, way).await.with_context(|| format!("{way:?}"))?;
    }
    Ok(())
}

async fn measure(plimsoll: Plimsoll<'_>, way: Way<'_>) -> Result<()> {
    let mut cluster = Cluster::start(ClusterSetup::default()).await?;
    plimsoll.install_crds(&cluster).await?;
    let api = cluster.api.clone();
    let port = cluster.sandbox.port()?;
    let is_guarded = matches!(way, Way::Guard | Way::Extender);
    let _controller = is_guarded
        .then(|| cluster.sandbox.spawn("controller", &mut plimsoll.controller(&cluster, port)))
        .transpose()?;
    let mut nodes = Vec::new();
    for name in NODES {
        let node = Node::join(&cluster, name).await?;
        nodes.push((plimsoll.start_agent(&cluster, &node)?, node));
        if is_guarded {
            api.until_guarded(name).await?;
        }
    }
    match way {
        Way::Stock | Way::Guard => cluster.start_scheduler()?,
        Way::Extender => cluster.start_scheduler_with(None, cluster.extender_config(port).await?)?,
        Way::Upstream(program) => cluster.start_scheduler_with(Some(program), upstream_config())?,
    }
    Pod::burstable(WITNESS, json!({})).run(&api).await?;

    let mut times = Vec::new();
    let mut failed = 0;
    for seed in 0..BURSTS {
        for name in NODES {
            api.until_available(name, "cpu", &["14", "16"]).await?;
        }
        let bound_after = send_burst(&api, seed).await?;
        let mut names = Vec::new();
        for pod in api.pods().await?.iter().filter(|pod| pod["metadata"]["name"] != WITNESS) {
            let name = pod["metadata"]["name"].as_str().context("a pod has no name")?;
            failed += usize::from(pod["status"]["phase"] == "Failed");
            times.extend(bound_after.get(name).filter(|_| pod["status"]["phase"] == "Running"));
            names.push(name.to_owned());
        }
        try_join_all(names.iter().map(|name| api.delete_pod(name))).await?;
    }
    let all = BURSTS as usize * PODS_PER_BURST;
    println!("{way:?}: of {all} pods {} run, {failed} failed and {} wait", times.len(), all - times.len() - failed);
    report_times("  from the burst to the binding of a pod that runs", times);
    Ok(())
}

/// The pods ask for 112 of the 120 CPUs on average. Returns how long each took to be bound.
async fn send_burst(api: &Api, seed: u64) -> Result<BTreeMap<String, Duration>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let pods =
        Vec::from_iter((0..PODS_PER_BURST).map(|index| Pod::pinned(&format!("pod-{index}"), random.u32(2..=12))));
    let mut changes = api.watch(PODS, &api.get(PODS).await?);
    // The clock starts once the watch is open.
    api.patch(&format!("{PODS}/{WITNESS}"), json!({ "metadata": { "labels": { "burst": seed.to_string() } } })).await?;
    changes.try_next().await?;
    let start = Instant::now();
    let observe = async {
        let mut bound_after = BTreeMap::new();
        let mut deadline = start + QUIET;
        while let Ok(change) = tokio::time::timeout_at(deadline.into(), changes.try_next()).await {
            let pod = change?.context("the watch ended")?;
            if let Some(name) = pod["metadata"]["name"].as_str().filter(|_| pod["spec"]["nodeName"].is_string()) {
                let after = *bound_after.entry(name.to_owned()).or_insert(start.elapsed());
                deadline = deadline.max(start + after + QUIET);
            }
        }
        Ok(bound_after)
    };
    Ok(tokio::try_join!(observe, try_join_all(pods.iter().map(|pod| pod.create(api))))?.0)
}

/// With the cache that counts the pods in flight, and the score that packs.
fn upstream_config() -> Value {
    let name = "NodeResourceTopologyMatch";
    let arguments = json!({ "cacheResyncPeriodSeconds": 1, "scoringStrategy": { "type": "MostAllocated" } });
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
        "profiles": [{
            "schedulerName": "default-scheduler",
            "plugins": { "multiPoint": { "enabled": [{ "name": name }] } },
            "pluginConfig": [{ "name": name, "args": arguments }],
        }],
    })
}
