//! Nodes and pods of the size that they have in a cloud, with no kubelet behind them.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use plimsoll_lab::Api;
use serde_json::{Map, Value, json};

/// As many requests at once as the controller makes.
pub(super) const CONCURRENCY: usize = 16;
pub(super) const PODS: &str = "/api/v1/namespaces/default/pods";

pub(super) fn node_name(index: usize) -> String {
    format!("ip-10-{}-{}-17.eu-west-1.compute.internal", index / 250, index % 250)
}

/// About 9 KiB as the API server returns it: 18 labels, 30 images and the record of its writers.
pub(super) fn node(index: usize) -> Value {
    let name = node_name(index);
    let mut labels = Map::from_iter(
        (0..16).map(|label| (format!("node.example.com/property-{label}"), json!("a-value-of-some-length"))),
    );
    labels.insert("kubernetes.io/hostname".into(), json!(name));
    labels.insert("katalyst.kubewharf.io/overcommit_node_pool".into(), json!("batch"));
    let image = |number| {
        let repository = format!("registry.example.com/team/service-{number}");
        json!({
            "names": [format!("{repository}@sha256:{number:064}"), format!("{repository}:v1.2.3")],
            "sizeBytes": 123_456_789,
        })
    };
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(|kind| {
        let at = "2026-01-01T00:00:00Z";
        let status = if kind == "Ready" { "True" } else { "False" };
        json!({
            "type": kind, "status": status, "reason": "KubeletIsFine", "lastHeartbeatTime": at,
            "lastTransitionTime": at,
        })
    });
    let amounts = |cpu, memory| json!({ "cpu": cpu, "memory": memory, "pods": "110", "ephemeral-storage": "100Gi" });
    let status = json!({
        "capacity": amounts("32", "128Gi"), "allocatable": amounts("30", "120Gi"),
        "conditions": conditions, "images": Vec::from_iter((0..30).map(image)),
    });
    json!({ "metadata": { "name": name, "labels": labels }, "status": status })
}

pub(super) fn pod_name(index: usize) -> String {
    format!("checkout-service-7d4b9c8f6d-{index:06}")
}

pub(super) fn pod(index: usize, node: usize) -> Value {
    let env = Vec::from_iter(
        (0..4).map(|number| json!({ "name": format!("SETTING_{number}"), "value": "a-value-of-some-length" })),
    );
    let resources = json!({ "requests": { "cpu": "500m", "memory": "1Gi" } });
    let container = json!({
        "name": "main", "image": "registry.example.com/team/checkout:v1.2.3", "env": env, "resources": resources,
    });
    let metadata =
        json!({ "name": pod_name(index), "labels": { "app": "checkout", "pod-template-hash": "7d4b9c8f6d" } });
    json!({ "metadata": metadata, "spec": { "nodeName": node_name(node), "containers": [container] } })
}

pub(super) fn unbound_pod(index: usize) -> Value {
    let mut pod = pod(index, 0);
    pod["spec"]["nodeName"] = Value::Null;
    pod
}

/// Sends one request for each index, and reads no reply, so that this program costs little.
pub(super) async fn send_all(
    api: &Api,
    method: http::Method,
    indices: std::ops::Range<usize>,
    request: impl Fn(usize) -> (String, String),
) -> Result<()> {
    let send = async |index| {
        let (path, body) = request(index);
        api.send_text(method.clone(), &path, body).await.map(drop)
    };
    stream::iter(indices).map(send).buffer_unordered(CONCURRENCY).try_collect().await
}
