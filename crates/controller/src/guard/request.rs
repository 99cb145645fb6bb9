//! The requests that come to the guard and the extender.

use k8s_openapi::api::core::v1;
use kube::Resource;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use plimsoll_api::pod::Pod;
use plimsoll_core::config::ObjectKey;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::state::PodEntry;

/// A request to bind a pod.
pub(super) struct Binding {
    pub(super) pod: ObjectKey,
    /// Empty if the binding names none.
    pub(super) uid: String,
    pub(super) node: String,
    pub(super) is_dry_run: bool,
}

/// A request to create a DaemonSet's pod.
pub(super) struct Creation {
    pub(super) pod: PodEntry,
    pub(super) is_dry_run: bool,
}

/// A pod, and the nodes that have passed the scheduler's own filters.
pub(super) struct Question {
    pub(super) pod: PodEntry,
    pub(super) names: Vec<String>,
    /// The Nodes whole, from a scheduler that has not been told `nodeCacheCapable`.
    pub(super) nodes: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Arguments {
    pod: Pod,
    nodes: Option<NodeList>,
    node_names: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct NodeList {
    items: Option<Vec<Value>>,
}

impl Binding {
    /// With the response that allows it.
    pub(super) fn read(body: &[u8]) -> Result<(Self, AdmissionResponse), String> {
        let (request, binding) = read_review::<v1::Binding>(body)?;
        let response = AdmissionResponse::from(&request);
        let binding = Self {
            pod: ObjectKey::new(request.namespace.unwrap_or_default(), binding.metadata.name.unwrap_or_default()),
            uid: binding.metadata.uid.unwrap_or_default(),
            node: binding.target.name.unwrap_or_default(),
            is_dry_run: request.dry_run,
        };
        Ok((binding, response))
    }
}

impl Creation {
    /// With the response that allows it.
    pub(super) fn read(body: &[u8]) -> Result<(Self, AdmissionResponse), String> {
        let (request, pod) = read_review::<Pod>(body)?;
        Ok((Self { pod: PodEntry::new(pod), is_dry_run: request.dry_run }, AdmissionResponse::from(&request)))
    }
}

impl Question {
    pub(super) fn read(body: &[u8]) -> Result<Self, String> {
        let Arguments { pod, nodes, node_names } = serde_json::from_slice(body)
            .map_err(|error| format!("not the arguments of a scheduler extender: {error}\n"))?;
        let nodes = nodes.map(|list| list.items.unwrap_or_default());
        let names = node_names.unwrap_or_else(|| nodes.iter().flatten().map(|node| name_of(node).into()).collect());
        Ok(Self { pod: PodEntry::new(pod), names, nodes })
    }
}

pub(super) fn name_of(node: &Value) -> &str {
    node["metadata"]["name"].as_str().unwrap_or_default()
}

fn read_review<K: Resource + DeserializeOwned>(body: &[u8]) -> Result<(AdmissionRequest<K>, K), String> {
    let malformed = |why: &str| format!("not an AdmissionReview for the guard: {why}\n");
    let review: AdmissionReview<K> = serde_json::from_slice(body).map_err(|error| malformed(&error.to_string()))?;
    let mut request = review.request.ok_or_else(|| malformed("it has no request"))?;
    request.types = review.types;
    let object = request.object.take().ok_or_else(|| malformed("it has no object"))?;
    Ok((request, object))
}
