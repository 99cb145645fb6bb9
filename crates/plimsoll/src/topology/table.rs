//! Zones as tables for a terminal.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_api::topology::{NodeResourceTopology, read_policy, read_zones};
use plimsoll_core::count;
use plimsoll_core::topology::{Allocations, Machine, Observation, Zone, is_memory};

use crate::output::{bar, printable, table};

pub(super) fn render(object: &NodeResourceTopology, here: Option<&Observation>, note: Option<String>) -> String {
    let zones = read_zones(&object.content);
    let policy = read_policy(&object.content);
    let count = count(zones.len(), "NUMA zone");
    let managed =
        policy.iter().map(|policy| format!(", policy {}, scope {}", policy.policy, policy.scope)).collect::<String>();
    let mut parts =
        vec![printable(&format!("{}: {count}{managed}", object.metadata.name.as_deref().unwrap_or_default()))];
    parts.push(resources(&zones));
    parts.push(layout(&zones, here.map(|here| &here.machine)));
    parts.extend(here.and_then(holders));
    parts
        .extend(policy.iter().flat_map(|policy| policy.warnings(&zones)).map(|warning| format!("Warning: {warning}.")));
    parts.extend(note.as_deref().map(printable));
    parts.join("\n\n") + "\n"
}

fn resources(zones: &BTreeMap<u32, Zone>) -> String {
    let rows = zones.iter().flat_map(|(id, zone)| {
        zone.resources.iter().map(move |(name, resource)| {
            let pinned = resource.allocatable.saturating_sub(resource.available) as f64;
            let amounts =
                [resource.capacity, resource.allocatable, resource.available].map(|units| amount(name, units));
            [format!("node-{id}"), name.clone()]
                .into_iter()
                .chain(amounts)
                .chain([bar(pinned, resource.allocatable as f64, 20)])
                .collect()
        })
    });
    table(&["ZONE", "RESOURCE", "CAPACITY", "ALLOCATABLE", "AVAILABLE", "PINNED"], &[2, 3, 4], rows)
}

fn layout(zones: &BTreeMap<u32, Zone>, machine: Option<&Machine>) -> String {
    let rows = zones.iter().map(|(id, zone)| {
        let distances = zones.keys().map(|other| zone.costs.get(other).map_or("?".into(), u32::to_string));
        let cpus = machine.and_then(|machine| machine.nodes.get(id)).map(|node| node.cpus.to_string());
        [format!("node-{id}"), distances.collect::<Vec<_>>().join(" ")].into_iter().chain(cpus).collect()
    });
    table(&["ZONE", "DISTANCES", "CPUS"][..if machine.is_some() { 3 } else { 2 }], &[], rows)
}

fn holders(here: &Observation) -> Option<String> {
    let mut rows = Vec::new();
    for (key, pod) in here.holders() {
        let containers = pod.init_containers.iter().chain(&pod.containers);
        let containers = containers.map(|(name, held)| (name.as_str(), held)).chain([("(pod)", &pod.pod_level)]);
        for (name, held) in containers.filter(|(_, held)| **held != Allocations::default()) {
            let zones = held.zones(&here.machine).into_iter().map(|id| format!("node-{id}"));
            let memory =
                held.memory.iter().map(|block| format!("{} {}", block.resource, amount(&block.resource, block.bytes)));
            let devices: BTreeSet<_> =
                held.devices.iter().map(|device| format!("{} {}", device.resource, device.id)).collect();
            rows.push(vec![
                key.to_string(),
                name.into(),
                list(zones),
                held.cpus.to_string(),
                list(memory),
                list(devices),
            ]);
        }
    }
    (!rows.is_empty()).then(|| table(&["POD", "CONTAINER", "ZONES", "CPUS", "MEMORY", "DEVICES"], &[], rows))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn amount(resource: &str, units: u64) -> String {
    if is_memory(resource) { plimsoll_core::Resource::Memory.show(units as f64) } else { units.to_string() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn shows_another_exporters_object_without_trusting_it() {
        let resources = json!([
            { "name": "cpu", "capacity": 16, "allocatable": "14", "available": "10" },
            { "name": "x\u{1b}[2J", "capacity": "1k", "allocatable": "1", "available": "-1" },
            { "name": "hugepages-2Mi", "capacity": "1536Mi", "allocatable": "1Gi", "available": "2Gi" },
        ]);
        let object = json!({
            "metadata": { "name": "worker" },
            "attributes": [{ "name": "topologyManagerPolicy", "value": "single-numa-node" }],
            "zones": [{
                "name": "node-8", "type": "Node", "resources": resources,
            }, { "name": "socket-0", "type": "Socket" }],
        });
        let want = "\
worker: 1 NUMA zone, policy single-numa-node, scope container

ZONE    RESOURCE       CAPACITY  ALLOCATABLE  AVAILABLE  PINNED
node-8  cpu                  16           14         10  ██████░░░░░░░░░░░░░░  29%
node-8  hugepages-2Mi     1.5Gi          1Gi        2Gi  ░░░░░░░░░░░░░░░░░░░░   0%
node-8  x\\u{1b}[2J         1000            1          0  ████████████████████ 100%

ZONE    DISTANCES
node-8  ?

Warning: no zone has memory to pin";
        let got = render(&serde_json::from_value(object).unwrap(), None, None);
        assert!(got.starts_with(want), "{got}");
    }
}
