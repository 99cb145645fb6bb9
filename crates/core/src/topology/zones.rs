//! Capacity, allocatable and available, zone by zone.

use std::collections::{BTreeMap, BTreeSet};

use super::machine::CPU;
use super::{Allocations, Device, Machine};

/// What one NUMA zone has, and has left.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Zone {
    /// The distance to each zone.
    pub costs: BTreeMap<u32, u32>,
    pub resources: BTreeMap<String, ZoneResource>,
    pub attributes: Vec<(String, String)>,
}

/// In CPUs, bytes or devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ZoneResource {
    pub capacity: u64,
    pub allocatable: u64,
    pub available: u64,
}

pub(crate) fn account(machine: &Machine, allocatable: &Allocations, held: &Allocations) -> BTreeMap<u32, Zone> {
    let mut zones: BTreeMap<u32, Zone> = machine
        .nodes
        .iter()
        .map(|(&id, node)| (id, Zone { costs: node.distances.clone(), ..Zone::default() }))
        .collect();
    count_cpus(&mut zones, machine, allocatable, held);
    count_memory(&mut zones, machine, allocatable, held);
    count_devices(&mut zones, allocatable, held);
    zones
}

/// Every zone lists `cpu`, even with none to give: the scheduler skips a zone that lacks a requested resource.
fn count_cpus(zones: &mut BTreeMap<u32, Zone>, machine: &Machine, allocatable: &Allocations, held: &Allocations) {
    for (zone, node) in zones.values_mut().zip(machine.nodes.values()) {
        let usable = node.cpus.intersection(&allocatable.cpus);
        let cpus = ZoneResource {
            capacity: node.cpus.len() as u64,
            allocatable: usable.len() as u64,
            available: usable.difference(&held.cpus).len() as u64,
        };
        zone.resources.insert(CPU.to_owned(), cpus);
    }
}

fn count_memory(zones: &mut BTreeMap<u32, Zone>, machine: &Machine, allocatable: &Allocations, held: &Allocations) {
    for block in allocatable.memory.iter().filter(|block| block.bytes > 0) {
        let Some((id, node)) = block.zones.first().and_then(|id| machine.nodes.get_key_value(id)) else { continue };
        let entry = zones.entry(*id).or_default().resources.entry(block.resource.clone()).or_default();
        entry.allocatable = entry.allocatable.saturating_add(block.bytes);
        entry.available = entry.allocatable;
        entry.capacity = node.memory_capacity().get(&block.resource).copied().unwrap_or(0).max(entry.allocatable);
    }
    // A block that spans zones fills the lowest first, from what the blocks with no such choice have left.
    let mut blocks: Vec<_> = held.memory.iter().collect();
    blocks.sort_by_key(|block| (block.zones.len(), *block));
    for block in blocks {
        let mut rest = block.bytes;
        for id in &block.zones {
            if let Some(entry) = zones.get_mut(id).and_then(|zone| zone.resources.get_mut(&block.resource)) {
                let taken = rest.min(entry.available);
                entry.available -= taken;
                rest -= taken;
            }
        }
    }
}

fn count_devices(zones: &mut BTreeMap<u32, Zone>, allocatable: &Allocations, held: &Allocations) {
    let taken: BTreeSet<_> = held.devices.iter().map(Device::identity).collect();
    let mut counts = BTreeMap::<(u32, &str), ZoneResource>::new();
    for device in &allocatable.devices {
        let Some(zone) = device.zone else { continue };
        let count = counts.entry((zone, &device.resource)).or_default();
        count.capacity += 1;
        count.allocatable += 1;
        count.available += u64::from(!taken.contains(&device.identity()));
    }
    for ((id, resource), count) in counts {
        if let Some(zone) = zones.get_mut(&id) {
            zone.resources.insert(resource.into(), count);
        }
    }
}
