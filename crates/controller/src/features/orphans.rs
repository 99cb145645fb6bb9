//! Removes the objects of a Node that is gone. Garbage collection would miss those that have no owner, or a second one.

use plimsoll_api::config::kind_of;
use plimsoll_api::report::CustomNodeResource;
use plimsoll_api::topology::NodeResourceTopology;
use plimsoll_kube::{ApiError, WorkQueue};

use crate::context::Context;
use crate::node_objects::{ORPHAN_GRACE, remove_orphans};
use crate::state::{ClusterChange, Update};

pub(super) async fn run(context: &Context, with_reports: bool) {
    let queue = WorkQueue::new("orphan");
    let enqueue = |change| match change {
        ClusterChange::Node(Update { name, .. })
        | ClusterChange::Report(Update { name, .. })
        | ClusterChange::Topology { node: name }
            if context.state.read().nodes.get(&name).is_none() =>
        {
            queue.add_after(&name, ORPHAN_GRACE);
        }
        _ => {}
    };
    tokio::join!(
        context.state.for_each_change(enqueue),
        context.work_through(&queue, 1, async |name| reconcile(context, name, with_reports).await),
    );
}

async fn reconcile(context: &Context, name: &str, with_reports: bool) -> Result<(), ApiError> {
    let mut orphans = Vec::new();
    {
        let cluster = context.state.read();
        if cluster.nodes.get(name).is_some() {
            return Ok(());
        }
        let report = cluster.reports.get(name).filter(|_| with_reports).and_then(|entry| entry.metadata.uid.clone());
        orphans.extend(report.map(|uid| (kind_of::<CustomNodeResource>(), uid)));
        orphans
            .extend(cluster.topologies.get(name).map(|entry| (kind_of::<NodeResourceTopology>(), entry.uid.clone())));
    }
    remove_orphans(context, name, orphans).await
}

#[cfg(test)]
mod tests {
    use plimsoll_lab::Reply;
    use serde_json::json;

    use super::*;
    use crate::testing::{context, stored};

    #[tokio::test]
    async fn a_report_goes_only_once_the_api_server_confirms_that_its_node_is_gone() {
        let (context, mut api) = context();
        context.put_report(json!({ "name": "a", "uid": "its-uid" }));
        let (result, calls) = api.serve([stored("1")], reconcile(&context, "a", true)).await;
        result.unwrap();
        assert_eq!(calls[0].summary(), "GET /api/v1/nodes/a");

        let (result, calls) = api.serve([Reply::error(404), stored("2")], reconcile(&context, "a", true)).await;
        result.unwrap();
        assert_eq!(calls[1].summary(), "DELETE /apis/node.katalyst.kubewharf.io/v1alpha1/customnoderesources/a");
        assert_eq!(calls[1].body["preconditions"]["uid"], "its-uid");
    }
}
