//! The endless queue of pods, each of which behaves like one of the trace's workloads.

use crate::case::{Case, Stress};
use crate::trace::Workload;

/// An hour, six hours, a day, three days and a week.
const LIFETIME_SECONDS: [u64; 5] = [3600, 21_600, 86_400, 259_200, 604_800];
const PERCENT_UNKNOWN: u64 = 30;
const REPLICAS: u64 = 8;

/// A pod that waits for a node.
#[derive(Clone, Copy)]
pub(crate) struct Pod<'a> {
    pub(crate) request: f64,
    /// Its workload, as the estimator knows it.
    pub(crate) owner: Option<usize>,
    workload: &'a Workload,
    /// From that step on it behaves like that one, in proportion to their requests.
    change: Option<(usize, &'a Workload)>,
    /// In steps.
    pub(crate) lifetime: usize,
}

impl Pod<'_> {
    pub(crate) fn usage(&self, step: usize) -> f64 {
        match self.change {
            Some((from, other)) if step >= from => (other.usage(step) * self.request / other.request).round(),
            _ => self.workload.usage(step),
        }
    }
}

pub(crate) fn backlog(case: Case<'_>, seed: u64) -> impl Iterator<Item = Pod<'_>> {
    let steps = |seconds: u64| (seconds as f64 * case.longevity / case.trace.step_seconds as f64).ceil() as usize;
    let lifetimes = LIFETIME_SECONDS.map(steps);
    let lottery = Lottery::new(case.workloads());
    let is_under = move |stress| case.stress == Some(stress);
    (0..).map_while(move |number: u64| {
        let draw = |number: u64| split_mix((seed << 48).wrapping_add(number));
        let z = draw(number);
        let place = lottery.draw(if is_under(Stress::Replicas) { draw(number - number % REPLICAS) } else { z })?;
        let workload = lottery.workloads[place];
        let other = lottery.workloads[split_mix(place as u64) as usize % lottery.workloads.len()];
        Some(Pod {
            request: workload.request,
            owner: Some(workload.owner)
                .filter(|_| !(is_under(Stress::Unknown) && split_mix(!z) % 100 < PERCENT_UNKNOWN)),
            workload,
            change: (is_under(Stress::Change) && place % 2 == 0).then_some((case.trace.steps / 2, other)),
            lifetime: lifetimes[(z as u32 % 5) as usize],
        })
    })
}

/// Draws each workload as often as it ran.
struct Lottery<'a> {
    workloads: Vec<&'a Workload>,
    /// The sum of the weights up to and with each.
    cumulative: Vec<u64>,
    heaviest: u64,
}

impl<'a> Lottery<'a> {
    fn new(workloads: Vec<&'a Workload>) -> Self {
        let weights = || workloads.iter().map(|workload| workload.weight());
        let cumulative = weights().scan(0, |sum, weight| {
            *sum += weight;
            Some(*sum)
        });
        Self { cumulative: cumulative.collect(), heaviest: weights().max().unwrap_or(0), workloads }
    }

    /// A uniform draw stands with the chance of its weight, and is otherwise made again by weight. So equal weights
    /// give the uniform draw, and a missing sample changes hardly any.
    fn draw(&self, z: u64) -> Option<usize> {
        let uniform = ((z >> 32) as usize).checked_rem(self.workloads.len())?;
        let chance = split_mix(z);
        if chance % self.heaviest < self.workloads[uniform].weight() {
            return Some(uniform);
        }
        let ticket = split_mix(chance) % self.cumulative.last()?;
        Some(self.cumulative.partition_point(|&sum| sum <= ticket))
    }
}

/// One round of SplitMix64, so that any implementation can draw the same backlog.
fn split_mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ (z >> 31)
}
