use std::sync::atomic::AtomicU64;

use plimsoll_kube::Health;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

type Fixed = [(&'static str, &'static str); 1];
pub(crate) type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

pub(crate) struct Metrics {
    pub(crate) leader: Gauge,
    pub(crate) watch_up: Family<Fixed, Gauge>,
    pub(crate) admission_working: Gauge,
    pub(crate) admission_bypassed: Counter,
    pub(crate) reviews: Family<Fixed, Counter>,
    pub(crate) review_seconds: Histogram,
    pub(crate) certificate_expiry: Gauge,
    pub(crate) node_writes: Family<Fixed, Counter>,
    pub(crate) held_up_nodes: Gauge,
    pub(crate) pool_nodes: Gauges,
    pub(crate) pool_allocatable: Gauges,
    pub(crate) config_targets: Gauges,
    pub(crate) config_nodes: Gauges,
}

impl Metrics {
    pub(crate) fn new(health: &Health) -> Self {
        Self {
            leader: health.metric("plimsoll_leader", "1 on the replica that holds the Lease"),
            watch_up: health.metric("plimsoll_watch_up", "1 while the view of a resource is complete"),
            admission_working: health
                .metric("plimsoll_admission_working", "1 if the admission step passed its last test"),
            admission_bypassed: health
                .metric("plimsoll_admission_bypassed_total", "Node statuses repaired after missing the admission step"),
            reviews: health.metric("plimsoll_webhook_reviews_total", "Admission reviews, by outcome"),
            review_seconds: health
                .timing_metric("plimsoll_webhook_review_seconds", "From a review's last byte to its answer"),
            certificate_expiry: health
                .metric("plimsoll_webhook_certificate_expiry_timestamp_seconds", "When the served certificate expires"),
            node_writes: health.metric("plimsoll_node_writes_total", "Writes to Nodes, by outcome"),
            held_up_nodes: health.metric(
                "plimsoll_overcommit_held_up_nodes",
                "Nodes that pods keep above their target, in a pool or not",
            ),
            pool_nodes: health.metric("plimsoll_overcommit_nodes", "The nodes of each config, by state"),
            pool_allocatable: health
                .metric("plimsoll_overcommit_allocatable", "Physical and advertised cores and bytes of each config"),
            config_targets: health.metric("plimsoll_config_targets", "The targets of each kind, by validity"),
            config_nodes: health.metric("plimsoll_config_nodes", "The nodes that each kind's targets cover, by state"),
        }
    }
}

/// Sets a series, or removes it.
pub(crate) fn show(family: &Gauges, labels: &[(&'static str, &str)], value: Option<f64>) {
    let labels = labels.iter().map(|&(key, value)| (key, value.to_owned())).collect();
    match value {
        Some(value) => drop(family.get_or_create(&labels).set(value)),
        None => drop(family.remove(&labels)),
    }
}
