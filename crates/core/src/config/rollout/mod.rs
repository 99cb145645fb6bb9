//! Precedence, canaries and pauses: the entry that each node should hold for one kind.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Canary, Census, Entry, Fault, History, Key, Labels, Rules, Target, Verdict, judge};
use crate::Timestamp;

/// All that a roll-out rests on, but for the nodes and the time.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub targets: Vec<Target>,
    pub rules: Rules,
    pub histories: BTreeMap<Key, History>,
}

/// A node, as its CustomNodeConfig shows it.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
    pub entry: Option<Entry>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub offer: Offer,
    pub verdicts: BTreeMap<Key, Verdict>,
    places: Census<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    held: Option<Entry>,
    due: Option<Entry>,
    /// The valid targets whose turn it was to serve the node.
    covered_by: Vec<Key>,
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

impl Rollout {
    pub fn new(offer: Offer, members: &[Member<'_>], now: Timestamp) -> Self {
        let mut rollout = Self { offer, verdicts: BTreeMap::new(), places: Census::default() };
        rollout.verdicts = rollout.judge(members, now);
        rollout.place(members);
        rollout
    }

    /// Decides again for the `changed` nodes alone. `members` are those of them that still exist.
    ///
    /// `None` if other nodes may be affected, and all have to be decided anew.
    pub fn amend(
        mut self,
        offer: &Offer,
        changed: &BTreeSet<String>,
        members: &[Member<'_>],
        now: Timestamp,
    ) -> Option<Self> {
        // Only a canary makes one node's entry depend on the others.
        if self.offer != *offer || offer.targets.iter().any(|target| self.is_valid(target) && has_canary(target)) {
            return None;
        }
        changed.iter().for_each(|node| self.places.remove(node));
        if self.judge(members, now) != self.verdicts {
            return None;
        }
        self.place(members);
        Some(self)
    }

    /// `None` means the node's defaults.
    pub fn entry(&self, node: &str) -> Option<&Entry> {
        self.places.get(node)?.due.as_ref()
    }

    /// Those that some node holds, or is to hold.
    pub fn entries_in_use(&self) -> impl Iterator<Item = &Entry> {
        self.places.counts().flat_map(|(place, _)| place.held.iter().chain(&place.due))
    }

    /// For each valid target.
    pub fn progress(&self) -> BTreeMap<Key, Progress> {
        let valid = self.offer.targets.iter().filter(|target| self.is_valid(target));
        valid.map(|target| (target.key.clone(), self.progress_of(target))).collect()
    }

    fn progress_of(&self, target: &Target) -> Progress {
        let covered = self.places.counts().filter(|(place, _)| place.covered_by.contains(&target.key));
        let nodes = covered.clone().map(|(_, count)| count).sum();
        let updated =
            covered.filter(|(place, _)| place.held_of(target) == Some(&target.hash)).map(|(_, count)| count).sum();
        let cutoff = cutoff(target, nodes);
        let is_unlimited = !target.paused && !has_canary(target);
        // With no history, more nodes than the canary allows can only have it from a whole roll-out, like Katalyst's.
        let was_released =
            !self.offer.histories.contains_key(&target.key) && updated > target.canary.map_or(0, |_| cutoff);
        Progress { nodes, cutoff, updated, is_released: updated == nodes && (is_unlimited || was_released) }
    }

    fn is_valid(&self, target: &Target) -> bool {
        self.verdicts.get(&target.key) == Some(&Verdict::Valid)
    }

    /// With `members` beside the nodes that have their places.
    fn judge(&self, members: &[Member<'_>], now: Timestamp) -> BTreeMap<Key, Verdict> {
        let held = self.places.counts().map(|(place, _)| &place.held).chain(members.iter().map(|it| &it.entry));
        let serving = held.flatten().map(|entry| &entry.target).collect();
        judge(&Vec::from_iter(&self.offer.targets), &self.offer.rules, &serving, now)
    }

    /// Targets take their nodes from the highest down. A node that one leaves with nothing goes to the next.
    fn place(&mut self, members: &[Member<'_>]) {
        let unplaced = |member: &Member<'_>| Place { held: member.entry.clone(), due: None, covered_by: Vec::new() };
        let mut places = Vec::from_iter(members.iter().map(|member| (member, unplaced(member))));
        let mut in_turn = Vec::from_iter(&self.offer.targets);
        // An invalid target comes first at its rank, so that a slip in an edit gives its nodes to no rival.
        in_turn.sort_by_key(|target| (Reverse(target.rank), self.is_valid(target)));
        for target in in_turn {
            let unserved = places.iter_mut().filter(|(_, place)| place.due.is_none());
            match (self.verdicts.get(&target.key), &target.scope) {
                (Some(Verdict::Valid), Ok(scope)) => {
                    let covered = unserved.filter(|(member, _)| scope.covers(member.name, member.labels));
                    serve(target, self.offer.histories.get(&target.key), covered.collect());
                }
                (Some(Verdict::Invalid(fault)), _) if *fault != Fault::NamespaceNotAllowed => {
                    let holders = unserved.filter(|(_, place)| place.held_of(target).is_some());
                    holders.for_each(|(_, place)| place.due.clone_from(&place.held));
                }
                _ => {}
            }
        }
        places.into_iter().for_each(|(member, place)| self.places.insert(member.name, place));
    }
}

impl Place {
    /// The hash that the node holds, if that is one of `target`'s.
    fn held_of(&self, target: &Target) -> Option<&String> {
        self.held.as_ref().filter(|entry| entry.target == target.key).map(|entry| &entry.hash)
    }
}

fn serve(target: &Target, history: Option<&History>, mut nodes: Vec<&mut (&Member<'_>, Place)>) {
    let (stable, current) = (history.and_then(History::last_stable).map(|revision| &revision.hash), Some(&target.hash));
    let updated = nodes.iter().filter(|(_, place)| place.held_of(target) == current).count();
    let admitted = match target.paused {
        true => updated,
        // A return to the stable content must reach the nodes that tried the other.
        false if stable == current => nodes.len(),
        false => cutoff(target, nodes.len()).max(updated),
    };
    // Nodes that are in the canary stay in it, whoever joins, and whatever content comes next.
    nodes.sort_by_cached_key(|(member, place)| {
        let held = place.held_of(target);
        (held != current, held.is_none() || held == stable || stable.is_none(), member.name)
    });
    for (turn, (_, place)) in nodes.into_iter().enumerate() {
        let hash = if turn < admitted { current } else { place.held_of(target).or(stable) };
        place.due = hash.map(|hash| Entry { target: target.key.clone(), hash: hash.clone() });
        place.covered_by.push(target.key.clone());
    }
}

fn has_canary(target: &Target) -> bool {
    !matches!(target.canary, None | Some(Canary::Percent(100)))
}

fn cutoff(target: &Target, nodes: usize) -> usize {
    target.canary.map_or(nodes, |canary| canary.of(nodes))
}
