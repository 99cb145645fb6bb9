//! What the last decision for each node came to.

use std::collections::{BTreeSet, HashMap};

use plimsoll_core::overcommit::{AppliedConfig, Decision, EstimateState, Limit, NodeAnnotations, Phase};
use plimsoll_core::{Amounts, Resource};

use crate::state::NodeEntry;

/// By node.
#[derive(Default)]
pub(super) struct Results {
    by_node: HashMap<String, NodeResult>,
    held_up_count: i64,
}

impl Results {
    pub(super) fn get(&self, node: &str) -> Option<&NodeResult> {
        self.by_node.get(node)
    }

    pub(super) fn held_up_count(&self) -> i64 {
        self.held_up_count
    }

    /// `None` forgets the node. Returns its previous result.
    pub(super) fn set(&mut self, node: &str, result: Option<NodeResult>) -> Option<NodeResult> {
        let previous = self.by_node.remove(node);
        if previous.as_ref().is_some_and(|previous| previous.held_up) {
            self.held_up_count -= 1;
        }
        if let Some(result) = result {
            self.held_up_count += i64::from(result.held_up);
            self.by_node.insert(node.into(), result);
        }
        previous
    }
}

/// What a decision for one node came to. The default is a node that was left alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeResult {
    pub(crate) applied_config: Option<AppliedConfig>,
    pub(super) at_target: bool,
    pub(crate) held_up: bool,
    pub(super) pausing: bool,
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

impl NodeResult {
    pub(super) fn is_canary(&self) -> bool {
        self.applied_config.as_ref().is_some_and(|applied_config| applied_config.is_canary)
    }

    /// As far as the Node shows what an earlier leader concluded.
    pub(super) fn found_on(node: &NodeEntry) -> Self {
        Self { held_up: node.state.is_held_up(), ..Self::default() }
    }

    pub(super) fn new(decision: &Decision, enforced: bool, oversized_pods: BTreeSet<String>) -> Self {
        let why = &decision.why;
        Self {
            applied_config: decision.annotations.as_ref().and_then(NodeAnnotations::applied_config).cloned(),
            at_target: enforced && Resource::ALL.iter().all(|&r| decision.status[r].allocatable == why[r].target),
            held_up: why.any(|why| why.is_held_up()),
            pausing: matches!(decision.phase, Phase::Pausing { .. }),
            physical: decision.physical(),
            advertised: decision.allocatable(),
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
