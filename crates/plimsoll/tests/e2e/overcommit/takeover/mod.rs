//! Nodes that Katalyst amplified, with a stand-in for its webhook.

use anyhow::Result;
use plimsoll_lab::until_equal;
use serde_json::json;

use super::{Lab, Mode, NODE, POOL, shown, worker};
use crate::support::{add_bare_node, amounts, assert_contains};

mod stand_in;

in_both_modes!(a_node_keeps_its_amounts_and_katalysts_webhook_doubles_nothing);

async fn a_node_keeps_its_amounts_and_katalysts_webhook_doubles_nothing(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    add_bare_node(&lab.cluster, NODE, Some(POOL)).await?;
    add_bare_node(&lab.cluster, "in-no-pool", None).await?;
    let _katalyst = stand_in::register(&lab.cluster).await?;
    let annotations = json!({
        "katalyst.kubewharf.io/cpu_overcommit_ratio": "2",
        "katalyst.kubewharf.io/overcommit_allocatable_cpu": "60",
        "katalyst.kubewharf.io/overcommit_capacity_cpu": "64",
    });
    lab.api.patch("/api/v1/nodes/node-a", json!({ "metadata": { "annotations": annotations } })).await?;
    let heartbeat = async |node, cpus| Ok(shown(&lab.patch_status(node, amounts(cpus, "120Gi/128Gi")).await?));
    until_equal("Katalyst's amounts", "60/64 120Gi/128Gi", async || heartbeat(NODE, "30/32").await).await?;
    heartbeat("in-no-pool", "30/32").await?;
    for index in 0..5 {
        worker(index).on(NODE).create(&lab.api).await?;
    }
    lab.api.set_ratio(POOL, "2").await?;
    let before = lab.api.node(NODE).await?;
    let bystander = lab.api.node("in-no-pool").await?;

    let controller = lab.controller(&[])?;
    controller.logs("Katalyst's node webhook is still registered").await?;
    assert_contains(&lab.condition(POOL, "SoleAdmissionStep", "KatalystWebhookRegistered").await?, "kubectl delete");
    lab.condition(POOL, "Ready", "Applied").await?;
    for round in 0..3 {
        // The reply, since a later read could show the controller's repair.
        let stored = lab.patch_status(NODE, json!({ "nodeInfo": { "machineID": round.to_string() } })).await?;
        assert_eq!(stored["metadata"]["annotations"]["katalyst.kubewharf.io/original_allocatable_cpu"], "30");
        heartbeat(NODE, "30/32").await?;
    }
    lab.api.set_ratio(POOL, "3").await?;
    lab.until_shown("90", false).await?;
    lab.until_annotated("katalyst.kubewharf.io/original_allocatable_cpu", "30").await?;
    assert_eq!(heartbeat(NODE, "46/48").await?, "138/48 120Gi/128Gi");
    lab.cluster.assert_at_rest().await?;
    assert_eq!(lab.api.cpu_history(&before).await?, ["60", "90", "138"]);
    assert_eq!(lab.api.node("in-no-pool").await?, bystander);
    Ok(())
}
