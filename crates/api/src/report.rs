//! CustomNodeResource: the report that each node's agent keeps.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::WireQuantity;
use crate::topology::Attribute;

type Amounts = BTreeMap<String, WireQuantity>;

/// Facts about a node that its Node object has no place for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "node.katalyst.kubewharf.io",
    version = "v1alpha1",
    kind = "CustomNodeResource",
    shortname = "kcnr",
    status = "CustomNodeResourceStatus",
    doc = "What a node's agent reports about it. It is named after the node."
)]
#[serde(rename_all = "camelCase")]
pub struct CustomNodeResourceSpec {
    pub node_resource_properties: Option<Vec<Property>>,
    pub taints: Option<Vec<Taint>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Property {
    pub property_name: String,
    pub property_values: Option<Vec<String>>,
    pub property_quantity: Option<WireQuantity>,
}

/// A taint for the pods of one Katalyst QoS level. Older agents leave out the level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
    pub time_added: Option<Time>,
    pub qos_level: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomNodeResourceStatus {
    pub resources: Option<Resources>,
    pub topology_zone: Option<Vec<Zone>>,
    #[serde(default = "no_policy")]
    pub topology_policy: String,
    pub conditions: Option<Vec<ReportCondition>>,
    pub node_metric_status: Option<Metrics>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    pub allocatable: Option<Amounts>,
    pub capacity: Option<Amounts>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["packageName"]))]
    pub resource_packages: Option<Vec<ResourcePackage>>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["poolName"]))]
    pub resource_pools: Option<Vec<ResourcePool>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourcePackage {
    pub package_name: String,
    pub allocatable: Option<Amounts>,
    pub attributes: Option<Vec<Attribute>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourcePool {
    pub pool_name: String,
    pub min_allocatable: Option<Amounts>,
    pub max_allocatable: Option<Amounts>,
    pub attributes: Option<Vec<Attribute>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Zone {
    /// Such as Socket, Numa, GPU or NIC.
    pub r#type: String,
    pub name: String,
    pub resources: Option<Resources>,
    pub attributes: Option<Vec<Attribute>>,
    pub allocations: Option<Vec<Allocation>>,
    /// The zones inside this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "anything")]
    pub children: Option<Vec<Zone>>,
    pub siblings: Option<Vec<Sibling>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Allocation {
    pub consumer: String,
    pub requests: Option<Amounts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sibling {
    pub r#type: String,
    pub name: String,
    pub attributes: Option<Vec<Attribute>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReportCondition {
    pub r#type: String,
    pub status: String,
    pub last_heartbeat_time: Option<Time>,
    pub reason: Option<String>,
    pub message: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metrics {
    pub update_time: Time,
    pub node_metric: Option<Usage>,
    pub group_metric: Option<Vec<GroupUsage>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub generic_usage: Option<Amounts>,
    pub numa_usage: Option<Vec<NumaUsage>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NumaUsage {
    pub numa_id: i64,
    pub usage: Amounts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupUsage {
    #[serde(rename = "QoSLevel")]
    pub qos_level: String,
    pub pod_list: Option<Vec<String>>,
    #[serde(flatten)]
    pub usage: Usage,
}

/// How a report names its Node as its owner.
pub fn owner(node: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: "v1".into(),
        kind: "Node".into(),
        name: node.into(),
        uid: uid.into(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

fn no_policy() -> String {
    "none".into()
}

/// A CRD's schema cannot refer to itself.
fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-preserve-unknown-fields": true })
}
