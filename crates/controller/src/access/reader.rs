use std::fmt::Debug;

use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use plimsoll_api::config::RawObject;
use plimsoll_api::node::Node;
use plimsoll_api::pod::Pod;
use plimsoll_core::config::{GroupVersionResource, ObjectKey};
use plimsoll_kube::{ApiCall, ApiError, Change, for_each, watch, watch_one};
use serde::de::DeserializeOwned;

/// Reads and watches, for what the shared state does not hold. It cannot write.
#[derive(Clone)]
pub(crate) struct Reader(Client);

impl Reader {
    pub(crate) fn new(client: Client) -> Self {
        Self(client)
    }

    /// Follows a kind in all namespaces, and keeps only the `digest` of each object.
    pub(crate) fn watch<K, T: Send + 'static>(
        &self,
        field_selector: &str,
        digest: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> BoxStream<'static, Change<T>>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        watch(Api::<K>::all(self.0.clone()), field_selector, &K::plural(&()), digest)
    }

    /// The same for a kind whose objects may hold anything.
    pub(crate) fn watch_raw<T: Send + 'static>(
        &self,
        kind: &GroupVersionResource,
        digest: impl Fn(RawObject) -> T + Send + Sync + 'static,
    ) -> BoxStream<'static, Change<T>> {
        watch(self.raw(kind, ""), "", &kind.resource, digest)
    }

    /// Follows the resourceVersion of one object.
    pub(crate) fn watch_version(
        &self,
        kind: &GroupVersionResource,
        key: &ObjectKey,
    ) -> BoxStream<'static, Result<Option<String>, ApiError>> {
        let version = |object: RawObject| object.resource_version().unwrap_or_default();
        watch_one(self.raw(kind, &key.namespace), &key.name, &kind.resource, version)
    }

    pub(crate) fn watch_secret(&self, key: &ObjectKey) -> BoxStream<'static, Result<Option<Secret>, ApiError>> {
        let api = Api::namespaced(self.0.clone(), &key.namespace);
        watch_one(api, &key.name, &format!("the Secret {key}"), |secret| secret)
    }

    /// `None` if the object does not exist, or its kind.
    pub(crate) async fn get(
        &self,
        kind: &GroupVersionResource,
        key: &ObjectKey,
    ) -> Result<Option<RawObject>, ApiError> {
        match self.raw(kind, &key.namespace).get(&key.name).in_order_to(format!("read {} {key}", kind.resource)).await {
            Err(error) if error.is_not_found() || error.is_kind_missing() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Lists a page at a time. A kind that the cluster does not know has no objects.
    pub(crate) async fn for_each<K>(&self, params: ListParams, take: impl FnMut(K)) -> Result<(), ApiError>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync,
    {
        unless_kind_is_missing(for_each(&Api::<K>::all(self.0.clone()), params, &K::plural(&()), take).await)
    }

    /// The same, whole.
    pub(crate) async fn list_raw(&self, kind: &GroupVersionResource) -> Result<Vec<RawObject>, ApiError> {
        let mut objects = Vec::new();
        let listed = for_each(&self.raw(kind, ""), ListParams::default(), &kind.resource, |it| objects.push(it)).await;
        unless_kind_is_missing(listed).map(|()| objects)
    }

    /// Those of that name, in all namespaces.
    pub(crate) async fn list_named(&self, kind: &GroupVersionResource, name: &str) -> Result<Vec<RawObject>, ApiError> {
        let named = ListParams::default().fields(&format!("metadata.name={name}"));
        Ok(self.raw(kind, "").list(&named).in_order_to(format!("list {}", kind.resource)).await?.items)
    }

    /// Who has set which of an object's fields. It is a list of one, since that is the verb that the controller has.
    pub(crate) async fn managed_fields(
        &self,
        kind: &GroupVersionResource,
        key: &ObjectKey,
    ) -> Result<Vec<ManagedFieldsEntry>, ApiError> {
        let named = ListParams::default().fields(&format!("metadata.name={}", key.name));
        let mut listed = self
            .raw(kind, &key.namespace)
            .list_metadata(&named)
            .in_order_to(format!("read {} {key}", kind.resource))
            .await?;
        Ok(listed.items.pop().and_then(|object| object.metadata.managed_fields).unwrap_or_default())
    }

    /// The pod's, or the context's.
    pub(crate) fn namespace(&self) -> &str {
        self.0.default_namespace()
    }

    /// Asks the API server, and not the state.
    pub(crate) async fn node_exists(&self, name: &str) -> Result<bool, ApiError> {
        Ok(Api::<Node>::all(self.0.clone()).get_metadata_opt(name).in_order_to("read a Node").await?.is_some())
    }

    /// Asks the API server, and not the state.
    pub(crate) async fn node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        Api::<Node>::all(self.0.clone()).get_opt(name).in_order_to("read a Node").await
    }

    /// The same for a pod. It is a list of one, since the controller may list pods and needs no other verb.
    pub(crate) async fn pod(&self, key: &ObjectKey) -> Result<Option<Pod>, ApiError> {
        let named = ListParams::default().fields(&format!("metadata.name={}", key.name));
        let api = Api::<Pod>::namespaced(self.0.clone(), &key.namespace);
        Ok(api.list(&named).in_order_to("read a Pod").await?.items.pop())
    }

    pub(crate) async fn is_served(&self, kind: &GroupVersionResource) -> Result<bool, ApiError> {
        let api_version = format!("{}/{}", kind.group, kind.version);
        match self.0.list_api_group_resources(&api_version).in_order_to(format!("discover {}", kind.resource)).await {
            Err(error) if error.is_kind_missing() => Ok(false),
            served => Ok(served?.resources.iter().any(|resource| resource.name == kind.resource)),
        }
    }

    fn raw(&self, kind: &GroupVersionResource, namespace: &str) -> Api<RawObject> {
        RawObject::api(self.0.clone(), kind, namespace)
    }
}

fn unless_kind_is_missing(result: Result<(), ApiError>) -> Result<(), ApiError> {
    result.or_else(|error| if error.is_kind_missing() { Ok(()) } else { Err(error) })
}
