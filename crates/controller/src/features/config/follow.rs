//! Feeds the state from watches, one of them for each registered kind, and queues what each change affects.

use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use plimsoll_api::config::{ConfigRevision, CustomNodeConfig, KatalystCustomConfig, RawObject, kind_of};
use plimsoll_core::config::{ObjectKey, Registration, Target};
use plimsoll_kube::Change;
use tokio_util::sync::CancellationToken;

use super::ConfigController;
use super::state::{self, NodeConfig, Role, State, StoredRevision, WatchedKind};
use crate::state::{Versioned, WatchLog};

type TargetChange = Change<Versioned<ObjectKey, (RawObject, Target)>>;
/// Each with the name of its CRD.
type TargetChanges = BoxStream<'static, (String, TargetChange)>;

pub(super) async fn follow(controller: &ConfigController<'_>) {
    let reader = &controller.context.reader;
    let mut registrations = reader.watch_raw(&kind_of::<KatalystCustomConfig>(), state::registration);
    let mut node_configs = reader.watch_raw(&kind_of::<CustomNodeConfig>(), state::node_config);
    let mut revisions = reader.watch_raw(&kind_of::<ConfigRevision>(), state::revision);
    let mut targets = SelectAll::<TargetChanges>::new();
    let mut log = WatchLog::default();
    loop {
        tokio::select! {
            Some(change) = registrations.next() => {
                log.note("katalystcustomconfigs", &change);
                targets.extend(controller.apply_registrations(change));
            }
            Some(change) = node_configs.next() => {
                log.note("customnodeconfigs", &change);
                controller.apply_node_configs(change);
            }
            Some(change) = revisions.next() => {
                log.note("configrevisions", &change);
                controller.apply_revisions(change);
            }
            Some((crd, change)) = targets.next() => {
                log.note(&crd, &change);
                controller.apply_targets(&crd, change);
            }
        }
    }
}

impl ConfigController<'_> {
    /// Returns the watches to add.
    pub(super) fn apply_registrations(
        &self,
        change: Change<Versioned<ObjectKey, (RawObject, Registration)>>,
    ) -> Vec<TargetChanges> {
        let state = &mut *self.state();
        state.registrations.apply(change);
        let watches = follow_registered_kinds(self, state);
        queue_stale_entries(self, state);
        self.queue_every_kind(state);
        self.queue_registrations();
        watches
    }

    pub(super) fn apply_node_configs(&self, change: Change<Versioned<String, NodeConfig>>) {
        let cluster = self.context.state.read();
        let state = &mut *self.state();
        let is_synced = matches!(change, Change::Listed(_) | Change::Resumed);
        for (name, _) in state.node_configs.apply(change) {
            self.node_config_changed(state, &name);
        }
        // Whatever came due while the view was stale has been passed over.
        if is_synced {
            for name in cluster.nodes.keys().chain(state.node_configs.keys()) {
                self.node_configs.add(name);
            }
            self.queue_every_kind(state);
        }
    }

    pub(super) fn apply_revisions(&self, change: Change<Versioned<String, Option<StoredRevision>>>) {
        let state = &mut *self.state();
        state.revisions.apply(change);
        self.queue_every_kind(state);
        self.queue_registrations();
    }

    pub(super) fn apply_targets(&self, crd: &str, change: TargetChange) {
        if let Some(watched) = self.state().kinds.get_mut(crd) {
            for (key, _) in watched.targets.apply(change) {
                if watched.role == Role::ByName {
                    watched.note_change(&key.name);
                }
            }
            watched.is_validated = false;
        }
        self.rollouts.add(crd);
        self.queue_registrations();
    }

    pub(super) fn node_config_changed(&self, state: &mut State, name: &str) {
        if state.node_configs.get(name).is_some_and(|stored| stored.listed.is_none()) {
            for watched in state.kinds.values_mut() {
                watched.new_nodes.insert(name.into());
            }
        }
        self.node_configs.add(name);
        self.queue_node_in_every_kind(state, name);
    }
}

/// Returns the watches to add. One ends when its kind is dropped.
fn follow_registered_kinds(controller: &ConfigController<'_>, state: &mut State) -> Vec<TargetChanges> {
    if !state.registrations.is_current() {
        return Vec::new();
    }
    let mut roles = state.roles(controller.options);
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
    let mut watches = Vec::new();
    for (crd, (kind, role)) in roles {
        let stop = CancellationToken::new();
        let changes =
            controller.context.reader.watch_raw(&kind, state::target).take_until(stop.clone().cancelled_owned());
        let without_status = state.node_configs.iter().filter(|(_, stored)| stored.listed.is_none());
        let new_nodes = without_status.map(|(name, _)| name.clone()).collect();
        state.kinds.insert(crd.clone(), WatchedKind::new(kind, role, new_nodes, stop.drop_guard()));
        watches.push(changes.map(move |change| (crd.clone(), change)).boxed());
    }
    watches
}

fn queue_stale_entries(controller: &ConfigController<'_>, state: &State) {
    let options = controller.options;
    for (name, stored) in state.node_configs.iter() {
        if stored.listed().iter().any(|listed| !state.is_named(&listed.config_type.crd_name(), options)) {
            controller.node_configs.add(name);
        }
    }
}
