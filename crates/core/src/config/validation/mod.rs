//! Which targets of one kind may serve. A bad one affects only itself.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use super::{NodeScope, ObjectKey, Rules, Target};
use crate::Timestamp;

/// Why a target is not valid.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TargetError {
    #[error("{0}")]
    Invalid(String),
    #[error("canary must be a number of nodes, or a percentage from 0% to 100%")]
    Canary,
    #[error("its content cannot be read ({0}); nest it less deeply")]
    Unreadable(String),
    #[error("the controller does not take configuration from this namespace; see its --config-namespaces")]
    NamespaceNotAllowed,
    #[error("its KatalystCustomConfig is not valid: {0}")]
    Unregistered(String),
}

impl TargetError {
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "ValidateFailed",
            Self::Canary => "CalculateCanaryCutoffFailed",
            Self::Unreadable(_) => "HashFailed",
            Self::NamespaceNotAllowed => "NamespaceNotAllowed",
            Self::Unregistered(_) => "MatchMoreOrLessThanOneKCC",
        }
    }
}

/// Whether a target may serve nodes.
#[derive(Clone, Debug, PartialEq)]
pub enum Validity {
    Valid,
    /// Valid until its time ran out. It is to be deleted, which an invalid target never is.
    Expired,
    Invalid(TargetError),
}

/// Of targets that overlap, the incumbent stays valid: the one that nodes are `serving`, else the one that was valid
/// as it stands, else before an edit, else the oldest.
pub fn validate(
    targets: &[&Target],
    rules: &Rules,
    serving: &BTreeSet<&ObjectKey>,
    now: Timestamp,
) -> BTreeMap<ObjectKey, Validity> {
    let mut in_turn = targets.to_vec();
    in_turn.sort_by_key(|target| (!serving.contains(&target.key), target.tenure, target.created, &target.key));
    let mut incumbents = Vec::new();
    let mut validities = BTreeMap::new();
    for target in in_turn {
        let checked = target.scope.as_ref().map_err(TargetError::clone).and_then(|scope| {
            check_keys(scope, rules).and_then(|()| check_overlap(&target.key, scope, &incumbents)).map(|()| scope)
        });
        let validity = match checked {
            Err(fault) => Validity::Invalid(fault),
            Ok(_) if target.expires().is_some_and(|at| at <= now) => Validity::Expired,
            Ok(scope) => {
                incumbents.push((&target.key, scope));
                Validity::Valid
            }
        };
        validities.insert(target.key.clone(), validity);
    }
    validities
}

fn check_keys(scope: &NodeScope, rules: &Rules) -> Result<(), TargetError> {
    let NodeScope::Selector { selector, priority } = scope else { return Ok(()) };
    let registration = &rules.registration;
    let list = "nodeLabelSelectorAllowedKeyList";
    let Some(allowed) = rules.allowed_keys.get(&i64::from(*priority)) else {
        return Err(TargetError::Invalid(match rules.allowed_keys.is_empty() {
            true => format!("kcc {registration} no support label selector; give it a {list}"),
            false => format!("priority {priority} not supported; use one from the {list} of {registration}"),
        }));
    };
    let refused: BTreeSet<_> = selector.keys().filter(|&key| !allowed.contains(key)).collect();
    if refused.is_empty() {
        return Ok(());
    }
    let [refused, allowed] =
        [Vec::from_iter(refused), allowed.iter().map(String::as_str).collect()].map(|keys| keys.join(" "));
    Err(TargetError::Invalid(format!(
        "labelSelector with invalid key [{refused}] ([{allowed}]); add it to the {list} of {registration}"
    )))
}

fn check_overlap(
    key: &ObjectKey,
    scope: &NodeScope,
    incumbents: &[(&ObjectKey, &NodeScope)],
) -> Result<(), TargetError> {
    let overlaps = |other: &NodeScope| match (scope, other) {
        (NodeScope::Global, NodeScope::Global) => true,
        (NodeScope::Nodes { names, .. }, NodeScope::Nodes { names: others, .. }) => !names.is_disjoint(others),
        (NodeScope::Selector { selector, priority }, NodeScope::Selector { selector: other, priority: level }) => {
            priority == level && selector.overlaps(other)
        }
        _ => false,
    };
    let rivals: BTreeSet<_> = incumbents.iter().filter(|(_, other)| overlaps(other)).map(|&(key, _)| key).collect();
    let (what, remedy) = match scope {
        _ if rivals.is_empty() => return Ok(()),
        NodeScope::Global => (format!("global config {key}"), "give one of them a nodeLabelSelector"),
        NodeScope::Selector { .. } => ("labelSelector".into(), "narrow it, or give it another priority"),
        NodeScope::Nodes { .. } => ("nodeNames".into(), "name each node in one target only"),
    };
    Err(TargetError::Invalid(format!("{what} overlay with others: {}; {remedy}", ObjectKey::list(rivals))))
}
