//! Where an evicted pod's replacement ends up.

use anyhow::Result;
use plimsoll_lab::until_equal;
use serde_json::json;

use super::{GI, Lab, POOL, asking};
use crate::support::{assert_contains, event};

const FLAGS: &str = "--estimator=peak --sample-interval=1s";

#[tokio::test]
async fn the_replacement_gets_room_on_a_full_node_ahead_of_a_backlog() -> Result<()> {
    let mut lab = Lab::start(FLAGS).await?;
    let api = lab.cluster.api.clone();
    let pods = lab.deploy(asking("web", 50), 4).await?;
    lab.join("node-b", FLAGS).await?;
    // Within their warm-up the estimates stay at 1, so both nodes are full.
    api.put_config(POOL, json!({ "enableDynamicOvercommit": true })).await?;
    api.until_allocatable("node-b", "cpu", "30").await?;
    asking("resident", 120).run(&api).await?;
    lab.nodes[1].set_usage("resident", 0.1, GI).await?;
    for name in ["waiting-1", "waiting-2", "waiting-3"] {
        asking(name, 40).create(&api).await?;
        api.until_unschedulable(name).await?;
    }
    for (pod, gibibytes) in pods.iter().zip([50, 25, 25, 25]) {
        lab.nodes[0].set_usage(pod, 0.1, gibibytes * GI).await?;
    }
    api.until_replicas_on("web", &["node-a", "node-a", "node-a", "node-b"]).await?;
    api.until_allocatable("node-b", "memory", "170Gi").await?;
    api.until_allocatable("node-a", "memory", "150Gi").await?;
    assert_eq!(lab.nodes.iter().map(|node| node.running_pods().len()).sum::<usize>(), 5);
    assert_eq!(lab.evicted()?, pods[..1]);
    Ok(())
}

#[tokio::test]
async fn the_replacement_waits_for_an_autoscaler_and_is_not_moved_again() -> Result<()> {
    let mut lab = Lab::start(FLAGS).await?;
    let api = lab.cluster.api.clone();
    let anchored = |name: &str, node: &str| asking(name, 120).on(node);
    anchored("bare-a", "node-a").run(&api).await?;
    let leak = lab.deploy(asking("leak", 10), 1).await?.remove(0);
    lab.nodes[0].set_usage(&leak, 0.1, 124 * GI).await?;
    assert_contains(&event(&lab.cluster, &leak, "EvictedForOverload").await?, "No other node");
    let replacement = async || {
        let pods = api.pods().await?;
        let reasons = pods.iter().map(|pod| plimsoll_lab::find(&pod["status"]["conditions"], "type", "PodScheduled"));
        Ok(reasons.filter(|condition| condition["reason"] == "Unschedulable").count())
    };
    until_equal("the pods that are unschedulable", 1, replacement).await?;

    lab.join("node-b", FLAGS).await?;
    let moved = api.until_replicas_on("leak", &["node-b"]).await?.remove(0);
    anchored("bare-b", "node-b").run(&api).await?;
    lab.start_controller(&[])?;
    lab.nodes[1].set_usage(&moved, 0.1, 124 * GI).await?;
    assert_contains(&event(&lab.cluster, "node-b", "ReliefBlocked").await?, "for 1, it was moved here lately");
    assert_eq!(lab.evicted()?, [leak]);
    Ok(())
}
