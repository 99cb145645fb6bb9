//! Stepping down under a real scheduler that wants every CPU that comes free.

use anyhow::{Context, Result};
use plimsoll_lab::{Pod, eventually, until_equal};
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL, TAINT, worker};
use crate::support::{add_bare_node, assert_contains, event};

impl Lab {
    async fn bound_pods(&self) -> Result<usize> {
        Ok(self.api.pods().await?.iter().filter(|pod| pod["spec"]["nodeName"] == NODE).count())
    }

    async fn add_backlog(&self, cpu: &str) -> Result<()> {
        for index in 0..4 {
            let name = format!("backlog-{index}");
            Pod::burstable(&name, json!({ "cpu": cpu })).create(&self.api).await?;
            self.api.until_unschedulable(&name).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn the_target_is_reached_while_a_backlog_competes_for_every_freed_cpu() -> Result<()> {
    let mut lab = Lab::start(Mode::Policy).await?;
    lab.cluster.start_scheduler()?;
    let (mut controller, _node) = lab.doubled_node(6).await?;
    let foreign = json!({ "key": "example.com/theirs", "effect": "PreferNoSchedule" });
    let before = lab.api.patch("/api/v1/nodes/node-a", json!({ "spec": { "taints": [foreign] } })).await?;
    lab.add_backlog("10").await?;
    lab.api.set_ratio(POOL, "1.2").await?;
    lab.until_shown("60", true).await?;
    assert_contains(&lab.condition(POOL, "Ready", "HeldUp").await?, NODE);
    assert_eq!(lab.api.config(POOL).await?["status"]["heldUpNodes"], 1);
    controller.until_metric("plimsoll_overcommit_held_up_nodes", 1.0).await?;

    // With no controller to race, the scheduler has all the time that it wants.
    controller.terminate().await?;
    lab.api.delete_pod("worker-0").await?;
    worker(9).create(&lab.api).await?;
    lab.api.until_unschedulable("worker-9").await?;

    let _controller = lab.controller(&[])?;
    for (leaving, cpus, tainted) in
        [(None, "50", true), (Some("worker-1"), "40", true), (Some("worker-2"), "36", false)]
    {
        if let Some(pod) = leaving {
            lab.api.delete_pod(pod).await?;
        }
        lab.until_shown(cpus, tainted).await?;
    }
    lab.condition(POOL, "Ready", "Applied").await?;
    assert_eq!(lab.api.cpu_history(&before).await?, ["60", "50", "40", "36"]);
    assert_eq!(lab.bound_pods().await?, 3);
    assert_eq!(lab.api.node(NODE).await?["spec"]["taints"], json!([foreign]));
    Ok(())
}

#[tokio::test]
async fn a_daemon_set_rolls_out_on_a_held_up_node_and_preempts_nothing() -> Result<()> {
    let mut lab = Lab::start(Mode::Policy).await?;
    lab.cluster.start_scheduler()?;
    lab.cluster.start_controllers("daemonset")?;
    let _running = lab.doubled_node(5).await?;
    let until_running = async |version: &str| {
        eventually("the DaemonSet's pod runs", async || {
            let pods =
                lab.api.list(&format!("/api/v1/namespaces/default/pods?labelSelector=version={version}")).await?;
            pods.into_iter().find(|pod| pod["status"]["phase"] == "Running").context("it does not")
        })
        .await
    };
    let roll_out = async |version: &str, tolerations: Value| {
        let pod = Pod::burstable("", json!({ "cpu": "500m" }))
            .with("restartPolicy", json!("Always"))
            .with("tolerations", tolerations);
        let spec = pod.with("priorityClassName", json!("system-node-critical")).manifest["spec"].take();
        let template = json!({ "metadata": { "labels": { "app": "cni", "version": version } }, "spec": spec });
        let spec = json!({ "selector": { "matchLabels": { "app": "cni" } }, "template": template });
        let daemon_set =
            json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": { "name": "cni" }, "spec": spec });
        lab.cluster.apply(&daemon_set.to_string()).await?;
        until_running(version).await
    };
    roll_out("1", json!([])).await?;
    lab.add_backlog("10").await?;
    lab.api.set_ratio(POOL, "1").await?;
    lab.until_shown("50500m", true).await?;

    let before = lab.api.node(NODE).await?;
    let tolerant = json!([{ "key": TAINT, "operator": "Exists" }]);
    for (version, tolerations) in [("2", json!([])), ("3", tolerant.clone()), ("4", tolerant)] {
        roll_out(version, tolerations).await?;
        lab.until_shown("50500m", true).await?;
    }
    assert_eq!(lab.api.cpu_history(&before).await?, ["50500m"]);
    for index in 0..5 {
        assert_eq!(lab.api.pod(&format!("worker-{index}")).await?["metadata"]["deletionTimestamp"], Value::Null);
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_bound_just_as_the_amount_fell_is_covered_by_kubernetes_own_rule() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let _controller = lab.doubled_bare_node(&[]).await?;
    lab.api.set_ratio(POOL, "1").await?;
    lab.until_shown("30", false).await?;

    let cpu = |amount| json!({ "cpu": amount });
    Pod::burstable("late", cpu("20")).with_sidecar(cpu("1500m")).on(NODE).create(&lab.api).await?;
    Pod::burstable("later", cpu("1")).with_init_container(cpu("12")).on(NODE).create(&lab.api).await?;
    lab.until_shown("33500m", true).await?;

    Pod::burstable("huge", cpu("55")).on(NODE).create(&lab.api).await?;
    lab.until_shown("60", true).await?;
    assert_contains(
        &event(&lab.cluster, "huge", "LargerThanNode").await?,
        "requests cpu 55 and memory 0, but node node-a physically has cpu 30",
    );
    Ok(())
}

#[tokio::test]
async fn a_node_that_leaves_its_pool_steps_down_and_one_that_registers_again_starts_afresh() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let _controller = lab.doubled_bare_node(&[]).await?;
    for index in 0..4 {
        worker(index).on(NODE).create(&lab.api).await?;
    }
    lab.until_annotated("overcommit.plimsoll.dev/overfull", "cpu").await?;
    lab.api.set_pool(NODE, None).await?;
    lab.until_shown("40", true).await?;
    until_equal("the matched nodes", Value::Null, async || {
        Ok(lab.api.config(POOL).await?["status"]["matchedNodeList"].clone())
    })
    .await?;

    lab.api.delete("/api/v1/nodes/node-a").await?;
    add_bare_node(&lab.cluster, NODE, Some(POOL)).await?;
    lab.until_shown("60", false).await
}

#[tokio::test]
async fn marks_that_are_stripped_or_spoilt_come_back_without_compounding() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let _controller = lab.doubled_bare_node(&[]).await?;
    let before = lab.api.node(NODE).await?;
    for annotations in
        [json!(null), json!({ "overcommit.plimsoll.dev/cpu": "?", "katalyst.kubewharf.io/cpu_overcommit_ratio": "9" })]
    {
        lab.api.patch("/api/v1/nodes/node-a", json!({ "metadata": { "annotations": annotations } })).await?;
        let annotations = async || Ok(lab.api.node(NODE).await?["metadata"]["annotations"].take());
        until_equal("the annotations", before["metadata"]["annotations"].clone(), annotations).await?;
    }
    assert_eq!(lab.api.cpu_history(&before).await?, ["60"]);
    Ok(())
}

#[tokio::test]
async fn an_old_copy_of_the_marks_neither_compounds_nor_drops_the_floor() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let _controller = lab.doubled_bare_node(&[]).await?;
    lab.api.set_ratio(POOL, "1.2").await?;
    lab.until_shown("36", false).await?;
    let old = json!({ "metadata": { "annotations": lab.api.node(NODE).await?["metadata"]["annotations"] } });
    lab.api.set_ratio(POOL, "2").await?;
    lab.until_shown("60", false).await?;
    for index in 0..5 {
        worker(index).on(NODE).create(&lab.api).await?;
    }
    let before = lab.api.node(NODE).await?;
    for (ratio, cpus, tainted) in [("2", "60", false), ("1.2", "50", true)] {
        lab.api.set_ratio(POOL, ratio).await?;
        lab.until_shown(cpus, tainted).await?;
        lab.api.patch("/api/v1/nodes/node-a", old.clone()).await?;
        lab.until_annotated("katalyst.kubewharf.io/overcommit_allocatable_cpu", cpus).await?;
        lab.patch_status(NODE, crate::support::amounts("30/32", "120Gi/128Gi")).await?;
    }
    assert_eq!(lab.api.cpu_history(&before).await?, ["60", "50"]);
    Ok(())
}
