//! How a node's own report bounds its ratio.

use serde::{Deserialize, Serialize};

use super::{Amounts, PerResource, Ratio, Resource, Setting, WrittenRatio};
use crate::{Quantity, Timestamp};

/// What an agent says about its node. `None` is what it does not say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub estimates: PerResource<Option<WrittenRatio>>,
    /// Katalyst's agent gives no date, so its estimates never expire.
    pub expires: Option<Timestamp>,
    pub pinned_cpus: Option<u32>,
    pub static_memory: Option<bool>,
    /// The size of the machine; zero where it is not reported.
    pub machine: Amounts,
}

/// What earlier reports said. It is kept on the Node, so that losing a report never raises an amount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Reported {
    pub(super) estimated: PerResource<bool>,
    pub(super) pinned_cpus: u32,
    pub(super) static_memory: bool,
}

impl Reported {
    pub(super) fn updated(self, report: &Report) -> Self {
        Self {
            estimated: PerResource::from_fn(|resource| {
                self.estimated[resource] || report.estimates[resource].is_some()
            }),
            pinned_cpus: report.pinned_cpus.unwrap_or(self.pinned_cpus),
            static_memory: report.static_memory.unwrap_or(self.static_memory),
        }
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
pub enum Estimate {
    /// The config ignores estimates, or does not ask for one and none ever came.
    Unused,
    /// The config asks for one, and none has come yet.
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
}

pub(super) struct Bound {
    pub(super) ratio: WrittenRatio,
    pub(super) limit: Limit,
    pub(super) estimate: Estimate,
}

pub(super) fn bound(resource: Resource, setting: &Setting, report: &Report, known: &Reported, now: Timestamp) -> Bound {
    let estimate = match (&report.estimates[resource], report.expires) {
        _ if setting.dynamic == Some(false) => Estimate::Unused,
        (Some(ratio), None) => Estimate::Undated(ratio.clone()),
        (Some(ratio), Some(expires)) if now < expires => Estimate::Dated(ratio.clone()),
        _ if known.estimated[resource] => Estimate::Expired,
        _ if setting.dynamic == Some(true) => Estimate::Awaited,
        _ => Estimate::Unused,
    };
    let ceiling = &setting.ratios[resource];
    let (ratio, limit) = match &estimate {
        _ if ceiling.value() == Ratio::ONE => (ceiling.clone(), Limit::Config),
        _ if resource == Resource::Memory && known.static_memory => (Ratio::ONE.into(), Limit::StaticMemoryManager),
        Estimate::Awaited | Estimate::Expired => (Ratio::ONE.into(), Limit::Estimate),
        Estimate::Dated(ratio) | Estimate::Undated(ratio) if ratio.value() < ceiling.value() => {
            (ratio.clone(), Limit::Estimate)
        }
        _ => (ceiling.clone(), Limit::Config),
    };
    Bound { ratio, limit, estimate }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_or_stale_data_never_raises_a_ratio() {
        let now = Timestamp(100);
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
            let setting = Setting { ratios: PerResource::from_fn(|_| "3".parse().unwrap()), dynamic };
            let estimates = PerResource::from_fn(|_| estimate.map(|text: &str| text.parse().unwrap()));
            let report = Report { estimates, expires: expires.map(Timestamp), ..Report::default() };
            let known = Reported { estimated: PerResource::from_fn(|_| reported_before), ..Reported::default() };
            assert_eq!(bound(Resource::Cpu, &setting, &report, &known, now).ratio.to_string(), want, "{case}");
        }
    }

    #[test]
    fn the_static_memory_manager_holds_memory_at_one_even_after_the_report_is_lost() {
        let setting = Setting { ratios: PerResource::from_fn(|_| "2".parse().unwrap()), dynamic: Some(false) };
        let report = Report { static_memory: Some(true), pinned_cpus: Some(4), ..Report::default() };
        let known = Reported::default().updated(&report).updated(&Report::default());
        let limit = |resource| bound(resource, &setting, &Report::default(), &known, Timestamp(0)).limit;
        assert_eq!((limit(Resource::Cpu), limit(Resource::Memory)), (Limit::Config, Limit::StaticMemoryManager));
        assert_eq!(known.pinned_cpus, 4);
    }
}
