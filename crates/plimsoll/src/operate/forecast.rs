//! The evidence for a predicted peak, as `explain` shows it.

use plimsoll_controller::{Forecast, WorkloadShare};
use plimsoll_core::estimate::Prediction;
use plimsoll_core::{Quantity, Resource, count};
use serde::Serialize;

use crate::output::{amount, hours, table};

/// More workloads than this are listed only with `-o wide`.
const MAX_LISTED: usize = 5;

/// What one resource's peak is made of.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Evidence {
    #[serde(skip)]
    resource: Resource,
    pub(super) peak: Quantity,
    /// The hour of the day, in UTC, at which the profiles add up to the most.
    hour: Option<usize>,
    usual: Quantity,
    reserve: Quantity,
    /// The latest sample with its margin, if that is more than those two.
    as_now: Option<Quantity>,
    pub(super) unmeasured: usize,
    unmeasured_amount: Quantity,
    margin: f64,
    has_relief: bool,
    /// The largest first.
    workloads: Vec<Workload>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Workload {
    name: String,
    pods: usize,
    high: Quantity,
    peak: Quantity,
    known_hours: f64,
    has_profile: bool,
}

impl Evidence {
    pub(super) fn new(Forecast { pool, caution, prediction, workloads }: &Forecast) -> Self {
        let resource = pool.resource;
        let Prediction { peak, hour, usual, reserve, as_now, unmeasured, charge, .. } = *prediction;
        let workload = |share: &WorkloadShare| Workload {
            name: share.name.clone(),
            pods: share.pods,
            high: resource.rounded(share.high),
            peak: resource.rounded(share.peak),
            known_hours: (share.hours * 100.0).round() / 100.0,
            has_profile: share.has_a_profile,
        };
        Self {
            resource,
            peak: resource.rounded(peak),
            hour,
            usual: resource.rounded(usual),
            reserve: resource.rounded(reserve),
            as_now: (as_now > usual + reserve).then(|| resource.rounded(as_now)),
            unmeasured,
            unmeasured_amount: resource.rounded(charge),
            margin: caution.margin.value(),
            has_relief: caution.has_relief,
            workloads: workloads.iter().map(workload).collect(),
        }
    }

    /// `None` if there are no pods.
    pub(super) fn render(&self, is_wide: bool) -> Option<String> {
        let show = |quantity| amount(self.resource, quantity);
        let when = self.hour.map(|hour| format!(" at {hour:02}:00 UTC")).unwrap_or_default();
        let kind = match self.has_relief {
            true => format!("with the pool's margin of {:.2}", self.margin),
            false => "which is the careful one since relief could not act".into(),
        };
        let mut parts = match self.as_now {
            Some(as_now) => format!("{} for what is in use now", show(as_now)),
            None => format!(
                "{} for the workloads' highs{when} and a reserve of {}, {kind}",
                show(self.usual),
                show(self.reserve)
            ),
        };
        if self.unmeasured > 0 {
            parts +=
                &format!("; and {} for {} not yet known", show(self.unmeasured_amount), count(self.unmeasured, "pod"));
        }
        let listed = if is_wide { usize::MAX } else { MAX_LISTED };
        let rows = self.workloads.iter().take(listed).map(|it| {
            let source = if it.has_profile { "its profile" } else { "its pods here" };
            vec![
                it.name.clone(),
                it.pods.to_string(),
                show(it.high),
                show(it.peak),
                hours(it.known_hours),
                source.into(),
            ]
        });
        let mut text = format!("The {} peak of {} is {parts}.\n", self.resource.name(), show(self.peak));
        text += &table(&["WORKLOAD", "PODS", "HIGH", "HIGHEST EVER", "KNOWN FOR", "FROM"], &[1, 2, 3, 4], rows);
        if self.workloads.len() > listed {
            text += &format!("\n-o wide lists the other {}.", self.workloads.len() - listed);
        }
        (!self.workloads.is_empty()).then_some(text)
    }
}
