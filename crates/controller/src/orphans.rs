//! Removes the objects of a Node that is gone. Garbage collection would miss those that have no owner, or a second one.

use std::time::Duration;

use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Preconditions};
use plimsoll_api::node::Node;
use plimsoll_kube::{ApiCall, ApiError};

use crate::context::Context;

/// Lets a kubelet that is registering again keep its objects.
pub(crate) const GRACE: Duration = Duration::from_secs(5);

pub(crate) async fn remove_orphans(context: &Context) {
    context.orphan_queue.run(1, |name| remove_if_orphaned(context, name)).await;
}

async fn remove_if_orphaned(context: &Context, name: String) -> Result<(), ApiError> {
    context.until_cache_is_complete().await;
    let orphans = context.cache().orphans(&name, context.options.manage_reports);
    remove(context, &name, orphans).await
}

/// Removes the objects of these kinds and UIDs, once the API server confirms that there is no Node called `name`.
pub(crate) async fn remove(context: &Context, name: &str, orphans: Vec<(ApiResource, String)>) -> Result<(), ApiError> {
    if orphans.is_empty()
        || Api::<Node>::all(context.client.clone()).get_metadata_opt(name).in_order_to("read a Node").await?.is_some()
    {
        return Ok(());
    }
    for (resource, uid) in orphans {
        if context.options.dry_run {
            tracing::info!(node = %name, "would remove the {} of a Node that is gone", resource.kind);
            continue;
        }
        let params = DeleteParams::default().preconditions(Preconditions { uid: Some(uid), resource_version: None });
        let api = Api::<DynamicObject>::all_with(context.client.clone(), &resource);
        context.pacer.wait().await;
        match api.delete(name, &params).in_order_to(format!("delete a {}", resource.kind)).await {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => tracing::info!(node = %name, "removed the {} of a Node that is gone", resource.kind),
        }
    }
    Ok(())
}
