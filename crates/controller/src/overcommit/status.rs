//! The status of a NodeOvercommitConfig, from what was decided for its nodes.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use plimsoll_api::WireQuantity;
use plimsoll_api::overcommit::{NodeOvercommitConfigStatus, Totals, katalyst};
use plimsoll_core::overcommit::{AppliedConfig, Config, Decision, EstimateState, Limit, NodeAnnotations};
use plimsoll_core::{Amounts, Resource};

use crate::admission::Enforcement;

/// What a decision for one node came to. The default is a node that was left alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Outcome {
    pub(crate) applied_config: Option<AppliedConfig>,
    pub(super) at_target: bool,
    pub(crate) held_up: bool,
    pub(super) physical: Amounts,
    pub(super) advertised: Amounts,
    pub(super) estimate_expired: bool,
    pub(super) estimate_awaited: bool,
    pub(super) estimate_undated: bool,
    pub(super) static_memory: bool,
    pub(super) protected_memory: bool,
    pub(super) unknown_pinning: bool,
    /// Why the decision could not be written.
    pub(crate) failure: Option<String>,
    /// By UID.
    pub(super) oversized_pods: BTreeSet<String>,
}

impl Outcome {
    pub(super) fn new(decision: &Decision, enforced: bool, oversized_pods: BTreeSet<String>) -> Self {
        let why = &decision.why;
        Self {
            applied_config: decision.annotations.as_ref().and_then(NodeAnnotations::applied_config).cloned(),
            at_target: enforced
                && Resource::ALL.iter().all(|&r| decision.status[r].allocatable == why[r].target.allocatable),
            held_up: why.any(|why| why.is_held_up()),
            physical: decision.physical(),
            advertised: Amounts::from_fn(|r| decision.status[r].allocatable),
            estimate_expired: why.any(|why| why.estimate == EstimateState::Expired),
            estimate_awaited: why.any(|why| why.estimate == EstimateState::Awaited && why.limit == Limit::Estimate),
            estimate_undated: why.any(|why| matches!(why.estimate, EstimateState::Undated(_))),
            static_memory: why.memory.limit == Limit::StaticMemoryManager,
            protected_memory: why.memory.limit == Limit::ProtectedMemory,
            unknown_pinning: why.any(|why| why.limit == Limit::UnknownPinning),
            failure: None,
            oversized_pods,
        }
    }
}

/// One config and its pool.
pub(super) struct Pool<'a> {
    pub(super) config: &'a Config,
    pub(super) is_released: bool,
    pub(super) generation: Option<i64>,
    /// The usable config with the highest precedence for this pool.
    pub(super) winner: Option<&'a Config>,
    /// Sorted by name.
    pub(super) nodes: Vec<(&'a String, &'a Outcome)>,
    pub(super) enforcement: Enforcement,
    pub(super) katalyst_webhook: bool,
}

/// A condition's status, reason and message.
type Verdict = (Option<bool>, &'static str, String);

impl Pool<'_> {
    pub(super) fn governed(&self) -> impl Iterator<Item = (&String, &Outcome)> + Clone {
        let is_ours = |outcome: &Outcome| {
            outcome.applied_config.as_ref().is_some_and(|applied_config| applied_config.config == self.config.name)
        };
        self.nodes.iter().copied().filter(move |(_, outcome)| is_ours(outcome))
    }

    pub(super) fn count(&self, test: fn(&Outcome) -> bool) -> usize {
        self.governed().filter(|(_, outcome)| test(outcome)).count()
    }

    /// Nodes that are at the target of the spec as it is now, and not of an earlier one.
    pub(super) fn applied(&self) -> usize {
        let is_current = |applied_config: &AppliedConfig| self.config.setting.as_ref() == Ok(&applied_config.setting);
        self.governed()
            .filter(|(_, outcome)| outcome.at_target && outcome.applied_config.as_ref().is_some_and(is_current))
            .count()
    }

    pub(super) fn total(&self, amounts: fn(&Outcome) -> Amounts) -> Amounts {
        self.governed().map(|(_, outcome)| amounts(outcome)).sum()
    }

    /// A condition keeps its time from `earlier` unless its status has changed.
    pub(super) fn status(&self, earlier: &[Condition], now: &Time) -> NodeOvercommitConfigStatus {
        let valid = self.valid();
        let active = self.active();
        let enforced = self.enforced();
        let verdicts = [
            ("Ready", Some(self.ready([&valid, &active, &enforced]))),
            ("Valid", Some(valid)),
            ("Active", Some(active)),
            ("Enforced", Some(enforced)),
            ("EstimatesFresh", Some(self.estimates())),
            ("MemoryOvercommitted", self.memory()),
            ("PinningKnown", self.pinning()),
            ("SoleAdmissionStep", self.sole_admission_step()),
        ];
        let conditions = verdicts.into_iter().filter_map(|(kind, verdict)| {
            let (holds, reason, message) = verdict?;
            let status = holds.map_or("Unknown", |holds| if holds { "True" } else { "False" });
            let unchanged = earlier.iter().find(|condition| condition.type_ == kind && condition.status == status);
            Some(Condition {
                type_: kind.into(),
                status: status.into(),
                reason: reason.into(),
                message,
                observed_generation: self.generation,
                last_transition_time: unchanged.map_or(now, |condition| &condition.last_transition_time).clone(),
            })
        });
        let totals = |amounts| {
            let total = self.total(amounts);
            Some(Totals { cpu: WireQuantity::new(total.cpu), memory: WireQuantity::new(total.memory) })
        };
        NodeOvercommitConfigStatus {
            matched_node_list: self.nodes.iter().map(|&(name, _)| name.clone()).collect(),
            observed_generation: self.generation,
            matched_nodes: self.nodes.len().try_into().ok(),
            applied_nodes: self.applied().try_into().ok(),
            held_up_nodes: self.count(|outcome| outcome.held_up).try_into().ok(),
            physical: totals(|outcome| outcome.physical),
            advertised: totals(|outcome| outcome.advertised),
            conditions: conditions.collect(),
        }
    }

    fn ready(&self, prerequisites: [&Verdict; 3]) -> Verdict {
        if let Some(unmet) = prerequisites.into_iter().find(|verdict| verdict.0 == Some(false)) {
            return unmet.clone();
        }
        let applied = self.applied();
        let matched = self.nodes.len();
        if matched == 0 {
            (Some(false), "NoNodes", format!("No node has the label {}={}", katalyst::POOL_LABEL, self.config.pool))
        } else if let Some(failure) = self.governed().find_map(|(_, outcome)| outcome.failure.as_ref()) {
            (Some(false), "WriteFailed", format!("{applied} of {matched} nodes advertise their target; {failure}"))
        } else if let Some(nodes) = self.named(|outcome| outcome.held_up) {
            (
                Some(false),
                "HeldUp",
                format!("Pods request more than the target on {nodes}; the amounts step down as pods leave"),
            )
        } else {
            let reason = if applied == matched { "Applied" } else { "Progressing" };
            (Some(applied == matched), reason, format!("{applied} of {matched} nodes advertise their target"))
        }
    }

    fn valid(&self) -> Verdict {
        match &self.config.setting {
            Ok(_) => (Some(true), "Valid", "The spec is usable".into()),
            Err(error) => {
                (Some(false), "Invalid", format!("{error}. Until then, its nodes keep their last good ratio"))
            }
        }
    }

    fn active(&self) -> Verdict {
        match self.winner {
            _ if self.is_released => (
                Some(false),
                "Released",
                "`plimsoll release` has set it aside; run that with --undo to apply it again".into(),
            ),
            _ if self.config.pool.is_empty() => (
                Some(false),
                "NoSelector",
                "An empty spec.nodeOvercommitSelectorVal selects nothing; name a pool".into(),
            ),
            Some(winner) if winner.name == self.config.name => {
                (Some(true), "Newest", "No newer config selects this pool".into())
            }
            Some(winner) if winner.precedence() > self.config.precedence() => (
                Some(false),
                "Superseded",
                format!("The config {} selects the same pool and wins; delete one of the two", winner.name),
            ),
            _ => (None, "Invalid", "The spec is not usable".into()),
        }
    }

    fn enforced(&self) -> Verdict {
        match &self.enforcement {
            Enforcement::Untested | Enforcement::Assumed => {
                (None, "Untested", "The admission step has not been tested yet".into())
            }
            Enforcement::Working(mode) => {
                (Some(true), mode.reason(), format!("The {mode} holds nodes to their amounts"))
            }
            Enforcement::Broken(why) => (Some(false), "NotEnforced", format!("No node grows, because {why}")),
        }
    }

    fn estimates(&self) -> Verdict {
        if let Some(nodes) = self.named(|outcome| outcome.estimate_expired) {
            (
                Some(false),
                "EstimateExpired",
                format!(
                    "The estimate is too old or gone on {nodes}, which puts the ratio at 1; check the agent, or set \
                     spec.enableDynamicOvercommit to false"
                ),
            )
        } else if let Some(nodes) = self.named(|outcome| outcome.estimate_awaited) {
            (
                Some(false),
                "EstimateAwaited",
                format!("The ratio stays at 1 on {nodes} until the agent reports an estimate"),
            )
        } else if let Some(nodes) = self.named(|outcome| outcome.estimate_undated) {
            (
                None,
                "EstimateUndated",
                format!("The estimate on {nodes} has no date, as Katalyst's agent writes it, so it does not expire"),
            )
        } else {
            (Some(true), "Fresh", "No node lacks an estimate that it needs".into())
        }
    }

    fn pinning(&self) -> Option<Verdict> {
        let nodes = self.named(|outcome| outcome.unknown_pinning)?;
        let message = format!("A ratio stays at 1 on {nodes} until the agent says what the kubelet pins; read its log");
        Some((Some(false), "UnknownPinning", message))
    }

    fn memory(&self) -> Option<Verdict> {
        if let Some(nodes) = self.named(|outcome| outcome.protected_memory) {
            let message =
                format!("Memory stays at 1 on {nodes}: MemoryQoS has the kernel protect all that pods request");
            return Some((Some(false), "ProtectedMemory", message));
        }
        let nodes = self.named(|outcome| outcome.static_memory)?;
        let message =
            format!("Memory stays at 1 on {nodes}: the kubelet's Static memory manager would refuse pods beyond it");
        Some((Some(false), "StaticMemoryManager", message))
    }

    fn sole_admission_step(&self) -> Option<Verdict> {
        self.katalyst_webhook
            .then(|| (Some(false), "KatalystWebhookRegistered", crate::admission::KATALYST_WARNING.into()))
    }

    /// Such as `node-a, node-b, node-c and 2 more`.
    fn named(&self, test: fn(&Outcome) -> bool) -> Option<String> {
        let mut names = self.governed().filter(|(_, outcome)| test(outcome)).map(|(name, _)| name.as_str());
        let first: Vec<_> = names.by_ref().take(3).collect();
        match (first.join(", "), names.count()) {
            (first, _) if first.is_empty() => None,
            (first, 0) => Some(first),
            (first, more) => Some(format!("{first} and {more} more")),
        }
    }
}
