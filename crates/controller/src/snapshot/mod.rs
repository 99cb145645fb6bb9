//! The cluster as it stands, read once or from a dump, and what the controller would decide for it.

mod dump;
mod pod;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

pub use dump::Dump;
use kube::api::ListParams;
use kube::{Client, ResourceExt};
use plimsoll_api::config::{RawObject, kind_of};
use plimsoll_api::overcommit::{
    NodeOvercommitConfig, NodeOvercommitConfigStatus, ReportedEstimate, read_agent_status, read_overload,
};
use plimsoll_core::config::Selector;
use plimsoll_core::estimate::{Summary, WorkloadProfile};
use plimsoll_core::overcommit::{
    AdmissionStep, AppliedConfig, Config, ConfigError, Decision, Guard, NodeAnnotations, Reservation, UnmirroredPods,
};
use plimsoll_core::relief::Eviction;
use plimsoll_core::report::AgentStatus;
use plimsoll_core::{Amounts, PerResource, Timestamp};
use plimsoll_kube::{ApiError, Change, now};
pub use pod::{NodeStanding, PodSurvey};
use serde::Deserialize;
use serde_json::Value;

use crate::access::Reader;
use crate::features::overcommit::{Circumstances, decide_for};
use crate::options::DecisionOptions;
use crate::state::{
    Cluster, ConfigEntry, Forecast, LIVE_PODS, NodeEntry, Overloaded, PodEntry, PodView, ShardEntry, StoredReport,
    Versioned,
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

/// One node, and what the controller would decide for it.
pub struct NodeView {
    pub name: String,
    pub pool: String,
    /// The names of the configs, whether or not they govern it.
    pub selected_by: Vec<String>,
    /// The allocatable in its status.
    pub shown: Amounts,
    pub requested: Amounts,
    /// By the pods that its kubelet has accepted.
    pub accepted: Amounts,
    pub is_managed: bool,
    pub labels: BTreeMap<String, String>,
    /// `None` if the node is left alone.
    pub decision: Option<Decision>,
    pub estimate_age: Option<Duration>,
    /// Only while the estimate counts as fresh.
    pub usage: Option<Summary>,
    /// `None` unless Plimsoll's agent reports there.
    pub agent: Option<AgentStatus>,
    /// The pods that alone request more than the node physically has.
    pub oversized_pods: Vec<String>,
    /// The pods that its kubelet has failed at admission, each with the reason.
    pub rejected_pods: Vec<(String, String)>,
    /// The higher of the shares in use of its shared CPUs and its memory.
    pub load: Option<f64>,
    pub overloads: Vec<Overloaded>,
    /// For what share of the last full hour. `None` unless its agent is reporting, and has had one.
    pub overloaded_last_hour: Option<PerResource<f64>>,
    /// The pods that relief has evicted from it lately.
    pub evictions: Vec<Eviction>,
}

impl NodeView {
    pub fn physical(&self) -> Amounts {
        self.decision.as_ref().map_or(self.shown, Decision::physical)
    }

    pub fn applied_config(&self) -> Option<&AppliedConfig> {
        self.decision.as_ref()?.annotations.as_ref().and_then(NodeAnnotations::applied_config)
    }

    pub fn config(&self) -> Option<&str> {
        Some(&self.applied_config()?.config)
    }

    pub fn is_canary(&self) -> bool {
        self.applied_config().is_some_and(|config| config.is_canary)
    }

    pub fn reservations(&self) -> &[Reservation] {
        self.decision.as_ref().map_or(&[], |decision| &decision.reservations)
    }

    pub fn reserved(&self) -> Amounts {
        self.reservations().iter().map(|reservation| reservation.requests).sum()
    }

    pub fn unmirrored(&self) -> UnmirroredPods {
        self.decision.as_ref().map(|decision| decision.unmirrored).unwrap_or_default()
    }

    pub fn has_foreign_amounts(&self) -> bool {
        !self.is_managed && self.shown != self.physical()
    }

    pub fn is_held_up(&self) -> bool {
        self.decision.as_ref().is_some_and(|decision| decision.why.any(|why| why.is_held_up()))
    }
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

    fn view(&self, node: &NodeEntry) -> NodeView {
        let pods = &self.cluster.pods;
        let circumstances = Circumstances {
            admission: AdmissionStep::Works,
            guard: Guard::Answers,
            pods: PodView::default(),
            now: self.now,
        };
        let decision = decide_for(&self.cluster, node, &self.options, circumstances);
        let demand = self.cluster.demand(&node.name, PodView::default(), self.now);
        let ReportDetails { estimate, agent } = self.details.get(&node.name).cloned().unwrap_or_default();
        let estimate_age = estimate.reported_at.map(|at| self.now.since(at));
        let oversized = decision.iter().flat_map(|decision| pods.larger_than(&node.name, decision.physical()));
        let mut oversized_pods: Vec<_> = oversized.map(|pod| pod.name().to_owned()).collect();
        oversized_pods.sort();
        let is_fresh = estimate_age.is_some_and(|age| age < self.options.estimate_max_age);
        let hour = self.cluster.reports.get(&node.name).filter(|_| is_fresh).and_then(|report| report.hour.as_ref());
        NodeView {
            name: node.name.clone(),
            pool: self.cluster.pool_of(&node.name).into(),
            selected_by: self.cluster.configs_selecting(&node.name).into(),
            overloaded_last_hour: hour.map(|hour| PerResource::from_fn(|it| hour.overloaded_hours(it))),
            shown: node.state.allocatable(),
            requested: demand.requested,
            accepted: demand.accepted,
            is_managed: node.is_managed(),
            labels: node.all_labels(),
            usage: estimate.usage.filter(|_| is_fresh),
            decision,
            agent,
            estimate_age,
            oversized_pods,
            rejected_pods: self.rejected_pods.get(&node.name).cloned().unwrap_or_default(),
            load: self.cluster.load(node, self.now),
            overloads: self.cluster.overloads(node, None, self.now),
            evictions: node.relief.as_ref().map(|record| record.as_of(self.now).evictions).unwrap_or_default(),
        }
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
