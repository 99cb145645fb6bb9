//! What the pods use, and the kernel's signs of shortage, from two readings of the cgroups.

#[cfg(test)]
mod real_kernel;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use plimsoll_core::estimate::OomCounters;
use plimsoll_core::relief::Load;
use plimsoll_core::topology::PinnedCpus;
use plimsoll_core::{PerResource, Quantity};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::{Sensor, SensorError};
use crate::config::{Settings, rest};
use crate::host::Host;
use crate::host::cgroups::{self, PodOomEvents, Reading};

/// A rate is taken over this time at least.
const SHORTEST_SAMPLE: Duration = Duration::from_secs(1);

/// Cores and bytes, by the UID that the kubelet knows. `None` is what could not be read.
pub(crate) type PodUsage = BTreeMap<String, PerResource<Option<f64>>>;

/// One sample of what the pods and the machine use.
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    /// Since the sample before.
    pub(crate) elapsed: Duration,
    pub(crate) pods: PodUsage,
    /// How many of their bytes are swapped out.
    pub(crate) swapped: f64,
    /// The cores that the whole machine keeps busy.
    pub(crate) machine_cores: Option<f64>,
    /// The share of the whole machine's memory that is in use.
    pub(crate) machine_memory_share: Option<f64>,
    pub(crate) stalls: PerResource<Option<f64>>,
    pub(crate) oom: OomCounters,
    /// The processes killed since the sample before in pods that also ran out at a limit of their own.
    pub(crate) kills_at_own_limits: u64,
}

pub(super) async fn measure(
    host: &Host,
    settings: Option<watch::Receiver<Settings>>,
    resample: &Notify,
    mut sensor: Sensor<Usage>,
) {
    let Some(mut settings) = settings else { return };
    let mut meter = Meter::start(host.cgroups.clone(), host.proc.clone()).await;
    loop {
        sleep(SHORTEST_SAMPLE).await;
        let usage = meter.sample().await;
        let estimator = settings.borrow_and_update().estimator.clone();
        if meter.last.pods.is_some() {
            sensor.publish(usage);
        } else {
            // With nothing measured, every pod counts at its request.
            let error = SensorError::NoPodCgroups(host.cgroups.clone());
            if estimator.is_on() {
                sensor.warning.warn(&error);
            }
            sensor.send(Some(usage), Some(error));
        }
        tokio::select! {
            () = rest(estimator.interval() - SHORTEST_SAMPLE, &mut settings) => {}
            () = resample.notified() => {}
        }
    }
}

impl Usage {
    /// The cores of the shared pool, and the bytes, that each pod uses. What could not be read counts as nothing.
    pub(crate) fn by_pod(&self, pinned: &PinnedCpus) -> impl Iterator<Item = (&String, PerResource<f64>)> {
        self.pods.iter().map(|(uid, used)| {
            let pinned_cpus = pinned.by_pod.get(uid).map_or(0.0, |&cpus| cpus as f64);
            (
                uid,
                PerResource {
                    cpu: (used.cpu.unwrap_or(0.0) - pinned_cpus).max(0.0),
                    memory: used.memory.unwrap_or(0.0),
                },
            )
        })
    }

    /// By the pods or by the whole machine, whichever is higher: the host's own services can fill it too.
    pub(crate) fn shared_cpus(&self, physical: Quantity, pinned: &PinnedCpus) -> Load {
        let by_pods: f64 = self.pods.values().filter_map(|used| used.cpu).sum();
        let on_pinned_cpus = by_pods - self.by_pod(pinned).map(|(_, used)| used.cpu).sum::<f64>();
        let used = by_pods.max(self.machine_cores.unwrap_or(0.0)) - on_pinned_cpus;
        Load { used, size: physical.approximate() - pinned.total as f64 }
    }

    pub(crate) fn memory_of_pods(&self) -> f64 {
        self.pods.values().filter_map(|used| used.memory).sum()
    }
}

struct Meter {
    mount: PathBuf,
    proc: PathBuf,
    last: Reading,
    read_at: Instant,
    /// By UID. They are many, so they are read only after a kill.
    pod_oom_events: BTreeMap<String, PodOomEvents>,
}

impl Meter {
    async fn start(mount: PathBuf, proc: PathBuf) -> Self {
        let mut meter =
            Self { mount, proc, last: Reading::default(), read_at: Instant::now(), pod_oom_events: BTreeMap::new() };
        meter.sample().await;
        meter
    }

    async fn sample(&mut self) -> Usage {
        let mount = self.mount.clone();
        let proc = self.proc.clone();
        let earlier = self.last.oom;
        let read = move || {
            let reading = cgroups::read(&mount, &proc);
            let pod_oom_events = (reading.oom != earlier).then(|| cgroups::pod_oom_events(&mount));
            (reading, pod_oom_events)
        };
        let now = Instant::now();
        // On a thread of its own, since a kernel can take long over `memory.stat`.
        let (reading, pod_oom_events) = tokio::task::spawn_blocking(read).await.unwrap_or_default();
        let mut usage = between(&self.last, &reading, now - self.read_at);
        if let Some(events) = pod_oom_events {
            for (uid, now) in &events {
                let before = self.pod_oom_events.get(uid).copied().unwrap_or_default();
                if now.limit_hits > before.limit_hits {
                    usage.kills_at_own_limits += now.kills.saturating_sub(before.kills);
                }
            }
            self.pod_oom_events = events;
        }
        self.last = reading;
        self.read_at = now;
        usage
    }
}

fn between(before: &Reading, after: &Reading, elapsed: Duration) -> Usage {
    // A counter that has gone back belongs to a cgroup that was made again, and says nothing this time.
    let cores = |before: Option<Duration>, after: Option<Duration>| {
        Some(after?.checked_sub(before?)?.div_duration_f64(elapsed))
    };
    let pods = after.pods.iter().flatten().map(|(uid, pod)| {
        let earlier = before.pods.as_ref().and_then(|pods| pods.get(uid)?.cpu_time);
        (uid.clone(), PerResource { cpu: cores(earlier, pod.cpu_time), memory: pod.memory.map(|bytes| bytes as f64) })
    });
    Usage {
        elapsed,
        pods: pods.collect(),
        swapped: after.swapped as f64,
        machine_cores: cores(before.machine.cpu_time, after.machine.cpu_time),
        machine_memory_share: after.machine.memory_share,
        stalls: after.stalls,
        oom: after.oom,
        kills_at_own_limits: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::cgroups::PodReading;

    #[test]
    fn a_rate_needs_two_readings_of_one_counter() {
        let reading = |seconds: Option<u64>| {
            let pod = PodReading { cpu_time: seconds.map(Duration::from_secs), memory: Some(1) };
            Reading { pods: Some([("a".into(), pod)].into()), ..Reading::default() }
        };
        for (before, after, want) in
            [(Some(5), Some(25), Some(2.0)), (Some(25), Some(5), None), (None, Some(5), None), (Some(5), None, None)]
        {
            assert_eq!(between(&reading(before), &reading(after), Duration::from_secs(10)).pods["a"].cpu, want);
        }
    }
}
