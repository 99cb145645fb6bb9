//! Predicts the most that a node's pods will use together. `docs/estimator.md` describes the four predictions.
//!
//! - A pod's *burst* is its peak less its mean.
//! - Its *surprise* is the part of its never used request that it is assumed to use one day.
//! - Its *slack* is all that it could use beyond its mean: its burst, and the rest of its request.
//! - A node's *surge* is the share of their slack that its pods use at one moment.

use serde::{Deserialize, Serialize};

use super::{DAY, PodHistory, SharedPool, Tick, are_amounts};
use crate::Resource;

/// The margins of the predictions, for one resource.
struct Weights {
    /// On the pods' known bursts, taken as independent and as simultaneous.
    pooled_bursts: f64,
    summed_bursts: f64,
    /// The share of its never used request that is kept for a pod: a base, and more for its share of the node.
    surprise: f64,
    surprise_by_size: f64,
    /// A pod whose mean is this share of its request has half the surprise of an idle one.
    steady_load: f64,
    /// On the largest share of their slack that the node's pods have taken up at once.
    surge: f64,
    /// What stands in for that share on a node with no history.
    assumed_surge: f64,
    /// On the highest load that the node has had.
    record_load: f64,
    /// On the latest sample.
    usage: f64,
    /// How long a load must last to enter the node's history. CPU that is short for a moment only delays.
    settling_seconds: f64,
}

const CPU: Weights = Weights {
    pooled_bursts: 1.25,
    summed_bursts: 0.05,
    surprise: 0.3,
    surprise_by_size: 0.7,
    steady_load: 1.0 / 12.0,
    surge: 1.15,
    assumed_surge: 0.25,
    record_load: 1.05,
    usage: 1.1,
    settling_seconds: 300.0,
};
const MEMORY: Weights = Weights {
    pooled_bursts: 0.6,
    summed_bursts: 0.1,
    surprise: 0.14,
    surprise_by_size: 0.2,
    steady_load: 0.45,
    surge: 1.7,
    assumed_surge: 0.2,
    record_load: 1.0,
    usage: 1.05,
    settling_seconds: 0.0,
};
/// A new pod has this much more surprise, half of which is gone after [`YOUTH`].
const SURPRISE_OF_YOUTH: f64 = 0.6;
const YOUTH: f64 = DAY / 4.0;
const MAX_SURPRISE: f64 = 0.6;
const ASSUMED_SURGE_HALF_LIFE: f64 = DAY / 2.0;

fn weights(resource: Resource) -> &'static Weights {
    match resource {
        Resource::Cpu => &CPU,
        Resource::Memory => &MEMORY,
    }
}

/// Totals over a node's pods. All but the last three leave out the pods that are not measured.
#[derive(Default)]
pub(super) struct Sums {
    request: f64,
    usage: f64,
    mean: f64,
    burst: f64,
    burst_squared: f64,
    surprise: f64,
    /// What they could use beyond their means.
    slack: f64,
    pub(super) unmeasured: usize,
    unmeasured_request: f64,
    unmeasured_charge: f64,
}

impl Sums {
    pub(super) fn over<'a>(pods: impl Iterator<Item = &'a PodHistory>, pool: SharedPool, tick: Tick) -> Self {
        let mut sums = Self::default();
        let weights = weights(pool.resource);
        for pod in pods {
            let Some(usage) = pod.usage.filter(|_| pod.observed >= tick.warm_up) else {
                sums.unmeasured += 1;
                sums.unmeasured_request += pod.request;
                sums.unmeasured_charge += pod.request.max(pod.peak * weights.usage);
                continue;
            };
            let burst = pod.peak - pod.mean;
            let unused = (pod.request - pod.peak).max(0.0);
            if unused > 0.0 {
                let size = weights.surprise + weights.surprise_by_size * pod.request / pool.allocatable;
                let youth = 1.0 + SURPRISE_OF_YOUTH * YOUTH / (YOUTH + pod.observed * tick.pace);
                let steadiness = pod.mean / (pod.request * weights.steady_load);
                sums.surprise += unused * (size * youth / (1.0 + steadiness * steadiness)).min(MAX_SURPRISE);
            }
            sums.request += pod.request;
            sums.usage += usage;
            sums.mean += pod.mean;
            sums.burst += burst;
            sums.burst_squared += burst * burst;
            sums.slack += burst + unused;
        }
        sums
    }

    pub(super) fn requested(&self) -> f64 {
        self.request + self.unmeasured_request
    }

    pub(super) fn used(&self) -> f64 {
        self.usage + self.unmeasured_charge
    }
}

/// What the node's pods, past ones too, have done together. This is part of a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct NodeHistory {
    /// Usage as a share of requests.
    load: PeakRecord,
    /// Usage above the means, as a share of the slack.
    surge: PeakRecord,
    observed: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct PeakRecord {
    lately: f64,
    highest: f64,
}

impl NodeHistory {
    pub(super) fn learn(&mut self, sums: &Sums, pool: SharedPool, tick: Tick) {
        if sums.request <= 0.0 || pool.allocatable <= 0.0 {
            return;
        }
        // A few small pods on an empty node say nothing of what a full one will do.
        let load = sums.usage / sums.request.max(pool.allocatable);
        let surge = (sums.usage - sums.mean) / sums.slack.max(pool.allocatable / 4.0);
        let weight = (tick.span() / weights(pool.resource).settling_seconds).min(1.0);
        for (record, share) in [(&mut self.load, load), (&mut self.surge, surge)] {
            record.lately += (share.clamp(0.0, 1.0) - record.lately) * weight;
            record.highest = record.lately.max(record.highest * tick.fade);
        }
        self.observed += tick.span();
    }

    pub(super) fn predict(&self, sums: &Sums, pool: SharedPool) -> f64 {
        let weights = weights(pool.resource);
        let bursts = weights.pooled_bursts * sums.burst_squared.sqrt() + weights.summed_bursts * sums.burst;
        let assumed_surge = weights.assumed_surge * 0.5f64.powf(self.observed / ASSUMED_SURGE_HALF_LIFE);
        let each_by_itself = sums.mean + bursts + sums.surprise;
        let all_at_once = sums.mean + sums.slack * assumed_surge.max(weights.surge * self.surge.highest);
        let as_at_its_worst = sums.request * weights.record_load * self.load.highest;
        let as_now = sums.usage * weights.usage;
        each_by_itself.max(all_at_once).max(as_at_its_worst).max(as_now) + sums.unmeasured_charge
    }

    pub(super) fn is_sound(&self) -> bool {
        are_amounts(&[self.load.lately, self.load.highest, self.surge.lately, self.surge.highest, self.observed])
    }
}
