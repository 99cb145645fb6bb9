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
async fn under_katalysts_crd() -> Result<()> {
    let Some(crd) = shared("upstream/crds/node.katalyst.kubewharf.io_customnoderesources.yaml") else { return Ok(()) };
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    cluster.apply(&std::fs::read_to_string(crd)?).await?;
    plugins_come_and_go(cluster).await
}
