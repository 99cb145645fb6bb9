//! Where estimates go: the node's report, the metrics and the log.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use plimsoll_api::estimate::{HOUR, PODS};
use plimsoll_api::overcommit::ReportedEstimate;
use plimsoll_core::estimate::{Figures, Hour, HourReport, Hundredths, PodReport, Pressure, Summary};
use plimsoll_core::placement::is_hot;
use plimsoll_core::report::{Field, RawField};
use plimsoll_core::{Amounts, PerResource, Quantity, Resource};
use plimsoll_kube::{Health, now};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::json;
use tokio::time::Instant;

use crate::report::{Reporter, SourceHandle};

/// An estimate that has not changed is dated anew this often, to show that the agent lives.
const HEARTBEAT: Duration = Duration::from_secs(60);
/// A change of the use or of the peak by this share of the node is news, since the controller's estimate follows them.
const NOTABLE_USE: f64 = 0.1;
const NOTABLE_PEAK: f64 = 0.05;

type Gauges = Family<[(&'static str, &'static str); 1], Gauge<f64, AtomicU64>>;

/// What one sample comes to.
pub(super) struct Estimate {
    pub(super) ratios: PerResource<Hundredths>,
    pub(super) summary: Summary,
    /// `None` if the controller is to take the ratios as they are.
    pub(super) pods: Option<PodReport>,
    pub(super) physical: Amounts,
}

/// Puts estimates in the report when they change, and shows them in the metrics.
pub(super) struct EstimatePublisher {
    source: SourceHandle,
    hour_source: SourceHandle,
    said: Option<(News, Instant)>,
    said_figures: PerResource<Figures>,
    said_hour: Option<Hour>,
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
    is_blind: bool,
}

impl EstimatePublisher {
    pub(super) fn new(reporter: &Reporter, health: &Health) -> Self {
        Self {
            source: reporter.source("estimator"),
            hour_source: reporter.source("hours"),
            said: None,
            said_figures: PerResource::default(),
            said_hour: None,
            held_at: None,
            ratio: health
                .metric("plimsoll_estimate_ratio", "The ratio that this node can bear, by its own pods' history"),
            used: health.metric("plimsoll_estimate_used", "The cores or bytes that pods use"),
            peak: health
                .metric("plimsoll_estimate_peak", "The cores or bytes that the shared pool is expected to reach"),
            unmeasured: health.metric("plimsoll_estimate_unmeasured_pods", "Pods that count at their full request"),
            stopped: health.metric("plimsoll_estimate_stopped", "1 while pressure stops growth"),
        }
    }

    /// Returns whether it was put in the report.
    pub(super) fn offer(&mut self, Estimate { ratios, summary, pods, physical }: Estimate) -> bool {
        let is_blind = pods.as_ref().is_some_and(|pods| pods.is_blind);
        let news = News::from_fn(|resource| {
            let figures = &summary.figures[resource];
            let was_hot = self.said.is_some_and(|(said, _)| said[resource].is_hot);
            let is_hot = figures.load.is_some_and(|percent| is_hot(f64::from(percent) / 100.0, was_hot));
            Headline { ratio: ratios[resource], stopped_by: figures.stopped_by, is_hot, is_blind }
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
        let has_moved = Resource::ALL.into_iter().any(|resource| {
            let [said, now] = [&self.said_figures, &summary.figures].map(|figures| &figures[resource]);
            let share = |a: Quantity, b: Quantity| (a - b).approximate().abs() / physical[resource].approximate();
            share(said.used, now.used) >= NOTABLE_USE || share(said.peak, now.peak) >= NOTABLE_PEAK
        });
        if !has_moved && self.said.is_some_and(|(said, at)| said == news && at.elapsed() < HEARTBEAT) {
            return false;
        }
        self.said_figures = summary.figures.clone();
        self.say(ratios, Some(summary), pods);
        self.said = Some((news, Instant::now()));
        true
    }

    /// For a node that has no estimate yet.
    pub(super) fn hold_at_one(&mut self) {
        if self.held_at.is_none_or(|at| at.elapsed() >= HEARTBEAT) {
            self.say(PerResource::from_fn(|_| Hundredths::ONE), None, None);
            self.said = None;
            self.held_at = Some(Instant::now());
        }
    }

    fn say(&mut self, ratios: PerResource<Hundredths>, summary: Option<Summary>, pods: Option<PodReport>) {
        let estimate = ReportedEstimate {
            ratios: PerResource::from_fn(|resource| ratios[resource].to_string().parse().ok()),
            reported_at: Some(now()),
            usage: summary,
        };
        let mut annotations = estimate.write();
        annotations.extend(pods.map(|pods| (PODS.into(), json!(pods).to_string())));
        self.source.report(vec![RawField::new(Field::Annotations, &json!(annotations))], Vec::new());
    }

    /// It stays in the report until the next has ended, so that a new leader finds it.
    pub(super) fn report_hour(&mut self, report: Option<&HourReport>) {
        let hour = report.map(|report| report.hour);
        if std::mem::replace(&mut self.said_hour, hour) != hour || hour.is_none() {
            let field = |report| RawField::new(Field::Annotations, &json!({ HOUR: json!(report).to_string() }));
            self.hour_source.report(report.into_iter().map(field).collect(), Vec::new());
        }
    }

    pub(super) fn withdraw(&mut self) {
        self.source.report(Vec::new(), Vec::new());
        self.report_hour(None);
        self.said = None;
        self.held_at = None;
        [&self.ratio, &self.used, &self.peak, &self.unmeasured, &self.stopped].into_iter().for_each(Family::clear);
    }
}
