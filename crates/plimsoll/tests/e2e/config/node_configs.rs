//! The life of a CustomNodeConfig.

use anyhow::Result;
use plimsoll_lab::{Kind, NODE_CONFIGS, items, until_equal};
use serde_json::json;

use super::{FAN, Lab};

#[tokio::test]
async fn it_has_exactly_its_nodes_labels_and_goes_with_the_node() -> Result<()> {
    let lab = Lab::start().await?;
    let path = format!("{NODE_CONFIGS}/n1");
    let _controller = lab.controller(&[])?;
    for (patch, want) in [
        (json!({ "a": "" }), json!({ "a": "" })),
        (json!({ "a": null, "b": "" }), json!({ "b": "" })),
        (json!({ "b": null }), json!(null)),
    ] {
        lab.label("n1", patch).await?;
        until_equal("the labels", want, async || Ok(lab.api.get(&path).await?["metadata"]["labels"].take())).await?;
    }
    let owner = lab.api.get(&path).await?["metadata"]["ownerReferences"][0].take();
    assert_eq!([&owner["uid"], &owner["controller"]], [&lab.api.node("n1").await?["metadata"]["uid"], &json!(true)]);

    lab.fan("fleet", 1, json!({})).await?;
    lab.until_winners(["fleet"; 3]).await?;
    lab.api.delete(&path).await?;
    lab.until_winners(["fleet"; 3]).await?;
    lab.api.delete("/api/v1/nodes/n1").await?;
    lab.until_gone(&path).await
}

#[tokio::test]
async fn kinds_that_change_together_undo_neither_each_other_nor_a_foreign_field() -> Result<()> {
    let lab = Lab::start().await?;
    let path = format!("{NODE_CONFIGS}/n1");
    let _controller = lab.controller(&[])?;
    lab.api.register("agents", Kind::AGENT_CONFIG).await?;
    lab.until_winners([""; 3]).await?;
    let profiles = json!([{ "configType": FAN.reference(), "configNamespace": "a", "configName": "b", "hash": "c" }]);
    lab.api.patch(&format!("{path}/status"), json!({ "status": { "serviceProfileConfigList": profiles } })).await?;
    for round in 0..10 {
        let distance = json!({ "config": { "report": { "numaSiblingDistance": round } } });
        tokio::try_join!(lab.fan("fleet", round, json!({})), lab.api.put(Kind::AGENT_CONFIG, "fleet", distance))?;
    }
    let mut hashes = Vec::new();
    for kind in [Kind::AGENT_CONFIG, FAN] {
        lab.condition(kind, "fleet", "RolledOut", "Complete").await?;
        hashes.push(lab.api.get(&kind.path("fleet")).await?["status"]["currentHash"].take());
    }
    lab.cluster.assert_at_rest().await?;
    let status = lab.api.get(&path).await?["status"].take();
    assert_eq!(Vec::from_iter(items(&status["katalystCustomConfigList"]).map(|item| item["hash"].clone())), hashes);
    assert_eq!(status["serviceProfileConfigList"], profiles);
    Ok(())
}

#[tokio::test]
async fn entries_outlast_a_controller_that_cannot_see_their_kind() -> Result<()> {
    let lab = Lab::start().await?;
    let mut controller = lab.controller(&[])?;
    lab.fan("fleet", 1, json!({})).await?;
    lab.until_winners(["fleet"; 3]).await?;
    controller.terminate().await?;

    let groups = ["", "coordination.k8s.io", "events.k8s.io", "admissionregistration.k8s.io", "config.plimsoll.dev"];
    let katalyst = ["config", "node", "overcommit"].map(|name| format!("{name}.katalyst.kubewharf.io"));
    let rules = [json!(groups), json!(katalyst)]
        .map(|groups| json!({ "apiGroups": groups, "resources": ["*"], "verbs": ["*"] }));
    lab.cluster.grant(json!(rules)).await?;
    let _blind = lab.controller(&["--kubeconfig", &lab.cluster.kubeconfig("limited").to_string_lossy()])?;
    lab.condition(Kind::REGISTRATION, "fans", "Valid", "TargetTypeForbidden").await?;
    // It has been through n1 once that has the new label.
    lab.label("n1", json!({ "pool": "batch" })).await?;
    let label = async || Ok(lab.api.get(&format!("{NODE_CONFIGS}/n1")).await?["metadata"]["labels"]["pool"].take());
    until_equal("the label", "batch", label).await?;
    assert_eq!(lab.api.entry("n1", FAN).await?["configName"], "fleet");
    Ok(())
}
