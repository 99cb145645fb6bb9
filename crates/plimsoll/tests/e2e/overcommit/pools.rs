//! Pools by any labels, and their canaries.

use anyhow::Result;
use plimsoll_lab::{items, stdout_of, until_equal};
use serde_json::{Value, json};

use super::{Lab, Mode};
use crate::support::{add_bare_node, as_admin, assert_contains, event, outcome};

impl Lab {
    async fn add_labelled(&self, name: &str, labels: Value) -> Result<()> {
        add_bare_node(&self.cluster, name, None).await?;
        self.api.patch(&format!("/api/v1/nodes/{name}"), json!({ "metadata": { "labels": labels } })).await.map(drop)
    }

    async fn nodes_with(&self, cpus: &str) -> Result<Vec<String>> {
        let nodes = self.api.list("/api/v1/nodes").await?;
        let matching = nodes.iter().filter(|node| node["status"]["allocatable"]["cpu"] == cpus);
        Ok(matching.filter_map(|node| Some(node["metadata"]["name"].as_str()?.into())).collect())
    }

    async fn run(&self, line: &str) -> Result<String> {
        Ok(outcome(as_admin(&self.cluster, line)).await?.1)
    }

    async fn plan(&self, name: &str, spec: Value) -> Result<String> {
        let manifest = json!({
            "apiVersion": "overcommit.katalyst.kubewharf.io/v1alpha1", "kind": "NodeOvercommitConfig",
            "metadata": { "name": name }, "spec": spec,
        });
        let file = self.cluster.sandbox.dir().join("config.json");
        std::fs::write(&file, manifest.to_string())?;
        self.run(&format!("plan -f {}", file.display())).await
    }
}

fn spec(selector: Value, cpu: &str) -> Value {
    json!({ "nodeSelector": selector, "resourceOvercommitRatio": { "cpu": cpu } })
}

#[tokio::test]
async fn the_newer_of_two_configs_wins_a_node_and_every_command_says_so() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    for (name, group, zone) in [("a", "general", "x"), ("b", "general", "y"), ("c", "gpu", "y")] {
        lab.add_labelled(name, json!({ "group": group, "zone": zone })).await?;
    }
    let _controller = lab.controller(&[])?;
    lab.api.put_config("nothing", spec(json!({}), "4")).await?;
    lab.condition("nothing", "Active", "NoSelector").await?;
    lab.api.put_config("older", spec(json!({ "matchLabels": { "group": "general" } }), "2")).await?;
    until_equal("the doubled nodes", ["a", "b"], async || lab.nodes_with("60").await).await?;

    let in_y = json!({ "matchExpressions": [{ "key": "zone", "operator": "In", "values": ["y"] }] });
    let overlap = "The config newer wins over older on the nodes that both select: b";
    assert_contains(&lab.plan("newer", spec(in_y.clone(), "3")).await?, overlap);
    let everywhere = json!({ "matchExpressions": [{ "key": "zone", "operator": "Exists" }] });
    assert_contains(
        &lab.plan("all", spec(everywhere, "3")).await?,
        "all wins over older on the nodes that both select: a, b",
    );
    lab.api.put_config("newer", spec(in_y, "3")).await?;
    until_equal("the tripled nodes", ["b", "c"], async || lab.nodes_with("90").await).await?;
    assert_contains(&lab.condition("older", "Active", "PartlySuperseded").await?, "newer selects b too");
    assert_contains(&lab.condition("older", "Ready", "Applied").await?, "1 of 1");
    assert_contains(&lab.run("status").await?, overlap);
    assert_contains(&lab.run("explain b").await?, "in the pool newer, under the config newer, which wins over older");
    assert!(!lab.run("status older").await?.contains("\nnewer "));

    let broken = json!({ "matchLabels": null, "matchExpressions": [{ "key": "zone", "operator": "Is" }] });
    lab.api.put_config("newer", spec(broken, "3")).await?;
    assert_contains(&lab.condition("newer", "Valid", "Invalid").await?, "spec.nodeSelector: found \"Is\"");
    assert_eq!(lab.nodes_with("90").await?, ["b", "c"]);
    assert_eq!(lab.api.config("newer").await?["status"]["matchedNodeList"], json!(["b", "c"]));
    lab.api.delete_config("newer").await?;
    until_equal("the doubled nodes", ["a", "b"], async || lab.nodes_with("60").await).await?;
    lab.api.patch("/api/v1/nodes/a", json!({ "metadata": { "labels": { "group": null } } })).await?;
    until_equal("the plain nodes", ["a", "c"], async || lab.nodes_with("30").await).await?;

    let mut both = spec(json!({ "matchLabels": { "zone": "y" } }), "2");
    both["nodeOvercommitSelectorVal"] = json!("batch");
    for (spec, want) in [
        (both, "none has labels that match katalyst.kubewharf.io/overcommit_node_pool=batch,zone=y"),
        (spec(json!({}), "2"), "its selector is empty"),
        (spec(json!({ "zone": "y" }), "2"), "spec.nodeSelector has no field \"zone\"; write one of matchExpressions"),
        (spec(json!({ "matchLabels": { "spot": true } }), "2"), "in quotes"),
    ] {
        assert_contains(&lab.plan("new", spec).await?, want);
    }
    assert_contains(&lab.run("status -l zone=z").await?, "No node has labels that match zone=z.");
    stdout_of(as_admin(&lab.cluster, "release --wait")).await?;
    let older = spec(json!({ "matchLabels": { "group": "general" } }), "2");
    assert_contains(&lab.plan("older", older).await?, "`plimsoll release` has suspended it");
    Ok(())
}

#[tokio::test]
async fn canaries_stay_as_nodes_come_and_go_the_share_grows_and_the_leader_changes() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let add = async |numbers: std::ops::Range<usize>| {
        for number in numbers {
            lab.add_labelled(&format!("node-{number}"), json!({ "group": "general" })).await?;
        }
        anyhow::Ok(())
    };
    let with_canary = |nodes: Value| {
        let mut spec = spec(json!({ "matchLabels": { "group": "general" } }), "2");
        spec["resourceOvercommitRatio"]["memory"] = json!("1.5");
        spec["canary"] = json!({ "nodes": nodes, "resourceOvercommitRatio": { "cpu": "3" } });
        spec
    };
    let settled = async |canaries: usize, rest: usize| {
        let counts = async || Ok([lab.nodes_with("90").await?.len(), lab.nodes_with("60").await?.len()]);
        until_equal("the canaries and the rest", [canaries, rest], counts).await?;
        lab.nodes_with("90").await
    };
    add(0..4).await?;
    let mut controller = lab.controller(&[])?;
    let planned = lab.plan("general", with_canary(json!(2))).await?;
    lab.api.put_config("general", with_canary(json!(2))).await?;
    let first = settled(2, 2).await?;
    assert_contains(&planned, "The canaries of general would be node-");
    let planned = planned.lines().filter(|line| line.contains("cpu") && line.ends_with("the canary's ratio"));
    assert_eq!(Vec::from_iter(planned.filter_map(|line| line.split(' ').next())), first);
    lab.api.until_allocatable(&first[0], "memory", "180Gi").await?;

    add(4..12).await?;
    assert_eq!(settled(2, 10).await?, first);
    controller.terminate().await?;
    let _next = lab.controller(&[])?;
    lab.api.put_config("general", with_canary(json!("40%"))).await?;
    let more = settled(5, 7).await?;
    assert!(first.iter().all(|node| more.contains(node)), "{more:?}");
    lab.api.delete(&format!("/api/v1/nodes/{}", more[0])).await?;
    let later = settled(5, 6).await?;
    assert!(more[1..].iter().all(|node| later.contains(node)), "{later:?}");

    assert_contains(&lab.condition("general", "Ready", "Applied").await?, " nodes advertise their target");
    until_equal("canaryNodes", 5, async || Ok(lab.api.config("general").await?["status"]["canaryNodes"].take()))
        .await?;
    let status: Value = serde_json::from_str(&lab.run("status -o json").await?)?;
    let comparison = &status["canaries"][0];
    assert_eq!(Vec::from_iter(items(&comparison["canaries"]["nodes"]).filter_map(Value::as_str)), later);
    assert_eq!([&comparison["canaries"]["cpu"]["gain"], &comparison["rest"]["cpu"]["gain"]], [3.0, 2.0]);
    assert_eq!(comparison["canaries"]["cpu"]["overloadedTime"], Value::Null, "no agent has said");
    assert_contains(&lab.run("status").await?, "The canaries of general are");
    assert_contains(&lab.run(&format!("explain {}", later[0])).await?, "is a canary of the pool general");
    for wrong in [json!("10"), json!(-1), json!("101%")] {
        let refusal = lab.api.put_config("general", with_canary(wrong)).await.err().map(|it| format!("{it:#}"));
        assert_contains(&refusal.unwrap_or_default(), "write a count such as 2");
    }

    let mut without = with_canary(json!(0));
    without["canary"] = Value::Null;
    lab.api.put_config("general", without).await?;
    settled(0, 11).await.map(drop)
}

#[tokio::test]
async fn a_node_gets_its_events_however_long_its_name_is() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    // Wherever such a name is cut, one of the two has a dot there.
    let names = ["a", "aa"].map(|start| format!("{start}{}", ".a".repeat(124)));
    let _controller = lab.controller(&[])?;
    lab.api.set_ratio("batch", "2").await?;
    for (number, name) in names.iter().enumerate() {
        add_bare_node(&lab.cluster, name, Some("batch")).await?;
        lab.api.until_allocatable(name, "cpu", "60").await?;
        plimsoll_lab::Pod::burstable(&format!("pod-{number}"), json!({ "cpu": "20" }))
            .on(name)
            .create(&lab.api)
            .await?;
        plimsoll_lab::Pod::burstable(&format!("more-{number}"), json!({ "cpu": "20" }))
            .on(name)
            .create(&lab.api)
            .await?;
    }
    lab.api.set_ratio("batch", "1").await?;
    for name in &names {
        event(&lab.cluster, name, "HeldUpByPods").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_label_that_an_earlier_release_has_left_behind_goes() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    lab.add_labelled("a", json!({ "overcommit.plimsoll.dev/managed": "true", "zone": "x" })).await?;
    stdout_of(as_admin(&lab.cluster, "release --wait")).await?;
    assert_eq!(lab.api.node("a").await?["metadata"]["labels"], json!({ "zone": "x" }));
    Ok(())
}
