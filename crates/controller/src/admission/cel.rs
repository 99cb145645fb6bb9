//! Pieces of CEL that the policy, the backstop and the webhook's registration share.
//!
//! Only Plimsoll's own constants are put into these expressions, and names as quoted strings.

use plimsoll_api::overcommit::{katalyst, keys};
use plimsoll_core::Resource;
use plimsoll_core::overcommit::{MEMORY_TOLERANCE_DIVISOR, StatusField};
use serde_json::{Value, json};

use crate::access::FIELD_MANAGER;
use plimsoll_api::overcommit::annotations::AMOUNT_FIELDS;

/// A policy's variables, each of which may use the earlier ones.
pub(super) struct Variables(Vec<Value>);

impl Variables {
    /// Starts with `old` and `new`, the annotations before and in the write.
    pub(super) fn new() -> Self {
        let mut variables = Self(Vec::new());
        variables.define("old", "oldObject.metadata.?annotations.orValue({})");
        variables.define("new", "object.metadata.?annotations.orValue({})");
        variables
    }

    /// Returns the expression that reads the variable.
    pub(super) fn define(&mut self, name: impl AsRef<str>, expression: impl AsRef<str>) -> String {
        self.0.push(json!({ "name": name.as_ref(), "expression": expression.as_ref() }));
        format!("variables.{}", name.as_ref())
    }

    /// Defines the enforced amounts in the annotations `old` or `new`.
    pub(super) fn enforced(&mut self, annotations: &str, resource: Resource) -> AmountList {
        let text = annotation(annotations, &keys::amounts(resource.name()));
        let values = format!("{text}.split(',').map(pair, pair.substring(pair.indexOf('=') + 1))");
        AmountList(self.define(format!("{annotations}_{}_terms", resource.name()), values))
    }

    pub(super) fn into_json(self) -> Value {
        Value::Array(self.0)
    }
}

/// A CEL variable with the fields of one resource's enforced amounts, in the order of [`AMOUNT_FIELDS`].
pub(super) struct AmountList(String);

impl AmountList {
    pub(super) fn is_complete(&self) -> String {
        format!("size({}) == {}", self.0, AMOUNT_FIELDS.len())
    }

    pub(super) fn advertised(&self, field: StatusField) -> String {
        self.at(field as usize)
    }

    pub(super) fn physical(&self, field: StatusField) -> String {
        self.at(2 + field as usize)
    }

    pub(super) fn basis(&self) -> String {
        self.at(4)
    }

    pub(super) fn ratio(&self) -> String {
        self.at(5)
    }

    pub(super) fn pinned(&self) -> String {
        self.at(6)
    }

    fn at(&self, index: usize) -> String {
        format!("{}[{index}]", self.0)
    }
}

/// An annotation of `old` or `new`, or `'0'`.
pub(super) fn annotation(annotations: &str, key: &str) -> String {
    format!("string(variables.{annotations}[?'{key}'].orValue('0'))")
}

/// An amount in the status of `object` or `oldObject`, or `'0'`.
pub(super) fn amount(object: &str, field: StatusField, resource: Resource) -> String {
    format!("string({object}.status.?{}.?{}.orValue('0'))", field.name(), resource.name())
}

/// A quantity in millicores or bytes. CEL cannot multiply quantities, and a double holds these exactly.
pub(super) fn units(resource: Resource, quantity: &str) -> String {
    let scale = if resource == Resource::Cpu { " * 1000.0" } else { "" };
    format!("int(quantity({quantity}).asApproximateFloat(){scale} + 0.5)")
}

/// By how many units a capacity may differ from `basis` and still be the same hardware.
pub(super) fn tolerance(resource: Resource, basis: &str) -> String {
    if resource == Resource::Memory { format!("{basis} / {MEMORY_TOLERANCE_DIVISOR}") } else { "0".into() }
}

/// Whether someone other than the controller writes to a node that has amounts to enforce.
pub(super) fn is_ours_to_admit() -> String {
    let key = keys::amounts(Resource::Cpu.name());
    format!(
        "has(oldObject.metadata.annotations) && '{key}' in oldObject.metadata.annotations \
         && !(has(request.options.fieldManager) && request.options.fieldManager == '{FIELD_MANAGER}')"
    )
}

/// Once Plimsoll is deleted nothing watches over a node, so it keeps its amounts only if its pods need them.
pub(super) fn is_installed_or_overfull(namespace: &str, service_account: &str) -> String {
    let account = format!("authorizer.serviceAccount({}, {})", json!(namespace), json!(service_account));
    let is_installed = format!("{account}.group('').resource('nodes').subresource('status').check('patch').allowed()");
    format!("'{}' in variables.old || {is_installed}", keys::OVERFULL)
}

/// Whether the write drops the label that the stored Node has.
pub(super) fn drops_the_label() -> String {
    let [new, old] =
        ["object", "oldObject"].map(|it| format!("('{}' in {it}.metadata.?labels.orValue({{}}))", keys::MANAGED));
    format!("{old} && !{new}")
}

pub(super) fn keeps_the_annotations() -> &'static str {
    "variables.new == variables.old"
}

/// Whether the write has the stored amounts, and those are what the annotations advertise.
pub(super) fn repeats_the_advertised_amounts() -> String {
    let holds = |resource: Resource| {
        let [new, old] =
            ["object", "oldObject"].map(|object| StatusField::ALL.map(|field| amount(object, field, resource)));
        format!("[{}] == [{}] && {}", new.join(", "), old.join(", "), enforced_amounts_start_with(resource, &new))
    };
    Resource::ALL.map(holds).join(" && ")
}

/// Whether the write has the physical amounts that the annotations know, and the stored ones are the others that they advertise.
pub(super) fn repeats_the_physical_amounts() -> String {
    let allocatable =
        |object| Resource::ALL.map(|resource| amount(object, StatusField::Allocatable, resource)).join(", ");
    let holds = |resource: Resource| {
        let physical = StatusField::ALL.map(|field| amount("object", field, resource));
        let capacity = &physical[StatusField::Capacity as usize];
        let advertised = [amount("oldObject", StatusField::Allocatable, resource), capacity.clone()];
        let known = [advertised, physical.clone()].concat();
        let for_katalyst = [katalyst::overcommit, katalyst::original]
            .map(|key| StatusField::ALL.map(|field| annotation("old", &key(field.name(), resource.name()))));
        let is_enforced = enforced_amounts_start_with(resource, &[&known[..], std::slice::from_ref(capacity)].concat());
        format!("{is_enforced} && [{}] == [{}]", for_katalyst.concat().join(", "), known.join(", "))
    };
    format!(
        "[{}] != [{}] && {}",
        allocatable("object"),
        allocatable("oldObject"),
        Resource::ALL.map(holds).join(" && ")
    )
}

/// `values` are in the order of [`AMOUNT_FIELDS`]. An amount that is written in other units does not match.
fn enforced_amounts_start_with(resource: Resource, values: &[String]) -> String {
    let pairs =
        Vec::from_iter(AMOUNT_FIELDS.iter().zip(values).map(|(field, value)| format!("'{field}=' + {value} + ','")));
    format!("{}.startsWith({})", annotation("old", &keys::amounts(resource.name())), pairs.join(" + "))
}

pub(super) fn is_probe() -> String {
    format!("request.dryRun && has(object.metadata.annotations) && '{}' in object.metadata.annotations", keys::PROBE)
}
