//! The status of a NodeOvercommitConfig, from what was decided for its nodes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use plimsoll_api::WireQuantity;
use plimsoll_api::overcommit::{NodeOvercommitConfigStatus, Totals, katalyst};

use plimsoll_core::Amounts;
use plimsoll_core::overcommit::{AppliedConfig, Config};
use plimsoll_core::relief::PoolSize;

use super::results::NodeResult;
use crate::admission::Enforcement;
use crate::guard::Guarding;
use crate::state::{Overloaded, PodUse};

/// One config and its pool.
pub(super) struct PoolStatus<'a> {
    pub(super) config: &'a Config,
    pub(super) is_released: bool,
    pub(super) generation: Option<i64>,
    /// The usable config with the highest precedence for this pool.
    pub(super) winner: Option<&'a Config>,
    /// Sorted by name.
    pub(super) nodes: Vec<(&'a String, &'a NodeResult)>,
    pub(super) enforcement: Enforcement,
    pub(super) guarding: Guarding,
    pub(super) katalyst_webhook: bool,
    /// Only those whose measurement is fresh.
    pub(super) overloads: Vec<Overloaded>,
    pub(super) size: PoolSize,
}

/// What a condition says.
#[derive(Clone)]
struct Finding {
    /// `None` is the status Unknown.
    holds: Option<bool>,
    reason: &'static str,
    message: String,
}

fn yes(reason: &'static str, message: impl Into<String>) -> Finding {
    Finding { holds: Some(true), reason, message: message.into() }
}

fn no(reason: &'static str, message: impl Into<String>) -> Finding {
    Finding { holds: Some(false), reason, message: message.into() }
}

fn unknown(reason: &'static str, message: impl Into<String>) -> Finding {
    Finding { holds: None, reason, message: message.into() }
}

impl PoolStatus<'_> {
    pub(super) fn governed(&self) -> impl Iterator<Item = (&String, &NodeResult)> + Clone {
        let is_ours = |result: &NodeResult| {
            result.applied_config.as_ref().is_some_and(|applied_config| applied_config.config == self.config.name)
        };
        self.nodes.iter().copied().filter(move |(_, result)| is_ours(result))
    }

    pub(super) fn count(&self, test: fn(&NodeResult) -> bool) -> usize {
        self.governed().filter(|(_, result)| test(result)).count()
    }

    /// Nodes that are at the target of the spec as it is now, and not of an earlier one.
    pub(super) fn applied(&self) -> usize {
        let is_current = |applied_config: &AppliedConfig| self.config.setting.as_ref() == Ok(&applied_config.setting);
        self.governed()
            .filter(|(_, result)| result.at_target && result.applied_config.as_ref().is_some_and(is_current))
            .count()
    }

    pub(super) fn total(&self, amounts: fn(&NodeResult) -> Amounts) -> Amounts {
        self.governed().map(|(_, result)| amounts(result)).sum()
    }

    /// A condition keeps its time from `earlier` unless its status has changed.
    pub(super) fn status(&self, earlier: &[Condition], now: &Time) -> NodeOvercommitConfigStatus {
        let valid = self.valid();
        let active = self.active();
        let enforced = self.enforced();
        let findings = [
            ("Ready", Some(self.ready([&valid, &active, &enforced]))),
            ("Valid", Some(valid)),
            ("Active", Some(active)),
            ("Enforced", Some(enforced)),
            ("Guarded", Some(self.guarded())),
            ("EstimatesFresh", Some(self.estimates())),
            ("MemoryOvercommitted", self.memory()),
            ("Overloaded", self.overloaded()),
            ("PinningKnown", self.pinning()),
            ("SoleAdmissionStep", self.sole_admission_step()),
        ];
        let conditions = findings.into_iter().filter_map(|(kind, finding)| {
            let Finding { holds, reason, message } = finding?;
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
            held_up_nodes: self.count(|result| result.held_up).try_into().ok(),
            physical: totals(|result| result.physical),
            advertised: totals(|result| result.advertised),
            conditions: conditions.collect(),
        }
    }

    fn ready(&self, prerequisites: [&Finding; 3]) -> Finding {
        if let Some(unmet) = prerequisites.into_iter().find(|finding| finding.holds == Some(false)) {
            return unmet.clone();
        }
        let applied = self.applied();
        let matched = self.nodes.len();
        if matched == 0 {
            no("NoNodes", format!("No node has the label {}={}", katalyst::POOL_LABEL, self.config.pool))
        } else if let Some(failure) = self.governed().find_map(|(_, result)| result.failure.as_ref()) {
            no("WriteFailed", format!("{applied} of {matched} nodes advertise their target; {failure}"))
        } else if let Some(nodes) = self.named(|result| result.held_up) {
            no("HeldUp", format!("Pods request more than the target on {nodes}; the amounts step down as pods leave"))
        } else {
            let message = format!("{applied} of {matched} nodes advertise their target");
            if applied == matched { yes("Applied", message) } else { no("Progressing", message) }
        }
    }

    fn valid(&self) -> Finding {
        match &self.config.setting {
            Ok(_) => yes("Valid", "The spec is usable"),
            Err(error) => no("Invalid", format!("{error}. Until then, its nodes keep their last good ratio")),
        }
    }

    fn active(&self) -> Finding {
        match self.winner {
            _ if self.is_released => {
                no("Released", "`plimsoll release` has suspended it; run that with --undo to apply it again")
            }
            _ if self.config.pool.is_empty() => {
                no("NoSelector", "An empty spec.nodeOvercommitSelectorVal selects nothing; name a pool")
            }
            Some(winner) if winner.name == self.config.name => yes("Newest", "No newer config selects this pool"),
            Some(winner) if winner.precedence() > self.config.precedence() => no(
                "Superseded",
                format!("The config {} selects the same pool and wins; delete one of the two", winner.name),
            ),
            _ => unknown("Invalid", "The spec is not usable"),
        }
    }

    fn enforced(&self) -> Finding {
        match &self.enforcement {
            Enforcement::Untested | Enforcement::Assumed => {
                unknown("Untested", "The admission step has not been tested yet")
            }
            Enforcement::Working(mode) => yes(mode.reason(), format!("The {mode} holds nodes to their amounts")),
            Enforcement::Broken { why, .. } => no("NotEnforced", format!("No node grows, because {why}")),
        }
    }

    fn guarded(&self) -> Finding {
        match &self.guarding {
            Guarding::Untested | Guarding::Assumed => unknown("Untested", "The guard has not been tested yet"),
            Guarding::Answers => yes("GuardAnswers", "The guard reviews each binding, so no node needs a taint"),
            Guarding::Silent(why) => no("GuardSilent", format!("Held-up nodes are tainted, because {why}")),
            Guarding::Off => no("GuardOff", "Held-up nodes are tainted, because the controller has --guard=false"),
        }
    }

    fn estimates(&self) -> Finding {
        if let Some(nodes) = self.named(|result| result.estimate_expired) {
            no(
                "EstimateExpired",
                format!(
                    "The estimate is too old or gone on {nodes}, which puts the ratio at 1; check the agent, or set \
                     spec.enableDynamicOvercommit to false"
                ),
            )
        } else if let Some(nodes) = self.named(|result| result.estimate_awaited) {
            no("EstimateAwaited", format!("The ratio stays at 1 on {nodes} until the agent reports an estimate"))
        } else if let Some(nodes) = self.named(|result| result.estimate_undated) {
            unknown(
                "EstimateUndated",
                format!("The estimate on {nodes} has no date, as Katalyst's agent writes it, so it does not expire"),
            )
        } else {
            yes("Fresh", "No node lacks an estimate that it needs")
        }
    }

    /// It has no figures, which would make it change with every sample.
    fn overloaded(&self) -> Option<Finding> {
        let describe = |it: &Overloaded| {
            let mut pods = Vec::from_iter(it.largest_pods().iter().map(PodUse::name));
            pods.sort_unstable();
            format!(
                "{} in {} since {} (largest pods: {})",
                it.node,
                it.resource.name(),
                it.overload.since,
                pods.join(", ")
            )
        };
        let overloads = first_few(self.overloads.iter().map(describe))?;
        let PoolSize { nodes, overloaded } = self.size;
        Some(match self.size.is_overloaded() {
            true => yes(
                "PoolOverloaded",
                format!("{overloaded} of {nodes} nodes are overloaded, so relief has slowed down: {overloads}"),
            ),
            false => yes("NodesOverloaded", format!("Overloaded: {overloads}")),
        })
    }

    fn pinning(&self) -> Option<Finding> {
        let nodes = self.named(|result| result.unknown_pinning)?;
        let message = format!("A ratio stays at 1 on {nodes} until the agent says what the kubelet pins; read its log");
        Some(no("UnknownPinning", message))
    }

    fn memory(&self) -> Option<Finding> {
        if let Some(nodes) = self.named(|result| result.protected_memory) {
            let message =
                format!("Memory stays at 1 on {nodes}: MemoryQoS has the kernel protect all that pods request");
            return Some(no("ProtectedMemory", message));
        }
        let nodes = self.named(|result| result.static_memory)?;
        let message =
            format!("Memory stays at 1 on {nodes}: the kubelet's Static memory manager would refuse pods beyond it");
        Some(no("StaticMemoryManager", message))
    }

    fn sole_admission_step(&self) -> Option<Finding> {
        self.katalyst_webhook.then(|| no("KatalystWebhookRegistered", crate::admission::KATALYST_WARNING))
    }

    fn named(&self, test: fn(&NodeResult) -> bool) -> Option<String> {
        first_few(self.governed().filter(|(_, result)| test(result)).map(|(name, _)| name.clone()))
    }
}

/// Such as `node-a, node-b, node-c and 2 more`.
fn first_few(mut items: impl Iterator<Item = String>) -> Option<String> {
    let first: Vec<_> = items.by_ref().take(3).collect();
    match (first.join(", "), items.count()) {
        (first, _) if first.is_empty() => None,
        (first, 0) => Some(first),
        (first, more) => Some(format!("{first} and {more} more")),
    }
}
