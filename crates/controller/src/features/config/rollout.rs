//! Decides one kind: which nodes' entries are to change, which revisions to keep, and which targets have expired.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use plimsoll_api::config::ConfigRevision;
use plimsoll_core::config::{
    Content, Entry, GroupVersionResource, History, Listed, NodeRef, ObjectKey, Revision, Rollout, RolloutInputs,
    Target, TargetError, Validity,
};
use plimsoll_kube::{ApiError, now};

use super::counts::NodeApplyStatus;
use super::state::{Role, State, WatchedKind};
use super::{ConfigController, STATUS_DELAY};

/// How long a kind that cannot be listed keeps a new node from the other kinds.
const NEW_NODES_WAIT: Duration = Duration::from_secs(15);

/// What is to happen for one kind.
#[derive(Default)]
struct Decision {
    validities: BTreeMap<ObjectKey, Validity>,
    rollout: Option<Rollout>,
    /// The nodes that it is about, unless it is about all.
    only: Option<BTreeSet<String>>,
    desired: HashMap<String, Option<Entry>>,
    unrecorded: Vec<ConfigRevision>,
    /// The names of revisions.
    surplus: Vec<String>,
}

pub(super) async fn reconcile(controller: &ConfigController<'_>, crd: String) -> Result<(), ApiError> {
    let mut decision = decide(controller, &crd);
    let mut result = Ok(());
    // Content is stored before a node is pointed at it, but a revision that cannot be stored holds nothing up.
    if let Some(Decision { unrecorded, .. }) = decision.take_if(|decision| !decision.unrecorded.is_empty()) {
        for revision in unrecorded {
            result = controller.store_revision(revision).await.and(result);
        }
        decision = decide(controller, &crd);
    }
    let surplus = decision.as_mut().map(|decision| std::mem::take(&mut decision.surplus));
    adopt(controller, &crd, decision);
    for name in surplus.into_iter().flatten() {
        result = controller.delete_revision(&name).await.and(result);
    }
    result
}

/// `None` while a view that it needs is incomplete.
fn decide(controller: &ConfigController<'_>, crd: &str) -> Option<Decision> {
    let state = &mut *controller.state();
    let earlier = state.kinds.get_mut(crd)?.rollout.take();
    let watched = state.kinds.get(crd)?;
    let has_histories = state.revisions.is_current() || state.revisions.is_out_of_reach();
    let views = [state.registrations.is_current(), state.node_configs.is_current(), watched.targets.is_current()];
    if !has_histories || views.contains(&false) {
        return None;
    }
    let live = watched.targets.values().filter(|(object, _)| !object.is_terminating());
    Some(match &watched.role {
        Role::Retired => Decision::default(),
        Role::Registered(Err(error)) => {
            let validity = Validity::Invalid(TargetError::Unregistered(error.to_string()));
            let validities = live.map(|(_, target)| (target.key.clone(), validity.clone())).collect();
            Decision { validities, ..Decision::default() }
        }
        Role::ByName => {
            let by_name: HashMap<_, _> = live.map(|(object, Target { key, .. })| (&*key.name, (key, object))).collect();
            let due = |node: &str| {
                let (key, object) = *by_name.get(node)?;
                Some(Entry { target: key.clone(), hash: Content::hash_of(&object.status) })
            };
            let only = watched.changed.clone();
            Decision { desired: desired(state, &watched.kind, only.as_ref(), due), only, ..Decision::default() }
        }
        Role::Registered(Ok(rules)) => {
            let admit = |(_, target): &(_, Target)| match controller.options.allows(&target.key) {
                true => target.clone(),
                false => target.clone().refused(TargetError::NamespaceNotAllowed),
            };
            let targets = live.map(admit).collect();
            let histories = histories(state, &watched.kind);
            decide_by_precedence(state, watched, RolloutInputs { targets, rules: rules.clone(), histories }, earlier)
        }
    })
}

fn decide_by_precedence(
    state: &State,
    watched: &WatchedKind,
    inputs: RolloutInputs,
    earlier: Option<Rollout>,
) -> Decision {
    let kind = &watched.kind;
    let node_refs = |only| {
        Vec::from_iter(state.node_configs.select(only).into_iter().map(|(name, stored)| NodeRef {
            name,
            labels: &stored.labels,
            entry: held(state, kind, name).map(Listed::entry),
        }))
    };
    let amended = (earlier.zip(watched.changed.as_ref()))
        .and_then(|(earlier, changed)| earlier.amend(&inputs, changed, &node_refs(Some(changed)), now()));
    let only = amended.as_ref().and(watched.changed.clone());
    let rollout = amended.unwrap_or_else(|| Rollout::new(inputs, &node_refs(None), now()));
    let can_keep_history = state.revisions.is_current();
    let unrecorded = if can_keep_history { unrecorded(kind, &rollout) } else { Vec::new() };
    let surplus = if can_keep_history { surplus(kind, &rollout) } else { Vec::new() };
    let desired = desired(state, kind, only.as_ref(), |node| rollout.entry(node).cloned());
    Decision { validities: rollout.validities.clone(), rollout: Some(rollout), only, desired, unrecorded, surplus }
}

fn desired(
    state: &State,
    kind: &GroupVersionResource,
    only: Option<&BTreeSet<String>>,
    due: impl Fn(&str) -> Option<Entry>,
) -> HashMap<String, Option<Entry>> {
    let wanted = |(node, _): (&String, _)| {
        let entry = due(node);
        let is_held = held(state, kind, node) == entry.as_ref().map(|entry| Listed::new(kind, entry)).as_ref();
        (!is_held || state.in_flight.contains_key(node)).then(|| (node.clone(), entry))
    };
    state.node_configs.select(only).into_iter().filter_map(wanted).collect()
}

fn held<'a>(state: &'a State, kind: &GroupVersionResource, node: &String) -> Option<&'a Listed> {
    let listed = state.in_flight.get(node).or(state.node_configs.get(node)?.listed.as_ref())?;
    listed.iter().find(|listed| listed.config_type.is_same_resource(kind))
}

fn histories(state: &State, kind: &GroupVersionResource) -> BTreeMap<ObjectKey, History> {
    let mut revisions = BTreeMap::<ObjectKey, Vec<Revision>>::new();
    for stored in state.revisions.values().flatten().filter(|stored| stored.kind.is_same_resource(kind)) {
        revisions.entry(stored.target.clone()).or_default().push(stored.revision.clone());
    }
    revisions.into_iter().map(|(key, revisions)| (key, History::from_iter(revisions))).collect()
}

fn unrecorded(kind: &GroupVersionResource, rollout: &Rollout) -> Vec<ConfigRevision> {
    let RolloutInputs { targets, histories, .. } = &rollout.inputs;
    let progress = rollout.progress();
    let record = |Target { key, hash, content, .. }: &Target| {
        let revision = histories.get(key).unwrap_or(&History::default()).record(hash, progress.get(key)?.is_stable)?;
        Some(ConfigRevision::of(kind, key, &revision, content))
    };
    targets.iter().filter_map(record).collect()
}

fn surplus(kind: &GroupVersionResource, rollout: &Rollout) -> Vec<String> {
    let RolloutInputs { targets, histories, .. } = &rollout.inputs;
    let mut names = Vec::new();
    for (key, history) in histories {
        let in_use: BTreeSet<_> =
            rollout.entries_in_use().filter(|entry| entry.target == *key).map(|entry| entry.hash.as_str()).collect();
        let surplus = match targets.iter().find(|target| target.key == *key) {
            Some(target) => history.surplus(&target.hash, &in_use, target.history_limit),
            None if in_use.is_empty() => history.revisions().iter().collect(),
            None => continue,
        };
        let name = |revision: &Revision| Entry { target: key.clone(), hash: revision.hash.clone() }.revision_name(kind);
        names.extend(surplus.into_iter().map(name));
    }
    names
}

/// Makes a decision the one in force, and queues what it affects. With no decision, nothing moves.
fn adopt(controller: &ConfigController<'_>, crd: &str, decision: Option<Decision>) {
    let state = &mut *controller.state();
    let Some(watched) = state.kinds.get_mut(crd) else { return };
    release_new_nodes(controller, watched, decision.is_some());
    watched.is_validated = decision.is_some();
    watched.changed = decision.is_some().then(BTreeSet::new);
    let Decision { validities, rollout, only, desired, .. } = decision.unwrap_or_default();

    for (node, entry) in &desired {
        if watched.desired.get(node) != Some(entry) {
            controller.node_configs.add(node);
        }
    }
    watched.forget(only.as_ref());
    watched.desired.extend(desired);
    for (node, stored) in state.node_configs.select(only.as_ref()) {
        if let Some(apply_status) = NodeApplyStatus::of(node, stored, &watched.kind) {
            watched.apply_statuses.insert(node, apply_status);
        }
    }
    watched.progress = rollout.as_ref().map(Rollout::progress).unwrap_or_default();
    watched.validities = validities;
    watched.rollout = rollout;

    let valid = watched.targets.values().filter(|(_, target)| watched.progress.contains_key(&target.key));
    if let Some(expiry) = valid.filter_map(|(_, target)| target.expires()).min() {
        controller.rollouts.add_after(crd, expiry.since(now()));
    }
    controller.statuses.add_after(crd, STATUS_DELAY);
    controller.queue_registrations();
}

/// New nodes wait for this kind until it is decided, or until it has stayed undecided for too long.
fn release_new_nodes(controller: &ConfigController<'_>, watched: &mut WatchedKind, is_decided: bool) {
    if is_decided {
        watched.undecided_since = None;
    } else {
        let waited = watched.undecided_since.get_or_insert_with(Instant::now).elapsed();
        if waited < NEW_NODES_WAIT && !watched.targets.is_out_of_reach() {
            controller.rollouts.add_after(&watched.kind.crd_name(), NEW_NODES_WAIT - waited);
            return;
        }
    }
    for node in std::mem::take(&mut watched.new_nodes) {
        controller.node_configs.add(&node);
    }
}
