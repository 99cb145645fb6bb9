use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ObjectReference, Taint};
use kube::ResourceExt;
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::{annotations, keys};
use plimsoll_api::placement::HOT_TAINT;
use plimsoll_api::relief;
use plimsoll_core::overcommit::{AppliedConfig, NodeState};
use plimsoll_core::relief::Record;
use plimsoll_core::{PerResource, Resource};
use plimsoll_kube::now;

use super::{SharedMap, Versioned};

/// What is kept of a Node.
#[derive(Clone, Debug)]
pub(crate) struct NodeEntry {
    pub(crate) name: String,
    pub(crate) uid: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) state: NodeState,
    /// Without Plimsoll's own, so that they equal those of the node's report and config, and are held once.
    pub(crate) labels: SharedMap,
    pub(crate) has_the_managed_label: bool,
    /// Only those that Plimsoll writes, as they are stored. `state` has what they mean.
    pub(crate) annotations: SharedMap,
    /// All of them, since a patch replaces the whole list.
    pub(crate) taints: Vec<Taint>,
    pub(crate) is_cordoned: bool,
    /// The allocatable of its extended resources.
    pub(crate) devices: SharedMap,
    /// It is empty if it cannot be read.
    pub(crate) relief: Option<Arc<Record>>,
}

impl NodeEntry {
    pub(crate) fn new(mut node: Node) -> Self {
        let mut annotations = node.metadata.annotations.take().unwrap_or_default();
        let relief = annotations.get(relief::RECORD).map(|text| Arc::new(Record::read(text).unwrap_or_default()));
        annotations.retain(|key, _| annotations::is_ours(key));
        let mut labels = node.metadata.labels.take().unwrap_or_default();
        let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
        let taints = node.spec.take().and_then(|spec| spec.taints).unwrap_or_default();
        let status = node.status.take().unwrap_or_default();
        let state = NodeState {
            status: PerResource::from_fn(|resource| status.size(resource)),
            annotations: annotations::read(&annotations),
            katalyst: PerResource::from_fn(|resource| annotations::read_katalyst(&annotations, resource)),
            tainted: taints.iter().any(|taint| taint.key == keys::HELD_UP_TAINT),
            rests_until: relief.as_ref().map(|record| record.as_of(now()).rests_until()).unwrap_or_default(),
        };
        let devices = status.allocatable.into_iter().flatten().filter(|(name, _)| name.contains('/'));
        Self {
            is_cordoned,
            devices: devices.map(|(name, amount)| (name, amount.0)).collect::<BTreeMap<_, _>>().into(),
            name: node.name_any(),
            uid: node.uid(),
            version: node.resource_version(),
            has_the_managed_label: labels.remove(keys::MANAGED).is_some(),
            labels: labels.into(),
            state,
            annotations: annotations.into(),
            taints,
            relief,
        }
    }

    pub(crate) fn versioned(node: Node) -> Versioned<String, Arc<Self>> {
        let name = node.name_any();
        Versioned::new(node, name, |node| Arc::new(Self::new(node)))
    }

    /// Whether the Node has Plimsoll's annotations or a taint of its.
    pub(crate) fn is_managed(&self) -> bool {
        let is_tainted = self.state.tainted || self.has_a_lesser_mark();
        self.state.annotations.is_some() || is_tainted || self.annotations.contains_key(keys::RECORD)
    }

    /// Whether it has something of Plimsoll's that protects no pod, and that has to go when the node is let go.
    pub(crate) fn has_a_lesser_mark(&self) -> bool {
        let has_only_the_label = self.state.annotations.is_none() && self.has_the_managed_label;
        has_only_the_label
            || self.taint(keys::EARLIER_TAINT).or(self.taint(HOT_TAINT)).is_some()
            || self.relief.is_some()
    }

    /// A pod's affinity may name Plimsoll's own too.
    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        let own = (key == keys::MANAGED && self.has_the_managed_label).then_some("true");
        own.or(self.labels.get(key).map(String::as_str))
    }

    /// With Plimsoll's own.
    pub(crate) fn all_labels(&self) -> BTreeMap<String, String> {
        let own = self.label(keys::MANAGED).map(|value| (keys::MANAGED.into(), value.into()));
        (*self.labels).clone().into_iter().chain(own).collect()
    }

    pub(crate) fn taint(&self, key: &str) -> Option<&Taint> {
        self.taints.iter().find(|taint| taint.key == key)
    }

    pub(crate) fn has_a_config(&self) -> bool {
        self.applied_config().is_some()
    }

    pub(crate) fn applied_config(&self) -> Option<&AppliedConfig> {
        self.state.annotations.as_ref()?.applied_config()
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
