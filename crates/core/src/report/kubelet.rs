//! What the agent itself reports, from the observation that also gives the NodeResourceTopology.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::Quantity;
use crate::topology::{Allocations, Device, NumaNode, Observation, PodKey, account};

/// How devices and NUMA nodes are shown as zones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ZoneSettings {
    /// The resources whose devices each get a zone, with the type of that zone.
    pub device_types: BTreeMap<String, String>,
    /// The nearest other NUMA nodes are siblings if they are no further than this, or than the node is from itself.
    pub sibling_distance: u32,
}

/// A resource with more devices than this gets no zone for each: they would not fit in the report.
pub const MAX_DEVICE_ZONES: usize = 1024;

/// The resources that are to have a zone for each device, and have too many devices for that.
pub fn crowded_resources<'a>(seen: &Observation, settings: &'a ZoneSettings) -> Vec<&'a str> {
    let count = |resource: &str| seen.allocatable.devices.iter().filter(|device| *device.resource == *resource).count();
    settings.device_types.keys().map(String::as_str).filter(|resource| count(resource) > MAX_DEVICE_ZONES).collect()
}

/// Sockets, with NUMA nodes in them and devices in those. Readers subtract the allocations from the allocatable.
pub fn zones(seen: &Observation, settings: &ZoneSettings) -> Value {
    // A manager that is off reserves nothing in any one zone.
    let mut allocatable = seen.allocatable.clone();
    let everything = seen.machine.everything();
    if allocatable.cpus.is_empty() {
        allocatable.cpus = everything.cpus;
    }
    if allocatable.memory.is_empty() {
        allocatable.memory = everything.memory;
    }
    let mut holders: Vec<_> = seen.holders().map(|(key, pod)| (consumer(seen, key), pod.total())).collect();
    holders.retain(|(_, held)| *held != Allocations::default());
    holders.sort_by_key(|(_, held)| held.memory.iter().any(|block| block.zones.len() > 1));
    let empty = account(&seen.machine, &allocatable, &Allocations::default());
    let mut allocations = allocations(seen, &allocatable, &holders);

    let mut device_types = settings.device_types.clone();
    for resource in crowded_resources(seen, settings) {
        device_types.remove(resource);
    }
    let mut top_level = device_zones(&allocatable, &holders, &device_types, None);
    for ((&id, node), zone) in seen.machine.nodes.iter().zip(empty.values()) {
        let amounts = |amount: fn(&crate::topology::ZoneResource) -> u64| -> Value {
            zone.resources
                .iter()
                .map(|(name, resource)| (name.clone(), json!(quantity(name, amount(resource)))))
                .collect()
        };
        let distances = node.distances.values().map(u32::to_string).collect::<Vec<_>>().join(",");
        let attributes =
            [("numa_distance", distances), ("reserved_cpu_list", node.cpus.difference(&allocatable.cpus).to_string())];
        let attributes = attributes
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| json!({ "name": name, "value": value }));
        let siblings = siblings(id, node, settings).map(|id| json!({ "type": "Numa", "name": id.to_string() }));
        let numa = json!({
            "type": "Numa",
            "name": id.to_string(),
            "resources": {
                "capacity": amounts(|resource| resource.capacity),
                "allocatable": amounts(|resource| resource.allocatable),
            },
            "attributes": attributes.collect::<Value>(),
            "allocations": allocations.remove(&id),
            "children": device_zones(&allocatable, &holders, &device_types, Some(id)),
            "siblings": siblings.collect::<Value>(),
        });
        top_level.push(json!({ "type": "Socket", "name": socket(seen, node).to_string(), "children": [numa] }));
    }
    top_level.into()
}

/// A pod that the API server does not know has no UID, and holds its resources all the same.
fn consumer(seen: &Observation, key: &PodKey) -> String {
    format!("{key}/{}", seen.pods.as_ref().and_then(|pods| pods.get(key)).map_or("", |pod| &pod.uid))
}

/// What each pod takes from each zone, by the same account as the NodeResourceTopology's.
fn allocations(
    seen: &Observation,
    allocatable: &Allocations,
    holders: &[(String, Allocations)],
) -> BTreeMap<u32, Vec<Value>> {
    let mut allocations = BTreeMap::<u32, Vec<Value>>::new();
    let mut offered =
        Allocations { cpus: allocatable.cpus.clone(), memory: allocatable.memory.clone(), devices: Vec::new() };
    let mut held = Allocations::default();
    for (consumer, holdings) in holders {
        // Only memory depends on the earlier pods. Devices are counted for this pod alone, as there can be very many.
        offered.devices = holdings.devices.iter().flat_map(|device| entries_of(device, allocatable)).cloned().collect();
        offered.devices.sort();
        offered.devices.dedup();
        held.devices.clear();
        let before = account(&seen.machine, &offered, &held);
        held.include(holdings.clone());
        let after = account(&seen.machine, &offered, &held);
        for ((&id, before), after) in before.iter().zip(after.values()) {
            let taken = before
                .resources
                .iter()
                .zip(after.resources.values())
                .filter(|((_, before), after)| before.available > after.available);
            let requests: BTreeMap<_, _> = taken
                .map(|((name, before), after)| (name, quantity(name, before.available - after.available)))
                .collect();
            if !requests.is_empty() {
                allocations.entry(id).or_default().push(json!({ "consumer": consumer, "requests": requests }));
            }
        }
    }
    allocations
}

/// The entries for one device in `holdings`, which keep them sorted.
fn entries_of<'a>(device: &'a Device, holdings: &'a Allocations) -> impl Iterator<Item = &'a Device> {
    let first = holdings.devices.partition_point(|entry| entry.identity() < device.identity());
    holdings.devices[first..].iter().take_while(|entry| entry.identity() == device.identity())
}

/// The devices near one NUMA node or, with `None`, near none.
fn device_zones(
    allocatable: &Allocations,
    holders: &[(String, Allocations)],
    device_types: &BTreeMap<String, String>,
    near: Option<u32>,
) -> Vec<Value> {
    let zone = |device: &Device| {
        let zone_type = device_types.get(&*device.resource)?;
        let one = json!({ &*device.resource: 1 });
        let users = holders.iter().filter(|(_, held)| entries_of(device, held).next().is_some());
        Some(json!({
            "type": zone_type,
            "name": device.id,
            "resources": { "capacity": one, "allocatable": one },
            "allocations": users.map(|(consumer, _)| json!({
                "consumer": consumer,
                "requests": one,
            })).collect::<Value>(),
        }))
    };
    allocatable.devices.iter().filter(|device| device.zone == near).filter_map(zone).collect()
}

fn siblings(id: u32, node: &NumaNode, settings: &ZoneSettings) -> impl Iterator<Item = u32> {
    let others = node.distances.iter().filter(move |&(&other, _)| other != id);
    let limit = node.distances.get(&id).map_or(0, |&own| own.max(settings.sibling_distance));
    let nearest = others.clone().map(|(_, &distance)| distance).min().filter(|&nearest| nearest <= limit);
    others.filter(move |&(_, &distance)| Some(distance) == nearest).map(|(&other, _)| other)
}

/// A node with memory only goes to the socket that is nearest to it.
fn socket(seen: &Observation, node: &NumaNode) -> u32 {
    let sockets =
        node.distances.iter().filter_map(|(other, distance)| Some((distance, seen.machine.nodes.get(other)?.socket?)));
    node.socket.or(sockets.min().map(|(_, socket)| socket)).unwrap_or(0)
}

fn quantity(resource: &str, units: u64) -> Quantity {
    if crate::topology::is_memory(resource) { Quantity::from_bytes(units) } else { Quantity::from_units(units) }
}

#[cfg(test)]
mod tests {
    use super::super::Field;
    use super::super::contribution::contribution;
    use super::*;
    use crate::topology::{Machine, MemoryBlock, PodAllocations};

    #[test]
    fn memory_only_nodes_unknown_pods_and_devices_without_a_zone_all_have_a_place() {
        let node = |cpus: &str, socket, distances: [u32; 3]| NumaNode {
            cpus: cpus.parse().unwrap(),
            memory: Some(8 << 30),
            distances: [0, 1, 8].into_iter().zip(distances).collect(),
            socket,
            ..NumaNode::default()
        };
        let nodes = [
            (0, node("0-3", Some(0), [10, 32, 40])),
            (1, node("4-7", Some(1), [32, 10, 12])),
            (8, node("", None, [40, 12, 10])),
        ];
        let gpu =
            |id: &str, zones: &[u32]| Device { resource: "x/gpu".into(), id: id.into(), zone: zones.first().copied() };
        let memory = vec![MemoryBlock { resource: "memory".into(), bytes: 10 << 30, zones: [0, 1].into() }];
        let held = Allocations { cpus: "3-5".parse().unwrap(), memory, devices: vec![gpu("a", &[0])] };
        let seen = Observation {
            machine: Machine { nodes: nodes.into(), ..Machine::default() },
            allocatable: Allocations {
                cpus: "1-7".parse().unwrap(),
                memory: Vec::new(),
                devices: vec![gpu("a", &[0]), gpu("b", &[0]), gpu("c", &[])],
            },
            listed: [(PodKey::new("ns", "new"), PodAllocations { pod_level: held, ..PodAllocations::default() })]
                .into(),
            ..Observation::default()
        };
        let settings = ZoneSettings { device_types: [("x/gpu".into(), "GPU".into())].into(), sibling_distance: 12 };
        let tree = &contribution(&[(Field::TopologyZone, zones(&seen, &settings))]).values[&Field::TopologyZone];
        let first = &tree[1]["children"][0];
        let second = &tree[2]["children"];
        assert_eq!((&tree[0]["type"], &tree[0]["name"]), (&json!("GPU"), &json!("c")));
        assert_eq!(first["resources"]["allocatable"], json!({ "cpu": "3", "memory": "8Gi", "x/gpu": "2" }));
        assert_eq!(
            first["attributes"],
            json!([{ "name": "numa_distance", "value": "10,32,40" }, { "name": "reserved_cpu_list", "value": "0" }])
        );
        assert_eq!(
            first["allocations"],
            json!([{ "consumer": "ns/new/", "requests": { "cpu": "1", "memory": "8Gi", "x/gpu": "1" } }])
        );
        assert_eq!(
            first["children"][0]["allocations"],
            json!([{ "consumer": "ns/new/", "requests": { "x/gpu": "1" } }])
        );
        assert_eq!(second[0]["allocations"][0]["requests"], json!({ "cpu": "2", "memory": "2Gi" }));
        assert_eq!(
            (&second[1]["name"], &second[1]["siblings"], &first["siblings"]),
            (&json!("8"), &json!([{ "type": "Numa", "name": "1" }]), &Value::Null)
        );
    }
}
