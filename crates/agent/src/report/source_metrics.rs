use std::collections::BTreeMap;

use plimsoll_core::report::Sources;
use plimsoll_kube::{Health, ThrottledWarning};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

type BySource = Family<[(&'static str, String); 1], Gauge>;

/// Names each source's trouble in the log and in the metrics.
pub(super) struct SourceMetrics {
    up: BySource,
    problems: BySource,
    warnings: BTreeMap<String, ThrottledWarning>,
}

impl SourceMetrics {
    pub(super) fn new(health: &Health) -> Self {
        Self {
            up: health.metric("plimsoll_report_source_up", "1 while a source is there, 0 during its grace period"),
            problems: health
                .metric("plimsoll_report_source_problems", "How many of a source's values are refused or overruled"),
            warnings: BTreeMap::new(),
        }
    }

    pub(super) fn update(&mut self, sources: &Sources, problems: [&BTreeMap<String, Vec<String>>; 2]) {
        let mut earlier = std::mem::take(&mut self.warnings);
        for (name, is_there) in sources.presence() {
            let labels = [("source", name.to_owned())];
            let mut warning = earlier.remove(name).unwrap_or_default();
            let problems: Vec<_> =
                problems.iter().filter_map(|problems| problems.get(name)).flatten().map(String::as_str).collect();
            self.up.get_or_create(&labels).set(is_there.into());
            self.problems.get_or_create(&labels).set(problems.len() as i64);
            match problems.as_slice() {
                [] => warning.resolve(format_args!("plugin {name:?}: its whole report is in use again")),
                all => warning.warn(format_args!("plugin {name:?}: {}", all[..all.len().min(5)].join("; "))),
            }
            self.warnings.insert(name.to_owned(), warning);
        }
        for name in earlier.into_keys() {
            tracing::info!(source = %name, "plugin {name:?} has not come back, so its report is removed");
            let labels = [("source", name)];
            self.up.remove(&labels);
            self.problems.remove(&labels);
        }
    }
}
