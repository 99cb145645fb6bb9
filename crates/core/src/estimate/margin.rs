//! How careful a pool is, by its own record of overloads.

use std::num::NonZeroUsize;

use serde::{Deserialize, Serialize};

use super::weights::weights;
use crate::Resource;

const GREATEST: f64 = 4.0;
/// One bad hour raises the margin by a factor of e to this power at most.
const LARGEST_STEP: f64 = 0.5;
/// A pool learns as slowly as if it had this many nodes at least, since one node's luck says little.
const FEWEST_NODES: f64 = 4.0;

/// A factor on what is predicted above the workloads' means. This is part of a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "f64")]
pub struct Margin(f64);

/// What one hour has shown of a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Trial {
    pub nodes: usize,
    /// The hours that its nodes were about as full as the estimator allows. An idle node proves nothing.
    pub full_hours: f64,
    /// The hours that its overcommitted nodes were overloaded, in steps of five minutes.
    pub overloaded_hours: f64,
}

/// How much is kept in reserve on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Caution {
    pub margin: Margin,
    /// Whether relief could take a wrong prediction back. If not, the reserve is the careful one.
    pub has_relief: bool,
    /// How many nodes the pool has, if that is known.
    pub nodes: Option<NonZeroUsize>,
}

impl Margin {
    pub fn value(self) -> f64 {
        self.0
    }

    #[must_use]
    pub fn after(self, resource: Resource, trial: Trial) -> Self {
        let weights = weights(resource);
        let excess = trial.overloaded_hours / weights.tolerated - trial.full_hours;
        let step = excess / (trial.nodes as f64).max(FEWEST_NODES) / (24.0 * weights.learning_days);
        Self((self.0 * step.min(LARGEST_STEP).exp()).clamp(weights.least_margin, GREATEST))
    }
}

impl std::iter::Sum for Trial {
    fn sum<I: Iterator<Item = Self>>(trials: I) -> Self {
        trials.fold(Self::default(), |sum, trial| Self {
            nodes: sum.nodes + trial.nodes,
            full_hours: sum.full_hours + trial.full_hours,
            overloaded_hours: sum.overloaded_hours + trial.overloaded_hours,
        })
    }
}

impl Default for Margin {
    fn default() -> Self {
        Self(1.0)
    }
}

impl From<f64> for Margin {
    fn from(factor: f64) -> Self {
        if (0.0..=GREATEST).contains(&factor) { Self(factor) } else { Self(GREATEST) }
    }
}

impl Caution {
    /// Those on the workloads' highs, and on the reserve. Memory that was used once may be needed again, so its highs
    /// never shrink.
    pub(super) fn factors(self, resource: Resource) -> (f64, f64) {
        let weights = weights(resource);
        let margin = self.margin.0.max(if self.has_relief { weights.least_margin } else { 1.0 });
        let on_reserve = if self.has_relief { margin } else { margin.max(weights.careful) };
        let for_size = self.nodes.map_or(1.0, |nodes| 1.0 + weights.small_pool / (nodes.get() as f64).powi(2));
        (if resource == Resource::Cpu { margin } else { 1.0 }, on_reserve * for_size)
    }
}
