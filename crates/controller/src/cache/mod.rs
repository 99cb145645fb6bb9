//! The cluster as far as decisions need it, indexed so that one change touches one node or one pool.

mod configs;
pub(crate) mod dump;
mod follow;
mod nodes;
mod pod;
mod pods;
mod reports;
pub(crate) mod survey;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub(crate) use configs::ConfigEntry;
pub(crate) use follow::follow;
use kube::api::ApiResource;
pub(crate) use nodes::NodeEntry;
use plimsoll_api::report::CustomNodeResource;
use plimsoll_api::topology::NodeResourceTopology;
use plimsoll_core::Timestamp;
use plimsoll_core::overcommit::{Config, Decision, Expected, NodeAnnotations, NodeInputs, PodDemand, decide};
pub(crate) use pods::PodIndex;
pub(crate) use reports::{ReportEntry, ReportMetadata};

use crate::overcommit::Outcome;

const LIVE_PODS: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// Equal maps are held once: a node's labels in its three objects, and what a fresh list repeats.
pub(crate) type SharedMap = internment::ArcIntern<BTreeMap<String, String>>;

/// The names that a change calls for another look at.
#[derive(Debug, Default)]
pub(crate) struct Dirty {
    pub(crate) nodes: BTreeSet<String>,
    pub(crate) configs: BTreeSet<String>,
    pub(crate) reports: BTreeSet<String>,
    pub(crate) node_configs: BTreeSet<String>,
    pub(crate) orphans: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Cache {
    pub(crate) nodes: HashMap<String, Box<NodeEntry>>,
    pub(crate) configs: BTreeMap<String, ConfigEntry>,
    pub(crate) pods: PodIndex,
    pub(crate) reports: HashMap<String, ReportEntry>,
    pub(crate) has_report_crd: bool,
    /// What the last decision for each node came to.
    pub(crate) outcomes: HashMap<String, Outcome>,
    nodes_by_pool: HashMap<String, BTreeSet<String>>,
    /// Of each pool, the nodes whose report has an estimate.
    estimating_by_pool: HashMap<String, BTreeSet<String>>,
    /// The UID of each NodeResourceTopology.
    topologies: HashMap<String, String>,
}

impl Cache {
    /// Sorted.
    pub(crate) fn pool(&self, pool: &str) -> impl Iterator<Item = &String> {
        self.nodes_by_pool.get(pool).into_iter().flatten()
    }

    /// The configs that may govern a node.
    pub(crate) fn configs_for(&self, node: &NodeEntry) -> Vec<&Config> {
        let granted_by = node
            .state
            .annotations
            .as_ref()
            .and_then(NodeAnnotations::applied_config)
            .map(|applied_config| &applied_config.config);
        let configs = self.configs.values().filter(|entry| !entry.is_released).map(|entry| &entry.config);
        configs.filter(|config| config.pool == node.state.pool || Some(&config.name) == granted_by).collect()
    }

    /// `None` means that the node is not Plimsoll's to touch.
    pub(crate) fn decide(
        &self,
        node: &NodeEntry,
        load: &PodDemand,
        installed: Expected,
        enforced: bool,
        now: Timestamp,
    ) -> Option<Decision> {
        let report = &self.reports.get(&node.name).map(|entry| entry.report.clone()).unwrap_or_default();
        let estimate = installed.estimate || self.estimating_by_pool.contains_key(&node.state.pool);
        let expected = Expected { estimate, ..installed };
        decide(&NodeInputs {
            node: &node.state,
            configs: &self.configs_for(node),
            report,
            expected,
            load,
            enforced,
            now,
        })
    }

    /// Whether no node depends on the admission step, and no config is about to make one.
    pub(crate) fn is_idle(&self) -> bool {
        self.configs.values().all(|entry| entry.is_released) && !self.nodes.values().any(|node| node.is_managed())
    }

    /// The kind and UID of each object of this name, if there is no such Node.
    pub(crate) fn orphans(&self, name: &str, with_reports: bool) -> Vec<(ApiResource, String)> {
        let report = self.reports.get(name).filter(|_| with_reports).and_then(|entry| entry.metadata.uid.clone());
        let report = report.map(|uid| (ApiResource::erase::<CustomNodeResource>(&()), uid));
        let topology =
            self.topologies.get(name).map(|uid| (ApiResource::erase::<NodeResourceTopology>(&()), uid.clone()));
        report.into_iter().chain(topology).filter(|_| !self.nodes.contains_key(name)).collect()
    }

    pub(crate) fn touch_all(&self, dirty: &mut Dirty) {
        dirty.nodes.extend(self.nodes.keys().cloned());
        dirty.configs.extend(self.configs.keys().cloned());
        dirty.reports.extend(self.nodes.keys().cloned());
        dirty.orphans.extend(
            self.topologies.keys().chain(self.reports.keys()).filter(|name| !self.nodes.contains_key(*name)).cloned(),
        );
    }

    /// Returns the earlier outcome.
    pub(crate) fn set_outcome(&mut self, node: &str, outcome: Option<Outcome>, dirty: &mut Dirty) -> Option<Outcome> {
        let earlier = self.outcomes.remove(node);
        if earlier != outcome {
            if let Some(node) = self.nodes.get(node) {
                self.touch_configs_of(&node.state.pool, dirty);
            }
            let governing = earlier.iter().chain(&outcome).filter_map(|outcome| outcome.applied_config.as_ref());
            dirty.configs.extend(governing.map(|applied_config| applied_config.config.clone()));
        }
        self.outcomes.extend(outcome.map(|outcome| (node.to_owned(), outcome)));
        earlier
    }

    fn set_node(&mut self, name: &str, mut node: Option<Box<NodeEntry>>, dirty: &mut Dirty) {
        let estimated_in = self.pool_with_estimate(name);
        let earlier = self.nodes.remove(name);
        if let (Some(earlier), Some(node)) = (&earlier, &mut node) {
            node.inherit_from(earlier);
        }
        let [left, joined] =
            [&earlier, &node].map(|node| node.as_ref().map(|node| &node.state.pool).filter(|pool| !pool.is_empty()));
        if left != joined {
            if let Some(pool) = left {
                self.nodes_by_pool.entry(pool.clone()).or_default().remove(name);
                self.nodes_by_pool.retain(|_, nodes| !nodes.is_empty());
            }
            if let Some(pool) = joined {
                self.nodes_by_pool.entry(pool.clone()).or_default().insert(name.to_owned());
            }
            left.into_iter().chain(joined).for_each(|pool| self.touch_configs_of(pool, dirty));
        }
        if earlier.as_ref().map(|node| (&node.uid, &node.labels)) != node.as_ref().map(|node| (&node.uid, &node.labels))
        {
            dirty.reports.insert(name.to_owned());
            dirty.node_configs.insert(name.to_owned());
        }
        if !earlier.zip(node.as_ref()).is_some_and(|(earlier, node)| earlier.says_the_same_as(node)) {
            dirty.nodes.insert(name.to_owned());
        }
        match node {
            Some(node) => drop(self.nodes.insert(name.to_owned(), node)),
            None => drop(dirty.orphans.insert(name.to_owned())),
        }
        self.index_estimate(name, estimated_in, dirty);
    }

    fn set_config(&mut self, name: &str, entry: Option<ConfigEntry>, dirty: &mut Dirty) {
        let earlier = self.configs.remove(name);
        dirty.configs.insert(name.to_owned());
        let configs = [&earlier, &entry].map(|entry| entry.as_ref().map(|entry| &entry.config));
        let released = [&earlier, &entry].map(|entry| entry.as_ref().map(|entry| entry.is_released));
        if configs[0] != configs[1] || released[0] != released[1] {
            for pool in configs.into_iter().flatten().map(|config| &config.pool) {
                dirty.nodes.extend(self.pool(pool).cloned());
                self.touch_configs_of(pool, dirty);
            }
            // A config whose selector went bad still governs the nodes of its earlier pool.
            if configs[0].is_some_and(|config| config.setting.is_err()) {
                self.touch_all(dirty);
            }
        }
        self.configs.extend(entry.map(|entry| (name.to_owned(), entry)));
    }

    fn set_report(&mut self, name: &str, entry: Option<ReportEntry>, dirty: &mut Dirty) {
        let estimated_in = self.pool_with_estimate(name);
        if self.reports.remove(name).as_ref().map(|earlier| &earlier.report)
            != entry.as_ref().map(|entry| &entry.report)
        {
            dirty.nodes.insert(name.to_owned());
        }
        self.reports.extend(entry.map(|entry| (name.to_owned(), entry)));
        if self.nodes.contains_key(name) { &mut dirty.reports } else { &mut dirty.orphans }.insert(name.to_owned());
        self.index_estimate(name, estimated_in, dirty);
    }

    /// The node's pool, if it is in one and reports an estimate.
    fn pool_with_estimate(&self, node: &str) -> Option<String> {
        let pool = &self.nodes.get(node)?.state.pool;
        let has_estimate = self.reports.get(node)?.report.estimates.any(Option::is_some);
        (has_estimate && !pool.is_empty()).then(|| pool.clone())
    }

    /// `earlier` is what [`Self::pool_with_estimate`] gave before the change.
    fn index_estimate(&mut self, node: &str, earlier: Option<String>, dirty: &mut Dirty) {
        let current = self.pool_with_estimate(node);
        if current == earlier {
            return;
        }
        if let Some(pool) = earlier {
            self.estimating_by_pool.entry(pool).or_default().remove(node);
            self.estimating_by_pool.retain(|_, nodes| !nodes.is_empty());
        }
        if let Some(pool) = current {
            // From a pool's first estimate on, its other nodes wait for theirs.
            if !self.estimating_by_pool.contains_key(&pool) {
                dirty.nodes.extend(self.pool(&pool).cloned());
            }
            self.estimating_by_pool.entry(pool).or_default().insert(node.to_owned());
        }
    }

    fn set_topology(&mut self, name: &str, uid: Option<String>, dirty: &mut Dirty) {
        self.topologies.remove(name);
        self.topologies.extend(uid.map(|uid| (name.to_owned(), uid)));
        dirty.orphans.extend((!self.nodes.contains_key(name)).then(|| name.to_owned()));
    }

    fn touch_configs_of(&self, pool: &str, dirty: &mut Dirty) {
        dirty
            .configs
            .extend(self.configs.iter().filter(|(_, entry)| entry.config.pool == pool).map(|(name, _)| name.clone()));
    }
}

/// Turns a fresh list into the changes that lead to it from the `known` names, deletions included.
fn changes_from_list<'a, T>(
    known: impl Iterator<Item = &'a String>,
    listed: Vec<(String, T)>,
) -> Vec<(String, Option<T>)> {
    let present: HashSet<_> = listed.iter().map(|(name, _)| name).collect();
    let gone: Vec<_> = known.filter(|name| !present.contains(name)).map(|name| (name.clone(), None)).collect();
    gone.into_iter().chain(listed.into_iter().map(|(name, value)| (name, Some(value)))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn node(name: &str, pool: &str, version: &str) -> Option<Box<NodeEntry>> {
        let labels = json!({ "katalyst.kubewharf.io/overcommit_node_pool": pool });
        let node = json!({ "metadata": { "name": name, "labels": labels, "resourceVersion": version } });
        Some(NodeEntry::new(serde_json::from_value(node).unwrap()))
    }

    fn config(name: &str, pool: &str) -> Option<ConfigEntry> {
        let config = json!({ "metadata": { "name": name }, "spec": { "nodeOvercommitSelectorVal": pool } });
        Some(ConfigEntry::new(serde_json::from_value(config).unwrap(), "10".parse().unwrap()))
    }

    /// Three pools `a`, `b` and `c`, each with a config of its name and two nodes.
    fn dirtied_by(change: impl FnOnce(&mut Cache, &mut Dirty)) -> String {
        let mut cache = Cache::default();
        let mut dirty = Dirty::default();
        for pool in ["a", "b", "c"] {
            cache.set_config(pool, config(pool, pool), &mut dirty);
            for name in [format!("{pool}1"), format!("{pool}2")] {
                cache.set_node(&name, node(&name, pool, "1"), &mut dirty);
            }
        }
        let mut dirty = Dirty::default();
        change(&mut cache, &mut dirty);
        dirty.configs.into_iter().chain(dirty.nodes).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_change_touches_only_its_own_node_and_pools() {
        assert_eq!(dirtied_by(|cache, dirty| cache.set_node("a1", node("a1", "a", "2"), dirty)), "");
        assert_eq!(dirtied_by(|cache, dirty| cache.set_node("a1", node("a1", "b", "2"), dirty)), "a b a1");
        assert_eq!(dirtied_by(|cache, dirty| cache.set_node("a1", None, dirty)), "a a1");
        assert_eq!(dirtied_by(|cache, dirty| cache.set_config("b", config("b", "b"), dirty)), "b");
        assert_eq!(dirtied_by(|cache, dirty| cache.set_config("b", None, dirty)), "b b1 b2");
        assert_eq!(dirtied_by(|cache, dirty| cache.set_config("d", config("d", "c"), dirty)), "c d c1 c2");
    }

    #[test]
    fn a_deletion_that_only_a_fresh_list_shows_is_not_missed() {
        let known = ["kept".to_owned(), "gone".to_owned()];
        let changes = changes_from_list(known.iter(), vec![("kept".to_owned(), 1)]);
        assert_eq!(changes, [("gone".to_owned(), None), ("kept".to_owned(), Some(1))]);
    }
}
