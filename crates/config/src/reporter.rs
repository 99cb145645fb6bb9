//! Says on the CustomNodeConfig what a program has applied.

use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use plimsoll_api::config::RawObject;
use plimsoll_core::config::Feedback;
use plimsoll_kube::{ApiCall, Backoff, ThrottledWarning};
use serde_json::json;
use tokio::time::Instant;

use crate::node_config;

/// Keeps one annotation.
pub(crate) struct StatusReporter {
    api: Api<RawObject>,
    node: String,
    annotation: String,
    sent: Option<Sent>,
    backoff: Backoff,
    retry_at: Option<Instant>,
    warning: ThrottledWarning,
}

/// The last write, which the watch may not have brought yet.
struct Sent {
    value: Option<String>,
    /// The resourceVersion of the object that lacked it.
    over_version: Option<String>,
}

impl StatusReporter {
    pub(crate) fn new(client: Client, node: &str, annotation: String) -> Self {
        Self {
            api: node_config::api(client),
            node: node.into(),
            annotation,
            sent: None,
            backoff: crate::RETRY,
            retry_at: None,
            warning: ThrottledWarning::default(),
        }
    }

    /// `None` removes the annotation. Returns when to try again, if it failed.
    pub(crate) async fn report(&mut self, object: &RawObject, feedback: Option<Feedback>) -> Option<Instant> {
        let value = feedback.map(|feedback| json!(feedback).to_string());
        let stored = match &self.sent {
            Some(sent) if sent.over_version == object.resource_version() => sent.value.as_ref(),
            _ => object.annotations().get(&self.annotation),
        };
        if stored == value.as_ref() {
            return None;
        }
        if self.retry_at.is_some_and(|at| Instant::now() < at) {
            return self.retry_at;
        }
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { &self.annotation: value } } }));
        let params = PatchParams::default();
        let write = self.api.patch(&self.node, &params, &patch);
        match write.in_order_to("report on the CustomNodeConfig what is applied").await {
            Ok(_) => {
                self.backoff.reset();
                self.sent = Some(Sent { value, over_version: object.resource_version() });
                self.retry_at = None;
            }
            Err(error) => {
                self.warning.warn(error);
                self.retry_at = Some(Instant::now() + self.backoff.next_delay());
            }
        }
        self.retry_at
    }
}
