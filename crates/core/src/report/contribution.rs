//! One source's whole report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::decode::{decode, shown};
use super::merge::fold;
use super::{Field, NODE_LABELS, SOURCES};

/// The API server allows 256 KiB of annotations in all, and the record of sources repeats each key.
const MAX_METADATA_BYTES: usize = 32 << 10;

/// A field as it comes over the wire.
#[derive(Clone, Debug, PartialEq)]
pub struct RawField {
    /// `metadata`, `spec` or `status`.
    pub part: &'static str,
    pub name: String,
    pub json: Vec<u8>,
}

/// Valid values in their normal form. This is part of a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Contribution {
    pub(super) values: BTreeMap<Field, Value>,
    /// A field can be sent several times, and each of those has a last good value of its own.
    #[serde(skip)]
    parts: BTreeMap<Field, Vec<Value>>,
}

impl PartialEq for Contribution {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values
    }
}

impl RawField {
    pub fn new(field: Field, value: &Value) -> Self {
        Self { part: field.path().0, name: format!("{field:?}"), json: value.to_string().into_bytes() }
    }

    fn field(&self) -> Result<Field, String> {
        let known =
            Field::ALL.into_iter().find(|field| field.path().0 == self.part && format!("{field:?}") == self.name);
        known
            .ok_or_else(|| format!("{:?} is no field of the {} that a plugin may report", shown(&self.name), self.part))
    }

    fn value(&self, field: Field) -> Result<Value, String> {
        if matches!(field, Field::Annotations | Field::Labels) && self.json.len() > MAX_METADATA_BYTES {
            return Err(format!(" is larger than {} KiB", MAX_METADATA_BYTES >> 10));
        }
        let value: Value = serde_json::from_slice(&self.json).map_err(|error| format!(" is not JSON: {error}"))?;
        match [SOURCES, NODE_LABELS].into_iter().find(|&key| field == Field::Annotations && value.get(key).is_some()) {
            Some(key) => Err(format!(" has the key {key}, which is Plimsoll's own")),
            None => decode(field.shape(), &value, 0),
        }
    }
}

impl Contribution {
    /// The report that replaces this one, and why any of its values were refused. In place of a refused value, the
    /// last good one stays.
    pub fn replaced_by(&self, fields: &[RawField]) -> (Self, Vec<String>) {
        let mut parts = BTreeMap::<Field, Vec<Value>>::new();
        let mut refusals = Vec::new();
        for raw in fields {
            let Ok(field) = raw.field().map_err(|refusal| refusals.push(refusal)) else { continue };
            let so_far = parts.entry(field).or_default();
            so_far.push(raw.value(field).unwrap_or_else(|fault| {
                refusals.push(format!("{field:?}{fault}"));
                self.parts.get(&field).and_then(|earlier| earlier.get(so_far.len())).cloned().unwrap_or_default()
            }));
        }
        let folded =
            parts.iter().map(|(&field, parts)| (field, fold(field.shape(), parts.clone(), "", &mut Vec::new())));
        (Self { values: folded.filter(|(_, value)| !value.is_null()).collect(), parts }, refusals)
    }

    /// Checks a contribution again that was read from a file.
    pub(super) fn validated(&self) -> Self {
        Self::default()
            .replaced_by(&self.values.iter().map(|(&field, value)| RawField::new(field, value)).collect::<Vec<_>>())
            .0
    }
}

#[cfg(test)]
pub(super) fn contribution(fields: &[(Field, Value)]) -> Contribution {
    let raw: Vec<_> = fields.iter().map(|(field, value)| RawField::new(*field, value)).collect();
    let (contribution, refusals) = Contribution::default().replaced_by(&raw);
    assert_eq!(refusals, [""; 0]);
    contribution
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_read_as_go_reads_them_and_given_one_form() {
        for (field, sent, want) in [
            (
                Field::Resources,
                json!({ "ALLOCATABLE": { "a": 1000, "b": 0.5, "c": "1024Mi", "d": null }, "other": 1 }),
                json!({ "allocatable": { "a": "1k", "b": "500m", "c": "1Gi" } }),
            ),
            (
                Field::Resources,
                json!({ "resourcePools": [{ "poolName": "p" }, null, { "poolName": "p" }], "capacity": {} }),
                json!({ "resourcePools": [{ "poolName": "p" }] }),
            ),
            (
                Field::NodeResourceProperties,
                json!([{ "propertyName": "" }, { "propertyName": "a", "propertyValues": [] }]),
                json!([{ "propertyName": "a" }]),
            ),
            (
                Field::Conditions,
                json!([{ "type": "A", "lastHeartbeatTime": "2026-01-01T01:00:00.5+01:00" }]),
                json!([{ "type": "A", "status": "", "lastHeartbeatTime": "2026-01-01T00:00:00Z" }]),
            ),
            (
                Field::Taints,
                json!([{ "key": "k", "effect": "NoScheduleForReclaimedTasks" }]),
                json!([{ "key": "k", "effect": "NoScheduleForReclaimedTasks", "qosLevel": "reclaimed_cores" }]),
            ),
            (
                Field::TopologyZone,
                json!([
                    {
                        "type": "Socket", "name": "0",
                        "children": [{ "type": "Numa", "name": "2" }, { "type": "Numa", "name": "10" }],
                    },
                ]),
                json!([
                    {
                        "type": "Socket", "name": "0",
                        "children": [{ "type": "Numa", "name": "10" }, { "type": "Numa", "name": "2" }],
                    },
                ]),
            ),
        ] {
            assert_eq!(contribution(&[(field, sent)]).values[&field], want);
        }
        assert_eq!(contribution(&[(Field::Taints, json!(null)), (Field::Labels, json!({}))]), Contribution::default());
    }

    #[test]
    fn a_value_that_stays_bad_does_not_keep_what_its_neighbour_withdraws() {
        let mut report = contribution(&[(Field::Labels, json!({ "a": "" })), (Field::Labels, json!({ "kept": "" }))]);
        for key in ["b", "c"] {
            report =
                report.replaced_by(&[json!({ key: "" }), json!(7)].map(|value| RawField::new(Field::Labels, &value))).0;
        }
        assert_eq!(report.values[&Field::Labels], json!({ "c": "", "kept": "" }));
    }

    #[test]
    fn a_bad_value_is_refused_alone_with_its_reason_and_the_last_good_one_stays() {
        let deep = (0..20)
            .fold(json!([]), |children, _| json!([{ "type": "T", "name": "n", "children": children }]))
            .to_string();
        let large = json!({ "k": "v".repeat(MAX_METADATA_BYTES) }).to_string();
        let many = json!({ "capacity": BTreeMap::from_iter((0..1025).map(|key| (key, 1))) }).to_string();
        let kept =
            [(Field::TopologyZone, json!([{ "type": "GPU", "name": "0" }])), (Field::Annotations, json!({ "a": "b" }))];
        for (part, name, text, reason) in [
            ("status", "TopologyZone", "{", "TopologyZone is not JSON"),
            ("status", "TopologyZone", "", "TopologyZone is not JSON"),
            ("status", "TopologyZone", &"[".repeat(100_000), "recursion limit"),
            ("status", "TopologyZone", &deep, "nested more than 24"),
            ("status", "TopologyZone", r#"[{"type":"T","name":0}]"#, "TopologyZone[0].name is 0, but must be a string"),
            (
                "status",
                "Resources",
                r#"{"capacity":{"cpu":"abc"}}"#,
                r#"Resources.capacity["cpu"] is "abc", but must be a quantity"#,
            ),
            ("status", "Resources", &many, "has more than 1024 entries"),
            ("status", "Conditions", &json!([{ "type": "x".repeat(513) }]).to_string(), "type is longer than 512"),
            ("status", "NodeMetricStatus", "{}", "NodeMetricStatus.updateTime is missing"),
            ("spec", "Taints", r#"[{"key":"k","effect":"NoSchedule"}]"#, "Taints[0].qosLevel is missing"),
            ("metadata", "Labels", r#"{"a":"b c"}"#, "must be a label value"),
            ("metadata", "Annotations", r#"{"a b":"c"}"#, r#"has the key "a b""#),
            ("metadata", "Annotations", r#"{"report.plimsoll.dev/sources":""}"#, "Plimsoll's own"),
            ("metadata", "Annotations", &large, "larger than 32 KiB"),
            ("metadata", "Finalizers", "[]", r#""Finalizers" is no field of the metadata"#),
            ("spec", "Resources", "{}", r#""Resources" is no field of the spec"#),
        ] {
            let good = (Field::TopologyPolicy, json!("None"));
            let raw = [RawField { part, name: name.into(), json: text.into() }, RawField::new(good.0, &good.1)];
            let (next, refusals) = contribution(&kept).replaced_by(&raw);
            assert!(refusals.len() == 1 && refusals[0].contains(reason), "{refusals:?}");
            let want: Vec<_> =
                kept.iter().filter(|(field, _)| format!("{field:?}") == name).cloned().chain([good]).collect();
            assert_eq!(next, contribution(&want), "{reason}");
        }
    }
}
