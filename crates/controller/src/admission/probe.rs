//! Finds out whether the API server really runs an admission step.

use kube::{Client, ResourceExt};
use plimsoll_api::config::kind_of;
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::keys;
use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{ApiError, Health};
use serde_json::json;

use super::PROBE_ANSWER;
use super::mode::Mode;
use crate::access::{Write, Writer};
use crate::options::DEFAULT_QPS;

/// Whether the admission step of that mode answers a write to `node` that is not stored.
pub(super) async fn answers(writer: &Writer, node: &str, mode: Mode) -> Result<bool, ApiError> {
    let question =
        json!({ "metadata": { "annotations": { keys::PROBE: mode.reason() }, "labels": { keys::MANAGED: "true" } } });
    let write = Write::try_status(&kind_of::<Node>(), ObjectKey::new("", node), question);
    let reply = writer.send(write.with_only_metadata_back()).await?;
    Ok(reply.is_some_and(|node| node.annotations().get(keys::PROBE).is_some_and(|answer| answer == PROBE_ANSWER)))
}

/// The name of the admission step that answers for `node`, if one does.
pub async fn working_admission_step(client: &Client, node: &str) -> Result<Option<String>, ApiError> {
    let writer = Writer::new(client.clone(), DEFAULT_QPS, &Health::default());
    for mode in [Mode::Policy, Mode::Webhook] {
        if answers(&writer, node, mode).await? {
            return Ok(Some(mode.to_string()));
        }
    }
    Ok(None)
}
