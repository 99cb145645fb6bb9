//! Keeps this node's NodeResourceTopology current.

mod metrics;
mod object;
mod owner;
mod scanner;
mod taint;
mod writer;

use std::time::Duration;

use metrics::Metrics;
pub use object::{read_policy, read_zones, to_object};
pub use owner::Owner;
use plimsoll_core::topology::{Observation, Settings, Topology};
use plimsoll_kube::{Backoff, Check, Complaint, Connection, Health};
pub use scanner::ScanError;
use scanner::Scanner;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};
use writer::Writer;

use crate::kubelet::StateFiles;
use crate::pods::Pods;
use crate::{Host, KubeletAccess, config};

/// The kubelet writes several checkpoints for one pod, and one scan should see them all.
const MERGE_BURSTS: Duration = Duration::from_millis(10);
/// Two calls a scan then take at most two fifths of the kubelet's rate limit, which all its clients share.
const BETWEEN_SCANS: Duration = Duration::from_millis(50);
/// The kubelet can act on a pod later than this agent hears of it, and gives no sign when it has.
const FOLLOW_UPS: [Duration; 6] = [ms(100), ms(200), ms(500), ms(1000), ms(2000), ms(5000)];
const ONE_SHOT_ATTEMPTS: usize = 6;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub struct Setup {
    pub node: String,
    pub host: Host,
    pub kubelet: KubeletAccess,
    pub watch_state_files: bool,
    pub interval: Option<Duration>,
    pub settings: Settings,
    pub destination: Destination,
}

pub enum Destination {
    Cluster {
        connection: Connection,
        owner: Owner,
        startup_taint: Option<String>,
    },
    /// Nothing is written. Pods are read if there is a cluster.
    Nowhere(Option<Connection>),
}

pub struct Publisher {
    scanner: Scanner,
    writer: Option<Writer>,
    state_files: Option<StateFiles>,
    interval: Option<Duration>,
    live: Option<watch::Receiver<config::Settings>>,
    last: Option<Topology>,
    ready: Check,
    metrics: Metrics,
}

impl Publisher {
    pub fn new(setup: Setup, health: &Health) -> Self {
        let warn = |error: &_| {
            tracing::warn!("cannot watch the kubelet's files: {error}; raise fs.inotify.max_user_instances")
        };
        let state_files =
            setup.watch_state_files.then(|| StateFiles::watch(&setup.host).inspect_err(warn).ok()).flatten();
        let (connection, writer) = match setup.destination {
            Destination::Cluster { connection, owner, startup_taint } => {
                let writer = Writer::new(connection.client.clone(), &setup.node, owner, startup_taint);
                (Some(connection), Some(writer))
            }
            Destination::Nowhere(connection) => (connection, None),
        };
        Self {
            scanner: Scanner::new(setup.node, setup.host, setup.kubelet, setup.settings, connection),
            interval: setup.interval,
            live: None,
            last: None,
            ready: health.readiness("topology"),
            metrics: Metrics::new(health),
            writer,
            state_files,
        }
    }

    /// What each scan saw, or `None` while the kubelet cannot be read.
    pub(crate) fn observations(&self) -> watch::Receiver<Option<Observation>> {
        self.scanner.observations.subscribe()
    }

    /// Takes the exclusions and the interval from `live` from now on.
    pub(crate) fn follow(&mut self, live: watch::Receiver<config::Settings>) {
        self.live = Some(live);
    }

    /// Publishes once, with a few tries.
    pub async fn run_once(&mut self) -> Result<Topology, ScanError> {
        let mut backoff = Backoff::default();
        for _ in 1..ONE_SHOT_ATTEMPTS {
            match self.publish().await {
                Ok((topology, _)) => return Ok(topology),
                Err(error) => tracing::debug!("trying again: {error}"),
            }
            self.absorb_changes_until(Instant::now() + backoff.next_delay()).await;
        }
        Ok(self.publish().await?.0)
    }

    /// Publishes now and after every change, for ever, and shows each attempt to `observe`.
    pub async fn run(&mut self, mut observe: impl FnMut(Result<&Topology, &ScanError>)) {
        let (mut backoff, mut complaint) = (Backoff::new(ms(100), ms(5000)), Complaint::default());
        let (mut follow_ups, mut next_round) = (FOLLOW_UPS.iter(), self.next_round());
        loop {
            if let Some(live) = self.live.as_mut().map(|live| live.borrow_and_update().clone()) {
                self.scanner.settings.excluded_resources = live.excluded_resources;
                if self.interval.replace(live.rescan_interval) != Some(live.rescan_interval) {
                    next_round = self.next_round();
                }
            }
            let started = Instant::now();
            let result = self.publish().await;
            observe(result.as_ref().map(|(topology, _)| topology));
            self.metrics.count_scan(result.is_ok());
            let again = match result {
                Ok((_, settled)) => {
                    self.ready.pass();
                    complaint.settle("the topology is current again");
                    backoff.reset();
                    let follow_up = if settled { None } else { follow_ups.next() };
                    follow_up.map(|&pause| Instant::now() + pause).into_iter().chain(self.scanner.recheck_at()).min()
                }
                Err(error) => {
                    if !error.passes_by_itself() || backoff.is_at_its_limit() {
                        self.ready.fail(&error);
                        complaint.raise(error);
                    }
                    Some(Instant::now() + backoff.next_delay())
                }
            };
            let wake_at = again.into_iter().chain(next_round).min();
            tokio::select! {
                () = self.changed() => follow_ups = FOLLOW_UPS.iter(),
                Some(()) = async { sleep_until(wake_at?).await; Some(()) } => {}
            }
            self.absorb_changes_until((Instant::now() + MERGE_BURSTS).max(started + BETWEEN_SCANS)).await;
            if next_round.is_some_and(|at| at <= Instant::now()) {
                next_round = self.next_round();
                self.scanner.doubt_policy();
                self.writer.iter_mut().for_each(|writer| writer.object.doubt_unless_watching());
            }
        }
    }

    /// Also returns whether the kubelet and the API server agree on the pods.
    async fn publish(&mut self) -> Result<(Topology, bool), ScanError> {
        let (topology, settled) = self.scanner.scan().await?;
        if self.last.as_ref() != Some(&topology) {
            self.describe_news(&topology);
            self.metrics.show(&topology);
            self.last = Some(topology.clone());
        }
        if let Some(writer) = &mut self.writer
            && writer.publish(&topology).await?
        {
            self.metrics.writes.inc();
        }
        Ok((topology, settled))
    }

    fn describe_news(&self, topology: &Topology) {
        let is_new = |warning: &&_| self.last.as_ref().is_none_or(|last| !last.warnings.contains(warning));
        topology.warnings.iter().filter(is_new).for_each(|warning| tracing::warn!("{warning}"));
        tracing::debug!(
            "the fingerprint covers [{}]",
            topology.hashed_pods.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")
        );
    }

    async fn changed(&mut self) {
        tokio::select! {
            Some(()) = async { self.scanner.pods.as_mut()?.changed().await; Some(()) } => {}
            Some(()) = async { self.state_files.as_mut()?.changed().await; Some(()) } => {
                self.scanner.pods.iter_mut().for_each(Pods::note_checkpoint);
            }
            Some(()) = async { self.writer.as_mut()?.object.edited().await; Some(()) } => {}
            Some(()) = async { self.live.as_mut()?.changed().await.ok() } => {}
            else => std::future::pending().await,
        }
    }

    async fn absorb_changes_until(&mut self, deadline: Instant) {
        while Instant::now() < deadline && timeout_at(deadline, self.changed()).await.is_ok() {}
    }

    fn next_round(&self) -> Option<Instant> {
        Instant::now().checked_add(self.interval?)
    }
}
