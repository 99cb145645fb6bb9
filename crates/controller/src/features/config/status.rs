//! What the status of a target says.

use plimsoll_core::config::{Progress, Target, Validity};
use serde_json::{Value, json};

use super::counts::RolloutCounts;

/// A condition that this controller wants in a status.
#[derive(Debug)]
pub(super) struct Condition {
    kind: &'static str,
    status: &'static str,
    pub(super) reason: &'static str,
    pub(super) message: String,
    /// It deserves a Warning Event.
    pub(super) is_trouble: bool,
}

impl Condition {
    pub(super) fn valid(error: Option<(&'static str, String)>) -> Self {
        match error {
            None => Self::new("Valid", "True", "Normal", String::new()),
            Some((reason, message)) => Self::new("Valid", "False", reason, message).trouble(),
        }
    }

    pub(super) fn is_among(&self, conditions: &Value) -> bool {
        items(conditions).any(|stored| stored["type"] == self.kind && stored["reason"] == self.reason)
    }

    fn new(kind: &'static str, status: &'static str, reason: &'static str, mut message: String) -> Self {
        message.truncate(message.floor_char_boundary(2048));
        Self { kind, status, reason, message, is_trouble: false }
    }

    fn trouble(self) -> Self {
        Self { is_trouble: true, ..self }
    }
}

/// The counts and the conditions. `Valid` comes first, where Katalyst's tools look for it.
pub(super) fn of_target(
    target: &Target,
    validity: &Validity,
    progress: Progress,
    counts: &RolloutCounts,
) -> (Value, [Condition; 3]) {
    let fault = if let Validity::Invalid(fault) = validity { Some((fault.reason(), fault.to_string())) } else { None };
    let fields = json!({
        "currentHash": target.hash,
        "targetNodes": progress.nodes,
        "canaryNodes": progress.cutoff,
        "updatedTargetNodes": progress.updated,
        "updatedNodes": counts.updated,
        "appliedNodes": counts.applied,
        "failedNodes": counts.failed,
    });
    let rolled_out = rolled_out(target, fault.is_none().then_some(progress));
    (fields, [Condition::valid(fault), rolled_out, applied(counts)])
}

fn rolled_out(target: &Target, progress: Option<Progress>) -> Condition {
    let unfinished = |reason, message| Condition::new("RolledOut", "False", reason, message);
    let Some(Progress { nodes, cutoff, updated, .. }) = progress else {
        return unfinished("Invalid", "its nodes keep what they have until it is valid".into());
    };
    let count = format!("{updated} of {nodes} nodes are updated");
    match target.canary {
        _ if nodes == 0 => Condition::new("RolledOut", "True", "NoNodes", "it wins no node".into()),
        _ if updated == nodes => Condition::new("RolledOut", "True", "Complete", count),
        _ if target.paused => unfinished("Paused", format!("{count}; unset spec.paused to go on")),
        Some(_) if cutoff == 0 => {
            unfinished("CanaryIsZero", format!("{count}, as the canary comes to no node; raise it")).trouble()
        }
        Some(_) if updated >= cutoff => unfinished("Canary", format!("{count}; raise or remove the canary to go on")),
        _ => unfinished("Progressing", count),
    }
}

fn applied(counts: &RolloutCounts) -> Condition {
    let RolloutCounts { updated, applied, failed, .. } = counts;
    let count = format!("{applied} of {updated} updated nodes report that they run it");
    match &counts.first_failure {
        Some(first) => {
            let message = format!("{failed} of {updated} updated nodes cannot run it; {first}");
            Condition::new("Applied", "False", "Failed", message).trouble()
        }
        None if applied == updated && *updated > 0 => Condition::new("Applied", "True", "Applied", count),
        None => Condition::new("Applied", "Unknown", "Unreported", count),
    }
}

/// `wanted`, then the conditions of others. A transition's time moves only with the status.
pub(super) fn merge(earlier: &Value, wanted: &[Condition], now: &str) -> Value {
    let ours = wanted.iter().map(|Condition { kind, status, reason, message, .. }| {
        let unchanged = items(earlier).find(|stored| stored["type"] == *kind && stored["status"] == *status);
        let since = unchanged.and_then(|stored| stored["lastTransitionTime"].as_str()).unwrap_or(now);
        let mut condition = json!({ "type": kind, "status": status, "reason": reason, "lastTransitionTime": since });
        // Some CRDs require a message. Katalyst leaves an empty one out, which is no reason to write.
        if !message.is_empty() || unchanged.is_none_or(|stored| stored.get("message").is_some()) {
            condition["message"] = json!(message);
        }
        condition
    });
    let foreign = items(earlier).filter(|stored| wanted.iter().all(|ours| stored["type"] != ours.kind));
    ours.chain(foreign.cloned()).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_moves_only_with_the_status_and_foreign_conditions_stay() {
        let foreign = json!({ "type": "Reviewed", "status": "True" });
        let invalid = |message: &str| [Condition::valid(Some(("ValidateFailed", message.into())))];
        let first = merge(&json!([foreign]), &invalid("a"), "first");
        let reworded = merge(&first, &invalid("b"), "second");
        assert_eq!([&reworded[0]["lastTransitionTime"], &reworded[0]["message"]], ["first", "b"]);
        let valid = json!({
            "type": "Valid", "status": "True", "reason": "Normal", "lastTransitionTime": "third", "message": "",
        });
        assert_eq!(merge(&reworded, &[Condition::valid(None)], "third"), json!([valid, foreign]));
    }
}
