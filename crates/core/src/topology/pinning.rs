//! What the kubelet's CPU and memory managers pin, from its checkpoints and its list of pods together.

use std::collections::{BTreeMap, BTreeSet};

use super::{Allocations, MemoryState, NodePods, Observation, Phase, PodAllocations, PodFacts};
use crate::CpuSet;

/// What the managers' checkpoints say. They can be read while the kubelet is down, and unlike its list they have the
/// init containers. They also have pods that are gone, until the kubelet next needs the room.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoints {
    /// Whether the CPU manager's policy pins. `None` if its checkpoint cannot be read.
    pub pins_cpus: Option<bool>,
    /// The same for the memory manager.
    pub pins_memory: Option<bool>,
    /// By the UID that the kubelet knows.
    pub pods: BTreeMap<String, PodAllocations>,
    pub memory: MemoryState,
}

/// `None` is what is not known, which must never be taken for a manager that is off.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pinning {
    pub cpus: Option<PinnedCpus>,
    /// Whether the memory manager pins.
    pub memory: Option<bool>,
}

/// The CPUs that containers have to themselves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PinnedCpus {
    /// Whether the CPU manager pins.
    pub is_static: bool,
    pub total: usize,
    /// By the UID that the kubelet knows.
    pub by_pod: BTreeMap<String, usize>,
}

impl Checkpoints {
    /// Adds to each listed pod what its init containers hold.
    pub fn complete(&self, observation: &mut Observation) {
        for (key, listed) in &mut observation.listed {
            let recorded = match observation.pods.as_ref().and_then(|pods| pods.get(key)) {
                Some(pod) => self.pods.get(pod.kubelet_uid()),
                // The list has no UIDs, but no two pods are given one CPU.
                None => self.pods.values().find(|recorded| shares_a_pinned_container(recorded, listed)),
            };
            for (name, held) in recorded.iter().flat_map(|recorded| &recorded.containers) {
                if !listed.containers.contains_key(name) && *held != Allocations::default() {
                    listed.init_containers.insert(name.clone(), held.clone());
                }
            }
        }
    }

    /// Whether the kubelet offers nothing to pin although a manager is on, as it does for a moment when it starts.
    pub fn contradict(&self, allocatable: &Allocations) -> bool {
        (self.pins_cpus == Some(true) && allocatable.cpus.is_empty())
            || (self.pins_memory == Some(true) && allocatable.memory.is_empty())
    }
}

fn shares_a_pinned_container(recorded: &PodAllocations, listed: &PodAllocations) -> bool {
    let mut pinned = listed.containers.iter().filter(|(_, held)| !held.cpus.is_empty());
    pinned.any(|(name, held)| recorded.containers.get(name).is_some_and(|recorded| recorded.cpus == held.cpus))
}

impl Pinning {
    /// `observation` is `None` while the kubelet does not answer. Either source is enough to show that a manager is on.
    pub fn of(checkpoints: &Checkpoints, observation: Option<&Observation>, pods: Option<&NodePods>) -> Self {
        let allocatable = observation.map(|observation| &observation.allocatable);
        let offers_cpus = allocatable.map(|allocatable| !allocatable.cpus.is_empty());
        let offers_memory = allocatable.map(|allocatable| !allocatable.memory.is_empty());
        let cpus = match checkpoints.pins_cpus.max(offers_cpus) {
            Some(true) if checkpoints.pins_cpus.is_none() && pods.is_none_or(may_hide_pinned_cpus) => None,
            Some(true) => Some(pinned_cpus(checkpoints, observation, pods)),
            Some(false) => Some(PinnedCpus::default()),
            None => None,
        };
        Self { cpus, memory: checkpoints.pins_memory.max(offers_memory) }
    }
}

/// Whether a live pod may hold CPUs that only the checkpoint shows.
fn may_hide_pinned_cpus(pods: &NodePods) -> bool {
    let mut containers = pods.values().filter(|pod| pod.phase != Phase::Finished).flat_map(|pod| &pod.containers);
    containers.any(|container| container.runs_to_completion && container.may_be_pinned)
}

fn pinned_cpus(checkpoints: &Checkpoints, observation: Option<&Observation>, pods: Option<&NodePods>) -> PinnedCpus {
    let facts = |key| pods?.get(key);
    let uids = |is_wanted: fn(&PodFacts) -> bool| -> BTreeSet<&str> {
        pods.into_iter().flat_map(NodePods::values).filter(|pod| is_wanted(pod)).map(PodFacts::kubelet_uid).collect()
    };
    let live = uids(|pod| pod.phase != Phase::Finished);
    let finished = uids(|pod| pod.phase == Phase::Finished);
    // Else an entry that the API server does not know may be that of a static pod with no mirror.
    let knows_every_pod = observation.is_some_and(|seen| seen.listed.keys().all(|key| facts(key).is_some()));
    let is_live = |uid: &str| live.contains(uid) || !(knows_every_pod || finished.contains(uid));

    let recorded = checkpoints.pods.iter().filter(|(uid, _)| is_live(uid)).map(|(uid, held)| (Some(&**uid), held));
    let holders = observation.into_iter().flat_map(Observation::holders);
    let listed = holders.map(|(key, held)| (facts(key).map(PodFacts::kubelet_uid), held));
    let mut all = CpuSet::default();
    let mut by_pod = BTreeMap::new();
    for (uid, held) in recorded.chain(listed) {
        let cpus = held.cpus();
        all.extend(cpus.iter());
        if let Some(uid) = uid.filter(|_| !cpus.is_empty()) {
            by_pod.insert(uid.to_owned(), cpus.len());
        }
    }
    PinnedCpus { is_static: true, total: all.len(), by_pod }
}

#[cfg(test)]
mod tests {
    use super::super::{ContainerFacts, PodKey};
    use super::*;

    fn holding(containers: &[(&str, &str)]) -> PodAllocations {
        let held = |cpus: &str| Allocations { cpus: cpus.parse().unwrap(), ..Allocations::default() };
        let containers = containers.iter().map(|&(name, cpus)| (name.to_owned(), held(cpus))).collect();
        PodAllocations { containers, ..PodAllocations::default() }
    }

    /// The pod `a` has an init container of four CPUs, two of which its app reuses. `gone` was deleted.
    fn checkpoints() -> Checkpoints {
        let pods =
            [("a".into(), holding(&[("init", "1-4"), ("app", "1-2")])), ("gone".into(), holding(&[("app", "7")]))];
        Checkpoints { pins_cpus: Some(true), pins_memory: Some(false), pods: pods.into(), ..Checkpoints::default() }
    }

    fn pods(phase: Phase) -> NodePods {
        let init = ContainerFacts { runs_to_completion: true, may_be_pinned: true, ..ContainerFacts::default() };
        [(PodKey::new("", "a"), PodFacts { uid: "a".into(), phase, containers: vec![init], ..PodFacts::default() })]
            .into()
    }

    fn observed(checkpoints: &Checkpoints, pods: Option<NodePods>) -> Observation {
        let mut observation = Observation {
            allocatable: Allocations { cpus: "1-7".parse().unwrap(), ..Allocations::default() },
            listed: [(PodKey::new("", "a"), holding(&[("app", "1-2")]))].into(),
            pods,
            ..Observation::default()
        };
        checkpoints.complete(&mut observation);
        observation
    }

    #[test]
    fn an_init_container_is_found_by_its_pods_uid_or_cpus() {
        for pods in [Some(pods(Phase::Running)), None] {
            assert_eq!(observed(&checkpoints(), pods).listed[&PodKey::new("", "a")].cpus().to_string(), "1-4");
        }
    }

    #[test]
    fn what_cannot_be_read_never_lowers_the_count() {
        let unreadable = Checkpoints::default();
        for (case, checkpoints, kubelet_answers, phase, want) in [
            ("everything is known", &checkpoints(), true, Some(Phase::Running), Some(4)),
            ("the pod has finished", &checkpoints(), true, Some(Phase::Finished), Some(0)),
            ("the kubelet is down", &checkpoints(), false, Some(Phase::Running), Some(5)),
            ("the pods are unknown", &checkpoints(), true, None, Some(5)),
            ("only the checkpoint has the init container", &unreadable, true, Some(Phase::Running), None),
            ("no live pod has an init container", &unreadable, true, Some(Phase::Finished), Some(0)),
            ("nothing can be read", &unreadable, false, Some(Phase::Running), None),
        ] {
            let pods = phase.map(pods);
            let observation = kubelet_answers.then(|| observed(checkpoints, pods.clone()));
            let pinning = Pinning::of(checkpoints, observation.as_ref(), pods.as_ref());
            assert_eq!(pinning.cpus.map(|cpus| cpus.total), want, "{case}");
        }
    }

    #[test]
    fn a_kubelet_that_offers_nothing_yet_does_not_turn_its_managers_off() {
        let checkpoints = Checkpoints { pins_memory: Some(true), ..checkpoints() };
        let starting = Observation::default();
        let pinning = Pinning::of(&checkpoints, Some(&starting), Some(&pods(Phase::Running)));
        assert_eq!((pinning.cpus.unwrap().total, pinning.memory), (4, Some(true)));
        assert!(checkpoints.contradict(&starting.allocatable));
        assert_eq!(Pinning::of(&Checkpoints::default(), None, None), Pinning { cpus: None, memory: None });
    }
}
