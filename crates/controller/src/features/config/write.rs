//! The writes that targets, registrations and revisions share.

use kube::ResourceExt;
use kube::api::Preconditions;
use plimsoll_api::config::{ConfigRevision, RawObject, kind_of};
use plimsoll_core::config::{GroupVersionResource, ObjectKey};
use plimsoll_kube::{ApiError, now};
use serde_json::{Value, json};

use super::status::{self, Condition};
use super::{ConfigController, state};
use crate::access::{Event, Write};

/// An object to write to.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub(super) controller: &'a ConfigController<'a>,
    pub(super) kind: &'a GroupVersionResource,
    pub(super) object: &'a RawObject,
}

impl Subject<'_> {
    /// Adds the first of `ours`, or removes them all. Returns whether it wrote, which makes `object` stale.
    pub(super) async fn set_finalizer(self, ours: &[&str], is_wanted: bool) -> Result<bool, ApiError> {
        let mut finalizers: Vec<_> = self.object.finalizers().iter().map(String::as_str).collect();
        match ours.first().filter(|_| is_wanted) {
            Some(first) if finalizers.contains(first) => {}
            Some(first) => finalizers.push(first),
            None => finalizers.retain(|finalizer| !ours.contains(finalizer)),
        }
        if finalizers == self.object.finalizers() {
            return Ok(false);
        }
        self.patch_metadata(json!({ "finalizers": finalizers })).await
    }

    /// Returns whether it wrote.
    pub(super) async fn patch_metadata(self, mut metadata: Value) -> Result<bool, ApiError> {
        metadata["resourceVersion"] = json!(self.object.resource_version());
        let write = Write::patch(self.kind, self.object.key(), json!({ "metadata": metadata }));
        Ok(self.controller.context.writer.send_unless_gone(write).await?.is_some())
    }

    /// Merges `fields` and `conditions` into the status, and tells of new trouble. Returns whether it wrote.
    pub(super) async fn set_status(self, mut fields: Value, conditions: &[Condition]) -> Result<bool, ApiError> {
        let uid = self.object.uid().unwrap_or_default();
        let stored = &self.object.status;
        let sent =
            self.controller.state().written.get(&uid).filter(|(_, kept)| kept == stored).map(|(sent, _)| sent.clone());
        let earlier = sent.as_ref().unwrap_or(stored);
        fields["observedGeneration"] = json!(self.object.metadata.generation);
        fields["conditions"] = status::merge(&earlier["conditions"], conditions, &now().to_string());
        if fields.as_object().into_iter().flatten().all(|(key, value)| earlier[key] == *value) {
            return Ok(false);
        }
        let writer = &self.controller.context.writer;
        let patch = json!({ "metadata": { "resourceVersion": self.object.resource_version() }, "status": fields });
        let kept = match writer.send(Write::patch_status(self.kind, self.object.key(), patch)).await {
            Ok(reply) => reply.map_or_else(|| stored.clone(), |reply| reply.status),
            // Its CRD has no status, or one of another shape. The Events still tell.
            Err(error) if error.is_not_found() || error.is_kind_missing() || error.is_invalid() => {
                if sent.is_none() {
                    tracing::warn!("{error}; give its CRD a status subresource with conditions");
                }
                stored.clone()
            }
            Err(error) => return Err(error),
        };
        let is_new = |trouble: &&Condition| trouble.is_trouble && !trouble.is_among(&earlier["conditions"]);
        for Condition { reason, message, .. } in conditions.iter().filter(is_new) {
            tracing::warn!(resource = %self.kind.resource, object = %self.object.key(), "{reason}: {message}");
            writer.publish(Event { about: &self.object.reference, is_warning: true, reason, note: message }).await;
        }
        let has_changed = kept != *stored;
        self.controller.state().written.insert(uid, (fields, kept));
        Ok(has_changed)
    }

    /// Only as it stands: an edit may have given it more time.
    pub(super) async fn delete(self) -> Result<(), ApiError> {
        let unchanged = Preconditions { uid: self.object.uid(), resource_version: self.object.resource_version() };
        self.controller.context.writer.send_unless_gone(Write::delete(self.kind, self.object.key(), unchanged)).await?;
        Ok(())
    }
}

impl ConfigController<'_> {
    pub(super) async fn store_revision(&self, revision: ConfigRevision) -> Result<(), ApiError> {
        let name = revision.name_any();
        let verb = if self.state().revisions.get(&name).is_some() { Write::patch } else { Write::create };
        let write = verb(&kind_of::<ConfigRevision>(), ObjectKey::new("", name), json!(revision));
        if let Some(stored) = self.context.writer.send(write).await? {
            self.state().revisions.remember(state::revision(stored));
        }
        Ok(())
    }

    pub(super) async fn delete_revision(&self, name: &str) -> Result<(), ApiError> {
        let write = Write::delete(&kind_of::<ConfigRevision>(), ObjectKey::new("", name), Preconditions::default());
        self.context.writer.send_unless_gone(write).await?;
        Ok(())
    }
}
