//! The fields of a Node that Plimsoll reads. The rest, such as its images, is skipped and never decoded.

use k8s_openapi::api::core::v1::{self, NodeCondition, NodeDaemonEndpoints, Taint};
use kube::api::ObjectMeta;
use plimsoll_core::Resource;
use plimsoll_core::overcommit::Size;
use serde::Deserialize;

use crate::quantity::ResourceList;

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = v1::Node)]
pub struct Node {
    #[serde(deserialize_with = "crate::metadata::read")]
    pub metadata: ObjectMeta,
    pub spec: Option<NodeSpec>,
    pub status: Option<NodeStatus>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NodeSpec {
    pub taints: Option<Vec<Taint>>,
    pub unschedulable: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub allocatable: Option<ResourceList>,
    pub capacity: Option<ResourceList>,
    pub conditions: Option<Vec<NodeCondition>>,
    pub daemon_endpoints: Option<NodeDaemonEndpoints>,
    pub node_info: Option<NodeInfo>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeInfo {
    pub kubelet_version: Option<String>,
}

impl NodeStatus {
    /// An amount that is absent or unusable is zero.
    pub fn size(&self, resource: Resource) -> Size {
        let amount = |list: &Option<ResourceList>| list.as_ref()?.get(resource.name())?.0.parse().ok();
        Size {
            allocatable: amount(&self.allocatable).unwrap_or_default(),
            capacity: amount(&self.capacity).unwrap_or_default(),
        }
    }
}
