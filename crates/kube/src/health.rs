//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::{StatusCode, header};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::lock;

/// Named checks, each passing or failing with a reason, and the daemon's metrics.
#[derive(Clone, Default)]
pub struct Health {
    not_live: Failures,
    not_ready: Failures,
    registry: Arc<Mutex<Registry>>,
}

type Failures = Arc<Mutex<BTreeMap<&'static str, String>>>;

#[derive(Clone)]
pub struct Check {
    name: &'static str,
    failures: Failures,
}

impl Check {
    pub fn pass(&self) {
        lock(&self.failures).remove(self.name);
    }

    pub fn fail(&self, reason: impl ToString) {
        lock(&self.failures).insert(self.name, reason.to_string());
    }
}

impl Health {
    /// A check that fails until it is first passed.
    pub fn readiness(&self, name: &'static str) -> Check {
        let check = Check { name, failures: self.not_ready.clone() };
        check.fail("starting");
        check
    }

    /// A check that passes until it is first failed. Fail it only for what a restart can mend.
    pub fn liveness(&self, name: &'static str) -> Check {
        Check { name, failures: self.not_live.clone() }
    }

    pub fn is_live(&self) -> bool {
        lock(&self.not_live).is_empty()
    }

    /// Registers a metric and returns it. A counter's name ends in `_total`. The reference is made from these calls.
    pub fn metric<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        let metric = M::default();
        lock(&self.registry).register(name.trim_end_matches("_total"), help, metric.clone());
        metric
    }

    /// Registers a histogram of times from 0.1 ms to a second.
    pub fn timing_metric(&self, name: &str, help: &str) -> Histogram {
        let histogram = Histogram::new([0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1.0]);
        lock(&self.registry).register(name, help, histogram.clone());
        histogram
    }

    pub fn router(&self) -> Router {
        Router::new()
            .route("/healthz", get(|State(health): State<Self>| async move { verdict(&health.not_live) }))
            .route("/readyz", get(|State(health): State<Self>| async move { verdict(&health.not_ready) }))
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }
}

fn verdict(failures: &Failures) -> (StatusCode, String) {
    let reasons: String = lock(failures).iter().map(|(name, reason)| format!("{name}: {reason}\n")).collect();
    (if reasons.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, reasons)
}

async fn metrics(State(health): State<Health>) -> Result<impl IntoResponse, StatusCode> {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &lock(&health.registry))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
