//! Where estimates go: the node's report, the metrics and the log.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use plimsoll_api::overcommit::ReportedEstimate;
use plimsoll_core::estimate::{Hundredths, Pressure, Summary};
use plimsoll_core::placement::is_hot;
use plimsoll_core::report::{Field, RawField};
use plimsoll_core::{PerResource, Resource};
use plimsoll_kube::{Health, now};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use tokio::time::Instant;

use crate::report::SourceHandle;

/// An estimate that has not changed is dated anew this often, to show that the agent lives.
const HEARTBEAT: Duration = Duration::from_secs(60);

type Gauges = Family<[(&'static str, &'static str); 1], Gauge<f64, AtomicU64>>;

/// Puts estimates in the report when they change, and shows them in the metrics.
pub(super) struct EstimatePublisher {
    source: SourceHandle,
    said: Option<(News, Instant)>,
    held_at: Option<Instant>,
    ratio: Gauges,
    used: Gauges,
    peak: Gauges,
    unmeasured: Gauges,
    stopped: Gauges,
}

/// What is worth a write before the next heartbeat.
type News = PerResource<Headline>;

#[derive(Clone, Copy, PartialEq)]
struct Headline {
    ratio: Hundredths,
    stopped_by: Option<Pressure>,
    is_hot: bool,
}

impl EstimatePublisher {
    pub(super) fn new(source: SourceHandle, health: &Health) -> Self {
        Self {
            source,
            said: None,
            held_at: None,
            ratio: health.metric("plimsoll_estimate_ratio", "The ratio that this node can bear"),
            used: health.metric("plimsoll_estimate_used", "The cores or bytes that pods use"),
            peak: health
                .metric("plimsoll_estimate_peak", "The cores or bytes that the shared pool is expected to reach"),
            unmeasured: health.metric("plimsoll_estimate_unmeasured_pods", "Pods that count at their full request"),
            stopped: health.metric("plimsoll_estimate_stopped", "1 while pressure stops growth"),
        }
    }

    /// Returns whether it was put in the report.
    pub(super) fn offer(&mut self, ratios: PerResource<Hundredths>, summary: &Summary) -> bool {
        let news = News::from_fn(|resource| {
            let figures = &summary.figures[resource];
            let was_hot = self.said.is_some_and(|(said, _)| said[resource].is_hot);
            let is_hot = figures.load.is_some_and(|percent| is_hot(f64::from(percent) / 100.0, was_hot));
            Headline { ratio: ratios[resource], stopped_by: figures.stopped_by, is_hot }
        });
        for resource in Resource::ALL {
            let figures = &summary.figures[resource];
            let name = resource.name();
            let values = [
                (&self.ratio, ratios[resource].value()),
                (&self.used, figures.used.approximate()),
                (&self.peak, figures.peak.approximate()),
                (&self.unmeasured, figures.unmeasured as f64),
                (&self.stopped, figures.stopped_by.map_or(0.0, |_| 1.0)),
            ];
            for (gauges, value) in values {
                gauges.get_or_create(&[("resource", name)]).set(value);
            }
            match (self.said.and_then(|(said, _)| said[resource].stopped_by), figures.stopped_by) {
                (was, Some(sign)) if was != Some(sign) => {
                    tracing::warn!(resource = %name, ?sign, "{name} does not grow, since {sign}")
                }
                (Some(_), None) => tracing::info!(resource = %name, "{name} may grow again"),
                _ => {}
            }
        }
        if self.said.is_some_and(|(said, at)| said == news && at.elapsed() < HEARTBEAT) {
            return false;
        }
        self.say(ratios, Some(summary));
        self.said = Some((news, Instant::now()));
        true
    }

    /// For a node that has no estimate yet.
    pub(super) fn hold_at_one(&mut self) {
        if self.held_at.is_none_or(|at| at.elapsed() >= HEARTBEAT) {
            self.say(PerResource::from_fn(|_| Hundredths::ONE), None);
            self.said = None;
            self.held_at = Some(Instant::now());
        }
    }

    fn say(&mut self, ratios: PerResource<Hundredths>, summary: Option<&Summary>) {
        let estimate = ReportedEstimate {
            ratios: PerResource::from_fn(|resource| ratios[resource].to_string().parse().ok()),
            reported_at: Some(now()),
            usage: summary.cloned(),
        };
        self.source.report(vec![RawField::new(Field::Annotations, &json!(estimate.write()))], Vec::new());
    }

    pub(super) fn withdraw(&mut self) {
        self.source.report(Vec::new(), Vec::new());
        self.said = None;
        self.held_at = None;
        [&self.ratio, &self.used, &self.peak, &self.unmeasured, &self.stopped].into_iter().for_each(Family::clear);
    }
}
