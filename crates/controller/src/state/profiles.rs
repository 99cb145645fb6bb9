//! The workloads' profiles and the pools' margins, as they are stored.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use plimsoll_api::estimate::ProfileShard;
use plimsoll_core::PerResource;
use plimsoll_core::estimate::{Margin, Shard, WorkloadProfile};
use plimsoll_kube::{Change, Freshness};

use super::{Store, Versioned};

/// Estimates rest on these alone and not on what a leader has in mind, so every replica and command agrees.
#[derive(Default)]
pub(crate) struct Profiles {
    store: Store<String, Arc<ShardEntry>>,
    by_number: HashMap<u32, Arc<ShardEntry>>,
    has_been_listed: bool,
    /// A command may not list them, or its dump lacks them. It then takes the controller's word for each estimate.
    pub(crate) are_hidden: bool,
}

/// What is kept of a ProfileShard.
pub(crate) struct ShardEntry {
    pub(crate) version: Option<String>,
    /// `None` if a later release wrote it.
    pub(crate) shard: Option<Shard>,
}

impl ShardEntry {
    pub(crate) fn versioned(object: ProfileShard) -> Versioned<String, Arc<Self>> {
        let name = object.name_any();
        Versioned::new(object, name, |it| {
            Arc::new(Self { version: it.resource_version(), shard: Shard::read(&it.spec.content) })
        })
    }
}

impl Profiles {
    pub(crate) fn freshness(&self) -> &Freshness {
        self.store.freshness()
    }

    /// They change slowly, so an old view will do. Where they cannot be had at all, estimates do without them.
    pub(crate) fn will_do(&self) -> bool {
        self.has_been_listed || self.store.is_out_of_reach()
    }

    pub(crate) fn entry(&self, number: u32) -> Option<&Arc<ShardEntry>> {
        self.by_number.get(&number)
    }

    pub(crate) fn of(&self, workload: &str) -> Option<&WorkloadProfile> {
        self.shard_of(workload)?.workloads.get(workload)
    }

    pub(crate) fn margin(&self, pool: &str) -> PerResource<Margin> {
        self.shard_of(pool).and_then(|shard| shard.pools.get(pool)).map(|record| record.margin).unwrap_or_default()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &WorkloadProfile)> {
        self.by_number.values().flat_map(|entry| &entry.shard).flat_map(|shard| &shard.workloads)
    }

    /// Returns whether any may have changed.
    pub(crate) fn apply(&mut self, change: Change<Versioned<String, Arc<ShardEntry>>>) -> bool {
        let has_changed = !super::cluster::updates(&mut self.store, change).is_empty();
        self.has_been_listed |= self.freshness().is_current();
        let stored = |number| Some((number, self.store.get(&ProfileShard::name_of(number))?.clone()));
        self.by_number = (0..Shard::COUNT).filter_map(stored).collect();
        has_changed
    }

    fn shard_of(&self, name: &str) -> Option<&Shard> {
        self.entry(Shard::number_of(name))?.shard.as_ref()
    }
}
