//! The machine's zones and what pods hold in them, from sysfs, the kubelet's socket and its checkpoints.
//!
//! A scan feeds two samples. The allocations need the kubelet to answer. What its managers pin is known from the
//! checkpoints even when it does not.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use plimsoll_core::overcommit::UnmirroredPods;
use plimsoll_core::topology::{Checkpoints, Cores, NodePods, Observation, Pinning};
use plimsoll_kube::Backoff;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::pods::Lookup;
use super::{Feed, Rescan, Role, Sample, Sensor, SensorError, SensorSetup, until_first_sample};
use crate::host::cgroups;
use crate::kubelet::{KubeletChanges, ResourcesError};

/// The kubelet writes several checkpoints for one pod, and one scan should see them all.
const MERGE_BURSTS: Duration = Duration::from_millis(10);
/// Two calls a scan then take at most two fifths of the kubelet's rate limit, which all its clients share.
const BETWEEN_SCANS: Duration = Duration::from_millis(50);
/// The kubelet can act on a pod later than this agent hears of it, and gives no sign when it has. In milliseconds.
const FOLLOW_UPS: [u64; 6] = [100, 200, 500, 1000, 2000, 5000];
const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
/// With no watch of the pods, only the kubelet's list shows that they come and go.
const POLL_WITHOUT_WATCH: Duration = Duration::from_secs(1);
/// A kubelet that has started answers before it has its pods back, which would show every zone as free. It gets this
/// long for that from when the API server can be reached, which covers its own longest backoff.
const KUBELET_START_UP: Duration = Duration::from_secs(90);

/// What the kubelet's resource managers do on this node.
#[derive(Debug, PartialEq)]
pub(crate) struct Managers {
    pub(crate) pinning: Pinning,
    /// The pods' cgroup has memory that the kernel may not reclaim.
    pub(crate) protects_memory: bool,
    /// As of the last scan that had both lists of pods.
    pub(crate) unmirrored: Option<UnmirroredPods>,
    /// When its socket was made.
    pub(crate) kubelet_started: Option<SystemTime>,
}

/// Reads the allocations and the managers after each change.
pub(super) struct Scanner<'a> {
    setup: &'a SensorSetup,
    pods: Feed<NodePods>,
    /// In use while the role forbids watching pods.
    lookup: Option<Lookup>,
    kubelet_changes: Option<KubeletChanges>,
    /// Until when to wait for the kubelet to list every running pod. `None` once it has.
    start_up_ends: Option<Instant>,
    allocations: Sensor<Observation>,
    managers: Sensor<Managers>,
}

/// A scan that reached the kubelet.
struct Scan {
    observation: Observation,
    /// Why its pods are stale or missing.
    pods_error: Option<SensorError>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(
        setup: &'a SensorSetup,
        pods: Feed<NodePods>,
        allocations: Sensor<Observation>,
        managers: Sensor<Managers>,
    ) -> Self {
        let warn = |error: &_| {
            tracing::warn!("cannot watch the kubelet's files: {error}; raise fs.inotify.max_user_instances")
        };
        let watch = || KubeletChanges::watch(&setup.host).inspect_err(warn).ok();
        let kubelet_changes = setup.watch_checkpoints.then(watch).flatten();
        Self { setup, pods, lookup: None, kubelet_changes, start_up_ends: None, allocations, managers }
    }

    /// Scans now and after every change, for ever.
    pub(super) async fn run(mut self, mut rescan: Rescan) {
        let mut backoff = RETRY;
        let mut follow_ups = FOLLOW_UPS.iter();
        until_first_sample(&mut self.pods).await;
        loop {
            let started = Instant::now();
            let pause = match self.scan().await {
                Ok(scan) => {
                    backoff.reset();
                    let follow_up = if scan.observation.is_consistent() { None } else { follow_ups.next() };
                    self.publish(scan);
                    let poll = self.lookup.as_ref().map(|_| POLL_WITHOUT_WATCH);
                    follow_up.map(|&millis| Duration::from_millis(millis)).into_iter().chain(poll).min()
                }
                Err(error) => {
                    let passes_by_itself = matches!(
                        error,
                        SensorError::KubeletStarting | SensorError::Resources(ResourcesError::RateLimited)
                    );
                    if !passes_by_itself || backoff.is_at_its_limit() {
                        self.allocations.fail(error);
                    }
                    Some(backoff.next_delay())
                }
            };
            tokio::select! {
                () = self.changed() => follow_ups = FOLLOW_UPS.iter(),
                () = sleep_until(Instant::now() + pause.unwrap_or_default()), if pause.is_some() => {}
                () = rescan.due() => {}
            }
            self.let_the_burst_pass(started).await;
        }
    }

    /// Swallows the changes that follow one closely, since the next scan will see them all.
    async fn let_the_burst_pass(&mut self, last_scan: Instant) {
        let not_before = (Instant::now() + MERGE_BURSTS).max(last_scan + BETWEEN_SCANS);
        while Instant::now() < not_before && timeout_at(not_before, self.changed()).await.is_ok() {}
    }

    async fn scan(&mut self) -> Result<Scan, SensorError> {
        // Taken before the kubelet's list, so that a pod that it calls Running has all its resources there.
        let pods = self.pods.borrow_and_update().clone();
        let host = &self.setup.host;
        let asked = self.ask_the_kubelet(&pods).await;
        let kubelet_started = std::fs::metadata(&host.pod_resources_socket).and_then(|socket| socket.modified()).ok();
        if self.managers.last().is_none_or(|last| last.kubelet_started != kubelet_started) {
            self.start_up_ends = Some(Instant::now() + KUBELET_START_UP);
        }
        let checkpoints = host.read_checkpoints();
        let scan = asked.and_then(|scan| self.completed(scan, &checkpoints));
        let observation = scan.as_ref().ok().map(|scan| &scan.observation);
        let known_pods = observation.map_or(pods.value.as_deref(), |observation| observation.pods.as_ref());
        let complete = scan.as_ref().ok().filter(|scan| scan.pods_error.is_none());
        let unmirrored =
            complete.and_then(|it| it.observation.unmirrored_pods(&self.setup.node, || host.read_granted()));
        self.managers.publish_change(Managers {
            unmirrored: unmirrored.or_else(|| self.managers.last()?.unmirrored),
            pinning: Pinning::of(&checkpoints, observation, known_pods),
            protects_memory: cgroups::protects_memory(&host.cgroups),
            kubelet_started,
        });
        scan
    }

    async fn ask_the_kubelet(&mut self, watched: &Sample<NodePods>) -> Result<Scan, SensorError> {
        let machine = self.setup.host.read_machine()?;
        let (allocatable, listed) = self.setup.host.read_allocations().await?;
        let last_watched = watched.value.as_deref().cloned();
        let mut observation = Observation { machine, allocatable, listed, pods: last_watched, kubelet: None };
        let Some(cluster) = &self.setup.cluster else { return Ok(Scan { observation, pods_error: None }) };
        let pods_error = match watched.error.as_deref() {
            Some(SensorError::Api(error)) if error.is_forbidden() && self.setup.role == Role::Nfd => {
                let lookup = self.lookup.get_or_insert_with(|| {
                    tracing::warn!(
                        "this role may not list and watch pods, so a pod's end shows late, and a pod that finishes \
                         unseen is missing from the fingerprint; grant list and watch on pods"
                    );
                    Lookup::seeded(observation.pods.take().unwrap_or_default())
                });
                observation.pods = lookup.refresh(&cluster.client, &observation.listed).await?;
                None
            }
            Some(SensorError::Api(error)) => Some(error.clone().into()),
            _ => {
                self.lookup = None;
                watched.value.is_none().then_some(SensorError::PodsNotListed)
            }
        };
        Ok(Scan { observation, pods_error })
    }

    /// Adds what only the checkpoints have, unless the kubelet is still starting.
    fn completed(&mut self, mut scan: Scan, checkpoints: &Checkpoints) -> Result<Scan, SensorError> {
        if let Some(ends) = &mut self.start_up_ends {
            let observation = &scan.observation;
            let is_starting = observation.misses_a_running_pod() || checkpoints.contradict(&observation.allocatable);
            if scan.pods_error.is_some() {
                *ends = Instant::now() + KUBELET_START_UP;
            } else if !is_starting || *ends <= Instant::now() {
                self.start_up_ends = None;
            }
            if is_starting && self.start_up_ends.is_some() {
                return Err(SensorError::KubeletStarting);
            }
        }
        checkpoints.complete(&mut scan.observation);
        if self.setup.role == Role::Plimsoll {
            let pins_cpus = checkpoints.pins_cpus == Some(true);
            let cores = if pins_cpus { self.setup.host.read_cores(&scan.observation.machine) } else { Cores::new() };
            scan.observation.kubelet = scan.observation.kubelet_state(checkpoints, &cores);
        }
        Ok(scan)
    }

    fn publish(&mut self, Scan { observation, pods_error }: Scan) {
        let last: Option<Arc<Observation>> = self.allocations.last();
        let is_new = |warning: &&String| last.as_ref().is_none_or(|last| !last.machine.warnings.contains(warning));
        for warning in observation.machine.warnings.iter().filter(is_new) {
            tracing::warn!("{warning}");
        }
        match pods_error {
            // The pods' own sensor logs it.
            Some(error) => self.allocations.send(Some(observation), Some(error)),
            None => self.allocations.publish(observation),
        }
    }

    async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.pods.changed() => {}
            Some(()) = async { self.kubelet_changes.as_mut()?.next().await; Some(()) } => {
                if let Some(lookup) = &mut self.lookup {
                    lookup.invalidate_finished_pods();
                }
            }
            else => std::future::pending().await,
        }
    }
}
