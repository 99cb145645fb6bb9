//! The objects, indexed so that one change touches one node or one pool.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use plimsoll_core::Timestamp;
use plimsoll_core::overcommit::Ledger;
use plimsoll_core::relief::Eviction;
use plimsoll_kube::Change;

use super::config::ConfigEntry;
use super::moves::Moves;
use super::node::NodeEntry;
use super::pod::PodEntry;
use super::pods::PodIndex;
use super::pools::Pools;
use super::profiles::{Profiles, ShardEntry};
use super::report::ReportEntry;
use super::store::{Store, Versioned};
use super::zones::TopologyEntry;

/// What a watch says of a cluster-scoped kind.
type Observed<T> = Change<Versioned<String, Arc<T>>>;

/// What decisions need of the Nodes, Pods, NodeOvercommitConfigs and node reports.
#[derive(Default)]
pub(crate) struct Cluster {
    pub(crate) nodes: Store<String, Arc<NodeEntry>>,
    pub(crate) pods: PodIndex,
    /// The bindings and Node writes that are under way. The watches settle its entries.
    pub(crate) ledger: Ledger<PodEntry>,
    /// The pods that relief has evicted lately, and their replacements.
    pub(crate) moves: Moves,
    /// Those whose record went with its Node, or with the last config. They still count towards the limits.
    pub(super) unrecorded_evictions: Vec<Eviction>,
    pub(crate) configs: Store<String, Arc<ConfigEntry>>,
    pub(crate) reports: Store<String, Arc<ReportEntry>>,
    pub(crate) profiles: Profiles,
    pub(crate) topologies: Store<String, Arc<TopologyEntry>>,
    /// For each node whose facts count other pods than it has, since when that is so.
    pub(super) zones_lag_since: HashMap<String, Timestamp>,
    /// The nodes whose report says so, however old that is.
    pub(super) overloaded: BTreeSet<String>,
    pub(super) pools: Pools,
}

/// What subscribers hear.
#[derive(Clone)]
pub(crate) enum ClusterChange {
    Node(Update<NodeEntry>),
    /// What pods request or reserve on this node has changed.
    Pods {
        node: String,
    },
    /// An unbound pod that the guard or the extender has turned away has changed. This is its identity.
    TurnedAway {
        pod: String,
    },
    Config(Update<ConfigEntry>),
    /// The node has another pool or setting, or other configs select it. These do, or did.
    Regrouped {
        node: String,
        configs: Vec<String>,
    },
    Report(Update<ReportEntry>),
    /// The reports are all known, as when their CRD has just been installed.
    ReportsSynced,
    Profiles,
    Topology {
        node: String,
    },
    /// A node of this pool reports an estimate, and none did before.
    FirstEstimate {
        pool: String,
    },
}

/// One object before and after a change. `None` means that it did not exist, or does not.
pub(crate) struct Update<T> {
    pub(crate) name: String,
    pub(crate) old: Option<Arc<T>>,
    pub(crate) new: Option<Arc<T>>,
}

impl<T> Update<T> {
    /// Whether the object came or went, or `part` of it differs.
    pub(crate) fn changes<'a, P: PartialEq>(&'a self, part: impl Fn(&'a T) -> P) -> bool {
        self.old.as_deref().map(&part) != self.new.as_deref().map(&part)
    }

    pub(crate) fn versions(&self) -> impl Iterator<Item = &T> {
        self.old.as_deref().into_iter().chain(self.new.as_deref())
    }
}

impl<T> Clone for Update<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), old: self.old.clone(), new: self.new.clone() }
    }
}

impl Cluster {
    pub(crate) fn apply_nodes(&mut self, change: Observed<NodeEntry>, now: Timestamp) -> Vec<ClusterChange> {
        self.note_outage(&change, now);
        let mut changes = Vec::new();
        let mut names = BTreeSet::new();
        let mut has_other_evictions = false;
        for (name, old) in self.nodes.apply(change) {
            if let (Some(old), Some(new)) = (&old, self.nodes.get_mut(&name))
                && !Arc::ptr_eq(old, new)
            {
                Arc::make_mut(new).inherit_from(old);
            }
            let new = self.nodes.get(&name).cloned();
            match (&old, &new) {
                (Some(old), Some(new)) if old.version != new.version => {
                    self.ledger.node_changed(&name, old.state.allocatable(), new.state.allocatable(), now);
                }
                (_, None) => self.ledger.node_gone(&name),
                _ => {}
            }
            if let Some(record) = old.as_ref().and_then(|old| old.relief.as_deref())
                && new.as_ref().is_none_or(|new| new.relief.is_none() && !new.has_a_config())
            {
                self.unrecorded_evictions.extend_from_slice(&record.evictions);
                self.unrecorded_evictions.retain(|eviction| eviction.is_recent(now));
            }
            names.insert(name.clone());
            has_other_evictions |=
                old.as_ref().and_then(|it| it.relief.as_ref()) != new.as_ref().and_then(|it| it.relief.as_ref());
            changes.push(ClusterChange::Node(Update { name, old, new }));
        }
        changes.extend(self.regroup(names));
        if has_other_evictions {
            let records = self.nodes.values().filter_map(|node| node.relief.as_deref());
            let destinations = self.moves.rebuild(records, &self.pods, now);
            changes.extend(destinations.into_iter().map(|node| ClusterChange::Pods { node }));
        }
        changes
    }

    fn note_outage(&mut self, change: &Observed<NodeEntry>, now: Timestamp) {
        let outages = &mut self.ledger.outages;
        match change {
            // Any other error is the controller's alone.
            Change::Stale(error) if error.is_expired() => outages.watch_expired(now - error.waited()),
            Change::Stale(error) if error.is_transient() => outages.watch_broke(now - error.waited()),
            Change::Listed(_) | Change::Resumed => outages.watch_is_back(now),
            _ => {}
        }
    }

    pub(crate) fn apply_pods(&mut self, change: Change<PodEntry>, now: Timestamp) -> Vec<ClusterChange> {
        let mut nodes = BTreeSet::new();
        let mut changes = Vec::new();
        let settle = |pod: &PodEntry, exists: bool| {
            let identity = pod.identity();
            changes.extend(pod.turned_away_by.map(|_| ClusterChange::TurnedAway { pod: identity.into() }));
            let settled =
                if exists { self.ledger.pod_seen(identity, pod.is_bound()) } else { self.ledger.pod_gone(identity) };
            nodes.extend(settled.map(|entry| entry.node));
            nodes.extend(self.moves.follow(pod, exists));
        };
        let is_a_list = matches!(change, Change::Listed(_) | Change::ListedLate(_));
        let changed = self.pods.apply(change, now, settle);
        if is_a_list {
            nodes.extend(self.moves.match_anew(&self.pods, now));
        }
        nodes.extend(changed);
        for node in nodes {
            self.time_the_lag_of_zones(&node, now);
            changes.push(ClusterChange::Pods { node });
        }
        changes
    }

    pub(crate) fn apply_configs(&mut self, change: Observed<ConfigEntry>) -> Vec<ClusterChange> {
        let updates = updates(&mut self.configs, change);
        let has_another_spec = updates.iter().any(|update| update.changes(|entry| (&entry.config, entry.is_released)));
        let mut changes = Vec::from_iter(updates.into_iter().map(ClusterChange::Config));
        if has_another_spec {
            changes.extend(self.regroup(self.nodes.keys().cloned().collect()));
        }
        changes
    }

    pub(crate) fn apply_reports(&mut self, change: Observed<ReportEntry>) -> Vec<ClusterChange> {
        let is_synced = matches!(change, Change::Listed(_) | Change::Resumed);
        let mut changes = Vec::from_iter(is_synced.then_some(ClusterChange::ReportsSynced));
        for update in updates(&mut self.reports, change) {
            changes.extend(self.index_estimate(&update.name));
            if update.new.as_ref().is_some_and(|entry| entry.overload.is_some()) {
                self.overloaded.insert(update.name.clone());
            } else {
                self.overloaded.remove(&update.name);
            }
            changes.push(ClusterChange::Report(update));
        }
        changes
    }

    pub(crate) fn apply_profiles(&mut self, change: Observed<ShardEntry>) -> Vec<ClusterChange> {
        Vec::from_iter(self.profiles.apply(change).then_some(ClusterChange::Profiles))
    }

    pub(crate) fn apply_topologies(&mut self, change: Observed<TopologyEntry>, now: Timestamp) -> Vec<ClusterChange> {
        let mut changes = Vec::new();
        for Update { name, old, .. } in updates(&mut self.topologies, change) {
            if self.has_new_facts(&name, old.as_deref()) {
                self.zones_lag_since.remove(&name);
            }
            self.time_the_lag_of_zones(&name, now);
            changes.push(ClusterChange::Topology { node: name });
        }
        changes
    }

    /// The changes that lead here from an empty cluster. Those of the nodes stand for their pods' too.
    pub(super) fn as_changes(&self) -> impl Iterator<Item = ClusterChange> {
        fn created<T>(store: &Store<String, Arc<T>>) -> impl Iterator<Item = Update<T>> {
            store.iter().map(|(name, object)| Update { name: name.clone(), old: None, new: Some(object.clone()) })
        }
        let turned_away = self.pods.unbound("").iter().filter(|pod| pod.turned_away_by.is_some());
        created(&self.nodes)
            .map(ClusterChange::Node)
            .chain(created(&self.configs).map(ClusterChange::Config))
            .chain(created(&self.reports).map(ClusterChange::Report))
            .chain(created(&self.topologies).map(|update| ClusterChange::Topology { node: update.name }))
            .chain(turned_away.map(|pod| ClusterChange::TurnedAway { pod: pod.identity().into() }))
    }
}

/// The objects of a kind whose CRD has been deleted are gone, whether or not the watch saw them go.
pub(super) fn updates<T>(store: &mut Store<String, Arc<T>>, change: Observed<T>) -> Vec<Update<T>> {
    let is_kind_missing = matches!(&change, Change::Stale(error) if error.is_kind_missing());
    let mut changed = if is_kind_missing { store.apply(Change::Listed(Vec::new())) } else { Vec::new() };
    changed.extend(store.apply(change));
    changed.into_iter().map(|(name, old)| Update { new: store.get(&name).cloned(), name, old }).collect()
}
