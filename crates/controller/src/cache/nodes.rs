use k8s_openapi::api::core::v1::{ObjectReference, Taint};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::{katalyst, keys};
use plimsoll_api::report::owner;
use plimsoll_core::overcommit::NodeState;
use plimsoll_core::{PerResource, Resource};

use super::SharedMap;
use crate::overcommit::{annotations, status_size};

#[derive(Clone, Debug)]
pub(crate) struct NodeEntry {
    pub(crate) name: String,
    pub(crate) uid: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) state: NodeState,
    pub(crate) labels: SharedMap,
    /// Only those that Plimsoll writes.
    pub(crate) annotations: SharedMap,
    /// All of them, since a patch replaces the whole list.
    pub(crate) taints: Vec<Taint>,
    /// The controller has written over this version, and the watch has yet to bring the result.
    pub(crate) superseded: bool,
}

impl NodeEntry {
    /// Boxed, since a table or a list wastes an entry's size at each of its empty places.
    pub(super) fn new(mut node: Node) -> Box<Self> {
        let mut annotations = node.metadata.annotations.take().unwrap_or_default();
        annotations.retain(|key, _| annotations::is_ours(key));
        let taints = node.spec.take().and_then(|spec| spec.taints).unwrap_or_default();
        let state = NodeState {
            pool: node.labels().get(katalyst::POOL_LABEL).cloned().unwrap_or_default(),
            status: PerResource::from_fn(|resource| status_size(node.status.as_ref(), resource)),
            annotations: annotations::read_marks(&annotations),
            katalyst: PerResource::from_fn(|resource| annotations::read_katalyst(&annotations, resource)),
            tainted: taints.iter().any(|taint| taint.key == keys::HELD_UP_TAINT),
        };
        Box::new(Self {
            name: node.name_any(),
            uid: node.uid(),
            version: node.resource_version(),
            labels: node.metadata.labels.unwrap_or_default().into(),
            state,
            annotations: annotations.into(),
            taints,
            superseded: false,
        })
    }

    pub(crate) fn is_managed(&self) -> bool {
        self.state.annotations.is_some() || self.state.tainted || self.annotations.contains_key(keys::RECORD)
    }

    /// Keeps marks that someone removed from an amplified node, whose status would otherwise pass for physical.
    pub(super) fn inherit_from(&mut self, earlier: &Self) {
        if let (None, Some(marks), true) =
            (&self.state.annotations, &earlier.state.annotations, self.uid == earlier.uid)
        {
            let still_amplified = |r: Resource| {
                self.state.status[r] == marks.enforced[r].advertised
                    && marks.enforced[r].advertised != marks.enforced[r].physical
            };
            self.state.annotations = Resource::ALL.into_iter().any(still_amplified).then(|| marks.clone());
        }
    }

    pub(super) fn says_the_same_as(&self, later: &Self) -> bool {
        !self.superseded
            && (&self.uid, &self.state, &self.annotations) == (&later.uid, &later.state, &later.annotations)
    }

    /// The `owners` of an object that belongs to this Node, unless they are right as they are.
    pub(crate) fn adopt(&self, owners: &[OwnerReference]) -> Option<Vec<OwnerReference>> {
        let is_the_node = |reference: &OwnerReference| reference.kind == "Node" && reference.name == self.name;
        let (ours, mut others): (Vec<_>, Vec<_>) = owners.iter().cloned().partition(is_the_node);
        let mut wanted = owner(&self.name, self.uid.as_deref()?);
        // An object may have only one controller.
        if others.iter().any(|other| other.controller == Some(true)) {
            wanted.controller = None;
        }
        let is_right = ours == std::slice::from_ref(&wanted);
        others.push(wanted);
        (!is_right).then_some(others)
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
