//! Finds the ratio that this node can bear, and puts it in the node's report.
//!
//! ```text
//! host::cgroups ─▶ meter ─▶ history ─▶ core::estimate ─▶ outlet
//!       the pods and their pinned CPUs ─┘      └─ node
//! ```

mod history;
mod meter;
mod node;
mod options;
mod outlet;

use std::path::PathBuf;
use std::time::Duration;

use history::History;
use kube::Client;
use node::NodeFacts;
pub use options::EstimatorOptions;
use outlet::Outlet;
use plimsoll_api::config::EstimatorMethod;
use plimsoll_core::Quantity;
use plimsoll_core::estimate::{DEFAULT_WARM_UP, Figures, Hundredths, Pool, Summary, Tick};
use plimsoll_core::overcommit::{PerResource, Resource};
use plimsoll_core::report::pinned_cpus;
use plimsoll_core::topology::Observation;
use plimsoll_kube::{Checkpoint, Complaint, Health, now};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::Options;
use crate::config::{Settings, rest};
use crate::host::cgroups::{self, Reading};
use crate::report::Voice;

/// The first rate after a start is taken over this time.
const FIRST_SAMPLE: Duration = Duration::from_secs(1);
/// After a longer break the controller has let the estimate expire, and the node is back at 1.
const LAPSE: Duration = Duration::from_secs(300);

pub(crate) struct Estimation {
    node: String,
    client: Client,
    health: Health,
    cgroup_mount: PathBuf,
    proc: PathBuf,
    checkpoint: Checkpoint,
    history: History,
}

impl Estimation {
    pub(crate) fn new(options: &Options, node: &str, client: Client, health: &Health) -> Self {
        let host = options.host.resolve();
        Self {
            node: node.into(),
            client,
            health: health.clone(),
            cgroup_mount: options.host.cgroup_root.clone().unwrap_or_else(|| host.sys.join("fs/cgroup")),
            proc: host.proc,
            checkpoint: Checkpoint::new(options.state_dir().join("usage.json"), history::VERSION),
            history: History::default(),
        }
    }

    pub(crate) async fn run(
        mut self,
        voice: Voice<'_>,
        mut settings: watch::Receiver<Settings>,
        observations: watch::Receiver<Option<Observation>>,
    ) {
        let (mut outlet, mut switch) = (Outlet::new(voice, &self.health), settings.clone());
        let is_off = |settings: &Settings| settings.estimator.estimator == EstimatorMethod::Off;
        loop {
            if is_off(&switch.borrow()) {
                outlet.withdraw();
            }
            if switch.wait_for(|settings| !is_off(settings)).await.is_err() {
                return;
            }
            let (client, name, (tell, node)) = (self.client.clone(), self.node.clone(), watch::channel(None));
            tokio::select! {
                () = self.keep_estimating(&mut outlet, &mut settings, &observations, &node) => {}
                () = node::follow(client, &name, &tell) => {}
                true = async { switch.wait_for(is_off).await.is_ok() } => {}
            }
        }
    }

    async fn keep_estimating(
        &mut self,
        outlet: &mut Outlet<'_>,
        settings: &mut watch::Receiver<Settings>,
        observations: &watch::Receiver<Option<Observation>>,
        node: &watch::Receiver<Option<NodeFacts>>,
    ) {
        self.history = self.checkpoint.load(History::is_sound).unwrap_or_default();
        let (mut before, mut complaint) = (self.read().await, Complaint::default());
        let (mut kubelet_seen, started) = (None, Instant::now());
        loop {
            if now().since(self.history.sampled_at) > LAPSE {
                Resource::ALL.into_iter().for_each(|resource| self.history.node[resource].start_over());
                self.history.oom_kills = before.0.oom_kills;
                outlet.hold_at_one();
            }
            sleep(FIRST_SAMPLE).await;
            let interval = settings.borrow_and_update().estimator.interval();
            if kubelet_seen.is_some() || started.elapsed() > interval {
                rest(interval - FIRST_SAMPLE, settings).await;
            }
            let (after, options) = (self.read().await, settings.borrow().estimator.clone());
            // The pods outlast a restart of their kubelet.
            kubelet_seen = observations.borrow().clone().or(kubelet_seen);
            if after.0.pods.is_none() {
                complaint.raise(format_args!(
                    "{:?} has no cgroup for pods, so the estimate stays at 1; mount the host's there, or see \
                     --cgroup-root",
                    self.cgroup_mount
                ));
            } else if kubelet_seen.as_ref().is_some_and(|seen| seen.pods.is_none()) {
                complaint.raise("the pods' requests are unknown, so the estimate stays at 1; let the agent list pods");
            } else {
                complaint.settle("the pods can be measured again");
            }
            if let (Some(seen), Some(node)) = (&kubelet_seen, *node.borrow()) {
                let (ratios, summary) = self.sample([&before.0, &after.0], after.1 - before.1, seen, node, &options);
                if outlet.offer(ratios, &summary) {
                    self.checkpoint.save(&self.history);
                }
            }
            before = after;
        }
    }

    /// On a thread of its own, since a kernel can take long over `memory.stat`.
    async fn read(&self) -> (Reading, Instant) {
        let (mount, proc, at) = (self.cgroup_mount.clone(), self.proc.clone(), Instant::now());
        (tokio::task::spawn_blocking(move || cgroups::read(&mount, &proc)).await.unwrap_or_default(), at)
    }

    fn sample(
        &mut self,
        [before, after]: [&Reading; 2],
        elapsed: Duration,
        seen: &Observation,
        node: NodeFacts,
        options: &EstimatorOptions,
    ) -> (PerResource<Hundredths>, Summary) {
        let (usage, tick) = (meter::usage(before, after, elapsed), Tick::new(elapsed, options.warm_up));
        let used = PerResource::from_fn(|resource| usage.values().filter_map(|pod| pod[resource]).sum());
        let earlier_kills = std::mem::replace(&mut self.history.oom_kills, after.oom_kills);
        let signs = meter::pressure(earlier_kills, after, node.has_memory_pressure, options);
        self.history.record(seen, usage, tick);
        self.history.sampled_at = now();
        let signs = self.history.note_pressure(signs, options.warm_up.min(DEFAULT_WARM_UP));
        let pinned = PerResource { cpu: pinned_cpus(seen) as f64, memory: 0.0 };
        let mut ratios = PerResource::from_fn(|_| Hundredths::ONE);
        let figures = PerResource::from_fn(|resource| {
            let stopped_by = signs[resource];
            let allocatable = (node.physical[resource].approximate() - pinned[resource]).max(0.0);
            let pool = Pool { resource, allocatable, is_under_pressure: stopped_by.is_some(), is_blind: node.is_stale };
            let pods = History::shared_pods(&self.history.pods, resource);
            let estimate = self.history.node[resource].step(options.method(resource).0, pool, pods, tick);
            ratios[resource] = estimate.ratio;
            let [used, peak] = [used[resource], estimate.peak].map(|amount| rounded(resource, amount));
            Figures { used, peak, unmeasured: estimate.unmeasured, stopped_by }
        });
        (ratios, Summary::new(options.method(Resource::Cpu).1, figures))
    }
}

impl Drop for Estimation {
    fn drop(&mut self) {
        if !self.history.pods.is_empty() {
            self.checkpoint.save(&self.history);
        }
    }
}

/// To a millicore or a mebibyte.
fn rounded(resource: Resource, amount: f64) -> Quantity {
    match resource {
        Resource::Cpu => Quantity::from_millis((amount * 1000.0).round() as i64),
        Resource::Memory => Quantity::from_bytes(amount as u64 >> 20 << 20),
    }
}
