//! The writes that targets, registrations and revisions share.

use kube::api::{DeleteParams, Patch, Preconditions};
use kube::{Api, ResourceExt};
use plimsoll_api::config::{ConfigRevision, RawObject};
use plimsoll_core::config::GroupVersionResource;
use plimsoll_kube::{ApiCall, ApiError};
use serde_json::{Value, json};

use super::status::{self, Condition};
use super::{ConfigController, state};
use crate::context::{patch_params, post_params};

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
        if finalizers == self.object.finalizers() || self.controller.context.options.dry_run {
            return Ok(false);
        }
        self.patch_metadata(json!({ "finalizers": finalizers })).await.map(|()| true)
    }

    pub(super) async fn patch_metadata(self, mut metadata: Value) -> Result<(), ApiError> {
        metadata["resourceVersion"] = json!(self.object.resource_version());
        let action = self.action("update");
        let patch = Patch::Merge(json!({ "metadata": metadata }));
        if !self.controller.may(&action).await {
            return Ok(());
        }
        unless_gone(self.api().patch(&self.object.name_any(), &patch_params(), &patch).in_order_to(action).await)
    }

    /// Merges `fields` and `conditions` into the status, and tells of new trouble. Returns whether it wrote.
    pub(super) async fn set_status(self, mut fields: Value, conditions: &[Condition]) -> Result<bool, ApiError> {
        let uid = self.object.uid().unwrap_or_default();
        let stored = &self.object.status;
        let sent =
            self.controller.state().written.get(&uid).filter(|(_, kept)| kept == stored).map(|(sent, _)| sent.clone());
        let earlier = sent.as_ref().unwrap_or(stored);
        fields["observedGeneration"] = json!(self.object.metadata.generation);
        fields["conditions"] = status::merge(&earlier["conditions"], conditions, &status::this_second());
        if fields.as_object().into_iter().flatten().all(|(key, value)| earlier[key] == *value) {
            return Ok(false);
        }
        let action = self.action("update the status of");
        let mut kept = stored.clone();
        if self.controller.may(&action).await {
            let metadata = json!({ "resourceVersion": self.object.resource_version() });
            let patch = Patch::Merge(json!({ "metadata": metadata, "status": fields }));
            match self.api().patch_status(&self.object.name_any(), &patch_params(), &patch).in_order_to(action).await {
                Ok(reply) => kept = reply.status,
                // Its CRD has no status, or one of another shape. The Events still tell.
                Err(error) if error.is_not_found() || error.is_kind_missing() || error.is_invalid() => {
                    if sent.is_none() {
                        tracing::warn!("{error}; give its CRD a status subresource with conditions");
                    }
                }
                Err(error) => return Err(error),
            }
        }
        let is_new = |trouble: &&Condition| trouble.is_trouble && !trouble.is_among(&earlier["conditions"]);
        for Condition { reason, message, .. } in conditions.iter().filter(is_new) {
            tracing::warn!("{} {}: {reason}: {message:?}", self.kind.resource, self.object.key());
            if !self.controller.context.options.dry_run {
                self.controller.context.pacer.wait().await;
                self.controller.context.events.warning(&self.object.reference, reason, message).await;
            }
        }
        let has_changed = kept != *stored;
        self.controller.state().written.insert(uid, (fields, kept));
        Ok(has_changed)
    }

    /// Only as it stands: an edit may have given it more time.
    pub(super) async fn delete(self) -> Result<(), ApiError> {
        let unchanged = Preconditions { uid: self.object.uid(), resource_version: self.object.resource_version() };
        let action = self.action("delete");
        let params = DeleteParams::default().preconditions(unchanged);
        if !self.controller.may(&action).await {
            return Ok(());
        }
        unless_gone(self.api().delete(&self.object.name_any(), &params).in_order_to(action).await)
    }

    fn action(self, verb: &str) -> String {
        format!("{verb} {} {}", self.kind.resource, self.object.key())
    }

    fn api(self) -> Api<RawObject> {
        RawObject::api(self.controller.context.client.clone(), self.kind, &self.object.key().namespace)
    }
}

impl ConfigController<'_> {
    pub(super) async fn store_revision(&self, revision: ConfigRevision) -> Result<(), ApiError> {
        if self.context.options.dry_run {
            return Ok(());
        }
        self.context.pacer.wait().await;
        let api = Api::<ConfigRevision>::all(self.context.client.clone());
        let name = revision.name_any();
        let exists = self.state().revisions.get(&name).is_some();
        let action = format!("store ConfigRevision {name}");
        let stored = match exists {
            true => api.patch(&name, &patch_params(), &Patch::Merge(&revision)).in_order_to(action).await?,
            false => api.create(&post_params(), &revision).in_order_to(action).await?,
        };
        self.state().revisions.remember(state::revision(stored));
        Ok(())
    }

    pub(super) async fn delete_revision(&self, name: &str) -> Result<(), ApiError> {
        let api = Api::<ConfigRevision>::all(self.context.client.clone());
        let action = format!("delete ConfigRevision {name}");
        if !self.may(&action).await {
            return Ok(());
        }
        unless_gone(api.delete(name, &DeleteParams::default()).in_order_to(action).await)
    }
}

fn unless_gone<T>(result: Result<T, ApiError>) -> Result<(), ApiError> {
    result.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}
