//! The fields that a source may report, and the shape of each.

use serde::{Deserialize, Serialize};

/// Named as plugins name them on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Field {
    Annotations,
    Labels,
    NodeResourceProperties,
    Taints,
    Resources,
    TopologyZone,
    TopologyPolicy,
    Conditions,
    NodeMetricStatus,
}

impl Field {
    pub(super) const ALL: [Self; 9] = [
        Self::Annotations,
        Self::Labels,
        Self::NodeResourceProperties,
        Self::Taints,
        Self::Resources,
        Self::TopologyZone,
        Self::TopologyPolicy,
        Self::Conditions,
        Self::NodeMetricStatus,
    ];

    /// The part of the object, and the key in it.
    pub(super) fn path(self) -> (&'static str, &'static str) {
        match self {
            Self::Annotations => ("metadata", "annotations"),
            Self::Labels => ("metadata", "labels"),
            Self::NodeResourceProperties => ("spec", "nodeResourceProperties"),
            Self::Taints => ("spec", "taints"),
            Self::Resources => ("status", "resources"),
            Self::TopologyZone => ("status", "topologyZone"),
            Self::TopologyPolicy => ("status", "topologyPolicy"),
            Self::Conditions => ("status", "conditions"),
            Self::NodeMetricStatus => ("status", "nodeMetricStatus"),
        }
    }

    pub(super) fn shape(self) -> &'static Shape {
        match self {
            Self::Annotations => &Shape::Metadata(&Shape::Text),
            Self::Labels => &Shape::Metadata(&Shape::LabelValue),
            Self::NodeResourceProperties => &PROPERTIES,
            Self::Taints => &TAINTS,
            Self::Resources => &RESOURCES,
            Self::TopologyZone => &ZONES,
            Self::TopologyPolicy => &Shape::Text,
            Self::Conditions => &CONDITIONS,
            Self::NodeMetricStatus => &METRICS,
        }
    }

    /// Whether other writers keep entries in it too. The agent then owns single entries, and otherwise the whole.
    pub(super) fn is_shared(self) -> bool {
        matches!(self, Self::Annotations | Self::Labels | Self::Taints | Self::Conditions)
    }
}

/// The JSON that may stand at one place in the report.
pub(super) enum Shape {
    Text,
    Texts,
    LabelValue,
    QosLevel,
    Integer,
    Quantity,
    Time,
    Map(&'static Shape),
    /// A map whose keys are those of labels and annotations.
    Metadata(&'static Shape),
    Struct(&'static [Member]),
    /// Structs that are told apart, and sorted, by their [`Role::Identity`] members.
    List(&'static [Member]),
}

pub(super) type Member = (&'static str, Role, &'static Shape);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Identity,
    Required,
    /// Text that the schema requires, and that Go fills in as empty.
    Filled,
    Optional,
}

use Role::{Filled, Identity, Optional, Required};
use Shape::{Integer, List, Map, QosLevel, Quantity, Struct, Text, Texts, Time};

static AMOUNTS: Shape = Map(&Quantity);
static ATTRIBUTES: Shape = List(&[("name", Identity, &Text), ("value", Filled, &Text)]);

static PROPERTIES: Shape = List(&[
    ("propertyName", Identity, &Text),
    ("propertyValues", Optional, &Texts),
    ("propertyQuantity", Optional, &Quantity),
]);

static TAINTS: Shape = List(&[
    ("key", Identity, &Text),
    ("qosLevel", Identity, &QosLevel),
    ("effect", Identity, &Text),
    ("value", Optional, &Text),
    ("timeAdded", Optional, &Time),
]);

static PACKAGES: Shape = List(&[
    ("packageName", Identity, &Text),
    ("allocatable", Optional, &AMOUNTS),
    ("attributes", Optional, &ATTRIBUTES),
]);

static POOLS: Shape = List(&[
    ("poolName", Identity, &Text),
    ("minAllocatable", Optional, &AMOUNTS),
    ("maxAllocatable", Optional, &AMOUNTS),
    ("attributes", Optional, &ATTRIBUTES),
]);

static RESOURCES: Shape = Struct(&[
    ("allocatable", Optional, &AMOUNTS),
    ("capacity", Optional, &AMOUNTS),
    ("resourcePackages", Optional, &PACKAGES),
    ("resourcePools", Optional, &POOLS),
]);

static ALLOCATIONS: Shape = List(&[("consumer", Identity, &Text), ("requests", Optional, &AMOUNTS)]);
static SIBLINGS: Shape =
    List(&[("type", Identity, &Text), ("name", Identity, &Text), ("attributes", Optional, &ATTRIBUTES)]);

static ZONES: Shape = List(&[
    ("type", Identity, &Text),
    ("name", Identity, &Text),
    ("resources", Optional, &RESOURCES),
    ("attributes", Optional, &ATTRIBUTES),
    ("allocations", Optional, &ALLOCATIONS),
    ("children", Optional, &ZONES),
    ("siblings", Optional, &SIBLINGS),
]);

static CONDITIONS: Shape = List(&[
    ("type", Identity, &Text),
    ("status", Filled, &Text),
    ("lastHeartbeatTime", Optional, &Time),
    ("reason", Optional, &Text),
    ("message", Optional, &Text),
]);

static NUMA_USAGE: Shape = List(&[("numaId", Identity, &Integer), ("usage", Required, &AMOUNTS)]);
static NODE_USAGE: Shape = Struct(&[("genericUsage", Optional, &AMOUNTS), ("numaUsage", Optional, &NUMA_USAGE)]);

static GROUP_USAGE: Shape = List(&[
    ("QoSLevel", Identity, &QosLevel),
    ("genericUsage", Optional, &AMOUNTS),
    ("numaUsage", Optional, &NUMA_USAGE),
    ("podList", Optional, &Texts),
]);

static METRICS: Shape = Struct(&[
    ("updateTime", Required, &Time),
    ("nodeMetric", Optional, &NODE_USAGE),
    ("groupMetric", Optional, &GROUP_USAGE),
]);

/// What tells an item of a list from the others. A member that it lacks is `None`.
pub(super) fn identity(members: &[Member], item: &serde_json::Value) -> Vec<Option<String>> {
    let text = |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    members.iter().filter(|member| member.1 == Identity).map(|(name, ..)| item.get(name).map(text)).collect()
}
