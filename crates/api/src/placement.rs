//! The keys of placement.

/// On a NodeResourceTopology: what the kubelet's admission depends on, as JSON with a `version`.
pub const KUBELET_FACTS: &str = "placement.plimsoll.dev/kubelet";
/// On a Pod that the extender has turned down: when a node last came to fit. The change has the scheduler try again.
pub const WOKEN_AT: &str = "placement.plimsoll.dev/woken-at";
/// The PreferNoSchedule taint of a node that is hot while a cooler one has room.
pub const HOT_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-hot";
/// The guard's name, which the API server puts in each of its refusals.
pub const GUARD: &str = "guard.plimsoll.dev";
/// Starts each reason that the extender gives.
pub const EXTENDER_PREFIX: &str = "node(s) where Plimsoll finds that ";
