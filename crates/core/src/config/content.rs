//! What a target carries, and Katalyst's hash of it.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Number, Value};
use sha2::{Digest, Sha256};

/// The members of a target's status that a controller writes, which are no part of its content.
const BOOKKEEPING: [&str; 10] = [
    "observedGeneration",
    "conditions",
    "collisionCount",
    "targetNodes",
    "canaryNodes",
    "updatedTargetNodes",
    "updatedNodes",
    "currentHash",
    "appliedNodes",
    "failedNodes",
];

/// What a target gives to nodes, and what its hash is taken of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    /// `spec.config`.
    pub config: Value,
    /// What another program has added to the status. Katalyst hashes that too.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub status: Map<String, Value>,
}

impl Content {
    pub fn of(spec: &Value, status: &Value) -> Self {
        let added = status.as_object().into_iter().flatten().filter(|(key, _)| !BOOKKEEPING.contains(&key.as_str()));
        Self {
            config: Some(&spec["config"]).filter(|config| !config.is_null()).cloned().unwrap_or(Map::new().into()),
            status: added.map(|(key, value)| (key.clone(), value.clone())).collect(),
        }
    }

    pub fn hash(&self) -> String {
        let mut hashed = self.config.clone();
        if let Some(members) = hashed.as_object_mut() {
            members.extend(self.status.iter().map(|(key, value)| (format!("status/{key}"), value.clone())));
        }
        Self::hash_of(&hashed)
    }

    /// Also knows the hashes of older Katalyst controllers, which leave out the status and take no config for null.
    pub fn has_hash(&self, hash: &str) -> bool {
        self.hash() == hash
            || Self::hash_of(&self.config) == hash
            || self.config == Value::Object(Map::new()) && Self::hash_of(&Value::Null) == hash
    }

    /// The first 12 hex digits of SHA-256 over `value` as Go's `encoding/json` writes it.
    pub fn hash_of(value: &Value) -> String {
        let mut text = String::new();
        write_value(&mut text, value);
        Sha256::digest(text)[..6].iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

fn write_value(out: &mut String, value: &Value) {
    match value {
        Value::Null | Value::Bool(_) => out.push_str(&value.to_string()),
        Value::Number(number) => out.push_str(&number_text(number)),
        Value::String(text) => write_text(out, text),
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.extend((index > 0).then_some(','));
                write_value(out, item);
            }
            out.push(']');
        }
        Value::Object(members) => {
            out.push('{');
            for (index, (key, member)) in members.iter().collect::<BTreeMap<_, _>>().into_iter().enumerate() {
                out.extend((index > 0).then_some(','));
                write_text(out, key);
                out.push(':');
                write_value(out, member);
            }
            out.push('}');
        }
    }
}

fn number_text(number: &Number) -> String {
    match (number.as_i64(), number.as_f64().unwrap_or_default()) {
        (Some(integer), _) => integer.to_string(),
        // The API server sends a negative zero as `-0`, which Go reads as an integer.
        (None, 0.0) => "0".into(),
        (None, float) if float.abs() < 1e-6 => format!("{float:e}"),
        (None, float) if float.abs() >= 1e21 => format!("{float:e}").replace('e', "e+"),
        (None, float) => float.to_string(),
    }
}

/// Backspace and form feed are written as by Go before 1.22, with which Katalyst is built.
fn write_text(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
            '\0'..' ' | '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => drop(write!(out, "\\u{:04x}", u32::from(c))),
            _ => out.push(c),
        }
    }
    out.push('"');
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hashes_equal_katalysts() {
        let eviction = |hard: f64, soft: f64| {
            let thresholds = json!({ "softEvictionThreshold": { "cpu": soft }, "evictionThreshold": { "cpu": hard } });
            json!({ "evictionConfig": { "reclaimedResourcesEvictionConfig": thresholds, "dryRun": null } })
        };
        for (config, want) in [
            (Value::Null, "44136fa355b3"),
            (json!({}), "44136fa355b3"),
            (eviction(5.0, 1.5), "190b30322065"),
            (eviction(10.0, 6.0), "71cf0929a297"),
            (eviction(15.0, 10.0), "d4b70d79b95f"),
            (json!({ "reclaimedResourceConfig": { "enableReclaim": true } }), "79f39a3b98c6"),
            (json!({ "a": "x<y&z" }), "d1fe755190cb"),
        ] {
            let spec = json!({ "config": config, "priority": 3 });
            assert_eq!(Content::of(&spec, &json!({ "currentHash": "x", "failedNodes": 1 })).hash(), want, "{config}");
        }
    }

    #[test]
    fn json_is_written_as_go_writes_it() {
        for (text, want) in [
            ("[5.0, -0, 1e3, 0.000001, 1e-7, -1.5e-10]", "[5,0,1000,0.000001,1e-7,-1.5e-10]"),
            ("[1e20, 1e21, 1.7976931348623157e308]", "[100000000000000000000,1e+21,1.7976931348623157e+308]"),
            ("[9223372036854775807, 9223372036854775808]", "[9223372036854775807,9223372036854776000]"),
            ("[0.1234567890123456789, 2.2250738585072011e-308]", "[0.12345678901234568,2.225073858507201e-308]"),
            (r#""é\u2028\b\u007f\n\"'\\/>""#, "\"é\\u2028\\u0008\u{7f}\\n\\\"'\\\\/\\u003e\""),
            (r#"{"é": 1, "b": {"z": null, "Z": []}, "a": true}"#, r#"{"a":true,"b":{"Z":[],"z":null},"é":1}"#),
        ] {
            let mut got = String::new();
            write_value(&mut got, &serde_json::from_str(text).unwrap());
            assert_eq!(got, want);
        }
    }

    #[test]
    fn a_status_that_another_program_adds_is_hashed_and_older_hashes_are_still_known() {
        let content = Content::of(&json!({}), &json!({ "phase": "on", "conditions": [] }));
        assert_eq!(content.hash(), Content::hash_of(&json!({ "status/phase": "on" })));
        assert!(content.has_hash("44136fa355b3") && content.has_hash("74234e98afe7"));
        assert!(!content.has_hash("79f39a3b98c6"));
    }
}
