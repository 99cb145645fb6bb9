//! Brings the stored CustomNodeResource in line with the merged report.

use kube::api::{ApiResource, DynamicObject, Patch};
use kube::{Api, Client, ResourceExt};
use plimsoll_api::node::Node;
use plimsoll_api::report::{CustomNodeResource, owner};
use plimsoll_core::report::{Merged, ReportPatch, plan};
use plimsoll_kube::{ApiCall, ApiError};
use prometheus_client::metrics::counter::Counter;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::own_object::{OwnObject, patch_params, post_params};

/// Reads and writes the CustomNodeResource.
pub(super) struct ReportWriter {
    client: Client,
    api: Api<DynamicObject>,
    node: String,
    pub(super) object: OwnObject,
    /// The object as it was last read or written. Each receiver gets whole snapshots, and none can hold up the writer.
    pub(super) current: watch::Sender<Option<DynamicObject>>,
    /// What the last round left undone, and at which version. A CRD that prunes a field leaves that for ever.
    futile: Option<(ReportPatch, Option<String>)>,
    writes: Counter,
}

impl ReportWriter {
    pub(super) fn new(client: Client, node: &str, writes: Counter) -> Self {
        let api = Api::all_with(client.clone(), &resource());
        let object = OwnObject::new(client.clone(), &resource(), node);
        Self { client, api, node: node.to_owned(), object, current: watch::Sender::default(), futile: None, writes }
    }

    /// Returns whether another round is needed, to give up the claims to what this one removed.
    pub(super) async fn write(&mut self, merged: &Merged) -> Result<bool, ApiError> {
        let known = match self.object.take() {
            Some(known) => Some(known),
            None => self.read().await?,
        };
        let mut object = match known {
            Some(object) => object,
            None => self.create(merged).await?,
        };
        let todo = plan(&json!(object), merged);
        let is_needed =
            todo != ReportPatch::default() && self.futile != Some((todo.clone(), object.resource_version()));
        let refusal = if is_needed { self.carry_out(&mut object, &todo).await? } else { None };
        let left = plan(&json!(object), merged);
        let version = object.resource_version();
        plimsoll_kube::publish(&self.current, Some(object.clone()));
        self.object.remember(object);
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        let is_unfinished = left.metadata.is_some() && left != todo;
        self.futile = (!is_unfinished).then_some((left, version));
        Ok(is_unfinished)
    }

    /// A spec that the API server refuses holds up neither the metadata nor the status, and is returned.
    async fn carry_out(
        &mut self,
        object: &mut DynamicObject,
        plan: &ReportPatch,
    ) -> Result<Option<ApiError>, ApiError> {
        let mut refusal = None;
        let metadata = plan.metadata.clone().unwrap_or_else(|| json!({}));
        if let Some(spec) = &plan.spec {
            match self.patch(object, json!({ "metadata": metadata, "spec": spec })).await {
                Err(error) if error.is_invalid() => refusal = Some(error),
                result => result?,
            }
        }
        if plan.metadata.is_some() && (plan.spec.is_none() || refusal.is_some()) {
            self.patch(object, json!({ "metadata": metadata })).await?;
        }
        if let Some(status) = &plan.status {
            self.patch(object, json!({ "status": status })).await?;
        }
        Ok(refusal)
    }

    /// Lists are replaced whole, so the patch fails if anyone has written since `object` was read.
    async fn patch(&mut self, object: &mut DynamicObject, mut patch: Value) -> Result<(), ApiError> {
        patch["metadata"]["resourceVersion"] = json!(object.resource_version());
        let params = patch_params();
        let action = "update the CustomNodeResource";
        *object = match patch.get("status") {
            Some(_) => self.api.patch_status(&self.node, &params, &Patch::Merge(&patch)).in_order_to(action).await?,
            None => self.api.patch(&self.node, &params, &Patch::Merge(&patch)).in_order_to(action).await?,
        };
        self.object.recognise(object);
        self.writes.inc();
        Ok(())
    }

    async fn read(&self) -> Result<Option<DynamicObject>, ApiError> {
        match self.api.get(&self.node).in_order_to("read the CustomNodeResource").await {
            Err(error) if error.is_not_found() => Ok(None),
            // Any JSON can be read unless it is nested too deep, which only the zones can be.
            Err(error) if error.is_undecodable() => {
                let clear = Patch::Merge(json!({ "status": { "topologyZone": null } }));
                self.api
                    .patch_status(&self.node, &patch_params(), &clear)
                    .in_order_to("clear zones that cannot be read")
                    .await
                    .map(Some)
            }
            result => result.map(Some),
        }
    }

    /// Only while the Node exists, or the object would outlive it.
    async fn create(&mut self, merged: &Merged) -> Result<DynamicObject, ApiError> {
        let node = Api::<Node>::all(self.client.clone())
            .get_metadata(&self.node)
            .in_order_to("read the Node that is to own the report")
            .await?;
        let first = plan(&json!({}), merged);
        let mut object = DynamicObject::new(&self.node, &resource()).data(json!({}));
        object.metadata = first.metadata.and_then(|metadata| serde_json::from_value(metadata).ok()).unwrap_or_default();
        object.metadata.name = Some(self.node.clone());
        object.owner_references_mut().push(owner(&self.node, &node.uid().unwrap_or_default()));
        let created = self.api.create(&post_params(), &object).in_order_to("create the CustomNodeResource").await?;
        tracing::info!("created the CustomNodeResource {}", self.node);
        self.object.recognise(&created);
        self.writes.inc();
        Ok(created)
    }
}

fn resource() -> ApiResource {
    ApiResource::erase::<CustomNodeResource>(&())
}
