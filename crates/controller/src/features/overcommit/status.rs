//! The status of a NodeOvercommitConfig, from what was decided for its nodes.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use plimsoll_api::WireQuantity;
use plimsoll_api::overcommit::{NodeOvercommitConfigStatus, Totals};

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
    /// A config that has the same selector, and wins.
    pub(super) twin: Option<&'a str>,
    /// The nodes that another config governs, each with that config.
    pub(super) lost: Vec<(&'a str, &'a str)>,
    /// All that it selects, sorted by name.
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
        let is_current = |applied: &AppliedConfig| self.config.grant(applied.is_canary).as_ref() == Some(applied);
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
            canary_nodes: self.config.canary.as_ref().and_then(|_| self.count(NodeResult::is_canary).try_into().ok()),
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
        let matched = self.nodes.len() - self.lost.len();
        if matched == 0 {
            no("NoNodes", format!("No node has labels that match {}", self.config.selector))
        } else if let Some(failure) = self.governed().find_map(|(_, result)| result.failure.as_ref()) {
            no("WriteFailed", format!("{applied} of {matched} nodes advertise their target; {failure}"))
        } else if let Some(nodes) = self.named(|result| result.held_up) {
            no("HeldUp", format!("Pods request more than the target on {nodes}; the amounts step down as pods leave"))
        } else if let Some(nodes) = self.named(|result| result.pausing) {
            let how_long = "which takes up to two minutes after the API server was away";
            no("Progressing", format!("The amounts on {nodes} fall once no pod can be on its way there, {how_long}"))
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
        let winners = BTreeSet::from_iter(self.lost.iter().map(|&(_, config)| config).chain(self.twin));
        let winners = first_few(winners.into_iter().map(Into::into)).unwrap_or_default();
        if self.is_released {
            no("Released", "`plimsoll release` has suspended it; run that with --undo to apply it again")
        } else if self.config.selector.is_empty() && self.config.setting.is_ok() {
            no(
                "NoSelector",
                "An empty selector selects no node; fill in spec.nodeSelector or spec.nodeOvercommitSelectorVal",
            )
        } else if self.config.setting.is_err() && self.twin.is_none() {
            unknown("Invalid", "The spec is not usable")
        } else if self.twin.is_some() || (!self.lost.is_empty() && self.lost.len() == self.nodes.len()) {
            no(
                "Superseded",
                format!("The config {winners} selects the same nodes and wins by age or name; delete one of them"),
            )
        } else if let Some(nodes) = first_few(self.lost.iter().map(|&(node, _)| node.into())) {
            yes("PartlySuperseded", format!("The config {winners} selects {nodes} too and wins there by age or name"))
        } else {
            yes("Newest", "No newer config selects its nodes")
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

/// `None` if there are none.
fn first_few(items: impl Iterator<Item = String>) -> Option<String> {
    Some(plimsoll_core::first_few(3, items)).filter(|text| !text.is_empty())
}
