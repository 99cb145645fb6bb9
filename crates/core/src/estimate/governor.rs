//! Lets the ratio fall at once, rise slowly, and rest.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{DEFAULT_WARM_UP, Tick};

pub const MAX_RATIO: f64 = 10.0;
const RISE_PER_WARM_UP: f64 = 0.2;
/// The ratio stays while what is allowed lies within this much above it.
const DEAD_BAND: f64 = 0.05;
/// A new ratio is set this far below what is allowed, so that noise does not move it again.
const CUSHION: f64 = 0.02;

/// A ratio with two decimals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Hundredths(u16);

impl Hundredths {
    pub const ONE: Self = Self(100);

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
            self.ratio = Hundredths(((self.allowed - CUSHION).clamp(1.0, MAX_RATIO) * 100.0) as u16);
        }
        self.ratio
    }

    pub(super) fn is_sound(&self) -> bool {
        (1.0..=self.allowed).contains(&self.ratio.value()) && self.allowed <= MAX_RATIO + DEAD_BAND
    }
}
