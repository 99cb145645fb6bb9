//! Objects of `admissionregistration.k8s.io` that the leader keeps as it wants them.

use std::collections::{HashMap, HashSet};
use std::future::{pending, ready};
use std::time::Duration;

use futures::stream::{BoxStream, SelectAll, StreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::rbac::v1::ClusterRole;
use kube::api::{ApiResource, GroupVersionKind, Preconditions};
use kube::{Resource, ResourceExt};
use plimsoll_api::config::kind_of;
use plimsoll_core::config::{GroupVersionResource, ObjectKey};
use plimsoll_kube::{ApiError, ThrottledWarning};
use serde_json::{Value, json};

use crate::access::{Reader, Write};
use crate::context::Context;
use crate::options::AdmissionOptions;
use crate::state::ClusterChange;

/// The name of the Lease that the leader holds. `plimsoll release` marks it, since there may be no config to mark.
pub const LEASE: &str = "plimsoll-controller";
/// How often that mark is looked at, while it keeps the objects away.
const MARK_PERIOD: Duration = Duration::from_secs(5);
const OWNERS: &str = "ownerReferences";
pub(crate) const GROUP: &str = "admissionregistration.k8s.io";

/// Names one such object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AdmissionObject {
    pub(crate) kind: &'static str,
    pub(crate) version: &'static str,
    pub(crate) name: &'static str,
}

/// One with its content.
pub(crate) type Manifest = (AdmissionObject, Value);

/// The object then stays when the installation is deleted.
pub(crate) fn without_an_owner((object, mut content): Manifest) -> Manifest {
    content["metadata"][OWNERS] = json!([]);
    (object, content)
}

impl AdmissionObject {
    pub(crate) const fn v1(kind: &'static str, name: &'static str) -> Self {
        Self { kind, version: "v1", name }
    }

    pub(crate) fn with(self, field: &str, content: Value) -> Manifest {
        let metadata = json!({ "name": self.name, "labels": { "app.kubernetes.io/managed-by": "plimsoll" } });
        let api_version = format!("{GROUP}/{}", self.version);
        (self, json!({ "apiVersion": api_version, "kind": self.kind, "metadata": metadata, field: content }))
    }

    pub(crate) async fn exists(self, reader: &Reader) -> Result<bool, ApiError> {
        Ok(reader.get(&self.resource(), &self.key()).await?.is_some())
    }

    /// Returns whether it was there.
    pub(crate) async fn delete(self, context: &Context) -> Result<bool, ApiError> {
        let deletion = Write::delete(&self.resource(), self.key(), Preconditions::default());
        Ok(context.writer.send_unless_gone(deletion).await?.is_some())
    }

    /// Its resourceVersion whenever it changes, or `None` if it is gone.
    pub(crate) fn versions(self, context: &Context) -> BoxStream<'static, Option<String>> {
        let mut warning = ThrottledWarning::default();
        let versions = context.reader.watch_version(&self.resource(), &self.key());
        versions.filter_map(move |version| ready(version.map_err(|error| warning.warn(error)).ok())).boxed()
    }

    pub(crate) fn resource(self) -> GroupVersionResource {
        let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, self.version, self.kind)).plural;
        GroupVersionResource { group: GROUP.into(), version: self.version.into(), resource: plural }
    }

    fn key(self) -> ObjectKey {
        ObjectKey::new("", self.name)
    }
}

/// Some of those objects, for one term.
pub(crate) struct Registration<'a> {
    context: &'a Context,
    lease: ObjectKey,
    owner_role: Option<ObjectKey>,
    /// Whether a new installation registers them ahead of its first config.
    is_wanted_at_first: bool,
    /// Each object as this controller left it.
    applied: HashMap<AdmissionObject, Applied>,
    watched: HashSet<AdmissionObject>,
    versions: SelectAll<BoxStream<'static, (AdmissionObject, Option<String>)>>,
}

struct Applied {
    content: Value,
    version: Option<String>,
}

impl<'a> Registration<'a> {
    /// `namespace` is the controller's.
    pub(crate) fn new(
        context: &'a Context,
        namespace: &str,
        options: &AdmissionOptions,
        is_wanted_at_first: bool,
    ) -> Self {
        Self {
            context,
            lease: ObjectKey::new(namespace, LEASE),
            owner_role: options.owner_role.as_ref().map(|name| ObjectKey::new("", name)),
            is_wanted_at_first,
            applied: HashMap::new(),
            watched: HashSet::new(),
            versions: SelectAll::new(),
        }
    }

    /// What `plimsoll release` has removed stays away until a config or a node needs it, or that is undone.
    pub(crate) async fn is_wanted(&self) -> bool {
        if self.is_needed() {
            return true;
        }
        if !self.is_wanted_at_first || self.context.state.read().configs.keys().next().is_some() {
            return false;
        }
        let lease = self.context.reader.get(&kind_of::<Lease>(), &self.lease).await;
        lease.is_ok_and(|lease| !lease.is_some_and(|lease| plimsoll_api::is_released(&lease)))
    }

    pub(crate) async fn until_wanted(&self) {
        let mut changes = self.context.state.subscribe();
        let mut timer = tokio::time::interval(MARK_PERIOD);
        loop {
            let may_matter = tokio::select! {
                biased;
                _ = timer.tick() => true,
                Some(change) = changes.recv() => match change {
                    ClusterChange::Config(_) => true,
                    ClusterChange::Node(node) => node.new.is_some_and(|node| node.is_managed()),
                    _ => false,
                },
            };
            if may_matter && self.is_wanted().await {
                return;
            }
        }
    }

    fn is_needed(&self) -> bool {
        let cluster = self.context.state.read();
        cluster.configs.values().any(|config| !config.is_released)
            || cluster.nodes.values().any(|node| node.is_managed())
    }

    /// The role is read each time, since a reference to one that has been replaced would have the object deleted.
    async fn with_owner(&self, mut content: Value) -> Result<Value, ApiError> {
        if let Some(key) = self.owner_role.as_ref().filter(|_| content["metadata"][OWNERS].is_null())
            && let Some(role) = self.context.reader.get(&kind_of::<ClusterRole>(), key).await?
        {
            content["metadata"][OWNERS] = json!([{
                "apiVersion": ClusterRole::api_version(&()), "kind": ClusterRole::kind(&()),
                "name": key.name, "uid": role.uid(),
            }]);
        }
        Ok(content)
    }

    pub(crate) fn has(&self, object: AdmissionObject) -> bool {
        self.applied.contains_key(&object)
    }

    /// Writes those that are not as wanted.
    pub(crate) async fn apply(&mut self, manifests: impl IntoIterator<Item = Manifest>) -> Result<(), ApiError> {
        for (object, content) in manifests {
            if self.applied.get(&object).is_some_and(|applied| applied.content == content) {
                continue;
            }
            let write = Write::apply(&object.resource(), object.key(), self.with_owner(content.clone()).await?);
            let version = self.context.writer.send(write).await?.and_then(|stored| stored.resource_version());
            self.applied.insert(object, Applied { content, version });
            if self.watched.insert(object) {
                self.versions.push(object.versions(self.context).map(move |version| (object, version)).boxed());
            }
        }
        Ok(())
    }

    pub(crate) async fn remove(&mut self, object: AdmissionObject) -> Result<(), ApiError> {
        self.applied.remove(&object);
        if object.exists(&self.context.reader).await? && object.delete(self.context).await? {
            tracing::info!("removed the unused {} {}", object.kind, object.name);
        }
        Ok(())
    }

    /// Returns when someone else has changed or deleted one of them. The next `apply` then writes them all.
    pub(crate) async fn until_edited(&mut self) {
        while let Some((object, version)) = self.versions.next().await {
            if self.applied.get(&object).is_some_and(|applied| applied.version != version) {
                return self.applied.clear();
            }
        }
        pending().await
    }
}
