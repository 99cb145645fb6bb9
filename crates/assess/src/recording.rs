//! Series as a source has them, and the way from those to a [`History`].
//!
//! A *slot* is a step that is counted from the start of the recording, whether or not anything has a sample in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use plimsoll_core::{PerResource, Resource, Timestamp, count};
use plimsoll_replay::SHORT_GAP_SECONDS;

use crate::Error;
use crate::history::{History, Node, NodeSize, Pod, Role};

/// Each takes four bytes.
const MAX_SAMPLES: usize = 500_000_000;
/// Kubernetes makes its hashes of these, so that they spell no word.
const HASH_ALPHABET: &str = "bcdfghjklmnpqrstvwxz2456789";

/// Everything that has been read.
#[derive(Default)]
pub(crate) struct Recording {
    pub(crate) start_seconds: i64,
    pub(crate) step_seconds: u64,
    pub(crate) pods: Vec<PodSeries>,
    pub(crate) nodes: BTreeMap<String, NodeSeries>,
    pub(crate) notes: Vec<String>,
}

/// All that has run under one name.
#[derive(Default)]
pub(crate) struct PodSeries {
    pub(crate) cluster: String,
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// Without the namespace.
    pub(crate) workload: Option<String>,
    pub(crate) role: Role,
    pub(crate) is_guaranteed: bool,
    /// One of its containers has.
    pub(crate) has_whole_cpus: bool,
    /// Each of these holds from its slot on.
    pub(crate) nodes: BTreeMap<u64, String>,
    pub(crate) requests: PerResource<Vec<(u64, u32)>>,
    /// The slots in which it had requests.
    pub(crate) requested: Range<u64>,
    /// Those in which it is known to have run, whether or not it was measured.
    pub(crate) running: Vec<Range<u64>>,
    pub(crate) usage: PerResource<Series>,
}

#[derive(Default)]
pub(crate) struct NodeSeries {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) size: NodeSize,
    pub(crate) slots: Vec<Range<u64>>,
}

/// Runs of samples in consecutive slots, each with its first slot.
#[derive(Default)]
pub(crate) struct Series(Vec<(u64, Box<[u32]>)>);

impl Series {
    pub(crate) fn extend(&mut self, points: &[(u64, u32)]) {
        let runs = points.chunk_by(|a, b| a.0 + 1 == b.0);
        self.0.extend(runs.map(|run| (run[0].0, run.iter().map(|&(_, value)| value).collect())));
    }

    pub(crate) fn slots(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(first, values)| *first..first + values.len() as u64)
    }

    /// In order. Of two samples in one slot, the higher counts.
    fn into_points(mut self) -> Vec<(u64, u32)> {
        self.0.sort_by_key(|&(first, _)| first);
        let mut points = Vec::with_capacity(self.0.iter().map(|(_, values)| values.len()).sum());
        for (first, values) in self.0 {
            points.extend((first..).zip(values));
        }
        // This is quick, since only runs that overlap are still out of order.
        points.sort_by_key(|&(slot, value)| (slot, std::cmp::Reverse(value)));
        points.dedup_by_key(|&mut (slot, _)| slot);
        points
    }
}

/// The value that holds in `slot` or, before the first, the first.
pub(crate) fn value_at(changes: &[(u64, u32)], slot: u64) -> u32 {
    let seen = changes.partition_point(|&(from, _)| from <= slot);
    changes.get(seen.saturating_sub(1)).map_or(0, |&(_, value)| value)
}

impl Recording {
    pub(crate) fn into_history(self) -> Result<History, Error> {
        let Self { start_seconds, step_seconds, pods, nodes, mut notes } = self;
        let sampled = pods.iter().flat_map(|pod| pod.usage.cpu.slots().chain(pod.usage.memory.slots()));
        let runs = BTreeSet::from_iter(sampled.map(|slots| (slots.start, slots.end)));
        let mut slots = Vec::new();
        for (start, end) in runs {
            slots.extend(slots.last().map_or(start, |last: &u64| start.max(last + 1))..end);
        }
        let times =
            Vec::from_iter(slots.iter().map(|&slot| start_seconds.saturating_add((slot * step_seconds) as i64)));
        notes.extend(gaps(&times, step_seconds));

        let clock = Clock { slots: &slots, short_gap: SHORT_GAP_SECONDS / step_seconds };
        let node = |(name, series): (String, NodeSeries)| {
            let steps = series.slots.iter().map(|slots| clock.steps(slots)).filter(|steps| !steps.is_empty());
            Node { name, labels: series.labels, size: series.size, steps: steps.collect() }
        };
        let has_a_size = |node: &Node| !node.size.amounts.any(|&amount| amount == 0) && node.size.pods > 0;
        let nodes = Vec::from_iter(nodes.into_iter().map(node).filter(has_a_size));
        let with_gaps = pods.iter().filter(|series| clock.has_a_gap(series)).count();
        notes.extend((with_gaps > 0).then(|| {
            format!(
                "{} ran for some time with no usage on record, which counts at the request",
                count(with_gaps, "pod")
            )
        }));
        let mut history = History { step_seconds, times, nodes, notes, pods: Vec::new() };
        let mut samples = 0;
        for series in pods {
            for pod in clock.lives(series, &history.nodes) {
                samples += 2 * pod.steps.len();
                if samples > MAX_SAMPLES {
                    return Err(Error(format!(
                        "there are more samples than the limit of {MAX_SAMPLES}; assess fewer days"
                    )));
                }
                history.pods.push(pod);
            }
        }
        for resource in Resource::ALL {
            let unmeasured =
                history.pods.iter().filter(|pod| pod.requests[resource] > 0 && pod.usage[resource].is_empty());
            let note = |pods| {
                format!(
                    "{} had no {} usage on record, which counts at the request",
                    count(pods, "pod"),
                    resource.name()
                )
            };
            history.notes.extend(Some(unmeasured.count()).filter(|&pods| pods > 0).map(note));
        }
        Ok(history)
    }
}

fn gaps(times: &[i64], step_seconds: u64) -> Option<String> {
    let gaps = times.array_windows().map(|[from, to]| (to.abs_diff(*from) - step_seconds, *from));
    let gaps = Vec::from_iter(gaps.filter(|&(seconds, _)| seconds > SHORT_GAP_SECONDS));
    let (_, longest_from) = gaps.iter().max()?;
    let hours = gaps.iter().map(|(seconds, _)| seconds).sum::<u64>() as f64 / 3600.0;
    let when = Timestamp::from_millis(longest_from.saturating_mul(1000));
    Some(format!("The data has {} of {hours:.1} hours in all, the longest after {when}", count(gaps.len(), "gap")))
}

/// From slots to steps.
struct Clock<'a> {
    /// Of each step.
    slots: &'a [u64],
    /// In steps.
    short_gap: u64,
}

impl Clock<'_> {
    fn steps(&self, slots: &Range<u64>) -> Range<usize> {
        let [start, end] = [slots.start, slots.end].map(|slot| self.slots.partition_point(|&earlier| earlier < slot));
        start..end
    }

    /// Whether a pod that has samples also ran for long with none.
    fn has_a_gap(&self, series: &PodSeries) -> bool {
        let measured: usize = series.usage.memory.slots().map(|slots| self.steps(&slots).len()).sum();
        let running: usize = series.running.iter().map(|slots| self.steps(slots).len()).sum();
        measured > 0 && running > measured + self.short_gap as usize
    }

    /// A pod runs while it has samples or is known to run. One that never has any runs while it has requests.
    fn lives(&self, mut series: PodSeries, nodes: &[Node]) -> Vec<Pod> {
        let mut runs = Vec::from_iter(series.usage.cpu.slots().chain(series.usage.memory.slots()));
        runs.extend(if runs.is_empty() { vec![series.requested.clone()] } else { series.running.clone() });
        runs.sort_by_key(|slots| slots.start);
        let mut spans = Vec::<Range<usize>>::new();
        for steps in runs.iter().map(|slots| self.steps(slots)) {
            match spans.last_mut().filter(|last| steps.start.saturating_sub(last.end) as u64 <= self.short_gap) {
                Some(last) => last.end = steps.end.max(last.end),
                None => spans.push(steps),
            }
        }
        let usage = PerResource::from_fn(|resource| std::mem::take(&mut series.usage[resource]).into_points());
        let requests_at =
            |step: usize| PerResource::from_fn(|resource| value_at(&series.requests[resource], self.slots[step]));
        let workload = series.workload.clone().unwrap_or_else(|| workload_of(&series.name).into());
        let steps = Vec::from_iter(spans.into_iter().flatten());
        let life = |steps: &[usize]| {
            let steps = steps[0]..steps[steps.len() - 1] + 1;
            let requests = requests_at(steps.start);
            let node = series.nodes.range(..=self.slots[steps.end - 1]).next_back().or(series.nodes.first_key_value());
            Pod {
                cluster: series.cluster.clone(),
                workload: if series.namespace.is_empty() {
                    workload.clone()
                } else {
                    format!("{}/{workload}", series.namespace)
                },
                role: series.role,
                may_be_pinned: series.is_guaranteed && series.has_whole_cpus,
                node: node.and_then(|(_, name)| nodes.binary_search_by(|node| node.name.cmp(name)).ok()),
                usage: PerResource::from_fn(|resource| {
                    self.filled(&usage[resource], steps.clone(), requests[resource])
                }),
                requests,
                steps,
            }
        };
        let has_changes = series.requests.any(|changes| changes.iter().any(|change| change.1 != changes[0].1));
        steps.chunk_by(|&a, &b| a + 1 == b && (!has_changes || requests_at(a) == requests_at(b))).map(life).collect()
    }

    /// A short gap has the sample beside it, and a long one the request at least.
    fn filled(&self, points: &[(u64, u32)], steps: Range<usize>, request: u32) -> Vec<u32> {
        let [from, to] = [self.slots[steps.start], self.slots[steps.end - 1] + 1];
        let points = &points[points.partition_point(|it| it.0 < from)..points.partition_point(|it| it.0 < to)];
        let mut nearest = 0;
        let mut value = |slot: u64| {
            while points.get(nearest + 1).is_some_and(|next| next.0 <= slot) {
                nearest += 1;
            }
            let (sampled_in, value) = points[nearest];
            if sampled_in.abs_diff(slot) <= self.short_gap { value } else { value.max(request) }
        };
        if points.is_empty() { Vec::new() } else { self.slots[steps].iter().map(|&slot| value(slot)).collect() }
    }
}

/// A pod's or a ReplicaSet's name without what Kubernetes has added to its workload's.
pub(crate) fn workload_of(name: &str) -> &str {
    let is_hash = |part: &str| (5..=10).contains(&part.len()) && part.chars().all(|c| HASH_ALPHABET.contains(c));
    let is_minute = |part: &str| part.len() == 8 && part.bytes().all(|byte| byte.is_ascii_digit());
    let is_added = |part: &str| is_hash(part) || is_minute(part);
    (0..2).fold(name, |name, _| name.rsplit_once('-').filter(|(_, last)| is_added(last)).map_or(name, |(stem, _)| stem))
}
