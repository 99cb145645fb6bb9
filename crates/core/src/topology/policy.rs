//! The kubelet's topology manager settings, and the combinations that defeat NUMA-aware scheduling.

use std::collections::BTreeMap;

use super::Zone;
use super::machine::{CPU, MEMORY};

const SINGLE_NUMA_NODE: &str = "single-numa-node";

/// In the kubelet's own words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManagerPolicy {
    pub policy: String,
    pub scope: String,
    pub max_numa_nodes: Option<u32>,
}

impl Default for ManagerPolicy {
    fn default() -> Self {
        Self { policy: "none".into(), scope: "container".into(), max_numa_nodes: None }
    }
}

/// A setting of the kubelet that defeats NUMA-aware scheduling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Warning {
    #[error(
        "no zone has memory to pin, so NUMA-aware schedulers will refuse every pod that requests memory here; \
         set the kubelet's memoryManagerPolicy to Static and do not exclude memory, if you can do without overcommitting \
         memory there, which that policy rules out"
    )]
    NoPinnableMemory,
    #[error(
        "no zone has a CPU to pin, so NUMA-aware schedulers will refuse every Guaranteed pod here; \
         set the kubelet's cpuManagerPolicy to static, and do not exclude cpu"
    )]
    NoPinnableCpus,
}

impl Warning {
    pub const ALL: [Self; 2] = [Self::NoPinnableMemory, Self::NoPinnableCpus];

    /// The resource that is missing.
    pub fn resource(self) -> &'static str {
        match self {
            Self::NoPinnableMemory => MEMORY,
            Self::NoPinnableCpus => CPU,
        }
    }
}

impl ManagerPolicy {
    /// Only under this policy does the scheduler filter nodes by their zones.
    pub fn is_single_numa_node(&self) -> bool {
        self.policy == SINGLE_NUMA_NODE
    }

    /// The name for the deprecated `topologyPolicies` field.
    pub fn legacy_name(&self) -> String {
        let policy = match self.policy.as_str() {
            SINGLE_NUMA_NODE => Some("SingleNUMANode"),
            "restricted" => Some("Restricted"),
            "best-effort" => Some("BestEffort"),
            _ => None,
        };
        let scope = match self.scope.as_str() {
            "container" => Some("ContainerLevel"),
            "pod" => Some("PodLevel"),
            _ => None,
        };
        policy.zip(scope).map_or("None".into(), |(policy, scope)| format!("{policy}{scope}"))
    }

    pub fn warnings(&self, zones: &BTreeMap<u32, Zone>) -> Vec<Warning> {
        let offers = |name| zones.values().any(|zone| zone.resources.get(name).is_some_and(|r| r.allocatable > 0));
        Warning::ALL.into_iter().filter(|warning| self.is_single_numa_node() && !offers(warning.resource())).collect()
    }
}
