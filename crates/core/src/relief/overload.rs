//! When a node counts as overloaded, and what its agent then says.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Load;
use crate::{Pace, PerResource, PodTag, Resource, Timestamp};

const VERSION: u32 = 1;
/// A sample is fresh for this long. The date may lie as far ahead, since clocks differ.
const FRESH_FOR: Duration = Duration::from_secs(30);
/// CPU that is short only delays, so it has to stay short for this long. Memory needs only two samples in a row.
pub(super) const CPU_LASTS: Duration = Duration::from_secs(60);

/// What an agent says while its node is overloaded. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OverloadReport {
    version: u32,
    pub sampled_at: Timestamp,
    pub pace: Pace,
    pub overloads: PerResource<Option<Overload>>,
    /// The cores of the shared pool, and the bytes, that each pod uses.
    pods: BTreeMap<PodTag, (f64, f64)>,
}

/// One resource of a node that is overloaded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overload {
    pub since: Timestamp,
    #[serde(flatten)]
    pub load: Load,
}

impl OverloadReport {
    /// `None` if nothing is overloaded.
    pub fn new(
        sampled_at: Timestamp,
        pace: Pace,
        overloads: PerResource<Option<Overload>>,
        pods: impl IntoIterator<Item = (PodTag, PerResource<f64>)>,
    ) -> Option<Self> {
        let compact = |(tag, used): (PodTag, PerResource<f64>)| (tag, ((used.cpu * 1e3).round() / 1e3, used.memory));
        let pods = overloads.any(Option::is_some).then(|| pods.into_iter().map(compact).collect())?;
        Some(Self { version: VERSION, sampled_at, pace, overloads, pods })
    }

    /// Figures that no machine can have are no measurement.
    pub fn read(text: &str) -> Option<Self> {
        let report: Self = serde_json::from_str(text).ok()?;
        let is_plausible = |resource: Resource| {
            let Some(Overload { load, .. }) = report.overloads[resource] else { return true };
            load.is_plausible() && report.pods().all(|(_, used)| Load { used: used[resource], ..load }.is_plausible())
        };
        (report.version == VERSION && Resource::ALL.into_iter().all(is_plausible)).then_some(report)
    }

    pub fn is_fresh(&self, now: Timestamp) -> bool {
        now < self.sampled_at + FRESH_FOR && self.sampled_at < now + FRESH_FOR
    }

    pub fn used_by(&self, pod: PodTag) -> Option<PerResource<f64>> {
        self.pods.get(&pod).map(|&(cpu, memory)| PerResource { cpu, memory })
    }

    pub(super) fn pods(&self) -> impl Iterator<Item = (PodTag, PerResource<f64>)> {
        self.pods.iter().map(|(&tag, &(cpu, memory))| (tag, PerResource { cpu, memory }))
    }
}

/// Follows one resource from sample to sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct OverloadWatch {
    /// The first of the present run of high samples.
    high_since: Option<Timestamp>,
    has_lasted: bool,
}

impl OverloadWatch {
    /// A sample that is missing ends the run.
    pub fn observe(&mut self, resource: Resource, load: Option<Load>, pace: Pace, now: Timestamp) -> Option<Overload> {
        let is_high = |load: &Load| match self.has_lasted {
            true => load.used > load.relieved_at(resource),
            false => load.used >= load.overloaded_from(resource),
        };
        let Some(load) = load.filter(|load| load.size > 0.0).filter(is_high) else {
            *self = Self::default();
            return None;
        };
        let lasts = if resource == Resource::Cpu { pace.quicken(CPU_LASTS) } else { Duration::ZERO };
        self.has_lasted |= self.high_since.is_some_and(|since| now.since(since) >= lasts);
        let since = *self.high_since.get_or_insert(now);
        self.has_lasted.then_some(Overload { since, load })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overload_has_to_last_and_ends_only_well_below_where_it_began() {
        const MISSING: u32 = 0;
        for (case, resource, percents, want) in [
            ("one high sample", Resource::Memory, &[50, 99, 50, 99][..], "...."),
            ("two in a row", Resource::Memory, &[99, 98, 96, 94, 96], ".xx.."),
            ("a sample is missing", Resource::Memory, &[99, MISSING, 99, 99, MISSING], "...x."),
            ("a spike of CPU", Resource::Cpu, &[104, 104, 104, 104, 104, 104, 96, 104], "........"),
            ("a minute of it", Resource::Cpu, &[104, 104, 104, 104, 104, 104, 104, 96, 90], "......xx."),
        ] {
            let mut watch = OverloadWatch::default();
            let marks = percents.iter().zip(0..).map(|(&percent, sample)| {
                let load = (percent != MISSING).then(|| Load { used: f64::from(percent) * 1e9, size: 1e11 });
                let overload = watch.observe(resource, load, Pace::default(), Timestamp::from_millis(sample * 10_000));
                if overload.is_some() { 'x' } else { '.' }
            });
            assert_eq!(String::from_iter(marks), want, "{case}");
        }
    }

    #[test]
    fn the_first_format_is_read_whole_and_absurd_figures_are_not() {
        let stored = include_str!("overload-v1.json").trim();
        assert_eq!(serde_json::to_string(&OverloadReport::read(stored).unwrap()).unwrap(), stored);
        for (figure, absurd) in [("126000000000.0", "1e30"), ("128000000000.0", "0"), ("90000000000.0", "-1")] {
            assert_eq!(OverloadReport::read(&stored.replace(figure, absurd)), None, "{absurd}");
        }
    }
}
