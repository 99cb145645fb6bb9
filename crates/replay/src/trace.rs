//! Usage on a common clock, in whole millicores and mebibytes.

use plimsoll_core::overcommit::PerResource;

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

#[derive(Debug, PartialEq)]
pub(crate) struct Workload {
    pub(crate) request: f64,
    first_step: usize,
    span: usize,
    /// The step of each value, counted from the first. Empty if none is missing.
    offsets: Vec<u32>,
    values: Vec<u32>,
}

impl Workload {
    /// `samples` are steps with their usage, in order.
    pub(crate) fn new(request: u32, samples: &[(usize, u32)]) -> Option<Self> {
        let (first_step, last_step) = (samples.first()?.0, samples.last()?.0);
        let span = last_step - first_step + 1;
        let offsets = samples.iter().filter(|_| samples.len() < span).map(|(step, _)| (step - first_step) as u32);
        let values = samples.iter().map(|&(_, value)| value).collect();
        Some(Self { request: request.into(), first_step, span, offsets: offsets.collect(), values })
    }

    /// A gap repeats the sample before it. Outside the workload's life, its life repeats.
    pub(crate) fn usage(&self, step: usize) -> f64 {
        let offset = match step.wrapping_sub(self.first_step) {
            inside if inside < self.span => inside,
            _ => (step as i64 - self.first_step as i64).rem_euclid(self.span as i64) as usize,
        };
        let index = if self.offsets.is_empty() {
            offset
        } else {
            self.offsets.partition_point(|&at| at as usize <= offset) - 1
        };
        self.values[index].into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_repeats_the_last_sample_and_a_short_life_repeats_itself() {
        let workload = Workload::new(9, &[(2, 1), (3, 2), (5, 3)]).unwrap();
        assert_eq!(Vec::from_iter((0..8).map(|step| workload.usage(step))), [2.0, 3.0, 1.0, 2.0, 2.0, 3.0, 1.0, 2.0]);
    }
}
