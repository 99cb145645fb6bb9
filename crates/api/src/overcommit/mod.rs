//! NodeOvercommitConfig, and the labels, annotations and taint of an overcommitted Node.

pub mod annotations;
mod reported;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Taint;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use plimsoll_core::config::Selector;
use plimsoll_core::overcommit::ConfigError;
use plimsoll_core::relief::Relief;
pub use reported::{ReportedEstimate, ReportedPinning, read_agent_status, read_overload, write_agent_status};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::WireQuantity;

/// Lets the nodes of one pool advertise more CPU and memory than they have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "overcommit.katalyst.kubewharf.io",
    version = "v1alpha1",
    kind = "NodeOvercommitConfig",
    shortname = "noc",
    status = "NodeOvercommitConfigStatus",
    doc = "Lets the nodes of one pool advertise more CPU and memory than they have.",
    printcolumn = r#"{"name":"OvercommitRatio","type":"string","jsonPath":".spec.resourceOvercommitRatio"}"#,
    printcolumn = r#"{"name":"Selector","type":"string","jsonPath":".spec.nodeOvercommitSelectorVal"}"#,
    printcolumn = r#"{"name":"Matched","type":"integer","jsonPath":".status.matchedNodes"}"#,
    printcolumn = r#"{"name":"Applied","type":"integer","jsonPath":".status.appliedNodes"}"#,
    printcolumn = r#"{"name":"Held-Up","type":"integer","jsonPath":".status.heldUpNodes"}"#,
    printcolumn = r#"{"name":"Canaries","type":"integer","jsonPath":".status.canaryNodes","priority":1}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NodeOvercommitConfigSpec {
    /// Selects the nodes whose label katalyst.kubewharf.io/overcommit_node_pool has this value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(schema_with = "selector_schema")]
    pub node_overcommit_selector_val: String,
    /// Selects nodes by any labels. With nodeOvercommitSelectorVal too, a node must match both. If both are empty, no node
    /// is selected. Of two configs that select a node, the newer applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// The highest ratio for cpu and for memory, in quotes, such as cpu: "1.5". A missing key means "1".
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "ratios_schema")]
    pub resource_overcommit_ratio: BTreeMap<String, String>,
    /// Unset: a node gets the lower of its estimate and the ratio, and stays at 1 while an estimate is to be expected.
    /// True: one is always expected. False: estimates are ignored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enable_dynamic_overcommit: Option<bool>,
    /// What pods may be evicted for when a node is overloaded: Memory (the default), All (CPU too) or Off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "relief_schema")]
    pub relief: Option<Value>,
    /// Gives some of the nodes other ratios, so that a change can be tried on those first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub canary: Option<CanarySpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CanarySpec {
    /// How many of the config's nodes: a count, or a percentage such as "10%", which is rounded up.
    #[schemars(schema_with = "share_schema")]
    pub nodes: Value,
    /// Their highest ratios. A missing key means the config's own ratio.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "ratios_schema")]
    pub resource_overcommit_ratio: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeOvercommitConfigStatus {
    /// The nodes that it selects, sorted, whether or not it governs them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub matched_node_list: Vec<String>,
    /// The generation of the spec that this status describes.
    pub observed_generation: Option<i64>,
    /// The length of matchedNodeList.
    pub matched_nodes: Option<i64>,
    /// How many nodes advertise what this config gives them.
    pub applied_nodes: Option<i64>,
    /// How many nodes advertise more than that, because their pods request more.
    pub held_up_nodes: Option<i64>,
    /// How many nodes have the ratios of spec.canary.
    pub canary_nodes: Option<i64>,
    /// The allocatable that the kubelets of the governed nodes report, in total.
    pub physical: Option<Totals>,
    /// The allocatable that those nodes advertise, in total.
    pub advertised: Option<Totals>,
    /// Ready, Valid, Active, Enforced, Guarded and EstimatesFresh, and others such as Overloaded while they matter.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub cpu: WireQuantity,
    pub memory: WireQuantity,
}

impl NodeOvercommitConfigSpec {
    pub fn relief(&self) -> Result<Relief, ConfigError> {
        match &self.relief {
            None => Ok(Relief::default()),
            Some(Value::Bool(false)) => Ok(Relief::Off),
            Some(other) => Relief::deserialize(other).map_err(|_| ConfigError::Relief(other.to_string())),
        }
    }

    /// Says which field the API server would refuse or drop, and which are known in its place.
    pub fn unknown_field(spec: &Value) -> Option<String> {
        let crd = json!(<NodeOvercommitConfig as kube::CustomResourceExt>::crd());
        unknown_field("spec", spec, &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"])
    }
}

fn unknown_field(path: &str, value: &Value, schema: &Value) -> Option<String> {
    if let Some(items) = value.as_array() {
        return items.iter().find_map(|item| unknown_field(path, item, &schema["items"]));
    }
    let known = schema["properties"].as_object()?;
    value.as_object()?.iter().find_map(|(name, field)| match known.get(name) {
        Some(schema) => unknown_field(&format!("{path}.{name}"), field, schema),
        None => Some(format!(
            "{path} has no field {name:?}; write one of {}",
            Vec::from_iter(known.keys().cloned()).join(", ")
        )),
    })
}

/// What a config's nodes are called together.
pub fn pool_name<'a>(config: &'a str, spec: &'a Value) -> &'a str {
    let has_node_selector = spec["nodeSelector"].as_object().is_some_and(|fields| !fields.is_empty());
    if has_node_selector { config } else { spec["nodeOvercommitSelectorVal"].as_str().unwrap_or_default() }
}

/// Both of a spec's ways to select nodes, in one. It is read by itself, since the rest of the spec may be damaged.
pub fn read_selector(spec: &Value) -> Result<Selector, ConfigError> {
    let mut selector = Selector::default();
    if let Some(pool) = spec["nodeOvercommitSelectorVal"].as_str().filter(|pool| !pool.is_empty()) {
        selector.require(katalyst::POOL_LABEL, "In", &[pool.into()]).map_err(|_| ConfigError::Selector(pool.into()))?;
    }
    let written = Option::<LabelSelector>::deserialize(&spec["nodeSelector"])
        .map_err(|error| ConfigError::NodeSelector(format!("{error}; write each value as a string, in quotes")))?
        .unwrap_or_default();
    for (key, value) in written.match_labels.into_iter().flatten() {
        selector.require(&key, "In", &[value]).map_err(ConfigError::NodeSelector)?;
    }
    for expression in written.match_expressions.into_iter().flatten() {
        let values = expression.values.unwrap_or_default();
        selector.require(&expression.key, &expression.operator, &values).map_err(ConfigError::NodeSelector)?;
    }
    Ok(selector)
}

/// It has no type, since kubectl and Helm read `relief: Off` without quotes as false.
fn relief_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-preserve-unknown-fields": true, "enum": ["Memory", "All", "Off", false] })
}

// These rules stand in CEL rather than in `pattern` and `maxLength`, whose messages do not say what to write.

fn selector_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 1024,
        "x-kubernetes-validations": [{
            "rule": "self.matches('^([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?$')",
            "message": "write a label value such as batch-pool: up to 63 letters, digits, '-', '_' and '.', \
                        with a letter or digit at each end",
        }],
    })
}

fn share_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "x-kubernetes-validations": [{
            "rule": "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')",
            "message": "write a count such as 2, or a percentage such as \"10%\"",
        }],
    })
}

fn ratios_schema(_: &mut SchemaGenerator) -> Schema {
    let ratio_rule = |key| {
        json!({
            "rule": format!(
                "!('{key}' in self) || type(self['{key}']) == string \
                 && self['{key}'].matches('^[+]?[0-9]*([0-9][.]?|[.][0-9]+)([eE][+-]?[0-9])?$') \
                 && double(self['{key}']) >= 1.0 && double(self['{key}']) <= 100.0"
            ),
            "message": format!(
                "write a decimal number in quotes, such as {key}: \"1.5\", from 1 up to the controller's --max-ratio \
                 (10 by default, 100 at most)"
            ),
        })
    };
    let key_rule = json!({
        "rule": "size(self) == (has(self.cpu) ? 1 : 0) + (has(self.memory) ? 1 : 0)",
        "message": "use only the keys cpu and memory, in lower case",
    });
    json_schema!({
        "type": "object",
        // An integer gets past the type, so that the rule can tell its author to quote it.
        "additionalProperties": { "x-kubernetes-int-or-string": true },
        "x-kubernetes-validations": [key_rule, ratio_rule("cpu"), ratio_rule("memory")],
    })
}

/// Katalyst's keys, which its scheduler plugin and agent use too. `resource` is `cpu` or `memory`, and `field` is
/// `allocatable` or `capacity`.
pub mod katalyst {
    pub use plimsoll_core::overcommit::POOL_LABEL;

    pub const GUARANTEED_CPUS: &str = "katalyst.kubewharf.io/guaranteed_cpus";
    pub const CPU_MANAGER: &str = "katalyst.kubewharf.io/overcommit_cpu_manager";
    pub const MEMORY_MANAGER: &str = "katalyst.kubewharf.io/overcommit_memory_manager";
    pub const WEBHOOK_CONFIGURATION: &str = "katalyst-node-mutating-webhook-configuration";

    /// On a Node, the configured ratio; on a CustomNodeResource, the estimate.
    pub fn ratio(resource: &str) -> String {
        format!("katalyst.kubewharf.io/{resource}_overcommit_ratio")
    }

    pub fn realtime_ratio(resource: &str) -> String {
        format!("katalyst.kubewharf.io/realtime_{resource}_overcommit_ratio")
    }

    pub fn original(field: &str, resource: &str) -> String {
        format!("katalyst.kubewharf.io/original_{field}_{resource}")
    }

    pub fn overcommit(field: &str, resource: &str) -> String {
        format!("katalyst.kubewharf.io/overcommit_{field}_{resource}")
    }
}

/// It stands in for a guard that does not answer.
pub fn held_up_taint() -> Taint {
    Taint { key: keys::HELD_UP_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() }
}

/// Plimsoll's own keys.
pub mod keys {
    /// A label, as "true", of each Node that has amounts to enforce. It spares the API server a look at all others.
    pub const MANAGED: &str = "overcommit.plimsoll.dev/managed";
    /// On a Node: what the controller remembers, as JSON with a `version`.
    pub const RECORD: &str = "overcommit.plimsoll.dev/record";
    /// On a Node: the resources of which its pods and reservations need more than is physically there.
    pub const OVERFULL: &str = "overcommit.plimsoll.dev/overfull";
    /// The NoSchedule taint of a node that is stepping down while the guard does not answer. Under this prefix,
    /// cluster-autoscaler does not expect it on new nodes.
    pub const HELD_UP_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-held-up";
    /// The taint that the first release left on held-up nodes. It is only ever removed.
    pub const EARLIER_TAINT: &str = "overcommit.plimsoll.dev/held-up";
    /// On a NodeOvercommitConfig or a KatalystCustomConfig, as "true": `plimsoll release` has suspended it.
    pub const RELEASED: &str = "plimsoll.dev/released";
    /// A value of that annotation which `plimsoll release --undo` leaves.
    pub const RELEASED_FOR_GOOD: &str = "always";
    /// In a dry run only: asks the admission step that it names to answer.
    pub const PROBE: &str = "overcommit.plimsoll.dev/probe";
    /// On a CustomNodeResource: when its estimates were made, in RFC 3339.
    pub const REPORTED_AT: &str = "overcommit.plimsoll.dev/reported-at";
    /// On a CustomNodeResource: the figures behind its estimates, as JSON with a `version`.
    pub const USAGE: &str = "overcommit.plimsoll.dev/usage";
    /// On a CustomNodeResource: what its agent says about itself, as JSON with a `version`.
    pub const AGENT: &str = "overcommit.plimsoll.dev/agent";

    /// On a Node: the amounts that the admission step holds `resource` to.
    pub fn amounts(resource: &str) -> String {
        format!("overcommit.plimsoll.dev/{resource}")
    }
}
