//! The annotations of an overcommitted Node. This is a stored format.
//!
//! Plimsoll's own annotations are the truth. Katalyst's repeat it for Katalyst's scheduler plugin, and are read
//! only to take a node over, since a Katalyst that is still running overwrites them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use plimsoll_core::overcommit::{
    Decision, EnforcedAmounts, KatalystAnnotations, NodeAnnotations, PersistedState, Ratio, Size, StatusField,
};
use plimsoll_core::{PerResource, Resource};
use serde::{Deserialize, Serialize};

use super::{katalyst, keys};

pub type Annotations = BTreeMap<String, String>;

const VERSION: u32 = 1;

/// The fields of the enforced amounts, in the order on which the admission policy relies: CEL can split a string, but it
/// cannot read JSON.
pub const AMOUNT_FIELDS: [&str; 7] =
    ["allocatable", "capacity", "physicalAllocatable", "physicalCapacity", "basis", "ratio", "pinned"];

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

static OUR_KEYS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut all = vec![keys::RECORD.to_owned(), keys::OVERFULL.to_owned()];
    for resource in Resource::ALL.map(Resource::name) {
        all.extend([keys::amounts(resource), katalyst::ratio(resource), katalyst::realtime_ratio(resource)]);
        for field in StatusField::ALL.map(StatusField::name) {
            all.extend([katalyst::original(field, resource), katalyst::overcommit(field, resource)]);
        }
    }
    all
});

/// Whether Plimsoll writes the annotation of this key.
pub fn is_ours(key: &str) -> bool {
    OUR_KEYS.iter().any(|ours| ours == key)
}

/// The format of a node's annotations, if a later release wrote them.
pub fn newer_version(annotations: &Annotations) -> Option<u32> {
    let record: Versioned<()> = serde_json::from_str(annotations.get(keys::RECORD)?).ok()?;
    (record.version > VERSION).then_some(record.version)
}

/// `None` unless the amounts of both resources can be read.
pub fn read(annotations: &Annotations) -> Option<NodeAnnotations> {
    let record =
        annotations.get(keys::RECORD).and_then(|text| serde_json::from_str::<Versioned<PersistedState>>(text).ok());
    let overfull = annotations.get(keys::OVERFULL).map_or("", String::as_str);
    Some(NodeAnnotations {
        enforced: PerResource::try_from_fn(|resource| read_amounts(annotations, resource))?,
        overfull: PerResource::from_fn(|resource| overfull.split(',').any(|name| name == resource.name())),
        record: record.map(|record| record.content),
    })
}

pub fn read_amounts(annotations: &Annotations, resource: Resource) -> Option<EnforcedAmounts> {
    let mut pairs = annotations.get(&keys::amounts(resource.name()))?.split(',');
    let mut values = AMOUNT_FIELDS.into_iter().map(|name| pairs.next()?.strip_prefix(name)?.strip_prefix('='));
    let mut next = || values.next().flatten();
    Some(EnforcedAmounts {
        advertised: Size { allocatable: next()?.parse().ok()?, capacity: next()?.parse().ok()? },
        physical: Size { allocatable: next()?.parse().ok()?, capacity: next()?.parse().ok()? },
        basis: next()?.parse().ok()?,
        ratio: next()?.parse().ok()?,
        pinned: next()?.parse().ok()?,
    })
}

pub fn read_katalyst(annotations: &Annotations, resource: Resource) -> KatalystAnnotations {
    let size = |key: fn(&str, &str) -> String| {
        let amount = |field: StatusField| annotations.get(&key(field.name(), resource.name()))?.parse().ok();
        Size::from_fn(|field| amount(field).unwrap_or_default())
    };
    let ratio = |key: fn(&str) -> String| annotations.get(&key(resource.name()));
    KatalystAnnotations {
        original: size(katalyst::original),
        overcommit: size(katalyst::overcommit),
        set_ratio: ratio(katalyst::ratio).and_then(|text| text.parse().ok()),
        realtime_ratio: ratio(katalyst::realtime_ratio).map(|text| text.parse().unwrap_or(Ratio::ONE)),
    }
}

/// The annotations that follow from the enforced amounts alone, which the admission step keeps current too.
pub fn write_amounts(resource: Resource, enforced: &EnforcedAmounts) -> Annotations {
    let EnforcedAmounts { advertised, physical, basis, ratio, pinned } = enforced;
    let values: [&dyn std::fmt::Display; 7] = [
        &advertised.allocatable,
        &advertised.capacity,
        &physical.allocatable,
        &physical.capacity,
        basis,
        ratio,
        pinned,
    ];
    let pairs: Vec<_> = AMOUNT_FIELDS.iter().zip(values).map(|(name, value)| format!("{name}={value}")).collect();
    let mut annotations = Annotations::from([(keys::amounts(resource.name()), pairs.join(","))]);
    for field in StatusField::ALL {
        annotations.insert(katalyst::original(field.name(), resource.name()), physical[field].to_string());
        annotations.insert(katalyst::overcommit(field.name(), resource.name()), advertised[field].to_string());
    }
    annotations
}

/// All that a Node should have after this decision.
pub fn write(decision: &Decision) -> Annotations {
    let mut annotations = Annotations::new();
    let Some(ours) = &decision.annotations else { return annotations };
    for resource in Resource::ALL {
        let name = resource.name();
        let why = &decision.why[resource];
        annotations.extend(write_amounts(resource, &ours.enforced[resource]));
        annotations.insert(katalyst::ratio(name), why.ceiling.to_string());
        annotations.extend(why.realtime_ratio().map(|ratio| (katalyst::realtime_ratio(name), ratio.to_string())));
    }
    let overfull: Vec<_> =
        Resource::ALL.into_iter().filter(|&resource| ours.overfull[resource]).map(Resource::name).collect();
    if !overfull.is_empty() {
        annotations.insert(keys::OVERFULL.into(), overfull.join(","));
    }
    let record = serde_json::json!(Versioned { version: VERSION, content: &ours.record });
    annotations.insert(keys::RECORD.into(), record.to_string());
    annotations
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the first release wrote them. Every later one must read these whole.
    fn version_1() -> Annotations {
        serde_json::from_str(include_str!("annotations-v1.json")).unwrap()
    }

    #[test]
    fn annotations_of_the_first_format_are_read_whole() {
        let stored = version_1();
        let ours = read(&stored).unwrap();
        assert_eq!(ours.overfull, PerResource { cpu: true, memory: false });
        for resource in Resource::ALL {
            assert!(write_amounts(resource, &ours.enforced[resource]).iter().all(|(key, value)| stored[key] == *value));
        }
        let written = serde_json::json!(Versioned { version: 1, content: ours.record });
        assert_eq!(written, serde_json::from_str::<serde_json::Value>(&stored[keys::RECORD]).unwrap());
        assert_eq!(newer_version(&stored), None);
    }

    #[test]
    fn annotations_of_a_later_format_are_recognised() {
        let stored = Annotations::from([(keys::RECORD.into(), r#"{"version":2,"grant":[]}"#.into())]);
        assert_eq!(newer_version(&stored), Some(2));
    }

    #[test]
    fn damaged_amounts_count_as_absent() {
        for text in [
            "",
            "allocatable=60",
            "60,64,30,32,32,2,0",
            &version_1()[&keys::amounts("cpu")].replace("ratio=", "ratio=x"),
        ] {
            let mut stored = version_1();
            stored.insert(keys::amounts("cpu"), text.into());
            assert_eq!(read(&stored), None, "{text}");
        }
    }
}
