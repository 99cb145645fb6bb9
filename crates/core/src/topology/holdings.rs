//! What the kubelet can hand out, and has handed out.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Sum;

use super::Machine;
use crate::CpuSet;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Holdings {
    pub cpus: CpuSet,
    pub memory: Vec<MemoryBlock>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemoryBlock {
    /// `memory` or `hugepages-<size>`.
    pub resource: String,
    /// The total over all of its zones.
    pub bytes: u64,
    pub zones: BTreeSet<u32>,
}

/// A device that is near several zones may come as one entry or as one per zone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Device {
    pub resource: String,
    pub id: String,
    pub zones: BTreeSet<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodHoldings {
    pub containers: BTreeMap<String, Holdings>,
    /// With pod-level resource managers, the pod's whole allocation, which includes its containers'.
    pub pod_level: Holdings,
}

impl Holdings {
    /// The zones that any of this lies in.
    pub fn zones(&self, machine: &Machine) -> BTreeSet<u32> {
        let with_cpus = machine.nodes.iter().filter(|(_, node)| self.cpus.iter().any(|cpu| node.cpus.contains(cpu)));
        let memory = self.memory.iter().flat_map(|block| &block.zones);
        let devices = self.devices.iter().flat_map(|device| &device.zones);
        with_cpus.map(|(id, _)| id).chain(memory).chain(devices).copied().collect()
    }

    /// Keeps the lists sorted, so that equal holdings compare equal in whatever order the kubelet gave them.
    pub fn include(&mut self, other: Self) {
        self.cpus.extend(other.cpus.iter());
        self.memory.extend(other.memory);
        self.memory.sort();
        self.devices.extend(other.devices);
        self.devices.sort();
    }
}

impl Sum for Holdings {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut total, part| {
            total.include(part);
            total
        })
    }
}

impl PodHoldings {
    pub fn total(&self) -> Holdings {
        let mut total: Holdings = self.containers.values().chain([&self.pod_level]).cloned().sum();
        if !self.pod_level.memory.is_empty() {
            total.memory.clone_from(&self.pod_level.memory);
        }
        total
    }
}
