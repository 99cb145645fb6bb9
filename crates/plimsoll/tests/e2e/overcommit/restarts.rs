//! A kubelet that restarts admits its pods afresh, against the allocatable on the API server.

use anyhow::Result;
use plimsoll_lab::{eventually, until_equal};
use serde_json::json;

use super::{Lab, Mode, NODE, POOL, shown, worker};
use crate::support::{amounts, event};

in_both_modes!(
    pods_outlive_a_restart_after_a_lowered_ratio_a_deleted_config_and_the_controllers_death,
    a_reboot_or_a_new_reservation_keeps_the_pods_and_a_resize_is_followed,
    with_every_controller_killed_pods_still_bind_and_a_node_that_becomes_over_full_keeps_them,
);

async fn pods_outlive_a_restart_after_a_lowered_ratio_a_deleted_config_and_the_controllers_death(
    mode: Mode,
) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let (mut controller, mut node) = lab.doubled_node(5).await?;

    lab.api.set_ratio(POOL, "1.2").await?;
    lab.until_shown("50", true).await?;
    assert_eq!(lab.survivors(&mut node).await?.len(), 5);
    assert!(event(&lab.cluster, NODE, "HeldUpByPods").await?.contains("cpu 50 (30 × 1.2 is 36, but pods request 50)"));

    lab.api.delete_config(POOL).await?;
    lab.until_annotated("katalyst.kubewharf.io/cpu_overcommit_ratio", "1").await?;
    assert_eq!(lab.survivors(&mut node).await?.len(), 5);

    controller.kill();
    lab.heartbeats(2).await?;
    assert_eq!(lab.survivors(&mut node).await?.len(), 5);
    lab.until_shown("50", true).await?;

    // In a reboot the node is away long enough for the node controller to give up on it.
    node.stop();
    let now = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
    lab.patch_status(
        NODE,
        json!({ "conditions": [{ "type": "Ready", "status": "Unknown", "lastTransitionTime": now }] }),
    )
    .await?;
    node.start_unready(&lab.cluster).await?;
    assert_eq!(lab.judged(&node).await?.len(), 5);

    let _controller = lab.controller(&[])?;
    lab.api.delete_pod("worker-0").await?;
    lab.until_shown("40", true).await?;
    node.finish("worker-1").await?;
    lab.until_shown("30", false).await?;
    let marks = async || {
        let annotations = lab.api.node(NODE).await?["metadata"]["annotations"].take();
        Ok(annotations
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| key.contains("plimsoll") || key.contains("katalyst"))
            .count())
    };
    until_equal("the marks that are left", 0, marks).await?;
    lab.cluster.assert_at_rest().await
}

async fn with_every_controller_killed_pods_still_bind_and_a_node_that_becomes_over_full_keeps_them(
    mode: Mode,
) -> Result<()> {
    let mut lab = Lab::start(mode).await?;
    lab.cluster.start_scheduler()?;
    let (mut controller, mut node) = lab.doubled_node(0).await?;
    controller.kill();
    for index in 0..5 {
        worker(index).run(&lab.api).await?;
    }
    assert_eq!(lab.survivors(&mut node).await?.len(), 5);
    Ok(())
}

#[tokio::test]
async fn the_policy_holds_from_an_api_servers_first_request_with_no_controller() -> Result<()> {
    let mut lab = Lab::start(Mode::Policy).await?;
    lab.doubled_bare_node(&[]).await?.kill();
    lab.cluster.stop_apiserver();
    let heartbeat = json!({ "status": amounts("30/32", "120Gi/128Gi") });
    let first_accepted = eventually("a status is accepted", async || {
        lab.api.patch("/api/v1/nodes/node-a/status", heartbeat.clone()).await
    });
    let ((), node) = tokio::try_join!(lab.cluster.start_apiserver(), first_accepted)?;
    assert_eq!(shown(&node), "60/32 120Gi/128Gi");
    Ok(())
}

/// Shows that the tests above can fail.
#[tokio::test]
async fn without_the_backstop_a_restart_kills_pods_while_the_webhook_is_away() -> Result<()> {
    let lab = Lab::start(Mode::Webhook).await?;
    let (mut controller, mut node) = lab.doubled_node(5).await?;
    controller.terminate().await?;
    let mut controller = lab.controller(&["--backstop=false"])?;
    controller.logs("removed the unused ValidatingAdmissionPolicy ").await?;
    controller.kill();
    lab.until_shown("30", false).await?;
    assert_eq!(lab.survivors(&mut node).await?.len(), 3);

    let controller = lab.controller(&[])?;
    lab.until_shown("60", false).await?;
    assert!(controller.metric("plimsoll_admission_bypassed_total").await? >= 1.0);
    Ok(())
}

async fn a_reboot_or_a_new_reservation_keeps_the_pods_and_a_resize_is_followed(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let (_controller, mut node) = lab.doubled_node(6).await?;
    node.machine.kib_per_zone -= 4;
    node.config["reservedSystemCPUs"] = json!("0-1,16-17");
    assert_eq!(lab.survivors(&mut node).await?.len(), 6);
    lab.until_annotated("katalyst.kubewharf.io/original_allocatable_cpu", "28").await?;
    lab.until_annotated("katalyst.kubewharf.io/original_capacity_memory", "134217720Ki").await?;
    lab.until_shown("60", true).await?;

    node.machine.cores_per_zone = 16;
    node.config["reservedSystemCPUs"] = json!("0");
    node.start(&lab.cluster).await?;
    lab.until_shown("126", false).await?;
    lab.until_annotated("katalyst.kubewharf.io/overcommit_capacity_cpu", "64").await?;

    node.machine.cores_per_zone = 4;
    node.start(&lab.cluster).await?;
    lab.until_shown("30", false).await?;
    lab.until_annotated("overcommit.plimsoll.dev/overfull", "cpu").await
}
