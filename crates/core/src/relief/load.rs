//! How full a node is, and the marks at which that matters.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Quantity, QuantityError, Resource};

/// A node is overloaded when less than this share of it is free.
const HEADROOM: f64 = 0.03;
/// A pod's memory grows as fast on a small node as on a large one. So this much is kept free, up to a tenth of the node.
const LEAST_FREE_BYTES: f64 = 1_073_741_824.0;
const LARGEST_HEADROOM: f64 = 0.1;
/// The kubelet's default for `memory.available`.
const DEFAULT_HARD_THRESHOLD: f64 = 104_857_600.0;

/// What is in use of the shared pool's CPUs, or of the memory that can be used before the kubelet evicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub used: f64,
    pub size: f64,
}

impl Load {
    pub fn share(self) -> f64 {
        self.used / self.size
    }

    /// The use from which an overload begins.
    pub fn overloaded_from(self, resource: Resource) -> f64 {
        self.size - self.headroom(resource)
    }

    /// The use at which it has ended.
    pub fn relieved_at(self, resource: Resource) -> f64 {
        self.size - self.headroom(resource) * 5.0 / 3.0
    }

    /// The use up to which a node takes an evicted pod. CPU moves about more than memory does.
    pub(super) fn bearable(self, resource: Resource) -> f64 {
        self.size - self.headroom(resource) * if resource == Resource::Cpu { 10.0 / 3.0 } else { 2.0 }
    }

    /// Whether an overload is so near that it could begin and do harm between two ordinary samples.
    pub fn is_near_overload(self, resource: Resource) -> bool {
        self.used >= self.overloaded_from(resource) - LARGEST_HEADROOM * self.size
    }

    /// The size, less what a small node keeps free beyond the usual share.
    pub fn usable(self, resource: Resource) -> f64 {
        self.size - (self.headroom(resource) - HEADROOM * self.size)
    }

    pub(super) fn is_plausible(self) -> bool {
        self.size > 0.0 && self.size.is_finite() && (0.0..=10.0 * self.size).contains(&self.used)
    }

    fn headroom(self, resource: Resource) -> f64 {
        let least = if resource == Resource::Memory { LEAST_FREE_BYTES } else { 0.0 };
        least.min(LARGEST_HEADROOM * self.size).max(HEADROOM * self.size)
    }
}

/// The kubelet's `memory.available` under `evictionHard` and `evictionSoft`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EvictionThresholds {
    pub hard: Option<Threshold>,
    pub soft: Option<Threshold>,
}

/// How much memory the kubelet keeps available.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Bytes(f64),
    Share(f64),
}

impl FromStr for Threshold {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let number = |text: &str| text.parse().map(Quantity::approximate);
        match text.strip_suffix('%') {
            // To the kubelet, 100% turns the threshold off.
            Some(percent) => Ok(Self::Share(number(percent)? % 100.0 / 100.0)),
            None => Ok(Self::Bytes(number(text)?)),
        }
    }
}

impl EvictionThresholds {
    /// The kubelet holds both the pods and the whole machine to its thresholds. This is the one that has less left.
    pub fn load(self, pods: Load, machine: Option<Load>) -> Load {
        let bytes = |threshold| match threshold {
            Threshold::Bytes(bytes) => bytes,
            Threshold::Share(share) => share * machine.map_or(pods.size, |machine| machine.size),
        };
        let hard = self.hard.map_or(DEFAULT_HARD_THRESHOLD, bytes);
        let kept = self.soft.map_or(hard, bytes).max(hard);
        // The hard threshold is already taken out of the allocatable.
        let of_pods = Load { size: pods.size - (kept - hard), ..pods };
        let of_machine = machine.map(|machine| Load { size: machine.size - kept, ..machine });
        let left = |load: &Load| load.overloaded_from(Resource::Memory) - load.used;
        let views = of_machine.into_iter().chain([of_pods]).filter(|load| load.size > 0.0);
        views.min_by(|a, b| left(a).total_cmp(&left(b))).unwrap_or(pods)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GI: f64 = LEAST_FREE_BYTES;

    #[test]
    fn a_small_node_keeps_a_larger_share_of_its_memory_free() {
        for (gibibytes, want) in [(2.0, 90), (16.0, 94), (128.0, 97)] {
            let load = Load { used: 0.0, size: gibibytes * GI };
            assert_eq!((load.overloaded_from(Resource::Memory) / load.size * 100.0).round() as u32, want);
        }
    }

    #[test]
    fn memory_is_judged_by_whichever_of_the_kubelets_thresholds_is_nearest() {
        let load = |used: f64, size: f64| Load { used: used * GI, size: size * GI };
        for (case, hard, soft, machine_used, want) in [
            ("the pods fill their share first", "1Gi", "", 52.0, load(50.0, 90.0)),
            ("the host's services overrun their reservation", "1Gi", "", 80.0, load(80.0, 99.0)),
            ("a soft threshold lies above the hard one", "1Gi", "11Gi", 52.0, load(50.0, 80.0)),
            ("a threshold is a share of the machine", "25%", "", 52.0, load(52.0, 75.0)),
            ("a threshold is off", "100%", "", 80.0, load(80.0, 100.0)),
            ("a threshold is absurd", "1Gi", "1Ti", 52.0, load(50.0, 90.0)),
        ] {
            let thresholds = EvictionThresholds { hard: hard.parse().ok(), soft: soft.parse().ok() };
            assert_eq!(thresholds.load(load(50.0, 90.0), Some(load(machine_used, 100.0))), want, "{case}");
        }
    }
}
