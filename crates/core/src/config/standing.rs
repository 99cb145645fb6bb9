//! Why one node runs what it runs.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Fault, Key, Member, Target, Verdict};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Standing {
    #[error("it wins this node")]
    InForce,
    #[error("it wins this node, which keeps earlier content: {0}")]
    InForceBehind(Box<Standing>),
    #[error("it is invalid: {0}")]
    Invalid(Fault),
    #[error("its time has run out")]
    Expired,
    #[error("it does not select this node")]
    NotSelected,
    #[error("{0} takes precedence")]
    Outranked(Key),
    #[error("it is paused")]
    Paused,
    #[error("this node is outside its canary")]
    OutsideCanary,
    #[error("the controller has yet to act")]
    Pending,
}

impl Standing {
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

/// Each target's standing with `member`, from the highest rank down.
pub fn standings<'a>(
    targets: &[&'a Target],
    verdicts: &BTreeMap<Key, Verdict>,
    member: &Member<'_>,
) -> Vec<(&'a Target, Standing)> {
    let winner = targets.iter().find(|target| member.entry.as_ref().is_some_and(|entry| entry.target == target.key));
    let obstacle = |target: &Target| match (verdicts.get(&target.key), &target.scope, winner) {
        (Some(Verdict::Invalid(fault)), ..) | (_, Err(fault), _) => Standing::Invalid(fault.clone()),
        (Some(Verdict::Expired), ..) => Standing::Expired,
        (_, Ok(scope), _) if !scope.covers(member.name, member.labels) => Standing::NotSelected,
        (.., Some(winner)) if winner.key != target.key && winner.rank >= target.rank => {
            Standing::Outranked(winner.key.clone())
        }
        _ if target.paused => Standing::Paused,
        _ if target.canary.is_some() => Standing::OutsideCanary,
        _ => Standing::Pending,
    };
    let standing = |target: &Target| match member.entry.as_ref().filter(|entry| entry.target == target.key) {
        Some(entry) if entry.hash == target.hash && !matches!(verdicts.get(&target.key), Some(Verdict::Invalid(_))) => {
            Standing::InForce
        }
        Some(_) => Standing::InForceBehind(Box::new(obstacle(target))),
        None => obstacle(target),
    };
    let mut all: Vec<_> = targets.iter().map(|&target| (target, standing(target))).collect();
    all.sort_by_key(|(target, _)| (Reverse(target.rank), &target.key));
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Timestamp;
    use crate::config::{Entry, Rules, judge};

    #[test]
    fn every_target_that_lost_has_a_reason() {
        let targets = [
            Target::example("global", json!({})),
            Target::example("pool", json!({ "nodeLabelSelector": "a=x", "paused": true })),
            Target::example("elsewhere", json!({ "nodeLabelSelector": "a=y" })),
            Target::example("waiting", json!({ "nodeLabelSelector": "a", "priority": 1, "paused": true })),
            Target::example("broken", json!({ "ephemeralSelector": { "nodeNames": ["n"] } })),
        ];
        let (targets, labels) = (Vec::from_iter(&targets), [("a".into(), "x".into())].into());
        let entry = Entry { target: Key::new("", "pool"), hash: "earlier".into() };
        let verdicts = judge(&targets, &Rules::example(), &[].into(), Timestamp(0));
        let got = standings(&targets, &verdicts, &Member { name: "n", labels: &labels, entry: Some(entry) });
        assert_eq!(
            Vec::from_iter(got.iter().map(|(target, standing)| format!("{}: {standing}", target.key))),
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
