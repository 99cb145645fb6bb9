//! The ways in which a floor could come out too low, each followed by a restart of the kubelet.

use anyhow::Result;
use plimsoll_lab::{Machine, Node, Pod, Proxy, Weather, find, put, until_equal};
use serde_json::json;

use super::{Lab, Mode, NODE, POOL, worker};
use crate::support::{as_admin, assert_contains, outcome, plimsoll};

in_both_modes!(
    pods_count_when_the_watch_has_stalled_and_when_the_node_was_replaced,
    a_static_pod_whose_mirror_is_refused_counts,
    asking_for_a_resize_keeps_no_node_above_its_target,
);

async fn pods_count_when_the_watch_has_stalled_and_when_the_node_was_replaced(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let mut node = Node::new(&lab.cluster, NODE, Machine::default())?.without_pinning();
    node.start(&lab.cluster).await?;
    let first_labels = lab.api.node(NODE).await?["metadata"]["labels"].take();
    lab.api.set_pool(NODE, Some(POOL)).await?;
    let proxy = Proxy::start(&lab.cluster, "controller").await?;
    let mut controller = lab.double(&[&format!("--kubeconfig={}", proxy.kubeconfig.display())]).await?;
    lab.heartbeats(1).await?;

    proxy.set(Weather::PodWatchStalled);
    for index in 0..5 {
        worker(index).on(NODE).run(&lab.api).await?;
    }
    let before = lab.api.node(NODE).await?;
    lab.api.set_ratio(POOL, "1.2").await?;
    lab.until_shown("50", true).await?;
    assert_eq!(lab.survivors(&mut node).await?.len(), 5);
    assert_eq!(lab.api.cpu_history(&before).await?, ["60", "50"]);

    let pool_labels = before["metadata"]["labels"].clone();
    for labels in [pool_labels, first_labels] {
        controller.kill();
        let manifest = json!({ "metadata": { "name": NODE, "labels": labels } });
        lab.api.replace("/api/v1/nodes/node-a", manifest).await?;
        lab.until_shown("30", false).await?;
        assert_contains(
            &outcome(as_admin(&lab.cluster, "doctor")).await?.1,
            "a restart of the kubelet would fail some",
        );
        controller = lab.controller(&[])?;
        lab.until_shown("50", true).await?;
        assert_eq!(lab.survivors(&mut node).await?.len(), 5);
    }
    Ok(())
}

async fn a_static_pod_whose_mirror_is_refused_counts(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
    lab.api.create("/api/v1/namespaces", json!({ "metadata": { "name": "strict", "labels": labels } })).await?;
    let mut manifest = Pod::burstable("proxy", json!({ "cpu": "4" })).manifest;
    manifest["apiVersion"] = json!("v1");
    manifest["kind"] = json!("Pod");
    manifest["metadata"]["namespace"] = json!("strict");
    let mut node = Node::new(&lab.cluster, NODE, Machine::default())?.without_pinning();
    let file = node.root().join("var/lib/manifests/proxy.json");
    put(&file, manifest)?;
    node.config["staticPodPath"] = json!("/var/lib/manifests");
    node.start(&lab.cluster).await?;
    lab.api.set_pool(NODE, Some(POOL)).await?;
    let _agent = plimsoll().start_agent(&lab.cluster, &node)?;
    let _controller = lab.double(&[]).await?;
    lab.heartbeats(1).await?;
    for index in 0..4 {
        worker(index).on(NODE).run(&lab.api).await?;
    }
    let status_says_so =
        async || Ok(outcome(as_admin(&lab.cluster, "status")).await?.1.contains("Static pods have no mirror"));
    until_equal("whether status names the cause", true, status_says_so).await?;

    let before = lab.api.node(NODE).await?;
    lab.api.set_ratio(POOL, "1").await?;
    lab.until_shown("44", true).await?;
    assert_eq!(lab.survivors(&mut node).await?.len(), 4);
    assert!(node.running_pods().contains(&"proxy-node-a".into()));
    assert_eq!(lab.api.cpu_history(&before).await?, ["60", "44"]);
    std::fs::remove_file(file)?;
    lab.until_shown("40", true).await
}

async fn asking_for_a_resize_keeps_no_node_above_its_target(mode: Mode) -> Result<()> {
    let lab = Lab::start(mode).await?;
    let (_controller, mut node) = lab.doubled_node(3).await?;
    lab.api.set_ratio(POOL, "1").await?;
    lab.until_shown("30", false).await?;
    // The kubelet judges a resize by the Node as it has last seen it.
    lab.cluster.let_the_leader_work().await?;
    let before = lab.api.node(NODE).await?;
    for index in 0..3 {
        let name = format!("worker-{index}");
        let patch =
            json!({ "spec": { "containers": [{ "name": "main", "resources": { "requests": { "cpu": "20" } } }] } });
        lab.cluster
            .kubectl(&["patch", "pod", &name, "--subresource=resize", "--patch", &patch.to_string()], "")
            .await?;
        let answer = async || {
            Ok(find(&lab.api.pod(&name).await?["status"]["conditions"], "type", "PodResizePending")["reason"].clone())
        };
        until_equal("the kubelet's answer", "Deferred", answer).await?;
    }
    assert_eq!(lab.survivors(&mut node).await?.len(), 3);
    assert_eq!(lab.api.cpu_history(&before).await?, ["30"]);
    Ok(())
}
