//! Decides one kind: which nodes' entries are to change, which revisions to keep, and which targets have expired.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use plimsoll_api::config::ConfigRevision;
use plimsoll_core::config::{
    Content, Entry, Fault, History, Key, Kind, Listed, Member, Offer, Revision, Rollout, Target, Verdict,
};
use plimsoll_kube::{ApiError, now};

use super::state::{Followed, Role, State};
use super::tally::Receipt;
use super::{STATUS_DELAY, Term};

/// How long a kind that cannot be listed keeps a new node from the other kinds.
const NEWCOMERS_WAIT: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Decision {
    verdicts: BTreeMap<Key, Verdict>,
    rollout: Option<Rollout>,
    /// The nodes that it is about, unless it is about all.
    only: Option<BTreeSet<String>>,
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
    let state = &mut *term.state();
    let earlier = state.kinds.get_mut(crd)?.rollout.take();
    let followed = state.kinds.get(crd)?;
    let has_histories = state.revisions.is_complete() || state.revisions.is_out_of_reach();
    let views = [state.registrations.is_complete(), state.node_configs.is_complete(), followed.targets.is_complete()];
    if !has_histories || views.contains(&false) {
        return None;
    }
    let live = followed.targets.values().filter(|(object, _)| !object.is_terminating());
    Some(match &followed.role {
        Role::Retired => Decision::default(),
        Role::Registered(Err(objection)) => {
            let verdict = Verdict::Invalid(Fault::Unregistered(objection.to_string()));
            let verdicts = live.map(|(_, target)| (target.key.clone(), verdict.clone())).collect();
            Decision { verdicts, ..Decision::default() }
        }
        Role::ByName => {
            let by_name: HashMap<_, _> = live.map(|(object, Target { key, .. })| (&*key.name, (key, object))).collect();
            let due = |node: &str| {
                let (key, object) = *by_name.get(node)?;
                Some(Entry { target: key.clone(), hash: Content::hash_of(&object.status) })
            };
            let only = followed.changed.clone();
            Decision { wishes: wishes(state, &followed.kind, only.as_ref(), due), only, ..Decision::default() }
        }
        Role::Registered(Ok(rules)) => {
            let admit = |(_, target): &(_, Target)| match term.context.options.config.allows(&target.key) {
                true => target.clone(),
                false => target.clone().refused(Fault::NamespaceNotAllowed),
            };
            let (targets, histories) = (live.map(admit).collect(), histories(state, &followed.kind));
            decide_by_precedence(state, followed, Offer { targets, rules: rules.clone(), histories }, earlier)
        }
    })
}

fn decide_by_precedence(state: &State, followed: &Followed, offer: Offer, earlier: Option<Rollout>) -> Decision {
    let kind = &followed.kind;
    let members = |only| {
        Vec::from_iter(state.node_configs.select(only).into_iter().map(|(name, stored)| Member {
            name,
            labels: &stored.labels,
            entry: held(state, kind, name).map(Listed::entry),
        }))
    };
    let amended = (earlier.zip(followed.changed.as_ref()))
        .and_then(|(earlier, changed)| earlier.amend(&offer, changed, &members(Some(changed)), now()));
    let only = amended.as_ref().and(followed.changed.clone());
    let rollout = amended.unwrap_or_else(|| Rollout::new(offer, &members(None), now()));
    let (unrecorded, surplus) = match state.revisions.is_complete() {
        true => (unrecorded(kind, &rollout), surplus(kind, &rollout)),
        false => Default::default(),
    };
    let wishes = wishes(state, kind, only.as_ref(), |node| rollout.entry(node).cloned());
    Decision { verdicts: rollout.verdicts.clone(), rollout: Some(rollout), only, wishes, unrecorded, surplus }
}

fn wishes(
    state: &State,
    kind: &Kind,
    only: Option<&BTreeSet<String>>,
    due: impl Fn(&str) -> Option<Entry>,
) -> HashMap<String, Option<Entry>> {
    let wish = |(node, _): (&String, _)| {
        let entry = due(node);
        let is_held = held(state, kind, node) == entry.as_ref().map(|entry| Listed::new(kind, entry)).as_ref();
        (!is_held || state.in_flight.contains_key(node)).then(|| (node.clone(), entry))
    };
    state.node_configs.select(only).into_iter().filter_map(wish).collect()
}

fn held<'a>(state: &'a State, kind: &Kind, node: &String) -> Option<&'a Listed> {
    let listed = state.in_flight.get(node).or(state.node_configs.get(node)?.listed.as_ref())?;
    listed.iter().find(|listed| listed.config_type.is_same_resource(kind))
}

fn histories(state: &State, kind: &Kind) -> BTreeMap<Key, History> {
    let mut revisions = BTreeMap::<Key, Vec<Revision>>::new();
    for stored in state.revisions.values().filter(|stored| stored.kind.is_same_resource(kind)) {
        revisions.entry(stored.target.clone()).or_default().push(stored.revision.clone());
    }
    revisions.into_iter().map(|(key, revisions)| (key, History::from_iter(revisions))).collect()
}

fn unrecorded(kind: &Kind, rollout: &Rollout) -> Vec<ConfigRevision> {
    let (Offer { targets, histories, .. }, progress) = (&rollout.offer, rollout.progress());
    let record = |Target { key, hash, content, .. }: &Target| {
        let revision =
            histories.get(key).unwrap_or(&History::default()).record(hash, progress.get(key)?.is_released)?;
        Some(ConfigRevision::of(kind, key, &revision, content))
    };
    targets.iter().filter_map(record).collect()
}

fn surplus(kind: &Kind, rollout: &Rollout) -> Vec<String> {
    let (Offer { targets, histories, .. }, mut names) = (&rollout.offer, Vec::new());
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

/// With no decision, nothing moves.
fn adopt(term: &Term<'_>, crd: &str, decision: Option<Decision>) {
    let state = &mut *term.state();
    let Some(followed) = state.kinds.get_mut(crd) else { return };
    followed.undecided_since = decision.is_none().then(|| followed.undecided_since.unwrap_or_else(Instant::now));
    let patience = followed.undecided_since.and_then(|since| NEWCOMERS_WAIT.checked_sub(since.elapsed()));
    patience.into_iter().for_each(|left| term.rollouts.add_after(crd, left));
    let is_final = patience.is_none() || followed.targets.is_out_of_reach();
    followed.is_judged = decision.is_some();
    followed.changed = decision.is_some().then(BTreeSet::new);
    let Decision { verdicts, rollout, only, wishes, .. } = decision.unwrap_or_default();
    let is_news = |(name, wish): &(&String, &Option<Entry>)| followed.wishes.get(*name) != Some(wish);
    wishes.iter().filter(is_news).for_each(|(name, _)| term.context.node_config_queue.add(name));
    followed.forget(only.as_ref());
    followed.wishes.extend(wishes);
    for (node, stored) in state.node_configs.select(only.as_ref()) {
        if let Some(receipt) = Receipt::of(node, stored, &followed.kind) {
            followed.receipts.insert(node, receipt);
        }
    }
    followed.progress = rollout.as_ref().map(Rollout::progress).unwrap_or_default();
    (followed.verdicts, followed.rollout) = (verdicts, rollout);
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
