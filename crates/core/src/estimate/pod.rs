use serde::{Deserialize, Serialize};

use super::weights::weights;
use super::{DAY, Tick, are_amounts};
use crate::Resource;

/// A pod's mean covers its whole life up to this age, and about the last such stretch after that.
const MEAN_WINDOW: f64 = 7.0 * DAY;

/// One resource of one pod. Its history is three numbers, however long it runs. This is part of a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodHistory {
    pub request: f64,
    /// `None` if the last sample is missing.
    #[serde(skip)]
    pub(super) usage: Option<f64>,
    /// The load that has lasted.
    #[serde(skip)]
    pub(super) settled: f64,
    /// For how many seconds it has run with no sample.
    #[serde(skip)]
    pub(super) unseen: f64,
    pub(super) mean: f64,
    pub(super) peak: f64,
    /// The seconds that its samples cover.
    pub(super) observed: f64,
}

impl PodHistory {
    pub fn new(request: f64) -> Self {
        Self { request, ..Self::default() }
    }

    #[inline]
    pub fn record(&mut self, resource: Resource, usage: Option<f64>, tick: Tick) {
        self.usage = usage.filter(|&usage| are_amounts(&[usage]) && tick.seconds > 0.0);
        let Some(usage) = self.usage else {
            self.unseen += tick.seconds;
            return;
        };
        self.unseen = 0.0;
        self.observed += tick.seconds;
        self.mean += (usage - self.mean) * (tick.seconds / self.observed.min(MEAN_WINDOW)).min(1.0);
        let settling = weights(resource).settling.as_secs() as f64;
        self.settled += (usage - self.settled) * if tick.span() < settling { tick.span() / settling } else { 1.0 };
        self.peak = self.settled.max(self.mean + (self.peak - self.mean).max(0.0) * tick.fade);
    }

    /// For a pod that has not started its work: low usage says nothing of it, and high usage is real.
    pub fn record_prelude(&mut self, usage: Option<f64>) {
        self.usage = None;
        self.peak = usage.filter(|&usage| are_amounts(&[usage])).map_or(self.peak, |usage| usage.max(self.peak));
    }

    /// A pod whose CPUs are all pinned has no part in the shared pool.
    pub fn takes_part(&self) -> bool {
        self.request > 0.0 || self.peak > 0.0 || self.usage > Some(0.0)
    }

    pub fn is_sound(&self) -> bool {
        are_amounts(&[self.request, self.mean, self.peak, self.observed])
    }

    /// Whether it lacks a sample that it should have. A pod that has only just come needs none yet.
    #[inline]
    pub(super) fn is_lost(&self, tick: Tick) -> bool {
        self.usage.is_none() && (self.observed > 0.0 || self.unseen > tick.warm_up)
    }
}
