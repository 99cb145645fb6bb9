//! Upgrades of Plimsoll, and of the control plane under it.

use anyhow::Result;
use plimsoll_lab::until_equal;
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL, REGISTRATIONS, shown, worker};
use crate::support::{amounts, project};

in_both_modes!(a_node_that_the_first_release_held_up_keeps_its_amounts_and_loses_its_taint);

async fn a_node_that_the_first_release_held_up_keeps_its_amounts_and_loses_its_taint(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let annotations: Value =
        serde_json::from_slice(&std::fs::read(project("crates/api/src/overcommit/annotations-v1.json"))?)?;
    let taints = json!([{ "key": "overcommit.plimsoll.dev/held-up", "effect": "NoSchedule" }]);
    let node = json!({
        "metadata": { "name": NODE, "annotations": annotations },
        "spec": { "taints": taints },
        "status": amounts("50500m", "180Gi/192Gi"),
    });
    let before = lab.api.create("/api/v1/nodes", node).await?;
    lab.api.set_pool(NODE, Some(POOL)).await?;
    for index in 0..5 {
        worker(index).on(NODE).create(&lab.api).await?;
    }
    plimsoll_lab::Pod::burstable("small", json!({ "cpu": "500m" })).on(NODE).create(&lab.api).await?;
    let ratios = json!({ "cpu": "1.20", "memory": "1.5" });
    let spec = json!({ "nodeOvercommitSelectorVal": POOL, "resourceOvercommitRatio": ratios, "enableDynamicOvercommit": false });
    lab.api.put_config(POOL, spec).await?;

    let _controller = lab.controller(&[])?;
    let state = async || {
        let node = lab.api.node(NODE).await?;
        Ok((shown(&node), node["spec"]["taints"].is_null()))
    };
    until_equal("the amounts, and that no taint is left", ("50500m/32 180Gi/128Gi".to_owned(), true), state).await?;
    let heartbeat = lab.patch_status(NODE, amounts("30/32", "120Gi/128Gi")).await?;
    assert_eq!(shown(&heartbeat), "50500m/32 180Gi/128Gi");
    assert_eq!(lab.api.cpu_history(&before).await?, ["50500m"]);
    Ok(())
}

#[tokio::test]
async fn the_webhook_is_there_for_as_long_as_some_api_server_runs_no_policy() -> Result<()> {
    let mut lab = Lab::start(Mode::Policy).await?;
    let older = lab.cluster.add_apiserver_without_policies().await?;
    let webhook = format!("{REGISTRATIONS}/mutatingwebhookconfigurations/overcommit.plimsoll.dev");
    let heartbeat = async || {
        let status = json!({ "status": amounts("30/32", "120Gi/128Gi") });
        Ok(shown(&older.patch("/api/v1/nodes/node-a/status", status).await?))
    };
    let (_replicas, _service) = lab.replicas(&["--keep-webhook-for=5s"]).await?;
    assert!(!lab.api.exists(&webhook).await?);

    assert_eq!(heartbeat().await?, "30/32 120Gi/128Gi");
    until_equal("a status through the older API server", "60/32 120Gi/128Gi", heartbeat).await?;
    // The standby serves these, for longer than the webhook would stay unused.
    for _ in 0..5 {
        lab.cluster.let_the_leader_work().await?;
        assert_eq!(heartbeat().await?, "60/32 120Gi/128Gi");
    }
    until_equal("whether the webhook is registered", false, async || lab.api.exists(&webhook).await).await
}
