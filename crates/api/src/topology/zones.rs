//! Between the core's zones and the NodeResourceTopology on the wire.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use plimsoll_core::Quantity;
use plimsoll_core::topology::{ManagerPolicy, Topology, Zone, ZoneResource, attribute};

use super::{self as wire, Attribute, Cost, NodeResourceTopology, TopologyContent};
use crate::WireQuantity;

const ZONE_PREFIX: &str = "node-";
const ZONE_TYPE: &str = "Node";

pub fn to_object(node: &str, topology: &Topology) -> NodeResourceTopology {
    NodeResourceTopology {
        metadata: ObjectMeta { name: Some(node.into()), ..ObjectMeta::default() },
        content: to_content(topology, None),
    }
}

/// Keeps those `stored` attributes that are someone else's, and the stored policy while the kubelet's is unknown.
pub fn to_content(topology: &Topology, stored: Option<&TopologyContent>) -> TopologyContent {
    let is_foreign = |name: &str| !attribute::is_ours(name) && topology.attributes.iter().all(|(ours, _)| ours != name);
    let is_last_known = |name: &str| {
        topology.legacy_policy.is_none()
            && [attribute::POLICY, attribute::SCOPE, attribute::MAX_NUMA_NODES].contains(&name)
    };
    let kept = stored.iter().flat_map(|stored| &stored.attributes);
    let kept = kept.filter(|attribute| is_foreign(&attribute.name) || is_last_known(&attribute.name)).cloned();
    TopologyContent {
        topology_policies: match &topology.legacy_policy {
            Some(policy) => vec![policy.clone()],
            None => stored.map(|stored| stored.topology_policies.clone()).unwrap_or_default(),
        },
        attributes: attributes(&topology.attributes).chain(kept).collect(),
        zones: topology.zones.iter().map(|(&id, zone)| write_zone(id, zone)).collect(),
    }
}

pub fn zone_name(id: u32) -> String {
    format!("{ZONE_PREFIX}{id}")
}

fn write_zone(id: u32, zone: &Zone) -> wire::Zone {
    let amount = |units: u64| WireQuantity::new(Quantity::from_units(units));
    let resources = zone.resources.iter().map(|(name, resource)| wire::ZoneResource {
        name: name.clone(),
        capacity: amount(resource.capacity),
        allocatable: amount(resource.allocatable),
        available: amount(resource.available),
    });
    wire::Zone {
        name: zone_name(id),
        r#type: ZONE_TYPE.into(),
        parent: None,
        costs: zone.costs.iter().map(|(&other, &cost)| Cost { name: zone_name(other), value: cost.into() }).collect(),
        attributes: attributes(&zone.attributes).collect(),
        resources: resources.collect(),
    }
}

fn attributes(pairs: &[(String, String)]) -> impl Iterator<Item = Attribute> {
    pairs.iter().cloned().map(|(name, value)| Attribute { name, value })
}

/// The NUMA zones of an object that any exporter wrote, for display. Amounts are rounded down, and to zero at least.
pub fn read_zones(content: &TopologyContent) -> BTreeMap<u32, Zone> {
    let id = |name: &str| name.strip_prefix(ZONE_PREFIX)?.parse::<u32>().ok();
    let units = |amount: &WireQuantity| amount.as_str().parse::<Quantity>().unwrap_or_default().approximate() as u64;
    let read = |zone: &wire::Zone| {
        let resources = zone.resources.iter().map(|resource| {
            let [capacity, allocatable, available] =
                [&resource.capacity, &resource.allocatable, &resource.available].map(units);
            (resource.name.clone(), ZoneResource { capacity, allocatable, available })
        });
        let costs = zone.costs.iter().filter_map(|cost| Some((id(&cost.name)?, cost.value.try_into().ok()?)));
        Some((id(&zone.name)?, Zone { costs: costs.collect(), resources: resources.collect(), attributes: Vec::new() }))
    };
    content.zones.iter().filter(|zone| zone.r#type == ZONE_TYPE).filter_map(read).collect()
}

/// `None` if the object names no policy.
pub fn read_policy(content: &TopologyContent) -> Option<ManagerPolicy> {
    let value = |name| content.attributes.iter().find(|found| found.name == name).map(|found| found.value.clone());
    let defaults = ManagerPolicy::default();
    let scope = value(attribute::SCOPE).unwrap_or(defaults.scope);
    Some(ManagerPolicy { policy: value(attribute::POLICY)?, scope, ..defaults })
}
