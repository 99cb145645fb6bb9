//! Which target wins a node, and what a bad one can do.

use anyhow::Result;
use plimsoll_lab::{Kind, items};
use serde_json::json;

use super::{FAN, Lab, naming, selecting};
use crate::support::{assert_contains, event};

#[tokio::test]
async fn names_beat_pools_beat_the_fleet_and_a_node_with_no_target_has_no_entry() -> Result<()> {
    let lab = Lab::start().await?;
    let _controller = lab.controller(&[])?;
    lab.label("n2", json!({ "pool": "batch" })).await?;
    lab.label("n3", json!({ "pool": "batch", "tier": "gold" })).await?;
    lab.fan("fleet", 1, json!({})).await?;
    lab.fan("batch", 2, selecting("pool=batch", 0)).await?;
    lab.fan("gold", 3, selecting("tier in (gold)", 1)).await?;
    lab.until_winners(["fleet", "batch", "gold"]).await?;
    lab.fan("debug", 4, naming(&["n3"], "1h")).await?;
    lab.until_winners(["fleet", "batch", "debug"]).await?;
    lab.until_status(FAN, "gold", json!({ "targetNodes": 0 })).await?;
    lab.until_status(FAN, "batch", json!({ "targetNodes": 1, "updatedTargetNodes": 1, "updatedNodes": 1 })).await?;

    let seen = lab.json("get fan --node n2").await?["kinds"][0].take();
    assert_eq!([&seen["target"], &seen["config"]], [&json!("default/batch"), &json!({ "rpm": 2 })]);
    let standings: Vec<_> = items(&seen["targets"]).map(|row| &row["standing"]).collect();
    assert_eq!(standings, ["NotSelected", "NotSelected", "InForce", "Outranked"]);
    assert_contains(&lab.run("get --node n3").await?, "default/gold   Outranked  default/debug takes precedence");
    assert_contains(&lab.error_of("get --node n9").await?, "n9 has no CustomNodeConfig");
    assert_contains(&lab.error_of("get pumps --node n1").await?, "write one of fans.example.com");
    lab.cluster.assert_at_rest().await?;

    // It expires a moment from now, with nothing to wake the controller but the clock.
    let created = lab.api.get(&FAN.path("debug")).await?["metadata"]["creationTimestamp"].take();
    let age = humantime::parse_rfc3339(created.as_str().unwrap())?.elapsed()?.as_secs();
    lab.fan("debug", 4, naming(&["n3"], &format!("{}s", age + 3))).await?;
    lab.until_gone(&FAN.path("debug")).await?;
    lab.until_winners(["fleet", "batch", "gold"]).await?;
    lab.api.delete(&FAN.path("fleet")).await?;
    lab.label("n2", json!({ "pool": null })).await?;
    lab.until_winners(["", "", "gold"]).await
}

#[tokio::test]
async fn a_bad_target_affects_only_itself_and_is_never_deleted() -> Result<()> {
    let lab = Lab::start().await?;
    let controller = lab.controller(&["--config-namespaces=default"])?;
    lab.label("n2", json!({ "pool": "batch" })).await?;
    lab.fan("fleet", 1, json!({})).await?;
    lab.fan("batch", 2, selecting("pool=batch", 0)).await?;
    lab.until_winners(["fleet", "batch", "fleet"]).await?;

    let mut mixed = naming(&[], "1ns");
    mixed["nodeLabelSelector"] = json!("tier=gold");
    let bad = [
        ("a-second-global", json!({}), "overlay with others: [default/fleet]"),
        ("a-twin", selecting("pool=batch", 0), "overlay with others: [default/batch]"),
        ("garbled", selecting("pool in batch", 1), "labelSelector parse failed"),
        ("mistyped", json!({ "nodeLabelSelector": { "pool": "batch" } }), "must be a string"),
        ("other-key", selecting("zone=a", 1), "invalid key [zone]"),
        ("days", naming(&["n1"], "1d"), "write it in h, m and s"),
        ("mixed", mixed, "both labelSelector and lastDuration"),
    ];
    for (name, spec, _) in &bad {
        lab.fan(name, 9, spec.clone()).await?;
    }
    lab.fan("kube-system/intruder", 9, naming(&["n1"], "1h")).await?;
    let deep = format!("{}1{}", "[".repeat(200), "]".repeat(200));
    let head = r#""apiVersion":"example.com/v1","kind":"Fan","metadata":{"name":"deep"}"#;
    let manifest = format!(r#"{{{head},"spec":{{"config":{{"a":{deep}}}}}}}"#);
    lab.cluster.kubectl(&["create", "--filename=-"], &manifest).await?;
    for (name, _, message) in &bad {
        assert_contains(&lab.condition(FAN, name, "Valid", "ValidateFailed").await?, message);
    }
    lab.condition(FAN, "kube-system/intruder", "Valid", "NamespaceNotAllowed").await?;
    event(&lab.cluster, "deep", "HashFailed").await?;
    controller.until_metric(r#"plimsoll_config_targets{kind="fans.example.com",state="invalid"}"#, 9.0).await?;

    // The exact opposite of a selector is no rival, and the others still roll out.
    lab.fan("unpooled", 3, selecting("!pool", 0)).await?;
    lab.until_winners(["unpooled", "batch", "unpooled"]).await?;
    // A target that an edit spoils keeps its nodes on what they have.
    let before = lab.api.entry("n2", FAN).await?;
    lab.fan("batch", 5, selecting("pool=(", 0)).await?;
    lab.api.delete(&FAN.path("a-twin")).await?;
    lab.condition(FAN, "batch", "RolledOut", "Invalid").await?;
    lab.cluster.assert_at_rest().await?;
    assert_eq!(lab.api.entry("n2", FAN).await?["hash"], before["hash"]);
    let registration = lab.api.get(&Kind::REGISTRATION.path("fans")).await?;
    assert_eq!(items(&registration["status"]["invalidTargetConfigList"]).count(), 9, "{registration}");
    Ok(())
}

#[tokio::test]
async fn a_kind_rolls_out_only_while_exactly_one_registration_names_it() -> Result<()> {
    let lab = Lab::start().await?;
    let registration = Kind::REGISTRATION;
    let _controller = lab.controller(&[])?;
    let pump = Kind { resource: "pumps", kind: "Pump", ..FAN };
    let foreign = Kind { group: "example.org", ..FAN };
    lab.api.register("pumps", pump).await?;
    lab.api.register("foreign", foreign).await?;
    lab.condition(registration, "pumps", "Valid", "TargetTypeNotExist").await?;
    lab.condition(registration, "foreign", "Valid", "TargetTypeNotAllowed").await?;
    lab.install(pump).await?;
    lab.fan("fleet", 1, json!({})).await?;
    lab.until_winners(["fleet"; 3]).await?;

    let before = lab.api.entry("n1", FAN).await?;
    lab.api.register("kube-system/rival", FAN).await?;
    lab.condition(registration, "fans", "Valid", "TargetTypeOverlap").await?;
    lab.fan("fleet", 2, json!({})).await?;
    lab.condition(FAN, "fleet", "Valid", "MatchMoreOrLessThanOneKCC").await?;
    lab.cluster.let_the_leader_work().await?;
    assert_eq!(lab.api.entry("n1", FAN).await?, before);
    lab.api.delete(&registration.path("kube-system/rival")).await?;
    lab.condition(FAN, "fleet", "RolledOut", "Complete").await?;
    assert_ne!(lab.api.entry("n1", FAN).await?, before);
    lab.condition(registration, "pumps", "Valid", "Normal").await?;

    lab.api.delete(&registration.path("fans")).await?;
    assert_eq!(lab.condition(registration, "fans", "Valid", "Terminating").await?, "residue configs: [default/fleet]");
    lab.api.delete(&FAN.path("fleet")).await?;
    lab.until_gone(&registration.path("fans")).await?;
    lab.until_winners([""; 3]).await?;
    let revisions =
        async || lab.api.list("/apis/config.plimsoll.dev/v1alpha1/configrevisions").await.map(|all| all.len());
    plimsoll_lab::until_equal("the number of revisions", 0, revisions).await
}

#[tokio::test]
async fn the_api_server_refuses_a_malformed_target() -> Result<()> {
    let lab = Lab::start().await?;
    lab.cluster.apply(&lab.run("policy fans.example.com").await?).await?;
    let mut both = naming(&["n1"], "1h");
    let mut count = 0;
    both["nodeLabelSelector"] = json!("pool=batch");
    let mut put = async |kind, mut spec: serde_json::Value| {
        count += 1;
        spec.as_object_mut().unwrap().entry("config").or_insert(json!({}));
        Ok(lab.api.put(kind, &format!("t{count}"), spec).await.err().map(|error| format!("{error:#}")))
    };
    plimsoll_lab::until_equal("the policy refuses", true, async || {
        put(FAN, both.clone()).await.map(|e: Option<_>| e.is_some())
    })
    .await?;
    for kind in [FAN, Kind::AGENT_CONFIG] {
        for (spec, message) in [
            (both.clone(), "not both"),
            (naming(&["n1"], "1d"), "write lastDuration in h, m and s"),
            (naming(&[], "1h"), "together, or neither"),
            (selecting("pool in batch", 0), "as for kubectl -l"),
        ] {
            assert_contains(&put(kind, spec).await?.unwrap_or_default(), message);
        }
        for spec in [json!({}), naming(&["n1"], "1h30m"), selecting("!a, b.io/c notin (x,y),d>3,e!=", 1)] {
            assert_eq!(put(kind, spec).await?, None);
        }
    }
    let hasty = json!({ "config": { "topology": { "rescanInterval": "1ms" } } });
    assert_contains(&put(Kind::AGENT_CONFIG, hasty).await?.unwrap_or_default(), "at least 100ms");
    Ok(())
}
