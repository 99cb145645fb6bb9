//! The values of a report. An amount is anything that prints as a Kubernetes quantity, such as `2` or `"64Gi"`.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;

/// A named fact about the machine.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Property {
    property_name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    property_values: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    property_quantity: Option<String>,
}

impl Property {
    /// One that is a list of texts.
    pub fn values(name: &str, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let property_values = values.into_iter().map(Into::into).collect();
        Self { property_name: name.into(), property_values, property_quantity: None }
    }

    /// One that is an amount.
    pub fn quantity(name: &str, amount: impl Display) -> Self {
        Self { property_name: name.into(), property_values: Vec::new(), property_quantity: Some(amount.to_string()) }
    }
}

/// What a taint asks of pods that do not tolerate it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum TaintEffect {
    /// Not to be scheduled here.
    NoSchedule,
    /// To be scheduled elsewhere if they can.
    PreferNoSchedule,
    /// To leave.
    NoExecute,
}

/// A taint, for a scheduler that reads the report.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Taint {
    key: String,
    effect: TaintEffect,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    qos_level: Option<String>,
}

impl Taint {
    /// One with no value.
    pub fn new(key: &str, effect: TaintEffect) -> Self {
        Self { key: key.into(), effect, value: None, qos_level: None }
    }

    /// Sets its value.
    pub fn value(self, value: &str) -> Self {
        Self { value: Some(value.into()), ..self }
    }

    /// Limits it to the pods of one of Katalyst's QoS levels.
    pub fn qos_level(self, level: &str) -> Self {
        Self { qos_level: Some(level.into()), ..self }
    }
}

/// What a node or a zone has.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[must_use]
pub struct Resources {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    capacity: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    allocatable: BTreeMap<String, String>,
}

impl Resources {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how much of a resource there is.
    pub fn capacity(mut self, resource: &str, amount: impl Display) -> Self {
        self.capacity.insert(resource.into(), amount.to_string());
        self
    }

    /// Sets how much of it pods may have.
    pub fn allocatable(mut self, resource: &str, amount: impl Display) -> Self {
        self.allocatable.insert(resource.into(), amount.to_string());
        self
    }
}

/// A part of the machine. The agent merges zones that have the same type, name and parents.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[must_use]
pub struct Zone {
    r#type: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    resources: Option<Resources>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    attributes: Vec<Attribute>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    children: Vec<Zone>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Attribute {
    name: String,
    value: String,
}

impl Zone {
    /// `zone_type` is such as `Socket`, `Numa`, `GPU` or `NIC`.
    pub fn new(zone_type: &str, name: &str) -> Self {
        Self {
            r#type: zone_type.into(),
            name: name.into(),
            resources: None,
            attributes: Vec::new(),
            children: Vec::new(),
        }
    }

    /// Sets what it has.
    pub fn resources(self, resources: Resources) -> Self {
        Self { resources: Some(resources), ..self }
    }

    /// Adds a fact about it.
    pub fn attribute(mut self, name: &str, value: &str) -> Self {
        self.attributes.push(Attribute { name: name.into(), value: value.into() });
        self
    }

    /// Adds a zone inside it.
    pub fn child(mut self, zone: Self) -> Self {
        self.children.push(zone);
        self
    }
}

/// Something that holds for the node, or does not.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[must_use]
pub struct Condition {
    r#type: String,
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
}

impl Condition {
    /// `None` is the status `Unknown`.
    pub fn new(condition_type: &str, holds: impl Into<Option<bool>>) -> Self {
        let status = holds.into().map_or("Unknown", |holds| if holds { "True" } else { "False" });
        Self { r#type: condition_type.into(), status, reason: None, message: None }
    }

    /// Says why, in a word for programs and in a sentence for people.
    pub fn because(self, reason: &str, message: &str) -> Self {
        Self { reason: Some(reason.into()), message: Some(message.into()), ..self }
    }
}
