//! From the merged report and the stored object to the difference between them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::labels::copied_keys;
use super::merge::{Claims, entry_names, item_name};
use super::shape::Shape;
use super::{Field, Merged, NODE_LABELS};

/// Which source gave each field, and thereby what the agent may remove. It is kept on the object, so that it outlives
/// the agent and its disk.
pub const SOURCES: &str = "report.plimsoll.dev/sources";
const VERSION: u32 = 1;

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct Ownership {
    version: u32,
    fields: Claims,
}

/// JSON merge patches for the three parts of the object. `None` means that a part is as it should be.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReportPatch {
    pub metadata: Option<Value>,
    pub spec: Option<Value>,
    pub status: Option<Value>,
}

/// The metadata has to be written first: it claims an entry before that is written, and until it is gone.
pub fn plan(stored: &Value, merged: &Merged) -> ReportPatch {
    let annotations = &stored["metadata"]["annotations"];
    let earlier: Ownership =
        annotations[SOURCES].as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let mut wanted = json!({ "metadata": {}, "spec": {}, "status": {} });
    let mut before = wanted.clone();
    let mut claims = Claims::new();
    for field in Field::ALL {
        let (part, key) = field.path();
        let present = Some(&stored[part][key]).filter(|value| !(field == Field::TopologyPolicy && **value == "none"));
        let present = present.unwrap_or(&Value::Null);
        let mut reported = merged.values.get(&field).cloned().unwrap_or_default();
        let [mut now, mut then] =
            [&merged.claims, &earlier.fields].map(|claims| claims.get(&field).cloned().unwrap_or_default());
        // A label of the Node's is the controller's to write, or the two would undo each other for ever.
        for label in copied_keys(annotations[NODE_LABELS].as_str()).filter(|_| field == Field::Labels) {
            reported.as_object_mut().and_then(|labels| labels.remove(label));
            now.remove(label);
            then.remove(label);
        }
        let is_ours = |entry: &str| [&now, &then].iter().any(|claims| claims_entry(field, claims, entry));
        wanted[part][key] = replaced(field, present, reported, is_ours);
        before[part][key] = present.clone();

        let remaining = if part == "metadata" || present.is_null() { Vec::new() } else { entry_names(field, present) };
        then.retain(|claim, _| remaining.iter().any(|entry| is_same_entry(field, claim, entry)));
        then.extend(now);
        claims.extend((!then.is_empty()).then_some((field, then)));
    }
    let record = (!claims.is_empty()).then(|| json!(Ownership { version: VERSION, fields: claims }).to_string());
    wanted["metadata"]["annotations"][SOURCES] = json!(record);
    let [metadata, spec, status] = ["metadata", "spec", "status"].map(|part| difference(&before[part], &wanted[part]));
    ReportPatch { metadata, spec, status }
}

fn claims_entry<T>(field: Field, claims: &BTreeMap<String, T>, entry: &str) -> bool {
    claims.contains_key(entry)
        || (field == Field::Taints && claims.keys().any(|claim| is_same_entry(field, claim, entry)))
}

/// Katalyst's older CRD prunes the level from the middle of a taint's `key:level:effect`.
fn is_same_entry(field: Field, claim: &str, entry: &str) -> bool {
    let without_level = || Some(format!("{}:{}", claim.split_once(':')?.0, claim.rsplit_once(':')?.1));
    claim == entry || (field == Field::Taints && without_level().is_some_and(|pruned| pruned == entry))
}

/// The `present` value, with what is ours replaced by what is `reported`.
fn replaced(field: Field, present: &Value, reported: Value, is_ours: impl Fn(&str) -> bool) -> Value {
    match field.shape() {
        _ if !field.is_shared() => {
            if is_ours("") {
                reported
            } else {
                present.clone()
            }
        }
        Shape::List(members) => {
            let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
            let mut list = items(present);
            list.retain(|item| !is_ours(&item_name(members, item)));
            list.extend(items(&reported));
            // Others keep their own order in a shared list, and that is no reason to write.
            let is_same = list.len() == items(present).len() && items(present).iter().all(|item| list.contains(item));
            if is_same { present.clone() } else { json!(Some(list).filter(|list| !list.is_empty())) }
        }
        _ => {
            let entries = |map: &Value| map.as_object().cloned().unwrap_or_default().into_iter();
            Value::Object(entries(present).filter(|(key, _)| !is_ours(key)).chain(entries(&reported)).collect())
        }
    }
}

/// The merge patch from `before` to `after`.
fn difference(before: &Value, after: &Value) -> Option<Value> {
    let Some(entries) = after.as_object() else { return (before != after).then(|| after.clone()) };
    let keys = entries.keys().chain(before.as_object().into_iter().flat_map(|before| before.keys()));
    let changes = keys.filter_map(|key| Some((key.clone(), difference(&before[key], &after[key])?)));
    Some(Value::Object(changes.collect())).filter(|patch| *patch != json!({}))
}

#[cfg(test)]
mod tests {
    use super::super::contribution::contribution;
    use super::super::merge;
    use super::*;

    fn apply(target: &mut Value, patch: &Value) {
        let Some(entries) = patch.as_object() else { return target.clone_from(patch) };
        for (key, value) in entries {
            apply(&mut target[key], value);
        }
        target.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    }

    /// Writes as the agent does until nothing differs, and returns the number of rounds.
    fn settle(stored: &mut Value, fields: &[(Field, Value)]) -> usize {
        let merged = merge([("gpu", &contribution(fields))]);
        (0..5)
            .find(|_| {
                let ReportPatch { metadata, spec, status } = plan(stored, &merged);
                let patches = [("metadata", metadata), ("spec", spec), ("status", status)];
                patches
                    .into_iter()
                    .filter_map(|(part, patch)| patch.map(|patch| apply(&mut stored[part], &patch)))
                    .count()
                    == 0
            })
            .unwrap()
    }

    fn everything() -> Vec<(Field, Value)> {
        vec![
            (Field::Annotations, json!({ "ours": "1" })),
            (Field::Labels, json!({ "ours": "1", "zone": "mine" })),
            (Field::Taints, json!([{ "key": "ours", "effect": "NoSchedule", "qosLevel": "shared_cores" }])),
            (Field::Conditions, json!([{ "type": "Ours", "status": "True" }])),
            (Field::Resources, json!({ "capacity": { "gpu": "2" } })),
        ]
    }

    #[test]
    fn what_a_source_gave_goes_with_it_and_nothing_foreign_does() {
        let foreign = json!({
            "metadata": {
                "annotations": { "theirs": "1", NODE_LABELS: "v1:zone" },
                "labels": { "theirs": "1", "zone": "a" },
            },
            "spec": { "taints": [{ "key": "theirs" }], "nodeResourceProperties": [{ "propertyName": "theirs" }] },
            "status": { "conditions": [{ "type": "Theirs" }], "topologyPolicy": "none" },
        });
        let mut stored = foreign.clone();
        assert_eq!(settle(&mut stored, &everything()), 1);
        assert_eq!(stored["metadata"]["labels"], json!({ "theirs": "1", "zone": "a", "ours": "1" }));
        assert_eq!(stored["status"]["conditions"], json!([{ "type": "Theirs" }, { "type": "Ours", "status": "True" }]));
        stored["status"]["conditions"].as_array_mut().unwrap().reverse();
        assert_eq!(settle(&mut stored, &everything()), 0, "a new order is no change");
        assert_eq!(settle(&mut stored, &[]), 2);
        assert_eq!(stored, foreign);
    }

    #[test]
    fn only_the_difference_is_written_and_a_bad_value_is_overwritten() {
        let mut stored = json!({});
        settle(&mut stored, &everything());
        stored["status"]["resources"] = json!({ "capacity": { "gpu": "abc", "junk": [] } });
        let status = Some(json!({ "resources": { "capacity": { "gpu": "2", "junk": null } } }));
        assert_eq!(
            plan(&stored, &merge([("gpu", &contribution(&everything()))])),
            ReportPatch { status, ..ReportPatch::default() }
        );
    }

    #[test]
    fn a_record_of_the_first_format_still_says_what_to_remove() {
        let record = r#"{"fields":{"Labels":{"ours":["gpu"]},"Taints":{"k:reclaimed_cores:E":["gpu"]},"TopologyZone":{"":["gpu"]}},"version":1}"#;
        let mut stored = json!({
            "metadata": { "annotations": { SOURCES: record }, "labels": { "ours": "1" } },
            "spec": { "taints": [{ "key": "k", "effect": "E" }] },
            "status": { "topologyZone": [{}] },
        });
        settle(&mut stored, &[]);
        assert_eq!(stored, json!({ "metadata": { "annotations": {}, "labels": {} }, "spec": {}, "status": {} }));
    }
}
