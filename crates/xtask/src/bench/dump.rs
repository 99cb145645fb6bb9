//! `plimsoll plan` on the JSON dump of a large cluster, which is made as it is read.

use std::io::{BufWriter, Read, Write};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use plimsoll_lab::Plimsoll;
use serde_json::{Value, json};

use super::fleet;

const CONFIG: &str = "{apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1, kind: NodeOvercommitConfig,
  metadata: {name: batch}, spec: {nodeOvercommitSelectorVal: batch, resourceOvercommitRatio: {cpu: '2'}}}";

pub(super) fn run(plimsoll: Plimsoll<'_>, nodes: usize, pods_per_node: usize) -> Result<()> {
    let config = tempfile::NamedTempFile::new()?;
    std::fs::write(&config, CONFIG)?;
    let mut command = plimsoll.command(&["plan", "-o", "json", "-f", "-", "-f", &config.path().to_string_lossy()]);
    let start = Instant::now();
    let mut plan = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let bytes = write_dump(plan.stdin.take().context("no input")?, nodes, pods_per_node)?;
    // The plan does not fit in the pipe, so the process is still there to be measured when it starts to print.
    let mut output = plan.stdout.take().context("no output")?;
    let mut text = vec![0];
    output.read_exact(&mut text)?;
    let status = std::fs::read_to_string(format!("/proc/{}/status", plan.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    let peak: f64 = peak.context("it ended too soon; use more nodes")?.parse()?;
    output.read_to_end(&mut text)?;
    ensure!(plan.wait()?.success(), "the plan failed");
    let planned = plimsoll_lab::items(&serde_json::from_slice::<Value>(&text)?["nodes"]).count();
    ensure!(planned == nodes, "the plan has {planned} nodes");
    println!(
        "plan on {nodes} nodes and {} pods, {} MiB of JSON: {:.0} s, peak memory {:.0} MiB",
        nodes * pods_per_node,
        bytes >> 20,
        start.elapsed().as_secs_f64(),
        peak / 1024.0
    );
    Ok(())
}

/// Indented and in kubectl's order. Returns the number of bytes.
fn write_dump(input: impl Write, nodes: usize, pods_per_node: usize) -> Result<usize> {
    let template = format!("{:#}", running_pod());
    let node = |index| {
        let mut node = fleet::node(index);
        node["apiVersion"] = json!("v1");
        node["kind"] = json!("Node");
        format!("{node:#}")
    };
    let pod = |index| {
        let named = template.replace(&fleet::pod_name(0), &fleet::pod_name(index));
        named.replace(&fleet::node_name(0), &fleet::node_name(index % nodes))
    };
    let mut input = BufWriter::new(input);
    let mut bytes = 0;
    input.write_all(br#"{"apiVersion": "v1", "items": ["#)?;
    for object in (0..nodes).map(node).chain((0..nodes * pods_per_node).map(pod)) {
        write!(input, "{}{object}", if bytes == 0 { "" } else { ",\n" })?;
        bytes += object.len();
    }
    input.write_all(br#"], "kind": "List"}"#)?;
    input.flush()?;
    Ok(bytes)
}

/// A Deployment's pod with a proxy beside its app, probes, volumes, a status and the record of its writers.
fn running_pod() -> Value {
    let at = "2026-01-01T00:00:00Z";
    let variables =
        Vec::from_iter((0..15).map(|n| json!({ "name": format!("SETTING_{n}"), "value": "a-value-of-some-length" })));
    let mounts = Vec::from_iter(
        (0..3).map(|n| json!({ "name": format!("volume-{n}"), "mountPath": format!("/etc/service/{n}") })),
    );
    let resources = json!({ "requests": { "cpu": "250m", "memory": "512Mi" }, "limits": { "memory": "1Gi" } });
    let probe = json!({ "httpGet": { "path": "/healthz", "port": 8080, "scheme": "HTTP" }, "periodSeconds": 10 });
    let image = format!("registry.example.com/team/checkout@sha256:{:064}", 1);
    let container = |name| {
        json!({
            "name": name, "image": image, "env": variables, "volumeMounts": mounts, "resources": resources,
            "livenessProbe": probe, "readinessProbe": probe, "ports": [{ "containerPort": 8080, "protocol": "TCP" }],
        })
    };
    let container_status = |name| {
        json!({
            "name": name, "image": image, "imageID": image, "containerID": format!("containerd://{:064}", 2),
            "ready": true, "state": { "running": { "startedAt": at } }, "volumeMounts": mounts,
            "resources": resources, "allocatedResources": resources["requests"],
        })
    };
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({ "type": kind, "status": "True", "lastTransitionTime": at }));
    let fields: Value = (0..80).map(|n| (format!("f:field{n}"), json!({ ".": {}, "f:value": {} }))).collect();
    let tolerations = ["not-ready", "unreachable"].map(
        |name| json!({ "key": format!("node.kubernetes.io/{name}"), "operator": "Exists", "effect": "NoExecute" }),
    );
    let uid = "6f1c2d3e-4a5b-4c6d-8e7f-901234567890";
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": fleet::pod_name(0), "namespace": "shop", "uid": uid, "creationTimestamp": at,
            "labels": { "app": "checkout", "pod-template-hash": "7d4b9c8f6d", "version": "1.2.3" },
            "annotations": { "prometheus.io/scrape": "true", "checksum/config": format!("{:064}", 3) },
            "ownerReferences": [{ "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "checkout", "uid": uid }],
            "managedFields": [{ "manager": "kubelet", "operation": "Update", "fieldsV1": fields }],
        },
        "spec": {
            "nodeName": fleet::node_name(0), "containers": [container("main"), container("proxy")],
            "tolerations": tolerations,
        },
        "status": {
            "phase": "Running", "qosClass": "Burstable", "startTime": at, "conditions": conditions,
            "containerStatuses": [container_status("main"), container_status("proxy")],
        },
    })
}
