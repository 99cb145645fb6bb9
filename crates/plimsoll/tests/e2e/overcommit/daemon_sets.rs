//! DaemonSets on held-up nodes, with the real DaemonSet controller and a backlog that wants their room.

use anyhow::{Context, Result};
use plimsoll_lab::{Machine, Node, Pod, until_equal};
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL, worker};
use crate::support::{as_admin, assert_contains, outcome};

in_both_modes!(a_daemon_set_reaches_every_held_up_node_and_displaces_nothing);

/// Waits until its pods of this `version` run on both nodes, and no others are left.
async fn roll_out(lab: &Lab, name: &str, version: &str, pod: Pod, strategy: Value) -> Result<()> {
    let spec = pod.with("restartPolicy", json!("Always")).manifest["spec"].take();
    let template = json!({ "metadata": { "labels": { "app": name, "version": version } }, "spec": spec });
    let spec = json!({
        "selector": { "matchLabels": { "app": name } },
        "template": template,
        "updateStrategy": { "rollingUpdate": strategy },
    });
    let daemon_set =
        json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": name }, "spec": spec });
    lab.cluster.apply(&daemon_set.to_string()).await?;
    until_equal("the DaemonSet's pods", vec![json!([version, "Running"]); 2], async || {
        let pods = lab.api.list(&format!("/api/v1/namespaces/default/pods?labelSelector=app={name}")).await?;
        Ok(Vec::from_iter(pods.iter().map(|pod| json!([pod["metadata"]["labels"]["version"], pod["status"]["phase"]]))))
    })
    .await
}

async fn a_daemon_set_reaches_every_held_up_node_and_displaces_nothing(mode: Mode) -> Result<()> {
    let mut lab = Lab::start(mode).await?;
    lab.cluster.start_scheduler()?;
    lab.cluster.start_controllers("daemonset")?;
    let mut second = Node::new(&lab.cluster, "node-b", Machine::default())?.without_pinning();
    second.start(&lab.cluster).await?;
    lab.api.set_pool("node-b", Some(POOL)).await?;
    let _running = lab.doubled_node(5).await?;
    lab.api.until_allocatable("node-b", "cpu", "60").await?;
    for index in 5..10 {
        worker(index).with("nodeSelector", json!({ "kubernetes.io/hostname": "node-b" })).run(&lab.api).await?;
    }
    lab.api.set_ratio(POOL, "1").await?;
    lab.until_shown("50", true).await?;
    lab.api.until_allocatable("node-b", "cpu", "50").await?;
    let ordinary = |cpu: &str| Pod::burstable("", json!({ "cpu": cpu }));
    let critical = |cpu| ordinary(cpu).with("priorityClassName", json!("system-node-critical"));
    let replace = json!({ "maxUnavailable": 2, "maxSurge": 0 });
    let surge = json!({ "maxUnavailable": 0, "maxSurge": 2 });
    lab.add_backlog("500m").await?;
    for version in ["new", "replaced"] {
        roll_out(&lab, "logs", version, ordinary("1"), replace.clone()).await.context(lab.story().await?)?;
        lab.until_shown("51", true).await?;
    }
    // A critical pod would preempt one of those if it met it between the scheduler's choice and the guard's refusal.
    for index in 0..4 {
        lab.api.until_unschedulable(&format!("backlog-{index}")).await?;
        lab.api.force_delete_pod(&format!("backlog-{index}")).await?;
    }
    lab.add_backlog("10").await?;
    for (version, pod, strategy, cpus) in [
        ("new", critical("500m"), &replace, "51500m"),
        ("replaced", critical("500m"), &replace, "51500m"),
        ("larger", critical("2"), &replace, "53"),
        ("surged", critical("2"), &surge, "53"),
    ] {
        let rolled_out = roll_out(&lab, "cni", version, pod, strategy.clone()).await;
        rolled_out.context(lab.story().await?)?;
        lab.until_shown(cpus, true).await?;
    }
    let pods = lab.api.pods().await?;
    let count = |prefix: &str, phase: &str| {
        let is_staying =
            |pod: &&Value| pod["status"]["phase"] == phase && pod["metadata"]["deletionTimestamp"].is_null();
        pods.iter().filter(is_staying).filter(|pod| pod["metadata"]["name"].to_string().contains(prefix)).count()
    };
    assert_eq!([count("worker", "Running"), count("logs", "Running"), count("backlog", "Pending")], [10, 2, 4]);

    // A pod that is gone for good keeps its room for a while, and the commands say so.
    lab.api.delete("/apis/apps/v1/namespaces/default/daemonsets/logs").await?;
    for pod in pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == "logs" && pod["spec"]["nodeName"] == NODE) {
        lab.api.delete_pod(pod["metadata"]["name"].as_str().unwrap_or_default()).await?;
    }
    for command in ["status", "explain node-a", "release --dry-run"] {
        let (_, text) = outcome(as_admin(&lab.cluster, command)).await?;
        assert_contains(&text, "daemonset/default/logs");
        assert_contains(&text, "its pod has left, and is expected back");
    }
    Ok(())
}
