//! What a kubelet's admission of the next pod depends on. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// The kubelet's own default limit. Its work, and a model's, doubles with each zone.
pub const MAX_ZONES: usize = 8;
const MAX_CORES_PER_ZONE: usize = 2048;

/// A set of zones. Bit `i` stands for the zone at index `i` of [`KubeletState::zones`].
pub type Mask = u8;

/// All that an agent says about its kubelet's admission.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KubeletFacts {
    version: u32,
    pub rules: KubeletRules,
    pub state: KubeletState,
}

/// The kubelet's settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeletRules {
    pub policy: TopologyPolicy,
    pub scope: Scope,
    /// The CPU manager's policy options that are on.
    pub cpu_options: BTreeSet<String>,
    pub prefers_closest_zones: bool,
    pub minor_version: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TopologyPolicy {
    #[default]
    None,
    BestEffort,
    Restricted,
    SingleNumaNode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    #[default]
    Container,
    Pod,
}

/// What the kubelet's managers have left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeletState {
    pub pins_cpus: bool,
    pub pins_memory: bool,
    pub threads_per_core: u8,
    pub sockets: u32,
    /// By ascending id.
    pub zones: Vec<ZoneState>,
    /// Only the resources of which some device is near a zone.
    pub devices: BTreeMap<String, Vec<DeviceGroup>>,
    /// The UIDs of the pods that all this counts. It has only those that have a [`PodShape`](super::PodShape).
    pub pods: BTreeSet<String>,
}

/// One NUMA zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ZoneState {
    pub id: u32,
    pub socket: u32,
    /// To each zone, by index.
    pub distances: Vec<u32>,
    /// Reserved ones included.
    pub cpus: u32,
    /// For each core, in the order of its lowest CPU, the threads that are neither reserved nor held. A finished init
    /// container still holds its own.
    pub free_threads: Vec<u8>,
    /// The indexes of the cores of which a thread is reserved.
    pub reserved_cores: BTreeSet<usize>,
    /// By `memory` or `hugepages-<size>`.
    pub memory: BTreeMap<String, MemoryAmounts>,
    /// The zones that its pinned memory spans, itself among them. `None` while it has none.
    pub memory_group: Option<Mask>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryAmounts {
    pub allocatable: u64,
    pub free: u64,
}

/// The healthy devices of one resource that are near the same zones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceGroup {
    pub zones: Mask,
    pub total: u32,
    pub free: u32,
}

impl KubeletFacts {
    /// `None` for a kubelet that refuses no pod for its zones.
    pub fn new(rules: KubeletRules, mut state: KubeletState) -> Option<Self> {
        if rules.policy == TopologyPolicy::None {
            // Only their number matters then, which the scheduler counts.
            state.devices.clear();
        }
        let aligns_devices = !state.devices.is_empty();
        let facts = Self { version: VERSION, rules, state };
        (facts.is_sound() && (facts.state.pins_cpus || facts.state.pins_memory || aligns_devices)).then_some(facts)
    }

    /// `None` for what is damaged, or of a later format.
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(Self::is_sound)
    }

    fn is_sound(&self) -> bool {
        let KubeletState { zones, threads_per_core, sockets, devices, .. } = &self.state;
        self.version == VERSION
            && (1..=MAX_ZONES).contains(&zones.len())
            && *threads_per_core > 0
            && *sockets > 0
            && zones.iter().all(|zone| zone.free_threads.len() <= MAX_CORES_PER_ZONE)
            && devices.values().all(|groups| groups.len() <= 1 << MAX_ZONES)
    }
}

impl ZoneState {
    pub fn free_cpus(&self) -> u32 {
        self.free_threads.iter().copied().map(u32::from).sum()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const FIRST_FORMAT: &str = include_str!("facts-v1.json");

    #[test]
    fn the_first_format_is_read_whole() {
        assert_eq!(json!(KubeletFacts::read(FIRST_FORMAT)), FIRST_FORMAT.parse::<Value>().unwrap());
    }

    #[test]
    fn what_is_unsound_or_of_a_later_format_is_not_read() {
        for (good, bad) in
            [(r#""version":1"#, r#""version":2"#), (r#""sockets":2"#, r#""sockets":0"#), ("restricted", "new")]
        {
            assert_eq!(KubeletFacts::read(&FIRST_FORMAT.replace(good, bad)), None, "{bad}");
        }
    }
}
