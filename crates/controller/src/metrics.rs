//! Gauges whose series come and go with the objects that they describe.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

pub(crate) type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

/// Sets a series, or removes it.
pub(crate) fn show(family: &Gauges, labels: &[(&'static str, &str)], value: Option<f64>) {
    let labels = labels.iter().map(|&(key, value)| (key, value.to_owned())).collect();
    match value {
        Some(value) => drop(family.get_or_create(&labels).set(value)),
        None => drop(family.remove(&labels)),
    }
}
