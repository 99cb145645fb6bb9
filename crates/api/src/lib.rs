//! The Kubernetes objects and gRPC services that Plimsoll speaks. No decisions are made here.
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

pub mod config;
pub mod estimate;
pub mod metadata;
pub mod node;
pub mod overcommit;
pub mod placement;
pub mod pod;
mod quantity;
pub mod relief;
pub mod report;
pub mod topology;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use quantity::WireQuantity;

/// The kubelet's pod resources service.
pub mod podresources {
    include!("generated/podresources.rs");
}

/// Every CustomResourceDefinition that Plimsoll needs.
pub fn crds() -> Result<Vec<CustomResourceDefinition>, serde_json::Error> {
    let katalysts = [
        overcommit::NodeOvercommitConfig::crd(),
        report::CustomNodeResource::crd(),
        config::KatalystCustomConfig::crd(),
        config::CustomNodeConfig::crd(),
    ];
    let own = [config::AgentConfig::crd(), config::ConfigRevision::crd(), estimate::ProfileShard::crd()];
    Ok([topology::crd()?].into_iter().chain(katalysts.map(with_optional_spec)).chain(own).collect())
}

/// The derive demands a spec, and Katalyst's objects may have none.
fn with_optional_spec(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for schema in
        crd.spec.versions.iter_mut().filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut())
    {
        schema.required = None;
    }
    crd
}

/// Whether `plimsoll release` has suspended this object.
pub fn is_released(object: &impl kube::ResourceExt) -> bool {
    use overcommit::keys::{RELEASED, RELEASED_FOR_GOOD};
    object.annotations().get(RELEASED).is_some_and(|value| value == "true" || value == RELEASED_FOR_GOOD)
}
