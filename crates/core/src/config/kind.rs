//! The names by which a CustomNodeConfig points at a target.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Content;

/// A kind of target.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupVersionResource {
    pub group: String,
    pub version: String,
    pub resource: String,
}

impl GroupVersionResource {
    /// Whether the parts can stand in a URL or a file's name as they are.
    pub fn is_well_formed(&self) -> bool {
        let is_part = |part: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        };
        is_part(&self.resource) && is_part(&self.version) && self.group.split('.').all(is_part)
    }

    /// Two versions of one resource are the same objects.
    pub fn is_same_resource(&self, other: &Self) -> bool {
        (&self.resource, &self.group) == (&other.resource, &other.group)
    }

    /// The name of its CRD, which all its versions share.
    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.resource, self.group)
    }
}

/// `resource.version.group`, as kubectl takes it.
impl fmt::Display for GroupVersionResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.resource, self.version, self.group)
    }
}

impl FromStr for GroupVersionResource {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.splitn(3, '.').map(str::to_owned);
        let [resource, version, group] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let has_version = version.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
        Some(Self { group, version, resource })
            .filter(|kind| has_version && kind.is_well_formed())
            .ok_or("write RESOURCE.VERSION.GROUP, such as agentconfigs.v1alpha1.config.plimsoll.dev")
    }
}

/// An object's name. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Such as `[a/b a/c]`, and no longer than a condition can bear.
    pub fn list<'a>(keys: impl IntoIterator<Item = &'a Self>) -> String {
        let mut keys = keys.into_iter();
        let shown: Vec<_> = keys.by_ref().take(20).map(ToString::to_string).collect();
        format!("[{}{}]", shown.join(" "), if keys.next().is_some() { " …" } else { "" })
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.namespace, if self.namespace.is_empty() { "" } else { "/" }, self.name)
    }
}

/// What a node is to run for one kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub target: ObjectKey,
    pub hash: String,
}

impl Entry {
    /// The name of the ConfigRevision that holds this content. A digest keeps targets apart whose names are cut.
    pub fn revision_name(&self, kind: &GroupVersionResource) -> String {
        let ObjectKey { namespace, name } = &self.target;
        let digest = Content::hash_of(&json!([kind.crd_name(), namespace, name]));
        let plain = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "-").to_ascii_lowercase();
        format!("{}-{:.100}-{digest}-{:.64}", kind.resource, plain(name), plain(&self.hash))
    }
}

/// An item of `status.katalystCustomConfigList`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listed {
    pub config_type: GroupVersionResource,
    pub config_namespace: String,
    pub config_name: String,
    pub hash: String,
}

impl Listed {
    pub fn new(kind: &GroupVersionResource, entry: &Entry) -> Self {
        Self {
            config_type: kind.clone(),
            config_namespace: entry.target.namespace.clone(),
            config_name: entry.target.name.clone(),
            hash: entry.hash.clone(),
        }
    }

    /// The items in a CustomNodeConfig's `status`.
    pub fn all(status: &Value) -> impl Iterator<Item = Self> {
        status["katalystCustomConfigList"].as_array().into_iter().flatten().flat_map(Self::deserialize)
    }

    pub fn entry(&self) -> Entry {
        Entry { target: ObjectKey::new(&self.config_namespace, &self.config_name), hash: self.hash.clone() }
    }

    /// Katalyst sorts the list by this text.
    pub fn order(&self) -> String {
        let GroupVersionResource { group, version, resource } = &self.config_type;
        format!("{group}/{version}, Resource={resource}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_read_only_if_it_is_safe_in_a_path() {
        let kind: GroupVersionResource = "widgets.v1beta2.example.com".parse().unwrap();
        assert_eq!([&kind.resource, &kind.version, &kind.group], ["widgets", "v1beta2", "example.com"]);
        for text in ["", "widgets", "widgets.example.com", "a.v1.", "a/b.v1.c", "a.v1.c/../d", "a.v1...", "A.v1.c"] {
            assert!(text.parse::<GroupVersionResource>().is_err(), "{text}");
        }
    }
}
