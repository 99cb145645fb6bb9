//! Carries out the core's overcommit decisions, and reports on them.
//!
//! ```text
//! state ─▶ node queue ─▶ nodes ─▶ results ─▶ config queue ─▶ configs
//! ```

mod configs;
mod decide;
mod nodes;
mod patch;
mod results;
mod status;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

pub(crate) use decide::{Circumstances, decide_for};
use plimsoll_kube::{WorkQueue, lock};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
pub(crate) use results::NodeResult;
use results::Results;

use crate::admission::AdmissionStatus;
use crate::context::Context;
use crate::guard::GuardStatus;
use crate::metrics::Gauges;
use crate::options::DecisionOptions;
use crate::state::{Cluster, ClusterChange, ConfigEntry, NodeEntry, ReportEntry, Update};

const CONCURRENT_NODES: usize = 16;
const CONCURRENT_CONFIGS: usize = 2;
/// Lets one status cover all the nodes that change in this time.
const STATUS_DELAY: Duration = Duration::from_millis(500);
/// Lets one decision cover all the shards of an hour.
const PROFILES_DELAY: Duration = Duration::from_secs(2);

/// The overcommit feature, for one term.
pub(crate) struct Overcommit<'a> {
    context: &'a Context,
    options: &'a DecisionOptions,
    admission: &'a AdmissionStatus,
    guard: &'a GuardStatus,
    node_queue: WorkQueue,
    config_queue: WorkQueue,
    results: Mutex<Results>,
    /// By node, the resourceVersion that a write has replaced. The node waits until the watch brings a later one.
    overwritten: Mutex<HashMap<String, Option<String>>>,
    /// By config.
    statuses: Mutex<HashMap<String, configs::WrittenStatus>>,
    metrics: Metrics,
}

struct Metrics {
    admission_bypassed: Counter,
    held_up_nodes: Gauge,
    pool_nodes: Gauges,
    pool_allocatable: Gauges,
}

pub(super) async fn run(
    context: &Context,
    options: &DecisionOptions,
    admission: &AdmissionStatus,
    guard: &GuardStatus,
) {
    Overcommit::new(context, options, admission, guard).run().await;
}

impl<'a> Overcommit<'a> {
    pub(crate) fn new(
        context: &'a Context,
        options: &'a DecisionOptions,
        admission: &'a AdmissionStatus,
        guard: &'a GuardStatus,
    ) -> Self {
        let health = &context.health;
        let metrics = Metrics {
            admission_bypassed: health
                .metric("plimsoll_admission_bypassed_total", "Node statuses repaired after missing the admission step"),
            held_up_nodes: health.metric(
                "plimsoll_overcommit_held_up_nodes",
                "Nodes that pods keep above their target, in a pool or not",
            ),
            pool_nodes: health.metric("plimsoll_overcommit_nodes", "The nodes of each config, by state"),
            pool_allocatable: health
                .metric("plimsoll_overcommit_allocatable", "Physical and advertised cores and bytes of each config"),
        };
        Self {
            context,
            options,
            admission,
            guard,
            node_queue: WorkQueue::new("node"),
            config_queue: WorkQueue::new("config"),
            results: Mutex::default(),
            overwritten: Mutex::default(),
            statuses: Mutex::default(),
            metrics,
        }
    }

    pub(crate) async fn run(&self) {
        let context = self.context;
        tokio::join!(
            context.state.for_each_change(|change| self.enqueue(change)),
            self.admission.for_each_change(|| self.enqueue_all(&context.state.read())),
            self.guard.for_each_change(|| self.enqueue_all(&context.state.read())),
            context.work_through(&self.node_queue, CONCURRENT_NODES, async |name| self.reconcile_node(name).await),
            context
                .work_through(&self.config_queue, CONCURRENT_CONFIGS, async |name| self.reconcile_config(name).await),
        );
    }

    /// What the last decision for a node came to, if there has been one.
    pub(crate) fn result(&self, node: &str) -> Option<NodeResult> {
        lock(&self.results).get(node).cloned()
    }

    fn enqueue(&self, change: ClusterChange) {
        let cluster = &self.context.state.read();
        match change {
            ClusterChange::Node(node) => self.enqueue_for_node(&node),
            ClusterChange::Config(config) => self.enqueue_for_config(cluster, &config),
            ClusterChange::Regrouped { node, configs } => {
                self.node_queue.add(&node);
                configs.iter().for_each(|config| self.enqueue_config(config));
            }
            ClusterChange::Pods { node } => self.node_queue.add(&node),
            ClusterChange::Report(report) => self.enqueue_for_report(cluster, &report),
            ClusterChange::Profiles => {
                for node in cluster.nodes.values().filter(|node| node.state.estimate().is_some()) {
                    self.node_queue.add_after(&node.name, PROFILES_DELAY);
                }
            }
            // From a pool's first estimate on, its other nodes wait for theirs.
            ClusterChange::FirstEstimate { pool } => self.enqueue_nodes_of(cluster, &pool),
            _ => {}
        }
    }

    fn enqueue_for_node(&self, node: &Update<NodeEntry>) {
        let was_written = lock(&self.overwritten).contains_key(&node.name);
        let has_changed = node.changes(|it| {
            (&it.uid, &it.state, &it.annotations, &it.labels, it.has_the_managed_label, &it.taints, &it.relief)
        });
        if was_written || has_changed {
            self.node_queue.add(&node.name);
        }
    }

    fn enqueue_for_report(&self, cluster: &Cluster, report: &Update<ReportEntry>) {
        if report.changes(|entry| (&entry.report, &entry.pods)) {
            self.node_queue.add(&report.name);
        }
        if report.changes(ReportEntry::overloaded_since) {
            self.enqueue_configs_of(cluster, &report.name);
        }
    }

    /// A change of its spec can supersede one with the same selector, or end that, even where there is no node.
    fn enqueue_for_config(&self, cluster: &Cluster, config: &Update<ConfigEntry>) {
        self.enqueue_config(&config.name);
        if config.changes(|entry| (&entry.config, entry.is_released)) {
            let is_a_twin =
                |other: &ConfigEntry| config.versions().any(|it| it.config.selector == other.config.selector);
            for twin in cluster.configs.values().filter(|other| is_a_twin(other)) {
                self.enqueue_config(&twin.config.name);
            }
            // A node in no pool keeps its evictions only while some config is in force.
            for node in cluster.nodes.values().filter(|node| node.relief.is_some()) {
                self.node_queue.add(&node.name);
            }
        }
    }

    fn enqueue_all(&self, cluster: &Cluster) {
        for node in cluster.nodes.keys() {
            self.node_queue.add(node);
        }
        for config in cluster.configs.keys() {
            self.enqueue_config(config);
        }
    }

    fn enqueue_nodes_of(&self, cluster: &Cluster, pool: &str) {
        for node in cluster.pool(pool) {
            self.node_queue.add(node);
        }
    }

    fn enqueue_configs_of(&self, cluster: &Cluster, node: &str) {
        for config in cluster.configs_selecting(node) {
            self.enqueue_config(config);
        }
    }

    fn enqueue_config(&self, name: &str) {
        self.config_queue.add_after(name, STATUS_DELAY);
    }
}
