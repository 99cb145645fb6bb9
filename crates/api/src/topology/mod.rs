//! NodeResourceTopology, which has neither spec nor status and so cannot be derived.

mod zones;

use k8s_openapi::ClusterResourceScope;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::schema::StructuralSchemaRewriter;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
pub use zones::{read_policy, read_zones, to_content, to_object, zone_name};

use crate::WireQuantity;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeResourceTopology {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub content: TopologyContent,
}

/// A node's NUMA zones, with what each has and has left. It is named after the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyContent {
    /// Deprecated: the attributes topologyManagerPolicy and topologyManagerScope say the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topology_policies: Vec<String>,
    /// Facts about the whole node, such as the kubelet's policy and the fingerprint of its pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    pub zones: Vec<Zone>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Zone {
    /// For a NUMA node, "node-" and the kernel's id.
    pub name: String,
    /// For a NUMA node, "Node".
    pub r#type: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String")]
    pub parent: Option<String>,
    /// The distance to each zone, this one included.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub costs: Vec<Cost>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes: Vec<Attribute>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ZoneResource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attribute {
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cost {
    pub name: String,
    pub value: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ZoneResource {
    pub name: String,
    /// What the hardware has.
    pub capacity: WireQuantity,
    /// What the kubelet may pin to pods.
    pub allocatable: WireQuantity,
    /// What it has not pinned yet.
    pub available: WireQuantity,
}

impl k8s_openapi::Resource for NodeResourceTopology {
    const API_VERSION: &'static str = "topology.node.k8s.io/v1alpha2";
    const GROUP: &'static str = "topology.node.k8s.io";
    const KIND: &'static str = "NodeResourceTopology";
    const VERSION: &'static str = "v1alpha2";
    const URL_PATH_SEGMENT: &'static str = "noderesourcetopologies";
    type Scope = ClusterResourceScope;
}

impl k8s_openapi::Metadata for NodeResourceTopology {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl NodeResourceTopology {
    /// The whole object, with its `apiVersion` and `kind`.
    pub fn to_manifest(&self) -> Value {
        let mut manifest = json!(self);
        manifest["apiVersion"] = json!(Self::api_version(&()));
        manifest["kind"] = json!(Self::kind(&()));
        manifest
    }
}

pub(crate) fn crd() -> Result<CustomResourceDefinition, serde_json::Error> {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(StructuralSchemaRewriter).into_generator();
    let current = generator.into_root_schema_for::<TopologyContent>().to_value();
    let mut legacy = current.clone();
    legacy["properties"].as_object_mut().and_then(|properties| properties.remove("attributes"));
    legacy["required"] = json!(["topologyPolicies", "zones"]);

    let group = NodeResourceTopology::group(&());
    let plural = NodeResourceTopology::plural(&());
    serde_json::from_value(json!({
        "metadata": {
            "name": format!("{plural}.{group}"),
            // The API server takes a CRD under k8s.io only with a pointer to its approval.
            "annotations": { "api-approved.kubernetes.io": "https://github.com/kubernetes/enhancements/pull/1870" },
        },
        "spec": {
            "group": group,
            "scope": "Cluster",
            "names": {
                "kind": NodeResourceTopology::kind(&()),
                "plural": plural,
                "singular": "noderesourcetopology",
                "shortNames": ["node-res-topo"],
            },
            "versions": [
                { "name": "v1alpha1", "served": true, "storage": false, "schema": { "openAPIV3Schema": legacy } },
                { "name": "v1alpha2", "served": true, "storage": true, "schema": { "openAPIV3Schema": current } },
            ],
        },
    }))
}
