//! Writes the NodeResourceTopology when it differs from what is stored, with whichever verbs the role allows.
//!
//! NFD's older role may get and update it, its newer one may only patch it, and neither may watch it.

use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use plimsoll_api::placement::KUBELET_FACTS;
use plimsoll_api::topology::{NodeResourceTopology, TopologyContent, to_content};
use plimsoll_core::topology::Topology;
use plimsoll_kube::{ApiCall, ApiError};
use serde::Deserialize;
use serde_json::json;

use super::owner::{self, OwnerLookup};
use super::{Destination, PublishError, taint};
use crate::own_object::{OwnObject, patch_params, post_params};
use crate::sensors::{Role, SensorSetup};

/// Reads and writes the NodeResourceTopology.
pub(crate) struct TopologyWriter {
    client: Client,
    api: Api<DynamicObject>,
    node: String,
    owner: OwnerLookup,
    startup_taint: Option<String>,
    may_be_tainted: bool,
    pub(super) object: OwnObject,
    has_published: bool,
    read_verb: Verb,
    write_verb: Verb,
}

/// Which of two verbs a request is made with.
#[derive(Clone, Copy)]
struct Verb {
    is_usual: bool,
    /// Whether the other is tried after a refusal.
    may_change: bool,
}

impl TopologyWriter {
    /// `None` if there is nowhere to write.
    pub(crate) fn new(setup: &SensorSetup, destination: Destination) -> Option<Self> {
        let Destination::Cluster { owner, startup_taint } = destination else { return None };
        let client = setup.cluster.as_ref()?.client.clone();
        let verb = Verb { is_usual: true, may_change: setup.role == Role::Nfd };
        Some(Self {
            api: Api::<DynamicObject>::all_with(client.clone(), &resource()),
            object: OwnObject::new(client.clone(), &resource(), &setup.node),
            node: setup.node.clone(),
            owner: OwnerLookup::new(owner),
            may_be_tainted: true,
            has_published: false,
            read_verb: verb,
            write_verb: verb,
            client,
            startup_taint,
        })
    }

    /// Returns whether anything had to be written.
    pub(super) async fn publish(&mut self, topology: &Topology) -> Result<bool, PublishError> {
        let stored = match self.object.take() {
            Some(stored) => Some(stored),
            None => self.read().await?,
        };
        let owner = self.owner.reference(&self.client, &self.node, stored.is_none(), self.has_published).await?;
        let mut wanted = stored.clone().unwrap_or_else(|| DynamicObject::new(&self.node, &resource()).data(json!({})));
        let before = TopologyContent::deserialize(&wanted.data).ok();
        let content = to_content(topology, before.as_ref());
        let owners = owner::including(wanted.owner_references(), owner);
        let facts = topology.facts.as_ref().map(|facts| json!(facts).to_string());
        let differs = before.as_ref() != Some(&content)
            || owners != wanted.owner_references()
            || facts.as_ref() != wanted.annotations().get(KUBELET_FACTS);
        if differs {
            wanted.annotations_mut().remove(KUBELET_FACTS);
            wanted.annotations_mut().extend(facts.map(|facts| (KUBELET_FACTS.into(), facts)));
            *wanted.owner_references_mut() = owners;
            wanted.data["zones"] = json!(content.zones);
            wanted.data["attributes"] = json!(content.attributes);
            wanted.data["topologyPolicies"] = json!(content.topology_policies);
            wanted = if stored.is_some() { self.update(&wanted).await? } else { self.create(&wanted).await? };
        }
        self.object.remember(wanted);
        self.has_published = true;
        // A Node that registers again has the taint again, and has lost its object.
        self.may_be_tainted |= stored.is_none();
        if let Some(key) =
            self.startup_taint.as_ref().filter(|_| self.may_be_tainted && topology.legacy_policy.is_some())
        {
            taint::lift(&self.client, &self.node, key).await?;
            self.may_be_tainted = false;
        }
        Ok(differs)
    }

    async fn read(&mut self) -> Result<Option<DynamicObject>, ApiError> {
        let api = &self.api;
        let node = &self.node;
        let read = self.read_verb.request(async |may_get| {
            // The dry run of an empty patch is a read by another verb.
            let params = PatchParams::default().dry_run();
            let nothing = Patch::Merge(json!({}));
            let request =
                async { if may_get { api.get(node).await } else { api.patch(node, &params, &nothing).await } };
            request.in_order_to("read the NodeResourceTopology").await
        });
        match read.await {
            Err(error) if error.is_not_found() => Ok(None),
            result => result.map(Some),
        }
    }

    async fn create(&self, object: &DynamicObject) -> Result<DynamicObject, ApiError> {
        let created = self.api.create(&post_params(), object).in_order_to("create the NodeResourceTopology").await?;
        tracing::info!("created the NodeResourceTopology {}", self.node);
        Ok(created)
    }

    /// Both verbs fail if the object has changed since it was read, so that nothing foreign is lost.
    async fn update(&mut self, object: &DynamicObject) -> Result<DynamicObject, ApiError> {
        let api = &self.api;
        let node = &self.node;
        let mut patch = object.data.clone();
        patch["metadata"] = json!({
            "resourceVersion": object.resource_version(),
            "ownerReferences": object.owner_references(),
            "annotations": { KUBELET_FACTS: object.annotations().get(KUBELET_FACTS) },
        });
        let patch = Patch::Merge(patch);
        let params = patch_params();
        self.write_verb
            .request(async |may_patch| {
                let request = async {
                    if may_patch {
                        api.patch(node, &params, &patch).await
                    } else {
                        api.replace(node, &post_params(), object).await
                    }
                };
                request.in_order_to("update the NodeResourceTopology").await
            })
            .await
    }
}

impl Verb {
    /// Makes a request with the verb that last worked, or else with the other, and remembers which.
    async fn request<T>(&mut self, request: impl AsyncFn(bool) -> Result<T, ApiError>) -> Result<T, ApiError> {
        let refusal = match request(self.is_usual).await {
            Err(error) if error.is_forbidden() && self.may_change => error,
            result => return result,
        };
        match request(!self.is_usual).await {
            Err(error) if error.is_forbidden() => Err(refusal),
            result => {
                self.is_usual = !self.is_usual;
                result
            }
        }
    }
}

fn resource() -> ApiResource {
    ApiResource::erase::<NodeResourceTopology>(&())
}
