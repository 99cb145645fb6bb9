use std::collections::BTreeMap;

use super::{Allocations, MemoryBlock};
use crate::{CpuSet, Quantity};

pub(super) const CPU: &str = "cpu";
pub(super) const MEMORY: &str = "memory";

/// The hardware, as the kernel describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    /// By the kernel's id, which need not be dense.
    pub nodes: BTreeMap<u32, NumaNode>,
    /// The CPU lists of a hybrid processor by kind, such as `cpu_core` and `cpu_atom`.
    pub cpu_kinds: BTreeMap<String, String>,
    /// Where the kernel's description contradicts itself, and what was made of that.
    pub warnings: Vec<String>,
}

/// One NUMA node, as the kernel shows it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NumaNode {
    /// Online ones only.
    pub cpus: CpuSet,
    /// In bytes, huge pages included. `None` if it could not be read.
    pub memory: Option<u64>,
    /// The number of pages by their size in bytes.
    pub huge_pages: BTreeMap<u64, u64>,
    pub distances: BTreeMap<u32, u32>,
    /// The package of its first CPU.
    pub socket: Option<u32>,
}

impl NumaNode {
    /// Bytes by resource name.
    pub(super) fn memory_capacity(&self) -> BTreeMap<String, u64> {
        let huge_pages = self
            .huge_pages
            .iter()
            .map(|(&size, &count)| (format!("hugepages-{}", Quantity::from_bytes(size)), size.saturating_mul(count)));
        huge_pages.chain(self.memory.map(|bytes| (MEMORY.to_owned(), bytes))).collect()
    }
}

impl Machine {
    /// What a kubelet that reserved nothing would call allocatable.
    pub fn everything(&self) -> Allocations {
        let mut memory = Vec::new();
        for (&id, node) in &self.nodes {
            let capacity = node.memory_capacity();
            let huge =
                capacity.iter().filter(|(name, _)| *name != MEMORY).fold(0, |sum: u64, (_, &n)| sum.saturating_add(n));
            memory.extend(capacity.into_iter().map(|(resource, bytes)| {
                let bytes = if resource == MEMORY { bytes.saturating_sub(huge) } else { bytes };
                MemoryBlock { resource, bytes, zones: [id].into() }
            }));
        }
        Allocations {
            cpus: self.nodes.values().flat_map(|node| node.cpus.iter()).collect(),
            memory,
            devices: Vec::new(),
        }
    }
}
