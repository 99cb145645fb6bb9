use std::sync::Arc;
use std::time::Duration;

use internment::ArcIntern;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use plimsoll_api::estimate::{HOUR, PODS};
use plimsoll_api::overcommit::{ReportedEstimate, ReportedPinning, read_agent_status, read_overload};
use plimsoll_api::report::CustomNodeResource;
use plimsoll_core::estimate::{Figures, HourReport, PodReport};
use plimsoll_core::overcommit::AgentReport;
use plimsoll_core::relief::OverloadReport;
use plimsoll_core::report::NODE_LABELS;
use plimsoll_core::{PerResource, Timestamp};
use serde::Deserialize;

use super::{SharedMap, Versioned};

/// A CustomNodeResource without its spec and status, which are large and may hold anything.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = CustomNodeResource)]
pub(crate) struct StoredReport {
    #[serde(deserialize_with = "plimsoll_api::metadata::read")]
    metadata: ObjectMeta,
}

/// What is kept of a CustomNodeResource.
pub(crate) struct ReportEntry {
    pub(crate) report: AgentReport,
    pub(crate) usage: Option<PerResource<Figures>>,
    pub(crate) reported_at: Option<Timestamp>,
    pub(crate) pods: Option<PodReport>,
    pub(crate) hour: Option<HourReport<ArcIntern<String>>>,
    pub(crate) overload: Option<Box<OverloadReport>>,
    pub(crate) metadata: ReportMetadata,
}

impl ReportEntry {
    pub(crate) fn overloaded_since(&self) -> PerResource<Option<Timestamp>> {
        PerResource::from_fn(|resource| Some(self.overload.as_ref()?.overloads[resource]?.since))
    }
}

/// The metadata of a CustomNodeResource that the controller keeps right.
#[derive(Debug, Default)]
pub(crate) struct ReportMetadata {
    pub(crate) uid: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) labels: SharedMap,
    /// The annotation that says which labels came from the Node.
    pub(crate) copied_labels: Option<String>,
    pub(crate) owners: Vec<OwnerReference>,
}

impl StoredReport {
    pub(crate) fn into_versioned(self, max_age: Duration, now: Timestamp) -> Versioned<String, Arc<ReportEntry>> {
        let name = self.name_any();
        Versioned::new(self, name, |stored| Arc::new(stored.into_entry(max_age, now)))
    }

    pub(crate) fn into_entry(self, max_age: Duration, now: Timestamp) -> ReportEntry {
        let report = self.read(max_age, now);
        let ReportedEstimate { usage, reported_at, .. } = ReportedEstimate::read(self.annotations());
        let usage = usage.map(|summary| summary.figures);
        let pods = self.annotations().get(PODS).and_then(|text| PodReport::read(text));
        let hour = self.annotations().get(HOUR).and_then(|text| HourReport::read(text, ArcIntern::new));
        let overload = read_overload(self.annotations()).map(Box::new);
        let metadata = ReportMetadata {
            copied_labels: self.annotations().get(NODE_LABELS).cloned(),
            uid: self.metadata.uid,
            version: self.metadata.resource_version,
            labels: self.metadata.labels.unwrap_or_default().into(),
            owners: self.metadata.owner_references.unwrap_or_default(),
        };
        ReportEntry { report, usage, reported_at, pods, hour, overload, metadata }
    }

    fn read(&self, max_age: Duration, now: Timestamp) -> AgentReport {
        let estimate = ReportedEstimate::read(self.annotations());
        let pinning = ReportedPinning::read(self.annotations());
        let agent = read_agent_status(self.annotations());
        // A date that a wrong clock put far ahead must not keep an estimate alive.
        let expiry = |made: Timestamp| if made <= now + max_age { made + max_age } else { Timestamp::default() };
        AgentReport {
            estimates: estimate.ratios,
            expires: estimate.reported_at.map(expiry),
            pins_cpus: pinning.static_cpus == Some(true),
            pinned_cpus: pinning.pinned_cpus,
            static_memory: pinning.static_memory,
            unknown_pinning: PerResource {
                cpu: pinning.is_named.cpu && pinning.pinned_cpus.is_none(),
                memory: pinning.is_named.memory && pinning.static_memory.is_none(),
            },
            protected_memory: agent.as_ref().map(|agent| agent.protected_memory),
            estimator_is_on: agent.as_ref().map(|agent| agent.estimates),
            unmirrored: agent.and_then(|agent| agent.unmirrored),
        }
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::overcommit::{katalyst, keys};
    use serde_json::{Value, json};

    use super::*;

    fn read(annotations: Value) -> AgentReport {
        let stored: StoredReport =
            serde_json::from_value(json!({ "metadata": { "annotations": annotations } })).unwrap();
        stored.read(Duration::from_secs(300), Timestamp::from_millis(600_000))
    }

    #[test]
    fn a_date_that_cannot_be_trusted_counts_as_expired() {
        for (date, is_fresh) in [("1970-01-01T00:09:00Z", true), ("yesterday", false), ("2999-01-01T00:00:00Z", false)]
        {
            let expires = read(json!({ keys::REPORTED_AT: date })).expires.unwrap();
            assert_eq!(expires > Timestamp::from_millis(600_000), is_fresh, "{date}");
        }
    }

    #[test]
    fn an_unusable_estimate_counts_as_one() {
        for (text, want) in [("1.74", "1.74"), ("0.50", "1"), ("NaN", "1"), ("1e300", "1"), ("", "1")] {
            let report = read(json!({ katalyst::ratio("cpu"): text }));
            assert_eq!((report.estimates.cpu.unwrap().to_string().as_str(), report.estimates.memory), (want, None));
        }
    }

    #[test]
    fn cpus_are_pinned_only_under_the_static_policy() {
        for (policy, count, want) in [
            ("static", "4", Some(4)),
            ("none", "4", Some(0)),
            ("static", "-4", None),
            ("static", "2.5", None),
            ("unknown", "0", None),
        ] {
            let report = read(json!({ katalyst::CPU_MANAGER: policy, katalyst::GUARANTEED_CPUS: count }));
            assert_eq!((report.pinned_cpus, report.unknown_pinning.cpu), (want, want.is_none()), "{policy} {count}");
        }
    }
}
