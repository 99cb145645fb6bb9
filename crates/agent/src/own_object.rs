//! An object that this agent keeps: its last known state, and a watch that tells others' edits from its own.

use std::collections::VecDeque;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use plimsoll_kube::{ApiError, Backoff, watch_one};
use tokio::time::Instant;

const FIELD_MANAGER: &str = "plimsoll-agent";
/// How many of its own writes the watch may be behind before one is taken for an edit, which costs one read.
const REMEMBERED_VERSIONS: usize = 16;

const CONTENTION: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(5));
const CALM: Duration = Duration::from_secs(15);

/// An API object that this agent keeps.
pub(crate) struct OwnObject {
    stored: Option<DynamicObject>,
    known_versions: VecDeque<String>,
    versions: BoxStream<'static, Result<Option<String>, ApiError>>,
    watching: bool,
    contention: Backoff,
    last_edit: Option<Instant>,
    report_edit_at: Option<Instant>,
}

impl OwnObject {
    pub(crate) fn new(client: Client, resource: &ApiResource, name: &str) -> Self {
        let api = Api::<PartialObjectMeta<DynamicObject>>::all_with(client, resource);
        let versions = watch_one(api, name, &resource.plural, |object| object.resource_version().unwrap_or_default());
        Self {
            stored: None,
            known_versions: VecDeque::new(),
            versions,
            watching: false,
            contention: CONTENTION,
            last_edit: None,
            report_edit_at: None,
        }
    }

    /// Waits until someone else changes or deletes the object. While edits follow each other, as when two agents
    /// disagree, each is reported a little later than the last.
    pub(crate) async fn edited(&mut self) {
        if self.report_edit_at.is_none() {
            self.next_edit().await;
            if self.last_edit.replace(Instant::now()).is_none_or(|last| last.elapsed() > CALM) {
                self.contention.reset();
            }
            self.report_edit_at = Some(Instant::now() + self.contention.next_delay());
        }
        tokio::time::sleep_until(self.report_edit_at.unwrap_or_else(Instant::now)).await;
        self.report_edit_at = None;
        self.stored = None;
    }

    async fn next_edit(&mut self) {
        while let Some(version) = self.versions.next().await {
            self.watching = version.is_ok();
            let Ok(version) = version else { continue };
            if version.is_none_or(|version| !self.known_versions.contains(&version)) {
                return;
            }
        }
    }

    pub(crate) fn invalidate_unless_watching(&mut self) {
        self.stored.take_if(|_| !self.watching);
    }

    /// `None` if the object has to be read. It stays unknown until it is remembered again, so a failure in between
    /// leads to a fresh read.
    pub(crate) fn take(&mut self) -> Option<DynamicObject> {
        self.stored.take()
    }

    pub(crate) fn remember(&mut self, mut object: DynamicObject) {
        self.recognise(&object);
        object.metadata.managed_fields = None;
        self.stored = Some(object);
    }

    /// Keeps the watch from taking this version for an edit.
    pub(crate) fn recognise(&mut self, object: &DynamicObject) {
        if let Some(version) = object.resource_version().filter(|version| !self.known_versions.contains(version)) {
            self.known_versions.push_front(version);
            self.known_versions.truncate(REMEMBERED_VERSIONS);
        }
    }
}

pub(crate) fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

/// Without warnings: there is one header for each field that a CRD prunes, and too many make the reply unreadable.
pub(crate) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }.validation_ignore()
}
