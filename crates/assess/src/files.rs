//! From the files that `replay` reads to a history. They have no nodes, owners or limits.

use std::collections::BTreeMap;

use plimsoll_core::Resource;
use plimsoll_replay::{PodSamples, Samples, Timeline};

use crate::recording::{PodSeries, Recording, value_at};
use crate::{Error, History};

const FEWEST_DAYS: f64 = 1.0 / 24.0;

pub fn from_samples(samples: Samples) -> Result<History, Error> {
    let Timeline { start_seconds, step_seconds, warnings, pods } =
        samples.into_timeline().map_err(|error| Error(error.to_string()))?;
    let notes = warnings.iter().map(|warning| format!("Prometheus warned {warning}")).collect();
    let mut recording = Recording { start_seconds, step_seconds, notes, ..Recording::default() };
    let mut pods = pods.peekable();
    while let Some(first) = pods.next() {
        let name = |it: &PodSamples| (it.cluster.clone(), it.namespace.clone(), it.workload.clone(), it.pod.clone());
        let mut containers = vec![first];
        while let Some(next) = pods.next_if(|next| name(next) == name(&containers[0])) {
            containers.push(next);
        }
        recording.pods.push(sum(&containers));
    }
    let history = recording.into_history()?;
    if history.days() < FEWEST_DAYS {
        return Err(Error("it covers less than an hour; check that its times have no thousands separator".into()));
    }
    Ok(history)
}

fn sum(containers: &[PodSamples]) -> PodSeries {
    let PodSamples { cluster, namespace, workload, pod, .. } = &containers[0];
    let mut series = PodSeries {
        cluster: cluster.clone(),
        namespace: namespace.clone(),
        name: pod.clone(),
        workload: Some(workload.clone()).filter(|workload| !workload.is_empty()),
        ..PodSeries::default()
    };
    let mut requested = Vec::new();
    for resource in Resource::ALL {
        let mut usage = BTreeMap::<u64, u32>::new();
        for &(slot, value) in containers.iter().flat_map(|container| &container.usage[resource]) {
            usage.entry(slot).and_modify(|sum| *sum = sum.saturating_add(value)).or_insert(value);
        }
        series.usage[resource].extend(&Vec::from_iter(usage));
        let mut changes =
            Vec::from_iter(containers.iter().flat_map(|it| &it.requests[resource]).map(|&(slot, _)| slot));
        changes.sort_unstable();
        let total =
            |slot| containers.iter().map(|it| value_at(&it.requests[resource], slot)).fold(0, u32::saturating_add);
        series.requests[resource] = changes.iter().map(|&slot| (slot, total(slot))).collect();
        requested.extend(changes);
    }
    series.requested =
        requested.iter().min().zip(requested.iter().max()).map_or(0..0, |(&first, &last)| first..last + 1);
    series
}
