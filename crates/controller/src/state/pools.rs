//! Which configs select each node, which of them governs it, and so which pool it is in.

use std::collections::{BTreeSet, HashMap};

use plimsoll_core::overcommit::{AppliedConfig, Canaries, Config, POOL_LABEL, Share, select};

use super::{Cluster, ClusterChange, NodeEntry};

/// It follows from the Nodes, the configs and the reports.
#[derive(Default)]
pub(super) struct Pools {
    /// By node. One that has nothing to do with any pool is absent.
    memberships: HashMap<String, Membership>,
    nodes_by_config: NodeIndex,
    nodes_by_pool: NodeIndex,
    /// Only the nodes whose report has an estimate.
    estimating_by_pool: NodeIndex,
    /// By config, for those that have a canary.
    canaries: HashMap<String, Canaries>,
}

#[derive(Default, PartialEq)]
struct Membership {
    /// That of its config or, with none, the value of its label.
    pool: String,
    /// Released and invalid configs too.
    selected_by: Vec<String>,
    config: Option<AppliedConfig>,
}

impl Cluster {
    /// The names of a pool's nodes that a config governs, sorted.
    pub(crate) fn pool(&self, pool: &str) -> impl ExactSizeIterator<Item = &String> {
        self.pools.nodes_by_pool.get(pool)
    }

    /// Empty if it is in none.
    pub(crate) fn pool_of(&self, node: &str) -> &str {
        self.pools.memberships.get(node).map_or("", |membership| &membership.pool)
    }

    pub(crate) fn pool_has_an_estimate(&self, pool: &str) -> bool {
        self.pools.estimating_by_pool.get(pool).len() > 0
    }

    /// Their names, sorted, whether or not it governs them.
    pub(crate) fn nodes_selected_by(&self, config: &str) -> impl ExactSizeIterator<Item = &String> {
        self.pools.nodes_by_config.get(config)
    }

    pub(crate) fn configs_selecting(&self, node: &str) -> &[String] {
        self.pools.memberships.get(node).map_or(&[], |membership| &membership.selected_by)
    }

    /// What governs the node now, whether or not its Node says so yet.
    pub(crate) fn config_of(&self, node: &NodeEntry) -> Option<&AppliedConfig> {
        self.pools.memberships.get(&node.name)?.config.as_ref()
    }

    /// Finds the pools of these nodes anew, and of any other that they make or unmake a canary.
    pub(super) fn regroup(&mut self, mut nodes: BTreeSet<String>) -> Vec<ClusterChange> {
        let mut with_canaries = BTreeSet::new();
        for node in &nodes {
            with_canaries.extend(self.enter_among_canaries(node));
        }
        for config in with_canaries {
            let canary = self.config(&config).and_then(|config| config.canary.as_ref());
            let share = canary.map_or(Share::Count(0), |canary| canary.nodes);
            nodes.extend(self.pools.canaries.entry(config).or_default().choose(share));
        }
        self.pools.canaries.retain(|_, canaries| !canaries.is_empty());
        let mut changes = Vec::new();
        for node in nodes {
            let membership = self.nodes.get(&node).map(|node| self.membership(node)).unwrap_or_default();
            if let Some(configs) = self.pools.set(&node, membership) {
                changes.extend(self.index_estimate(&node));
                changes.push(ClusterChange::Regrouped { node, configs });
            }
        }
        changes
    }

    pub(super) fn index_estimate(&mut self, node: &str) -> Option<ClusterChange> {
        let pool = self.pools.memberships.get(node).map_or("", Membership::governed_pool).to_owned();
        if !self.reports.get(node).is_some_and(|entry| entry.report.estimates.any(Option::is_some)) {
            self.pools.estimating_by_pool.remove(&pool, node);
            return None;
        }
        let is_first = !pool.is_empty() && !self.pool_has_an_estimate(&pool);
        self.pools.estimating_by_pool.insert(&pool, node);
        is_first.then_some(ClusterChange::FirstEstimate { pool })
    }

    fn config(&self, name: &str) -> Option<&Config> {
        self.configs.get(name).map(|entry| &entry.config)
    }

    fn select(&self, node: &NodeEntry) -> Option<AppliedConfig> {
        let in_force = self.configs.values().filter(|entry| !entry.is_released).map(|entry| &entry.config);
        select(&node.labels, in_force, node.applied_config())
    }

    /// Returns the configs whose canaries have to be chosen again.
    fn enter_among_canaries(&mut self, name: &str) -> Vec<String> {
        let mut configs = Vec::new();
        let earlier = self.pools.memberships.get(name).and_then(|membership| membership.config.as_ref());
        if let Some(AppliedConfig { config, .. }) = earlier
            && let Some(canaries) = self.pools.canaries.get_mut(config)
        {
            canaries.remove(name);
            configs.push(config.clone());
        }
        if let Some(node) = self.nodes.get(name)
            && let Some(AppliedConfig { config, .. }) = self.select(node)
            && self.config(&config).is_some_and(|config| config.canary.is_some())
        {
            let is_canary = node.applied_config().is_some_and(|applied| applied.is_canary && applied.config == config);
            self.pools.canaries.entry(config.clone()).or_default().insert(name, is_canary);
            configs.push(config);
        }
        configs
    }

    fn membership(&self, node: &NodeEntry) -> Membership {
        let as_a_canary = |applied: &AppliedConfig| {
            self.pools.canaries.get(&applied.config).filter(|canaries| canaries.has_chosen(&node.name))?;
            self.config(&applied.config)?.grant(true)
        };
        let config = self.select(node).map(|applied| as_a_canary(&applied).unwrap_or(applied));
        let pool = config.as_ref().map(|config| &config.pool).or(node.labels.get(POOL_LABEL));
        // One whose selector has gone bad still has the nodes that it had.
        let governs = |name: &String| config.as_ref().is_some_and(|applied| applied.config == *name);
        let selecting = self.configs.iter().filter(|(name, entry)| entry.config.selects(&node.labels) || governs(name));
        Membership {
            pool: pool.cloned().unwrap_or_default(),
            selected_by: selecting.map(|(name, _)| name.clone()).collect(),
            config,
        }
    }
}

impl Membership {
    fn governed_pool(&self) -> &str {
        self.config.as_ref().map_or("", |config| &config.pool)
    }
}

impl Pools {
    /// Returns the configs that select the node or did, unless nothing has changed.
    fn set(&mut self, node: &str, membership: Membership) -> Option<Vec<String>> {
        let outsider = Membership::default();
        if *self.memberships.get(node).unwrap_or(&outsider) == membership {
            return None;
        }
        let earlier = self.memberships.remove(node).unwrap_or_default();
        if earlier.governed_pool() != membership.governed_pool() {
            self.nodes_by_pool.remove(earlier.governed_pool(), node);
            self.estimating_by_pool.remove(earlier.governed_pool(), node);
            self.nodes_by_pool.insert(membership.governed_pool(), node);
        }
        for config in &earlier.selected_by {
            self.nodes_by_config.remove(config, node);
        }
        for config in &membership.selected_by {
            self.nodes_by_config.insert(config, node);
        }
        let configs = [&earlier.selected_by[..], &membership.selected_by].concat();
        if membership != outsider {
            self.memberships.insert(node.into(), membership);
        }
        Some(configs)
    }
}

/// The names of the nodes under each key that has any. The empty key has none.
#[derive(Default)]
struct NodeIndex(HashMap<String, BTreeSet<String>>);

impl NodeIndex {
    fn get(&self, key: &str) -> std::collections::btree_set::Iter<'_, String> {
        self.0.get(key).map(BTreeSet::iter).unwrap_or_default()
    }

    fn insert(&mut self, key: &str, node: &str) {
        if !key.is_empty() {
            self.0.entry(key.into()).or_default().insert(node.into());
        }
    }

    fn remove(&mut self, key: &str, node: &str) {
        if self.0.get_mut(key).is_some_and(|nodes| nodes.remove(node) && nodes.is_empty()) {
            self.0.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{context, node};

    #[tokio::test]
    async fn nodes_that_only_have_a_pools_label_do_not_count_towards_its_size() {
        let (context, _api) = context();
        let mut chosen = node("a", "batch");
        chosen["metadata"]["labels"]["zone"] = json!("x");
        context.put_node(chosen);
        context.put_node(node("b", "batch"));
        let narrowed =
            json!({ "nodeOvercommitSelectorVal": "batch", "nodeSelector": { "matchLabels": { "zone": "x" } } });
        context.put_spec("batch", narrowed);
        assert_eq!(Vec::from_iter(context.state.read().pool("batch")), ["a"]);
    }
}
