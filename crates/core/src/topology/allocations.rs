//! What the kubelet can hand out, and has handed out.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Sum;
use std::sync::Arc;

use super::Machine;
use crate::CpuSet;

/// CPUs, memory and devices that the kubelet can hand out, or has.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allocations {
    pub cpus: CpuSet,
    pub memory: Vec<MemoryBlock>,
    pub devices: Vec<Device>,
}

/// Pinned memory or huge pages, in one zone or across several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemoryBlock {
    /// `memory` or `hugepages-<size>`.
    pub resource: String,
    /// The total over all of its zones.
    pub bytes: u64,
    pub zones: BTreeSet<u32>,
}

/// A device that is near several zones has an entry for each. Some plugins list one for every mebibyte of a GPU's
/// memory, so an entry is small and shares its names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device {
    pub resource: Arc<str>,
    pub id: Arc<str>,
    pub zone: Option<u32>,
}

/// What the kubelet has given to one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodAllocations {
    pub containers: BTreeMap<String, Allocations>,
    /// The kubelet does not list these. They keep their CPUs and devices for the pod's whole life, and the other
    /// containers reuse some of those.
    pub init_containers: BTreeMap<String, Allocations>,
    /// With pod-level resource managers, the pod's whole allocation, which includes its containers'.
    pub pod_level: Allocations,
}

impl Device {
    /// What all entries of one device have in common.
    pub fn identity(&self) -> (&str, &str) {
        (&self.resource, &self.id)
    }
}

impl Allocations {
    /// The zones that any of this lies in.
    pub fn zones(&self, machine: &Machine) -> BTreeSet<u32> {
        let with_cpus = machine.nodes.iter().filter(|(_, node)| self.cpus.iter().any(|cpu| node.cpus.contains(cpu)));
        let memory = self.memory.iter().flat_map(|block| &block.zones);
        let devices = self.devices.iter().flat_map(|device| &device.zone);
        with_cpus.map(|(id, _)| id).chain(memory).chain(devices).copied().collect()
    }

    /// Keeps the lists sorted, so that equal allocations compare equal in whatever order the kubelet gave them.
    pub fn include(&mut self, other: Self) {
        self.cpus.extend(other.cpus.iter());
        self.memory.extend(other.memory);
        self.memory.sort();
        self.devices.extend(other.devices);
        self.devices.sort();
        self.devices.dedup();
    }
}

impl Sum for Allocations {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut total, part| {
            total.include(part);
            total
        })
    }
}

impl PodAllocations {
    pub fn cpus(&self) -> CpuSet {
        self.parts().flat_map(|part| part.cpus.iter()).collect()
    }

    fn parts(&self) -> impl Iterator<Item = &Allocations> {
        self.containers.values().chain(self.init_containers.values()).chain([&self.pod_level])
    }

    pub fn total(&self) -> Allocations {
        let mut total: Allocations = self.parts().cloned().sum();
        if !self.pod_level.memory.is_empty() {
            total.memory.clone_from(&self.pod_level.memory);
        }
        total
    }
}
