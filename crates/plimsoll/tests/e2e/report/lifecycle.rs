use anyhow::Result;
use plimsoll_lab::{ClusterSetup, until_equal};
use serde_json::json;

use super::{NODE, REPORT, until_reported};
use crate::support::{Daemon, add_bare_node, cluster_with_crds, plimsoll};

#[tokio::test]
async fn each_node_has_one_report_with_its_labels_for_as_long_as_it_exists() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = "/api/v1/nodes/node-a";
    let api = &cluster.api;
    let _controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    add_bare_node(&cluster, NODE, None).await?;
    api.patch(node, json!({ "metadata": { "labels": { "a": "" } } })).await?;
    until_reported(api, "/metadata/labels", json!({ "a": "" })).await?;
    let uid = api.node(NODE).await?["metadata"]["uid"].take();
    let owner = json!({
        "apiVersion": "v1",
        "kind": "Node",
        "name": NODE,
        "uid": uid,
        "controller": true,
        "blockOwnerDeletion": true,
    });
    until_reported(api, "/metadata/ownerReferences", json!([owner])).await?;

    let other = json!({ "apiVersion": "v1", "kind": "Namespace", "name": "theirs", "uid": "1" });
    api.patch(REPORT, json!({ "metadata": { "labels": { "theirs": "kept" }, "ownerReferences": [other] } })).await?;
    api.patch(node, json!({ "metadata": { "labels": { "a": null, "b": "" } } })).await?;
    until_reported(api, "/metadata/labels", json!({ "b": "", "theirs": "kept" })).await?;
    until_reported(api, "/metadata/ownerReferences", json!([other, owner])).await?;

    api.delete(REPORT).await?;
    until_reported(api, "/metadata/labels", json!({ "b": "" })).await?;
    api.delete(node).await?;
    until_equal("whether the report exists", false, async || api.exists(REPORT).await).await
}
