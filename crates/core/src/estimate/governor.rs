//! Lets the ratio fall at once, rise slowly, and rest.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Prediction, SharedPool, Tick};
use crate::{DEFAULT_WARM_UP, Pace, PerResource, Timestamp};

pub const MAX_RATIO: f64 = 10.0;
const RISE_PER_WARM_UP: f64 = 0.2;
/// The ratio stays while what is allowed lies within this much above it.
const DEAD_BAND: f64 = 0.05;
/// A new ratio is set this far below what is allowed, so that noise does not move it again.
const CUSHION: f64 = 0.02;

/// Where nothing is remembered between steps, the ratio rises by at most what this time allows in one.
const STAIR: Duration = Duration::from_secs(90);
const SHORTEST_STAIR: Duration = Duration::from_secs(1);

/// A ratio with two decimals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hundredths(u16);

impl Hundredths {
    pub const ONE: Self = Self(100);

    /// Rounded down, and kept in range.
    pub fn below(ratio: f64) -> Self {
        Self(((ratio * 100.0 + 1e-6) as u16).clamp(100, (MAX_RATIO * 100.0) as u16))
    }

    pub fn value(self) -> f64 {
        f64::from(self.0) / 100.0
    }
}

impl fmt::Display for Hundredths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0 / 100, self.0 % 100)
    }
}

/// This is part of a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Governor {
    allowed: f64,
    ratio: Hundredths,
}

impl Default for Governor {
    fn default() -> Self {
        Self { allowed: 1.0, ratio: Hundredths::ONE }
    }
}

impl Governor {
    /// With a `cap`, the ratio falls to that if it is higher, and does not rise.
    pub(super) fn follow(&mut self, wanted: f64, cap: Option<f64>, tick: Tick) -> Hundredths {
        let risen = self.allowed + RISE_PER_WARM_UP * tick.span() / DEFAULT_WARM_UP.as_secs_f64();
        let limit = cap.map_or(risen, |cap| cap.min(self.ratio.value()));
        self.allowed = if wanted.is_finite() { wanted.min(limit).clamp(1.0, MAX_RATIO + DEAD_BAND) } else { 1.0 };
        if !(self.ratio.value()..self.ratio.value() + DEAD_BAND).contains(&self.allowed) {
            self.ratio = Hundredths::below(self.allowed - CUSHION);
        }
        self.ratio
    }

    pub(super) fn is_sound(&self) -> bool {
        (1.0..=self.allowed).contains(&self.ratio.value()) && self.allowed <= MAX_RATIO + DEAD_BAND
    }
}

/// The controller's estimate for one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Climb {
    pub rungs: PerResource<Rung>,
    /// When a ratio may rise again.
    pub next_at: Option<Timestamp>,
}

/// A ratio, and since when it has stood. That is all that the controller keeps of a governor, so it changes only when the
/// ratio does. This is part of a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rung {
    pub ratio: Hundredths,
    pub since: Timestamp,
}

impl Rung {
    /// The next one on the way to the ratio that is `wanted`, and when to ask again if that is higher still.
    pub fn follow(
        self,
        wanted: f64,
        pool: SharedPool,
        prediction: &Prediction,
        warm_up: Duration,
        now: Timestamp,
    ) -> (Self, Option<Timestamp>) {
        let stair = Pace::of(warm_up).quicken(STAIR).max(SHORTEST_STAIR);
        let climbed = if self.since + stair <= now || now + stair < self.since { stair } else { Duration::ZERO };
        let mut governor = Governor { allowed: self.ratio.value() + CUSHION, ratio: self.ratio };
        let cap = pool.cap(prediction);
        let ratio = governor.follow(wanted, cap, Tick::new(climbed, warm_up));
        let next = if ratio == self.ratio { self } else { Self { ratio, since: now } };
        let may_rise = cap.is_none() && wanted.min(MAX_RATIO + DEAD_BAND) >= ratio.value() + DEAD_BAND;
        (next, may_rise.then(|| next.since + stair))
    }
}
