use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use plimsoll_api::node::Node;
use plimsoll_kube::{ApiCall, ApiError};
use serde_json::json;

/// Lifts the taint that keeps pods off a node until a NUMA-aware scheduler can see its zones.
pub(super) async fn lift(client: &Client, node: &str, key: &str) -> Result<(), ApiError> {
    let nodes = Api::<Node>::all(client.clone());
    let action = format!("lift the taint {key:?}");
    let stored = nodes.get(node).in_order_to(&action).await?;
    let (ours, others): (Vec<_>, Vec<_>) =
        stored.spec.and_then(|spec| spec.taints).unwrap_or_default().into_iter().partition(|taint| taint.key == key);
    if !ours.is_empty() {
        let patch = json!({
            "metadata": { "resourceVersion": stored.metadata.resource_version },
            "spec": { "taints": others },
        });
        nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch)).in_order_to(&action).await?;
        tracing::info!("lifted the taint {key:?}");
    }
    Ok(())
}
