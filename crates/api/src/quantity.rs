use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

pub(crate) type ResourceList = std::collections::BTreeMap<String, Quantity>;

/// A quantity in a custom resource: read from a string or a bare integer, and written as a string.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WireQuantity(Quantity);

impl WireQuantity {
    pub fn new(amount: impl ToString) -> Self {
        Self(Quantity(amount.to_string()))
    }

    pub fn as_str(&self) -> &str {
        &self.0.0
    }
}

impl JsonSchema for WireQuantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$",
        })
    }
}
