//! Three plugins as processes of their own: the Rust example, and the Python one twice.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use plimsoll_lab::{Cluster, ClusterSetup, Node, Process, find, put, python, until_equal};
use serde_json::{Value, json};

use super::{NODE, REPORT, WRITES, assert_at_rest, plugin_directory, start_agent, until_reported};
use crate::support::{cluster_with_crds, plimsoll, shared};

const GPUS: &str = "/status/resources/capacity/example.com~1gpu";

fn file_of(node: &Node, plugin: &str) -> PathBuf {
    node.root().join(format!("{plugin}.json"))
}

fn start_python_plugin(cluster: &Cluster, node: &Node, name: &str) -> Result<Process> {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut command = Command::new(python()?);
    command.arg("-B").arg(crates.join("plugin/examples/file_plugin.py")).env("PYTHONPATH", crates.join("api/proto"));
    cluster
        .sandbox
        .spawn(name, command.arg(plugin_directory(node).join(format!("deeper/{name}.sock"))).arg(file_of(node, name)))
}

async fn plugins_come_and_go(mut cluster: Cluster) -> Result<()> {
    let node = Node::join(&cluster, NODE).await?;
    let api = cluster.api.clone();
    let example = plimsoll().0.with_file_name("examples").join("kernel");
    let _good = cluster
        .sandbox
        .spawn("kernel", Command::new(example).arg(plugin_directory(&node)))
        .context("build the examples first")?;
    let mut agent = start_agent(&cluster, &node, &[])?;
    let gpus = |count| {
        json!({
            "Resources": { "capacity": { "example.com/gpu": count } },
            "Conditions": [{ "type": "GpuHealthy", "status": "True" }],
            "Annotations": { "example.com/driver": "550" },
        })
    };
    put(&file_of(&node, "mortal"), gpus(2))?;
    put(
        &file_of(&node, "broken"),
        json!({ "TopologyZone": "{", "Finalizers": [], "Annotations": { "example.com/sound": "yes" } }),
    )?;
    let mut mortal = start_python_plugin(&cluster, &node, "mortal")?;
    let _broken = start_python_plugin(&cluster, &node, "broken")?;
    mortal.logs("plugin_registered: true").await?;
    until_reported(&api, GPUS, "2").await?;
    until_reported(&api, "/metadata/annotations/example.com~1sound", "yes").await?;
    until_reported(&api, "/status/topologyZone/1/children/0/name", "1").await?;
    for reason in [r#"plugin "broken": "#, r#"TopologyZone is "{", but must be a list"#, r#""Finalizers" is no field"#]
    {
        agent.logs(reason).await?;
    }
    agent.until_metric(r#"plimsoll_report_source_problems{source="broken"}"#, 2.0).await?;
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let kernel = async || {
        Ok(find(&api.get(REPORT).await?["spec"]["nodeResourceProperties"], "propertyName", "kernel")["propertyValues"]
            .clone())
    };
    until_equal("the kernel", json!([release.trim()]), kernel).await?;

    let theirs = json!({ "type": "Theirs", "status": "False" });
    api.patch(REPORT, json!({ "metadata": { "annotations": { "theirs": "kept" } } })).await?;
    api.patch(&format!("{REPORT}/status"), json!({ "status": { "conditions": [theirs] } })).await?;
    until_reported(&api, "/status/conditions", json!([theirs, { "type": "GpuHealthy", "status": "True" }])).await?;
    assert_at_rest(&cluster, &agent).await?;

    let is_up = r#"plimsoll_report_source_up{source="mortal"}"#;
    agent.until_metric(is_up, 1.0).await?;
    mortal.kill();
    agent.until_metric(is_up, 0.0).await?;
    let before = api.get(REPORT).await?;
    agent.kill();
    agent = start_agent(&cluster, &node, &[])?;
    agent.until_ready().await?;
    assert_at_rest(&cluster, &agent).await?;
    assert_eq!((api.get(REPORT).await?, agent.metric(WRITES).await?), (before, 0.0), "a restart changes nothing");

    cluster.stop_apiserver();
    put(&file_of(&node, "mortal"), gpus(4))?;
    mortal = start_python_plugin(&cluster, &node, "mortal")?;
    agent.until_unready("CustomNodeResource").await?;
    cluster.start_apiserver().await?;
    until_reported(&api, GPUS, "4").await?;

    mortal.kill();
    agent.kill();
    let agent = start_agent(&cluster, &node, &["--plugin-grace=3s"])?;
    until_reported(&api, "/status/resources", Value::Null).await?;
    until_reported(&api, "/status/conditions", json!([theirs])).await?;
    until_reported(&api, "/metadata/annotations/example.com~1driver", Value::Null).await?;
    until_reported(&api, "/metadata/annotations/theirs", "kept").await?;
    until_equal("the kernel", json!([release.trim()]), kernel).await?;
    assert_at_rest(&cluster, &agent).await
}

#[tokio::test]
async fn under_plimsolls_crd() -> Result<()> {
    plugins_come_and_go(cluster_with_crds(ClusterSetup::default()).await?).await
}

#[tokio::test]
#[ignore = "needs the shared data; see docs/lab.md"]
async fn under_katalysts_crd_with_shared_data() -> Result<()> {
    let crd = shared("upstream/crds/node.katalyst.kubewharf.io_customnoderesources.yaml")?;
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    cluster.apply(&std::fs::read_to_string(crd)?).await?;
    plugins_come_and_go(cluster).await
}

#[tokio::test]
async fn every_typed_value_of_the_rust_crate_arrives() -> Result<()> {
    use plimsoll_plugin::{Condition, Plugin, Property, Report, Resources, Taint, TaintEffect, Zone};

    let cluster = crate::support::cluster_with_crds(plimsoll_lab::ClusterSetup::default()).await?;
    let node = plimsoll_lab::Node::join(&cluster, "node-a").await?;
    let _agent = crate::support::Daemon::start(&cluster, crate::support::plimsoll().agent(&cluster, &node))?;
    let fpgas = Resources::new().capacity("example.com/fpga", 2).allocatable("example.com/fpga", "1");
    let report = Report::new()
        .label("example.com/rack", "7")
        .annotation("example.com/owner", "lab")
        .property(Property::values("firmware", ["1.2"]))
        .property(Property::quantity("flash", "2Gi"))
        .taint(Taint::new("worn", TaintEffect::NoSchedule).value("yes").qos_level("shared_cores"))
        .resources(fpgas.clone())
        .zone(Zone::new("Board", "0").attribute("slot", "3").child(Zone::new("FPGA", "0").resources(fpgas)))
        .condition(Condition::new("Flashed", true).because("Done", "all is well"));
    let _plugin = Plugin::listen(super::plugin_directory(&node), "typed", report)?;
    let fpgas = json!({ "capacity": { "example.com/fpga": "2" }, "allocatable": { "example.com/fpga": "1" } });
    let want = json!([
        "7", "lab", ["1.2"], "2Gi",
        [{ "key": "worn", "value": "yes", "effect": "NoSchedule", "qosLevel": "shared_cores" }],
        fpgas, [{ "name": "slot", "value": "3" }], fpgas,
        [{ "type": "Flashed", "status": "True", "reason": "Done", "message": "all is well" }],
    ]);
    plimsoll_lab::until_equal("the values", want, async || {
        let stored = cluster.api.get(REPORT).await?;
        let property = |name| plimsoll_lab::find(&stored["spec"]["nodeResourceProperties"], "propertyName", name);
        let board = plimsoll_lab::find(&stored["status"]["topologyZone"], "type", "Board");
        Ok(json!([
            stored["metadata"]["labels"]["example.com/rack"],
            stored["metadata"]["annotations"]["example.com/owner"],
            property("firmware")["propertyValues"],
            property("flash")["propertyQuantity"],
            stored["spec"]["taints"],
            stored["status"]["resources"],
            board["attributes"],
            board["children"][0]["resources"],
            stored["status"]["conditions"],
        ]))
    })
    .await
}
