use anyhow::Result;
use plimsoll_lab::{ClusterSetup, Node, Pod, find};
use serde_json::{Value, json};

use super::{NODE, REPORT, assert_at_rest, start_agent, until_reported};
use crate::support::{Daemon, cluster_with_crds, plimsoll};

#[tokio::test]
async fn with_a_pinned_pod_only_the_shared_cpus_are_amplified() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    let _plugin = node.add_devices("example.com/gpu", &[&[0], &[1]]).await?;
    let agent = start_agent(&cluster, &node, &["--device-zones=example.com/gpu=GPU", "--report-labels=tier=gold"])?;
    let _controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    api.set_pool(NODE, Some("batch")).await?;
    api.put_config(
        "batch",
        json!({ "nodeOvercommitSelectorVal": "batch", "resourceOvercommitRatio": { "cpu": "2", "memory": "2" } }),
    )
    .await?;
    api.until_allocatable(NODE, "cpu", "60").await?;
    Pod::guaranteed("pinned", json!({ "cpu": "4", "memory": "2Gi", "example.com/gpu": "1" })).on(NODE).run(api).await?;
    api.until_allocatable(NODE, "cpu", "56").await?;
    api.until_allocatable(NODE, "memory", "125Gi").await?;

    let consumer =
        format!("default/pinned/{}", api.pod("pinned").await?["metadata"]["uid"].as_str().unwrap_or_default());
    let amounts = |cpu, memory| json!({ "cpu": cpu, "memory": memory, "hugepages-2Mi": "1Gi", "example.com/gpu": "1" });
    let one = json!({ "example.com/gpu": "1" });
    let numa = json!({
        "type": "Numa", "name": "0",
        "resources": { "capacity": amounts("16", "64Gi"), "allocatable": amounts("14", "62Gi") },
        "attributes": [{ "name": "numa_distance", "value": "10,32" }, { "name": "reserved_cpu_list", "value": "0,16" }],
        "allocations": [{ "consumer": consumer, "requests": { "cpu": "4", "memory": "2Gi", "example.com/gpu": "1" } }],
        "children": [{
            "type": "GPU", "name": "dev0", "resources": { "capacity": one, "allocatable": one },
            "allocations": [{ "consumer": consumer, "requests": one }],
        }],
    });
    until_reported(api, "/status/topologyZone/0", json!({ "type": "Socket", "name": "0", "children": [numa] })).await?;
    let report = api.get(REPORT).await?;
    assert_eq!(report["status"]["topologyPolicy"], "SingleNUMANodeContainerLevel");
    assert_eq!(report["metadata"]["labels"]["tier"], "gold");
    let property = |name| &find(&report["spec"]["nodeResourceProperties"], "propertyName", name)["propertyQuantity"];
    assert_eq!([property("numa"), property("cpu"), property("memory")], ["2", "32", "128Gi"]);
    assert_at_rest(&cluster, &agent).await?;

    node.finish("pinned").await?;
    api.until_allocatable(NODE, "cpu", "60").await?;
    until_reported(api, "/status/topologyZone/0/children/0/allocations", Value::Null).await
}

#[tokio::test]
async fn a_deleted_or_undecodable_object_is_repaired_while_the_node_exists() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut node = Node::join(&cluster, NODE).await?;
    let api = &cluster.api;
    let agent = start_agent(&cluster, &node, &["--plugin-grace=2s", "--disable-reporters=system"])?;
    agent.until_ready().await?;
    let cpus = "/status/topologyZone/0/children/0/resources/capacity/cpu";
    let spoilt =
        json!([{ "type": "Socket", "name": "0", "children": [{ "resources": { "capacity": { "cpu": "abc" } } }, 7] }]);
    let too_deep = (0..70).fold(json!([]), |children, _| json!([{ "type": "T", "name": "n", "children": children }]));
    for zones in [spoilt, too_deep] {
        api.patch(&format!("{REPORT}/status"), json!({ "status": { "topologyZone": zones } })).await?;
        until_reported(api, cpus, "16").await?;
    }

    api.delete(REPORT).await?;
    until_reported(api, cpus, "16").await?;
    until_reported(api, "/metadata/ownerReferences/0/uid", api.node(NODE).await?["metadata"]["uid"].take()).await?;
    until_reported(api, "/spec", Value::Null).await?;

    node.stop();
    until_reported(api, "/status/topologyZone", Value::Null).await?;
    api.delete("/api/v1/nodes/node-a").await?;
    api.delete(REPORT).await?;
    agent.until_unready("cannot read the Node that is to own the report").await?;
    assert!(!api.exists(REPORT).await?);
    Ok(())
}
