//! How far a node can be overcommitted, judged from what the workloads on it use.
//!
//! ```text
//! samples ─▶ PodHistory ─┬──────────────────────────▶ predict ─▶ Governor ─▶ ratio
//!                        └─▶ Hours ─▶ Profile, Margin ──▲
//! ```
//!
//! The agent, the controller and the replay all run this. The agent knows only its own pods. The controller and the replay
//! also have each workload's [`Profile`], and each pool's [`Margin`].
//!
//! Amounts are floats in cores and bytes. They only ever lead to a [`Hundredths`], which is exact.

mod governor;
mod hours;
mod margin;
mod pod;
mod pod_report;
mod prediction;
mod pressure;
mod profile;
mod shard;
mod summary;
mod target_load;
#[cfg(test)]
mod tests;
mod weights;
#[cfg(test)]
mod workload_tests;

use std::time::Duration;

use governor::Governor;
pub use governor::{Climb, Hundredths, MAX_RATIO, Rung};
pub use hours::{Hour, HourReport, HourUsage, Hours, Tally};
pub use margin::{Caution, Margin, Trial};
pub use pod::PodHistory;
pub use pod_report::PodReport;
pub use prediction::{Outlook, Prediction, Replicas, predict};
pub use pressure::{OomCounters, OomKill, OomWatch, PressureLimits, Signs};
pub use profile::Profile;
use serde::{Deserialize, Serialize};
pub use shard::{Lesson, PoolRecord, Shard, Testimony, WorkloadProfile};
pub use summary::{Figures, Pressure, Summary};
pub use target_load::TargetLoad;

use crate::{Pace, Resource};

/// A past peak fades with this half-life.
const HALF_LIFE: f64 = 28.0 * DAY;
const DAY: f64 = 24.0 * HOUR;
const HOUR: f64 = 3600.0;

/// How an estimate is made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Peak,
    TargetLoad(TargetLoad),
}

/// The time since the last sample.
#[derive(Clone, Copy, Debug)]
pub struct Tick {
    seconds: f64,
    warm_up: f64,
    pace: f64,
    /// The share of a past peak that is left afterwards.
    fade: f64,
}

impl Tick {
    pub fn new(elapsed: Duration, warm_up: Duration) -> Self {
        let seconds = elapsed.as_secs_f64();
        let pace = Pace::of(warm_up).factor();
        Self { seconds, warm_up: warm_up.as_secs_f64(), pace, fade: 0.5f64.powf(seconds * pace / HALF_LIFE) }
    }

    /// Its length at its pace.
    #[inline]
    fn span(self) -> f64 {
        self.seconds * self.pace
    }
}

/// One resource of a node's shared pool.
#[derive(Clone, Copy, Debug)]
pub struct SharedPool {
    pub resource: Resource,
    /// The physical amount.
    pub allocatable: f64,
    pub is_under_pressure: bool,
    /// A sign of pressure could go unseen, so the ratio must not rise.
    pub is_blind: bool,
}

impl SharedPool {
    /// What the ratio falls to if it is higher, and does not rise above.
    fn cap(self, prediction: &Prediction) -> Option<f64> {
        let full_at = self.is_under_pressure.then_some(prediction.requested / self.allocatable);
        full_at.or(self.is_blind.then_some(f64::INFINITY))
    }
}

/// What is remembered of one resource of a node, beside its pods. This is part of a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimator {
    governor: Governor,
}

impl Estimator {
    /// The ratio that the node can bear. Call it once for each sample.
    pub fn step(&mut self, method: Method, pool: SharedPool, prediction: &Prediction, tick: Tick) -> Hundredths {
        let wanted = match method {
            Method::Peak => prediction.ratio(pool),
            Method::TargetLoad(loads) => loads.ratio(pool.allocatable, prediction.requested, prediction.used),
        };
        self.governor.follow(wanted, pool.cap(prediction), tick)
    }

    /// Whether stored values can have come from this code.
    pub fn is_sound(&self) -> bool {
        self.governor.is_sound()
    }
}

#[inline]
fn are_amounts(values: &[f64]) -> bool {
    values.iter().all(|value| (0.0..1e30).contains(value))
}
