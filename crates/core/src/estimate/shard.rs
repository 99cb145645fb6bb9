//! The profiles and margins as they are stored: a fixed number of objects, among which a hash of the name shares them out.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Hour, HourUsage, Margin, Profile, Trial};
use crate::{Amounts, PerResource, Resource, Timestamp};

const VERSION: u32 = 1;
/// So 20,480 in all, of about 550 bytes each.
const MAX_WORKLOADS: usize = 320;
/// A weekly job has to be known when it comes again.
const KEPT_HOURS: u32 = 14 * 24;
/// A Job that no CronJob made does not come again.
const KEPT_HOURS_OF_A_JOB: u32 = 2;
const KEPT_HOURS_OF_A_POOL: u32 = 90 * 24;
/// What agents remember of a workload is believed up to this many times its request, or its first hour.
const CREDIBLE_PAST: f32 = 3.0;
/// No pace makes anything expire sooner.
const SHORTEST_KEEPING: Duration = Duration::from_secs(3600);

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    version: u32,
    /// By `namespace/Kind/name`.
    #[serde(default)]
    pub workloads: BTreeMap<String, WorkloadProfile>,
    #[serde(default)]
    pub pools: BTreeMap<String, PoolRecord>,
}

/// All that is known of one workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadProfile {
    pub known_since: Timestamp,
    /// The last hour in which it ran.
    pub hour: Hour,
    /// A hash of its newest pod's images and requests.
    pub template: u32,
    /// A disruption budget lets none of its pods go, even while all are healthy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held_by_a_budget: bool,
    pub cpu: Option<Profile>,
    pub memory: Option<Profile>,
}

/// What one pool has learnt from its overloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolRecord {
    /// The last hour that has counted.
    pub hour: Hour,
    pub margin: PerResource<Margin>,
}

/// What the cluster says of one workload.
#[derive(Clone, Debug, Default)]
pub struct Lesson {
    pub testimonies: Vec<Testimony>,
    /// The template and the requests of its newest pod, if it has one now.
    pub newest_pod: Option<(u32, PerResource<f64>)>,
    /// For a workload that has no profile yet: what is remembered of its pods from before.
    pub earlier: PerResource<Option<Profile>>,
    pub is_held_by_a_budget: bool,
}

/// What one node says of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Testimony {
    pub hour: Hour,
    pub usage: PerResource<Option<HourUsage>>,
    /// The API server has one of its pods on that node.
    pub has_a_pod: bool,
}

impl Lesson {
    /// Only the nodes that run a workload are heard on it, unless none does any more, as after a job.
    fn credible(&self) -> impl Iterator<Item = &Testimony> {
        self.testimonies.iter().filter(|testimony| testimony.has_a_pod || self.newest_pod.is_none())
    }
}

impl WorkloadProfile {
    /// It is never zero, which stands for a template that is not known.
    pub fn template_of<'a>(images: impl Iterator<Item = &'a str>, requests: Amounts) -> u32 {
        let seed =
            Resource::ALL.into_iter().fold(0u64, |seed, r| seed.rotate_left(40) ^ r.count(requests[r]).unsigned_abs());
        (images.fold(seed, |seed, image| twox_hash::XxHash64::oneshot(seed, image.as_bytes())) as u32).max(1)
    }

    pub fn of(&self, resource: Resource) -> Option<&Profile> {
        PerResource { cpu: self.cpu.as_ref(), memory: self.memory.as_ref() }[resource]
    }

    /// Whether it was learnt from pods with another image or other requests.
    pub fn differs_from(&self, template: u32) -> bool {
        ![0, template].contains(&self.template)
    }

    fn learn(&mut self, lesson: &Lesson, hour: Hour) {
        let has_changed = lesson.newest_pod.is_some_and(|(template, _)| self.differs_from(template));
        for (resource, known) in [(Resource::Cpu, &mut self.cpu), (Resource::Memory, &mut self.memory)] {
            // A job's pods may be gone by now.
            let known_request = known.map_or(0.0, |profile| profile.request.into());
            let request = lesson.newest_pod.map_or(known_request, |(_, requests)| requests[resource]);
            let mut witnesses =
                Vec::from_iter(lesson.credible().filter(|it| it.hour == hour).filter_map(|it| it.usage[resource]));
            let Some(usage) = HourUsage::agreed(&mut witnesses, request, known.as_ref()) else { continue };
            let earlier = lesson.earlier[resource].filter(|earlier| earlier.hours() > 2.0).unwrap_or_default();
            let profile = known.get_or_insert_with(|| earlier.at_most(CREDIBLE_PAST * usage.top.max(request as f32)));
            if has_changed {
                profile.hours = profile.hours.min(Profile::HOURS_AFTER_A_CHANGE);
            }
            profile.learn(resource, hour.of_day(), usage);
        }
        self.hour = hour;
        self.template = lesson.newest_pod.map_or(self.template, |(template, _)| template);
        self.is_held_by_a_budget = lesson.is_held_by_a_budget;
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self { version: VERSION, workloads: BTreeMap::new(), pools: BTreeMap::new() }
    }
}

impl Shard {
    pub const COUNT: u32 = 64;

    /// The shard of a workload or a pool.
    pub fn number_of(name: &str) -> u32 {
        twox_hash::XxHash64::oneshot(0, name.as_bytes()) as u32 % Self::COUNT
    }

    /// `None` if a later release wrote it. What is damaged is learnt anew.
    pub fn read(text: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Head {
            version: u32,
        }
        let is_later = serde_json::from_str(text).is_ok_and(|head: Head| head.version > VERSION);
        (!is_later).then(|| serde_json::from_str(text).unwrap_or_default())
    }

    /// An hour counts once, whoever leads and however often it is reported.
    pub fn learn(&mut self, workload: &str, lesson: &Lesson, now: Timestamp) {
        let Some(hour) = Hour::to_learn(lesson.credible().map(|testimony| testimony.hour), now) else { return };
        let new = || WorkloadProfile { known_since: hour.start(), ..WorkloadProfile::default() };
        let profile = self.workloads.entry(workload.into()).or_insert_with(new);
        // One node that is on trial with quick hours would make a profile expire within a real one.
        let keeps_pace = hour.length() >= profile.hour.length() || profile.hour == Hour::default();
        if keeps_pace && hour.end() > profile.hour.end() {
            profile.learn(lesson, hour);
        }
    }

    /// The same for a pool. An hour that has shown nothing leaves no trace.
    pub fn learn_margin(&mut self, pool: &str, hour: Hour, trials: PerResource<Trial>) {
        if trials.any(|trial| trial.full_hours + trial.overloaded_hours > 0.0) {
            let record = self.pools.entry(pool.into()).or_default();
            if hour.end() > record.hour.end() {
                *record = PoolRecord { hour, margin: PerResource::from_fn(|r| record.margin[r].after(r, trials[r])) };
            }
        }
    }

    /// Drops what has not run for long and, beyond the limit, what has been watched least and not lately.
    pub fn expire(&mut self, now: Timestamp) {
        let lasts = |hour: Hour, hours: u32| now < hour.end() + (hour.length() * hours).max(SHORTEST_KEEPING);
        self.pools.retain(|_, pool| lasts(pool.hour, KEPT_HOURS_OF_A_POOL));
        self.workloads
            .retain(|name, it| lasts(it.hour, if name.contains("/Job/") { KEPT_HOURS_OF_A_JOB } else { KEPT_HOURS }));
        let worth = |it: &WorkloadProfile| {
            it.hour.end().since(it.known_since).as_secs_f64() - now.since(it.hour.end()).as_secs_f64()
        };
        let mut ranked = Vec::from_iter(self.workloads.iter().map(|(name, it)| (worth(it), name.clone())));
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (_, name) in ranked.iter().skip(MAX_WORKLOADS) {
            self.workloads.remove(name);
        }
    }
}
