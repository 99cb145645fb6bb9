//! What a pod asks of a kubelet's CPU, memory and device managers.

use std::collections::BTreeMap;

use crate::overcommit::ContainerRole;

/// Only a pod that is Guaranteed or names an extended resource has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodShape {
    /// Init containers and sidecars come first, in their order.
    pub containers: Vec<ContainerShape>,
    /// The CPU and memory managers pass such a pod over, unless an alpha feature is on.
    pub has_pod_level_resources: bool,
}

/// What the managers would give one container to itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContainerShape {
    pub role: ContainerRole,
    pub cpus: u32,
    /// Bytes by `memory` or `hugepages-<size>`.
    pub memory: BTreeMap<String, u64>,
    /// As in `1.1Gi`, which the memory manager cannot read.
    pub has_fractional_bytes: bool,
    pub devices: BTreeMap<String, u32>,
}

impl PodShape {
    /// The CPUs that the pod holds at least, under the static policy.
    pub fn pinned_cpus(&self) -> u32 {
        self.peak(|container| container.cpus.into()).try_into().unwrap_or(u32::MAX)
    }

    /// How many it takes of an extended resource.
    pub fn devices(&self, resource: &str) -> u64 {
        self.peak(|container| container.devices.get(resource).copied().unwrap_or(0).into())
    }

    /// The most that its containers need at one time.
    pub(super) fn peak(&self, amount_of: impl Fn(&ContainerShape) -> u64) -> u64 {
        let mut lasting: u64 = 0;
        let mut peak = 0;
        for container in &self.containers {
            let at_its_start = lasting.saturating_add(amount_of(container));
            peak = peak.max(at_its_start);
            if container.role != ContainerRole::Init {
                lasting = at_its_start;
            }
        }
        peak
    }
}
