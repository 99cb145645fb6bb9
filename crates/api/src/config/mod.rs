//! The objects of dynamic configuration.

mod agent;
mod raw_object;
mod target;

pub use agent::{AgentConfig, AgentSettings, BuiltInReporter, EstimatorMethod, EstimatorSettings, ResourceSettings};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use plimsoll_core::config::{Content, Entry, GroupVersionResource, ObjectKey, Revision};
pub use raw_object::{RawObject, api_resource, kind_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use target::target_policy;

pub const REGISTRATION_FINALIZER: &str = "kcc.katalyst.kubewharf.io/kcc-controller";
/// The first is added. Older Katalyst controllers added the others.
pub const TARGET_FINALIZERS: [&str; 3] = [
    "kcct.katalyst.kubewharf.io/kcc-controller",
    "kcct.katalyst.kubewharf.io/kcct-controller",
    "kcct.katalyst.kubewharf.io/cnc-controller",
];
/// On a target whose CRD has no `status.currentHash`.
pub const HASH_ANNOTATION: &str = "kcc.katalyst.kubewharf.io/config.hash";

/// Makes the objects of one kind, in every namespace, into configuration for nodes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "config.katalyst.kubewharf.io",
    version = "v1alpha1",
    kind = "KatalystCustomConfig",
    shortname = "kcc",
    namespaced,
    status = "KatalystCustomConfigStatus",
    doc = "Makes the objects of one kind, in every namespace, into configuration for nodes.",
    printcolumn = r#"{"name":"Group","type":"string","jsonPath":".spec.targetType.group"}"#,
    printcolumn = r#"{"name":"Resource","type":"string","jsonPath":".spec.targetType.resource"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".spec.targetType.version"}"#,
    printcolumn = r#"{"name":"Invalid","type":"string","jsonPath":".status.invalidTargetConfigList"}"#,
    printcolumn = r#"{"name":"Valid","type":"string","jsonPath":".status.conditions[?(@.type==\"Valid\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Valid\")].reason"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct KatalystCustomConfigSpec {
    /// The kind, whose objects are called targets.
    pub target_type: TargetType,
    /// The label keys that a target's selector may use at each priority. Without it, no target may have a selector.
    pub node_label_selector_allowed_key_list: Option<Vec<AllowedKeys>>,
    /// Has no effect.
    #[serde(default = "yes")]
    pub disable_revision_history: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetType {
    pub group: String,
    pub version: String,
    /// The plural name, such as agentconfigs.
    pub resource: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AllowedKeys {
    pub priority: i32,
    pub key_list: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KatalystCustomConfigStatus {
    pub observed_generation: Option<i64>,
    /// Valid.
    pub conditions: Option<Vec<ConfigCondition>>,
    /// The targets that are not valid, as namespace/name.
    pub invalid_target_config_list: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigCondition {
    pub r#type: String,
    pub status: String,
    pub last_transition_time: Option<Time>,
    pub reason: Option<String>,
    pub message: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "config.katalyst.kubewharf.io",
    version = "v1alpha1",
    kind = "CustomNodeConfig",
    shortname = "cnc",
    status = "CustomNodeConfigStatus",
    doc = "Which target of each kind a node is to run. The controller keeps it, and names it after the node."
)]
pub struct CustomNodeConfigSpec {}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomNodeConfigStatus {
    /// At most one entry for each kind.
    pub katalyst_custom_config_list: Option<Vec<TargetReference>>,
    /// Kept by another of Katalyst's controllers.
    pub service_profile_config_list: Option<Vec<TargetReference>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetReference {
    pub config_type: TargetType,
    pub config_namespace: String,
    pub config_name: String,
    pub hash: String,
}

/// This is a stored format, whose version is that of the API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "config.plimsoll.dev",
    version = "v1alpha1",
    kind = "ConfigRevision",
    doc = "The content that a target has or had. The controller keeps it for canaries and rollbacks.",
    printcolumn = r#"{"name":"Resource","type":"string","jsonPath":".spec.targetType.resource"}"#,
    printcolumn = r#"{"name":"Namespace","type":"string","jsonPath":".spec.targetNamespace"}"#,
    printcolumn = r#"{"name":"Target","type":"string","jsonPath":".spec.targetName"}"#,
    printcolumn = r#"{"name":"Revision","type":"integer","jsonPath":".spec.revision"}"#,
    printcolumn = r#"{"name":"Stable","type":"boolean","jsonPath":".spec.stable"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ConfigRevisionSpec {
    pub target_type: TargetType,
    pub target_namespace: String,
    pub target_name: String,
    pub hash: String,
    /// Counts up for each target. Content that returns gets a new number.
    pub revision: i64,
    /// Whether it was let out to every node.
    pub stable: bool,
    /// JSON text with the target's spec.config under "config".
    pub content: String,
}

impl ConfigRevision {
    pub fn of(kind: &GroupVersionResource, target: &ObjectKey, revision: &Revision, content: &Content) -> Self {
        let GroupVersionResource { group, version, resource } = kind.clone();
        let spec = ConfigRevisionSpec {
            target_type: TargetType { group, version, resource },
            target_namespace: target.namespace.clone(),
            target_name: target.name.clone(),
            hash: revision.hash.clone(),
            revision: revision.number,
            stable: revision.stable,
            content: serde_json::json!(content).to_string(),
        };
        Self::new(&Entry { target: target.clone(), hash: revision.hash.clone() }.revision_name(kind), spec)
    }
}

impl ConfigRevisionSpec {
    pub fn kind(&self) -> GroupVersionResource {
        let TargetType { group, version, resource } = self.target_type.clone();
        GroupVersionResource { group, version, resource }
    }

    pub fn target(&self) -> ObjectKey {
        ObjectKey::new(&self.target_namespace, &self.target_name)
    }

    pub fn to_revision(&self) -> Revision {
        Revision { hash: self.hash.clone(), number: self.revision, stable: self.stable }
    }

    /// `None` if it has been altered.
    pub fn verified_content(&self) -> Option<Content> {
        serde_json::from_str(&self.content).ok().filter(|content: &Content| content.has_hash(&self.hash))
    }
}

fn yes() -> bool {
    true
}
