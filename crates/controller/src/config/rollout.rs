//! Decides one kind: which nodes' entries are to change, which revisions to keep, and which targets have expired.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use plimsoll_api::config::ConfigRevision;
use plimsoll_core::config::{
    Content, Entry, Fault, History, Key, Listed, Member, Revision, Rollout, Rules, Target, Verdict, roll_out,
};
use plimsoll_kube::{ApiError, now};

use super::state::{Followed, Role, State};
use super::{STATUS_DELAY, Term};

/// How long a kind that cannot be listed keeps a new node from the other kinds.
const NEWCOMERS_WAIT: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Decision {
    rollout: Rollout,
    wishes: HashMap<String, Option<Entry>>,
    unrecorded: Vec<ConfigRevision>,
    /// The names of revisions.
    surplus: Vec<String>,
}

pub(super) async fn reconcile(term: &Term<'_>, crd: String) -> Result<(), ApiError> {
    let (mut decision, mut result) = (decide(term, &crd), Ok(()));
    // Content is stored before a node is pointed at it, but a revision that cannot be stored holds nothing up.
    if let Some(Decision { unrecorded, .. }) = decision.take_if(|decision| !decision.unrecorded.is_empty()) {
        for revision in unrecorded {
            result = term.store_revision(revision).await.and(result);
        }
        decision = decide(term, &crd);
    }
    let surplus = decision.as_mut().map(|decision| std::mem::take(&mut decision.surplus));
    adopt(term, &crd, decision);
    for name in surplus.into_iter().flatten() {
        result = term.delete_revision(&name).await.and(result);
    }
    result
}

/// `None` while a view that it needs is incomplete.
fn decide(term: &Term<'_>, crd: &str) -> Option<Decision> {
    let state = &*term.state();
    let followed = state.kinds.get(crd)?;
    let has_histories = state.revisions.is_complete() || state.revisions.is_out_of_reach();
    let views = [state.registrations.is_complete(), state.node_configs.is_complete(), followed.targets.is_complete()];
    if !has_histories || views.contains(&false) {
        return None;
    }
    let live = followed.targets.values().filter(|(object, _)| !object.is_terminating());
    let held: Vec<_> = state.node_configs.iter().map(|(name, _)| held(state, followed, name)).collect();
    let mut decision = match &followed.role {
        Role::Retired => return Some(Decision::default()),
        Role::Registered(Err(objection)) => {
            let verdict = Verdict::Invalid(Fault::Unregistered(objection.to_string()));
            let verdicts = live.map(|(_, target)| (target.key.clone(), verdict.clone())).collect();
            return Some(Decision { rollout: Rollout { verdicts, ..Rollout::default() }, ..Decision::default() });
        }
        Role::ByName => {
            let entry = |key: &Key, status| Entry { target: key.clone(), hash: Content::hash_of(status) };
            let by_name: HashMap<_, _> =
                live.map(|(it, Target { key, .. })| (&key.name, entry(key, &it.status))).collect();
            let entries = state.node_configs.iter().map(|(name, _)| by_name.get(name).cloned()).collect();
            Decision { rollout: Rollout { entries, ..Rollout::default() }, ..Decision::default() }
        }
        Role::Registered(Ok(rules)) => {
            let admit = |target: &Target| match term.context.options.config.allows(&target.key) {
                true => target.clone(),
                false => target.clone().refused(Fault::NamespaceNotAllowed),
            };
            let targets: Vec<_> = live.map(|(_, target)| admit(target)).collect();
            decide_by_precedence(state, followed, rules, &Vec::from_iter(&targets), &held)
        }
    };
    let entries = std::mem::take(&mut decision.rollout.entries);
    for (((name, _), held), entry) in state.node_configs.iter().zip(held).zip(entries) {
        let is_in_flight = state.in_flight.contains_key(name);
        if is_in_flight || held != entry.as_ref().map(|entry| Listed::new(&followed.kind, entry)).as_ref() {
            decision.wishes.insert(name.clone(), entry);
        }
    }
    Some(decision)
}

fn held<'a>(state: &'a State, followed: &Followed, node: &String) -> Option<&'a Listed> {
    let listed = state.in_flight.get(node).or(state.node_configs.get(node)?.listed.as_ref())?;
    listed.iter().find(|listed| listed.config_type.is_same_resource(&followed.kind))
}

fn decide_by_precedence(
    state: &State,
    followed: &Followed,
    rules: &Rules,
    targets: &[&Target],
    held: &[Option<&Listed>],
) -> Decision {
    let kind = &followed.kind;
    let mut revisions = BTreeMap::<Key, Vec<Revision>>::new();
    for stored in state.revisions.values().filter(|stored| stored.kind.is_same_resource(kind)) {
        revisions.entry(stored.target.clone()).or_default().push(stored.revision.clone());
    }
    let histories = revisions.into_iter().map(|(key, revisions)| (key, History::from_iter(revisions))).collect();
    let held: Vec<_> = held.iter().map(|listed| listed.map(Listed::entry)).collect();
    let members: Vec<_> = (state.node_configs.iter().zip(&held))
        .map(|((name, stored), entry)| Member { name, labels: &stored.labels, entry: entry.as_ref() })
        .collect();
    let mut decision =
        Decision { rollout: roll_out(targets, rules, &histories, &members, now()), ..Decision::default() };
    if !state.revisions.is_complete() {
        return decision;
    }
    for target in targets {
        let Some(progress) = decision.rollout.progress.get(&target.key) else { continue };
        let revision =
            histories.get(&target.key).unwrap_or(&History::default()).record(&target.hash, progress.is_released);
        decision.unrecorded.extend(revision.map(|it| ConfigRevision::of(kind, &target.key, &it, &target.content)));
    }
    let mut in_use = BTreeMap::<&Key, BTreeSet<&str>>::new();
    for entry in held.iter().chain(&decision.rollout.entries).flatten() {
        in_use.entry(&entry.target).or_default().insert(&entry.hash);
    }
    for (key, history) in &histories {
        let surplus = match (targets.iter().find(|target| target.key == *key), in_use.get(key)) {
            (Some(target), used) => {
                history.surplus(&target.hash, used.unwrap_or(&BTreeSet::new()), target.history_limit)
            }
            (None, None) => history.revisions().iter().collect(),
            (None, Some(_)) => continue,
        };
        let name = |revision: &Revision| Entry { target: key.clone(), hash: revision.hash.clone() }.revision_name(kind);
        decision.surplus.extend(surplus.into_iter().map(name));
    }
    decision
}

/// With no decision, nothing moves.
fn adopt(term: &Term<'_>, crd: &str, decision: Option<Decision>) {
    let state = &mut *term.state();
    let Some(followed) = state.kinds.get_mut(crd) else { return };
    followed.undecided_since = decision.is_none().then(|| followed.undecided_since.unwrap_or_else(Instant::now));
    let patience = followed.undecided_since.and_then(|since| NEWCOMERS_WAIT.checked_sub(since.elapsed()));
    patience.into_iter().for_each(|left| term.rollouts.add_after(crd, left));
    let is_final = patience.is_none() || followed.targets.is_out_of_reach();
    followed.is_judged = decision.is_some();
    let Decision { rollout, wishes, .. } = decision.unwrap_or_default();
    let is_news = |(name, wish): &(&String, &Option<Entry>)| followed.wishes.get(*name) != Some(wish);
    wishes.iter().filter(is_news).for_each(|(name, _)| term.context.node_config_queue.add(name));
    (followed.verdicts, followed.progress, followed.wishes) = (rollout.verdicts, rollout.progress, wishes);
    if is_final {
        std::mem::take(&mut followed.newcomers).iter().for_each(|name| term.context.node_config_queue.add(name));
    }
    let valid = followed.targets.values().filter(|(_, target)| followed.progress.contains_key(&target.key));
    if let Some(expiry) = valid.filter_map(|(_, target)| target.expires()).min() {
        term.rollouts.add_after(crd, expiry.since(now()));
    }
    term.statuses.add_after(crd, STATUS_DELAY);
    term.queue_registrations();
}
