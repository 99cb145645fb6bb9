//! Predicts the most that the workloads on a node will use together.
//!
//! For each hour of the day it adds up their highs, and takes the worst hour. On top comes a reserve, mostly for their
//! *surprise*: the part of its request that a workload has never used, and the more of that the idler and younger it is.
//! The replicas of one workload are taken to burst together, and different workloads for the most part not.

use super::weights::weights;
use super::{Caution, HOUR, PodHistory, Profile, SharedPool, Tick};
use crate::Resource;
use crate::relief::Load;

const FULL_FROM: f64 = 0.7;
/// A stored request is exact to less than this share.
const ROUNDING: f64 = 1e-4;

/// The pods of one workload on one node. A pod that has no workload is one by itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replicas {
    /// Those that have been watched for a warm-up.
    warm: Sums,
    new: Sums,
    /// Those whose sample is missing.
    lost: Sums,
    /// What the pods that are not warm come to, if nothing else is known of them.
    charge_of_new: f64,
    charge_of_lost: f64,
    /// Of the longest watched.
    hours: f64,
    /// Some have another image or request than the profile was learnt from.
    pub have_changed: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Sums {
    pods: f64,
    request: f64,
    usage: f64,
    mean: f64,
    peak: f64,
}

impl Replicas {
    #[inline]
    pub fn add(&mut self, resource: Resource, pod: &PodHistory, tick: Tick) {
        let charge = || pod.request.max(pod.peak.max(pod.usage.unwrap_or(0.0)) * weights(resource).usage);
        let sums = if pod.is_lost(tick) {
            self.charge_of_lost += charge();
            &mut self.lost
        } else if pod.usage.is_none() || pod.observed < tick.warm_up {
            self.charge_of_new += charge();
            &mut self.new
        } else {
            self.hours = self.hours.max(pod.observed * tick.pace * (1.0 / HOUR));
            &mut self.warm
        };
        sums.pods += 1.0;
        sums.request += pod.request;
        // A pod that has not started its work may be using much in an init container.
        sums.usage += pod.usage.unwrap_or(pod.peak);
        sums.mean += pod.mean;
        sums.peak += pod.peak;
    }

    pub fn count(&self) -> usize {
        (self.warm.pods + self.new.pods + self.lost.pods) as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.warm.pods + self.new.pods + self.lost.pods == 0.0
    }

    /// A first profile, from all that is remembered of these pods. `None` if none is warm.
    pub fn as_profile(&self, resource: Resource) -> Option<Profile> {
        let Sums { pods, mean, peak, .. } = self.warm;
        (pods > 0.0).then(|| Profile::flat(resource, mean / pods, peak / pods, self.hours))
    }
}

/// What is expected of the replicas of one workload together.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook<'a> {
    /// Each replica's highs by the hour of the day, if they are known.
    day: Option<&'a [f32; 24]>,
    replicas: f64,
    /// What they use on top of that at any hour.
    level: f64,
    /// Their high in their own worst hour.
    high: f64,
    pub mean: f64,
    pub peak: f64,
    /// For how long the workload has been watched as it is now.
    pub hours: f64,
    /// By the pods that are predicted.
    request: f64,
    usage: f64,
    /// The pods of which nothing is known, with what they request and what they count as.
    pub unmeasured: usize,
    unmeasured_request: f64,
    pub charge: f64,
}

impl<'a> Outlook<'a> {
    /// A new pod is taken to be like its workload's profile or, failing that, like its replicas on the node. What it
    /// requests beyond those counts in full.
    #[inline]
    pub fn new(resource: Resource, replicas: &Replicas, profile: Option<&'a Profile>) -> Self {
        let Replicas { warm, new, lost, .. } = replicas;
        let count = warm.pods + new.pods;
        let mut outlook = Self {
            replicas: count,
            request: warm.request + new.request,
            usage: warm.usage + new.usage,
            hours: replicas.hours,
            unmeasured: lost.pods as usize,
            unmeasured_request: lost.request,
            charge: replicas.charge_of_lost,
            ..Self::default()
        };
        let per_warm_pod = |sum: f64| if warm.pods > 0.0 { sum / warm.pods } else { 0.0 };
        let known_request = if let Some(profile) = profile {
            let [mean, peak, high] = [profile.mean, profile.peak, profile.highest_hour].map(f64::from);
            let mean_here = per_warm_pod(warm.mean);
            outlook.day = Some(&profile.day);
            // Replicas can differ, as a leader does from its followers.
            outlook.level = count * (mean_here - high).max(0.0);
            outlook.high = count * high + outlook.level;
            outlook.mean = count * mean + outlook.level;
            outlook.peak = warm.peak.max(warm.pods * peak) + new.peak.max(new.pods * peak.max(mean_here));
            outlook.hours = outlook.hours.max(profile.hours.into());
            f64::from(profile.request)
        } else if warm.pods > 0.0 {
            outlook.mean = count * per_warm_pod(warm.mean);
            outlook.peak = warm.peak + new.peak.max(new.pods * per_warm_pod(warm.peak));
            outlook.level = outlook.mean + weights(resource).lone_spikes * (outlook.peak - outlook.mean);
            outlook.high = outlook.level;
            per_warm_pod(warm.request)
        } else {
            return Self {
                unmeasured: replicas.count(),
                unmeasured_request: lost.request + new.request,
                charge: replicas.charge_of_lost + replicas.charge_of_new,
                ..Self::default()
            };
        };
        let beyond = new.request - new.pods * known_request;
        if beyond > ROUNDING * new.request {
            outlook.request -= beyond;
            outlook.unmeasured += new.pods as usize;
            outlook.unmeasured_request += beyond;
            outlook.charge += beyond;
        }
        if replicas.have_changed {
            outlook.hours = outlook.hours.min(Profile::HOURS_AFTER_A_CHANGE.into());
        }
        outlook
    }

    /// For a pod that has no workload.
    #[inline]
    pub fn alone(resource: Resource, pod: &PodHistory, tick: Tick) -> Self {
        let mut replicas = Replicas::default();
        replicas.add(resource, pod, tick);
        Self::new(resource, &replicas, None)
    }

    /// Their high at that hour of the day.
    pub fn high_at(&self, hour: usize) -> f64 {
        self.level + self.day.map_or(0.0, |day| self.replicas * f64::from(day[hour]))
    }

    #[inline]
    fn never_used(&self) -> f64 {
        (self.request - self.peak).max(0.0)
    }

    #[inline]
    fn surprise(&self, resource: Resource) -> f64 {
        let weights = weights(resource);
        let steady = (weights.steady_load * self.request).powi(2);
        let age = weights.youth_hours + self.hours;
        // These are 1 + youth × youth_hours ÷ age and 1 ÷ (1 + (mean ÷ steady load)²), with one division.
        let share = (age + weights.youth * weights.youth_hours) * steady / (age * (steady + self.mean.powi(2)));
        if self.never_used() > 0.0 { self.never_used() * share } else { 0.0 }
    }
}

/// The most that a node's pods are expected to use together, and what that is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Prediction {
    pub peak: f64,
    /// The hour of the day, in UTC, at which the profiles add up to the most. `None` without any.
    pub hour: Option<usize>,
    /// What the highs of that hour come to.
    pub usual: f64,
    pub reserve: f64,
    /// The latest sample with its margin. It is the peak if it is higher than those two together.
    pub as_now: f64,
    /// How many pods count at their full request, and what they add to the peak.
    pub unmeasured: usize,
    pub charge: f64,
    pub requested: f64,
    /// With the charge.
    pub used: f64,
}

impl Prediction {
    /// Whether the node is so full that it puts the prediction to the test.
    pub fn fills(&self, pool: SharedPool) -> bool {
        self.requested > pool.allocatable && self.peak >= FULL_FROM * pool.allocatable
    }

    /// New pods may request what the present ones are not expected to use.
    pub fn ratio(&self, pool: SharedPool) -> f64 {
        let usable = Load { used: 0.0, size: pool.allocatable }.usable(pool.resource);
        (self.requested + usable - self.peak) / pool.allocatable
    }
}

/// Over the workloads of one node.
#[derive(Default)]
struct Totals {
    day: [f32; 24],
    level: f64,
    mean: f64,
    peak: f64,
    never_used: f64,
    usage: f64,
    surprise: f64,
    /// Of their reserves, which add up as independent errors do.
    squares: f64,
    /// The same for how far their peaks lie above their highs.
    squared_spikes: f64,
}

impl Totals {
    #[inline]
    fn add(&mut self, resource: Resource, workload: &Outlook<'_>) {
        let weights = weights(resource);
        if let Some(highs) = workload.day {
            let replicas = workload.replicas as f32;
            for (total, high) in self.day.iter_mut().zip(highs) {
                *total += replicas * high;
            }
        }
        let surprise = workload.surprise(resource);
        let burst = (workload.peak - workload.mean).max(0.0);
        self.squares += (weights.burst * burst).powi(2) + (weights.mean * workload.mean).powi(2);
        self.squares += (weights.surprise * surprise).powi(2);
        self.squared_spikes += (workload.peak - workload.high).max(0.0).powi(2);
        self.surprise += surprise;
        self.level += workload.level;
        self.mean += workload.mean;
        self.peak += workload.peak;
        self.never_used += workload.never_used();
        self.usage += workload.usage;
    }
}

#[inline]
pub fn predict<'a>(resource: Resource, workloads: impl Iterator<Item = Outlook<'a>>, caution: Caution) -> Prediction {
    let weights = weights(resource);
    let mut prediction = Prediction::default();
    let mut totals = Totals::default();
    for workload in workloads {
        totals.add(resource, &workload);
        prediction.unmeasured += workload.unmeasured;
        prediction.charge += workload.charge;
        prediction.requested += workload.request + workload.unmeasured_request;
    }
    let Totals { day, level, mean, peak, never_used, usage, surprise, squares, squared_spikes } = totals;
    let hour = (0..24).rev().max_by(|&a, &b| day[a].total_cmp(&day[b])).unwrap_or(0);
    let (on_highs, on_reserve) = caution.factors(resource);
    let usual = mean + on_highs * weights.highs * (level + f64::from(day[hour]) - mean).max(0.0);
    let on_spikes = if caution.has_relief { 0.0 } else { weights.lasting_spikes };
    let apart = (on_reserve.powi(2) * squares + on_spikes.powi(2) * squared_spikes).sqrt();
    // Relief can do little when all nodes fill at once, so no good record shrinks what is kept for that.
    let reserve = apart + on_reserve.max(1.0) * weights.common_surprise * surprise;
    let most = (peak * weights.usage + weights.most_surprise * never_used * caution.margin.value().max(1.0)).max(usual);
    prediction.hour = (day[hour] > 0.0).then_some(hour);
    prediction.usual = usual;
    prediction.reserve = reserve.min(most - usual);
    prediction.as_now = usage * weights.usage;
    prediction.peak = (usual + prediction.reserve).max(prediction.as_now) + prediction.charge;
    prediction.used = usage + prediction.charge;
    prediction
}
