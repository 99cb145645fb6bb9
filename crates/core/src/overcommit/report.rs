//! How a node's own report bounds its ratio.

use serde::{Deserialize, Serialize};

use super::{Ratio, Setting, UnmirroredPods, WrittenRatio};
use crate::{PerResource, Quantity, Resource, Timestamp};

/// What an agent says about its node. `None` is what it does not say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AgentReport {
    pub estimates: PerResource<Option<WrittenRatio>>,
    /// Katalyst's agent gives no date, so its estimates never expire.
    pub expires: Option<Timestamp>,
    pub pins_cpus: bool,
    pub pinned_cpus: Option<u32>,
    pub static_memory: Option<bool>,
    /// It says that it cannot tell what the kubelet pins.
    pub unknown_pinning: PerResource<bool>,
    /// Only Plimsoll's agent says these three.
    pub protected_memory: Option<bool>,
    pub estimator_is_on: Option<bool>,
    pub unmirrored: Option<UnmirroredPods>,
}

/// What is to be expected from a node that has not reported yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expected {
    /// An agent runs there, and will say what the kubelet pins.
    pub report: bool,
    pub estimate: bool,
}

/// What earlier reports said. It is kept on the Node, so that losing a report never raises an amount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Reported {
    pub(super) estimated: PerResource<bool>,
    pub(super) pinned_cpus: u32,
    pub(super) static_memory: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unknown_pinning: PerResource<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) protected_memory: bool,
    /// A first estimate has been expected, and none has come.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) awaits_estimate: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unmirrored: UnmirroredPods,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Reported {
    /// For a node that has only now come under Plimsoll.
    ///
    /// Its memory waits for an agent that is expected, since a Static memory manager would fail the pods beyond what
    /// is there. Its CPUs need not: pinned ones only make the shared pool tighter until they are reported.
    pub(super) fn at_first(estimated: PerResource<bool>, expected: Expected) -> Self {
        Self { estimated, unknown_pinning: PerResource { cpu: false, memory: expected.report }, ..Self::default() }
    }

    pub(super) fn updated(self, report: &AgentReport, expected: Expected) -> Self {
        let estimated = PerResource::from_fn(|r| self.estimated[r] || report.estimates[r].is_some());
        let is_told = PerResource { cpu: report.pinned_cpus.is_some(), memory: report.static_memory.is_some() };
        let will_estimate = report.estimator_is_on.unwrap_or(self.awaits_estimate || expected.estimate);
        Self {
            estimated,
            pinned_cpus: report.pinned_cpus.unwrap_or(self.pinned_cpus),
            static_memory: report.static_memory.unwrap_or(self.static_memory),
            unknown_pinning: PerResource::from_fn(|r| {
                report.unknown_pinning[r] || (self.unknown_pinning[r] && !is_told[r])
            }),
            protected_memory: report.protected_memory.unwrap_or(self.protected_memory),
            awaits_estimate: will_estimate && !estimated.any(|&has_come| has_come),
            unmirrored: report.unmirrored.unwrap_or(self.unmirrored),
        }
    }

    pub(super) fn allows_overcommit(&self, resource: Resource) -> bool {
        let is_pinned_or_protected = resource == Resource::Memory && (self.static_memory || self.protected_memory);
        !is_pinned_or_protected && !self.unknown_pinning[resource]
    }

    pub(super) fn pinned(&self, resource: Resource) -> Quantity {
        match resource {
            Resource::Cpu => Quantity::from_units(self.pinned_cpus),
            Resource::Memory => Quantity::ZERO,
        }
    }
}

/// Where a node's estimate for one resource stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EstimateState {
    /// The config ignores estimates, or none is expected and none ever came.
    Unused,
    /// The config asks for one or an agent is to give one, and none has come yet.
    Awaited,
    /// The last one is too old, or gone.
    Expired,
    Dated(WrittenRatio),
    Undated(WrittenRatio),
}

/// What settles a node's ratio.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Config,
    Estimate,
    /// The kubelet pins memory to NUMA zones, and would refuse pods beyond what is there.
    StaticMemoryManager,
    /// The kernel protects the memory that pods request, and could not reclaim it if they requested more than is there.
    ProtectedMemory,
    /// Nobody knows yet what the kubelet pins.
    UnknownPinning,
    /// The admission step has been away for long.
    AdmissionStep,
    /// Relief has lately evicted a pod, whose room no other must take.
    Relief,
}

/// A node's ratio, and what limits it.
pub(super) struct Bound {
    pub(super) ratio: WrittenRatio,
    pub(super) limit: Limit,
    pub(super) estimate: EstimateState,
}

pub(super) fn bound(
    resource: Resource,
    setting: &Setting,
    report: &AgentReport,
    known: &Reported,
    now: Timestamp,
) -> Bound {
    let estimate = match (&report.estimates[resource], report.expires) {
        _ if setting.dynamic == Some(false) => EstimateState::Unused,
        (Some(ratio), None) => EstimateState::Undated(ratio.clone()),
        (Some(ratio), Some(expires)) if now < expires => EstimateState::Dated(ratio.clone()),
        _ if known.estimated[resource] => EstimateState::Expired,
        _ if setting.dynamic == Some(true) || known.awaits_estimate => EstimateState::Awaited,
        _ => EstimateState::Unused,
    };
    let ceiling = &setting.ratios[resource];
    let (ratio, limit) = match &estimate {
        _ if ceiling.value() == Ratio::ONE => (ceiling.clone(), Limit::Config),
        _ if resource == Resource::Memory && known.static_memory => (Ratio::ONE.into(), Limit::StaticMemoryManager),
        _ if resource == Resource::Memory && known.protected_memory => (Ratio::ONE.into(), Limit::ProtectedMemory),
        EstimateState::Awaited | EstimateState::Expired => (Ratio::ONE.into(), Limit::Estimate),
        _ if known.unknown_pinning[resource] => (Ratio::ONE.into(), Limit::UnknownPinning),
        EstimateState::Dated(ratio) | EstimateState::Undated(ratio) if ratio.value() < ceiling.value() => {
            (ratio.clone(), Limit::Estimate)
        }
        _ => (ceiling.clone(), Limit::Config),
    };
    Bound { ratio, limit, estimate }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOTHING: Expected = Expected { report: false, estimate: false };
    const AN_AGENT: Expected = Expected { report: true, estimate: false };
    const AN_ESTIMATE: Expected = Expected { report: false, estimate: true };

    /// The ratios, under a ceiling of 3, of a node that joins and then sees these reports and expectations.
    fn ratios_after(dynamic: Option<bool>, steps: &[(&AgentReport, Expected)]) -> String {
        let setting = Setting { ratios: PerResource::from_fn(|_| "3".parse().unwrap()), dynamic, ..Setting::default() };
        let first = Reported::at_first(PerResource::default(), steps[0].1);
        let known = steps.iter().fold(first, |known, &(report, expected)| known.updated(report, expected));
        let report = steps.last().unwrap().0;
        Resource::ALL
            .map(|resource| bound(resource, &setting, report, &known, Timestamp::from_millis(0)).ratio.to_string())
            .join(" ")
    }

    #[test]
    fn a_node_waits_for_an_estimate_wherever_one_is_to_be_expected() {
        let silence = &AgentReport::default();
        let estimator = |is_on| AgentReport { estimator_is_on: Some(is_on), ..AgentReport::default() };
        let estimate = |cpu: &str| AgentReport {
            estimates: PerResource { cpu: cpu.parse().ok(), memory: None },
            ..AgentReport::default()
        };
        for (case, dynamic, steps, want) in [
            ("none is expected", None, &[(silence, NOTHING)][..], "3 3"),
            ("one is expected", None, &[(silence, AN_ESTIMATE)], "1 1"),
            ("the last node that had one leaves", None, &[(silence, AN_ESTIMATE), (silence, NOTHING)], "1 1"),
            ("its agent is about to give one", None, &[(&estimator(true), NOTHING)], "1 1"),
            ("its agent gives none", None, &[(silence, AN_ESTIMATE), (&estimator(false), AN_ESTIMATE)], "3 3"),
            ("it comes, for CPU alone", None, &[(silence, AN_ESTIMATE), (&estimate("2"), AN_ESTIMATE)], "2 3"),
            ("the ratio is fixed", Some(false), &[(silence, AN_ESTIMATE)], "3 3"),
        ] {
            assert_eq!(ratios_after(dynamic, steps), want, "{case}");
        }
    }

    #[test]
    fn what_is_not_known_is_not_amplified() {
        let silence = &AgentReport::default();
        let unknown = &AgentReport { unknown_pinning: PerResource::from_fn(|_| true), ..AgentReport::default() };
        let unpinned = &AgentReport { pinned_cpus: Some(0), static_memory: Some(false), ..AgentReport::default() };
        let protected = &AgentReport { protected_memory: Some(true), ..unpinned.clone() };
        for (case, steps, want) in [
            ("the agent cannot tell", &[(unpinned, NOTHING), (unknown, NOTHING)][..], "1 1"),
            ("and then its report is lost", &[(unknown, NOTHING), (silence, NOTHING)], "1 1"),
            ("and then it can", &[(unknown, NOTHING), (unpinned, NOTHING)], "3 3"),
            ("the agent is late", &[(silence, AN_AGENT)], "3 1"),
            ("and then it reports", &[(silence, AN_AGENT), (unpinned, AN_AGENT)], "3 3"),
            ("requests are protected", &[(protected, NOTHING), (silence, NOTHING)], "3 1"),
        ] {
            assert_eq!(ratios_after(Some(false), steps), want, "{case}");
        }
    }

    #[test]
    fn missing_or_stale_data_never_raises_a_ratio() {
        let now = Timestamp::from_millis(100);
        for (case, dynamic, estimate, expires, reported_before, want) in [
            ("never reported", None, None, None, false, "3"),
            ("a lower estimate", None, Some("1.74"), Some(101), true, "1.74"),
            ("a higher estimate", None, Some("4.00"), Some(101), true, "3"),
            ("an expired estimate", None, Some("2.40"), Some(100), true, "1"),
            ("an estimate with no date", None, Some("2.40"), None, true, "2.40"),
            ("a lost report", None, None, None, true, "1"),
            ("an estimate is required", Some(true), None, None, false, "1"),
            ("estimates are ignored", Some(false), Some("1.10"), Some(0), true, "3"),
        ] {
            let setting =
                Setting { ratios: PerResource::from_fn(|_| "3".parse().unwrap()), dynamic, ..Setting::default() };
            let estimates = PerResource::from_fn(|_| estimate.map(|text: &str| text.parse().unwrap()));
            let report =
                AgentReport { estimates, expires: expires.map(Timestamp::from_millis), ..AgentReport::default() };
            let known = Reported { estimated: PerResource::from_fn(|_| reported_before), ..Reported::default() };
            assert_eq!(bound(Resource::Cpu, &setting, &report, &known, now).ratio.to_string(), want, "{case}");
        }
    }

    #[test]
    fn the_static_memory_manager_holds_memory_at_one_even_after_the_report_is_lost() {
        let setting = Setting {
            ratios: PerResource::from_fn(|_| "2".parse().unwrap()),
            dynamic: Some(false),
            ..Setting::default()
        };
        let report = AgentReport { static_memory: Some(true), pinned_cpus: Some(4), ..AgentReport::default() };
        let known = Reported::default().updated(&report, NOTHING).updated(&AgentReport::default(), NOTHING);
        let limit =
            |resource| bound(resource, &setting, &AgentReport::default(), &known, Timestamp::from_millis(0)).limit;
        assert_eq!((limit(Resource::Cpu), limit(Resource::Memory)), (Limit::Config, Limit::StaticMemoryManager));
        assert_eq!(known.pinned_cpus, 4);
    }
}
