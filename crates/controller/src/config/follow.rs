//! Feeds the state from watches, one of them for each registered kind, and queues what each change affects.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use kube::Api;
use kube::runtime::watcher::Config;
use plimsoll_api::config::{ConfigRevision, CustomNodeConfig, KatalystCustomConfig, RawObject, kind_of};
use plimsoll_core::config::{CountedMap, GroupVersionResource, ObjectKey, Target};
use plimsoll_kube::{Change, ThrottledWarning, watch};
use tokio_util::sync::CancellationToken;

use super::ConfigController;
use super::state::{self, Role, State, WatchedKind};
use super::store::{Store, Versioned};

type TargetChanges = BoxStream<'static, (String, Change<Versioned<ObjectKey, (RawObject, Target)>>)>;

pub(super) async fn follow(controller: &ConfigController<'_>) {
    let client = &controller.context.client;
    let all = Config::default;
    let untyped = |kind| RawObject::api(client.clone(), &kind, "");
    let mut registrations =
        watch(untyped(kind_of::<KatalystCustomConfig>()), all(), "katalystcustomconfigs", state::registration);
    let mut node_configs =
        watch(untyped(kind_of::<CustomNodeConfig>()), all(), "customnodeconfigs", state::node_config);
    let mut revisions = watch(Api::<ConfigRevision>::all(client.clone()), all(), "configrevisions", state::revision);
    let mut targets = SelectAll::<TargetChanges>::new();
    let mut warnings = WatchWarnings::default();
    loop {
        tokio::select! {
            Some(change) = registrations.next() => {
                let state = &mut *controller.state();
                warnings.note("katalystcustomconfigs", &change);
                state.registrations.apply(change);
                targets.extend(follow_registered_kinds(controller, state));
                queue_stale_entries(controller, state);
                controller.queue_every_kind(state);
                controller.queue_registrations();
            }
            Some(change) = node_configs.next() => {
                let state = &mut *controller.state();
                let is_list = matches!(change, Change::Listed(_));
                warnings.note("customnodeconfigs", &change);
                for name in state.node_configs.apply(change) {
                    controller.node_config_changed(state, &name);
                }
                if is_list {
                    controller.context.cache().nodes.keys().for_each(|name| controller.context.node_config_queue.add(name));
                    controller.queue_every_kind(state);
                }
            }
            Some(change) = revisions.next() => {
                let state = &mut *controller.state();
                warnings.note("configrevisions", &change);
                state.revisions.apply(change);
                controller.queue_every_kind(state);
                controller.queue_registrations();
            }
            Some((crd, change)) = targets.next() => {
                warnings.note(&crd, &change);
                if let Some(watched) = controller.state().kinds.get_mut(&crd) {
                    let keys = watched.targets.apply(change);
                    if watched.role == Role::ByName {
                        keys.iter().for_each(|key| watched.note_change(&key.name));
                    }
                    watched.is_validated = false;
                }
                controller.rollouts.add(&crd);
                controller.queue_registrations();
            }
        }
    }
}

impl ConfigController<'_> {
    pub(super) fn node_config_changed(&self, state: &mut State, name: &String) {
        if state.node_configs.get(name).is_some_and(|stored| stored.listed.is_none()) {
            for watched in state.kinds.values_mut() {
                watched.newcomers.insert(name.clone());
            }
        }
        self.context.node_config_queue.add(name);
        self.queue_node_in_every_kind(state, name);
    }
}

/// Returns the watches to add. One ends when its kind is dropped.
fn follow_registered_kinds(controller: &ConfigController<'_>, state: &mut State) -> Vec<TargetChanges> {
    if !state.registrations.is_complete() {
        return Vec::new();
    }
    let mut roles = state.roles(&controller.context.options.config);
    for (crd, watched) in &mut state.kinds {
        // Another version of the kind needs a new watch, which replaces this one below.
        let is_same = roles.get(crd).is_some_and(|(kind, _)| *kind == watched.kind);
        let role = is_same.then(|| roles.remove(crd)).flatten().map_or(Role::Retired, |(_, role)| role);
        if watched.role != role {
            watched.role = role;
            watched.is_validated = false;
            watched.changed = None;
            watched.desired.clear();
        }
    }
    let start = |(crd, (kind, role)): (String, (GroupVersionResource, Role))| {
        let stop = CancellationToken::new();
        let api = RawObject::api(controller.context.client.clone(), &kind, "");
        let changes = watch(api, Config::default(), &crd, state::target).take_until(stop.clone().cancelled_owned());
        let newcomers = state.node_configs.iter().filter(|(_, stored)| stored.listed.is_none());
        let watched = WatchedKind {
            kind,
            role,
            targets: Store::default(),
            validities: BTreeMap::new(),
            progress: BTreeMap::new(),
            is_validated: false,
            rollout: None,
            changed: None,
            apply_statuses: CountedMap::default(),
            desired: Default::default(),
            newcomers: newcomers.map(|(name, _)| name.clone()).collect(),
            undecided_since: None,
            _watch: stop.drop_guard(),
        };
        state.kinds.insert(crd.clone(), watched);
        changes.map(move |change| (crd.clone(), change)).boxed()
    };
    roles.into_iter().map(start).collect()
}

fn queue_stale_entries(controller: &ConfigController<'_>, state: &State) {
    let options = &controller.context.options.config;
    for (name, stored) in state.node_configs.iter() {
        if stored.listed().iter().any(|listed| !state.is_named(&listed.config_type.crd_name(), options)) {
            controller.context.node_config_queue.add(name);
        }
    }
}

#[derive(Default)]
struct WatchWarnings(BTreeMap<String, ThrottledWarning>);

impl WatchWarnings {
    /// A missing kind is no fault: the feature may be unused, and a registration's status says it of a target.
    fn note<T>(&mut self, resource: &str, change: &Change<T>) {
        match change {
            Change::Lost(error) if !error.is_kind_missing() => self.0.entry(resource.into()).or_default().warn(error),
            Change::Listed(_) => {
                self.0.remove(resource).unwrap_or_default().resolve(format_args!("watching {resource} again"));
            }
            _ => {}
        }
    }
}
