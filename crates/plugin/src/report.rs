use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::protocol::reporter::{FieldType, ReportField};
use crate::values::{Condition, Property, Resources, Taint, Zone};

/// A part of the CustomNodeResource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Field {
    /// `metadata.annotations`
    Annotations,
    /// `metadata.labels`
    Labels,
    /// `spec.nodeResourceProperties`
    NodeResourceProperties,
    /// `spec.taints`
    Taints,
    /// `status.resources`
    Resources,
    /// `status.topologyZone`
    TopologyZone,
    /// `status.topologyPolicy`
    TopologyPolicy,
    /// `status.conditions`
    Conditions,
    /// `status.nodeMetricStatus`
    NodeMetricStatus,
}

impl Field {
    /// How the protocol names it.
    fn on_the_wire(self) -> (FieldType, &'static str) {
        match self {
            Self::Annotations => (FieldType::Metadata, "Annotations"),
            Self::Labels => (FieldType::Metadata, "Labels"),
            Self::NodeResourceProperties => (FieldType::Spec, "NodeResourceProperties"),
            Self::Taints => (FieldType::Spec, "Taints"),
            Self::Resources => (FieldType::Status, "Resources"),
            Self::TopologyZone => (FieldType::Status, "TopologyZone"),
            Self::TopologyPolicy => (FieldType::Status, "TopologyPolicy"),
            Self::Conditions => (FieldType::Status, "Conditions"),
            Self::NodeMetricStatus => (FieldType::Status, "NodeMetricStatus"),
        }
    }
}

/// Everything that a plugin has to say. What a later report leaves out is removed.
///
/// The agent checks each value, and logs the reason if it refuses one.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Report {
    typed: BTreeMap<Field, Value>,
    raw: Vec<(Field, Value)>,
}

impl Report {
    /// A report that says nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.insert(Field::Labels, key, value)
    }

    /// Adds an annotation.
    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.insert(Field::Annotations, key, value)
    }

    /// Adds a property of the machine.
    pub fn property(self, property: Property) -> Self {
        self.push(Field::NodeResourceProperties, property)
    }

    /// Adds a taint. It stands in the report, and not on the Node.
    pub fn taint(self, taint: Taint) -> Self {
        self.push(Field::Taints, taint)
    }

    /// Sets the resources of the whole node.
    pub fn resources(mut self, resources: Resources) -> Self {
        self.typed.insert(Field::Resources, json!(resources));
        self
    }

    /// Adds a zone at the top of the node's tree.
    pub fn zone(self, zone: Zone) -> Self {
        self.push(Field::TopologyZone, zone)
    }

    /// Adds a condition.
    pub fn condition(self, condition: Condition) -> Self {
        self.push(Field::Conditions, condition)
    }

    /// Adds the JSON that is to stand at a field, for a value that comes as JSON or has no method here.
    pub fn with(mut self, field: Field, value: Value) -> Self {
        self.raw.push((field, value));
        self
    }

    fn insert(mut self, field: Field, key: &str, value: &str) -> Self {
        self.typed.entry(field).or_default()[key] = json!(value);
        self
    }

    fn push(mut self, field: Field, item: impl Serialize) -> Self {
        if let Value::Array(items) = self.typed.entry(field).or_insert_with(|| json!([])) {
            items.push(json!(item));
        }
        self
    }

    pub(crate) fn into_fields(self) -> Vec<ReportField> {
        let encode = |(field, value): (Field, Value)| {
            let (part, name) = field.on_the_wire();
            ReportField { field_type: part.into(), field_name: name.into(), value: value.to_string().into() }
        };
        self.typed.into_iter().chain(self.raw).map(encode).collect()
    }
}
