//! Precedence, canaries and pauses: the entry that each node should hold for one kind.

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Canary, CountedMap, Entry, History, Labels, ObjectKey, Rules, Target, TargetError, Validity, validate};
use crate::Timestamp;

/// All that a roll-out rests on, but for the nodes and the time.
#[derive(Clone, Debug, PartialEq)]
pub struct RolloutInputs {
    pub targets: Vec<Target>,
    pub rules: Rules,
    pub histories: BTreeMap<ObjectKey, History>,
}

/// A node, as its CustomNodeConfig shows it.
#[derive(Clone, Debug)]
pub struct NodeRef<'a> {
    pub name: &'a str,
    pub labels: &'a Labels,
    pub entry: Option<Entry>,
}

/// Which entry each node should hold, for one kind.
#[derive(Clone, Debug)]
pub struct Rollout {
    pub inputs: RolloutInputs,
    pub validities: BTreeMap<ObjectKey, Validity>,
    assignments: CountedMap<Assignment>,
    /// For each valid target, the last node that the pass over all of them let have its content anew.
    last_admitted: BTreeMap<ObjectKey, Option<Place>>,
}

/// The entry that a node holds, and the one that it is due.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Assignment {
    held: Option<Entry>,
    due: Option<Entry>,
    /// The valid targets whose turn it was to serve the node.
    covered_by: Vec<ObjectKey>,
    /// The last of them lets it have its current content, which the node does not hold yet.
    is_admitted_anew: bool,
}

/// How far one target's current content has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The nodes that it covers and that no higher target serves.
    pub nodes: usize,
    /// How many of them the canary lets have the current content.
    pub cutoff: usize,
    /// How many of them hold the current content.
    pub updated: usize,
    /// Nothing held the current content back and every node has it, so it counts as stable.
    pub is_stable: bool,
}

impl Rollout {
    pub fn new(inputs: RolloutInputs, node_refs: &[NodeRef<'_>], now: Timestamp) -> Self {
        let mut rollout = Self {
            inputs,
            validities: BTreeMap::new(),
            assignments: CountedMap::default(),
            last_admitted: BTreeMap::new(),
        };
        rollout.validities = rollout.validate(node_refs, now);
        rollout.assign(node_refs);
        rollout
    }

    /// Decides again for the `changed` nodes alone. `node_refs` are those of them that still exist.
    ///
    /// `None` if other nodes may be affected, and all have to be decided anew.
    pub fn amend(
        mut self,
        inputs: &RolloutInputs,
        changed: &BTreeSet<String>,
        node_refs: &[NodeRef<'_>],
        now: Timestamp,
    ) -> Option<Self> {
        if self.inputs != *inputs {
            return None;
        }
        changed.iter().for_each(|node| self.assignments.remove(node));
        if self.validate(node_refs, now) != self.validities {
            return None;
        }
        self.assign(node_refs);
        // A canary that has gained or lost a place has to find the node at its edge.
        let is_exact = |target: &Target| {
            let Progress { nodes, updated, .. } = self.progress_of(target);
            let is_its = |it: &Assignment| it.is_admitted_anew && it.covered_by.last() == Some(&target.key);
            let anew: usize = self.assignments.counts().filter(|(it, _)| is_its(it)).map(|(_, count)| count).sum();
            anew == room(target, inputs.histories.get(&target.key), nodes, updated).unwrap_or(nodes - updated)
        };
        inputs.targets.iter().filter(|target| self.is_valid(target)).all(is_exact).then_some(self)
    }

    /// `None` means the node's defaults.
    pub fn entry(&self, node: &str) -> Option<&Entry> {
        self.assignments.get(node)?.due.as_ref()
    }

    /// Those that some node holds, or is to hold.
    pub fn entries_in_use(&self) -> impl Iterator<Item = &Entry> {
        self.assignments.counts().flat_map(|(assignment, _)| assignment.held.iter().chain(&assignment.due))
    }

    /// For each valid target.
    pub fn progress(&self) -> BTreeMap<ObjectKey, Progress> {
        let valid = self.inputs.targets.iter().filter(|target| self.is_valid(target));
        valid.map(|target| (target.key.clone(), self.progress_of(target))).collect()
    }

    fn progress_of(&self, target: &Target) -> Progress {
        let covered = self.assignments.counts().filter(|(assignment, _)| assignment.covered_by.contains(&target.key));
        let nodes = covered.clone().map(|(_, count)| count).sum();
        let updated = covered
            .filter(|(assignment, _)| assignment.held_of(target) == Some(&target.hash))
            .map(|(_, count)| count)
            .sum();
        let cutoff = cutoff(target, nodes);
        let is_unlimited = !target.paused && !has_canary(target);
        // With no history, more nodes than the canary allows can only have it from a whole roll-out, like Katalyst's.
        let was_stable =
            !self.inputs.histories.contains_key(&target.key) && updated > target.canary.map_or(0, |_| cutoff);
        Progress { nodes, cutoff, updated, is_stable: updated == nodes && (is_unlimited || was_stable) }
    }

    fn is_valid(&self, target: &Target) -> bool {
        self.validities.get(&target.key) == Some(&Validity::Valid)
    }

    /// A target that some node runs wins an overlap, so this looks at the assigned nodes and at `node_refs`.
    fn validate(&self, node_refs: &[NodeRef<'_>], now: Timestamp) -> BTreeMap<ObjectKey, Validity> {
        let held = self
            .assignments
            .counts()
            .map(|(assignment, _)| &assignment.held)
            .chain(node_refs.iter().map(|it| &it.entry));
        let serving = held.flatten().map(|entry| &entry.target).collect();
        validate(&Vec::from_iter(&self.inputs.targets), &self.inputs.rules, &serving, now)
    }

    /// Targets take their nodes from the highest down. A node that one leaves with nothing goes to the next.
    fn assign(&mut self, node_refs: &[NodeRef<'_>]) {
        let unassigned = |node_ref: &NodeRef<'_>| Assignment {
            held: node_ref.entry.clone(),
            due: None,
            covered_by: Vec::new(),
            is_admitted_anew: false,
        };
        let mut assignments = Vec::from_iter(node_refs.iter().map(|node_ref| (node_ref, unassigned(node_ref))));
        let mut in_turn = Vec::from_iter(&self.inputs.targets);
        // An invalid target comes first at its rank, so that a slip in an edit gives its nodes to no rival.
        in_turn.sort_by_key(|target| (Reverse(target.rank), self.is_valid(target)));
        for target in in_turn {
            let unserved = assignments.iter_mut().filter(|(_, assignment)| assignment.due.is_none());
            match (self.validities.get(&target.key), &target.scope) {
                (Some(Validity::Valid), Ok(scope)) => {
                    let covered = unserved.filter(|(node_ref, _)| scope.covers(node_ref.name, node_ref.labels));
                    let history = self.inputs.histories.get(&target.key);
                    let covered = Vec::from_iter(covered);
                    let last = self.last_admitted.entry(target.key.clone());
                    serve(target, history, last.or_insert_with(|| last_admitted(target, history, &covered)), covered);
                }
                (Some(Validity::Invalid(fault)), _) if *fault != TargetError::NamespaceNotAllowed => {
                    let holders = unserved.filter(|(_, assignment)| assignment.held_of(target).is_some());
                    holders.for_each(|(_, assignment)| assignment.due.clone_from(&assignment.held));
                }
                _ => {}
            }
        }
        assignments.into_iter().for_each(|(node_ref, assignment)| self.assignments.insert(node_ref.name, assignment));
    }
}

impl Assignment {
    /// The hash that the node holds, if that is one of `target`'s.
    fn held_of(&self, target: &Target) -> Option<&String> {
        self.held.as_ref().filter(|entry| entry.target == target.key).map(|entry| &entry.hash)
    }
}

/// A node's place in the order in which nodes get a target's current content.
type Place = (Turn, String);

/// Nodes that are in the canary stay in it, whoever joins, and whatever content comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    HasIt,
    /// It holds earlier content that never became stable.
    WasACanary,
    Other,
}

/// A node that a target covers.
type Covered<'a, 'node> = &'a mut (&'node NodeRef<'node>, Assignment);

impl Turn {
    fn of(assignment: &Assignment, target: &Target, history: Option<&History>) -> Self {
        match assignment.held_of(target) {
            Some(held) if *held == target.hash => Self::HasIt,
            Some(held) if stable(history).is_some_and(|stable| held != stable) => Self::WasACanary,
            _ => Self::Other,
        }
    }
}

fn last_admitted(target: &Target, history: Option<&History>, nodes: &[Covered<'_, '_>]) -> Option<Place> {
    let places = nodes.iter().map(|(node, assignment)| (Turn::of(assignment, target, history), node.name));
    let mut waiting = Vec::from_iter(places.filter(|&(turn, _)| turn != Turn::HasIt));
    let last = room(target, history, nodes.len(), nodes.len() - waiting.len())?.checked_sub(1)?;
    let (_, &mut (turn, name), _) = waiting.select_nth_unstable(last);
    Some((turn, name.into()))
}

/// Gives each of the nodes that a target covers the current content, or lets it keep what it has.
fn serve(target: &Target, history: Option<&History>, last_admitted: &Option<Place>, nodes: Vec<Covered<'_, '_>>) {
    for (node, assignment) in nodes {
        let turn = Turn::of(assignment, target, history);
        let is_within = last_admitted.as_ref().is_some_and(|(last, name)| (turn, node.name) <= (*last, name));
        assignment.is_admitted_anew = turn != Turn::HasIt && (is_within || is_open(target, history));
        let kept = assignment.held_of(target).or(stable(history));
        let hash = if assignment.is_admitted_anew { Some(&target.hash) } else { kept };
        assignment.due = hash.map(|hash| Entry { target: target.key.clone(), hash: hash.clone() });
        assignment.covered_by.push(target.key.clone());
    }
}

/// How many more of its `nodes` may get the current content than the `updated` ones. `None` if all may.
fn room(target: &Target, history: Option<&History>, nodes: usize, updated: usize) -> Option<usize> {
    let allowed = if target.paused { 0 } else { cutoff(target, nodes).min(nodes) };
    (!is_open(target, history)).then(|| allowed.saturating_sub(updated))
}

/// A return to the stable content must reach the nodes that tried the other, so no canary holds that back.
fn is_open(target: &Target, history: Option<&History>) -> bool {
    !target.paused && (!has_canary(target) || stable(history) == Some(&target.hash))
}

fn stable(history: Option<&History>) -> Option<&String> {
    history.and_then(History::last_stable).map(|revision| &revision.hash)
}

fn has_canary(target: &Target) -> bool {
    !matches!(target.canary, None | Some(Canary::Percent(100)))
}

fn cutoff(target: &Target, nodes: usize) -> usize {
    target.canary.map_or(nodes, |canary| canary.of(nodes))
}
