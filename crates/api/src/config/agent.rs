//! AgentConfig: the agent's own live settings.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::target::{TargetFields, TargetStatus, spec_validations};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "config.plimsoll.dev",
    version = "v1alpha1",
    kind = "AgentConfig",
    namespaced,
    status = "TargetStatus",
    doc = "Settings for the agents of all nodes, of a pool or of a few. They take effect with no restart.",
    printcolumn = r#"{"name":"Selector","type":"string","jsonPath":".spec.nodeLabelSelector"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.targetNodes"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.updatedTargetNodes"}"#,
    printcolumn = r#"{"name":"Applied","type":"integer","jsonPath":".status.appliedNodes"}"#,
    printcolumn = r#"{"name":"Failed","type":"integer","jsonPath":".status.failedNodes"}"#,
    printcolumn = r#"{"name":"Hash","type":"string","jsonPath":".status.currentHash"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"RolledOut\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(extend("x-kubernetes-validations" = spec_validations()))]
pub struct AgentConfigSpec {
    /// Each field that is set overrides the agent's flag.
    pub config: AgentSettings,
    #[serde(flatten)]
    pub target: TargetFields,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct AgentSettings {
    pub topology: Option<TopologySettings>,
    pub report: Option<ReportSettings>,
    pub estimator: Option<EstimatorSettings>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologySettings {
    /// Resources to leave out of every zone.
    pub exclude_resources: Option<Vec<String>>,
    /// How often to look again when nothing has signalled a change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::<100>")]
    pub rescan_interval: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReportSettings {
    /// Built-in reporters to turn off.
    pub disable_reporters: Option<Vec<BuiltInReporter>>,
    /// Labels to put on the report.
    pub labels: Option<BTreeMap<String, String>>,
    /// Gives each device of a resource a zone of that type, such as nvidia.com/gpu: GPU.
    pub device_zones: Option<BTreeMap<String, String>>,
    /// The greatest distance at which a NUMA node's nearest neighbours count as its siblings.
    #[schemars(range(max = 255))]
    pub numa_sibling_distance: Option<u32>,
    /// How often each plugin is asked for its report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::<100>")]
    pub plugin_poll_interval: Option<String>,
    /// How long the report of a plugin or a kubelet that has gone is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::<0>")]
    pub plugin_grace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum BuiltInReporter {
    /// The machine's properties
    System,
    /// The zones, their allocations and the topology policy
    Kubelet,
    /// The pinned CPUs and the manager policies, which the controller needs
    Overcommit,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EstimatorSettings {
    /// How the node's safe ratio is found. Write "off" in quotes.
    pub method: Option<EstimatorMethod>,
    /// How long a new pod counts at its full request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::<0>")]
    pub warm_up: Option<String>,
    /// How often usage is read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration::<1000>")]
    pub sample_interval: Option<String>,
    /// Whether an OOM kill stops growth.
    pub stop_on_oom_kill: Option<bool>,
    pub cpu: Option<ResourceSettings>,
    pub memory: Option<ResourceSettings>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSettings {
    /// For target-load: the share of the node that should be in use.
    #[schemars(range(min = 0.01, max = 1))]
    pub target_load: Option<f64>,
    /// For target-load: the share of its request that a new pod is taken to use.
    #[schemars(range(min = 0.01, max = 1))]
    pub assumed_load: Option<f64>,
    /// Growth stops while tasks stall for more than this share of the time.
    #[schemars(range(min = 0.01, max = 1))]
    pub stall_limit: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum EstimatorMethod {
    /// Predict the node's peak from its pods' history
    Peak,
    /// Katalyst's formula
    TargetLoad,
    /// Report no estimate
    Off,
}

fn duration<const LEAST_MILLIS: u64>(_: &mut SchemaGenerator) -> Schema {
    let least = std::time::Duration::from_millis(LEAST_MILLIS);
    let bound = if least.is_zero() { String::new() } else { format!(" of at least {least:?}") };
    json_schema!({
        "type": "string",
        "maxLength": 32,
        "x-kubernetes-validations": [{
            "rule": format!("self.matches('^([0-9]{{1,4}}(ms|s|m|h))+$') && duration(self) >= duration('{least:?}')"),
            "message": format!("write a duration{bound} in h, m, s and ms of up to four digits each, such as 1h30m"),
        }],
    })
}
