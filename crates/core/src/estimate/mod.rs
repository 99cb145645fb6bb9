//! How far a node can be overcommitted, judged from what its pods use. The agent and the replay both run this.
//!
//! Amounts are floats in any one unit. They only ever lead to a [`Hundredths`], which is exact.

mod governor;
mod peak;
mod pod;
mod pressure;
mod summary;
mod target_load;
#[cfg(test)]
mod tests;

use std::time::Duration;

use governor::Governor;
pub use governor::{Hundredths, MAX_RATIO};
use peak::NodeHistory;
pub use pod::PodHistory;
pub use pressure::{OomCounters, OomKill, OomWatch, PressureLimits, Signs};
use serde::{Deserialize, Serialize};
pub use summary::{Figures, Pressure, Summary};
pub use target_load::TargetLoad;

pub use crate::DEFAULT_WARM_UP;
use crate::{Pace, Resource};

/// A long run of samples fades with this half-life.
const HALF_LIFE: f64 = 28.0 * DAY;
const DAY: f64 = 86_400.0;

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
    /// How much faster than the clock peaks fade and the ratio rises.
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

/// What is remembered of one resource of a node, beside its pods. This is part of a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimator {
    node: NodeHistory,
    governor: Governor,
}

/// The ratio that one resource of a node can bear, with the figures behind it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub ratio: Hundredths,
    /// The most that the present pods are expected to use together.
    pub peak: f64,
    /// How many pods count at their full request.
    pub unmeasured: usize,
}

impl Estimator {
    /// Call it once after each round of [`PodHistory::record`].
    pub fn step<'a>(
        &mut self,
        method: Method,
        pool: SharedPool,
        pods: impl Iterator<Item = &'a PodHistory>,
        tick: Tick,
    ) -> Estimate {
        let sums = peak::Sums::over(pods, pool, tick);
        let size = pool.allocatable;
        self.node.learn(&sums, pool, tick);
        let peak = self.node.predict(&sums, pool);
        let requested = sums.requested();
        let wanted = match method {
            // New pods may request what the present ones are not expected to use.
            Method::Peak => (requested + size - peak) / size,
            Method::TargetLoad(loads) => loads.ratio(size, requested, sums.used()),
        };
        let full_at = pool.is_under_pressure.then_some(requested / size);
        let ratio = self.governor.follow(wanted, full_at.or(pool.is_blind.then_some(f64::INFINITY)), tick);
        Estimate { ratio, peak, unmeasured: sums.unmeasured }
    }

    /// For when the estimate has lapsed: the ratio has to rise from 1 again.
    pub fn start_over(&mut self) {
        self.governor = Governor::default();
    }

    /// Whether stored values can have come from this code.
    pub fn is_sound(&self) -> bool {
        self.node.is_sound() && self.governor.is_sound()
    }
}

fn are_amounts(values: &[f64]) -> bool {
    values.iter().all(|value| (0.0..1e30).contains(value))
}
