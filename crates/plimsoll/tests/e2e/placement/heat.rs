//! New pods avoid a node that is busy on low requests.

use anyhow::Result;
use plimsoll_lab::{ClusterSetup, Machine, Node, Pod, items, stdout_of, until_equal};
use serde_json::json;

use super::POOL;
use crate::support::{Daemon, as_admin, assert_contains, cluster_with_crds, plimsoll};

const TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-hot";

#[tokio::test]
async fn new_pods_avoid_a_hot_node_while_a_cooler_one_has_room() -> Result<()> {
    let mut cluster = cluster_with_crds(ClusterSetup::default()).await?;
    cluster.start_scheduler()?;
    let api = &cluster.api;
    let _controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    api.set_ratio(POOL, "2").await?;
    let mut running = Vec::new();
    for (name, request, used) in [("node-a", "1", 27.0), ("node-b", "20", 1.0)] {
        let mut node = Node::new(&cluster, name, Machine::default())?.without_pinning();
        node.start(&cluster).await?;
        api.set_pool(name, Some(POOL)).await?;
        Pod::burstable(name, json!({ "cpu": request })).on(name).run(api).await?;
        node.set_usage(name, used, 1 << 30).await?;
        let mut agent = plimsoll().agent(&cluster, &node);
        agent.args(["--estimator=peak", "--warm-up=2s"]);
        running.push((Daemon::start(&cluster, agent)?, node));
    }
    let is_tainted =
        async |node| Ok(items(&api.node(node).await?["spec"]["taints"]).any(|taint| taint["key"] == TAINT));
    until_equal("the hot node has the taint", true, async || is_tainted("node-a").await).await?;
    assert!(!is_tainted("node-b").await?);
    assert_contains(&stdout_of(as_admin(&cluster, "status")).await?, "of the shared CPUs is in use: node-a");
    for name in ["new-1", "new-2", "new-3"] {
        Pod::burstable(name, json!({ "cpu": "4" })).run(api).await?;
        assert_eq!(api.pod(name).await?["spec"]["nodeName"], "node-b");
    }

    // With no room elsewhere the taint would only keep Karpenter from counting on the node.
    api.patch("/api/v1/nodes/node-b", json!({ "spec": { "unschedulable": true } })).await?;
    until_equal("the hot node has the taint", false, async || is_tainted("node-a").await).await?;
    api.patch("/api/v1/nodes/node-b", json!({ "spec": { "unschedulable": false } })).await?;
    until_equal("the hot node has the taint", true, async || is_tainted("node-a").await).await?;
    api.delete_config(POOL).await?;
    until_equal("the node has the taint outside any pool", false, async || is_tainted("node-a").await).await
}
