//! What can change while the agent runs: the flags, overlaid with the fields that an AgentConfig sets.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plimsoll_api::config::{AgentSettings, BuiltInReporter};
use plimsoll_core::report::ZoneSettings;
use plimsoll_core::{is_key, is_label_value};

use crate::options::{EstimatorOptions, Options, SHORTEST_INTERVAL, duration};

/// The flags, overridden by the node's AgentConfig.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) excluded_resources: BTreeSet<String>,
    pub(crate) rescan_interval: Duration,
    pub(crate) disabled_reporters: Vec<BuiltInReporter>,
    pub(crate) report_labels: BTreeMap<String, String>,
    pub(crate) zones: ZoneSettings,
    pub(crate) plugin_poll_interval: Duration,
    pub(crate) plugin_grace: Duration,
    pub(crate) estimator: EstimatorOptions,
}

impl Settings {
    pub(super) fn from_flags(options: &Options) -> Self {
        let report = &options.report;
        Self {
            excluded_resources: options.exclude_resources.iter().cloned().collect(),
            rescan_interval: options.rescan_interval,
            disabled_reporters: report.disable_reporters.clone(),
            report_labels: report.report_labels.iter().cloned().collect(),
            zones: ZoneSettings {
                device_types: report.device_zones.iter().cloned().collect(),
                sibling_distance: report.numa_sibling_distance,
            },
            plugin_poll_interval: report.plugin_poll_interval,
            plugin_grace: report.plugin_grace,
            estimator: options.estimator.clone(),
        }
    }

    /// One wrong field refuses the whole: half of an edit is something that nobody has tried.
    pub(super) fn overlaid(&self, wanted: AgentSettings) -> Result<Self, String> {
        let flags = self.clone();
        let topology = wanted.topology.unwrap_or_default();
        let report = wanted.report.unwrap_or_default();
        let mut labels = report.labels.iter().flatten();
        if let Some((key, value)) = labels.find(|(key, value)| !is_key(key) || !is_label_value(value)) {
            return Err(format!("report.labels has {key:?}: {value:?}; write a label, such as example.com/tier: gold"));
        }
        Ok(Self {
            excluded_resources: topology.exclude_resources.map_or(flags.excluded_resources, BTreeSet::from_iter),
            rescan_interval: duration("topology.rescanInterval", topology.rescan_interval, SHORTEST_INTERVAL)?
                .unwrap_or(flags.rescan_interval),
            disabled_reporters: report.disable_reporters.unwrap_or(flags.disabled_reporters),
            report_labels: report.labels.unwrap_or(flags.report_labels),
            zones: ZoneSettings {
                device_types: report.device_zones.unwrap_or(flags.zones.device_types),
                sibling_distance: report.numa_sibling_distance.unwrap_or(flags.zones.sibling_distance),
            },
            plugin_poll_interval: duration(
                "report.pluginPollInterval",
                report.plugin_poll_interval,
                SHORTEST_INTERVAL,
            )?
            .unwrap_or(flags.plugin_poll_interval),
            plugin_grace: duration("report.pluginGrace", report.plugin_grace, Duration::ZERO)?
                .unwrap_or(flags.plugin_grace),
            estimator: flags.estimator.overlaid(wanted.estimator.unwrap_or_default())?,
        })
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};
    use serde_json::{Value, json};

    use super::*;

    fn flags(line: &str) -> Settings {
        let command = Options::augment_args(clap::Command::new("agent").no_binary_name(true));
        Settings::from_flags(&Options::from_arg_matches(&command.get_matches_from(line.split_whitespace())).unwrap())
    }

    fn overlaid(line: &str, config: Value) -> Result<Settings, String> {
        flags(line).overlaid(serde_json::from_value(config).unwrap())
    }

    #[test]
    fn each_field_overrides_its_flag_and_no_other() {
        let cases = [
            ("topology", "excludeResources", json!(["a", "b"]), "--exclude-resources a,b"),
            ("topology", "rescanInterval", json!("1m30s"), "--rescan-interval 90s"),
            ("report", "disableReporters", json!(["system"]), "--disable-reporters system"),
            ("report", "labels", json!({ "a": "b" }), "--report-labels a=b"),
            ("report", "deviceZones", json!({ "x.io/gpu": "GPU" }), "--device-zones x.io/gpu=GPU"),
            ("report", "numaSiblingDistance", json!(12), "--numa-sibling-distance 12"),
            ("report", "pluginPollInterval", json!("100ms"), "--plugin-poll-interval 100ms"),
            ("report", "pluginGrace", json!("0s"), "--plugin-grace 0s"),
            ("estimator", "method", json!("target-load"), "--estimator target-load"),
            ("estimator", "warmUp", json!("10s"), "--warm-up 10s"),
            ("estimator", "sampleInterval", json!("2s"), "--sample-interval 2s"),
            ("estimator", "stopOnOomKill", json!(false), "--stop-on-oom-kill false"),
            ("estimator", "cpu", json!({ "targetLoad": 1 }), "--cpu-target-load 1"),
            ("estimator", "cpu", json!({ "assumedLoad": 0.5 }), "--cpu-assumed-load 0.5"),
            ("estimator", "cpu", json!({ "stallLimit": 0.5 }), "--cpu-stall-limit 0.5"),
            ("estimator", "memory", json!({ "targetLoad": 1 }), "--memory-target-load 1"),
            ("estimator", "memory", json!({ "assumedLoad": 0.5 }), "--memory-assumed-load 0.5"),
            ("estimator", "memory", json!({ "stallLimit": 0.5 }), "--memory-stall-limit 0.5"),
        ];
        for (part, field, value, flag) in cases {
            assert_ne!(flags(flag), flags(""));
            assert_eq!(overlaid("", json!({ part: { field: value } })), Ok(flags(flag)));
            assert_eq!(overlaid(flag, json!({ part: {} })), Ok(flags(flag)));
        }
        let emptied = overlaid("--exclude-resources cpu", json!({ "topology": { "excludeResources": [] } }));
        assert_eq!(emptied, Ok(flags("")));
    }

    #[test]
    fn a_wrong_field_is_named() {
        for (config, field) in [
            (json!({ "topology": { "rescanInterval": "1ms" } }), "topology.rescanInterval"),
            (json!({ "report": { "labels": { "a b": "c" } } }), "report.labels"),
            (json!({ "estimator": { "cpu": { "targetLoad": 60 } } }), "estimator.cpu.targetLoad"),
        ] {
            assert!(overlaid("", config).unwrap_err().starts_with(field));
        }
    }
}
