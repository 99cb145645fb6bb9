//! Which pods the scheduler hashes. The fingerprint is of use only if the agent hashes the same ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::Amounts;

/// A pod's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodKey {
    pub namespace: String,
    pub name: String,
}

impl PodKey {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for PodKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// A pod's phase, as far as zones and the fingerprint depend on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    /// Succeeded or Failed.
    Finished,
}

/// A pod as the API server has it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodFacts {
    pub uid: String,
    /// For a static pod, the UID by which the kubelet knows it.
    pub static_uid: Option<String>,
    /// `namespace/Kind/name`.
    pub workload: Option<String>,
    pub requests: Amounts,
    pub phase: Phase,
    /// The kubelet has admitted it.
    pub is_accepted: bool,
    /// Whether it has a [`PodShape`](crate::placement::PodShape).
    pub has_shape: bool,
    pub containers: Vec<ContainerFacts>,
}

impl PodFacts {
    /// The UID in the kubelet's checkpoints and in the names of its cgroups.
    pub fn kubelet_uid(&self) -> &str {
        self.static_uid.as_ref().unwrap_or(&self.uid)
    }
}

/// A node's pods, as the API server has them.
pub type NodePods = BTreeMap<PodKey, PodFacts>;

/// What the API server says of one container.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContainerFacts {
    pub name: String,
    /// An init container that is no sidecar.
    pub runs_to_completion: bool,
    /// It is in a Guaranteed pod and requests whole CPUs, memory or huge pages.
    pub may_be_pinned: bool,
    pub extended_resources: Vec<String>,
}

/// Which pods the scheduler hashes, and so the agent must.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FingerprintSettings {
    pub method: Method,
    pub informer: Informer,
    pub exclusive_rule: ExclusiveRule,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    All,
    WithExclusiveResources,
}

/// The scheduler's `cache.informerMode`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Informer {
    /// Pods in any phase but Pending.
    #[default]
    Dedicated,
    /// Running pods.
    Shared,
}

/// What the scheduler calls exclusive, which differs between its versions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ExclusiveRule {
    /// Any container, and any extended resource.
    #[default]
    Broad,
    /// Sidecars and app containers, and extended resources that a zone lists.
    Narrow,
}

impl ContainerFacts {
    pub(super) fn is_exclusive(&self, rule: ExclusiveRule, zoned_resources: &BTreeSet<&String>) -> bool {
        match rule {
            ExclusiveRule::Broad => self.may_be_pinned || !self.extended_resources.is_empty(),
            ExclusiveRule::Narrow => {
                let has_zoned_device = self.extended_resources.iter().any(|name| zoned_resources.contains(name));
                !self.runs_to_completion && (self.may_be_pinned || has_zoned_device)
            }
        }
    }
}

impl Informer {
    /// A live pod counts only once the kubelet lists it: until then the zones do not show what it takes.
    pub(super) fn sees(self, pod: &PodFacts, listed_by_kubelet: bool) -> bool {
        match pod.phase {
            Phase::Pending => false,
            Phase::Running => listed_by_kubelet,
            Phase::Finished => self == Self::Dedicated,
        }
    }
}
