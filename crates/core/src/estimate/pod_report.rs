//! The pods' histories, as an agent hands them to the controller.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{PodHistory, Tick};
use crate::{PerResource, PodTag, Resource};

const VERSION: u32 = 1;
/// The report has to fit in an annotation. A node with more pods goes by its agent's own estimate.
const MAX_PODS: usize = 350;
/// In place of a last sample: there is none yet, or there should be one.
const NOT_YET: i32 = -1;
const LOST: i32 = -2;

/// The last sample, the mean and the peak in millicores or mebibytes, and the seconds that they cover.
type Figures = [i32; 4];

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodReport {
    version: u32,
    warm_up_millis: u64,
    /// Something is stale or unknown, so the ratio must not rise.
    pub is_blind: bool,
    /// Sorted. Each has its CPU, then its memory.
    pods: Vec<(PodTag, Figures, Figures)>,
    /// The same for what uses the node and is no pod of the API server's.
    strays: Vec<(Figures, Figures)>,
}

impl PodReport {
    /// A stray has no tag. `None` if there are too many.
    pub fn new<'a>(
        histories: impl Iterator<Item = (Option<PodTag>, &'a PerResource<PodHistory>)>,
        warm_up: Duration,
        is_blind: bool,
    ) -> Option<Self> {
        let warm_up_millis = warm_up.as_millis().try_into().ok()?;
        let mut report = Self { version: VERSION, warm_up_millis, is_blind, pods: Vec::new(), strays: Vec::new() };
        for (tag, history) in histories {
            let [cpu, memory] = Resource::ALL.map(|resource| pack(resource, &history[resource], report.tick()));
            match tag {
                Some(tag) => report.pods.push((tag, cpu, memory)),
                None => report.strays.push((cpu, memory)),
            }
        }
        report.pods.sort_unstable();
        (report.pods.len() + report.strays.len() <= MAX_PODS).then_some(report)
    }

    pub fn read(text: &str) -> Option<Self> {
        let mut report: Self = serde_json::from_str(text).ok()?;
        report.pods.shrink_to_fit();
        (report.version == VERSION && report.pods.is_sorted() && report.pods.len() + report.strays.len() <= MAX_PODS)
            .then_some(report)
    }

    pub fn warm_up(&self) -> Duration {
        Duration::from_millis(self.warm_up_millis)
    }

    pub fn tick(&self) -> Tick {
        Tick::new(Duration::ZERO, self.warm_up())
    }

    /// A pod that has come since the report has no history yet.
    pub fn history(&self, pod: PodTag, resource: Resource, request: f64) -> PodHistory {
        let found = self.pods.binary_search_by_key(&pod, |&(tag, ..)| tag).ok().map(|place| self.pods[place]);
        let history = found.map(|(_, cpu, memory)| unpack(resource, PerResource { cpu, memory }[resource]));
        PodHistory { request, ..history.unwrap_or_default() }
    }

    pub fn strays(&self, resource: Resource) -> impl Iterator<Item = PodHistory> {
        self.strays.iter().map(move |&(cpu, memory)| unpack(resource, PerResource { cpu, memory }[resource]))
    }
}

fn unit(resource: Resource) -> f64 {
    PerResource { cpu: 0.001, memory: 1_048_576.0 }[resource]
}

fn pack(resource: Resource, pod: &PodHistory, tick: Tick) -> Figures {
    let units = |amount: f64| (amount / unit(resource)).ceil() as i32;
    let usage = pod.usage.map_or(if pod.is_lost(tick) { LOST } else { NOT_YET }, units);
    [usage, units(pod.mean), units(pod.peak), pod.observed.ceil() as i32]
}

fn unpack(resource: Resource, [usage, mean, peak, observed]: Figures) -> PodHistory {
    let amount = |units: i32| f64::from(units.max(0)) * unit(resource);
    PodHistory {
        usage: (usage >= 0).then(|| amount(usage)),
        unseen: if usage == NOT_YET { 0.0 } else { f64::INFINITY },
        mean: amount(mean),
        peak: amount(peak.max(mean)),
        observed: observed.max(0).into(),
        ..PodHistory::default()
    }
}
