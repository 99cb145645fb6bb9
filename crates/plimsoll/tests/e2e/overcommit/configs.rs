//! What a config may say, and what its status answers.

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, until_equal};
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL};
use crate::support::{add_bare_node, assert_contains, event, shared};

impl Lab {
    /// Leaves the CRD as loose as Katalyst's, which also prunes all of the status but the node list.
    async fn loosen_the_crd(&self) -> Result<()> {
        let list = json!({ "type": "array", "items": { "type": "string" } });
        let schema = json!({ "type": "object", "properties": {
            "spec": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
            "status": { "type": "object", "properties": { "matchedNodeList": list } },
        } });
        let version = json!({
            "name": "v1alpha1",
            "served": true,
            "storage": true,
            "subresources": { "status": {} },
            "schema": { "openAPIV3Schema": schema },
        });
        let crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodeovercommitconfigs.overcommit.katalyst.kubewharf.io";
        self.api.patch(crd, json!({ "spec": { "versions": [version] } })).await?;
        plimsoll_lab::eventually("the loose schema is served", async || {
            self.api.put_config("bad", json!({ "nodeOvercommitSelectorVal": "a b" })).await
        })
        .await
        .map(drop)
    }

    async fn until_matched(&self, config: &str, want: Value) -> Result<()> {
        until_equal("matchedNodeList", want, async || {
            Ok(self.api.config(config).await?["status"]["matchedNodeList"].clone())
        })
        .await
    }
}

#[tokio::test]
async fn the_schema_refuses_a_bad_config_and_says_what_to_write() -> Result<()> {
    for mode in [Mode::Webhook, Mode::WebhookOnOldest] {
        let lab = Lab::start(mode).await?;
        let ratios = |ratios| json!({ "resourceOvercommitRatio": ratios });
        let numbers = ["NaN", "Inf", "2,5", "200%", "0.5", "1e300", "1e3", "", " 2", "1.2.3", "-2"]
            .map(Value::from)
            .into_iter()
            .chain([json!(2)]);
        let others = [
            (ratios(json!({ "memory": "2x" })), r#"such as memory: "1.5""#),
            (ratios(json!({ "cpu": 2.5 })), "string"),
            (ratios(json!({ "CPU": "2" })), "use only the keys cpu and memory"),
            (json!({ "nodeOvercommitSelectorVal": "a b" }), "write a label value"),
            (json!({ "nodeOvercommitSelectorVal": "a".repeat(64) }), "up to 63"),
        ];
        for (spec, advice) in
            numbers.map(|cpu| (ratios(json!({ "cpu": cpu })), r#"in quotes, such as cpu: "1.5""#)).chain(others)
        {
            let refusal = lab.api.put_config("bad", spec.clone()).await.err().map(|error| format!("{error:#}"));
            assert_contains(&refusal.unwrap_or_else(|| format!("{spec} was accepted")), advice);
        }
        for text in ["1", "2.50", "+2", "2.", "1e1", "15E-1", "100"] {
            lab.api.put_config("good", ratios(json!({ "cpu": text, "memory": text }))).await?;
        }
        lab.api.put_config("no-spec", Value::Null).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_status_says_whether_it_worked() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let controller = lab.controller(&[])?;
    lab.api.set_ratio(POOL, "2.50").await?;
    assert_contains(&lab.condition(POOL, "Ready", "NoNodes").await?, "overcommit_node_pool=batch");

    for name in ["node-c", NODE, "node-b"] {
        add_bare_node(&lab.cluster, name, Some(POOL)).await?;
    }
    lab.until_matched(POOL, json!(["node-a", "node-b", "node-c"])).await?;
    lab.condition(POOL, "Ready", "Applied").await?;
    let status = lab.api.config(POOL).await?["status"].take();
    assert_eq!(
        [&status["matchedNodes"], &status["appliedNodes"], &status["heldUpNodes"], &status["observedGeneration"]],
        [3, 3, 0, 1]
    );
    assert_eq!(status["physical"], json!({ "cpu": "90", "memory": "360Gi" }));
    assert_eq!(status["advertised"], json!({ "cpu": "225", "memory": "360Gi" }));
    let table = lab.cluster.kubectl(&["get", "noc"], "").await?.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(
        &table,
        r#"OVERCOMMITRATIO SELECTOR MATCHED APPLIED HELD-UP STATUS AGE batch {"cpu":"2.50"} batch 3 3 0 Applied"#,
    );
    event(&lab.cluster, POOL, "Applied").await?;
    controller
        .until_metric(r#"plimsoll_overcommit_allocatable{config="batch",resource="cpu",kind="advertised"}"#, 225.0)
        .await?;

    for (key, want) in [
        ("cpu_overcommit_ratio", json!("2.50")),
        ("memory_overcommit_ratio", json!("1")),
        ("realtime_cpu_overcommit_ratio", Value::Null),
        ("original_allocatable_cpu", json!("30")),
        ("overcommit_capacity_cpu", json!("32")),
        ("overcommit_allocatable_memory", json!("120Gi")),
    ] {
        assert_eq!(lab.annotation(&format!("katalyst.kubewharf.io/{key}")).await?, want, "{key}");
    }
    lab.cluster.assert_at_rest().await?;

    let before = lab.cluster.writes("controller")?.len();
    lab.api.set_ratio(POOL, "1.5").await?;
    lab.condition(POOL, "Ready", "Applied").await?;
    lab.cluster.let_the_leader_work().await?;
    assert_eq!(
        lab.cluster.writes("controller")?[before..].iter().filter(|write| write.contains(" nodes")).count(),
        3,
        "one write a node"
    );

    lab.api.delete("/api/v1/nodes/node-b").await?;
    lab.until_matched(POOL, json!(["node-a", "node-c"])).await?;
    let matched = r#"plimsoll_overcommit_nodes{config="batch",state="matched"}"#;
    controller.until_metric(matched, 2.0).await?;
    lab.api.delete_config(POOL).await?;
    controller.until_no_series(matched).await
}

#[tokio::test]
async fn the_loser_of_two_configs_says_who_won_and_an_empty_selector_selects_nothing() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    add_bare_node(&lab.cluster, "empty-label", Some("")).await?;
    let _controller = lab.doubled_bare_node(&[]).await?;
    lab.api.put_config("nothing", json!({ "resourceOvercommitRatio": { "cpu": "9" } })).await?;
    // It is newer or, within the same second, first by name.
    lab.api
        .put_config("a-rival", json!({ "nodeOvercommitSelectorVal": POOL, "resourceOvercommitRatio": { "cpu": "3" } }))
        .await?;
    lab.until_shown("90", false).await?;
    assert_contains(&lab.condition(POOL, "Ready", "Superseded").await?, "a-rival");
    assert_contains(&event(&lab.cluster, POOL, "Superseded").await?, "a-rival");
    lab.until_matched(POOL, json!([NODE])).await?;
    lab.condition("nothing", "Ready", "NoSelector").await?;
    assert_eq!(lab.api.node("empty-label").await?["metadata"]["annotations"], Value::Null);

    lab.api.delete_config("a-rival").await?;
    lab.until_shown("60", false).await?;
    lab.condition(POOL, "Ready", "Applied").await.map(drop)
}

#[tokio::test]
async fn a_ratio_above_the_maximum_keeps_the_last_good_one_and_says_so() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let mut controller = lab.doubled_bare_node(&[]).await?;
    lab.api.set_ratio(POOL, "25").await?;
    assert_contains(&lab.condition(POOL, "Ready", "Invalid").await?, r#"cpu: "25" is not a ratio from 1 to 10"#);
    lab.until_shown("60", false).await?;
    controller.terminate().await?;
    let _controller = lab.controller(&["--max-ratio=25"])?;
    lab.until_shown("750", false).await
}

#[tokio::test]
async fn a_bad_config_that_is_stored_harms_nothing_across_a_restart() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    lab.loosen_the_crd().await?;
    let mut controller = lab.doubled_bare_node(&[]).await?;
    let before = lab.api.node(NODE).await?;
    for spec in [json!({ "resourceOvercommitRatio": { "cpu": "2,5" } }), json!({ "nodeOvercommitSelectorVal": "a b" })]
    {
        lab.api.put_config(POOL, spec).await?;
        controller.terminate().await?;
        controller = lab.controller(&[])?;
        controller.logs("Invalid: spec.").await?;
        lab.cluster.assert_at_rest().await?;
    }
    assert_eq!(lab.api.cpu_history(&before).await?, ["60"]);

    add_bare_node(&lab.cluster, "node-b", Some("other")).await?;
    lab.api.set_ratio("other", "3").await?;
    lab.api.until_allocatable("node-b", "cpu", "90").await?;
    lab.api.delete_config(POOL).await?;
    lab.until_shown("30", false).await
}

#[tokio::test]
#[ignore = "needs the shared data; see docs/lab.md"]
async fn katalysts_own_crd_and_sample_work_with_shared_data() -> Result<()> {
    let upstream = shared("upstream")?;
    let lab = Lab::around(Cluster::start(ClusterSetup::default()).await?)?;
    for file in [
        "crds/overcommit.katalyst.kubewharf.io_nodeovercommitconfigs.yaml",
        "samples/nodeovercommitconfig-overcommit-demo.yaml",
    ] {
        lab.cluster.apply(&std::fs::read_to_string(upstream.join(file))?).await?;
    }
    add_bare_node(&lab.cluster, NODE, Some("overcommit-demo")).await?;
    let controller = lab.controller(&[])?;
    lab.api.until_allocatable(NODE, "memory", "300Gi").await?;
    lab.until_matched("overcommit-demo", json!([NODE])).await?;
    controller.until_ready().await?;
    lab.cluster.assert_at_rest().await?;

    crate::support::plimsoll().install_crds(&lab.cluster).await?;
    lab.api.put_config("overcommit-demo", json!({ "resourceOvercommitRatio": { "cpu": "2" } })).await?;
    lab.condition("overcommit-demo", "Ready", "Applied").await.map(drop)
}

#[tokio::test]
async fn a_node_that_cannot_be_written_is_named_and_holds_up_no_other() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    add_bare_node(&lab.cluster, "node-b", Some(POOL)).await?;
    add_bare_node(&lab.cluster, NODE, Some(POOL)).await?;
    let rules =
        json!([{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes/status"] }]);
    let validations = json!([{ "expression": "object.metadata.name != 'node-b' || request.dryRun" }]);
    for (kind, spec) in [
        ("policies", json!({ "matchConstraints": { "resourceRules": rules }, "validations": validations })),
        ("policybindings", json!({ "policyName": "frozen", "validationActions": ["Deny"] })),
    ] {
        let path = format!("{}/validatingadmission{kind}", super::REGISTRATIONS);
        lab.api.create(&path, json!({ "metadata": { "name": "frozen" }, "spec": spec })).await?;
    }
    until_equal("node-b is frozen", true, async || Ok(lab.patch_status("node-b", json!({})).await.is_err())).await?;
    let _controller = lab.double(&[]).await?;
    assert_contains(&lab.condition(POOL, "Ready", "WriteFailed").await?, "cannot update Node node-b");
    until_equal("the total", "90", async || Ok(lab.api.config(POOL).await?["status"]["advertised"]["cpu"].clone()))
        .await
}
