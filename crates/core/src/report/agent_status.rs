//! What an agent says about itself and its kubelet, beside its measurements.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::overcommit::UnmirroredPods;

const VERSION: u32 = 1;

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentStatus {
    version: u32,
    /// Whether its estimator is on.
    pub estimates: bool,
    /// Whether the kubelet has the kernel protect the memory that pods request, as MemoryQoS can.
    pub protected_memory: bool,
    /// What the agent has not been able to read.
    pub missing: BTreeSet<Signal>,
    /// `None` until the kubelet and the API server have both listed their pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unmirrored: Option<UnmirroredPods>,
}

/// Something that an agent reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Signal {
    /// The topology manager's policy.
    KubeletSettings,
    /// The kubelet's pod resources service, and the machine's zones.
    Allocations,
    Pods,
    Node,
    /// The pods' cgroups.
    Usage,
    /// The kernel's pressure stall information.
    Stalls,
    /// One that a later release knows.
    #[serde(other)]
    Other,
}

impl AgentStatus {
    pub fn new(
        estimates: bool,
        protected_memory: bool,
        missing: BTreeSet<Signal>,
        unmirrored: Option<UnmirroredPods>,
    ) -> Self {
        Self { version: VERSION, estimates, protected_memory, missing, unmirrored }
    }

    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|read: &Self| read.version == VERSION)
    }
}
