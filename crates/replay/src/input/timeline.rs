//! Puts the samples on one clock.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_core::overcommit::{PerResource, Resource};

use super::{InputError, Sample, Samples, Series, quoted};
use crate::trace::{Trace, Workload};

const SHORTEST_STEP_SECONDS: u64 = 300;

impl Samples {
    /// Samples that are closer than five minutes are merged: CPU by their mean, and memory by the highest.
    pub fn into_trace(mut self) -> Result<Trace, InputError> {
        for (name, series) in &mut self.workloads {
            Resource::ALL.into_iter().try_for_each(|resource| put_in_order(name, &mut series[resource].usage))?;
        }
        let all = || self.workloads.iter().flat_map(|(_, series)| [&series.cpu.usage, &series.memory.usage]);
        let start = all().filter_map(|usage| Some(usage.first()?.millis)).min();
        let start = start
            .ok_or_else(|| InputError::Whole("it has no usage; export some, as docs/estimator.md shows".into()))?;
        let step_seconds = usual_spacing(all()).max(SHORTEST_STEP_SECONDS);
        // A sample that comes a little early belongs to the step that it was meant for.
        let slot = |sample: &Sample| (sample.millis.abs_diff(start) + step_seconds * 20) / (step_seconds * 1000);
        let mut slots = BTreeSet::new();
        all().for_each(|usage| slots.extend(usage.iter().map(slot)));
        let slots = Vec::from_iter(slots);
        if slots.len() < 2 {
            return Err(InputError::Whole(
                "it covers less than five minutes; export days, with times in seconds or as dates".into(),
            ));
        }
        let mut notes = Vec::new();
        let workloads = PerResource::from_fn(|resource| {
            let workload = |Series { request, usage }: &Series| {
                let steps = usage.chunk_by(|a, b| slot(a) == slot(b)).map(|samples| {
                    (slots.partition_point(|&earlier| earlier < slot(&samples[0])), merged(resource, samples))
                });
                Workload::new(*request, &Vec::from_iter(steps)).filter(|_| *request > 0)
            };
            let named = self.workloads.iter().map(|(_, series)| &series[resource]);
            let named = Vec::from_iter(named.filter(|series| series.request > 0 || !series.usage.is_empty()));
            let usable = Vec::from_iter(named.iter().copied().filter_map(workload));
            if usable.len() < named.len() {
                let (lacking, all) = (named.len() - usable.len(), named.len());
                notes.push(format!(
                    "{lacking} of {all} workloads lack a {} request or usage, and are left out",
                    resource.name()
                ));
            }
            usable
        });
        Ok(Trace { step_seconds, steps: slots.len(), workloads, notes })
    }
}

fn put_in_order(name: &str, usage: &mut Vec<Sample>) -> Result<(), InputError> {
    usage.sort_by_key(|sample| sample.millis);
    usage.dedup_by_key(|sample| (sample.millis, sample.value));
    let Some([first, second]) = usage.array_windows().find(|[a, b]| a.millis == b.millis) else { return Ok(()) };
    let problem = format!("{} has another usage at the same time", quoted(name));
    let remedy = "sum its containers or name them apart, and export times in UTC, in which no hour repeats";
    Err(match second.line {
        0 => InputError::Whole(format!("{problem}; {remedy}")),
        line => InputError::Line(line, format!("{problem} in line {}; {remedy}", first.line)),
    })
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
