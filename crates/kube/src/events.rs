use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use kube::runtime::events::{Event, EventType, Recorder};

use crate::ApiCall;

/// The API server refuses an Event with a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// Kubernetes Events. Callers send one on a change of state only, and one that is lost is not sent again.
pub struct Events {
    client: Client,
    reporter: &'static str,
}

impl Events {
    pub fn new(client: Client, reporter: &'static str) -> Self {
        Self { client, reporter }
    }

    pub async fn normal(&self, about: &ObjectReference, reason: &str, note: &str) {
        self.send(EventType::Normal, about, reason, note).await;
    }

    pub async fn warning(&self, about: &ObjectReference, reason: &str, note: &str) {
        self.send(EventType::Warning, about, reason, note).await;
    }

    async fn send(&self, type_: EventType, about: &ObjectReference, reason: &str, note: &str) {
        let note = Some(note[..note.floor_char_boundary(MAX_NOTE_BYTES)].to_owned());
        let event = Event { type_, reason: reason.into(), note, action: "Reconcile".into(), secondary: None };
        // A recorder that is kept would fold this into an earlier event with the same reason, and keep the old note.
        let recorder = Recorder::new(self.client.clone(), self.reporter.into());
        if let Err(error) = recorder.publish(&event, about).in_order_to("create an Event").await {
            tracing::warn!("{error}");
        }
    }
}
