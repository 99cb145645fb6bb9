use plimsoll_core::topology::{Topology, Warning};
use plimsoll_kube::{Health, now};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use plimsoll_api::topology::zone_name;

type OneLabel = [(&'static str, &'static str); 1];

pub(super) struct Metrics {
    scans: Family<OneLabel, Counter>,
    pub(super) writes: Counter,
    current_at: Gauge,
    zone_resources: Family<[(&'static str, String); 3], Gauge>,
    unpinnable: Family<OneLabel, Gauge>,
}

impl Metrics {
    pub(super) fn new(health: &Health) -> Self {
        Self {
            scans: health.metric("plimsoll_topology_scans_total", "Attempts to read and publish the zones, by outcome"),
            writes: health.metric("plimsoll_topology_writes_total", "Writes of the NodeResourceTopology"),
            current_at: health
                .metric("plimsoll_topology_current_timestamp_seconds", "When the object was last known to be current"),
            zone_resources: health.metric(
                "plimsoll_topology_zone_resource",
                "Capacity, allocatable and available by zone, in CPUs, bytes or devices",
            ),
            unpinnable: health.metric(
                "plimsoll_topology_unpinnable",
                "1 if the kubelet's settings make pods that request the resource unschedulable",
            ),
        }
    }

    pub(super) fn count_scan(&self, succeeded: bool) {
        self.scans.get_or_create(&[("outcome", if succeeded { "succeeded" } else { "failed" })]).inc();
        if succeeded {
            self.current_at.set(now().seconds());
        }
    }

    pub(super) fn show(&self, topology: &Topology) {
        self.zone_resources.clear();
        for (&id, zone) in &topology.zones {
            for (name, amounts) in &zone.resources {
                for (kind, amount) in [
                    ("capacity", amounts.capacity),
                    ("allocatable", amounts.allocatable),
                    ("available", amounts.available),
                ] {
                    let labels = [("zone", zone_name(id)), ("resource", name.clone()), ("kind", kind.to_owned())];
                    self.zone_resources.get_or_create(&labels).set(amount.try_into().unwrap_or(i64::MAX));
                }
            }
        }
        for warning in Warning::ALL {
            self.unpinnable
                .get_or_create(&[("resource", warning.resource())])
                .set(topology.warnings.contains(&warning).into());
        }
    }
}
