//! One table of status writes, against each admission step on the real API server.

use anyhow::{Context, Result};
use plimsoll_api::node::NodeStatus;
use plimsoll_api::overcommit::annotations::{Annotations, read_amounts};
use plimsoll_core::overcommit::StatusWrite;
use plimsoll_core::{Quantity, Resource};
use plimsoll_lab::{eventually, until_equal};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Lab, Mode, NODE, POOL, REGISTRATIONS, shown};
use crate::support::{add_bare_node, amounts};

in_both_modes!(every_write_is_held_to_the_amounts, an_amplified_node_at_rest_stores_nothing);

const PHYSICAL: &str = "30/32 120Gi/128Gi";
/// With 4 CPUs pinned and ratios of 2 and 1.15.
const ADVERTISED: &str = "56/32 138Gi/128Gi";
const STATUS: &str = "/api/v1/nodes/node-a/status";

/// As a dry run, each write is judged by the admission step alone: the controller never sees it.
async fn dry_run(lab: &Lab, node: Value) -> Result<Value> {
    lab.api.replace(&format!("{STATUS}?dryRun=All"), node).await
}

fn reporting(node: &Value, sizes: &str) -> Value {
    let mut node = node.clone();
    let (cpu, memory) = sizes.split_once(' ').unwrap_or_default();
    for field in ["allocatable", "capacity"] {
        node["status"][field] = amounts(cpu, memory)[field].take();
    }
    node
}

fn values(sizes: &str) -> Result<Vec<Quantity>> {
    Ok(sizes.split([' ', '/']).map(str::parse).collect::<Result<_, _>>()?)
}

fn annotated(node: &Value, kind: &str) -> Result<Vec<Quantity>> {
    let keys = ["allocatable_cpu", "capacity_cpu", "allocatable_memory", "capacity_memory"];
    let value = |key| {
        node["metadata"]["annotations"][format!("katalyst.kubewharf.io/{kind}_{key}")].as_str().unwrap_or_default()
    };
    values(&keys.map(value).join(" "))
}

async fn check_table(lab: &Lab) -> Result<()> {
    let stored = lab.api.node(NODE).await?;
    let edited = |sizes, edit: fn(&mut Value)| {
        let mut node = reporting(&stored, sizes);
        edit(&mut node);
        node
    };
    let stale: fn(&mut Value) = |node| {
        node["metadata"]["annotations"]["katalyst.kubewharf.io/overcommit_allocatable_cpu"] = json!("90");
        node["metadata"]["annotations"]["katalyst.kubewharf.io/overcommit_capacity_cpu"] = json!("96");
        node["metadata"]["annotations"]["overcommit.plimsoll.dev/record"] = json!("{}");
    };
    let report = |sizes| reporting(&stored, sizes);
    for (case, node, physical, advertised) in [
        ("a heartbeat", report(PHYSICAL), PHYSICAL, ADVERTISED),
        ("another client sends back what it read", stored.clone(), PHYSICAL, ADVERTISED),
        ("or what it read long ago", edited("90/96 138Gi/128Gi", stale), PHYSICAL, ADVERTISED),
        (
            "or drops the annotations",
            edited(ADVERTISED, |node| node["metadata"]["annotations"] = json!(null)),
            PHYSICAL,
            ADVERTISED,
        ),
        ("or the labels", edited(ADVERTISED, |node| node["metadata"]["labels"] = json!(null)), PHYSICAL, ADVERTISED),
        ("or the amounts", edited(ADVERTISED, |node| node["status"] = json!({})), PHYSICAL, ADVERTISED),
        ("the kubelet cannot read the machine", report("0/0 0/0"), PHYSICAL, ADVERTISED),
        ("more is reserved", report("28/32 110Gi/128Gi"), "28/32 110Gi/128Gi", ADVERTISED),
        ("and the kubelet omits the rest", report("28/32 138Gi/128Gi"), "28/32 120Gi/128Gi", ADVERTISED),
        (
            "a reboot costs 4 KiB",
            report("30/32 125829116Ki/134217724Ki"),
            "30/32 125829116Ki/134217724Ki",
            "56/32 138Gi/134217724Ki",
        ),
        ("half the machine is gone", report("14/16 60Gi/64Gi"), "14/16 60Gi/64Gi", "24/16 69Gi/64Gi"),
        (
            "fewer CPUs are left than are pinned",
            report("1500m/2 120Gi/128Gi"),
            "1500m/2 120Gi/128Gi",
            "1500m/2 138Gi/128Gi",
        ),
        ("it has grown", report("126/128 20Ti/24Ti"), "126/128 20Ti/24Ti", "248/128 23Ti/24Ti"),
    ] {
        let result = dry_run(lab, node).await.context(case)?;
        assert_eq!(values(&shown(&result))?, values(advertised)?, "{case}");
        assert_eq!(annotated(&result, "overcommit")?, values(advertised)?, "{case}");
        assert_eq!(annotated(&result, "original")?, values(physical)?, "{case}");
        let record = |node: &Value| node["metadata"]["annotations"]["overcommit.plimsoll.dev/record"].clone();
        assert_eq!(record(&result), record(&stored), "{case}");
        assert_eq!(result["metadata"]["labels"]["overcommit.plimsoll.dev/managed"], "true", "{case}");
    }

    // The policy has a branch of its own for this one.
    let routine = dry_run(lab, report(PHYSICAL)).await?;
    assert_eq!(routine["status"], stored["status"]);
    assert_eq!(routine["metadata"]["annotations"], stored["metadata"]["annotations"]);

    // The test for a quiet heartbeat shares a mutation with the amounts, so no condition may make it fail.
    let [ready, other] = [0, 1].map(|index| stored["status"]["conditions"][index].clone());
    let at = |condition: &Value, time: Value| {
        let mut condition = condition.clone();
        condition["lastHeartbeatTime"] = time;
        condition
    };
    for conditions in [
        json!([at(&ready, Value::Null), other]),
        json!([ready, at(&other, json!("2026-01-01T00:00:10Z"))]),
        json!([at(&ready, json!("9999-01-01T00:00:00Z")), other]),
        json!([at(&ready, json!("0002-01-01T00:00:00Z")), other]),
        json!([ready, ready]),
        json!([other, ready]),
        json!([{}, {}]),
        json!([]),
    ] {
        let mut node = report(PHYSICAL);
        node["status"]["conditions"] = conditions.clone();
        assert_eq!(shown(&dry_run(lab, node).await?), ADVERTISED, "{conditions}");
    }

    for (case, sizes, ready, time, kept) in [
        ("nothing is new", PHYSICAL, "True", "2026-01-01T00:04:59Z", true),
        ("only the CPUs are the kubelet's", "30/32 138Gi/128Gi", "True", "2026-01-01T00:00:10Z", true),
        ("five minutes have passed", PHYSICAL, "True", "2026-01-01T00:05:00Z", false),
        ("a condition has changed", PHYSICAL, "False", "2026-01-01T00:00:10Z", false),
        ("the clock has gone back", PHYSICAL, "True", "2025-01-01T00:00:00Z", false),
        ("it is not the kubelet's heartbeat", ADVERTISED, "True", "2026-01-01T00:00:10Z", false),
    ] {
        let mut node = report(sizes);
        node["status"]["conditions"][0] = json!({ "type": "Ready", "status": ready, "lastHeartbeatTime": time });
        let result = dry_run(lab, node).await?;
        let want = if kept { "2026-01-01T00:00:00Z" } else { time };
        assert_eq!(result["status"]["conditions"][0]["lastHeartbeatTime"], want, "{case}");
        assert_eq!(shown(&result), ADVERTISED, "{case}");
    }
    Ok(())
}

/// Holds the admission step to the core's own function, on writes that nobody thought of.
async fn check_generated_writes(lab: &Lab) -> Result<()> {
    let stored = lab.api.node(NODE).await?;
    let size_in = |node: &Value, resource| anyhow::Ok(NodeStatus::deserialize(&node["status"])?.size(resource));
    let annotations_of = |node: &Value| Annotations::deserialize(&node["metadata"]["annotations"]);
    let mut random = fastrand::Rng::with_seed(11);
    for round in 0..120 {
        // Every other write is a routine one, or all but that.
        let mut amount = |field: usize, usual: [&str; 4], most: u64, unit: &str| match random.usize(..8) {
            _ if round % 2 == 0 && random.usize(..4) > 0 => usual[field].to_owned(),
            index @ ..4 => usual[index].to_owned(),
            _ => format!("{}{unit}", random.u64(..most)),
        };
        let cpus = [0, 1].map(|field| amount(field, ["30", "32", "56", "60"], 200_000, "m")).join("/");
        let memory = [0, 1].map(|field| amount(field, ["120Gi", "128Gi", "138Gi", "125Gi"], 1 << 30, "Ki")).join("/");
        let incoming = reporting(&stored, &format!("{cpus} {memory}"));
        let admitted = dry_run(lab, incoming.clone()).await?;
        for resource in Resource::ALL {
            let enforced = read_amounts(&annotations_of(&stored)?, resource).context("no amounts")?;
            let write = StatusWrite {
                stored: enforced.advertised,
                incoming: size_in(&incoming, resource)?,
                ..StatusWrite::default()
            };
            let want = enforced.admit(resource, &write);
            assert_eq!(read_amounts(&annotations_of(&admitted)?, resource), Some(want), "{cpus} {memory}");
            assert_eq!(size_in(&admitted, resource)?, want.advertised, "{cpus} {memory}");
        }
    }
    Ok(())
}

async fn prepare(lab: &Lab) -> Result<()> {
    add_bare_node(&lab.cluster, NODE, Some(POOL)).await?;
    let conditions = json!([
        { "type": "Ready", "status": "True", "lastHeartbeatTime": "2026-01-01T00:00:00Z" },
        { "type": "SomeoneElses", "status": "False" },
    ]);
    lab.patch_status(NODE, json!({ "conditions": conditions })).await?;
    lab.report(json!({ "overcommit_cpu_manager": "static", "guaranteed_cpus": "4" }), None).await?;
    let spec =
        json!({ "nodeOvercommitSelectorVal": POOL, "resourceOvercommitRatio": { "cpu": "2", "memory": "1.15" } });
    lab.api.put_config(POOL, spec).await?;
    until_equal("the amounts", ADVERTISED, async || Ok(shown(&lab.api.node(NODE).await?))).await
}

async fn every_write_is_held_to_the_amounts(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let mut controller = lab.controller(&[])?;
    prepare(&lab).await?;
    lab.condition(POOL, "Enforced", if mode == Mode::Policy { "AdmissionPolicy" } else { "Webhook" }).await?;
    check_table(&lab).await?;
    check_generated_writes(&lab).await?;

    add_bare_node(&lab.cluster, "in-no-pool", None).await?;
    let untouched = lab.patch_status("in-no-pool", amounts("14/16", "1Gi/2Gi")).await?;
    assert_eq!(shown(&untouched), "14/16 1Gi/2Gi");
    lab.cluster.assert_at_rest().await?;
    assert_eq!(lab.api.node("in-no-pool").await?, untouched);
    assert_eq!(untouched["metadata"]["annotations"], Value::Null);

    // Amounts that got past the step are put right by the next write, though that changes nothing itself.
    if mode == Mode::Policy {
        controller.terminate().await?;
        let original = "katalyst.kubewharf.io/original_capacity_cpu";
        let edited =
            lab.api.patch("/api/v1/nodes/node-a", json!({ "metadata": { "annotations": { original: "1" } } })).await?;
        assert_eq!(dry_run(&lab, reporting(&edited, PHYSICAL)).await?["metadata"]["annotations"][original], "32");
        lab.api.patch("/api/v1/nodes/node-a", json!({ "metadata": { "annotations": { original: "32" } } })).await?;
        let past_the_step = format!("{STATUS}?fieldManager=plimsoll-controller");
        let drifted = lab.api.patch(&past_the_step, json!({ "status": amounts("30/32", "120Gi/128Gi") })).await?;
        assert_eq!([shown(&drifted), shown(&dry_run(&lab, drifted).await?)], [PHYSICAL, ADVERTISED]);
    }
    Ok(())
}

#[tokio::test]
async fn the_webhook_works_on_the_oldest_supported_kubernetes() -> Result<()> {
    every_write_is_held_to_the_amounts(Mode::WebhookOnOldest).await
}

#[tokio::test]
async fn switching_between_the_modes_leaves_no_gap_and_doubles_nothing() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let webhook = format!("{REGISTRATIONS}/mutatingwebhookconfigurations/overcommit.plimsoll.dev");
    let backstop = format!("{REGISTRATIONS}/validatingadmissionpolicies/overcommit.plimsoll.dev");
    let policy = format!("{REGISTRATIONS}beta1/mutatingadmissionpolicies/overcommit.plimsoll.dev");
    let registered = async || {
        Ok([lab.api.exists(&policy).await?, lab.api.exists(&webhook).await?, lab.api.exists(&backstop).await?])
    };
    let mut controller = lab.controller(&["--enforce=policy"])?;
    prepare(&lab).await?;
    let heartbeat = reporting(&lab.api.node(NODE).await?, PHYSICAL);
    let until_registered = async |want| {
        until_equal("the registrations", want, async || {
            assert_eq!(shown(&dry_run(&lab, heartbeat.clone()).await?), ADVERTISED);
            registered().await
        })
        .await
    };

    controller.terminate().await?;
    let mut controller = lab.controller(&["--enforce=webhook"])?;
    until_registered([true, true, true]).await?;
    controller.logs("the webhook answers").await?;
    check_table(&lab).await?;
    until_registered([false, true, true]).await?;

    // As in a rolling update, the webhook stays up while a replica with the other mode takes over.
    let standby_port = lab.another_port()?;
    let successor = lab.controller(&["--enforce=auto", "--keep-webhook-for=1s", &standby_port])?;
    successor.until_ready().await?;
    let path = "/apis/coordination.k8s.io/v1/namespaces/default/leases/plimsoll-controller";
    let first_leader = lab.api.get(path).await?["spec"]["holderIdentity"].take();
    eventually("the successor leads", async || {
        let lease = lab.api.get(path).await?;
        if lease["spec"]["holderIdentity"] == first_leader {
            let taken = json!({ "holderIdentity": "someone-else", "leaseDurationSeconds": 1 });
            lab.api.patch(path, json!({ "metadata": lease["metadata"], "spec": taken })).await?;
        }
        anyhow::ensure!(successor.metric("plimsoll_leader").await? == 1.0);
        Ok(())
    })
    .await?;
    until_registered([true, false, false]).await?;
    controller.kill();
    check_table(&lab).await
}

async fn an_amplified_node_at_rest_stores_nothing(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let _running = lab.doubled_node(0).await?;
    lab.heartbeats(2).await?;
    let before = lab.api.node(NODE).await?;
    lab.heartbeats(6).await?;
    assert_eq!(lab.api.node(NODE).await?, before);

    // Another client's patch carries the amplified amounts, and must not amplify them again.
    for round in 0..3 {
        let patched = lab
            .patch_status(NODE, json!({ "phase": "Running", "nodeInfo": { "machineID": round.to_string() } }))
            .await?;
        assert_eq!(shown(&patched), shown(&before));
    }
    lab.cluster.assert_at_rest().await
}

#[tokio::test]
async fn the_policy_is_cheap_only_while_that_is_safe() -> Result<()> {
    let lab = Lab::start(Mode::Policy).await?;
    let mut controller = lab.controller(&[])?;
    prepare(&lab).await?;
    let policies = format!("{REGISTRATIONS}beta1/mutatingadmissionpolicies");
    let until_shaped = async |reinvocation: &str, is_by_label: bool| {
        until_equal("the policy's shape", json!([reinvocation, is_by_label]), async || {
            let spec = lab.api.get(&format!("{policies}/overcommit.plimsoll.dev")).await?["spec"].take();
            Ok(json!([
                spec["reinvocationPolicy"],
                spec["matchConstraints"]["objectSelector"]["matchExpressions"].is_array()
            ]))
        })
        .await
    };
    until_shaped("Never", true).await?;

    let rules =
        json!([{ "apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["nodes/status"] }]);
    let mutations = json!([{ "patchType": "JSONPatch", "jsonPatch": { "expression": "[JSONPatch{op: 'test', path: '/kind', value: 'Node'}]" } }]);
    let spec = json!({ "matchConstraints": { "resourceRules": rules }, "reinvocationPolicy": "Never", "mutations": mutations });
    lab.api.create(&policies, json!({ "metadata": { "name": "rival" }, "spec": spec })).await?;
    until_shaped("IfNeeded", true).await?;
    lab.api.delete(&format!("{policies}/rival")).await?;
    until_shaped("Never", true).await?;

    // As many as are still compared must stay within what CEL may cost.
    let conditions = |time: &str| {
        let condition = |number| json!({ "type": format!("T{number}"), "status": "False", "lastHeartbeatTime": time });
        Vec::from_iter((0..40).map(condition))
    };
    lab.patch_status(NODE, json!({ "conditions": conditions("2026-01-01T00:00:00Z") })).await?;
    let mut heartbeat = reporting(&lab.api.node(NODE).await?, PHYSICAL);
    heartbeat["status"]["conditions"] = json!(conditions("2026-01-01T00:00:10Z"));
    let admitted = dry_run(&lab, heartbeat).await?;
    assert_eq!(shown(&admitted), ADVERTISED);
    assert_eq!(admitted["status"]["conditions"][39]["lastHeartbeatTime"], "2026-01-01T00:00:00Z");

    // A node that has no label, and gets none since its record is of a later format.
    controller.terminate().await?;
    let unlabelled = json!({ "labels": { "overcommit.plimsoll.dev/managed": null }, "annotations": { "overcommit.plimsoll.dev/record": r#"{"version":2}"# } });
    lab.api.patch("/api/v1/nodes/node-a", json!({ "metadata": unlabelled })).await?;
    let _next = lab.controller(&[])?;
    until_shaped("Never", false).await?;
    let heartbeat = reporting(&lab.api.node(NODE).await?, PHYSICAL);
    until_equal("its amounts", ADVERTISED, async || Ok(shown(&dry_run(&lab, heartbeat.clone()).await?))).await
}
