//! Changes to objects, as values. Making one sends nothing.

use http::header::ACCEPT;
use http::{HeaderValue, Request};
use k8s_openapi::api::core::v1::{ObjectReference, Pod};
use k8s_openapi::api::events;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff;
use kube::Resource;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use plimsoll_api::config::{RawObject, api_resource, kind_of};
use plimsoll_core::config::{GroupVersionResource, ObjectKey};
use serde_json::{Value, json};

/// The name under which the controller writes. The admission step lets those writes pass untouched.
pub(crate) const FIELD_MANAGER: &str = "plimsoll-controller";
/// The API server refuses an Event with a longer note.
const MAX_NOTE_BYTES: usize = 1024;
const MAX_STEM_LENGTH: usize = 57;
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// One change to one object.
#[derive(Debug)]
pub(crate) struct Write {
    pub(super) kind: GroupVersionResource,
    pub(super) key: ObjectKey,
    verb: Verb,
    /// What an error calls the write, in place of its verb and resource.
    action: Option<String>,
    /// What a dry run says that it would do, where the verb and the object say too little.
    purpose: Option<String>,
    wants_only_metadata: bool,
}

#[derive(Debug)]
enum Verb {
    Create(Value),
    Replace(Value),
    Apply(Value),
    Offer(Value),
    Patch(Value),
    PatchStatus(Value),
    /// A patch of the status that passes through admission, and is not stored.
    TryStatus(Value),
    /// The same for a pod's binding.
    TryBinding(Value),
    Evict(Value),
    /// An eviction that passes the disruption budgets and admission, and is not carried out.
    TryEviction(Value),
    Delete(Preconditions),
}

impl Write {
    pub(crate) fn create(kind: &GroupVersionResource, key: ObjectKey, object: Value) -> Self {
        Self::new(kind, key, Verb::Create(object))
    }

    pub(crate) fn replace(kind: &GroupVersionResource, key: ObjectKey, object: Value) -> Self {
        Self::new(kind, key, Verb::Replace(object))
    }

    /// A server-side apply, which takes over fields from other managers.
    pub(crate) fn apply(kind: &GroupVersionResource, key: ObjectKey, object: Value) -> Self {
        Self::new(kind, key, Verb::Apply(object))
    }

    /// A server-side apply that ends in a conflict where another manager has set a field otherwise.
    pub(crate) fn offer(kind: &GroupVersionResource, key: ObjectKey, object: Value) -> Self {
        Self::new(kind, key, Verb::Offer(object))
    }

    /// A merge patch. If it rests on what was read, it must name that `metadata.resourceVersion`.
    pub(crate) fn patch(kind: &GroupVersionResource, key: ObjectKey, patch: Value) -> Self {
        Self::new(kind, key, Verb::Patch(patch))
    }

    pub(crate) fn patch_status(kind: &GroupVersionResource, key: ObjectKey, patch: Value) -> Self {
        Self::new(kind, key, Verb::PatchStatus(patch))
    }

    /// Shows what the API server would store of a patch of the status.
    pub(crate) fn try_status(kind: &GroupVersionResource, key: ObjectKey, patch: Value) -> Self {
        Self::new(kind, key, Verb::TryStatus(patch))
    }

    /// Shows whether the API server would let the pod be bound to `node`.
    pub(crate) fn try_binding(pod: ObjectKey, node: &str) -> Self {
        let binding = json!({ "metadata": { "name": pod.name }, "target": { "name": node } });
        Self::new(&kind_of::<Pod>(), pod, Verb::TryBinding(binding))
    }

    /// Evicts the pod, unless another has taken its name.
    pub(crate) fn evict(pod: ObjectKey, uid: &str) -> Self {
        Self::new(&kind_of::<Pod>(), pod.clone(), Verb::Evict(eviction(&pod, uid, &[])))
    }

    /// Shows whether the API server would.
    pub(crate) fn try_eviction(pod: ObjectKey, uid: &str) -> Self {
        Self::new(&kind_of::<Pod>(), pod.clone(), Verb::TryEviction(eviction(&pod, uid, &["All"])))
    }

    pub(crate) fn delete(kind: &GroupVersionResource, key: ObjectKey, only_if: Preconditions) -> Self {
        Self::new(kind, key, Verb::Delete(only_if))
    }

    /// `action` completes the error "cannot …".
    pub(crate) fn called(self, action: String) -> Self {
        Self { action: Some(action), ..self }
    }

    /// `purpose` completes the sentence "A dry run would …".
    pub(crate) fn in_order_to(self, purpose: String) -> Self {
        Self { purpose: Some(purpose), ..self }
    }

    /// Spares both sides the rest of a large object in the reply.
    pub(crate) fn with_only_metadata_back(self) -> Self {
        Self { wants_only_metadata: true, ..self }
    }

    fn new(kind: &GroupVersionResource, key: ObjectKey, verb: Verb) -> Self {
        Self { kind: kind.clone(), key, verb, action: None, purpose: None, wants_only_metadata: false }
    }

    /// Such as `update the status of customnodeconfigs worker-3`.
    pub(super) fn action(&self) -> String {
        let verb = match self.verb {
            Verb::Create(_) => "create",
            Verb::Replace(_) | Verb::Apply(_) | Verb::Offer(_) | Verb::Patch(_) => "update",
            Verb::PatchStatus(_) => "update the status of",
            Verb::TryStatus(_) => "test the admission step on",
            Verb::TryBinding(_) => "test the guard with a binding of",
            Verb::Evict(_) | Verb::TryEviction(_) => "evict",
            Verb::Delete(_) => "delete",
        };
        self.action.clone().unwrap_or_else(|| format!("{verb} {} {}", self.kind.resource, self.key))
    }

    pub(super) fn purpose(&self) -> String {
        self.purpose.clone().unwrap_or_else(|| self.action())
    }

    pub(super) fn is_stored(&self) -> bool {
        !matches!(self.verb, Verb::TryStatus(_) | Verb::TryBinding(_) | Verb::TryEviction(_))
    }

    pub(super) fn to_request(&self) -> Result<Request<Vec<u8>>, kube::core::request::Error> {
        let namespace = Some(self.key.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let collection = kube::core::Request::new(RawObject::url_path(&api_resource(&self.kind), namespace));
        let name = &self.key.name;
        let post = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        let patch = PatchParams::apply(FIELD_MANAGER);
        let create_in = |subresource, body: &Value, dry_run| {
            let post = PostParams { dry_run, ..post.clone() };
            collection.create_subresource(subresource, name, &post, body.to_string().into_bytes())
        };
        let mut request = match &self.verb {
            Verb::Create(object) => collection.create(&post, object.to_string().into_bytes()),
            Verb::Replace(object) => collection.replace(name, &post, object.to_string().into_bytes()),
            Verb::Apply(object) => collection.patch(name, &patch.force(), &Patch::Apply(object)),
            Verb::Offer(object) => collection.patch(name, &patch, &Patch::Apply(object)),
            Verb::Patch(body) => collection.patch(name, &patch, &Patch::Merge(body)),
            Verb::PatchStatus(body) => collection.patch_subresource("status", name, &patch, &Patch::Merge(body)),
            Verb::TryStatus(body) => {
                collection.patch_subresource("status", name, &patch.dry_run(), &Patch::Merge(body))
            }
            Verb::TryBinding(body) => create_in("binding", body, true),
            Verb::Evict(body) => create_in("eviction", body, false),
            Verb::TryEviction(body) => create_in("eviction", body, true),
            Verb::Delete(only_if) => collection.delete(name, &DeleteParams::default().preconditions(only_if.clone())),
        }?;
        if self.wants_only_metadata {
            request.headers_mut().insert(ACCEPT, HeaderValue::from_static(ONLY_METADATA));
        }
        Ok(request)
    }
}

fn eviction(pod: &ObjectKey, uid: &str, dry_run: &[&str]) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "Eviction",
        "metadata": { "namespace": pod.namespace, "name": pod.name },
        "deleteOptions": { "preconditions": { "uid": uid }, "dryRun": dry_run },
    })
}

/// A Kubernetes Event. Send one on a change of state only.
pub(crate) struct Event<'a> {
    pub(crate) about: &'a ObjectReference,
    pub(crate) is_warning: bool,
    pub(crate) reason: &'a str,
    pub(crate) note: &'a str,
}

impl Event<'_> {
    pub(super) fn to_write(&self) -> Write {
        let name = self.about.name.as_deref().unwrap_or_default();
        // The API server cuts a longer one anywhere, and a name may have no dot beside a dash.
        let stem = format!("{name:.MAX_STEM_LENGTH$}");
        let event = json!({
            "metadata": { "generateName": format!("{}-", stem.trim_end_matches(['.', '-'])) },
            "eventTime": MicroTime(jiff::Timestamp::now()),
            "reportingController": FIELD_MANAGER,
            "reportingInstance": FIELD_MANAGER,
            "regarding": self.about,
            "action": "Reconcile",
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "note": self.note[..self.note.floor_char_boundary(MAX_NOTE_BYTES)],
        });
        let namespace = self.about.namespace.as_deref().unwrap_or("default");
        Write::create(&kind_of::<events::v1::Event>(), ObjectKey::new(namespace, name), event)
    }
}
