//! The cluster as it stands, read once or from a dump, and what the controller would decide for it.

mod dump;
mod node;
mod pod;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub use dump::Dump;
use kube::api::ListParams;
use kube::{Client, ResourceExt};
pub use node::NodeView;
use plimsoll_api::config::{RawObject, kind_of};
use plimsoll_api::overcommit::{
    NodeOvercommitConfig, NodeOvercommitConfigStatus, ReportedEstimate, read_agent_status, read_overload,
};
use plimsoll_core::config::Selector;
use plimsoll_core::estimate::WorkloadProfile;
use plimsoll_core::overcommit::{Config, ConfigError};
use plimsoll_core::report::AgentStatus;
use plimsoll_core::{PerResource, Timestamp};
use plimsoll_kube::{ApiError, Change, now};
pub use pod::{NodeStanding, PodSurvey};
use serde::Deserialize;
use serde_json::Value;

use crate::access::Reader;
use crate::options::DecisionOptions;
use crate::state::{
    Cluster, ConfigEntry, Forecast, LIVE_PODS, NodeEntry, PodEntry, ShardEntry, StoredReport, Versioned,
};

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error("{0}")]
    Shape(#[from] serde_json::Error),
    #[error(transparent)]
    Config(#[from] ConfigError),
}

/// Which nodes to show.
#[derive(Clone, Copy)]
pub enum NodeFilter<'a> {
    /// The nodes that a label selector matches. An empty one matches all.
    Selected(&'a str),
    Node(&'a str),
}

/// The cluster at one moment, for the commands.
pub struct ClusterSnapshot {
    cluster: Cluster,
    /// Of the nodes to show.
    selector: Selector,
    only_node: Option<String>,
    options: DecisionOptions,
    /// By node.
    details: HashMap<String, ReportDetails>,
    /// By node.
    rejected_pods: HashMap<String, Vec<(String, String)>>,
    now: Timestamp,
}

/// What the commands show of a report, and no decision rests on.
#[derive(Clone, Default)]
struct ReportDetails {
    estimate: ReportedEstimate,
    agent: Option<AgentStatus>,
}

/// Every stored profile, by `namespace/Kind/name`.
pub async fn read_profiles(client: &Client) -> Result<BTreeMap<String, WorkloadProfile>, ApiError> {
    let mut cluster = Cluster::default();
    cluster.apply_profiles(Change::Listed(list_shards(&Reader::new(client.clone())).await?));
    Ok(cluster.profiles.iter().map(|(name, profile)| (name.clone(), profile.clone())).collect())
}

async fn list_shards(reader: &Reader) -> Result<Vec<Versioned<String, Arc<ShardEntry>>>, ApiError> {
    let mut shards = Vec::new();
    reader.for_each(ListParams::default(), |shard| shards.push(ShardEntry::versioned(shard))).await?;
    Ok(shards)
}

impl ClusterSnapshot {
    /// It holds only a digest of each object, a page at a time.
    pub async fn read(client: &Client, filter: NodeFilter<'_>, options: &DecisionOptions) -> Result<Self, ApiError> {
        let reader = Reader::new(client.clone());
        let mut snapshot = Self::empty(filter, options, now());
        // A pool's limits, and the room that is reserved for replacements, depend on the other nodes.
        reader.for_each(ListParams::default(), |node| snapshot.add_node(Arc::new(NodeEntry::new(node)))).await?;
        let mut pod_selectors = vec![LIVE_PODS.to_owned()];
        let mut on_the_node = String::new();
        if let NodeFilter::Node(name) = filter {
            on_the_node = format!(",spec.nodeName={name}");
            if !snapshot.cluster.moves.iter().any(|it| it.eviction.to.as_deref() == Some(name)) {
                // An unbound pod may have a reservation there.
                pod_selectors = [name, ""].map(|node| format!("{LIVE_PODS},spec.nodeName={node}")).into();
            }
        }
        let mut pods = Vec::new();
        for selector in pod_selectors {
            reader.for_each(ListParams::default().fields(&selector), |pod| pods.push(PodEntry::new(pod))).await?;
        }
        snapshot.add_pods(pods);
        snapshot.read_rejected_pods(&reader, &on_the_node).await?;
        reader.for_each(ListParams::default(), |report| snapshot.add_report(report)).await?;
        match list_shards(&reader).await {
            Ok(shards) => drop(snapshot.cluster.apply_profiles(Change::Listed(shards))),
            Err(error) if error.is_forbidden() => snapshot.cluster.profiles.are_hidden = true,
            Err(error) => return Err(error),
        }
        for config in reader.list_raw(&kind_of::<NodeOvercommitConfig>()).await? {
            snapshot.add_config(ConfigEntry::new(&config, options));
        }
        Ok(snapshot)
    }

    /// The nodes that `selector` matches, as of the newest estimate in the dump, so that it does not go stale.
    pub fn from_dump(dump: Dump, selector: &str, options: &DecisionOptions) -> Self {
        let dates = dump.reports.iter().filter_map(|report| ReportedEstimate::read(report.annotations()).reported_at);
        let samples = dump.reports.iter().filter_map(|report| Some(read_overload(report.annotations())?.sampled_at));
        let newest = dates.chain(samples).filter(|&date| date != Timestamp::default()).max();
        let mut snapshot =
            Self::empty(NodeFilter::Selected(selector), options, newest.map_or(now(), |newest| newest.min(now())));
        for node in dump.nodes {
            snapshot.add_node(node);
        }
        snapshot.add_pods(dump.pods);
        snapshot.cluster.profiles.are_hidden = dump.shards.is_empty();
        snapshot.cluster.apply_profiles(Change::Listed(dump.shards));
        for report in dump.reports {
            snapshot.add_report(report);
        }
        snapshot
    }

    /// Adds a config as the cluster has stored it, valid or not.
    pub fn add_stored(&mut self, config: &Value) -> Result<(), SnapshotError> {
        self.add_config(ConfigEntry::new(&RawObject::deserialize(config)?, &self.options));
        Ok(())
    }

    /// As `kubectl apply` would: a config that exists keeps its age and stays released, and a new one is the newest.
    pub fn propose(&mut self, manifest: &Value) -> Result<(), SnapshotError> {
        let mut entry = ConfigEntry::new(&RawObject::deserialize(manifest)?, &self.options);
        entry.config.setting.clone()?;
        let earlier = self.cluster.configs.get(&entry.config.name);
        entry.config.created = earlier.map_or(Timestamp::from_millis(i64::MAX), |earlier| earlier.config.created);
        entry.is_released |= earlier.is_some_and(|earlier| earlier.is_released);
        self.add_config(entry);
        Ok(())
    }

    pub fn forget_configs(&mut self) {
        self.cluster.apply_configs(Change::Listed(Vec::new()));
    }

    /// Each with its status, and whether it is released.
    pub fn configs(&self) -> impl Iterator<Item = (&Config, &NodeOvercommitConfigStatus, bool)> {
        self.cluster.configs.values().map(|entry| (&entry.config, &entry.status, entry.is_released))
    }

    /// The valid configs in force that select the node, and lose it to another.
    pub fn losers_on<'a>(&'a self, node: &'a NodeView) -> impl Iterator<Item = &'a str> {
        let is_a_rival = |entry: &Arc<ConfigEntry>| !entry.is_released && entry.config.setting.is_ok();
        let has_lost = move |name: &&str| {
            node.config().is_some_and(|winner| winner != *name)
                && self.cluster.configs.get(*name).is_some_and(is_a_rival)
        };
        node.selected_by.iter().map(String::as_str).filter(has_lost)
    }

    /// By name. The decisions assume that the admission step works and the guard answers.
    pub fn nodes(&self) -> Vec<NodeView> {
        let is_shown = |node: &&Arc<NodeEntry>| {
            self.selector.matches(&node.all_labels()) && self.only_node.as_ref().is_none_or(|name| *name == node.name)
        };
        self.cluster.nodes.values().filter(is_shown).map(|node| self.view(node)).collect()
    }

    /// The evidence for a node's estimate, if the controller makes that.
    pub fn forecasts(&self, node: &str) -> Option<PerResource<Forecast>> {
        self.cluster.forecasts(
            self.cluster.nodes.get(node).filter(|node| self.cluster.climb(node, self.now).is_some())?,
            self.now,
        )
    }

    fn empty(filter: NodeFilter<'_>, options: &DecisionOptions, now: Timestamp) -> Self {
        let (selector, only_node) = match filter {
            NodeFilter::Selected(selector) => (selector, None),
            NodeFilter::Node(name) => ("", Some(name.into())),
        };
        Self {
            selector: selector.parse().unwrap_or_default(),
            only_node,
            cluster: Cluster::default(),
            options: options.clone(),
            details: HashMap::new(),
            rejected_pods: HashMap::new(),
            now,
        }
    }

    fn add_node(&mut self, node: Arc<NodeEntry>) {
        self.cluster.apply_nodes(Change::Applied(Versioned::latest(&node.name.clone(), node)), self.now);
    }

    fn add_pods(&mut self, pods: Vec<PodEntry>) {
        self.cluster.apply_pods(Change::Listed(pods), self.now);
    }

    fn add_config(&mut self, entry: ConfigEntry) {
        self.cluster.apply_configs(Change::Applied(Versioned::latest(&entry.config.name.clone(), entry)));
    }

    fn add_report(&mut self, report: StoredReport) {
        let name = report.name_any();
        let annotations = report.annotations();
        let details =
            ReportDetails { estimate: ReportedEstimate::read(annotations), agent: read_agent_status(annotations) };
        let entry = report.into_entry(self.options.estimate_max_age, self.now);
        self.cluster.apply_reports(Change::Applied(Versioned::latest(&name, entry)));
        self.details.insert(name, details);
    }
}
