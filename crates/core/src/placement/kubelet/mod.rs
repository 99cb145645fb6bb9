//! A model of how a kubelet admits one pod, after its topology, CPU, memory and device managers in Kubernetes 1.30 to 1.36.
//!
//! Each manager offers hints: the sets of zones in which a request fits now. The topology manager merges them into one
//! affinity, and each manager then allocates by that. A container's place is final, even if a later one then fails.

mod cpus;
mod devices;
mod hints;
mod memory;
#[cfg(test)]
pub(super) mod tests;

use std::collections::{BTreeMap, BTreeSet};

use cpus::CpuManager;
use devices::DeviceManager;
use hints::{Affinity, Hints};
use memory::MemoryManager;

use super::{ContainerShape, KubeletRules, KubeletState, PodShape, Scope, TopologyPolicy};
use crate::overcommit::ContainerRole;

/// What the kubelet would do with a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum Prediction {
    /// With the state that follows, unless that depends on what the facts do not say.
    Admitted(Option<KubeletState>),
    Rejected(Rejection),
    /// The outcome itself depends on that.
    Unknown,
}

/// Why the kubelet would fail a pod.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    #[error("no single NUMA zone has room for it")]
    NoSingleZone,
    #[error("no narrowest set of NUMA zones has room for all that it pins, as the policy restricted requires")]
    NoPreferredZones,
    #[error("it needs whole cores under full-pcpus-only; request a multiple of {0} CPUs")]
    PartOfACore(u8),
    #[error("too few whole cores are free, which full-pcpus-only requires")]
    TooFewWholeCores,
    #[error("too few CPUs are left to pin")]
    TooFewCpus,
    #[error("the memory manager has no NUMA zone, or group of them, with room for its memory and huge pages")]
    NoMemory,
    #[error("the memory manager cannot pin a fraction of a byte; write 1126Mi in place of 1.1Gi")]
    FractionalBytes,
    #[error("too few devices of {0} are free")]
    TooFewDevices(String),
}

impl Rejection {
    /// The reason that the failed pod would have.
    pub fn kubelets_reason(&self) -> &'static str {
        match self {
            Self::NoSingleZone | Self::NoPreferredZones => "TopologyAffinityError",
            Self::PartOfACore(_) | Self::TooFewWholeCores => "SMTAlignmentError",
            Self::TooFewCpus | Self::NoMemory | Self::FractionalBytes | Self::TooFewDevices(_) => {
                "UnexpectedAdmissionError"
            }
        }
    }
}

/// Predicts the kubelet's verdict on the next pod.
pub fn predict(rules: &KubeletRules, state: &KubeletState, pod: &PodShape) -> Prediction {
    let mut admission = Admission {
        rules,
        cpus: CpuManager::new(rules, state),
        memory: MemoryManager::new(rules),
        devices: DeviceManager::default(),
        state: state.clone(),
    };
    let verdict = admission.admit(pod);
    let has_guessed = admission.cpus.has_guessed || admission.devices.has_guessed;
    match verdict {
        // No earlier choice bears on these.
        Err(rejection @ (Rejection::PartOfACore(_) | Rejection::FractionalBytes | Rejection::TooFewDevices(_))) => {
            Prediction::Rejected(rejection)
        }
        Err(_) if has_guessed => Prediction::Unknown,
        Err(rejection) => Prediction::Rejected(rejection),
        Ok(()) => {
            let is_known = !has_guessed && !pod.has_pod_level_resources && !admission.memory.will_change();
            Prediction::Admitted(is_known.then_some(admission.state))
        }
    }
}

impl KubeletState {
    /// Whether any manager here has something to give the pod.
    pub fn concerns(&self, pod: &PodShape) -> bool {
        pod.containers.iter().any(|container| {
            (self.pins_cpus && container.cpus > 0)
                || (self.pins_memory && !container.memory.is_empty())
                || container.devices.keys().any(|resource| self.devices.contains_key(resource))
        })
    }
}

/// One pod's admission. The managers keep what its init containers have left for the later ones.
struct Admission<'a> {
    rules: &'a KubeletRules,
    state: KubeletState,
    cpus: CpuManager<'a>,
    memory: MemoryManager,
    devices: DeviceManager,
}

impl Admission<'_> {
    fn admit(&mut self, pod: &PodShape) -> Result<(), Rejection> {
        let for_the_pod = match (self.rules.policy, self.rules.scope) {
            (TopologyPolicy::None, _) => Some(Affinity::NONE),
            (_, Scope::Pod) => Some(self.affinity(&as_one_container(pod))?),
            (_, Scope::Container) => None,
        };
        for container in &pod.containers {
            let affinity = for_the_pod.map_or_else(|| self.affinity(container), Ok)?;
            self.devices.allocate(&mut self.state, container, affinity)?;
            self.cpus.allocate(&mut self.state, container, affinity)?;
            self.memory.allocate(&mut self.state, container, affinity)?;
        }
        Ok(())
    }

    fn affinity(&self, request: &ContainerShape) -> Result<Affinity, Rejection> {
        let mut lists: Vec<Hints> = self.devices.hints(self.rules, &self.state, request);
        lists.extend(self.cpus.hints(&self.state, request.cpus));
        lists.extend(self.memory.hints(&self.state, request));
        hints::decide(self.rules, &self.state, lists)
    }
}

/// What the pod scope asks for.
fn as_one_container(pod: &PodShape) -> ContainerShape {
    let apps = pod.containers.iter().filter(|container| container.role == ContainerRole::App);
    // The memory manager overlooks a size of huge pages that only an init container names.
    let kinds: BTreeSet<_> = apps.flat_map(|app| app.memory.keys()).collect();
    let memory = kinds.into_iter().map(|kind| (kind.clone(), pod.peak(|it| it.memory.get(kind).copied().unwrap_or(0))));
    let mut devices = BTreeMap::new();
    for resource in pod.containers.iter().flat_map(|container| container.devices.keys()) {
        devices.insert(resource.clone(), pod.devices(resource).try_into().unwrap_or(u32::MAX));
    }
    ContainerShape {
        role: ContainerRole::App,
        cpus: pod.pinned_cpus(),
        memory: memory.collect(),
        has_fractional_bytes: pod.containers.iter().any(|container| container.has_fractional_bytes),
        devices,
    }
}
