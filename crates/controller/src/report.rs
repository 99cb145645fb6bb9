//! Gives each Node a CustomNodeResource, with the Node's labels and the Node as its owner.

use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch};
use plimsoll_api::report::CustomNodeResource;
use plimsoll_core::report::{NODE_LABELS, copy_node_labels};
use plimsoll_kube::{ApiCall, ApiError};
use serde_json::{Value, json};

use crate::cache::{NodeEntry, ReportMetadata};
use crate::context::{Context, patch_params, post_params};

pub(crate) async fn keep_reports(context: &Context) {
    context.report_queue.run(4, |name| reconcile(context, name)).await;
}

async fn reconcile(context: &Context, name: String) -> Result<(), ApiError> {
    context.until_cache_is_complete().await;
    let (metadata, exists) = {
        let cache = context.cache();
        let Some(node) = cache.nodes.get(&name).filter(|_| context.options.manage_reports && cache.has_report_crd)
        else {
            return Ok(());
        };
        let stored = cache.reports.get(&name).map(|entry| &entry.metadata);
        let Some(metadata) = changes(node, stored.unwrap_or(&ReportMetadata::default())) else { return Ok(()) };
        (metadata, stored.is_some())
    };
    if context.options.dry_run {
        tracing::info!(node = %name, "would {} the CustomNodeResource", if exists { "update" } else { "create" });
        return Ok(());
    }
    let resource = ApiResource::erase::<CustomNodeResource>(&());
    let api = Api::<DynamicObject>::all_with(context.client.clone(), &resource);
    context.pacer.wait().await;
    if exists {
        api.patch_metadata(&name, &patch_params(), &Patch::Merge(json!({ "metadata": metadata })))
            .in_order_to("update a CustomNodeResource")
            .await?;
    } else {
        let mut object = DynamicObject::new(&name, &resource).data(json!({}));
        object.metadata = serde_json::from_value(metadata).unwrap_or_default();
        object.metadata.name = Some(name);
        api.create(&post_params(), &object).in_order_to("create a CustomNodeResource").await?;
    }
    Ok(())
}

/// A merge patch for the report's metadata, if it needs one.
fn changes(node: &NodeEntry, report: &ReportMetadata) -> Option<Value> {
    let (labels, record) = copy_node_labels(&node.labels, &report.labels, report.copied_labels.as_deref());
    let owners = node.adopt(&report.owners);
    if labels.is_empty() && report.copied_labels.as_ref() == Some(&record) && owners.is_none() {
        return None;
    }
    Some(json!({
        "resourceVersion": report.version,
        "labels": labels,
        "annotations": { NODE_LABELS: record },
        "ownerReferences": owners.as_ref().unwrap_or(&report.owners),
    }))
}
