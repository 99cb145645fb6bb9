//! What each NUMA zone has and has left, in the terms of the NodeResourceTopologyMatch scheduler plugin.

mod allocations;
mod fingerprint;
mod kubelet_state;
mod machine;
mod pinning;
mod placement;
mod pods;
mod policy;
mod snapshot;
mod unmirrored;
mod zones;

pub use allocations::{Allocations, Device, MemoryBlock, PodAllocations};
pub use fingerprint::fingerprint;
pub use kubelet_state::{Cores, MemoryState, MemoryZone};
pub use machine::{Machine, NumaNode};
pub use pinning::{Checkpoints, PinnedCpus, Pinning};
pub use pods::{
    ContainerFacts, ExclusiveRule, FingerprintSettings, Informer, Method, NodePods, Phase, PodFacts, PodKey,
};
pub use policy::{ManagerPolicy, Warning};
pub use snapshot::{Observation, Settings, Topology, attribute};
pub(crate) use zones::account;
pub use zones::{Zone, ZoneResource};

/// Whether a resource is counted in bytes, and pinned by the kubelet's memory manager.
pub fn is_memory(resource: &str) -> bool {
    resource == "memory" || resource.starts_with("hugepages-")
}
