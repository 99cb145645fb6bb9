//! Gives each Node a CustomNodeResource, with the Node's labels and the Node as its owner.

use plimsoll_api::report::CustomNodeResource;
use plimsoll_core::report::{NODE_LABELS, copy_node_labels};
use plimsoll_kube::{ApiError, WorkQueue};
use serde_json::json;

use crate::access::Write;
use crate::context::Context;
use crate::node_objects::{corrected_owners, write_metadata};
use crate::state::{Cluster, ClusterChange, ReportMetadata};

const CONCURRENCY: usize = 4;

pub(super) async fn run(context: &Context, is_on: bool) {
    if !is_on {
        return;
    }
    let queue = WorkQueue::new("report");
    let enqueue = |change| match change {
        ClusterChange::Node(node) if node.changes(|node| (&node.uid, &node.labels)) => queue.add(&node.name),
        ClusterChange::Report(report) => queue.add(&report.name),
        ClusterChange::ReportsSynced => {
            for name in context.state.read().nodes.keys() {
                queue.add(name);
            }
        }
        _ => {}
    };
    tokio::join!(
        context.state.for_each_change(enqueue),
        context.work_through(&queue, CONCURRENCY, async |name| reconcile(context, name).await),
    );
}

async fn reconcile(context: &Context, name: &str) -> Result<(), ApiError> {
    let Some(write) = needed_write(&context.state.read(), name) else { return Ok(()) };
    context.writer.send(write.with_only_metadata_back()).await?;
    Ok(())
}

/// `None` if the report is as it should be, or if the cluster lacks its CRD.
fn needed_write(cluster: &Cluster, name: &str) -> Option<Write> {
    let node = cluster.nodes.get(name).filter(|_| cluster.reports.is_current())?;
    let absent = ReportMetadata::default();
    let report = cluster.reports.get(name).map_or(&absent, |entry| &entry.metadata);
    let (labels, copied) = copy_node_labels(&node.labels, &report.labels, report.copied_labels.as_deref());
    let owners = corrected_owners(node, &report.owners);
    if labels.is_empty() && report.copied_labels.as_ref() == Some(&copied) && owners.is_none() {
        return None;
    }
    let metadata = json!({
        "labels": labels,
        "annotations": { NODE_LABELS: copied },
        "ownerReferences": owners.as_ref().unwrap_or(&report.owners),
    });
    Some(write_metadata::<CustomNodeResource>(name, report.version.as_deref(), metadata))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{context, node, stored};

    #[tokio::test]
    async fn a_report_is_created_once_and_then_follows_the_labels_of_its_node() {
        let (context, mut api) = context();
        context.put_node(node("a", "batch"));
        let (_, mut calls) = api.serve([stored("2")], reconcile(&context, "a")).await;
        assert_eq!(calls[0].method, "POST");
        let mut metadata = calls[0].body["metadata"].take();
        metadata["resourceVersion"] = json!("2");
        context.put_report(metadata);
        api.serve([], reconcile(&context, "a")).await.0.unwrap();

        context.put_node(node("a", "web"));
        let (_, calls) = api.serve([stored("3")], reconcile(&context, "a")).await;
        assert_eq!(calls[0].body["metadata"]["labels"], node("a", "web")["metadata"]["labels"]);
        assert_eq!(calls[0].body["metadata"]["resourceVersion"], "2");
    }
}
