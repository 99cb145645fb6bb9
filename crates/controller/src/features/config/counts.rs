//! How many nodes hold a target's content, and what the programs on them say of it.

use plimsoll_core::config::{CountedMap, Entry, Feedback, GroupVersionResource, Target};

use super::state::NodeConfig;

/// What one node holds of a kind, and how that went.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeApplyStatus {
    entry: Entry,
    is_applied: bool,
    failure: Option<String>,
}

impl NodeApplyStatus {
    pub(super) fn of(node: &str, stored: &NodeConfig, kind: &GroupVersionResource) -> Option<Self> {
        let listed = stored.listed().iter().find(|listed| listed.config_type == *kind)?;
        let crd = kind.crd_name();
        let feedback = stored.feedback.iter().filter(|(of, ..)| *of == crd).map(|(_, by, said)| (by.as_str(), said));
        Some(Self::new(node, listed.entry(), feedback))
    }

    /// `feedback` is what each program on the node says of the kind.
    fn new<'a>(node: &str, entry: Entry, feedback: impl Iterator<Item = (&'a str, &'a Feedback)>) -> Self {
        let mut has_applied = false;
        let mut failure = None;
        for (program, said) in feedback {
            has_applied |= said.applied.as_ref() == Some(&entry.hash);
            if said.failed.as_ref() == Some(&entry.hash) {
                failure = Some(format!("{program} on {node}: {}", said.error.as_deref().unwrap_or_default()));
            }
        }
        Self { entry, is_applied: has_applied && failure.is_none(), failure }
    }
}

/// The nodes that are pointed at a target's current content.
#[derive(Debug, Default, PartialEq)]
pub(super) struct RolloutCounts {
    pub(super) updated: usize,
    pub(super) applied: usize,
    pub(super) failed: usize,
    pub(super) first_failure: Option<String>,
}

impl RolloutCounts {
    pub(super) fn of(Target { key, hash, .. }: &Target, apply_statuses: &CountedMap<NodeApplyStatus>) -> Self {
        Self::sum(
            apply_statuses
                .counts()
                .filter(|(NodeApplyStatus { entry, .. }, _)| entry.target == *key && entry.hash == *hash),
        )
    }

    fn sum<'a>(apply_statuses: impl Iterator<Item = (&'a NodeApplyStatus, usize)>) -> Self {
        apply_statuses.fold(Self::default(), |sum, (apply_status, nodes)| Self {
            updated: sum.updated + nodes,
            applied: sum.applied + nodes * usize::from(apply_status.is_applied),
            failed: sum.failed + nodes * usize::from(apply_status.failure.is_some()),
            first_failure: sum.first_failure.or_else(|| apply_status.failure.clone()),
        })
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_core::config::ObjectKey;

    use super::*;

    #[test]
    fn a_node_counts_as_failed_if_any_program_on_it_has_failed() {
        let [good, old, bad] = [("new", None), ("old", None), ("old", Some(("new", "too hot")))]
            .map(|(has, lacks)| Feedback::new(Some(has), lacks));
        let mut apply_statuses = CountedMap::default();
        for (node, said) in [("a", vec![&good, &old]), ("b", vec![&good, &bad]), ("c", vec![&old]), ("d", vec![])] {
            let entry = Entry { target: ObjectKey::default(), hash: "new".into() };
            apply_statuses.insert(node, NodeApplyStatus::new(node, entry, said.into_iter().map(|said| ("fand", said))));
        }
        let want =
            RolloutCounts { updated: 4, applied: 1, failed: 1, first_failure: Some("fand on b: too hot".into()) };
        assert_eq!(RolloutCounts::sum(apply_statuses.counts()), want);
    }
}
