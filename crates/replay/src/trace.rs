//! Usage on a common clock, in whole millicores and mebibytes.

use std::sync::Arc;

use plimsoll_core::{DAY_SECONDS, PerResource};

/// Up to this long after a sample, a missing one is a scrape that failed.
pub const SHORT_GAP_SECONDS: u64 = 1800;
/// A step with less than this share of the usual requests is the ragged edge of an export.
const SPARSE_STEP: f64 = 0.05;
/// Of more replicas with gaps than this, the corrections are worked out from a sample.
const MAX_MEASURED_REPLICAS: usize = 20_000;

/// Recorded usage, ready to be replayed.
#[derive(Debug, PartialEq)]
pub struct Trace {
    pub step_seconds: u64,
    /// Times at which nothing has a sample are left out.
    pub steps: usize,
    pub(crate) clock: Arc<Clock>,
    /// In the order in which the input first names them.
    pub(crate) workloads: PerResource<Vec<Workload>>,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

/// When each step is.
#[derive(Debug, PartialEq)]
pub(crate) struct Clock {
    pub(crate) step_seconds: u64,
    /// Each step's distance from the first, counted in steps and with those that are left out.
    pub(crate) slots: Vec<u64>,
}

impl Clock {
    pub(crate) fn seconds(&self, step: u32) -> u64 {
        self.slots[step as usize] * self.step_seconds
    }

    fn is_soon_after(&self, step: u32, earlier: u32) -> bool {
        self.seconds(step) - self.seconds(earlier) <= SHORT_GAP_SECONDS
    }

    fn time_of_day(&self, step: u32) -> u64 {
        self.seconds(step) % DAY_SECONDS / self.step_seconds
    }
}

/// A step, and what was used in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Point {
    pub(crate) step: u32,
    pub(crate) value: u32,
}

/// One replica of a workload, through all the pods that it has been.
#[derive(Debug, PartialEq)]
pub(crate) struct Workload {
    pub(crate) request: f64,
    /// The place of the first replica of the same workload, where the input names workloads. Otherwise its own.
    pub(crate) owner: usize,
    /// In order, and at least one.
    points: Vec<Point>,
    /// The same by their time of day. Empty if no step lacks a sample.
    by_time_of_day: Vec<Point>,
    cluster: Arc<ClusterUsage>,
    /// For each step, the factor that brings the drawn replicas to the cluster's real share. Empty if all are 1.
    corrections: Arc<[f64]>,
}

/// How busy the traced cluster was as a whole.
#[derive(Debug, PartialEq)]
struct ClusterUsage {
    clock: Arc<Clock>,
    /// For each step, usage over requests of the pods that ran. `None` if too few did to say anything.
    shares: Vec<Option<f64>>,
}

impl ClusterUsage {
    fn measure(replicas: &[(u32, Vec<Point>)], clock: &Arc<Clock>) -> Self {
        let mut used = vec![0.0; clock.slots.len()];
        let mut requested = used.clone();
        for (request, points) in replicas {
            for (index, point) in points.iter().enumerate() {
                let next = points.get(index + 1).filter(|next| clock.is_soon_after(next.step - 1, point.step));
                for step in point.step..next.map_or(point.step + 1, |next| next.step) {
                    used[step as usize] += f64::from(point.value);
                    requested[step as usize] += f64::from(*request);
                }
            }
        }
        let least = SPARSE_STEP * requested.iter().sum::<f64>() / requested.len() as f64;
        let share = |(used, requested): (f64, f64)| (requested > least).then(|| used / requested);
        Self { clock: clock.clone(), shares: used.into_iter().zip(requested).map(share).collect() }
    }

    /// How many times as busy the cluster was in `step` as in `other`.
    fn relative_to(&self, step: u32, other: u32) -> f64 {
        match (self.shares[step as usize], self.shares[other as usize]) {
            (Some(share), Some(other)) if other > 0.0 => share / other,
            _ => 1.0,
        }
    }
}

impl Workload {
    /// From each replica's request and samples.
    ///
    /// A replayed pod outlives the samples of its replica, and a mix that is drawn from the whole trace is not that of
    /// its busiest hour. Either would flatten the peaks, so each step is corrected to the cluster's real share.
    pub(crate) fn all(replicas: Vec<(u32, Vec<Point>)>, clock: &Arc<Clock>) -> Vec<Self> {
        let cluster = Arc::new(ClusterUsage::measure(&replicas, clock));
        let new = |(owner, (request, points)): (usize, (u32, Vec<Point>))| {
            let mut by_time_of_day = if points.len() < clock.slots.len() { points.clone() } else { Vec::new() };
            by_time_of_day.sort_by_key(|point| clock.time_of_day(point.step));
            let corrections = Arc::default();
            Self { request: request.into(), owner, points, by_time_of_day, cluster: cluster.clone(), corrections }
        };
        let mut workloads: Vec<_> = replicas.into_iter().enumerate().map(new).collect();
        if !workloads.iter().all(Self::is_complete) {
            let corrections = corrections(&workloads, &cluster.shares);
            for workload in &mut workloads {
                workload.corrections = corrections.clone();
            }
        }
        workloads
    }

    /// The number of steps in which it ran.
    pub(crate) fn weight(&self) -> u64 {
        self.points.len() as u64
    }

    pub(crate) fn usage(&self, step: usize) -> f64 {
        let usage = if self.is_complete() { self.points[step].value.into() } else { self.stand_in(step as u32) };
        self.corrections.get(step).map_or(usage, |correction| usage * correction)
    }

    fn is_complete(&self) -> bool {
        self.by_time_of_day.is_empty()
    }

    /// The sample of that step or of shortly before, else one from that time of another day, else any in turn, made
    /// as much busier as the cluster is.
    fn stand_in(&self, step: u32) -> f64 {
        let Self { points, by_time_of_day, cluster, .. } = self;
        let clock = &cluster.clock;
        let latest = points[..points.partition_point(|point| point.step <= step)].last();
        if let Some(latest) = latest.filter(|latest| clock.is_soon_after(step, latest.step)) {
            return latest.value.into();
        }
        let time_of_day = clock.time_of_day(step);
        let first = by_time_of_day.partition_point(|point| clock.time_of_day(point.step) < time_of_day);
        let count = by_time_of_day[first..].partition_point(|point| clock.time_of_day(point.step) == time_of_day);
        if let Some(day) = ((clock.seconds(step) / DAY_SECONDS) as usize).checked_rem(count) {
            return by_time_of_day[first + day].value.into();
        }
        let other = points[step as usize % points.len()];
        f64::from(other.value) * cluster.relative_to(step, other.step)
    }
}

/// For each step, the cluster's real share over that of the workloads as they are drawn.
fn corrections(workloads: &[Workload], real_shares: &[Option<f64>]) -> Arc<[f64]> {
    let (complete, partial): (Vec<_>, Vec<_>) = workloads.iter().partition(|workload| workload.is_complete());
    let stride = partial.len().div_ceil(MAX_MEASURED_REPLICAS);
    let measured = partial.into_iter().step_by(stride).map(|workload| (workload, stride as f64));
    let mut used = vec![0.0; real_shares.len()];
    let mut requested = 0.0;
    for (workload, copies) in measured.chain(complete.into_iter().map(|workload| (workload, 1.0))) {
        let weight = workload.weight() as f64 * copies;
        requested += weight * workload.request;
        for (step, sum) in used.iter_mut().enumerate() {
            *sum += weight * workload.usage(step);
        }
    }
    let correction = |(real, used): (&Option<f64>, f64)| match real {
        Some(real) if used > 0.0 => real * requested / used,
        _ => 1.0,
    };
    real_shares.iter().zip(used).map(correction).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(step_seconds: u64, steps: u64, points: &[(u32, u32)]) -> Vec<f64> {
        let clock = Arc::new(Clock { step_seconds, slots: (0..steps).collect() });
        let points = points.iter().map(|&(step, value)| Point { step, value }).collect();
        let workloads = Workload::all(vec![(9, points)], &clock);
        (0..steps as usize).map(|step| workloads[0].usage(step).round()).collect()
    }

    #[test]
    fn a_short_gap_repeats_the_last_sample() {
        assert_eq!(usage(300, 5, &[(0, 1), (1, 2), (4, 3)]), [1.0, 2.0, 2.0, 2.0, 3.0]);
    }

    #[test]
    fn a_sample_stands_in_only_at_its_own_time_of_day() {
        // Three steps a day, and a life from the second step of the first day to that of the next.
        let got = usage(8 * 3600, 9, &[(1, 20), (2, 30), (3, 10), (4, 21)]);
        assert_eq!(got, [10.0, 20.0, 30.0, 10.0, 21.0, 30.0, 10.0, 20.0, 30.0]);
    }
}
