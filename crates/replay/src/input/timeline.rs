//! Puts the samples on one clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_core::{PerResource, Resource};

use super::succession::{self, Replica};
use super::{InputError, PodName, Sample, Samples, Series};
use crate::trace::{Clock, Point, Trace, Workload};

const SHORTEST_STEP_SECONDS: u64 = 300;

/// How times become slots: steps that are counted from the first sample.
#[derive(Clone, Copy)]
struct Grid {
    start_millis: i64,
    step_seconds: u64,
}

impl Grid {
    /// A sample that comes a little early belongs to the step that it was meant for.
    fn slot(self, sample: &Sample) -> u64 {
        (sample.millis.saturating_sub(self.start_millis).max(0).unsigned_abs() + self.step_seconds * 20)
            / (self.step_seconds * 1000)
    }
}

/// The samples of one pod or container, each as its slot and its millicores or mebibytes.
pub struct PodSamples {
    pub cluster: String,
    pub namespace: String,
    /// Empty unless the input names both the pod and its workload.
    pub workload: String,
    pub pod: String,
    /// Of samples that follow each other with one value, only the first and the last.
    pub requests: PerResource<Vec<(u64, u32)>>,
    pub usage: PerResource<Vec<(u64, u32)>>,
}

/// All the samples, as they came and went.
pub struct Timeline<Pods> {
    pub start_seconds: i64,
    pub step_seconds: u64,
    pub warnings: Vec<String>,
    /// The containers of one pod follow each other.
    pub pods: Pods,
}

impl Samples {
    /// Samples that are closer than five minutes are merged: CPU by their mean, and memory by the highest.
    pub fn into_timeline(mut self) -> Result<Timeline<impl Iterator<Item = PodSamples>>, InputError> {
        let (mut names, grid) = self.put_in_order()?;
        let key = |name: &PodName| (name.scope[..2].to_vec(), name.workload.clone(), name.pod.clone());
        names.sort_by_cached_key(|(name, _)| key(name));
        let pods = names.into_iter().map(move |(PodName { scope: [cluster, namespace, _], workload, pod }, place)| {
            let series = std::mem::take(&mut self.pods[place]);
            let requests =
                PerResource::from_fn(|r| series[r].requests.iter().map(|it| (grid.slot(it), it.value)).collect());
            let usage = PerResource::from_fn(|resource| {
                let steps = series[resource].usage.chunk_by(|a, b| grid.slot(a) == grid.slot(b));
                steps.map(|samples| (grid.slot(&samples[0]), merged(resource, samples))).collect()
            });
            PodSamples { cluster, namespace, workload, pod, requests, usage }
        });
        Ok(Timeline {
            start_seconds: grid.start_millis / 1000,
            step_seconds: grid.step_seconds,
            warnings: self.warnings,
            pods,
        })
    }

    /// Checks them, and returns the names with their places in the order of the input.
    fn put_in_order(&mut self) -> Result<(Vec<(PodName, usize)>, Grid), InputError> {
        let mut names: Vec<_> = std::mem::take(&mut self.places).into_iter().collect();
        names.sort_by_key(|&(_, place)| place);
        for ((name, _), pod) in names.iter().zip(&mut self.pods) {
            Resource::ALL.into_iter().try_for_each(|resource| pod[resource].put_in_order(name))?;
        }
        if looks_like_counters(self.pods.iter().map(|pod| &pod.cpu)) {
            return Err(InputError::Whole(
                "its CPU usage only rises, to far above the requests, so it is a counter of seconds and not cores; \
                 export rate(…[5m]) of it"
                    .into(),
            ));
        }
        let all = || self.pods.iter().flat_map(|pod| [&pod.cpu.usage, &pod.memory.usage]);
        let start_millis = all().filter_map(|usage| Some(usage.first()?.millis)).min();
        let start_millis = start_millis
            .ok_or_else(|| InputError::Whole("it has no usage; export some, as docs/estimator.md shows".into()))?;
        let grid = Grid { start_millis, step_seconds: usual_spacing(all()).max(SHORTEST_STEP_SECONDS) };
        if all().filter_map(|usage| usage.last()).all(|sample| grid.slot(sample) == 0) {
            return Err(InputError::Whole(
                "it covers less than five minutes; export days, with times in seconds or as dates".into(),
            ));
        }
        Ok((names, grid))
    }

    /// The same, as workloads that run throughout.
    pub fn into_trace(mut self) -> Result<Trace, InputError> {
        let (names, grid) = self.put_in_order()?;
        let step_seconds = grid.step_seconds;
        let slot = |sample: &Sample| grid.slot(sample);
        let mut pods = self.pods;
        let mut slots = BTreeSet::new();
        for usage in pods.iter().flat_map(|pod| [&pod.cpu.usage, &pod.memory.usage]) {
            slots.extend(usage.iter().map(slot));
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
