//! The Nodes, Pods, reports and profiles of a dump, each cut down to what decisions need as soon as it is read.

use std::sync::Arc;

use plimsoll_api::estimate::ProfileShard;
use plimsoll_api::node::Node;
use plimsoll_api::pod::Pod;
use serde::{Deserialize, Deserializer};

use crate::state::{NodeEntry, PodEntry, ShardEntry, StoredReport, Versioned};

/// The objects of one or more files that stand in for a cluster.
#[derive(Default)]
pub struct Dump {
    pub(super) nodes: Vec<Arc<NodeEntry>>,
    /// Only those that have not finished.
    pub(super) pods: Vec<PodEntry>,
    pub(super) reports: Vec<StoredReport>,
    pub(super) shards: Vec<Versioned<String, Arc<ShardEntry>>>,
}

impl Dump {
    /// A Node with no allocatable is a manifest that someone wrote, and is passed over.
    pub fn add_node<'de, D: Deserializer<'de>>(&mut self, object: D) -> Result<(), D::Error> {
        let node = Node::deserialize(object)?;
        if node.status.as_ref().is_some_and(|status| status.allocatable.is_some()) {
            self.nodes.push(Arc::new(NodeEntry::new(node)));
        }
        Ok(())
    }

    pub fn add_pod<'de, D: Deserializer<'de>>(&mut self, object: D) -> Result<(), D::Error> {
        let pod = Pod::deserialize(object)?;
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        if !matches!(phase, Some("Succeeded" | "Failed")) {
            self.pods.push(PodEntry::new(pod));
        }
        Ok(())
    }

    pub fn add_report<'de, D: Deserializer<'de>>(&mut self, object: D) -> Result<(), D::Error> {
        self.reports.push(StoredReport::deserialize(object)?);
        Ok(())
    }

    pub fn add_shard<'de, D: Deserializer<'de>>(&mut self, object: D) -> Result<(), D::Error> {
        self.shards.push(ShardEntry::versioned(ProfileShard::deserialize(object)?));
        Ok(())
    }

    /// Of two objects with one name, that of `later` counts.
    pub fn append(&mut self, later: Self) {
        self.nodes.extend(later.nodes);
        self.pods.extend(later.pods);
        self.reports.extend(later.reports);
        self.shards.extend(later.shards);
    }

    pub fn has_nodes(&self) -> bool {
        !self.nodes.is_empty()
    }

    pub fn has_pods(&self) -> bool {
        !self.pods.is_empty()
    }
}
