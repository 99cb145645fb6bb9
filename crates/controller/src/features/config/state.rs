//! The configuration objects, as far as decisions need them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use plimsoll_api::config::{ConfigRevisionSpec, RawObject};
use plimsoll_core::config::{
    CountedMap, Entry, Feedback, GroupVersionResource, Listed, ObjectKey, Progress, Registration, RegistrationError,
    Revision, Rollout, Rules, Target, Validity,
};
use serde_json::Value;
use tokio_util::sync::DropGuard;

use super::counts::NodeApplyStatus;
use crate::options::ConfigOptions;
use crate::state::{SharedMap, Store, Versioned};

/// What this feature watches, and what it has concluded.
#[derive(Default)]
pub(super) struct State {
    pub(super) registrations: Store<ObjectKey, (RawObject, Registration)>,
    pub(super) node_configs: Store<String, NodeConfig>,
    /// `None` is one that cannot be decoded.
    pub(super) revisions: Store<String, Option<StoredRevision>>,
    /// By the name of the CRD.
    pub(super) kinds: BTreeMap<String, WatchedKind>,
    /// The entries on their way to a node. They count as held, or a canary could grow past its size.
    pub(super) in_flight: HashMap<String, Vec<Listed>>,
    /// By UID, the status that was last sent and what the API server kept of it: a CRD may prune fields.
    pub(super) written: HashMap<String, (Value, Value)>,
    /// Revisions of a kind that nothing registers, whose target is still there.
    pub(super) spared: BTreeSet<String>,
}

/// A kind whose objects are watched.
pub(super) struct WatchedKind {
    pub(super) kind: GroupVersionResource,
    pub(super) role: Role,
    pub(super) targets: Store<ObjectKey, (RawObject, Target)>,
    pub(super) validities: BTreeMap<ObjectKey, Validity>,
    pub(super) progress: BTreeMap<ObjectKey, Progress>,
    /// `validities` and `progress` are of the targets as they stand.
    pub(super) is_validated: bool,
    /// The last decision, which the next takes away to build on. `validities` and `progress` are copies that stay
    /// meanwhile, since a target with no validity loses its finalizer.
    pub(super) rollout: Option<Rollout>,
    /// The nodes that have changed since the last decision, if there was one.
    pub(super) changed: Option<BTreeSet<String>>,
    pub(super) apply_statuses: CountedMap<NodeApplyStatus>,
    /// The nodes whose entry is to change.
    pub(super) desired: HashMap<String, Option<Entry>>,
    /// Nodes with no status yet. The first that they get must hold every kind, or an agent would drop the others.
    pub(super) new_nodes: BTreeSet<String>,
    pub(super) undecided_since: Option<Instant>,
    _watch: DropGuard,
}

/// Why a kind is watched.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Role {
    Registered(Result<Rules, RegistrationError>),
    /// Each object is for the node of the same name.
    ByName,
    /// No longer registered, and followed only until its targets have lost their finalizers.
    Retired,
}

/// What is kept of a CustomNodeConfig.
#[derive(Clone, Default)]
pub(super) struct NodeConfig {
    pub(super) uid: String,
    pub(super) version: String,
    pub(super) labels: SharedMap,
    pub(super) owners: Vec<OwnerReference>,
    /// `None` if it has no status.
    pub(super) listed: Option<Vec<Listed>>,
    /// By CRD and program.
    pub(super) feedback: Vec<(String, String, Feedback)>,
}

/// What is kept of a ConfigRevision.
pub(super) struct StoredRevision {
    pub(super) kind: GroupVersionResource,
    pub(super) target: ObjectKey,
    pub(super) revision: Revision,
}

pub(super) fn registration(object: RawObject) -> Versioned<ObjectKey, (RawObject, Registration)> {
    let read = Registration::read(object.key(), &object.spec);
    Versioned::new(object, read.key.clone(), |object| (object, read))
}

pub(super) fn target(object: RawObject) -> Versioned<ObjectKey, (RawObject, Target)> {
    let read = object.to_target();
    Versioned::new(object, read.key.clone(), |object| (RawObject { spec: Value::Null, ..object }, read))
}

pub(super) fn node_config(object: RawObject) -> Versioned<String, NodeConfig> {
    let name = object.name_any();
    Versioned::new(object, name, |object| NodeConfig {
        uid: object.uid().unwrap_or_default(),
        version: object.resource_version().unwrap_or_default(),
        listed: (!object.status.is_null()).then(|| Listed::all(&object.status).collect()),
        feedback: Feedback::all(object.annotations()).map(|(crd, by, said)| (crd.into(), by.into(), said)).collect(),
        labels: object.metadata.labels.unwrap_or_default().into(),
        owners: object.metadata.owner_references.unwrap_or_default(),
    })
}

pub(super) fn revision(object: RawObject) -> Versioned<String, Option<StoredRevision>> {
    let name = object.name_any();
    Versioned::new(object, name, |object| {
        let spec: ConfigRevisionSpec = serde_json::from_value(object.spec).ok()?;
        Some(StoredRevision { kind: spec.kind(), target: spec.target(), revision: spec.to_revision() })
    })
}

impl WatchedKind {
    /// Its watch ends when this is dropped.
    pub(super) fn new(kind: GroupVersionResource, role: Role, new_nodes: BTreeSet<String>, watch: DropGuard) -> Self {
        Self {
            kind,
            role,
            targets: Store::default(),
            validities: BTreeMap::new(),
            progress: BTreeMap::new(),
            is_validated: false,
            rollout: None,
            changed: None,
            apply_statuses: CountedMap::default(),
            desired: HashMap::new(),
            new_nodes,
            undecided_since: None,
            _watch: watch,
        }
    }

    pub(super) fn note_change(&mut self, node: &str) {
        if let Some(changed) = &mut self.changed {
            changed.insert(node.to_owned());
        }
    }

    /// Drops the desired entries and apply statuses of all nodes, or of `only` some.
    pub(super) fn forget(&mut self, only: Option<&BTreeSet<String>>) {
        let Some(nodes) = only else {
            self.desired.clear();
            self.apply_statuses = CountedMap::default();
            return;
        };
        for node in nodes {
            self.desired.remove(node);
            self.apply_statuses.remove(node);
        }
    }
}

impl NodeConfig {
    pub(super) fn listed(&self) -> &[Listed] {
        self.listed.as_deref().unwrap_or_default()
    }
}

impl State {
    /// What the roll-out of each kind rests on, by the name of its CRD.
    pub(super) fn roles(&self, options: &ConfigOptions) -> BTreeMap<String, (GroupVersionResource, Role)> {
        let mut roles: BTreeMap<_, _> =
            options.config_kinds_by_name.iter().map(|kind| (kind.crd_name(), (kind.clone(), Role::ByName))).collect();
        let (leaving, live): (Vec<_>, Vec<_>) = self.admitted(options).partition(|(object, _)| object.is_terminating());
        // One that is being deleted serves the targets that it waits for, unless another has taken over.
        for (_, registration) in live.iter().chain(&leaving) {
            let rules = || registration.rules(live.iter().map(|(_, rival)| rival));
            let kind = &registration.kind;
            roles.entry(kind.crd_name()).or_insert_with(|| (kind.clone(), Role::Registered(rules())));
        }
        if let Some(registration @ Registration { kind, .. }) = &options.agent_config_keys {
            roles.entry(kind.crd_name()).or_insert_with(|| (kind.clone(), Role::Registered(registration.rules([]))));
        }
        roles
    }

    /// The registrations that the controller's flags allow.
    pub(super) fn admitted(&self, options: &ConfigOptions) -> impl Iterator<Item = &(RawObject, Registration)> {
        self.registrations.values().filter(|(_, registration)| admit(registration, options).is_ok())
    }

    /// Whether anything, valid or not, still names the kind. Until nothing does, its entries and revisions stay.
    pub(super) fn is_named(&self, crd: &str, options: &ConfigOptions) -> bool {
        let stored = self.registrations.values().map(|(_, registration)| registration);
        let registered = stored.chain(&options.agent_config_keys).map(|registration| &registration.kind);
        !self.registrations.is_current()
            || registered.chain(&options.config_kinds_by_name).any(|kind| kind.crd_name() == crd)
    }
}

pub(super) fn admit(registration: &Registration, options: &ConfigOptions) -> Result<(), RegistrationError> {
    options.allows(&registration.key).then_some(()).ok_or(RegistrationError::NamespaceNotAllowed)?;
    registration.check_kind(&options.config_groups)
}
