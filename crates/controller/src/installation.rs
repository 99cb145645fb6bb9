//! What the controller does for an installation that is only manifests, and so can run no step of its own.

use std::future::pending;
use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Service, Taint};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use plimsoll_api::config::kind_of;
use plimsoll_api::overcommit::keys::HELD_UP_TAINT;
use plimsoll_api::placement::HOT_TAINT;
use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{ApiError, Backoff, ThrottledWarning, publish};
use serde_json::json;
use tokio::sync::watch;

use crate::access::Write;
use crate::context::Context;
use crate::node_objects::set_taints;
use crate::state::NodeEntry;

/// Returns once each is there. The API server itself tells another program's CRD, by who has set its fields.
pub(crate) async fn install_crds(context: &Context, names: &[String]) {
    if names.is_empty() {
        return;
    }
    let mut backoff = Backoff::default();
    let mut warning = ThrottledWarning::default();
    for mut crd in plimsoll_api::crds().into_iter().flatten().filter(|crd| names.contains(&crd.name_any())) {
        crd.labels_mut().insert("app.kubernetes.io/managed-by".into(), "plimsoll".into());
        let key = ObjectKey::new("", crd.name_any());
        let offer = || Write::offer(&kind_of::<CustomResourceDefinition>(), key.clone(), json!(crd));
        while let Err(error) = context.writer.send(offer().with_only_metadata_back()).await {
            if error.is_conflict() {
                tracing::info!("leaving the CRD {key} to the program that has installed it");
                break;
            }
            warning.warn(error);
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }
}

/// Says for ever whether the Service has been deleted and has not come back. That may be the first of all the objects.
pub(crate) async fn follow_service(context: &Context, service: &ObjectKey, is_deleted: &watch::Sender<bool>) {
    let mut versions = context.reader.watch_version(&kind_of::<Service>(), service);
    let mut warning = ThrottledWarning::default();
    let mut has_existed = false;
    while let Some(version) = versions.next().await {
        let Ok(version) = version.map_err(|error| warning.warn(error)) else { continue };
        has_existed |= version.is_some();
        if publish(is_deleted, has_existed && version.is_none()) && version.is_none() {
            tracing::warn!("the Service {service} is deleted, as in an uninstall; no replica leads until it is back");
        }
    }
    pending().await
}

/// For a leader that may be the last. A held-up node is full without its taint too, and the next leader puts that back.
pub(crate) async fn lift_taints(context: &Context) -> Result<(), ApiError> {
    // The state may not show the latest write yet.
    let may_be_tainted = |node: &&Arc<NodeEntry>| node.taints.iter().any(is_ours) || node.state.is_held_up();
    let names = Vec::from_iter(context.state.read().nodes.values().filter(may_be_tainted).map(|it| it.name.clone()));
    let lift = async |name: String| loop {
        match lift_from(context, &name).await {
            Err(error) if error.is_conflict() => {}
            outcome => return outcome,
        }
    };
    // One node that cannot be written must not keep the others' taints.
    let outcomes: Vec<_> = futures::stream::iter(names).map(lift).buffer_unordered(8).collect().await;
    outcomes.into_iter().collect()
}

async fn lift_from(context: &Context, name: &str) -> Result<(), ApiError> {
    let node = context.reader.node(name).await?.map(NodeEntry::new);
    let Some(node) = node.filter(|node| node.taints.iter().any(is_ours)) else { return Ok(()) };
    let others = node.taints.iter().filter(|taint| !is_ours(taint)).cloned();
    context.writer.send_unless_gone(set_taints(&node, others)).await.map(drop)
}

fn is_ours(taint: &Taint) -> bool {
    [HELD_UP_TAINT, HOT_TAINT].contains(&taint.key.as_str())
}
