//! Once an hour, folds what the agents report into the stored profiles of workloads and margins of pools.
//!
//! The estimates themselves are a part of each node's decision, and rest on what is stored.

mod budgets;
mod lessons;

use std::time::Duration;

use lessons::Lessons;
use plimsoll_api::config::kind_of;
use plimsoll_api::estimate::{ProfileShard, ProfileShardSpec};
use plimsoll_core::Resource;
use plimsoll_core::config::ObjectKey;
use plimsoll_core::estimate::Shard;
use plimsoll_kube::{ApiError, WorkQueue, now};
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;

use crate::access::Write;
use crate::context::Context;
use crate::metrics::{Gauges, show};
use crate::options::DecisionOptions;
use crate::state::{ClusterChange, ReportEntry};

/// The one name in the queue.
const HOUR: &str = "hour";
/// Lets one pass cover the reports that come late.
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const PAUSE_WHILE_STALE: Duration = Duration::from_secs(30);
const NODES_PER_SLICE: usize = 32;

struct Learner<'a> {
    context: &'a Context,
    has_relief: bool,
    queue: WorkQueue,
    profiles: Gauge,
    margins: Gauges,
}

pub(super) async fn run(context: &Context, options: &DecisionOptions) {
    let learner = Learner {
        context,
        has_relief: options.relief,
        queue: WorkQueue::new("profiles"),
        profiles: context.health.metric("plimsoll_estimate_profiles", "Workloads that have a profile"),
        margins: context
            .health
            .metric("plimsoll_estimate_margin", "The factor that each pool has learnt for its reserve"),
    };
    if options.overcommit {
        tokio::join!(
            context.state.for_each_change(|change| learner.enqueue(change)),
            context.work_through(&learner.queue, 1, async |_| learner.learn().await),
        );
    }
}

impl Learner<'_> {
    fn enqueue(&self, change: ClusterChange) {
        let hour = |entry: &ReportEntry| entry.hour.as_ref().map(|report| report.hour);
        match change {
            ClusterChange::Report(report) if report.changes(hour) => {
                if let Some(hour) = report.new.as_deref().and_then(hour) {
                    self.queue.add_after(HOUR, hour.reported_by().since(now()).max(SHORTEST_PAUSE));
                }
            }
            ClusterChange::Profiles => self.measure(),
            _ => {}
        }
    }

    async fn learn(&self) -> Result<(), ApiError> {
        self.measure();
        if !self.context.state.read().profiles.freshness().is_current() {
            self.queue.add_after(HOUR, PAUSE_WHILE_STALE);
            return Ok(());
        }
        let mut lessons = Lessons::new(now());
        let nodes = Vec::from_iter(self.context.state.read().nodes.values().cloned());
        // In slices, since the watches and the Lease share this thread, and the guard this lock.
        for slice in nodes.chunks(NODES_PER_SLICE) {
            tokio::task::yield_now().await;
            let cluster = self.context.state.read();
            slice.iter().for_each(|node| lessons.hear(&cluster, node));
        }
        if let Some(at) = lessons.next_due {
            self.queue.add_after(HOUR, at.since(now()));
        }
        if self.has_relief {
            lessons.held_by_budgets =
                budgets::held_workloads(&self.context.reader).await.inspect_err(|it| tracing::warn!("{it}")).ok();
        }
        let mut outcome = Ok(());
        for number in 0..Shard::COUNT {
            outcome = outcome.and(self.update(number, &mut lessons).await);
        }
        outcome
    }

    async fn update(&self, number: u32, lessons: &mut Lessons) -> Result<(), ApiError> {
        let entry = self.context.state.read().profiles.entry(number).cloned();
        let name = ProfileShard::name_of(number);
        let empty = Shard::default();
        let Some(stored) = entry.as_ref().map_or(Some(&empty), |entry| entry.shard.as_ref()) else {
            tracing::warn!("not touching {name}, which has a later format; upgrade this controller");
            return Ok(());
        };
        let mut shard = stored.clone();
        lessons.teach(number, &mut shard);
        if shard == *stored {
            return Ok(());
        }
        let mut object =
            ProfileShard::new(&name, ProfileShardSpec { content: serde_json::to_string(&shard).unwrap_or_default() });
        object.metadata.resource_version = entry.as_ref().and_then(|entry| entry.version.clone());
        let verb = if entry.is_some() { Write::replace } else { Write::create };
        let write = verb(&kind_of::<ProfileShard>(), ObjectKey::new("", &name), json!(object));
        self.context.writer.send(write.with_only_metadata_back()).await.map(drop)
    }

    fn measure(&self) {
        let cluster = self.context.state.read();
        self.profiles.set(cluster.profiles.iter().count() as i64);
        self.margins.clear();
        for pool in cluster.configs.values().map(|entry| &entry.config.pool) {
            for resource in Resource::ALL {
                let margin = cluster.profiles.margin(pool)[resource].value();
                show(&self.margins, &[("pool", pool), ("resource", resource.name())], Some(margin));
            }
        }
    }
}
