//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::{StatusCode, header};
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use tokio::sync::watch;

use crate::lock;

/// Named checks, each passing or failing with a reason, and the daemon's metrics.
#[derive(Clone)]
pub struct Health {
    not_live: Failures,
    not_ready: Failures,
    /// Where this handle registers metrics.
    metrics: Arc<Mutex<Metrics>>,
    /// Those of all handles, as long as they last.
    all_metrics: Arc<Mutex<Vec<Weak<Mutex<Metrics>>>>>,
}

type Failures = watch::Sender<BTreeMap<&'static str, String>>;

#[derive(Default)]
struct Metrics {
    registry: Registry,
    /// Each metric's `# HELP` and `# TYPE` lines, which the registry leaves out while the metric has no series.
    headers: Vec<String>,
}

/// One reason for which the daemon may be unready, or not live.
#[derive(Clone)]
pub struct Check {
    name: &'static str,
    failures: Failures,
}

impl Check {
    pub fn pass(&self) {
        self.failures.send_if_modified(|failures| failures.remove(self.name).is_some());
    }

    pub fn fail(&self, reason: impl ToString) {
        self.failures.send_modify(|failures| drop(failures.insert(self.name, reason.to_string())));
    }
}

impl Default for Health {
    fn default() -> Self {
        let metrics = Arc::default();
        let all_metrics = Arc::new(Mutex::new(vec![Arc::downgrade(&metrics)]));
        Self { not_live: Failures::default(), not_ready: Failures::default(), metrics, all_metrics }
    }
}

impl Health {
    /// A handle whose metrics are served only until it and its clones are dropped.
    pub fn scope(&self) -> Self {
        let metrics = Arc::default();
        let mut all = lock(&self.all_metrics);
        all.retain(|scope| scope.strong_count() > 0);
        all.push(Arc::downgrade(&metrics));
        Self { metrics, ..self.clone() }
    }

    /// A check that fails until it is first passed.
    pub fn readiness(&self, name: &'static str) -> Check {
        let check = Check { name, failures: self.not_ready.clone() };
        check.fail("starting");
        check
    }

    /// A check that passes until it is first failed. Fail it only for what a restart can fix.
    pub fn liveness(&self, name: &'static str) -> Check {
        Check { name, failures: self.not_live.clone() }
    }

    pub fn is_live(&self) -> bool {
        self.not_live.borrow().is_empty()
    }

    /// Waits until [`Self::is_live`] says `is_live`.
    pub async fn until_live_is(&self, is_live: bool) {
        let _ = self.not_live.subscribe().wait_for(|failures| failures.is_empty() == is_live).await;
    }

    /// Registers a metric and returns it. A counter's name ends in `_total`.
    pub fn metric<M: Metric + Clone + Default>(&self, name: &str, help: &str) -> M {
        self.register(name.trim_end_matches("_total"), help, M::default())
    }

    /// Registers a histogram of times from 0.1 ms to a second.
    pub fn timing_metric(&self, name: &str, help: &str) -> Histogram {
        self.register(name, help, Histogram::new([0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1.0]))
    }

    fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        let mut metrics = lock(&self.metrics);
        metrics.headers.push(format!("# HELP {name} {help}.\n# TYPE {name} {}\n", metric.metric_type().as_str()));
        metrics.registry.register(name, help, metric.clone());
        metric
    }

    /// All metrics, in the OpenMetrics text format.
    pub fn encode_metrics(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        for scope in lock(&self.all_metrics).iter().filter_map(Weak::upgrade) {
            let metrics = lock(&scope);
            encode_registry(&mut text, &metrics.registry)?;
            for header in &metrics.headers {
                if !text.contains(header) {
                    text += header;
                }
            }
        }
        encode_eof(&mut text)?;
        Ok(text)
    }

    pub fn router(&self) -> Router {
        Router::new()
            .route("/healthz", get(|State(health): State<Self>| async move { probe_reply(&health.not_live) }))
            .route("/readyz", get(|State(health): State<Self>| async move { probe_reply(&health.not_ready) }))
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }
}

fn probe_reply(failures: &Failures) -> (StatusCode, String) {
    let reasons: String = failures.borrow().iter().map(|(name, reason)| format!("{name}: {reason}\n")).collect();
    (if reasons.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, reasons)
}

async fn metrics(State(health): State<Health>) -> Result<impl IntoResponse, StatusCode> {
    let text = health.encode_metrics().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}

#[cfg(test)]
mod tests {
    use prometheus_client::metrics::counter::Counter;
    use prometheus_client::metrics::family::Family;
    use prometheus_client::metrics::gauge::Gauge;

    use super::*;

    #[test]
    fn each_metric_is_described_once_and_those_of_a_scope_go_with_it() {
        let health = Health::default();
        let term = health.scope();
        let _: Family<[(&str, &str); 1], Counter> = health.metric("writes_total", "Writes");
        let _: Gauge = term.metric("nodes", "Nodes");
        let lasting = "# HELP writes Writes.\n# TYPE writes counter\n";
        let passing = "# HELP nodes Nodes.\n# TYPE nodes gauge\nnodes 0\n";
        assert_eq!(health.encode_metrics().unwrap(), format!("{lasting}{passing}# EOF\n"));
        drop(term);
        assert_eq!(health.encode_metrics().unwrap(), format!("{lasting}# EOF\n"));
    }
}
