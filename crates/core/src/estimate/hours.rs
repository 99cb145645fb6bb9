//! What the workloads on one node used in an hour.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{PodHistory, Profile, Tick, are_amounts};
use crate::{Pace, PerResource, Resource, Timestamp};

const VERSION: u32 = 1;
const HOUR_MILLIS: f64 = 3_600_000.0;
const SHORTEST_GRACE: Duration = Duration::from_secs(3);
/// Overload is counted in this many steps of an hour.
const STEPS: f64 = 12.0;
/// The report has to fit in an annotation. Those that ran longest are in it.
const MAX_WORKLOADS: usize = 150;

/// One hour since 1970, at some pace. This is part of a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hour {
    pub number: i64,
    pub pace: Pace,
}

impl Hour {
    pub fn at(time: Timestamp, pace: Pace) -> Self {
        Self { number: (time.millis() as f64 * pace.factor() / HOUR_MILLIS) as i64, pace }
    }

    pub fn of_day(self) -> usize {
        self.number.rem_euclid(24) as usize
    }

    pub fn start(self) -> Timestamp {
        Timestamp::from_millis((self.number as f64 * HOUR_MILLIS / self.pace.factor()) as i64)
    }

    pub fn end(self) -> Timestamp {
        Self { number: self.number.saturating_add(1), ..self }.start()
    }

    /// When every agent has had the time to report it.
    pub fn reported_by(self) -> Timestamp {
        self.end() + (self.length() / 20).max(SHORTEST_GRACE)
    }

    /// Of the hours that agents report, the one to learn from. A node with a wrong clock or a quick pace cannot make the
    /// others' hours pass faster.
    pub fn to_learn(reported: impl Iterator<Item = Self>, now: Timestamp) -> Option<Self> {
        let is_current =
            |hour: &Self| hour.end() <= now + hour.length() / 20 && now < hour.reported_by() + hour.length() * 2;
        let slowest_then_latest =
            |a: &Self, b: &Self| b.pace.factor().total_cmp(&a.pace.factor()).then(a.number.cmp(&b.number));
        reported.filter(is_current).max_by(slowest_then_latest).filter(|hour| hour.reported_by() <= now)
    }

    pub fn length(self) -> Duration {
        self.pace.quicken(Duration::from_secs(3600))
    }
}

/// The highest and the mean load of one pod of a workload. This is part of a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "[f32; 3]", into = "[f32; 3]")]
pub struct HourUsage {
    pub top: f32,
    pub mean: f32,
    /// That of the smallest pod.
    pub request: f32,
}

impl HourUsage {
    /// What several nodes together say of one workload, such that no single one can make it up.
    ///
    /// It is the median. Of two in the middle it is the higher, but at most the pods' request, twice the lower, or what is
    /// already known. A lone witness is believed up to the request, or twice the peak so far.
    pub fn agreed(witnesses: &mut [Self], request: f64, profile: Option<&Profile>) -> Option<Self> {
        let count = Some(witnesses.len()).filter(|&count| count > 0)?;
        let mut median = |figure: fn(&Self) -> f32, known: fn(&Profile) -> f32| {
            witnesses.sort_unstable_by(|a, b| figure(a).total_cmp(&figure(b)));
            let credible = match count {
                1 => profile.map_or(f32::INFINITY, |profile| 2.0 * profile.peak),
                _ => (2.0 * figure(&witnesses[(count - 1) / 2])).max(profile.map_or(0.0, known)),
            };
            figure(&witnesses[count / 2]).min(credible.max(request as f32))
        };
        let top = median(|it| it.top, |profile| profile.peak);
        let mean = median(|it| it.mean, |profile| profile.mean).min(top);
        Some(Self { top, mean, request: witnesses.iter().map(|it| it.request).fold(f32::MAX, f32::min) })
    }
}

impl From<[f32; 3]> for HourUsage {
    fn from([top, mean, request]: [f32; 3]) -> Self {
        Self { top, mean, request }
    }
}

impl From<HourUsage> for [f32; 3] {
    fn from(usage: HourUsage) -> Self {
        [usage.top, usage.mean, usage.request]
    }
}

/// The samples of one pod in the present hour, or of several pods. This is part of a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    seconds: f64,
    /// Both of these are weighted by the seconds.
    top: f64,
    sum: f64,
    /// That of the smallest pod. `None` before one is warm, since a pod's first moments say nothing of its workload.
    request: Option<f64>,
}

impl Tally {
    /// Counts the pod's last sample, if it has one.
    #[inline]
    pub fn count(&mut self, pod: &PodHistory, tick: Tick) {
        let Some(usage) = pod.usage else { return };
        let top = if self.seconds > 0.0 { pod.settled.max(self.top / self.seconds) } else { pod.settled };
        self.seconds += tick.seconds;
        self.sum += usage * tick.seconds;
        self.top = top * self.seconds;
        self.request = (pod.observed >= tick.warm_up).then_some(pod.request);
    }

    /// Adds another pod's.
    pub fn merge(&mut self, other: Self) {
        match self.request.zip(other.request) {
            Some((one, another)) => {
                *self = Self {
                    seconds: self.seconds + other.seconds,
                    top: self.top + other.top,
                    sum: self.sum + other.sum,
                    request: Some(one.min(another)),
                }
            }
            None if other.request.is_some() => *self = other,
            None => {}
        }
    }

    pub fn usage(self) -> Option<HourUsage> {
        let [top, mean] = [self.top.max(self.sum), self.sum].map(|sum| (sum / self.seconds) as f32);
        self.request.map(|request| HourUsage { top, mean, request: request as f32 })
    }
}

/// What an agent says of the last hour that has ended. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HourReport<Name: Ord = String> {
    version: u32,
    pub hour: Hour,
    /// In how many of its twelve steps the node was overloaded.
    overloaded_steps: PerResource<u8>,
    /// By `namespace/Kind/name`: CPU, then memory.
    pub workloads: Vec<(Name, Option<HourUsage>, Option<HourUsage>)>,
}

impl<Name: Ord> HourReport<Name> {
    /// `intern` spares a controller a copy of each name for each node.
    pub fn read(text: &str, intern: impl Fn(String) -> Name) -> Option<Self> {
        let HourReport { version, hour, overloaded_steps, workloads }: HourReport = serde_json::from_str(text).ok()?;
        let mut figures = workloads.iter().flat_map(|(_, cpu, memory)| cpu.iter().chain(memory));
        let is_sound = version == VERSION && figures.all(|&usage| are_amounts(&<[f32; 3]>::from(usage).map(f64::from)));
        let workloads =
            workloads.into_iter().take(MAX_WORKLOADS).map(|(name, cpu, memory)| (intern(name), cpu, memory));
        let mut workloads = Vec::from_iter(workloads);
        workloads.sort_by(|a, b| a.0.cmp(&b.0));
        // Or one node would count as many witnesses.
        workloads.dedup_by(|a, b| a.0 == b.0);
        is_sound.then_some(Self { version, hour, overloaded_steps, workloads })
    }

    pub fn overloaded_hours(&self, resource: Resource) -> f64 {
        (f64::from(self.overloaded_steps[resource]) / STEPS).min(1.0)
    }
}

/// An agent's count of the present hour. This is part of a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hours {
    hour: Hour,
    /// By UID, with the workload. Those that have left stay until the hour ends.
    pods: BTreeMap<String, (String, PerResource<Tally>)>,
    /// A bit for each step.
    overloaded_steps: PerResource<u16>,
    pub last: Option<HourReport>,
}

impl Hours {
    /// Call it before each round of samples.
    pub fn advance(&mut self, now: Timestamp, pace: Pace, is_overloaded: PerResource<bool>) {
        let hour = Hour::at(now, pace);
        if hour != self.hour {
            let ended = std::mem::replace(self, Self { hour, ..Self::default() });
            self.last = (!ended.pods.is_empty()).then(|| ended.report());
        }
        let step =
            (now.since(hour.start()).as_secs_f64() * STEPS / hour.length().as_secs_f64()).min(STEPS - 1.0) as u32;
        for resource in Resource::ALL {
            self.overloaded_steps[resource] |= u16::from(is_overloaded[resource]) << step;
        }
    }

    pub fn count(&mut self, uid: &str, workload: &str, pod: &PerResource<PodHistory>, tick: Tick) {
        let (_, tallies) = self.pods.entry(uid.into()).or_insert_with(|| (workload.into(), PerResource::default()));
        for resource in Resource::ALL {
            tallies[resource].count(&pod[resource], tick);
        }
    }

    fn report(self) -> HourReport {
        let mut by_workload = BTreeMap::<_, PerResource<Tally>>::new();
        for (workload, tallies) in self.pods.into_values() {
            let sum = by_workload.entry(workload).or_default();
            Resource::ALL.into_iter().for_each(|resource| sum[resource].merge(tallies[resource]));
        }
        let mut longest = Vec::from_iter(by_workload.into_iter().filter(|(_, it)| it.any(|it| it.request.is_some())));
        longest.sort_by(|(_, a), (_, b)| b.memory.seconds.total_cmp(&a.memory.seconds));
        let workloads =
            longest.into_iter().take(MAX_WORKLOADS).map(|(name, it)| (name, it.cpu.usage(), it.memory.usage()));
        let overloaded_steps = PerResource::from_fn(|resource| self.overloaded_steps[resource].count_ones() as u8);
        HourReport { version: VERSION, hour: self.hour, overloaded_steps, workloads: workloads.collect() }
    }
}
