//! What an agent says beside its estimates, so that they can be explained.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{PerResource, Quantity};

const VERSION: u32 = 1;

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    version: u32,
    pub estimator: String,
    #[serde(flatten)]
    pub figures: PerResource<Figures>,
}

/// The usage behind the estimate of one resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    /// By all pods, pinned ones too.
    pub used: Quantity,
    /// The percentage that is in use of the memory, or of the CPUs that are not pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<u16>,
    /// The most that the pods of the shared pool are expected to use.
    pub peak: Quantity,
    /// How many pods count at their full request.
    pub unmeasured: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<Pressure>,
}

impl Figures {
    /// The share of the resource that is in use. An agent of the first release gives only what all pods use.
    pub fn load(&self, physical: Quantity) -> f64 {
        self.load.map_or(self.used.approximate() / physical.approximate(), |percent| f64::from(percent) / 100.0)
    }
}

/// A sign that a node has enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pressure {
    CpuStalls,
    MemoryStalls,
    MemoryPressure,
    OomKill,
}

impl Summary {
    pub fn new(estimator: &str, figures: PerResource<Figures>) -> Self {
        Self { version: VERSION, estimator: estimator.into(), figures }
    }

    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|read: &Self| read.version == VERSION)
    }
}

impl fmt::Display for Pressure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CpuStalls => "tasks stall for CPU",
            Self::MemoryStalls => "tasks stall for memory",
            Self::MemoryPressure => "the kubelet reports MemoryPressure",
            Self::OomKill => "a process was OOM-killed for want of memory on the node",
        })
    }
}
