use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff;
use kube::ResourceExt;
use plimsoll_api::overcommit::{katalyst, keys};
use plimsoll_api::report::{CustomNodeResource, Property};
use plimsoll_core::overcommit::AgentReport;
use plimsoll_core::report::{AgentStatus, NODE_LABELS};
use plimsoll_core::{Amounts, PerResource, Timestamp};
use serde::Deserialize;

use super::SharedMap;

/// A CustomNodeResource without its status, which is large and may hold anything.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = CustomNodeResource)]
pub(super) struct StoredReport {
    #[serde(deserialize_with = "plimsoll_api::metadata::read")]
    metadata: kube::api::ObjectMeta,
    #[serde(default)]
    spec: serde_json::Value,
}

pub(crate) struct ReportEntry {
    pub(crate) report: AgentReport,
    pub(crate) metadata: ReportMetadata,
}

#[derive(Debug, Default)]
pub(crate) struct ReportMetadata {
    pub(crate) uid: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) labels: SharedMap,
    pub(crate) copied_labels: Option<String>,
    pub(crate) owners: Vec<OwnerReference>,
}

impl StoredReport {
    pub(super) fn into_entry(self, max_age: Duration, now: Timestamp) -> ReportEntry {
        let report = self.read(max_age, now);
        let copied_labels = self.annotations().get(NODE_LABELS).cloned();
        let kube::api::ObjectMeta { uid, resource_version: version, labels, owner_references, .. } = self.metadata;
        let labels = labels.unwrap_or_default().into();
        let owners = owner_references.unwrap_or_default();
        ReportEntry { report, metadata: ReportMetadata { uid, version, labels, copied_labels, owners } }
    }

    pub(super) fn reported_at(&self) -> Option<Timestamp> {
        let date: jiff::Timestamp = self.annotations().get(keys::REPORTED_AT)?.parse().ok()?;
        Some(Timestamp::from_millis(date.as_millisecond()))
    }

    pub(super) fn agent_status(&self) -> Option<AgentStatus> {
        AgentStatus::read(self.annotations().get(keys::AGENT)?)
    }

    fn read(&self, max_age: Duration, now: Timestamp) -> AgentReport {
        let annotation = |key: &str| self.annotations().get(key).map(String::as_str);
        let properties = Vec::<Property>::deserialize(&self.spec["nodeResourceProperties"]).unwrap_or_default();
        let property =
            |name| properties.iter().find(|property| property.property_name == name)?.property_quantity.as_ref();
        // A date that cannot be read, or that a wrong clock put far ahead, must not keep an estimate alive.
        let expiry = |_| {
            self.reported_at()
                .filter(|&made| made <= now + max_age)
                .map_or(Timestamp::from_millis(0), |made| made + max_age)
        };
        let pinned_cpus = match annotation(katalyst::CPU_MANAGER) {
            Some("static") => annotation(katalyst::GUARANTEED_CPUS).and_then(|count| count.parse().ok()),
            Some("none" | "") => Some(0),
            _ => None,
        };
        let static_memory = match annotation(katalyst::MEMORY_MANAGER) {
            Some("Static") => Some(true),
            Some("None" | "none" | "") => Some(false),
            _ => None,
        };
        let agent = self.agent_status();
        AgentReport {
            // As in Katalyst, an estimate that is unusable or below 1 counts as 1.
            estimates: PerResource::from_fn(|r| {
                annotation(&katalyst::ratio(r.name())).map(|text| text.parse().unwrap_or_default())
            }),
            expires: annotation(keys::REPORTED_AT).map(expiry),
            pinned_cpus,
            static_memory,
            // A policy that this release does not know may pin anything.
            unknown_pinning: PerResource {
                cpu: annotation(katalyst::CPU_MANAGER).is_some() && pinned_cpus.is_none(),
                memory: annotation(katalyst::MEMORY_MANAGER).is_some() && static_memory.is_none(),
            },
            protected_memory: agent.as_ref().map(|agent| agent.protected_memory),
            estimator_is_on: agent.map(|agent| agent.estimates),
            machine: Amounts::from_fn(|r| {
                property(r.name()).and_then(|amount| amount.as_str().parse().ok()).unwrap_or_default()
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(annotations: Value, spec: Value) -> AgentReport {
        let stored: StoredReport =
            serde_json::from_value(json!({ "metadata": { "annotations": annotations }, "spec": spec })).unwrap();
        stored.read(Duration::from_secs(300), Timestamp::from_millis(60_000))
    }

    #[test]
    fn a_date_that_cannot_be_trusted_counts_as_expired() {
        for (date, want) in [("1970-01-01T00:00:30Z", 330_000), ("yesterday", 0), ("2999-01-01T00:00:00Z", 0)] {
            assert_eq!(
                read(json!({ keys::REPORTED_AT: date }), json!({})).expires,
                Some(Timestamp::from_millis(want)),
                "{date}"
            );
        }
    }

    #[test]
    fn an_unusable_estimate_counts_as_one() {
        for (text, want) in [("1.74", "1.74"), ("0.50", "1"), ("NaN", "1"), ("1e300", "1"), ("", "1")] {
            let report = read(json!({ katalyst::ratio("cpu"): text }), json!({}));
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
            let report = read(json!({ katalyst::CPU_MANAGER: policy, katalyst::GUARANTEED_CPUS: count }), json!({}));
            assert_eq!((report.pinned_cpus, report.unknown_pinning.cpu), (want, want.is_none()), "{policy} {count}");
        }
    }

    #[test]
    fn reads_the_size_of_the_machine() {
        let properties = json!([
            { "propertyName": "cpu", "propertyQuantity": 64 },
            { "propertyName": "memory", "propertyQuantity": "8Gi" },
        ]);
        let machine = read(json!({}), json!({ "nodeResourceProperties": properties })).machine;
        assert_eq!((machine.cpu.to_string(), machine.memory.to_string()), ("64".into(), "8Gi".into()));
    }
}
