//! Puts the samples on one clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_core::{PerResource, Resource};

use super::succession::{self, Replica};
use super::{InputError, PodName, Sample, Samples, Series};
use crate::trace::{Clock, Point, Trace, Workload};

const SHORTEST_STEP_SECONDS: u64 = 300;

impl Samples {
    /// Samples that are closer than five minutes are merged: CPU by their mean, and memory by the highest.
    pub fn into_trace(self) -> Result<Trace, InputError> {
        let mut names: Vec<_> = self.places.into_iter().collect();
        names.sort_by_key(|&(_, place)| place);
        let mut pods = self.pods;
        for ((name, _), pod) in names.iter().zip(&mut pods) {
            Resource::ALL.into_iter().try_for_each(|resource| pod[resource].put_in_order(name))?;
        }
        if looks_like_counters(pods.iter().map(|pod| &pod.cpu)) {
            return Err(InputError::Whole(
                "its CPU usage only rises, to far above the requests, so it is a counter of seconds and not cores; \
                 export rate(…[5m]) of it"
                    .into(),
            ));
        }
        let all = || pods.iter().flat_map(|pod| [&pod.cpu.usage, &pod.memory.usage]);
        let start = all().filter_map(|usage| Some(usage.first()?.millis)).min();
        let start = start
            .ok_or_else(|| InputError::Whole("it has no usage; export some, as docs/estimator.md shows".into()))?;
        let step_seconds = usual_spacing(all()).max(SHORTEST_STEP_SECONDS);
        // A sample that comes a little early belongs to the step that it was meant for.
        let slot = |sample: &Sample| (sample.millis.abs_diff(start) + step_seconds * 20) / (step_seconds * 1000);
        let mut slots = BTreeSet::new();
        for usage in all() {
            slots.extend(usage.iter().map(slot));
        }
        if slots.len() < 2 {
            return Err(InputError::Whole(
                "it covers less than five minutes; export days, with times in seconds or as dates".into(),
            ));
        }
        let clock = Arc::new(Clock { step_seconds, slots: slots.into_iter().collect() });
        let step = |sample: &Sample| clock.slots.partition_point(|&earlier| earlier < slot(sample)) as u32;

        let mut notes = Vec::from_iter(self.warnings.iter().map(|warning| format!("Prometheus warned {warning}")));
        let workloads = PerResource::from_fn(|resource| {
            let mut replicas = Vec::new();
            let mut named = 0;
            let mut lacking = 0;
            for ((name, position), pod) in names.iter().zip(&mut pods) {
                let series = std::mem::take(&mut pod[resource]);
                named += usize::from(!series.requests.is_empty() || !series.usage.is_empty());
                lacking += usize::from(series.requests.is_empty() != series.usage.is_empty());
                for (request, points) in series.points_by_request(resource, slot, step) {
                    replicas.push(Replica { name, position: *position, request, points });
                }
            }
            if lacking > 0 {
                notes.push(format!(
                    "{lacking} of {named} pods lack a {} request or usage, and are left out",
                    resource.name()
                ));
            }
            let joined = succession::join(replicas).into_iter().map(|it| (it.name, (it.request, it.points)));
            let (names, replicas): (Vec<_>, Vec<_>) = joined.unzip();
            let mut workloads = Workload::all(replicas, &clock);
            let mut owners = BTreeMap::new();
            for (name, workload) in names.iter().zip(&mut workloads).filter(|(name, _)| !name.workload.is_empty()) {
                workload.owner = *owners.entry((&name.scope, &name.workload)).or_insert(workload.owner);
            }
            workloads
        });
        Ok(Trace { step_seconds, steps: clock.slots.len(), clock, workloads, notes })
    }
}

impl Series {
    fn put_in_order(&mut self, name: &PodName) -> Result<(), InputError> {
        self.requests.sort_by_key(|sample| (sample.millis, sample.value));
        if self.may_have_copies {
            self.usage.sort_by_key(|sample| (sample.millis, std::cmp::Reverse(sample.value)));
            self.usage.dedup_by_key(|sample| sample.millis);
        }
        self.usage.sort_by_key(|sample| sample.millis);
        self.usage.dedup_by_key(|sample| (sample.millis, sample.value));
        let Some([first, second]) = self.usage.array_windows().find(|[a, b]| a.millis == b.millis) else {
            return Ok(());
        };
        let problem = format!("{name} has another usage at the same time");
        let remedy = "sum its containers or name them apart, and export times in UTC, in which no hour repeats";
        Err(match second.line {
            0 => InputError::Whole(format!("{problem}; use the queries in docs/estimator.md, which count each once")),
            line => InputError::Line(line, format!("{problem} in line {}; {remedy}", first.line)),
        })
    }

    /// The request that was last seen at that time, or before the first, the first.
    fn request_at(&self, millis: i64) -> Option<u32> {
        let seen = self.requests.partition_point(|request| request.millis <= millis);
        Some(self.requests.get(seen.saturating_sub(1))?.value)
    }

    /// A pod whose request changes counts as its successor would: usage says little without the request of its time.
    fn points_by_request(
        &self,
        resource: Resource,
        slot: impl Fn(&Sample) -> u64,
        step: impl Fn(&Sample) -> u32,
    ) -> BTreeMap<u32, Vec<Point>> {
        let mut points = BTreeMap::<_, Vec<_>>::new();
        for samples in self.usage.chunk_by(|a, b| slot(a) == slot(b)) {
            if let Some(request) = self.request_at(samples[0].millis) {
                points
                    .entry(request)
                    .or_default()
                    .push(Point { step: step(&samples[0]), value: merged(resource, samples) });
            }
        }
        points
    }
}

/// Whether this is CPU time that was exported without `rate`, perhaps summed so that it has lost its name.
fn looks_like_counters<'a>(all: impl Iterator<Item = &'a Series>) -> bool {
    let mut rises = 0;
    let mut falls = 0;
    let mut used = 0.0;
    let mut requested = 0.0;
    for series in all {
        for [earlier, later] in series.usage.array_windows() {
            let Some(request) = series.request_at(later.millis) else { break };
            rises += u64::from(later.value > earlier.value);
            falls += u64::from(later.value < earlier.value);
            used += f64::from(later.value);
            requested += f64::from(request);
        }
    }
    // A counter falls when its container restarts.
    rises > 1 && rises > 5 * falls && used > 4.0 * requested
}

/// The commonest time between two samples of one workload, in seconds that make whole minutes.
fn usual_spacing<'a>(all: impl Iterator<Item = &'a Vec<Sample>>) -> u64 {
    let mut counts = BTreeMap::<u64, usize>::new();
    for [a, b] in all.flat_map(|usage| usage.array_windows()) {
        *counts.entry((b.millis.abs_diff(a.millis) + 30_000) / 60_000).or_default() += 1;
    }
    counts.into_iter().rev().max_by_key(|&(_, count)| count).map_or(0, |(minutes, _)| minutes * 60)
}

fn merged(resource: Resource, samples: &[Sample]) -> u32 {
    let values = samples.iter().map(|sample| sample.value);
    match resource {
        Resource::Cpu => (values.map(f64::from).sum::<f64>() / samples.len() as f64).round() as u32,
        Resource::Memory => values.max().unwrap_or_default(),
    }
}
