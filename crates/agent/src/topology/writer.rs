//! Writes the NodeResourceTopology when it differs from what is stored, with whichever verbs the role allows.
//!
//! NFD's older role may get and update it, its newer one may only patch it, and neither may watch it.

use std::collections::VecDeque;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use plimsoll_api::topology::{NodeResourceTopology, TopologyContent};
use plimsoll_core::topology::Topology;
use plimsoll_kube::{ApiError, Change, Doing, named, watch};
use serde::Deserialize;
use serde_json::json;

use super::owner::{self, OwnerLookup};
use super::{Owner, ScanError, object, taint};

const FIELD_MANAGER: &str = "plimsoll-agent";
/// How many of its own writes the watch may be behind before one is taken for an edit, which costs one read.
const REMEMBERED_VERSIONS: usize = 16;

pub(super) struct Writer {
    client: Client,
    api: Api<DynamicObject>,
    node: String,
    owner: OwnerLookup,
    startup_taint: Option<String>,
    /// `None` if the object has to be read first.
    stored: Option<DynamicObject>,
    known_versions: VecDeque<String>,
    versions: BoxStream<'static, Change<String>>,
    watching: bool,
    may_get: bool,
    may_patch: bool,
}

impl Writer {
    pub(super) fn new(client: Client, node: &str, owner: Owner, startup_taint: Option<String>) -> Self {
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource());
        Self {
            versions: watch(api.clone(), named(node), "the NodeResourceTopology", |object| {
                object.resource_version().unwrap_or_default()
            }),
            node: node.to_owned(),
            owner: OwnerLookup::new(owner),
            stored: None,
            known_versions: VecDeque::new(),
            watching: false,
            may_get: true,
            may_patch: true,
            client,
            api,
            startup_taint,
        }
    }

    /// Waits until someone else changes or deletes the object.
    pub(super) async fn edited(&mut self) {
        while let Some(change) = self.versions.next().await {
            self.watching = !matches!(change, Change::Lost(_));
            let version = match change {
                Change::Listed(mut found) => found.pop(),
                Change::Applied(version) => Some(version),
                Change::Deleted(_) => None,
                Change::Lost(_) => continue,
            };
            if version.is_none_or(|version| !self.known_versions.contains(&version)) {
                self.stored = None;
                return;
            }
        }
    }

    pub(super) fn doubt_unless_watching(&mut self) {
        self.stored.take_if(|_| !self.watching);
    }

    /// Returns whether anything had to be written.
    pub(super) async fn publish(&mut self, topology: &Topology) -> Result<bool, ScanError> {
        // After any failure the stored object is unknown, so it is taken out here and put back on success.
        let stored = match self.stored.take() {
            Some(stored) => Some(stored),
            None => self.read().await?,
        };
        let owner = self.owner.reference(&self.client, &self.node, stored.is_none()).await?;
        let mut wanted = stored.clone().unwrap_or_else(|| DynamicObject::new(&self.node, &resource()).data(json!({})));
        let before = TopologyContent::deserialize(&wanted.data).ok();
        let content = object::content(topology, before.as_ref().map_or(&[], |before| &before.attributes));
        let owners = owner::including(wanted.owner_references(), owner);
        let differs = before.as_ref() != Some(&content) || owners != wanted.owner_references();
        if differs {
            *wanted.owner_references_mut() = owners;
            wanted.data["zones"] = json!(content.zones);
            wanted.data["attributes"] = json!(content.attributes);
            wanted.data["topologyPolicies"] = json!(content.topology_policies);
            wanted = if stored.is_some() { self.update(&wanted).await? } else { self.create(&wanted).await? };
        }
        self.remember(wanted);
        if let Some(key) = &self.startup_taint {
            taint::lift(&self.client, &self.node, key).await?;
            self.startup_taint = None;
        }
        Ok(differs)
    }

    fn remember(&mut self, object: DynamicObject) {
        if let Some(version) = object.resource_version().filter(|version| !self.known_versions.contains(version)) {
            self.known_versions.push_front(version);
            self.known_versions.truncate(REMEMBERED_VERSIONS);
        }
        self.stored = Some(object);
    }

    async fn read(&mut self) -> Result<Option<DynamicObject>, ApiError> {
        let (api, node) = (&self.api, &self.node);
        let read = either_way(&mut self.may_get, async |may_get| {
            // The dry run of an empty patch is a read by another verb.
            let (params, nothing) = (PatchParams::default().dry_run(), Patch::Merge(json!({})));
            let request =
                async { if may_get { api.get(node).await } else { api.patch(node, &params, &nothing).await } };
            request.doing("read the NodeResourceTopology").await
        });
        match read.await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    async fn create(&self, object: &DynamicObject) -> Result<DynamicObject, ApiError> {
        let created = self.api.create(&post_params(), object).doing("create the NodeResourceTopology").await?;
        tracing::info!("created the NodeResourceTopology {}", self.node);
        Ok(created)
    }

    /// Both verbs fail if the object has changed since it was read, so that nothing foreign is lost.
    async fn update(&mut self, object: &DynamicObject) -> Result<DynamicObject, ApiError> {
        let (api, node) = (&self.api, &self.node);
        let mut patch = object.data.clone();
        patch["metadata"] =
            json!({ "resourceVersion": object.resource_version(), "ownerReferences": object.owner_references() });
        let (patch, params) =
            (Patch::Merge(patch), PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() });
        either_way(&mut self.may_patch, async |may_patch| {
            let request = async {
                if may_patch {
                    api.patch(node, &params, &patch).await
                } else {
                    api.replace(node, &post_params(), object).await
                }
            };
            request.doing("update the NodeResourceTopology").await
        })
        .await
    }
}

/// Makes a request the way that last worked, or else the other way, and remembers which.
async fn either_way<T>(way: &mut bool, request: impl AsyncFn(bool) -> Result<T, ApiError>) -> Result<T, ApiError> {
    let refusal = match request(*way).await {
        Err(error) if error.is_forbidden() => error,
        result => return result,
    };
    match request(!*way).await {
        Err(error) if error.is_forbidden() => Err(refusal),
        result => {
            *way = !*way;
            result
        }
    }
}

fn resource() -> ApiResource {
    ApiResource::erase::<NodeResourceTopology>(&())
}

fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}
