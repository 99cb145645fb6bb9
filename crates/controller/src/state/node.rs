use std::sync::Arc;

use k8s_openapi::api::core::v1::{ObjectReference, Taint};
use kube::ResourceExt;
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::{annotations, katalyst, keys};
use plimsoll_core::overcommit::NodeState;
use plimsoll_core::{PerResource, Resource};

use super::{SharedMap, Versioned};

/// What is kept of a Node.
#[derive(Clone, Debug)]
pub(crate) struct NodeEntry {
    pub(crate) name: String,
    pub(crate) uid: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) state: NodeState,
    pub(crate) labels: SharedMap,
    /// Only those that Plimsoll writes, as they are stored. `state` has what they mean.
    pub(crate) annotations: SharedMap,
    /// All of them, since a patch replaces the whole list.
    pub(crate) taints: Vec<Taint>,
}

impl NodeEntry {
    pub(crate) fn new(mut node: Node) -> Self {
        let mut annotations = node.metadata.annotations.take().unwrap_or_default();
        annotations.retain(|key, _| annotations::is_ours(key));
        let taints = node.spec.take().and_then(|spec| spec.taints).unwrap_or_default();
        let status = node.status.take().unwrap_or_default();
        let state = NodeState {
            pool: node.labels().get(katalyst::POOL_LABEL).cloned().unwrap_or_default(),
            status: PerResource::from_fn(|resource| status.size(resource)),
            annotations: annotations::read(&annotations),
            katalyst: PerResource::from_fn(|resource| annotations::read_katalyst(&annotations, resource)),
            tainted: taints.iter().any(|taint| taint.key == keys::HELD_UP_TAINT),
        };
        Self {
            name: node.name_any(),
            uid: node.uid(),
            version: node.resource_version(),
            labels: node.metadata.labels.unwrap_or_default().into(),
            state,
            annotations: annotations.into(),
            taints,
        }
    }

    pub(crate) fn versioned(node: Node) -> Versioned<String, Arc<Self>> {
        let name = node.name_any();
        Versioned::new(node, name, |node| Arc::new(Self::new(node)))
    }

    /// Whether the Node has Plimsoll's annotations or a taint of its.
    pub(crate) fn is_managed(&self) -> bool {
        let is_tainted = self.state.tainted || self.has_earlier_taint();
        self.state.annotations.is_some() || is_tainted || self.annotations.contains_key(keys::RECORD)
    }

    pub(crate) fn has_earlier_taint(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == keys::EARLIER_TAINT)
    }

    pub(crate) fn is_newer_than(&self, other: &Self) -> bool {
        let number = |node: &Self| node.version.as_ref()?.parse::<u64>().ok();
        number(self) > number(other)
    }

    /// Keeps annotations that someone removed from an amplified node, whose status would otherwise pass for physical.
    pub(super) fn inherit_from(&mut self, earlier: &Self) {
        let Some(lost) = &earlier.state.annotations else { return };
        let is_still_amplified = |resource: Resource| {
            let amounts = lost.enforced[resource];
            self.state.status[resource] == amounts.advertised && amounts.advertised != amounts.physical
        };
        if self.state.annotations.is_none()
            && self.uid == earlier.uid
            && Resource::ALL.into_iter().any(is_still_amplified)
        {
            self.state.annotations = Some(lost.clone());
        }
    }

    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("Node".into()),
            name: Some(self.name.clone()),
            uid: self.uid.clone(),
            ..ObjectReference::default()
        }
    }
}
