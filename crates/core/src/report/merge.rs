//! What all sources say together.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::decode::shown;
use super::shape::{Member, Shape, identity};
use super::{Contribution, Field};

/// The prefix of the agent's own sources, which no plugin may use.
pub const BUILT_IN: &str = "plimsoll/";
/// etcd takes objects up to 1.5 MiB, and the API server adds its record of who wrote what.
const MAX_TOTAL_BYTES: usize = 1 << 20;
/// With the record of sources, this stays within the API server's 256 KiB of annotations.
const MAX_METADATA_BYTES: usize = 128 << 10;

/// The sources of each field: by entry for a shared field, and otherwise under the empty name.
pub(super) type Claims = BTreeMap<Field, BTreeMap<String, BTreeSet<String>>>;

/// What all sources say together, and which of them gave each entry.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Merged {
    pub(super) values: BTreeMap<Field, Value>,
    pub(super) claims: Claims,
    /// By source, what of its report was overruled or left out.
    pub problems: BTreeMap<String, Vec<String>>,
}

/// Where sources disagree, a built-in one wins, and among plugins the first by name. Nothing is ever summed.
pub fn merge<'a>(sources: impl IntoIterator<Item = (&'a str, &'a Contribution)>) -> Merged {
    let mut merged = Merged::default();
    let mut sources = within_limits(sources.into_iter().collect(), &mut merged.problems);
    sources.sort_by_key(|&(name, _)| (!name.starts_with(BUILT_IN), name));
    for (rank, &(name, contribution)) in sources.iter().enumerate() {
        for (&field, value) in &contribution.values {
            let (together, conflict) = join(field, merged.values.remove(&field).unwrap_or_default(), value);
            merged.values.insert(field, together);
            let overrules = |(rival, earlier): &(&str, &Contribution)| {
                Some(format!("{} is overruled by {rival}", join(field, earlier.values.get(&field)?.clone(), value).1?))
            };
            if let Some(problem) = conflict.and_then(|_| sources[..rank].iter().find_map(overrules)) {
                merged.problems.entry(name.to_owned()).or_default().push(problem);
            }
            for entry in entry_names(field, value) {
                merged.claims.entry(field).or_default().entry(entry).or_default().insert(name.to_owned());
            }
        }
    }
    merged
}

/// Two values of a field together, and the first place at which they disagree.
fn join(field: Field, winner: Value, loser: &Value) -> (Value, Option<String>) {
    let mut conflicts = Vec::new();
    let together = fold(field.shape(), vec![winner, loser.clone()], &format!("{field:?}"), &mut conflicts);
    (together, conflicts.into_iter().next())
}

/// Leaves out the largest reports until the object can be stored.
fn within_limits<'a>(
    sources: Vec<(&'a str, &'a Contribution)>,
    problems: &mut BTreeMap<String, Vec<String>>,
) -> Vec<(&'a str, &'a Contribution)> {
    let mut sized: Vec<_> =
        sources.into_iter().map(|(name, contribution)| (size(name, contribution), name, contribution)).collect();
    sized.sort_by_key(|&(size, name, _)| (!name.starts_with(BUILT_IN), size, name));
    let mut total = 0;
    let mut metadata = 0;
    sized.retain(|&((bytes, metadata_bytes), name, _)| {
        let fits = total + bytes <= MAX_TOTAL_BYTES && metadata + metadata_bytes <= MAX_METADATA_BYTES;
        if fits {
            total += bytes;
            metadata += metadata_bytes;
        } else {
            problems
                .entry(name.to_owned())
                .or_default()
                .push("it is left out, since with it the object would be too large to store".into());
        }
        fits
    });
    sized.into_iter().map(|(_, name, contribution)| (name, contribution)).collect()
}

/// The bytes in all, and those that end up in annotations and labels.
fn size(name: &str, contribution: &Contribution) -> (usize, usize) {
    contribution.values.iter().fold((0, 0), |(total, metadata), (&field, value)| {
        let bytes = stored_len(value);
        let record: usize =
            entry_names(field, value).iter().map(|entry| stored_len(&entry.as_str().into()) + name.len() + 8).sum();
        (total + bytes, metadata + record + if field.path().0 == "metadata" { bytes } else { 0 })
    })
}

/// The API server writes these characters as six bytes each.
fn stored_len(value: &Value) -> usize {
    let text = value.to_string();
    text.len() + 5 * text.matches(['<', '>', '&', '\u{2028}', '\u{2029}']).count()
}

/// The names under which a value is claimed.
pub(super) fn entry_names(field: Field, value: &Value) -> Vec<String> {
    match (field.shape(), value) {
        _ if !field.is_shared() => vec![String::new()],
        (Shape::List(members), Value::Array(items)) => items.iter().map(|item| item_name(members, item)).collect(),
        _ => value.as_object().into_iter().flatten().map(|(key, _)| key.clone()).collect(),
    }
}

pub(super) fn item_name(members: &[Member], item: &Value) -> String {
    identity(members, item).into_iter().flatten().collect::<Vec<_>>().join(":")
}

/// Joins decoded values of one shape. The earlier wins, and the path of each disagreement goes to `conflicts`.
pub(super) fn fold(shape: &Shape, mut values: Vec<Value>, path: &str, conflicts: &mut Vec<String>) -> Value {
    values.retain(|value| !value.is_null());
    if values.len() < 2 {
        return values.pop().unwrap_or_default();
    }
    match shape {
        Shape::Map(inner) | Shape::Metadata(inner) => fold_objects(values, |_| inner, path, conflicts),
        Shape::Struct(members) => fold_structs(members, values, path, conflicts),
        Shape::List(members) => {
            let items =
                values.into_iter().flat_map(|mut list| list.as_array_mut().map(std::mem::take).unwrap_or_default());
            fold_items(members, items.collect(), path, conflicts)
        }
        _ => {
            conflicts.extend(values.iter().any(|value| *value != values[0]).then(|| path.to_owned()));
            values.swap_remove(0)
        }
    }
}

/// One item for each identity, in bytewise order.
pub(super) fn fold_items(members: &[Member], items: Vec<Value>, path: &str, conflicts: &mut Vec<String>) -> Value {
    let mut groups = BTreeMap::<_, Vec<Value>>::new();
    for item in items {
        groups.entry(identity(members, &item)).or_default().push(item);
    }
    let fold_group = |group: Vec<Value>| {
        let path = format!("{path}[{:?}]", shown(&item_name(members, &group[0])));
        fold_structs(members, group, &path, conflicts)
    };
    groups.into_values().map(fold_group).collect()
}

fn fold_structs(members: &[Member], values: Vec<Value>, path: &str, conflicts: &mut Vec<String>) -> Value {
    let shape_of = |key: &str| members.iter().find(|member| member.0 == key).map_or(&Shape::Text, |member| member.2);
    fold_objects(values, shape_of, path, conflicts)
}

fn fold_objects(
    values: Vec<Value>,
    shape_of: impl Fn(&str) -> &'static Shape,
    path: &str,
    conflicts: &mut Vec<String>,
) -> Value {
    let mut by_key = BTreeMap::<String, Vec<Value>>::new();
    for (key, value) in
        values.into_iter().flat_map(|mut object| object.as_object_mut().map(std::mem::take).unwrap_or_default())
    {
        by_key.entry(key).or_default().push(value);
    }
    let fold_key = |(key, values): (String, _)| {
        let folded = fold(shape_of(&key), values, &format!("{path}.{}", shown(&key).escape_debug()), conflicts);
        (key, folded)
    };
    Value::Object(by_key.into_iter().map(fold_key).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::super::contribution::contribution;
    use super::*;

    #[test]
    fn one_precedence_holds_everywhere_and_the_loser_is_told() {
        let source = |value: &str| {
            let zones = json!([
                {
                    "type": "Socket", "name": "0",
                    "children": [{
                        "type": "Numa", "name": "0", "resources": { "capacity": { "x": value, value: "1" } },
                    }],
                },
            ]);
            let properties = json!([{ "propertyName": "cpu", "propertyQuantity": value }]);
            contribution(&[
                (Field::Annotations, json!({ "k": value })),
                (Field::TopologyZone, zones),
                (Field::NodeResourceProperties, properties),
            ])
        };
        let one = source("1");
        let two = source("2");
        let three = source("3");
        assert_eq!(merge([("b", &one), ("a", &two)]).values[&Field::Annotations], json!({ "k": "2" }));
        let merged = merge([("b", &one), ("a", &two), ("plimsoll/kubelet", &three)]);
        assert_eq!(
            merged.values[&Field::NodeResourceProperties],
            json!([{ "propertyName": "cpu", "propertyQuantity": "3" }])
        );
        assert_eq!(
            merged.values[&Field::TopologyZone][0]["children"][0]["resources"]["capacity"],
            json!({ "x": "3", "1": "1", "2": "1", "3": "1" })
        );
        assert!(merged.problems.keys().eq(["a", "b"]));
        assert_eq!(merged.problems["a"][0], "Annotations.k is overruled by plimsoll/kubelet");
    }

    #[test]
    fn the_largest_report_goes_when_all_together_could_not_be_stored() {
        let of_size = |kib: usize| contribution(&[(Field::TopologyPolicy, json!("x".repeat(kib << 10)))]);
        let large = of_size(500);
        let medium = of_size(300);
        let merged = merge([("a", &large), ("b", &medium), ("c", &medium)]);
        assert!(merged.problems.keys().eq(["a"]) && merged.claims[&Field::TopologyPolicy][""].iter().eq(["b", "c"]));
        let escaped = contribution(&[(Field::TopologyPolicy, json!("<".repeat(200 << 10)))]);
        assert!(merge([("a", &escaped)]).problems.contains_key("a"));
    }

    fn any_report() -> impl Strategy<Value = Contribution> {
        let amounts = || prop::collection::btree_map("[ab]", 0..3u8, 0..3);
        let zone = |children| {
            (("[ST]", "[01]"), amounts(), children).prop_map(|((kind, name), amounts, children): (_, _, Vec<Value>)| {
            json!({ "type": kind, "name": name, "resources": { "capacity": amounts }, "children": children })
        })
        };
        let zones =
            prop::collection::vec(zone(prop::collection::vec(zone(Just(Vec::new()).boxed()), 0..3).boxed()), 0..3);
        (zones, prop::collection::btree_map("[abc]", "[xy]", 0..3), amounts()).prop_map(|(zones, labels, amounts)| {
            contribution(&[
                (Field::TopologyZone, json!(zones)),
                (Field::Labels, json!(labels)),
                (Field::Resources, json!({ "capacity": amounts })),
            ])
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, ..crate::seeded() })]

        #[test]
        fn the_order_of_arrival_does_not_matter(reports in prop::collection::vec(any_report(), 1..5), seed: u64) {
            let mut sources: Vec<_> = ["a", "b", "plimsoll/c", "d"].into_iter().zip(&reports).collect();
            let merged = merge(sources.clone());
            fastrand::Rng::with_seed(seed).shuffle(&mut sources);
            prop_assert_eq!(merge(sources), merged);
        }

        #[test]
        fn the_result_is_in_normal_form_and_loses_no_entry(a in any_report(), b in any_report()) {
            let merged = merge([("a", &a), ("b", &b)]);
            let together = contribution(&Vec::from_iter(merged.values.clone()));
            prop_assert_eq!(&together.validated(), &together);
            prop_assert_eq!(&merge([("a", &together), ("b", &b), ("c", &a)]).values, &merged.values);
            prop_assert!(merge([("a", &together), ("b", &a)]).problems.is_empty(), "the winner's values all stand");
            for key in b.values.get(&Field::Labels).into_iter().flat_map(|labels| entry_names(Field::Labels, labels)) {
                prop_assert!(merged.claims[&Field::Labels][&key].contains("b"));
            }
        }
    }
}
