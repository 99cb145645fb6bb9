//! Precedence, canaries and pauses: the entry that each node should hold for one kind.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Canary, Entry, Fault, History, Key, Labels, Rules, Target, Verdict, judge};
use crate::Timestamp;

/// A node, as its CustomNodeConfig shows it.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
    pub entry: Option<&'a Entry>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    pub verdicts: BTreeMap<Key, Verdict>,
    /// For each member, in the order given. `None` means its defaults.
    pub entries: Vec<Option<Entry>>,
    /// For each valid target.
    pub progress: BTreeMap<Key, Progress>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The nodes that it covers and that no higher target serves.
    pub nodes: usize,
    /// How many of them the canary lets have the current content.
    pub cutoff: usize,
    /// How many of them hold the current content.
    pub updated: usize,
    /// Nothing held the current content back and every node has it, so it counts as stable.
    pub is_released: bool,
}

/// Targets take their nodes from the highest down. A node that a target's canary leaves with nothing goes to the next.
pub fn roll_out(
    targets: &[&Target],
    rules: &Rules,
    histories: &BTreeMap<Key, History>,
    members: &[Member<'_>],
    now: Timestamp,
) -> Rollout {
    let serving: BTreeSet<_> = members.iter().filter_map(|member| Some(&member.entry?.target)).collect();
    let verdicts = judge(targets, rules, &serving, now);
    let mut rollout = Rollout { entries: vec![None; members.len()], progress: BTreeMap::new(), verdicts };
    let mut in_turn = targets.to_vec();
    // An invalid target comes first at its rank, so that a slip in an edit gives its nodes to no rival.
    let is_valid = |target: &Target| rollout.verdicts.get(&target.key) == Some(&Verdict::Valid);
    in_turn.sort_by_key(|target| (Reverse(target.rank), is_valid(target)));
    for target in in_turn {
        let unserved = members.iter().zip(&mut rollout.entries).filter(|(_, entry)| entry.is_none());
        match (rollout.verdicts.get(&target.key), &target.scope) {
            (Some(Verdict::Valid), Ok(scope)) => {
                let covered = unserved.filter(|(member, _)| scope.covers(member.name, member.labels));
                let progress = serve(target, histories.get(&target.key), covered.collect());
                rollout.progress.insert(target.key.clone(), progress);
            }
            (Some(Verdict::Invalid(fault)), _) if *fault != Fault::NamespaceNotAllowed => {
                unserved.for_each(|(member, entry)| *entry = member.entry.filter(|e| e.target == target.key).cloned());
            }
            _ => {}
        }
    }
    rollout
}

fn serve(target: &Target, history: Option<&History>, mut nodes: Vec<(&Member<'_>, &mut Option<Entry>)>) -> Progress {
    let stable = history.and_then(History::last_stable).map(|revision| revision.hash.as_str());
    let current = Some(target.hash.as_str());
    let updated = nodes.iter().filter(|(member, _)| held(member, target) == current).count();
    let cutoff = target.canary.map_or(nodes.len(), |canary| canary.of(nodes.len()));
    let admitted = match target.paused {
        true => updated,
        // A return to the stable content must reach the nodes that tried the other.
        false if stable == current => nodes.len(),
        false => cutoff.max(updated),
    };
    // Nodes that are in the canary stay in it, whoever joins, and whatever content comes next.
    nodes.sort_by_key(|(member, _)| {
        let held = held(member, target);
        (held != current, held.is_none() || held == stable || stable.is_none(), member.name)
    });
    for (place, (member, entry)) in nodes.iter_mut().enumerate() {
        let hash = if place < admitted { current } else { held(member, target).or(stable) };
        **entry = hash.map(|hash| Entry { target: target.key.clone(), hash: hash.to_owned() });
    }
    let is_unlimited = !target.paused && matches!(target.canary, None | Some(Canary::Percent(100)));
    // With no history, more nodes than the canary allows can only have it from a whole roll-out, such as Katalyst's.
    let was_released = history.is_none() && updated > target.canary.map_or(0, |_| cutoff);
    Progress {
        nodes: nodes.len(),
        cutoff,
        updated,
        is_released: updated == nodes.len() && (is_unlimited || was_released),
    }
}

fn held<'a>(member: &Member<'a>, target: &Target) -> Option<&'a str> {
    member.entry.filter(|entry| entry.target == target.key).map(|entry| entry.hash.as_str())
}
