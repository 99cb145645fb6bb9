//! Feeds the state from watches, one of them for each registered kind, and queues what each change affects.

use std::collections::BTreeMap;

use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use kube::Api;
use kube::runtime::watcher::Config;
use plimsoll_api::config::{ConfigRevision, CustomNodeConfig, KatalystCustomConfig, Untyped, kind_of};
use plimsoll_core::config::{Census, Key, Kind, Target};
use plimsoll_kube::{Change, Complaint, watch};
use tokio_util::sync::CancellationToken;

use super::Term;
use super::state::{self, Followed, Role, State};
use super::store::{Store, Versioned};

type TargetChanges = BoxStream<'static, (String, Change<Versioned<Key, (Untyped, Target)>>)>;

pub(super) async fn follow(term: &Term<'_>) {
    let (client, all) = (&term.context.client, Config::default);
    let untyped = |kind| Untyped::api(client.clone(), &kind, "");
    let mut registrations =
        watch(untyped(kind_of::<KatalystCustomConfig>()), all(), "katalystcustomconfigs", state::registration);
    let mut node_configs =
        watch(untyped(kind_of::<CustomNodeConfig>()), all(), "customnodeconfigs", state::node_config);
    let mut revisions = watch(Api::<ConfigRevision>::all(client.clone()), all(), "configrevisions", state::revision);
    let (mut targets, mut complaints) = (SelectAll::<TargetChanges>::new(), Complaints::default());
    loop {
        tokio::select! {
            Some(change) = registrations.next() => {
                let state = &mut *term.state();
                complaints.note("katalystcustomconfigs", &change);
                state.registrations.apply(change);
                targets.extend(follow_registered_kinds(term, state));
                queue_stale_entries(term, state);
                term.queue_every_kind(state);
                term.queue_registrations();
            }
            Some(change) = node_configs.next() => {
                let (state, is_list) = (&mut *term.state(), matches!(change, Change::Listed(_)));
                complaints.note("customnodeconfigs", &change);
                for name in state.node_configs.apply(change) {
                    term.node_config_changed(state, &name);
                }
                if is_list {
                    term.context.cache().nodes.keys().for_each(|name| term.context.node_config_queue.add(name));
                    term.queue_every_kind(state);
                }
            }
            Some(change) = revisions.next() => {
                let state = &mut *term.state();
                complaints.note("configrevisions", &change);
                state.revisions.apply(change);
                term.queue_every_kind(state);
                term.queue_registrations();
            }
            Some((crd, change)) = targets.next() => {
                complaints.note(&crd, &change);
                if let Some(followed) = term.state().kinds.get_mut(&crd) {
                    let keys = followed.targets.apply(change);
                    if followed.role == Role::ByName {
                        keys.iter().for_each(|key| followed.note_change(&key.name));
                    }
                    followed.is_judged = false;
                }
                term.rollouts.add(&crd);
                term.queue_registrations();
            }
        }
    }
}

impl Term<'_> {
    pub(super) fn node_config_changed(&self, state: &mut State, name: &String) {
        if state.node_configs.get(name).is_some_and(|stored| stored.listed.is_none()) {
            for followed in state.kinds.values_mut() {
                followed.newcomers.insert(name.clone());
            }
        }
        self.context.node_config_queue.add(name);
        self.queue_node_in_every_kind(state, name);
    }
}

/// Returns the watches to add. One ends when its kind is dropped.
fn follow_registered_kinds(term: &Term<'_>, state: &mut State) -> Vec<TargetChanges> {
    if !state.registrations.is_complete() {
        return Vec::new();
    }
    let mut roles = state.roles(&term.context.options.config);
    for (crd, followed) in &mut state.kinds {
        // Another version of the kind needs a new watch, which replaces this one below.
        let is_same = roles.get(crd).is_some_and(|(kind, _)| *kind == followed.kind);
        let role = is_same.then(|| roles.remove(crd)).flatten().map_or(Role::Retired, |(_, role)| role);
        if followed.role != role {
            (followed.role, followed.is_judged, followed.changed) = (role, false, None);
            followed.wishes.clear();
        }
    }
    let start = |(crd, (kind, role)): (String, (Kind, Role))| {
        let (stop, api) = (CancellationToken::new(), Untyped::api(term.context.client.clone(), &kind, ""));
        let changes = watch(api, Config::default(), &crd, state::target).take_until(stop.clone().cancelled_owned());
        let newcomers = state.node_configs.iter().filter(|(_, stored)| stored.listed.is_none());
        let followed = Followed {
            kind,
            role,
            targets: Store::default(),
            verdicts: BTreeMap::new(),
            progress: BTreeMap::new(),
            is_judged: false,
            rollout: None,
            changed: None,
            receipts: Census::default(),
            wishes: Default::default(),
            newcomers: newcomers.map(|(name, _)| name.clone()).collect(),
            undecided_since: None,
            _watch: stop.drop_guard(),
        };
        state.kinds.insert(crd.clone(), followed);
        changes.map(move |change| (crd.clone(), change)).boxed()
    };
    roles.into_iter().map(start).collect()
}

fn queue_stale_entries(term: &Term<'_>, state: &State) {
    let options = &term.context.options.config;
    for (name, stored) in state.node_configs.iter() {
        if stored.listed().iter().any(|listed| !state.is_named(&listed.config_type.crd_name(), options)) {
            term.context.node_config_queue.add(name);
        }
    }
}

#[derive(Default)]
struct Complaints(BTreeMap<String, Complaint>);

impl Complaints {
    /// A missing kind is no fault: the feature may be unused, and a registration's status says it of a target.
    fn note<T>(&mut self, resource: &str, change: &Change<T>) {
        match change {
            Change::Lost(error) if !error.is_kind_missing() => self.0.entry(resource.into()).or_default().raise(error),
            Change::Listed(_) => {
                self.0.remove(resource).unwrap_or_default().settle(format_args!("watching {resource} again"));
            }
            _ => {}
        }
    }
}
