//! Objects of `admissionregistration.k8s.io` that the leader keeps as it wants them.

use std::collections::{HashMap, HashSet};
use std::future::{pending, ready};
use std::time::{Duration, Instant};

use futures::stream::{BoxStream, SelectAll, StreamExt};
use kube::ResourceExt;
use kube::api::{ApiResource, GroupVersionKind, Preconditions};
use plimsoll_core::config::{GroupVersionResource, ObjectKey};
use plimsoll_kube::{ApiError, ThrottledWarning};
use serde_json::{Value, json};

use crate::access::Write;
use crate::context::Context;
use crate::state::ClusterChange;

/// With no config to mark, a release looks like any deletion. Where pods are pinned, the objects return after this.
const TIME_TO_UNINSTALL: Duration = Duration::from_secs(600);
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

impl AdmissionObject {
    pub(crate) const fn v1(kind: &'static str, name: &'static str) -> Self {
        Self { kind, version: "v1", name }
    }

    pub(crate) fn with(self, field: &str, content: Value) -> Manifest {
        let metadata = json!({ "name": self.name, "labels": { "app.kubernetes.io/managed-by": "plimsoll" } });
        let api_version = format!("{GROUP}/{}", self.version);
        (self, json!({ "apiVersion": api_version, "kind": self.kind, "metadata": metadata, field: content }))
    }

    pub(crate) async fn exists(self, context: &Context) -> Result<bool, ApiError> {
        Ok(context.reader.get(&self.resource(), &self.key()).await?.is_some())
    }

    /// Returns whether it was there.
    pub(crate) async fn delete(self, context: &Context) -> Result<bool, ApiError> {
        let deletion = Write::delete(&self.resource(), self.key(), Preconditions::default());
        Ok(context.writer.send_unless_gone(deletion).await?.is_some())
    }

    /// Its resourceVersion whenever it changes, or `None` if it is gone.
    pub(crate) fn versions(self, context: &Context) -> BoxStream<'static, Option<String>> {
        let mut warning = ThrottledWarning::default();
        let versions = context.reader.watch_version(&self.resource(), self.name);
        versions.filter_map(move |version| ready(version.map_err(|error| warning.warn(error)).ok())).boxed()
    }

    fn resource(self) -> GroupVersionResource {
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
    /// Whether a new installation registers them ahead of its first config.
    is_wanted_at_first: bool,
    /// Each object as this controller left it.
    applied: HashMap<AdmissionObject, Applied>,
    watched: HashSet<AdmissionObject>,
    versions: SelectAll<BoxStream<'static, (AdmissionObject, Option<String>)>>,
    /// When someone deleted one of them, as `plimsoll release` does.
    deleted_at: Option<Instant>,
}

struct Applied {
    content: Value,
    version: Option<String>,
}

impl<'a> Registration<'a> {
    pub(crate) fn new(context: &'a Context, is_wanted_at_first: bool) -> Self {
        let versions = SelectAll::new();
        Self {
            context,
            is_wanted_at_first,
            applied: HashMap::new(),
            watched: HashSet::new(),
            versions,
            deleted_at: None,
        }
    }

    /// What `plimsoll release` has removed stays away until a config or a node needs it.
    pub(crate) fn is_wanted(&self) -> bool {
        let cluster = self.context.state.read();
        let is_needed = cluster.configs.values().any(|config| !config.is_released)
            || cluster.nodes.values().any(|node| node.is_managed());
        let pins_pods = || cluster.nodes.keys().any(|node| cluster.facts(node).is_some());
        let stays_away = self.deleted_at.is_some_and(|at| at.elapsed() < TIME_TO_UNINSTALL || !pins_pods());
        let is_new = self.is_wanted_at_first && !stays_away && cluster.configs.values().next().is_none();
        is_needed || is_new
    }

    pub(crate) async fn until_wanted(&self) {
        if self.is_wanted() {
            return;
        }
        let mut changes = self.context.state.subscribe();
        let mut timer = tokio::time::interval(TIME_TO_UNINSTALL / 10);
        loop {
            let may_matter = tokio::select! {
                _ = timer.tick() => true,
                Some(change) = changes.recv() => match change {
                    ClusterChange::Config(_) => true,
                    ClusterChange::Node(node) => node.new.is_some_and(|node| node.is_managed()),
                    _ => false,
                },
            };
            if may_matter && self.is_wanted() {
                return;
            }
        }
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
            let write = Write::apply(&object.resource(), object.key(), content.clone());
            let version = self.context.writer.send(write).await?.and_then(|stored| stored.resource_version());
            self.applied.insert(object, Applied { content, version });
            if self.watched.insert(object) {
                self.versions.push(object.versions(self.context).map(move |version| (object, version)).boxed());
            }
        }
        self.deleted_at = None;
        Ok(())
    }

    pub(crate) async fn remove(&mut self, object: AdmissionObject) -> Result<(), ApiError> {
        self.applied.remove(&object);
        if object.exists(self.context).await? && object.delete(self.context).await? {
            tracing::info!("removed the unused {} {}", object.kind, object.name);
        }
        Ok(())
    }

    /// Returns when someone else has changed or deleted one of them. The next `apply` then writes them all.
    pub(crate) async fn until_edited(&mut self) {
        while let Some((object, version)) = self.versions.next().await {
            if self.applied.get(&object).is_some_and(|applied| applied.version != version) {
                self.deleted_at = version.is_none().then(Instant::now);
                return self.applied.clear();
            }
        }
        pending().await
    }
}
