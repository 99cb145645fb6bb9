//! What one pod of a workload uses of one resource, by the time of day.

use serde::{Deserialize, Serialize};

use super::weights::weights;
use super::{HALF_LIFE, HOUR, HourUsage};
use crate::Resource;

/// The mean covers about this many hours.
const MEAN_HOURS: f32 = 168.0;
/// The share of an hour's high above the mean that is left a day later.
const DAILY_FADE: f32 = 0.97;
/// A high is stored in these parts of the peak.
const PARTS: f32 = 10_000.0;

/// This is part of a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub struct Profile {
    /// The highs by the hour of the day, in UTC.
    pub(super) day: [f32; 24],
    pub(super) highest_hour: f32,
    pub(super) mean: f32,
    pub(super) peak: f32,
    /// The least that the pods of its last hour requested. It says nothing of larger ones.
    pub(super) request: f32,
    /// For how many hours it has been watched, fewer after a change.
    pub(super) hours: f32,
    /// A bit for each hour of the day that has been seen. The others have a guess.
    seen: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    mean: f32,
    peak: f32,
    request: f32,
    hours: f32,
    seen: u32,
    day: [u16; 24],
}

impl Profile {
    /// A workload whose image or requests have changed is as certain as one that has been watched for this long.
    pub const HOURS_AFTER_A_CHANGE: f32 = 24.0;

    pub(super) fn flat(resource: Resource, mean: f64, peak: f64, hours: f64) -> Self {
        let high = (mean + weights(resource).lone_spikes * (peak - mean)) as f32;
        let [mean, peak, hours] = [mean, peak, hours].map(|figure| figure as f32);
        Self { day: [high; 24], highest_hour: high, mean, peak, hours, ..Self::default() }
    }

    /// Only a first hour can follow, which brings the rest in line.
    pub(super) fn at_most(self, limit: f32) -> Self {
        Self { mean: self.mean.min(limit), peak: self.peak.min(limit), ..self }
    }

    /// Takes in an hour in which the workload ran.
    pub fn learn(&mut self, resource: Resource, hour_of_day: usize, usage: HourUsage) {
        let high = usage.mean + weights(resource).spikes * (usage.top - usage.mean);
        if self.hours == 0.0 {
            self.day = [high; 24];
        }
        self.hours += 1.0;
        self.request = usage.request;
        self.mean += (usage.mean - self.mean) / self.hours.min(MEAN_HOURS);
        let fade = 0.5f64.powf(HOUR / HALF_LIFE) as f32;
        self.peak = usage.top.max(self.mean + (self.peak - self.mean).max(0.0) * fade);
        let faded = self.mean + DAILY_FADE * (self.day[hour_of_day] - self.mean);
        self.day[hour_of_day] = if self.seen >> hour_of_day & 1 == 1 { high.max(faded) } else { high };
        self.seen |= 1 << hour_of_day;
        self.day = self.day.map(|high| high.min(self.peak));
        self.highest_hour = self.day.into_iter().fold(0.0, f32::max);
    }

    pub fn mean(&self) -> f64 {
        self.mean.into()
    }

    pub fn peak(&self) -> f64 {
        self.peak.into()
    }

    pub fn hours(&self) -> f64 {
        self.hours.into()
    }

    /// `None` for an hour of the day at which it has never been seen to run.
    pub fn high_at(&self, hour_of_day: usize) -> Option<f64> {
        (self.seen >> hour_of_day & 1 == 1).then(|| self.day[hour_of_day].into())
    }
}

impl From<Profile> for Stored {
    fn from(Profile { day, mean, peak, request, hours, seen, .. }: Profile) -> Self {
        Self { mean, peak, request, hours, seen, day: day.map(|high| (high / peak * PARTS).round() as u16) }
    }
}

impl TryFrom<Stored> for Profile {
    type Error = &'static str;

    fn try_from(Stored { mean, peak, request, hours, seen, day }: Stored) -> Result<Self, Self::Error> {
        let day = day.map(|parts| (f32::from(parts) / PARTS).min(1.0) * peak);
        let profile = Self { day, highest_hour: day.into_iter().fold(0.0, f32::max), mean, peak, request, hours, seen };
        super::are_amounts(&[mean, peak, request, hours].map(f64::from))
            .then_some(profile)
            .ok_or("a figure is out of range")
    }
}
