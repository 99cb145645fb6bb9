//! The cluster as it stands, read once or from a dump, and what the controller would decide for it.

use std::collections::HashMap;
use std::fmt::Debug;

use kube::api::ListParams;
use kube::{Api, Client, Resource, ResourceExt};
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::{NodeOvercommitConfigStatus, keys};
use plimsoll_api::pod::Pod;
use plimsoll_core::config::Selector;
use plimsoll_core::estimate::Summary;
use plimsoll_core::overcommit::{Config, ConfigError, Decision, Expected, NodeAnnotations};
use plimsoll_core::report::AgentStatus;
use plimsoll_core::{Amounts, Timestamp};
use plimsoll_kube::{ApiError, for_each, now};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::configs::StoredConfig;
use super::dump::Dump;
use super::pod::PodEntry;
use super::reports::StoredReport;
use super::{Cache, ConfigEntry, Dirty, LIVE_PODS, NodeEntry};
use crate::Limits;

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("{0}")]
    Shape(#[from] serde_json::Error),
    #[error(transparent)]
    Config(#[from] ConfigError),
}

#[derive(Clone, Copy)]
pub enum Scope<'a> {
    /// The nodes that a label selector matches. An empty one matches all.
    Selected(&'a str),
    Node(&'a str),
}

pub struct ClusterSnapshot {
    cache: Cache,
    limits: Limits,
    /// By node.
    details: HashMap<String, ReportDetails>,
    now: Timestamp,
}

/// What the commands show of a report, and no decision rests on.
#[derive(Clone, Default)]
struct ReportDetails {
    reported_at: Option<Timestamp>,
    usage: Option<Summary>,
    agent: Option<AgentStatus>,
}

pub struct NodeView {
    pub name: String,
    pub pool: String,
    /// The allocatable in its status.
    pub shown: Amounts,
    pub requested: Amounts,
    pub is_managed: bool,
    /// `None` if the node is left alone.
    pub decision: Option<Decision>,
    pub estimate_age: Option<std::time::Duration>,
    /// Only while the estimate counts as fresh.
    pub usage: Option<Summary>,
    /// `None` unless Plimsoll's agent reports there.
    pub agent: Option<AgentStatus>,
    /// The pods that alone request more than the node physically has.
    pub oversized_pods: Vec<String>,
}

impl NodeView {
    pub fn physical(&self) -> Amounts {
        self.decision.as_ref().map_or(self.shown, Decision::physical)
    }

    pub fn config(&self) -> Option<&str> {
        Some(&self.decision.as_ref()?.annotations.as_ref().and_then(NodeAnnotations::applied_config)?.config)
    }

    pub fn has_foreign_amounts(&self) -> bool {
        !self.is_managed && self.shown != self.physical()
    }

    pub fn is_held_up(&self) -> bool {
        self.decision.as_ref().is_some_and(|decision| decision.why.any(|why| why.is_held_up()))
    }
}

impl ClusterSnapshot {
    /// It holds only a digest of each object, a page at a time.
    pub async fn read(client: &Client, scope: Scope<'_>, limits: Limits) -> Result<Self, ApiError> {
        let mut snapshot = Self::empty(limits, now());
        let all = ListParams::default;
        let (nodes, reports, pods) = match scope {
            Scope::Selected(selector) => (all().labels(selector), all(), all().fields(LIVE_PODS)),
            Scope::Node(name) => {
                let named = all().fields(&format!("metadata.name={name}"));
                (named.clone(), named, all().fields(&format!("{LIVE_PODS},spec.nodeName={name}")))
            }
        };
        snapshot.list(client, nodes, Self::add_node).await?;
        snapshot.list(client, pods, Self::add_pod).await?;
        // As for the controller, a kind that the cluster does not know has no objects.
        let unless_unknown = |error: ApiError| if error.is_kind_missing() { Ok(()) } else { Err(error) };
        snapshot.list(client, all(), Self::add_config).await.or_else(unless_unknown)?;
        snapshot.list(client, reports, Self::add_report).await.or_else(unless_unknown)?;
        Ok(snapshot)
    }

    /// The nodes that `selector` matches, as of the newest estimate in the dump, so that it does not go stale.
    pub fn from_dump(dump: Dump, selector: &Selector, limits: Limits) -> Self {
        let newest = dump.reports.iter().filter_map(StoredReport::reported_at).max();
        let mut snapshot = Self::empty(limits, newest.map_or(now(), |newest| newest.min(now())));
        for node in dump.nodes.into_iter().filter(|node| selector.matches(&node.labels)) {
            snapshot.cache.set_node(&node.name.clone(), Some(node), &mut Dirty::default());
        }
        for pod in dump.pods {
            snapshot.cache.pods.apply(pod, &mut Dirty::default());
        }
        for report in dump.reports {
            snapshot.add_report(report);
        }
        snapshot
    }

    /// Adds a config as the cluster has stored it, valid or not.
    pub fn add_stored(&mut self, config: &Value) -> Result<(), SnapshotError> {
        self.add_config(StoredConfig::deserialize(config)?);
        Ok(())
    }

    /// As `kubectl apply` would: a config that exists keeps its age and stays released, and a new one is the newest.
    pub fn propose(&mut self, manifest: &Value) -> Result<(), SnapshotError> {
        let mut entry = ConfigEntry::new(StoredConfig::deserialize(manifest)?, self.limits.max_ratio);
        entry.config.setting.clone()?;
        let earlier = self.cache.configs.get(&entry.config.name);
        entry.config.created = earlier.map_or(Timestamp::from_millis(i64::MAX), |earlier| earlier.config.created);
        entry.is_released |= earlier.is_some_and(|earlier| earlier.is_released);
        self.cache.configs.insert(entry.config.name.clone(), entry);
        Ok(())
    }

    pub fn forget_configs(&mut self) {
        self.cache.configs.clear();
    }

    /// Each with its status, and whether it is released.
    pub fn configs(&self) -> impl Iterator<Item = (&Config, &NodeOvercommitConfigStatus, bool)> {
        self.cache.configs.values().map(|entry| (&entry.config, &entry.status, entry.is_released))
    }

    /// By name. The decisions assume that the admission step works.
    pub fn nodes(&mut self) -> Vec<NodeView> {
        let mut names: Vec<_> = self.cache.nodes.keys().cloned().collect();
        names.sort();
        names.into_iter().filter_map(|name| self.view(name)).collect()
    }

    fn view(&mut self, name: String) -> Option<NodeView> {
        let load = self.cache.pods.load(&name);
        let node = self.cache.nodes.get(&name)?;
        // What the controller expects of a node's agent is in the node's record.
        let decision = self.cache.decide(node, &load, Expected::default(), true, self.now);
        let ReportDetails { reported_at, usage, agent } = self.details.get(&name).cloned().unwrap_or_default();
        let estimate_age = reported_at.map(|at| self.now.since(at));
        let oversized = decision.iter().flat_map(|decision| self.cache.pods.larger_than(&name, decision.physical()));
        let mut oversized_pods: Vec<_> = oversized.map(|pod| pod.name().to_owned()).collect();
        oversized_pods.sort();
        Some(NodeView {
            pool: node.state.pool.clone(),
            shown: Amounts::from_fn(|resource| node.state.status[resource].allocatable),
            requested: load.requested,
            is_managed: node.is_managed(),
            usage: usage.filter(|_| estimate_age.is_some_and(|age| age < self.limits.estimate_max_age)),
            name,
            decision,
            agent,
            estimate_age,
            oversized_pods,
        })
    }

    fn empty(limits: Limits, now: Timestamp) -> Self {
        Self { cache: Cache::default(), limits, details: HashMap::new(), now }
    }

    async fn list<K>(&mut self, client: &Client, params: ListParams, add: fn(&mut Self, K)) -> Result<(), ApiError>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync,
    {
        for_each(&Api::<K>::all(client.clone()), params, &K::plural(&()), |object| add(self, object)).await
    }

    fn add_node(&mut self, node: Node) {
        self.cache.set_node(&node.name_any(), Some(NodeEntry::new(node)), &mut Dirty::default());
    }

    fn add_pod(&mut self, pod: Pod) {
        self.cache.pods.apply(PodEntry::new(pod), &mut Dirty::default());
    }

    fn add_config(&mut self, config: StoredConfig) {
        self.cache.configs.insert(config.name_any(), ConfigEntry::new(config, self.limits.max_ratio));
    }

    fn add_report(&mut self, report: StoredReport) {
        let usage = report.annotations().get(keys::USAGE).and_then(|text| Summary::read(text));
        let name = report.name_any();
        let details = ReportDetails { reported_at: report.reported_at(), usage, agent: report.agent_status() };
        let entry = report.into_entry(self.limits.estimate_max_age, self.now);
        self.cache.set_report(&name, Some(entry), &mut Dirty::default());
        self.details.insert(name, details);
    }
}
