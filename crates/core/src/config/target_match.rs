//! Why one node runs what it runs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{NodeRef, ObjectKey, Target, TargetError, Validity};

/// Why a node runs a target, or does not.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TargetMatch {
    #[error("it wins this node")]
    InForce,
    #[error("it wins this node, which keeps earlier content: {0}")]
    InForceBehind(Box<TargetMatch>),
    #[error("it is invalid: {0}")]
    Invalid(TargetError),
    #[error("its time has run out")]
    Expired,
    #[error("it does not select this node")]
    NotSelected,
    #[error("{0} takes precedence")]
    Outranked(ObjectKey),
    #[error("it is paused")]
    Paused,
    #[error("this node is outside its canary")]
    OutsideCanary,
    #[error("the controller has yet to act")]
    Pending,
}

impl TargetMatch {
    pub fn name(&self) -> &'static str {
        match self {
            Self::InForce => "InForce",
            Self::InForceBehind(_) => "InForceBehind",
            Self::Invalid(_) => "Invalid",
            Self::Expired => "Expired",
            Self::NotSelected => "NotSelected",
            Self::Outranked(_) => "Outranked",
            Self::Paused => "Paused",
            Self::OutsideCanary => "OutsideCanary",
            Self::Pending => "Pending",
        }
    }
}

/// How each target matches `member`, from the highest rank down.
pub fn target_matches<'a>(
    targets: &[&'a Target],
    validities: &BTreeMap<ObjectKey, Validity>,
    member: &NodeRef<'_>,
) -> Vec<(&'a Target, TargetMatch)> {
    let winner = targets.iter().find(|target| member.entry.as_ref().is_some_and(|entry| entry.target == target.key));
    let obstacle = |target: &Target| match (validities.get(&target.key), &target.scope, winner) {
        (Some(Validity::Invalid(fault)), ..) | (_, Err(fault), _) => TargetMatch::Invalid(fault.clone()),
        (Some(Validity::Expired), ..) => TargetMatch::Expired,
        (_, Ok(scope), _) if !scope.covers(member.name, member.labels) => TargetMatch::NotSelected,
        (.., Some(winner)) if winner.key != target.key && winner.rank >= target.rank => {
            TargetMatch::Outranked(winner.key.clone())
        }
        _ if target.paused => TargetMatch::Paused,
        _ if target.canary.is_some() => TargetMatch::OutsideCanary,
        _ => TargetMatch::Pending,
    };
    let target_match = |target: &Target| match member.entry.as_ref().filter(|entry| entry.target == target.key) {
        Some(entry)
            if entry.hash == target.hash && !matches!(validities.get(&target.key), Some(Validity::Invalid(_))) =>
        {
            TargetMatch::InForce
        }
        Some(_) => TargetMatch::InForceBehind(Box::new(obstacle(target))),
        None => obstacle(target),
    };
    let mut all: Vec<_> = targets.iter().map(|&target| (target, target_match(target))).collect();
    all.sort_by_key(|(target, _)| (Reverse(target.rank), &target.key));
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Timestamp;
    use crate::config::{Entry, Rules, validate};

    #[test]
    fn every_target_that_lost_has_a_reason() {
        let targets = [
            Target::example("global", json!({})),
            Target::example("pool", json!({ "nodeLabelSelector": "a=x", "paused": true })),
            Target::example("elsewhere", json!({ "nodeLabelSelector": "a=y" })),
            Target::example("waiting", json!({ "nodeLabelSelector": "a", "priority": 1, "paused": true })),
            Target::example("broken", json!({ "ephemeralSelector": { "nodeNames": ["n"] } })),
        ];
        let targets = Vec::from_iter(&targets);
        let labels = [("a".into(), "x".into())].into();
        let entry = Entry { target: ObjectKey::new("", "pool"), hash: "earlier".into() };
        let validities = validate(&targets, &Rules::example(), &[].into(), Timestamp::from_millis(0));
        let got = target_matches(&targets, &validities, &NodeRef { name: "n", labels: &labels, entry: Some(entry) });
        assert_eq!(
            Vec::from_iter(got.iter().map(|(target, target_match)| format!("{}: {target_match}", target.key))),
            [
                "broken: it is invalid: nodeNames has been set but lastDuration no set; add one, such as 2h",
                "waiting: it is paused",
                "elsewhere: it does not select this node",
                "pool: it wins this node, which keeps earlier content: it is paused",
                "global: pool takes precedence",
            ]
        );
    }
}
