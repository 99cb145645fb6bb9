//! From one look at the machine, the kubelet and the pods to the content of a NodeResourceTopology.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Allocations, ExclusiveRule, FingerprintSettings, Informer, Machine, ManagerPolicy, Method, NodePods, Phase,
    PodAllocations, PodFacts, PodKey, Warning, Zone, fingerprint, placement, zones,
};
use crate::placement::{KubeletFacts, KubeletState};

/// The names of a NodeResourceTopology's attributes.
pub mod attribute {
    pub const POLICY: &str = "topologyManagerPolicy";
    pub const SCOPE: &str = "topologyManagerScope";
    pub const MAX_NUMA_NODES: &str = "topologyManagerMaxNUMANodes";
    pub const FINGERPRINT: &str = "nodeTopologyPodsFingerprint";
    pub const FINGERPRINT_METHOD: &str = "nodeTopologyPodsFingerprintMethod";
    pub const PLACEMENT_METADATA: &str = "topology.node.k8s.io/numaplacement-metadata";
    pub const PLACEMENT_VECTOR: &str = "topology.node.k8s.io/numaplacement-vector";

    /// Whether the agent answers for an attribute, and so removes it when it has no value for it.
    pub fn is_ours(name: &str) -> bool {
        [POLICY, SCOPE, MAX_NUMA_NODES, FINGERPRINT, FINGERPRINT_METHOD, PLACEMENT_METADATA, "cpu_core", "cpu_atom"]
            .contains(&name)
    }
}

/// What goes into the published topology.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub excluded_resources: BTreeSet<String>,
    /// Subtract only this namespace's pods. The fingerprint still covers all.
    pub counted_namespace: Option<String>,
    pub fingerprint: Option<FingerprintSettings>,
    pub placement: bool,
}

/// One scan of the machine, the kubelet and the pods.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    pub machine: Machine,
    pub allocatable: Allocations,
    /// From a single reply of the kubelet, so that the fingerprint and `available` agree.
    pub listed: BTreeMap<PodKey, PodAllocations>,
    /// The node's pods on the API server. `None` where they cannot be read.
    pub pods: Option<NodePods>,
    /// What the kubelet's managers have left for the next pod, where that is known.
    pub kubelet: Option<KubeletState>,
}

/// The zones and attributes to publish.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    pub zones: BTreeMap<u32, Zone>,
    pub attributes: Vec<(String, String)>,
    pub legacy_policy: Option<String>,
    pub hashed_pods: Vec<PodKey>,
    pub warnings: Vec<Warning>,
    /// For the guard. Only Plimsoll's own agent adds them.
    pub facts: Option<KubeletFacts>,
}

impl Observation {
    /// With no `policy`, the zones are given and nothing is said of how the kubelet aligns pods to them.
    pub fn topology(&self, policy: Option<&ManagerPolicy>, settings: &Settings) -> Topology {
        let counted = |key: &PodKey| settings.counted_namespace.as_ref().is_none_or(|only| *only == key.namespace);
        let held = self.holders().filter(|(key, _)| counted(key)).map(|(_, pod)| pod.total()).sum();
        let mut zones = zones::account(&self.machine, &self.allocatable, &held);
        for zone in zones.values_mut() {
            zone.resources.retain(|name, _| !settings.excluded_resources.contains(name));
        }
        let warnings = policy.map(|policy| policy.warnings(&zones)).unwrap_or_default();
        let zoned_resources = zones.values().flat_map(|zone| zone.resources.keys()).collect();
        let hashed_pods = settings.fingerprint.map(|how| self.hashed_pods(how, &zoned_resources)).unwrap_or_default();
        let informer = settings.fingerprint.unwrap_or_default().informer;
        let has_placement = settings.placement && policy.is_some_and(ManagerPolicy::is_single_numa_node);
        let placement = has_placement.then(|| self.placement(informer, &zoned_resources)).flatten();

        let mut attributes = Vec::new();
        let mut set = |name: &str, value: String| attributes.push((name.to_owned(), value));
        if let Some(policy) = policy {
            set(attribute::POLICY, policy.policy.clone());
            set(attribute::SCOPE, policy.scope.clone());
            if let Some(max) = policy.max_numa_nodes {
                set(attribute::MAX_NUMA_NODES, max.to_string());
            }
        }
        for (kind, cpus) in &self.machine.cpu_kinds {
            set(kind, cpus.clone());
        }
        if let Some(how) = settings.fingerprint {
            set(attribute::FINGERPRINT, fingerprint(&hashed_pods));
            if how.method == Method::WithExclusiveResources {
                set(attribute::FINGERPRINT_METHOD, "with-exclusive-resources".into());
            }
        }
        if let Some(placement) = placement {
            set(attribute::PLACEMENT_METADATA, placement.metadata);
            for (id, vector) in placement.vectors {
                zones.entry(id).and_modify(|zone| zone.attributes.push((attribute::PLACEMENT_VECTOR.into(), vector)));
            }
        }
        let legacy_policy = policy.map(ManagerPolicy::legacy_name);
        Topology { zones, attributes, legacy_policy, hashed_pods, warnings, facts: None }
    }

    /// The pods that hold what the kubelet lists for them. Up to 1.33 it goes on listing finished ones.
    pub fn holders(&self) -> impl Iterator<Item = (&PodKey, &PodAllocations)> {
        let phase = |key| Some(self.pods.as_ref()?.get(key)?.phase);
        self.listed.iter().filter(move |(key, _)| phase(*key) != Some(Phase::Finished))
    }

    /// Whether a pod runs, by the API server's account, that the kubelet does not list.
    pub fn misses_a_running_pod(&self) -> bool {
        self.pods.iter().flatten().any(|(key, pod)| pod.phase == Phase::Running && !self.listed.contains_key(key))
    }

    /// Whether the kubelet and the API server name the same pods, as they do unless one is behind.
    pub fn is_consistent(&self) -> bool {
        self.pods.as_ref().is_none_or(|pods| {
            let live = pods.iter().filter(|(_, pod)| pod.phase != Phase::Finished).map(|(key, _)| key);
            live.eq(self.holders().map(|(key, _)| key))
        })
    }

    fn seen_by(&self, informer: Informer) -> Option<impl Iterator<Item = (&PodKey, &PodFacts)>> {
        Some(self.pods.as_ref()?.iter().filter(move |(key, pod)| informer.sees(pod, self.listed.contains_key(key))))
    }

    fn hashed_pods(&self, how: FingerprintSettings, zoned_resources: &BTreeSet<&String>) -> Vec<PodKey> {
        let all = how.method == Method::All;
        let Some(pods) = self.seen_by(how.informer) else {
            let listed = self.listed.iter().filter(|(_, pod)| all || !pod.total().zones(&self.machine).is_empty());
            return listed.map(|(key, _)| key.clone()).collect();
        };
        let exclusive =
            |pod: &PodFacts| pod.containers.iter().any(|c| c.is_exclusive(how.exclusive_rule, zoned_resources));
        pods.filter(|(_, pod)| all || exclusive(pod)).map(|(key, _)| key.clone()).collect()
    }

    /// The scheduler numbers the containers from its own pod list, so the set must be exactly its own. If one of
    /// them is in no single zone, nothing is published: a guess would have it evict the wrong pods.
    fn placement(&self, informer: Informer, zoned_resources: &BTreeSet<&String>) -> Option<placement::Placement> {
        let mut containers = Vec::new();
        for (key, pod) in self.seen_by(informer)? {
            for container in pod.containers.iter().filter(|c| c.is_exclusive(ExclusiveRule::Narrow, zoned_resources)) {
                // A finished pod is never a victim, so it is counted but its zone does not matter.
                let zones = match pod.phase {
                    Phase::Finished => self.machine.nodes.keys().copied().take(1).collect(),
                    _ => self.listed.get(key)?.containers.get(&container.name)?.zones(&self.machine),
                };
                let zone = zones.first().filter(|&id| zones.len() == 1 && self.machine.nodes.contains_key(id))?;
                containers.push((key, container.name.as_str(), *zone));
            }
        }
        Some(placement::encode(&containers, self.machine.nodes.keys().max()?.saturating_add(1)))
    }
}
