//! What belongs to a Node: its taints, and objects that are named after it and live as long as it does.

use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kube::api::Preconditions;
use plimsoll_api::config::kind_of;
use plimsoll_api::node::Node;
use plimsoll_api::report::owner;
use plimsoll_core::config::{GroupVersionResource, ObjectKey};
use plimsoll_kube::ApiError;
use serde_json::{Value, json};

use crate::access::Write;
use crate::context::Context;
use crate::state::NodeEntry;

/// How long an object outlives its Node, so that a kubelet that is registering again keeps it.
pub(crate) const ORPHAN_GRACE: Duration = Duration::from_secs(5);

/// Replaces them all, unless the Node has changed since.
pub(crate) fn set_taints(node: &NodeEntry, taints: impl Iterator<Item = Taint>) -> Write {
    let patch =
        json!({ "metadata": { "resourceVersion": node.version }, "spec": { "taints": Vec::from_iter(taints) } });
    Write::patch(&kind_of::<Node>(), ObjectKey::new("", &node.name), patch).with_only_metadata_back()
}

/// The owners that an object of this Node should have, unless its `owners` are right as they are.
pub(crate) fn corrected_owners(node: &NodeEntry, owners: &[OwnerReference]) -> Option<Vec<OwnerReference>> {
    let is_the_node = |reference: &OwnerReference| reference.kind == "Node" && reference.name == node.name;
    let (ours, mut others): (Vec<_>, Vec<_>) = owners.iter().cloned().partition(is_the_node);
    let mut wanted = owner(&node.name, node.uid.as_deref()?);
    // An object may have only one controller.
    if others.iter().any(|other| other.controller == Some(true)) {
        wanted.controller = None;
    }
    let is_right = ours == std::slice::from_ref(&wanted);
    others.push(wanted);
    (!is_right).then_some(others)
}

/// Gives the `K` of a node this `metadata`: as a patch of the object's `version`, or with none, in a new object.
pub(crate) fn write_metadata<K: Resource<DynamicType = ()>>(
    node: &str,
    version: Option<&str>,
    mut metadata: Value,
) -> Write {
    let key = ObjectKey::new("", node);
    if let Some(version) = version {
        metadata["resourceVersion"] = json!(version);
        return Write::patch(&kind_of::<K>(), key, json!({ "metadata": metadata }));
    }
    metadata["name"] = json!(node);
    let object = json!({ "apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata, "spec": {} });
    Write::create(&kind_of::<K>(), key, object)
}

/// Removes the objects of these kinds and UIDs, once the API server confirms that their Node is gone.
pub(crate) async fn remove_orphans(
    context: &Context,
    node: &str,
    orphans: Vec<(GroupVersionResource, String)>,
) -> Result<(), ApiError> {
    if orphans.is_empty() || context.reader.node_exists(node).await? {
        return Ok(());
    }
    for (kind, uid) in orphans {
        let same_object = Preconditions { uid: Some(uid), resource_version: None };
        let write = Write::delete(&kind, ObjectKey::new("", node), same_object);
        if context.writer.send_unless_gone(write).await?.is_some() {
            tracing::info!(resource = %kind.resource, "removed an object whose Node is gone");
        }
    }
    Ok(())
}
