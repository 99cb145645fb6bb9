//! What an agent tells the controller in the annotations of its CustomNodeResource.

use plimsoll_core::estimate::Summary;
use plimsoll_core::overcommit::WrittenRatio;
use plimsoll_core::relief::OverloadReport;
use plimsoll_core::report::AgentStatus;
use plimsoll_core::{PerResource, Resource, Timestamp};
use serde_json::json;

use super::annotations::Annotations;
use super::{katalyst, keys};

/// In place of a manager's policy, when the agent cannot tell it.
const UNKNOWN: &str = "unknown";

/// The ratios that a node can bear.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReportedEstimate {
    pub ratios: PerResource<Option<WrittenRatio>>,
    /// `None` from Katalyst's agent, which gives no date.
    pub reported_at: Option<Timestamp>,
    pub usage: Option<Summary>,
}

impl ReportedEstimate {
    /// As in Katalyst, a ratio that is unusable or below 1 counts as 1. A date that is unusable counts as long ago.
    pub fn read(annotations: &Annotations) -> Self {
        let ratio = |resource: Resource| annotations.get(&katalyst::ratio(resource.name()));
        Self {
            ratios: PerResource::from_fn(|resource| ratio(resource).map(|text| text.parse().unwrap_or_default())),
            reported_at: annotations.get(keys::REPORTED_AT).map(|text| text.parse().unwrap_or_default()),
            usage: annotations.get(keys::USAGE).and_then(|text| Summary::read(text)),
        }
    }

    pub fn write(&self) -> Annotations {
        let mut annotations = Annotations::new();
        for resource in Resource::ALL {
            if let Some(ratio) = &self.ratios[resource] {
                annotations.insert(katalyst::ratio(resource.name()), ratio.to_string());
            }
        }
        annotations.extend(self.reported_at.map(|date| (keys::REPORTED_AT.into(), date.to_string())));
        annotations.extend(self.usage.as_ref().map(|usage| (keys::USAGE.into(), json!(usage).to_string())));
        annotations
    }
}

/// What the kubelet's CPU and memory managers pin. `None` is what is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ReportedPinning {
    pub static_cpus: Option<bool>,
    /// Zero unless the CPU manager's policy is static.
    pub pinned_cpus: Option<u32>,
    pub static_memory: Option<bool>,
    /// Whether the report names a policy at all. One that is named but not known may pin anything.
    pub is_named: PerResource<bool>,
}

impl ReportedPinning {
    pub fn read(annotations: &Annotations) -> Self {
        let annotation = |key| annotations.get(key).map(String::as_str);
        let is_static = |key, name| match annotation(key)? {
            "None" | "none" | "" => Some(false),
            policy => (policy == name).then_some(true),
        };
        let static_cpus = is_static(katalyst::CPU_MANAGER, "static");
        let count = annotation(katalyst::GUARANTEED_CPUS).and_then(|count| count.parse().ok());
        Self {
            static_cpus,
            pinned_cpus: static_cpus.and_then(|is_static| if is_static { count } else { Some(0) }),
            static_memory: is_static(katalyst::MEMORY_MANAGER, "Static"),
            is_named: PerResource {
                cpu: annotation(katalyst::CPU_MANAGER).is_some(),
                memory: annotation(katalyst::MEMORY_MANAGER).is_some(),
            },
        }
    }

    pub fn write(&self) -> Annotations {
        let cpu = self.static_cpus.map_or(UNKNOWN, |is_static| if is_static { "static" } else { "none" });
        let memory = self.static_memory.map_or(UNKNOWN, |is_static| if is_static { "Static" } else { "None" });
        let mut annotations = Annotations::new();
        annotations.extend(self.is_named.cpu.then(|| (katalyst::CPU_MANAGER.into(), cpu.into())));
        annotations.extend(self.is_named.memory.then(|| (katalyst::MEMORY_MANAGER.into(), memory.into())));
        annotations.extend(self.pinned_cpus.map(|count| (katalyst::GUARANTEED_CPUS.into(), count.to_string())));
        annotations
    }
}

pub fn read_overload(annotations: &Annotations) -> Option<OverloadReport> {
    OverloadReport::read(annotations.get(crate::relief::OVERLOAD)?)
}

pub fn read_agent_status(annotations: &Annotations) -> Option<AgentStatus> {
    AgentStatus::read(annotations.get(keys::AGENT)?)
}

pub fn write_agent_status(status: &AgentStatus) -> Annotations {
    [(keys::AGENT.into(), json!(status).to_string())].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_written_is_read_back() {
        let ratios = PerResource { cpu: "1.70".parse().ok(), memory: None };
        let estimate = ReportedEstimate { ratios, reported_at: Some(Timestamp::from_millis(60_000)), usage: None };
        assert_eq!(estimate.write()[keys::REPORTED_AT], "1970-01-01T00:01:00Z");
        assert_eq!(ReportedEstimate::read(&estimate.write()), estimate);
        let is_named = PerResource { cpu: true, memory: true };
        for (static_cpus, pinned_cpus, static_memory) in
            [(Some(true), Some(4), Some(false)), (Some(false), Some(0), Some(true)), (None, None, None)]
        {
            let pinning = ReportedPinning { static_cpus, pinned_cpus, static_memory, is_named };
            assert_eq!(ReportedPinning::read(&pinning.write()), pinning);
        }
    }
}
