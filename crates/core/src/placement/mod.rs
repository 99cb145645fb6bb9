//! Where a pod can run: whether a node's kubelet would admit it, and which node suits it best.
//!
//! The agent publishes [`KubeletFacts`]. [`predict`] plays the kubelet's admission on them, and [`Zones`] does that for
//! every order in which the kubelet may take the pods that are on their way.

mod facts;
mod heat;
mod kubelet;
mod shape;
mod steering;
mod zones;

pub use facts::{
    DeviceGroup, KubeletFacts, KubeletRules, KubeletState, MAX_ZONES, Mask, MemoryAmounts, Scope, TopologyPolicy,
    ZoneState,
};
pub use heat::{HotTaint, PoolMember, hot_taints, is_hot};
pub use kubelet::{Prediction, Rejection, predict};
pub use shape::{ContainerShape, PodShape};
pub use steering::{Course, MAX_SCORE, Prospect, score, steer};
pub use zones::{ZoneFit, Zones};
