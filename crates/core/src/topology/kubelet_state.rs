//! From one scan to what the kubelet's managers have left for the next pod.
//!
//! It counts a pod only once the kubelet has accepted it, and then whole. The checkpoints also have parts of the pod
//! that is being admitted, and pods that are gone, which the kubelet drops before it looks at another.

use std::collections::{BTreeMap, BTreeSet};

use super::{Allocations, Checkpoints, Device, MemoryBlock, Observation, Phase, PodAllocations};
use crate::CpuSet;
use crate::placement::{DeviceGroup, KubeletState, MAX_ZONES, Mask, MemoryAmounts, ZoneState};

/// By CPU, its socket and the id of its core there.
pub type Cores = BTreeMap<u32, (u32, u32)>;

/// One zone in the memory manager's checkpoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryZone {
    pub amounts: BTreeMap<String, MemoryAmounts>,
    /// How many blocks lie in it, empty ones too.
    pub blocks: u32,
    pub group: BTreeSet<u32>,
}

/// The memory manager's checkpoint.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MemoryState {
    pub zones: BTreeMap<u32, MemoryZone>,
    /// By the UID that the kubelet knows, empty ones too.
    pub blocks: BTreeMap<String, Vec<MemoryBlock>>,
}

impl Observation {
    /// `None` if any of it is not known.
    pub fn kubelet_state(&self, checkpoints: &Checkpoints, cores: &Cores) -> Option<KubeletState> {
        let pods = self.pods.as_ref().filter(|_| self.machine.nodes.len() <= MAX_ZONES)?;
        let pins_cpus = checkpoints.pins_cpus.or(self.allocatable.cpus.is_empty().then_some(false))?;
        let pins_memory = checkpoints.pins_memory.or(self.allocatable.memory.is_empty().then_some(false))?;
        let is_held = |key| self.listed.contains_key(key);
        let counted = pods.iter().filter(|(key, pod)| pod.is_accepted && pod.phase != Phase::Finished && is_held(*key));
        let counted = Vec::from_iter(counted.map(|(_, pod)| pod));
        // A static pod's UID has no dashes, and one with no mirror is known from the list alone.
        let has_unmirrored = self.listed.keys().any(|key| !pods.contains_key(key));
        let is_unmirrored =
            |uid: &str| has_unmirrored && !uid.contains('-') && pods.values().all(|pod| pod.kubelet_uid() != uid);
        let is_counted = |uid: &str| counted.iter().any(|pod| pod.kubelet_uid() == uid) || is_unmirrored(uid);
        let held = Vec::from_iter(checkpoints.pods.iter().filter(|(uid, _)| is_counted(uid)).map(|(_, held)| held));

        let free_cpus = self
            .allocatable
            .cpus
            .difference(&held.iter().flat_map(|held| Vec::from_iter(held.cpus().iter())).collect());
        let mut memory = checkpoints.memory.without(|uid| !is_counted(uid));
        let mut zones = Vec::new();
        for (&id, node) in &self.machine.nodes {
            let mut zone = ZoneState {
                id,
                socket: node.socket.unwrap_or(0),
                cpus: node.cpus.len() as u32,
                ..ZoneState::default()
            };
            zone.distances =
                self.machine.nodes.keys().map(|other| node.distances.get(other).copied().unwrap_or(0)).collect();
            if pins_cpus {
                self.count_threads(&mut zone, &node.cpus, &free_cpus, cores)?;
            }
            if pins_memory {
                let MemoryZone { amounts, blocks, group } = memory.remove(&id)?;
                zone.memory = amounts;
                zone.memory_group = (blocks > 0).then(|| self.mask_of(group));
            }
            zones.push(zone);
        }
        let distinct_cores = BTreeSet::from_iter(cores.values()).len();
        Some(KubeletState {
            pins_cpus,
            pins_memory,
            threads_per_core: cores.len().checked_div(distinct_cores).unwrap_or(1).try_into().ok()?,
            sockets: BTreeSet::from_iter(cores.values().map(|(socket, _)| socket)).len().max(1) as u32,
            zones,
            devices: self.device_groups(&held),
            pods: counted.iter().filter(|pod| pod.has_shape).map(|pod| pod.uid.clone()).collect(),
        })
    }

    fn count_threads(&self, zone: &mut ZoneState, cpus: &CpuSet, free: &CpuSet, cores: &Cores) -> Option<()> {
        let mut indexes = BTreeMap::new();
        for cpu in cpus.iter() {
            let next = indexes.len();
            let core = *indexes.entry(cores.get(&cpu)?).or_insert(next);
            zone.free_threads.resize(indexes.len(), 0);
            zone.free_threads[core] = zone.free_threads[core].checked_add(free.contains(cpu).into())?;
            if !self.allocatable.cpus.contains(cpu) {
                zone.reserved_cores.insert(core);
            }
        }
        Some(())
    }

    fn device_groups(&self, held: &[&PodAllocations]) -> BTreeMap<String, Vec<DeviceGroup>> {
        let containers = held.iter().flat_map(|pod| pod.containers.values());
        let taken: BTreeSet<_> =
            containers.flat_map(|held: &Allocations| &held.devices).map(Device::identity).collect();
        let mut groups = BTreeMap::<&str, BTreeMap<Mask, DeviceGroup>>::new();
        for entries in self.allocatable.devices.chunk_by(|a, b| a.identity() == b.identity()) {
            let zones = self.mask_of(entries.iter().filter_map(|entry| entry.zone));
            let group = groups.entry(&entries[0].resource).or_default().entry(zones).or_default();
            group.zones = zones;
            group.total += 1;
            group.free += u32::from(!taken.contains(&entries[0].identity()));
        }
        groups.retain(|_, groups| groups.keys().any(|&zones| zones != 0));
        groups.into_iter().map(|(resource, groups)| (resource.into(), groups.into_values().collect())).collect()
    }

    fn mask_of(&self, ids: impl IntoIterator<Item = u32>) -> Mask {
        let indexes = ids.into_iter().filter_map(|id| self.machine.nodes.keys().position(|&known| known == id));
        indexes.fold(0, |mask, index| mask | 1 << index)
    }
}

impl MemoryState {
    /// The zones once the kubelet has released the blocks of some pods. It gives back to the lowest zone first.
    fn without(&self, is_gone: impl Fn(&str) -> bool) -> BTreeMap<u32, MemoryZone> {
        let mut zones = self.zones.clone();
        for block in self.blocks.iter().filter(|(uid, _)| is_gone(uid)).flat_map(|(_, blocks)| blocks) {
            let mut rest = block.bytes;
            for id in &block.zones {
                let Some(zone) = zones.get_mut(id) else { continue };
                zone.blocks = zone.blocks.saturating_sub(1);
                if let Some(amounts) = zone.amounts.get_mut(&block.resource) {
                    let returned = rest.min(amounts.allocatable.saturating_sub(amounts.free));
                    amounts.free += returned;
                    rest -= returned;
                }
            }
        }
        zones
    }
}
