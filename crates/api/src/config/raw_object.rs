use std::borrow::Cow;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Resource, ResourceExt};
use plimsoll_core::Timestamp;
use plimsoll_core::config::{GroupVersionResource, ObjectKey, Target, TargetError};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// An object of any kind. One that is nested too deeply to decode spoils only itself, and not the list that holds it.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct RawObject {
    pub metadata: ObjectMeta,
    pub reference: ObjectReference,
    pub spec: Value,
    pub status: Value,
    /// Why the spec or the status is null, though it is there.
    pub damage: Option<String>,
}

impl RawObject {
    /// The objects of `kind` in `namespace`, or all of them if that is empty. It needs no discovery.
    pub fn api(client: Client, kind: &GroupVersionResource, namespace: &str) -> Api<Self> {
        let resource = api_resource(kind);
        match namespace {
            "" => Api::all_with(client, &resource),
            _ => Api::namespaced_with(client, namespace, &resource),
        }
    }

    pub fn bare(metadata: ObjectMeta) -> Self {
        Self { metadata, reference: ObjectReference::default(), spec: Value::Null, status: Value::Null, damage: None }
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace().unwrap_or_default(), self.name_any())
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn to_target(&self) -> Target {
        let created = self.creation_timestamp().map(|time| Timestamp::from(time.0)).unwrap_or_default();
        let target = Target::read(self.key(), created, self.metadata.generation, &self.spec, &self.status);
        self.damage.iter().fold(target, |target, damage| target.refused(TargetError::Unreadable(damage.clone())))
    }
}

/// Enough to make a URL. It lacks the name of the kind.
pub fn api_resource(kind: &GroupVersionResource) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&kind.group, &kind.version, ""), &kind.resource)
}

pub fn kind_of<K: Resource<DynamicType = ()>>() -> GroupVersionResource {
    GroupVersionResource {
        group: K::group(&()).into(),
        version: K::version(&()).into(),
        resource: K::plural(&()).into(),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wire {
    api_version: Option<String>,
    kind: Option<String>,
    #[serde(deserialize_with = "crate::metadata::read")]
    metadata: ObjectMeta,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

impl From<Wire> for RawObject {
    fn from(Wire { api_version, kind, metadata, spec, status }: Wire) -> Self {
        let mut damage = None;
        let [spec, status] = [spec, status].map(|raw| {
            let decoded = raw.map_or(Ok(Value::Null), |raw| serde_json::from_str(raw.get()));
            decoded.map_err(|error| damage = Some(error.to_string())).unwrap_or_default()
        });
        let name = metadata.name.clone();
        let namespace = metadata.namespace.clone();
        let uid = metadata.uid.clone();
        let reference = ObjectReference { api_version, kind, name, namespace, uid, ..ObjectReference::default() };
        Self { metadata, reference, spec, status, damage }
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.kind)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.group)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.version)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        Cow::from(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
