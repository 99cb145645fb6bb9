//! Stepping down under a real scheduler that wants every CPU that comes free.

use anyhow::Result;
use plimsoll_lab::{Pod, until_equal};
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL, REGISTRATIONS, is_tainted, worker};
use crate::support::{add_bare_node, as_admin, assert_contains, event, outcome};

in_both_modes!(the_target_is_reached_while_a_backlog_competes_for_every_freed_cpu);

async fn the_target_is_reached_while_a_backlog_competes_for_every_freed_cpu(mode: Mode) -> Result<()> {
    let mut lab = Lab::start(mode).await?;
    lab.cluster.start_scheduler()?;
    let (controller, _node) = lab.doubled_node(6).await?;
    let before = lab.api.node(NODE).await?;
    lab.add_backlog("10").await?;
    lab.api.set_ratio(POOL, "1.2").await?;
    lab.until_shown("60", true).await?;
    assert_contains(&lab.condition(POOL, "Ready", "HeldUp").await?, NODE);
    assert_eq!(lab.api.config(POOL).await?["status"]["heldUpNodes"], 1);
    controller.until_metric("plimsoll_overcommit_held_up_nodes", 1.0).await?;

    for (leaving, cpus, is_held_up) in [("worker-0", "50", true), ("worker-1", "40", true), ("worker-2", "36", false)] {
        lab.api.delete_pod(leaving).await?;
        lab.until_shown(cpus, is_held_up).await?;
    }
    lab.condition(POOL, "Ready", "Applied").await?;
    // Preemption and autoscalers act on this reason, and not on the one that a refusal leaves.
    for index in 0..4 {
        lab.api.until_unschedulable(&format!("backlog-{index}")).await?;
    }
    assert_eq!(lab.api.cpu_history(&before).await?, ["60", "50", "40", "36"]);
    assert_eq!(lab.bound_pods().await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn while_the_guard_is_silent_a_taint_keeps_the_backlog_out() -> Result<()> {
    let mut lab = Lab::start(Mode::Policy).await?;
    lab.cluster.start_scheduler()?;
    let (mut controller, _node) = lab.doubled_node(6).await?;
    let foreign = json!({ "key": "example.com/theirs", "effect": "PreferNoSchedule" });
    lab.api.patch("/api/v1/nodes/node-a", json!({ "spec": { "taints": [foreign] } })).await?;
    lab.add_backlog("10").await?;
    lab.api.set_ratio(POOL, "1.2").await?;
    lab.until_shown("60", true).await?;
    controller.terminate().await?;

    let guard = format!("{REGISTRATIONS}/validatingwebhookconfigurations/guard.plimsoll.dev");
    let mut unreachable = lab.controller(&[&lab.another_port()?])?;
    assert_contains(&lab.condition(POOL, "Guarded", "GuardSilent").await?, "cannot reach the guard");
    until_equal("the taint", true, async || Ok(is_tainted(&lab.api.node(NODE).await?))).await?;
    let is_asked_only_probes = async || Ok(lab.api.get(&guard).await?["webhooks"][0]["matchConditions"].is_array());
    until_equal("no binding waits for a guard that cannot be reached", true, is_asked_only_probes).await?;
    assert_contains(&outcome(as_admin(&lab.cluster, "doctor")).await?.1, "The API server cannot reach the guard");

    // With no controller to race, the scheduler has all the time that it wants.
    unreachable.terminate().await?;
    lab.api.delete_pod("worker-0").await?;
    worker(9).create(&lab.api).await?;
    lab.api.until_unschedulable("worker-9").await?;

    let mut unguarded = lab.controller(&["--guard=false"])?;
    lab.condition(POOL, "Guarded", "GuardOff").await?;
    lab.api.until_allocatable(NODE, "cpu", "50").await?;
    until_equal("whether the guard is registered", false, async || lab.api.exists(&guard).await).await?;
    assert!(is_tainted(&lab.api.node(NODE).await?));
    unguarded.terminate().await?;

    let _controller = lab.controller(&[])?;
    lab.until_shown("50", true).await?;
    assert_eq!(lab.bound_pods().await?.len(), 5);
    assert_eq!(lab.api.node(NODE).await?["spec"]["taints"], json!([foreign]));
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
    for (ratio, cpus, is_held_up) in [("2", "60", false), ("1.2", "50", true)] {
        lab.api.set_ratio(POOL, ratio).await?;
        lab.until_shown(cpus, is_held_up).await?;
        lab.api.patch("/api/v1/nodes/node-a", old.clone()).await?;
        lab.until_annotated("katalyst.kubewharf.io/overcommit_allocatable_cpu", cpus).await?;
        lab.patch_status(NODE, crate::support::amounts("30/32", "120Gi/128Gi")).await?;
    }
    assert_eq!(lab.api.cpu_history(&before).await?, ["60", "50"]);
    Ok(())
}
