//! A copy of the samples of one node's pods, step by step. Fetching each from its pod would miss the processor's caches.

use std::ops::Range;

use plimsoll_core::Resource;

use crate::history::Pod;

/// How many are copied at a time.
const STEPS: usize = 64;
/// For pods that arrive before the next copy.
const SPARE_COLUMNS: usize = 8;

/// Of one resource. It has a row for each step, and a column for each pod.
#[derive(Default)]
pub(super) struct Samples {
    /// Empty if it has to be copied anew.
    steps: Range<usize>,
    pods: usize,
    columns: usize,
    cells: Vec<Option<u32>>,
}

impl Samples {
    /// One for each of `pods`, which are those that were pushed and not removed.
    pub(super) fn at<'a>(
        &mut self,
        resource: Resource,
        step: usize,
        pods: impl ExactSizeIterator<Item = Option<&'a Pod>>,
    ) -> &[Option<u32>] {
        if !self.steps.contains(&step) {
            let first = step - step % STEPS;
            self.steps = first..first + STEPS;
            self.pods = 0;
            self.columns = pods.len() + SPARE_COLUMNS;
            self.cells.resize(STEPS * self.columns, None);
            pods.for_each(|pod| self.push(resource, pod));
        }
        &self.cells[(step - self.steps.start) * self.columns..][..self.pods]
    }

    pub(super) fn push(&mut self, resource: Resource, pod: Option<&Pod>) {
        if self.pods == self.columns {
            self.steps = 0..0;
        }
        for (row, step) in self.steps.clone().enumerate() {
            self.cells[row * self.columns + self.pods] = pod.and_then(|pod| pod.units(resource, step));
        }
        self.pods += 1;
    }

    pub(super) fn remove(&mut self, column: usize) {
        for row in 0..self.steps.len() {
            self.cells[row * self.columns..][column..self.pods].rotate_left(1);
        }
        self.pods -= 1;
    }
}
