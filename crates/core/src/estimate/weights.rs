//! The constants of the estimator. `docs/estimator.md` has the method, and how they were chosen.

use std::time::Duration;

use crate::Resource;

/// For one resource.
#[derive(Clone, Copy)]
pub(super) struct Weights {
    /// How long a load must last to count as a pod's peak. CPU that is short for a moment only delays.
    pub(super) settling: Duration,
    /// An hour's high lies this far from its mean towards its highest sample.
    pub(super) spikes: f32,
    /// The same for a pod that has only its own mean and peak to go by.
    pub(super) lone_spikes: f64,
    /// The share of the workloads' highs above their means that is expected at once.
    pub(super) highs: f64,
    /// The reserve for a workload: on its peak above its mean, on its mean, and on its surprise.
    pub(super) burst: f64,
    pub(super) mean: f64,
    pub(super) surprise: f64,
    /// The share of all surprises that is expected at once, since workloads do not wake independently.
    pub(super) common_surprise: f64,
    /// A workload whose mean is this share of its request has half the surprise of an idle one.
    pub(super) steady_load: f64,
    /// A new workload has this much more surprise, half of which is gone after `youth_hours`.
    pub(super) youth: f64,
    pub(super) youth_hours: f64,
    /// However alike and young its pods are, no more of what they have never used is kept for them.
    pub(super) most_surprise: f64,
    /// On the latest sample.
    pub(super) usage: f64,
    /// On the reserve, where relief cannot act.
    pub(super) careful: f64,
    /// There the reserve is also for this much of a workload's peak above its highs, since nothing ends a spike that lasts.
    pub(super) lasting_spikes: f64,
    /// The share of a full node's time for which it may be overloaded. Above that the pool's margin grows.
    pub(super) tolerated: f64,
    /// With no overload, the margin falls to about a third in this many days.
    pub(super) learning_days: f64,
    pub(super) least_margin: f64,
    /// A pool of one node keeps this much more in reserve, and one of two a quarter of that. It has seen less of its workloads.
    pub(super) small_pool: f64,
}

const CPU: Weights = Weights {
    settling: Duration::from_secs(300),
    spikes: 0.4,
    lone_spikes: 0.3,
    highs: 0.82,
    burst: 0.11,
    mean: 0.0,
    surprise: 0.18,
    common_surprise: 0.009,
    steady_load: 0.11,
    youth: 5.5,
    youth_hours: 12.0,
    most_surprise: 0.45,
    usage: 1.15,
    careful: 2.6,
    lasting_spikes: 1.0,
    tolerated: 0.0005,
    learning_days: 14.0,
    least_margin: 0.3,
    small_pool: 0.0,
};
const MEMORY: Weights = Weights {
    settling: Duration::ZERO,
    spikes: 1.0,
    lone_spikes: 0.7,
    highs: 0.7,
    burst: 0.3,
    mean: 0.09,
    surprise: 0.11,
    common_surprise: 0.022,
    steady_load: 0.32,
    youth: 2.0,
    youth_hours: 20.0,
    most_surprise: 0.45,
    usage: 1.06,
    careful: 1.4,
    lasting_spikes: 0.0,
    tolerated: 0.0001,
    learning_days: 10.0,
    least_margin: 0.1,
    small_pool: 1.4,
};

#[inline]
pub(super) fn weights(resource: Resource) -> &'static Weights {
    match resource {
        Resource::Cpu => &CPU,
        Resource::Memory => &MEMORY,
    }
}
