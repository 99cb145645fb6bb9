//! Keeps a PreferNoSchedule taint on each hot node of a pool, while a cooler one has room.
//!
//! The overcommit feature removes it from a node that has no config any more.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff;
use plimsoll_api::placement::HOT_TAINT;
use plimsoll_core::placement::{HotTaint, PoolMember, hot_taints, is_hot};
use plimsoll_core::{Amounts, Resource, Timestamp};
use plimsoll_kube::{ApiError, WorkQueue, lock, now};
use prometheus_client::metrics::gauge::Gauge;

use crate::context::Context;
use crate::node_objects::set_taints;
use crate::state::{Cluster, ClusterChange, NodeEntry, PodEntry, Update};

/// How often a pool with a hot node is looked at. Room and freshness change without a report.
const PERIOD: Duration = Duration::from_secs(2);
const KARPENTERS_LABEL: &str = "karpenter.sh/nodepool";

struct Heat<'a> {
    context: &'a Context,
    is_on: bool,
    /// Of pools.
    queue: WorkQueue,
    /// By node, until when its taint rests.
    resting: Mutex<HashMap<String, Timestamp>>,
}

pub(super) async fn run(context: &Context, is_on: bool) {
    let hot_nodes: Gauge =
        context.health.metric("plimsoll_placement_hot_nodes", "Nodes that new pods are asked to avoid");
    let heat = Heat { context, is_on, queue: WorkQueue::new("pool"), resting: Mutex::default() };
    let enqueue = |change| {
        if let ClusterChange::Node(Update { old, new, .. }) = &change {
            let count = |node: &Option<Arc<NodeEntry>>| {
                i64::from(node.as_ref().is_some_and(|it| it.taint(HOT_TAINT).is_some()))
            };
            hot_nodes.inc_by(count(new) - count(old));
        }
        let (ClusterChange::Node(Update { name, .. }) | ClusterChange::Report(Update { name, .. })) = change else {
            return;
        };
        let cluster = context.state.read();
        if cluster.nodes.get(&name).is_some_and(|node| heat.needs_watching(&cluster, node)) {
            heat.queue.add_after(cluster.pool_of(&name), PERIOD / 10);
        }
    };
    tokio::join!(
        context.state.for_each_change(enqueue),
        context.work_through(&heat.queue, 1, async |pool| heat.reconcile(pool).await),
    );
}

impl Heat<'_> {
    fn needs_watching(&self, cluster: &Cluster, node: &NodeEntry) -> bool {
        let is_hot = self.is_on && cluster.load(node, now()).is_some_and(|load| is_hot(load, false));
        node.has_a_config() && (is_hot || node.taint(HOT_TAINT).is_some())
    }

    async fn reconcile(&self, pool: &str) -> Result<(), ApiError> {
        let mut outcome = Ok(());
        for (node, taint) in self.decide(pool) {
            let ours = match taint {
                HotTaint::On { since } => Some(Taint {
                    key: HOT_TAINT.into(),
                    effect: "PreferNoSchedule".into(),
                    time_added: jiff::Timestamp::from_second(since.seconds()).ok().map(Time),
                    value: None,
                }),
                HotTaint::Off | HotTaint::Resting { .. } => None,
            };
            if ours.is_some() == node.taint(HOT_TAINT).is_some() {
                continue;
            }
            let purpose =
                if ours.is_some() { "have new pods avoid the node" } else { "stop new pods avoiding the node" };
            let others = node.taints.iter().filter(|taint| taint.key != HOT_TAINT).cloned();
            let write = set_taints(&node, others.chain(ours)).in_order_to(purpose.into());
            match self.context.writer.send_unless_gone(write).await {
                Ok(Some(_)) => tracing::info!(node = %node.name, "changed a taint, to {purpose}"),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    fn decide(&self, pool: &str) -> Vec<(Arc<NodeEntry>, HotTaint)> {
        let cluster = self.context.state.read();
        let now = now();
        let nodes = Vec::from_iter(
            cluster.pool(pool).filter_map(|name| cluster.nodes.get(name)).filter(|node| node.has_a_config()),
        );
        let mut resting = lock(&self.resting);
        resting.retain(|_, until| now < *until);
        let member = |node: &&Arc<NodeEntry>| PoolMember {
            load: cluster.load(node, now).filter(|_| self.is_on),
            room: room_on(&cluster, node),
            is_karpenters: node.labels.contains_key(KARPENTERS_LABEL),
            taint: match (node.taint(HOT_TAINT), resting.get(&node.name)) {
                (Some(taint), _) => {
                    HotTaint::On { since: taint.time_added.as_ref().map(|at| at.0.into()).unwrap_or_default() }
                }
                (None, Some(&until)) => HotTaint::Resting { until },
                (None, None) => HotTaint::Off,
            },
        };
        let taints = hot_taints(&Vec::from_iter(nodes.iter().map(member)), now);
        for (node, taint) in nodes.iter().zip(&taints) {
            if let HotTaint::Resting { until } = *taint {
                resting.insert(node.name.clone(), until);
            }
        }
        if nodes.iter().any(|node| self.needs_watching(&cluster, node)) {
            self.queue.add_after(pool, PERIOD);
        }
        nodes.into_iter().cloned().zip(taints).collect()
    }
}

fn room_on(cluster: &Cluster, node: &NodeEntry) -> f64 {
    // A taint that is a part of the pool's design is on its hot nodes too. These are the ones for a node that is unwell.
    let keeps_pods_out = |taint: &Taint| taint.key.starts_with("node.kubernetes.io/");
    if node.is_cordoned || node.state.tainted || node.taints.iter().any(keeps_pods_out) {
        return 0.0;
    }
    let requested: Amounts = cluster.pods.on(&node.name).map(PodEntry::requests).sum();
    let allocatable = node.state.allocatable();
    let free = |resource: Resource| 1.0 - requested[resource].approximate() / allocatable[resource].approximate();
    free(Resource::Cpu).min(free(Resource::Memory))
}
