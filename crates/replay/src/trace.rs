//! Usage on a common clock, in whole millicores and mebibytes.

use std::sync::Arc;

use plimsoll_core::overcommit::PerResource;

const DAY_SECONDS: u64 = 86_400;
/// Up to this long after a sample, a missing one is a scrape that failed.
const SHORT_GAP_SECONDS: u64 = 1800;

#[derive(Debug, PartialEq)]
pub struct Trace {
    pub step_seconds: u64,
    /// Times at which nothing has a sample are left out.
    pub steps: usize,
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
    fn seconds(&self, step: u32) -> u64 {
        self.slots[step as usize] * self.step_seconds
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
    /// In order, and at least one.
    points: Vec<Point>,
    /// The same by their time of day. Empty if no step lacks a sample.
    by_time_of_day: Vec<Point>,
    clock: Arc<Clock>,
}

impl Workload {
    pub(crate) fn new(request: u32, points: Vec<Point>, clock: &Arc<Clock>) -> Self {
        let mut by_time_of_day = if points.len() < clock.slots.len() { points.clone() } else { Vec::new() };
        by_time_of_day.sort_by_key(|point| clock.time_of_day(point.step));
        Self { request: request.into(), points, by_time_of_day, clock: clock.clone() }
    }

    /// The number of steps in which it ran.
    pub(crate) fn weight(&self) -> u64 {
        self.points.len() as u64
    }

    pub(crate) fn usage(&self, step: usize) -> f64 {
        let point = if self.by_time_of_day.is_empty() { self.points[step] } else { self.stand_in(step as u32) };
        point.value.into()
    }

    /// The sample of that step or of shortly before, else one from that time of another day, else any in turn.
    fn stand_in(&self, step: u32) -> Point {
        let Self { points, by_time_of_day, clock, .. } = self;
        let now = clock.seconds(step);
        let latest = points[..points.partition_point(|point| point.step <= step)].last();
        if let Some(&latest) = latest.filter(|latest| now - clock.seconds(latest.step) <= SHORT_GAP_SECONDS) {
            return latest;
        }
        let time_of_day = clock.time_of_day(step);
        let first = by_time_of_day.partition_point(|point| clock.time_of_day(point.step) < time_of_day);
        let count = by_time_of_day[first..].partition_point(|point| clock.time_of_day(point.step) == time_of_day);
        match ((now / DAY_SECONDS) as usize).checked_rem(count) {
            Some(day) => by_time_of_day[first + day],
            None => points[step as usize % points.len()],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(step_seconds: u64, steps: u64, points: &[(u32, u32)]) -> Vec<f64> {
        let clock = Arc::new(Clock { step_seconds, slots: (0..steps).collect() });
        let workload = Workload::new(9, points.iter().map(|&(step, value)| Point { step, value }).collect(), &clock);
        (0..steps as usize).map(|step| workload.usage(step)).collect()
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
