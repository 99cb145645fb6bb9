//! The fields that every kind of target shares, and the mistakes in them that the API server can refuse.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::ConfigCondition;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetFields {
    /// Selects nodes as kubectl -l does, such as "pool in (batch,ci)". With neither this nor nodeNames, the target is
    /// for every node.
    #[schemars(length(max = 4096))]
    pub node_label_selector: Option<String>,
    /// Among selectors that match a node, the highest wins.
    pub priority: Option<i32>,
    /// Overrides every other target on a few nodes, for a while.
    pub ephemeral_selector: Option<EphemeralSelector>,
    /// Gives the current content to no further node.
    pub paused: Option<bool>,
    pub update_strategy: Option<UpdateStrategy>,
    /// How many revisions to keep beside those that nodes may need. The default is 3.
    #[schemars(range(min = 0))]
    pub revision_history_limit: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EphemeralSelector {
    pub node_names: Option<Vec<String>>,
    /// The controller deletes the target this long after its creation, such as 90m or 24h.
    #[schemars(length(max = 64))]
    pub last_duration: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateStrategy {
    #[schemars(extend("enum" = ["RollingUpdate"]))]
    pub r#type: Option<String>,
    pub rolling_update: Option<RollingUpdate>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RollingUpdate {
    /// How many nodes get new content: a number, or a percentage that is rounded down. Without it, all do.
    #[serde(default)]
    #[schemars(schema_with = "canary_schema")]
    #[serde(skip_serializing_if = "Value::is_null")]
    pub canary: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetStatus {
    pub observed_generation: Option<i64>,
    /// The hash of spec.config.
    pub current_hash: Option<String>,
    /// The nodes that it selects and that no higher target serves.
    pub target_nodes: Option<i32>,
    /// How many of them the canary lets have the current content.
    pub canary_nodes: Option<i32>,
    /// How many of them are pointed at the current content.
    pub updated_target_nodes: Option<i32>,
    /// How many of all nodes are pointed at it.
    pub updated_nodes: Option<i32>,
    /// How many nodes report that they run it.
    pub applied_nodes: Option<i32>,
    /// How many nodes report that they cannot.
    pub failed_nodes: Option<i32>,
    /// Valid, RolledOut and Applied.
    pub conditions: Option<Vec<ConfigCondition>>,
}

fn canary_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true, "pattern": "^(100|[1-9]?[0-9])%$", "minimum": 0 })
}

/// CEL rules on the spec called `spec`, each with its message. They refuse nothing that the controller accepts.
fn rules(spec: &str) -> [(String, &'static str); 4] {
    let selects = format!("has({spec}.nodeLabelSelector) && {spec}.nodeLabelSelector != ''");
    let ephemeral = format!("has({spec}.ephemeralSelector) && has({spec}.ephemeralSelector");
    let names = format!("{ephemeral}.nodeNames) && size({spec}.ephemeralSelector.nodeNames) > 0");
    let lasts = format!("{ephemeral}.lastDuration)");
    let lifetime = format!("{spec}.ephemeralSelector.lastDuration");
    let key = r"[\w./-]+";
    let value = r"\s*[\w.-]*\s*";
    let requirement = format!(r"\s*(!\s*{key}|{key}(\s*(==?|!=|<|>){value}|\s+(not)?in\s*\({value}(,{value})*\))?)\s*");
    [
        (format!("!({selects}) || !({names})"), "set nodeLabelSelector or ephemeralSelector.nodeNames, not both"),
        (format!("({names}) == ({lasts})"), "set ephemeralSelector.nodeNames and lastDuration together, or neither"),
        (
            format!("!({lasts}) || {lifetime}.matches('^[+]?([0-9.]+(ns|us|µs|μs|ms|s|m|h))+$')"),
            "write lastDuration in h, m and s, such as 24h or 1h30m",
        ),
        (
            format!(r"!({selects}) || {spec}.nodeLabelSelector.matches(r'^(\s*|{requirement}(,{requirement})*)$')"),
            "write nodeLabelSelector as for kubectl -l, such as \"pool in (batch,ci),tier!=gold\"",
        ),
    ]
}

pub(super) fn spec_validations() -> Value {
    rules("self").map(|(rule, message)| json!({ "rule": rule, "message": message })).into()
}

/// A ValidatingAdmissionPolicy and its binding that give the same rules to a kind whose CRD lacks them.
pub fn target_policy(group: &str, resource: &str) -> [Value; 2] {
    let version = "admissionregistration.k8s.io/v1";
    let name = format!("{resource}.{group}.targets.plimsoll.dev");
    let validations = rules("object.spec").map(|(rule, message)| json!({ "expression": rule, "message": message }));
    let rule = json!({
        "apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": ["CREATE", "UPDATE"],
    });
    // A target that is wrong already must still be able to lose its finalizers.
    let is_new = "has(object.spec) && (oldObject == null || !has(oldObject.spec) || object.spec != oldObject.spec)";
    let policy = json!({
        "matchConstraints": { "resourceRules": [rule] },
        "matchConditions": [{ "name": "the-spec-is-new", "expression": is_new }],
        "validations": validations,
    });
    let binding = json!({ "policyName": name, "validationActions": ["Deny"] });
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec }))
}
