//! What agents report for the controller's estimates, and the kind in which that keeps what it learns.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On a CustomNodeResource: what each pod has used, as JSON with a `version`.
pub const PODS: &str = "estimate.plimsoll.dev/pods";
/// On a CustomNodeResource: what each workload used in the last hour, as JSON with a `version`.
pub const HOUR: &str = "estimate.plimsoll.dev/hour";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "estimate.plimsoll.dev",
    version = "v1alpha1",
    kind = "ProfileShard",
    doc = "A share of the workloads' profiles. The controller keeps them, and plimsoll profile shows them."
)]
pub struct ProfileShardSpec {
    /// JSON text with a version, the profiles by workload, and the margins by pool.
    #[serde(default)]
    pub content: String,
}

impl ProfileShard {
    pub fn name_of(number: u32) -> String {
        format!("shard-{number:02}")
    }
}
