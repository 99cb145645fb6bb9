use anyhow::{Context, Result};
use plimsoll_lab::{ClusterSetup, Machine, Node, Pod, find, stdout_of, topology_path, until_equal};
use serde_json::{Value, json};

use super::{GPU, NODE, SCANS, attribute, pinned, start_agent, until_attribute, until_hashed};
use crate::support::{Daemon, add_bare_node, assert_contains, cluster_with_crds, plimsoll};

#[tokio::test]
async fn publishes_the_whole_object_at_once_and_then_only_changes() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    let agent = start_agent(&cluster, &node, &["--rescan-interval=100ms"])?;
    agent.until_ready().await?;
    let object = api.topology(NODE).await?;
    let resource = |name, capacity, allocatable| {
        json!({
            "name": name,
            "capacity": capacity,
            "allocatable": allocatable,
            "available": allocatable,
        })
    };
    let zone = |name, costs: [u32; 2], cpus, memory| {
        json!({
            "name": name, "type": "Node",
            "costs": [{ "name": "node-0", "value": costs[0] }, { "name": "node-1", "value": costs[1] }],
            "resources": [
                resource("cpu", "16", cpus),
                resource("hugepages-2Mi", "1073741824", "1073741824"),
                resource("memory", "68719476736", memory),
            ],
        })
    };
    assert_eq!(
        object["zones"],
        json!([zone("node-0", [10, 32], "14", "66571993088"), zone("node-1", [32, 10], "16", "67645734912")])
    );
    assert_eq!(object["topologyPolicies"], json!(["SingleNUMANodeContainerLevel"]));
    let attributes = [
        ("topologyManagerPolicy", "single-numa-node"),
        ("topologyManagerScope", "container"),
        ("nodeTopologyPodsFingerprint", "pfp0v001ef46db3751d8e999"),
    ];
    assert_eq!(object["attributes"], json!(attributes.map(|(name, value)| json!({ "name": name, "value": value }))));
    let owner =
        json!({ "apiVersion": "v1", "kind": "Node", "name": NODE, "uid": api.node(NODE).await?["metadata"]["uid"] });
    assert_eq!(object["metadata"]["ownerReferences"], json!([owner]));

    let names: [String; 10] = std::array::from_fn(|index| format!("pod-{index}"));
    for name in &names {
        pinned(name, "2").create(api).await?;
    }
    api.until_available(NODE, "cpu", &["0", "10"]).await?;
    agent
        .until_metric(r#"plimsoll_topology_zone_resource{zone="node-1",resource="cpu",kind="available"}"#, 10.0)
        .await?;
    until_hashed(api, &names.each_ref().map(String::as_str)).await?;
    agent.until_counted(SCANS, 3.0).await?;
    let requests = cluster.requests("agent")?;
    assert!(!requests.iter().any(|request| request.resource == "pods" && request.verb == "get"), "no request per pod");
    agent.until_counted(SCANS, 10.0).await?;
    assert_eq!(cluster.requests("agent")?[requests.len()..], [], "no request at rest");
    Ok(())
}

#[tokio::test]
async fn follows_devices_that_come_late_fail_and_span_zones() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::new(&cluster, NODE, Machine::default())?;
    let api = &cluster.api;
    node.config["topologyManagerPolicy"] = json!("best-effort");
    node.start(&cluster).await?;
    let agent = start_agent(&cluster, &node, &["--exclude-resources=hugepages-2Mi"])?;
    agent.until_ready().await?;

    let plugin = node.add_devices(GPU, &[&[0], &[1], &[1], &[]]).await?;
    api.until_available(NODE, GPU, &["1", "2"]).await?;
    plugin.fail(1);
    api.until_available(NODE, GPU, &["1", "1"]).await?;

    let _plugin = node.add_devices("example.com/nic", &[&[0, 1]]).await?;
    api.until_available(NODE, "example.com/nic", &["1", "1"]).await?;
    let limits = json!({ "cpu": "2", "memory": "1Gi", "hugepages-2Mi": "2Mi", "example.com/nic": "1" });
    Pod::guaranteed("router", limits).on(NODE).run(api).await?;
    api.until_available(NODE, "example.com/nic", &["0", "0"]).await?;
    api.until_available(NODE, "hugepages-2Mi", &["", ""]).await?;

    let mut command = plimsoll().command(&["topology", NODE, "--host-root"]);
    command.arg(node.root()).env("KUBECONFIG", cluster.kubeconfig("admin"));
    let table = stdout_of(command).await?.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&table, "node-1 example.com/nic 1 1 0 ████████████████████ 100%");
    assert_contains(
        &table,
        "default/router main node-0, node-1 1,17 hugepages-2Mi 2Mi, memory 1Gi example.com/nic dev0",
    );
    Ok(())
}

#[tokio::test]
async fn repairs_a_deleted_or_edited_object_and_keeps_what_is_foreign() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    let path = topology_path(NODE);
    let mut agent = start_agent(&cluster, &node, &[])?;
    agent.until_ready().await?;
    api.delete(&path).await?;
    api.until_available(NODE, "cpu", &["14", "16"]).await?;

    let foreign = json!({ "apiVersion": "v1", "kind": "Namespace", "name": "theirs", "uid": "1" });
    let earlier_node = json!({ "apiVersion": "v1", "kind": "Node", "name": NODE, "uid": "2" });
    let metadata =
        json!({ "labels": { "a": "b" }, "annotations": { "c": "d" }, "ownerReferences": [foreign, earlier_node] });
    api.patch(
        &path,
        json!({ "metadata": metadata, "zones": [], "attributes": [{ "name": "theirs", "value": "kept" }] }),
    )
    .await?;
    api.until_available(NODE, "cpu", &["14", "16"]).await?;
    let stored = api.topology(NODE).await?["metadata"].take();
    assert_eq!(
        [&stored["labels"], &stored["annotations"]["c"], &stored["ownerReferences"][0]],
        [&metadata["labels"], &metadata["annotations"]["c"], &foreign]
    );
    assert_eq!(find(&stored["ownerReferences"], "kind", "Node")["uid"], api.node(NODE).await?["metadata"]["uid"]);

    assert!(agent.terminate().await?.success());
    let _agent = start_agent(&cluster, &node, &["--fingerprint=off"])?;
    until_attribute(api, "nodeTopologyPodsFingerprint", Value::Null).await?;
    assert_eq!(attribute(api, "theirs").await?, "kept");
    Ok(())
}

#[tokio::test]
async fn outlives_restarts_of_the_kubelet_and_the_api_server() -> Result<()> {
    let mut cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::join(&cluster, NODE).await?;
    let api = cluster.api.clone();
    let agent = start_agent(&cluster, &node, &[])?;
    pinned("first", "4").run(&api).await?;
    until_hashed(&api, &["first"]).await?;

    let generation = async || api.topology(NODE).await?["metadata"]["generation"].as_u64().context("no generation");
    let before = generation().await?;
    node.config["topologyManagerScope"] = json!("pod");
    node.start(&cluster).await?;
    until_attribute(&api, "topologyManagerScope", "pod").await?;
    assert_eq!(generation().await?, before + 1, "the zones never look empty while the kubelet starts");

    cluster.stop_apiserver();
    agent.until_unready("check that the API server is up").await?;
    node.start_unready(&cluster).await?;
    cluster.start_apiserver().await?;
    agent.until_ready().await?;
    assert_eq!(generation().await?, before + 1, "nor while it waits for its pods");
    pinned("second", "2").run(&api).await?;
    api.until_available(NODE, "cpu", &["8", "16"]).await?;
    agent.until_ready().await?;

    node.stop();
    api.force_delete_pod("second").await?;
    agent.until_unready("cannot reach the kubelet").await
}

#[tokio::test]
async fn the_exclusive_method_and_the_placement_follow_the_schedulers_reading() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::new(&cluster, NODE, Machine::default())?;
    let api = &cluster.api;
    node.config["topologyManagerPolicyOptions"] = json!({ "max-allowable-numa-nodes": "12" });
    node.start(&cluster).await?;
    let _plugin = node.add_devices(GPU, &[&[1]]).await?;
    Pod::burstable("shared", json!({ "cpu": "1" })).on(NODE).run(api).await?;
    Pod::burstable("init-gpu", json!({})).with_init_container(json!({ GPU: "1" })).on(NODE).run(api).await?;
    for (name, cpu) in [("fractional", "500m"), ("small", "2"), ("large", "16")] {
        pinned(name, cpu).run(api).await?;
    }
    for (rule, hashed) in
        [("broad", &["fractional", "small", "large", "init-gpu"][..]), ("narrow", &["fractional", "small", "large"])]
    {
        let arguments =
            ["--fingerprint=with-exclusive-resources", "--numa-placement", "--scheduler-exclusive-rule", rule];
        let _agent = start_agent(&cluster, &node, &arguments)?;
        until_hashed(api, hashed).await?;
    }
    assert_eq!(attribute(api, "nodeTopologyPodsFingerprintMethod").await?, "with-exclusive-resources");
    assert_eq!(attribute(api, "topologyManagerMaxNUMANodes").await?, "12");
    assert_eq!(
        attribute(api, "topology.node.k8s.io/numaplacement-metadata").await?,
        "npv0v001::ve=leb89::cc=3::nn=2::bn=0"
    );
    assert_eq!(
        api.topology(NODE).await?["zones"][1]["attributes"][0]["name"],
        "topology.node.k8s.io/numaplacement-vector"
    );
    Ok(())
}

#[tokio::test]
async fn warns_of_managers_that_are_off_and_lifts_the_start_up_taint() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::new(&cluster, NODE, Machine::default())?.without_pinning();
    let taints =
        ["example.com/starting", "example.com/theirs"].map(|key| json!({ "key": key, "effect": "NoSchedule" }));
    node.config["registerWithTaints"] = json!(taints);
    node.start(&cluster).await?;
    let agent = start_agent(&cluster, &node, &["--remove-taint=example.com/starting"])?;
    agent.logs("set the kubelet's memoryManagerPolicy to Static").await?;
    agent.until_metric(r#"plimsoll_topology_unpinnable{resource="cpu"}"#, 1.0).await?;
    agent.until_ready().await?;
    assert_eq!(cluster.api.node(NODE).await?["spec"]["taints"], json!([taints[1]]));
    assert_eq!(cluster.api.available(NODE, "cpu").await?, ["0", "0"]);

    cluster.api.delete("/api/v1/nodes/node-a").await?;
    node.start(&cluster).await?;
    cluster.api.delete(&topology_path(NODE)).await?;
    until_equal("the taints", json!([taints[1]]), async || Ok(cluster.api.node(NODE).await?["spec"]["taints"].take()))
        .await
}

#[tokio::test]
async fn the_controller_removes_the_objects_of_nodes_that_are_gone_for_good() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    let agent = start_agent(&cluster, &node, &[])?;
    agent.until_ready().await?;
    add_bare_node(&cluster, "stays", None).await?;
    for name in ["stays", "long-gone"] {
        let object = json!({
            "apiVersion": "topology.node.k8s.io/v1alpha2",
            "kind": "NodeResourceTopology",
            "metadata": { "name": name },
            "zones": [],
        });
        cluster.apply(&object.to_string()).await?;
    }
    let _controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    api.delete("/api/v1/nodes/node-a").await?;
    agent.until_unready("the Node is gone").await?;
    let names = async || cluster.kubectl(&["get", "node-res-topo", "-o=jsonpath={..metadata.name}"], "").await;
    until_equal("the objects that are left", "stays", names).await
}
