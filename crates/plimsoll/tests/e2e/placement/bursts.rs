//! Many pinned pods at once, through a real scheduler.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use plimsoll_lab::{Pod, eventually, find, until_equal};
use serde_json::json;

use super::{Lab, NODES, POOL, facts};
use crate::support::{assert_contains, event};

#[tokio::test]
async fn a_burst_through_the_stock_scheduler_fails_no_pod_and_leaves_no_room_unused() -> Result<()> {
    let mut lab = Lab::start(3, &[]).await?;
    lab.cluster.start_scheduler()?;
    send_bursts(&lab).await
}

#[tokio::test]
async fn nor_does_one_through_the_extender() -> Result<()> {
    let mut lab = Lab::start(3, &[]).await?;
    lab.start_scheduler_with_extender().await?;
    send_bursts(&lab).await
}

/// More than there is room for. Half of those that run then leave, and others take their place.
async fn send_bursts(lab: &Lab) -> Result<()> {
    let sizes = [10, 6, 9, 4, 12, 8, 7, 5, 10, 3, 9, 6, 11, 8, 2, 7];
    let pods =
        Vec::from_iter(sizes.into_iter().enumerate().map(|(index, cpus)| Pod::pinned(&format!("pod-{index}"), cpus)));
    try_join_all(pods.iter().map(|pod| pod.create(&lab.api))).await?;
    until_no_room_is_unused(lab).await?;
    assert!(!lab.pods_in("Pending").await?.is_empty());
    let running = lab.pods_in("Running").await?;
    try_join_all(
        running.iter().step_by(2).filter_map(|pod| pod["metadata"]["name"].as_str()).map(|pod| lab.api.delete_pod(pod)),
    )
    .await?;
    until_no_room_is_unused(lab).await
}

async fn until_no_room_is_unused(lab: &Lab) -> Result<()> {
    eventually("each pod runs, or is larger than what any zone has left", async || {
        let mut most_free = 0;
        for node in &NODES[..lab.nodes.len()] {
            most_free =
                facts(&lab.api, node).await?.state.zones.iter().map(|zone| zone.free_cpus()).fold(most_free, u32::max);
        }
        for pod in lab.pods_in("Pending").await? {
            let cpus: u32 =
                pod["spec"]["containers"][0]["resources"]["limits"]["cpu"].as_str().context("no CPUs")?.parse()?;
            ensure!(
                pod["spec"]["nodeName"].is_null() && cpus > most_free,
                "{} waits: {}",
                pod["metadata"]["name"],
                pod["status"]
            );
        }
        Ok(())
    })
    .await?;
    lab.assert_none_failed().await
}

#[tokio::test]
async fn one_replica_too_many_waits_and_does_not_go_on_preempting() -> Result<()> {
    let mut lab = Lab::start(2, &[]).await?;
    lab.cluster.start_scheduler()?;
    ask_for_one_replica_too_many(lab).await
}

#[tokio::test]
async fn nor_does_it_under_the_extender() -> Result<()> {
    let mut lab = Lab::start(2, &[]).await?;
    lab.start_scheduler_with_extender().await?;
    ask_for_one_replica_too_many(lab).await
}

async fn ask_for_one_replica_too_many(mut lab: Lab) -> Result<()> {
    lab.cluster.start_controllers("replicaset")?;
    lab.api.set_ratio(POOL, "2").await?;
    for node in &NODES[..2] {
        lab.api.set_pool(node, Some(POOL)).await?;
        lab.api.until_allocatable(node, "cpu", "60").await?;
    }
    lab.api
        .create("/apis/scheduling.k8s.io/v1/priorityclasses", json!({ "metadata": { "name": "high" }, "value": 1000 }))
        .await?;
    let replicate = async |name: &str, pod: Pod, replicas: usize| {
        let template = json!({ "metadata": { "labels": { "app": name } }, "spec": pod.with("restartPolicy", json!("Always")).manifest["spec"] });
        let spec =
            json!({ "replicas": replicas, "selector": { "matchLabels": { "app": name } }, "template": template });
        lab.api
            .create(
                "/apis/apps/v1/namespaces/default/replicasets",
                json!({ "metadata": { "name": name }, "spec": spec }),
            )
            .await
    };
    let running = async |app: &str| {
        Ok(lab.pods_in("Running").await?.iter().filter(|pod| pod["metadata"]["labels"]["app"] == app).count())
    };
    replicate("web", Pod::burstable("", json!({ "cpu": "3" })), 12).await?;
    until_equal("the web pods", 12, async || running("web").await).await?;
    // Four fit. The fifth finds 4 and 6 CPUs in the zones, and too few on each node until it has preempted.
    replicate("database", Pod::pinned("", 10).with("priorityClassName", json!("high")), 5).await?;
    until_equal("the database pods", 4, async || running("database").await).await?;
    let refusals = r#"plimsoll_guard_refusals_total{reason="kubelet"}"#;
    lab.controller.until_counted(refusals, 3.0).await?;
    let victims = || {
        Ok::<_, anyhow::Error>(
            lab.cluster.writes("control-plane")?.iter().filter(|it| it.starts_with("delete pods")).count(),
        )
    };
    let at_first = victims()?;
    lab.controller.until_counted(refusals, 2.0).await?;
    assert_eq!(victims()?, at_first);
    assert!(at_first <= 12, "{at_first} victims");
    lab.assert_none_failed().await
}

#[tokio::test]
async fn pinned_pods_do_not_squeeze_the_shared_pool_past_its_ratio() -> Result<()> {
    let mut lab = Lab::start(1, &[]).await?;
    lab.cluster.start_scheduler()?;
    lab.api.set_pool("node-a", Some(POOL)).await?;
    lab.api.set_ratio(POOL, "2").await?;
    lab.api.until_allocatable("node-a", "cpu", "60").await?;
    for name in ["shared-1", "shared-2"] {
        Pod::burstable(name, json!({ "cpu": "16" })).run(&lab.api).await?;
    }
    // The scheduler sees room for all three. Two leave 16 CPUs for the 32 that are requested.
    let pods = ["a", "b", "c"].map(|name| Pod::pinned(name, 7));
    try_join_all(pods.iter().map(|pod| pod.create(&lab.api))).await?;
    lab.api.until_allocatable("node-a", "cpu", "46").await?;
    until_equal("the running pods", 4, async || Ok(lab.pods_in("Running").await?.len())).await?;
    let waiting = lab.pods_in("Pending").await?.pop().context("none waits")?;
    lab.api.until_unschedulable(waiting["metadata"]["name"].as_str().unwrap_or_default()).await?;
    lab.assert_none_failed().await
}

#[tokio::test]
async fn with_the_extender_a_pod_is_unschedulable_until_a_zone_frees_up() -> Result<()> {
    let mut lab = Lab::start(2, &[]).await?;
    lab.start_scheduler_with_extender().await?;
    for (name, node) in [("a-0", "node-a"), ("a-1", "node-a"), ("b-0", "node-b"), ("b-1", "node-b")] {
        Pod::pinned(name, 9).on(node).run(&lab.api).await?;
    }
    Pod::pinned("large", 10).create(&lab.api).await?;
    lab.api.until_unschedulable("large").await?;
    let conditions = lab.api.pod("large").await?["status"]["conditions"].take();
    let message = find(&conditions, "type", "PodScheduled")["message"].to_string();
    assert_contains(&message, "2 node(s) where Plimsoll finds that no single NUMA zone has room");
    assert_contains(&event(&lab.cluster, "large", "NoNodeFits").await?, "On 2, no single NUMA zone");
    lab.api.delete_pod("b-0").await?;
    lab.api.until_phase("large", "Running").await?;
    // The next one fills a zone of node-b, although node-a is empty.
    try_join_all(["a-0", "a-1"].map(|pod| lab.api.delete_pod(pod))).await?;
    lab.api.until_available("node-a", "cpu", &["14", "16"]).await?;
    Pod::pinned("small", 4).run(&lab.api).await?;
    assert_eq!(lab.node_of("small").await?, "node-b");
    Ok(())
}
