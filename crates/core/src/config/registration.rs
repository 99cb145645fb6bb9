//! Whether a KatalystCustomConfig may register its kind.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{GroupVersionResource, ObjectKey};

/// The objects by which configuration is delivered cannot be targets themselves.
const MACHINERY: [&str; 3] = [
    "katalystcustomconfigs.config.katalyst.kubewharf.io",
    "customnodeconfigs.config.katalyst.kubewharf.io",
    "configrevisions.config.plimsoll.dev",
];

/// A KatalystCustomConfig, which makes the objects of one kind into targets.
#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub key: ObjectKey,
    pub kind: GroupVersionResource,
    allowed_keys: Vec<(i64, BTreeSet<String>)>,
}

/// What a registration allows its targets.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub(super) registration: ObjectKey,
    /// The label keys that a selector may use, by priority.
    pub(super) allowed_keys: BTreeMap<i64, BTreeSet<String>>,
}

/// Why a registration is not valid.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RegistrationError {
    #[error("residue configs: {}", ObjectKey::list(.0))]
    Terminating(Vec<ObjectKey>),
    #[error("the controller does not take configuration from this namespace; see its --config-namespaces")]
    NamespaceNotAllowed,
    #[error("{} cannot be a target; the controller's --config-groups lists the groups that can", .0.crd_name())]
    KindNotAllowed(GroupVersionResource),
    #[error("the cluster does not serve {0}; install its CRD, or correct spec.targetType")]
    KindMissing(GroupVersionResource),
    #[error("the controller may not watch {}; grant it the rules in docs/security.md", .0.crd_name())]
    KindForbidden(GroupVersionResource),
    #[error("the same kind is registered by {}; nothing rolls out until only one is left", ObjectKey::list(.0))]
    Overlap(Vec<ObjectKey>),
    #[error("duplicated priority: [{0}]")]
    DuplicatePriority(i64),
}

impl RegistrationError {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Terminating(_) => "Terminating",
            Self::NamespaceNotAllowed => "NamespaceNotAllowed",
            Self::KindNotAllowed(_) => "TargetTypeNotAllowed",
            Self::KindMissing(_) => "TargetTypeNotExist",
            Self::KindForbidden(_) => "TargetTypeForbidden",
            Self::Overlap(_) => "TargetTypeOverlap",
            Self::DuplicatePriority(_) => "PrioritySelectorKeyInvalid",
        }
    }
}

impl Registration {
    pub fn read(key: ObjectKey, spec: &Value) -> Self {
        let allowed_keys = spec["nodeLabelSelectorAllowedKeyList"].as_array().into_iter().flatten().map(|item| {
            let keys = serde_json::from_value(item["keyList"].clone()).unwrap_or_default();
            (item["priority"].as_i64().unwrap_or_default(), keys)
        });
        let kind = serde_json::from_value(spec["targetType"].clone()).unwrap_or_default();
        Self { key, kind, allowed_keys: allowed_keys.collect() }
    }

    /// What speaks against even looking at the kind's objects.
    pub fn check_kind(&self, groups: &[String]) -> Result<(), RegistrationError> {
        if !groups.contains(&self.kind.group) || MACHINERY.contains(&self.kind.crd_name().as_str()) {
            return Err(RegistrationError::KindNotAllowed(self.kind.clone()));
        }
        self.kind.is_well_formed().then_some(()).ok_or_else(|| RegistrationError::KindMissing(self.kind.clone()))
    }

    pub fn rules<'a>(&self, all: impl IntoIterator<Item = &'a Self>) -> Result<Rules, RegistrationError> {
        let is_rival = |other: &&Self| other.key != self.key && other.kind.is_same_resource(&self.kind);
        let rivals: Vec<_> = all.into_iter().filter(is_rival).map(|rival| rival.key.clone()).collect();
        if !rivals.is_empty() {
            return Err(RegistrationError::Overlap(rivals));
        }
        let mut allowed_keys = BTreeMap::new();
        for (priority, keys) in &self.allowed_keys {
            if allowed_keys.insert(*priority, keys.clone()).is_some() {
                return Err(RegistrationError::DuplicatePriority(*priority));
            }
        }
        Ok(Rules { registration: self.key.clone(), allowed_keys })
    }
}

#[cfg(test)]
impl Rules {
    /// Allows the keys `a` and `b` at the priorities 0 and 1.
    pub(super) fn example() -> Self {
        let keys = BTreeSet::from(["a".to_owned(), "b".to_owned()]);
        Self { registration: ObjectKey::new("ns", "kcc"), allowed_keys: [(0, keys.clone()), (1, keys)].into() }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn registration(name: &str, [resource, version, group]: [&str; 3], priorities: &[i64]) -> Registration {
        let keys: Vec<_> =
            priorities.iter().map(|priority| json!({ "priority": priority, "keyList": ["a"] })).collect();
        let kind = json!({ "group": group, "version": version, "resource": resource });
        Registration::read(
            ObjectKey::new("ns", name),
            &json!({ "targetType": kind, "nodeLabelSelectorAllowedKeyList": keys }),
        )
    }

    #[test]
    fn a_registration_needs_an_allowed_kind_to_itself() {
        let groups = ["config.plimsoll.dev".to_owned()];
        let other = registration("other", ["taken", "v1", &groups[0]], &[]);
        for (kind, priorities, want) in [
            (["free", "v1", &groups[0]], &[0, 1][..], Ok(())),
            (["secrets", "v1", ""], &[], Err("TargetTypeNotAllowed")),
            (["configrevisions", "v1alpha1", &groups[0]], &[], Err("TargetTypeNotAllowed")),
            (["../../../api/v1/secrets", "v1", &groups[0]], &[], Err("TargetTypeNotExist")),
            (["taken", "v1", &groups[0]], &[], Err("TargetTypeOverlap")),
            (["taken", "v2", &groups[0]], &[], Err("TargetTypeOverlap")),
            (["free", "v1", &groups[0]], &[1, 0, 1], Err("PrioritySelectorKeyInvalid")),
        ] {
            let this = registration("this", kind, priorities);
            let got = this.check_kind(&groups).and_then(|()| this.rules([&this, &other]));
            assert_eq!(got.map(drop).map_err(|error| error.reason()), want, "{kind:?}");
        }
    }
}
