//! Removes the NodeResourceTopology of a Node that is gone. Those that NFD's drop-in writes have no Node as owner.

use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};
use plimsoll_api::topology::NodeResourceTopology;
use plimsoll_kube::{ApiError, Doing};

use crate::context::Context;

/// Lets a kubelet that is registering again keep its object.
pub(crate) const GRACE: Duration = Duration::from_secs(5);

pub(crate) async fn remove_orphans(context: &Context) {
    context.orphan_queue.run(1, |name| remove_if_orphaned(context, name)).await;
}

async fn remove_if_orphaned(context: &Context, name: String) -> Result<(), ApiError> {
    context.until_cache_is_complete().await;
    let Some(uid) = context.cache().orphaned_topology(&name) else { return Ok(()) };
    context.pacer.wait().await;
    if Api::<Node>::all(context.client.clone()).get_metadata_opt(&name).doing("read a Node").await?.is_some() {
        return Ok(());
    }
    if context.options.dry_run {
        tracing::info!(node = %name, "would remove the NodeResourceTopology of a Node that is gone");
        return Ok(());
    }
    let params = DeleteParams::default().preconditions(Preconditions { uid: Some(uid), resource_version: None });
    let topologies = Api::<NodeResourceTopology>::all(context.client.clone());
    match topologies.delete(&name, &params).doing("delete a NodeResourceTopology").await {
        Err(error) if !error.is_not_found() => return Err(error),
        _ => tracing::info!(node = %name, "removed the NodeResourceTopology of a Node that is gone"),
    }
    Ok(())
}
