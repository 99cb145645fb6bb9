//! Evicts pods from overloaded nodes, finds room for their replacements, and says what it does and does not do.
//!
//! ```text
//! state ─▶ node queue ─▶ announce the overload ─▶ evict ─▶ follow the replacements ─▶ forget old evictions
//! ```
//!
//! An eviction is in its Node's record before it is asked for. The limits, the node's rest and the replacement's
//! reservation all follow from those records, on any replica.

mod announce;
mod destination;
mod evict;
mod owner;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use announce::Announcer;
use destination::Route;
use plimsoll_api::config::kind_of;
use plimsoll_api::node::Node;
use plimsoll_api::relief::RECORD;
use plimsoll_core::config::ObjectKey;
use plimsoll_core::relief::Record;
use plimsoll_kube::{ApiError, WorkQueue, lock, now};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::access::Write;
use crate::context::Context;
use crate::options::DecisionOptions;
use crate::state::{Cluster, ClusterChange, NodeEntry, ReportEntry, Update};

/// How often a node is looked at while it is overloaded, or a replacement of its pods may be waiting.
const PERIOD: Duration = Duration::from_secs(3);
/// How long the watch may take to show a write.
const WATCH_LAG: Duration = Duration::from_secs(2);

/// The relief feature, for one term.
struct Reliever<'a> {
    context: &'a Context,
    may_evict: bool,
    /// Of nodes. They take turns, so that each decision counts the evictions before it.
    queue: WorkQueue,
    announcer: Announcer<'a>,
    /// By node, when the pods that could not be evicted are tried again.
    retry_at: Mutex<HashMap<String, Instant>>,
    /// By the identity of the evicted pod.
    routes: Mutex<HashMap<String, Route>>,
}

pub(super) async fn run(context: &Context, options: &DecisionOptions) {
    let reliever = Reliever::new(context, options.relief && options.overcommit);
    tokio::join!(
        context.state.for_each_change(|change| reliever.enqueue(change)),
        context.work_through(&reliever.queue, 1, async |node| reliever.reconcile(node).await),
    );
}

impl<'a> Reliever<'a> {
    fn new(context: &'a Context, may_evict: bool) -> Self {
        Self {
            context,
            may_evict,
            queue: WorkQueue::new("node"),
            announcer: Announcer::new(context),
            retry_at: Mutex::default(),
            routes: Mutex::default(),
        }
    }

    fn enqueue(&self, change: ClusterChange) {
        let is_overloaded = |report: &ReportEntry| report.overload.is_some();
        match change {
            ClusterChange::Report(report) if report.versions().any(is_overloaded) => self.queue.add(&report.name),
            ClusterChange::Node(node @ Update { new: Some(_), .. }) if node.changes(|it| &it.relief) => {
                self.queue.add(&node.name);
            }
            _ => {}
        }
    }

    async fn reconcile(&self, name: &str) -> Result<(), ApiError> {
        self.announce(name).await;
        let relieved = self.relieve(name).await;
        let tidied = self.tidy(name).await;
        let cluster = self.context.state.read();
        let evictions = || cluster.moves.iter().map(|it| &it.eviction).filter(|it| it.from == name);
        if cluster.overload_report(name).is_some() || evictions().any(|it| it.bars_return(now())) {
            self.queue.add_after(name, PERIOD);
        } else if let Some(at) = evictions().map(|it| it.forgotten_at()).min() {
            self.queue.add_after(name, at.since(now()).max(PERIOD));
        }
        relieved.and(tidied)
    }

    async fn announce(&self, name: &str) {
        let (node, overloads) = {
            let cluster = self.context.state.read();
            let node = cluster.nodes.get(name).filter(|node| cluster.config_of(node).is_some()).cloned();
            let overloads = node.iter().flat_map(|node| cluster.overloads(node, None, now())).collect();
            (node, overloads)
        };
        self.announcer.update(name, node.as_deref(), overloads).await;
    }

    /// Moves the reservations of replacements that still wait, and drops from the record what has lapsed.
    async fn tidy(&self, name: &str) -> Result<(), ApiError> {
        let Some(node) = self.context.state.read().nodes.get(name).cloned() else { return Ok(()) };
        let Some(stored) = node.relief.as_deref() else { return Ok(()) };
        let mut record = stored.as_of(now());
        if self.context.state.read().overload_report(name).is_none() {
            record.refusals.clear();
            lock(&self.retry_at).remove(name);
        }
        for eviction in record.evictions.iter_mut().filter(|it| it.bars_return(now())) {
            self.reroute(eviction).await?;
        }
        if record != *stored || record == Record::default() {
            self.store(&node, &record).await?;
        }
        Ok(())
    }

    /// Writes the node's record, and returns whether the state shows it. A dry run's never does.
    async fn store(&self, node: &NodeEntry, record: &Record) -> Result<bool, ApiError> {
        let record = Some(record).filter(|record| **record != Record::default());
        let annotations = json!({ RECORD: record.map(|record| json!(record).to_string()) });
        let patch = json!({ "metadata": { "resourceVersion": node.version, "annotations": annotations } });
        let write = Write::patch(&kind_of::<Node>(), ObjectKey::new("", &node.name), patch)
            .in_order_to("update the record of evictions".into())
            .with_only_metadata_back();
        if self.context.writer.send_unless_gone(write).await?.is_none() {
            return Ok(false);
        }
        let is_shown = |cluster: &Cluster| cluster.nodes.get(&node.name).is_some_and(|it| it.is_newer_than(node));
        Ok(self.until(WATCH_LAG, is_shown).await)
    }

    /// Returns whether it came true in time.
    async fn until(&self, patience: Duration, is_true: impl Fn(&Cluster) -> bool) -> bool {
        let deadline = Instant::now() + patience;
        while !is_true(&self.context.state.read()) {
            if Instant::now() >= deadline {
                return false;
            }
            sleep(patience / 100).await;
        }
        true
    }
}
