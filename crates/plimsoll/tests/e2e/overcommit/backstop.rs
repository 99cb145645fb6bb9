//! What the API server refuses while the webhook is away.

use anyhow::Result;
use plimsoll_lab::until_equal;
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL, shown, worker};
use crate::support::{add_bare_node, amounts};

async fn refuses_only_what_could_put_a_node_below_its_pods(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    add_bare_node(&lab.cluster, "roomy", Some(POOL)).await?;
    add_bare_node(&lab.cluster, "plain", Some("at-one")).await?;
    lab.api.set_ratio("at-one", "1").await?;
    let mut controller = lab.doubled_bare_node(&[]).await?;
    lab.api.until_allocatable("roomy", "cpu", "60").await?;
    lab.condition("at-one", "Ready", "Applied").await?;
    for index in 0..5 {
        worker(index).on(NODE).create(&lab.api).await?;
    }
    lab.until_annotated("overcommit.plimsoll.dev/overfull", "cpu").await?;
    let attempt = async |node: &str, status: Value| match lab
        .api
        .patch(&format!("/api/v1/nodes/{node}/status?dryRun=All"), json!({ "status": status }))
        .await
    {
        Ok(node) => Ok(shown(&node)),
        Err(error) if format!("{error:#}").contains("start the Plimsoll controller") => Ok("refused".to_owned()),
        Err(error) => Err(error),
    };
    let heartbeat = amounts("30/32", "120Gi/128Gi");
    let halved = amounts("14/16", "120Gi/128Gi");
    assert_eq!(attempt(NODE, heartbeat.clone()).await?, "60/32 120Gi/128Gi");
    assert_eq!(attempt(NODE, halved.clone()).await?, "28/16 120Gi/128Gi");

    controller.kill();
    until_equal("a heartbeat", "refused", async || attempt(NODE, heartbeat.clone()).await).await?;
    let lost = json!([{ "type": "Ready", "status": "Unknown", "lastTransitionTime": "2026-01-01T00:00:00Z" }]);
    lab.patch_status(NODE, json!({ "conditions": lost })).await?;
    let ready_at = |time| {
        let mut status = heartbeat.clone();
        status["conditions"] = json!([{ "type": "Ready", "status": "True", "lastHeartbeatTime": time }]);
        status
    };
    for (case, node, status, want) in [
        ("a node that may have become over-full since", "roomy", heartbeat.clone(), "refused"),
        ("a node at its physical size", "plain", amounts("28/32", "120Gi/128Gi"), "28/32 120Gi/128Gi"),
        ("a write that leaves the amounts alone", NODE, json!({ "phase": "Running" }), "60/32 120Gi/128Gi"),
        ("a larger reservation", NODE, amounts("28/32", "120Gi/128Gi"), "refused"),
        ("a reboot that costs 4 KiB", NODE, amounts("30/32", "125829116Ki/134217724Ki"), "refused"),
        ("lost hardware", NODE, halved, "14/16 120Gi/128Gi"),
        ("a kubelet that is back from a reboot", NODE, ready_at("2026-01-01T00:03:59Z"), "refused"),
        (
            "a node that has waited, and might run the controller",
            NODE,
            ready_at("2026-01-01T00:04:00Z"),
            "30/32 120Gi/128Gi",
        ),
    ] {
        assert_eq!(attempt(node, status).await?, want, "{case}");
    }

    let elsewhere = lab.another_port()?;
    let mut unreachable = lab.controller(&["--backstop=false", &elsewhere])?;
    until_equal("the backstop is off", "30/32 120Gi/128Gi", async || attempt(NODE, heartbeat.clone()).await).await?;
    unreachable.terminate().await?;

    lab.patch_status("roomy", heartbeat).await?;
    lab.api.set_ratio(POOL, "1.5").await?;
    let _controller = lab.controller(&[])?;
    lab.api.until_allocatable("roomy", "cpu", "45").await?;
    lab.until_shown("50", true).await
}

#[tokio::test]
async fn only_a_fall_below_the_pods_is_refused() -> Result<()> {
    refuses_only_what_could_put_a_node_below_its_pods(Mode::Webhook).await
}

#[tokio::test]
async fn only_a_fall_below_the_pods_is_refused_on_the_oldest_supported_kubernetes() -> Result<()> {
    refuses_only_what_could_put_a_node_below_its_pods(Mode::WebhookOnOldest).await
}

#[tokio::test]
async fn when_the_webhook_stays_out_of_reach_nodes_step_down_so_that_they_can_report() -> Result<()> {
    let lab = Lab::start(Mode::Webhook).await?;
    lab.doubled_bare_node(&[]).await?.terminate().await?;
    let mut unreachable = lab.controller(&[&lab.another_port()?])?;
    lab.condition(POOL, "Enforced", "NotEnforced").await?;
    assert_eq!(shown(&lab.api.node(NODE).await?), "60/32 120Gi/128Gi", "a short outage changes nothing");
    // It takes a minute, which would leave little of one wait's patience.
    for _ in 0..10 {
        lab.cluster.let_the_leader_work().await?;
    }
    lab.until_shown("30", false).await?;
    lab.patch_status(NODE, amounts("30/32", "120Gi/128Gi")).await?;
    unreachable.terminate().await?;
    let _controller = lab.controller(&[])?;
    lab.until_shown("60", false).await
}
