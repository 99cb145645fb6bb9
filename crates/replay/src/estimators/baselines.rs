//! What the product's estimators are compared with.

use std::ops::Range;

use plimsoll_core::estimate::TargetLoad;

use crate::case::Case;
use crate::simulation::{MAX_RATIO, Node, Policy, Tenant};

/// A pod's percentile is worked out anew after this many steps.
const PERCENTILE_PERIOD: usize = 12;

fn ratio_for_peak(peak: f64, node: &Node<'_>) -> f64 {
    (node.requested + node.allocatable - peak) / node.allocatable
}

/// The last `history` steps before `step` in which the tenant ran.
fn recent(tenant: Tenant<'_>, step: usize, history: usize) -> Range<usize> {
    tenant.start.max(step.saturating_sub(history))..step
}

pub(super) struct Static(pub(super) f64);

impl Policy for Static {
    fn ratio(&mut self, _: &Node<'_>) -> f64 {
        self.0
    }
}

impl Policy for TargetLoad {
    fn ratio(&mut self, node: &Node<'_>) -> f64 {
        TargetLoad::ratio(*self, node.allocatable, node.requested, node.used)
    }
}

/// From Bashir et al., "Take it to the limit", EuroSys 2021, as is [`Percentile`].
pub(super) struct NSigma {
    n: f64,
    warm: usize,
    history: usize,
    /// By node and step, the usage and the requests of the pods that are present and warm now. Whole numbers, so exact.
    totals: Vec<Vec<(f64, f64)>>,
}

impl NSigma {
    pub(super) fn new(n: f64, warm: usize, history: usize, case: Case<'_>) -> Self {
        Self { n, warm, history, totals: vec![vec![(0.0, 0.0); case.trace.steps]; case.nodes] }
    }

    fn add(&mut self, node: &Node<'_>, tenant: Tenant<'_>, steps: Range<usize>, sign: f64) {
        for step in steps {
            self.totals[node.number][step].0 += sign * tenant.pod.usage(step);
            self.totals[node.number][step].1 += sign * tenant.pod.request;
        }
    }
}

impl Policy for NSigma {
    fn leave(&mut self, _: usize, tenant: Tenant<'_>, node: &Node<'_>) {
        if node.step - tenant.start > self.warm {
            self.add(node, tenant, recent(tenant, node.step - 1, self.history), -1.0);
        }
    }

    fn ratio(&mut self, node: &Node<'_>) -> f64 {
        let mut warm_requests = 0.0;
        let warm = self.warm;
        for &tenant in node.tenants.iter().filter(|tenant| node.step - tenant.start >= warm) {
            let is_new = node.step - tenant.start == warm;
            self.add(node, tenant, recent(tenant, node.step, if is_new { self.history } else { 1 }), 1.0);
            warm_requests += tenant.pod.request;
        }
        let window = &self.totals[node.number][node.step.saturating_sub(self.history)..node.step];
        let loads = window.iter().filter(|(_, requested)| *requested > 0.0).map(|(used, requested)| used / requested);
        let [count, sum, squares] =
            loads.fold([0.0; 3], |[count, sum, squares], x| [count + 1.0, sum + x, squares + x * x]);
        let mean = sum / f64::max(count, 1.0);
        let deviation = (squares / count.max(1.0) - mean * mean).max(0.0).sqrt();
        ratio_for_peak(node.requested - warm_requests + warm_requests * (mean + self.n * deviation).min(1.0), node)
    }
}

pub(super) struct Percentile {
    margin: f64,
    percent: f64,
    warm: usize,
    history: usize,
    /// For each node and tenant.
    peaks: Vec<Vec<f64>>,
    scratch: Vec<f64>,
}

impl Percentile {
    pub(super) fn new(margin: f64, percent: f64, warm: usize, history: usize, case: Case<'_>) -> Self {
        Self { margin, percent, warm, history, peaks: vec![Vec::new(); case.nodes], scratch: Vec::new() }
    }
}

impl Policy for Percentile {
    fn leave(&mut self, index: usize, _: Tenant<'_>, node: &Node<'_>) {
        self.peaks[node.number].remove(index);
    }

    fn ratio(&mut self, node: &Node<'_>) -> f64 {
        let mut total = 0.0;
        for (peak, &tenant) in self.peaks[node.number].iter_mut().zip(&node.tenants) {
            let age = node.step - tenant.start;
            if age.is_multiple_of(PERCENTILE_PERIOD) && age + PERCENTILE_PERIOD > self.warm {
                self.scratch.clear();
                self.scratch.extend(recent(tenant, node.step, self.history).map(|step| tenant.pod.usage(step)));
                let rank = (self.percent * self.scratch.len() as f64 / 100.0).ceil() as usize;
                *peak = self.margin * *self.scratch.select_nth_unstable_by(rank.max(1) - 1, f64::total_cmp).1;
            }
            total += if age < self.warm { tenant.pod.request } else { *peak };
        }
        ratio_for_peak(total, node)
    }

    fn arrive(&mut self, tenant: Tenant<'_>, node: &Node<'_>) {
        self.peaks[node.number].push(tenant.pod.request);
    }
}

/// Knows the future, and puts each pod on the first node that it will not overload. It is greedy, so no proven maximum.
pub(super) struct Oracle {
    /// By node and step, the usage of all pods admitted so far.
    planned: Vec<Vec<f64>>,
    /// By node, the step that kept the last pod out. The same pod is asked about again and again.
    obstacles: Vec<usize>,
}

impl Oracle {
    pub(super) fn new(case: Case<'_>) -> Self {
        Self { planned: vec![vec![0.0; case.trace.steps]; case.nodes], obstacles: vec![0; case.nodes] }
    }

    fn can_take(&mut self, Tenant { pod, start, end, .. }: Tenant<'_>, node: &Node<'_>) -> bool {
        let planned = &self.planned[node.number];
        let life = start..end.min(planned.len());
        let likeliest = Some(self.obstacles[node.number]).filter(|step| life.contains(step));
        let overloads = |&step: &usize| planned[step] + pod.usage(step) > node.allocatable;
        let obstacle = || likeliest.into_iter().chain(life.rev()).find(overloads);
        node.requested + pod.request <= node.allocatable
            || obstacle().map(|step| self.obstacles[node.number] = step).is_none()
    }
}

impl Policy for Oracle {
    fn ratio(&mut self, _: &Node<'_>) -> f64 {
        MAX_RATIO
    }

    fn place(&mut self, tenant: Tenant<'_>, fitting: &mut dyn Iterator<Item = (&Node<'_>, f64)>) -> Option<usize> {
        fitting.map(|(node, _)| node).find(|node| self.can_take(tenant, node)).map(|node| node.number)
    }

    fn arrive(&mut self, Tenant { pod, start, end, .. }: Tenant<'_>, node: &Node<'_>) {
        for (step, planned) in self.planned[node.number].iter_mut().enumerate().take(end).skip(start) {
            *planned += pod.usage(step);
        }
    }
}
