//! From the state to the core's decision. The reconciler and the commands both come through here, so they agree.

use plimsoll_api::overcommit::annotations;
use plimsoll_core::estimate::Climb;
use plimsoll_core::overcommit::{AdmissionStep, Decision, Guard, NodeInputs, PodDemand, decide};
use plimsoll_core::{PerResource, Timestamp};

use crate::options::DecisionOptions;
use crate::state::{Cluster, NodeEntry, PodView};

/// What a decision rests on besides the state.
#[derive(Clone, Copy)]
pub(crate) struct Circumstances<'a> {
    pub(crate) admission: AdmissionStep,
    pub(crate) guard: Guard,
    pub(crate) pods: PodView<'a>,
    pub(crate) now: Timestamp,
}

/// `None` means that the node is not Plimsoll's to touch.
pub(crate) fn decide_for(
    cluster: &Cluster,
    node: &NodeEntry,
    options: &DecisionOptions,
    Circumstances { admission, guard, pods, now }: Circumstances<'_>,
) -> Option<Decision> {
    if annotations::newer_version(&node.annotations).is_some() {
        return None;
    }
    // With overcommit off, a node that another program has amplified is that one's.
    if !options.overcommit && !node.is_managed() {
        return None;
    }
    let mut report = cluster.reports.get(&node.name).map(|entry| entry.report.clone()).unwrap_or_default();
    let climb = cluster.climb(node, now).filter(|_| options.overcommit);
    if let Some(Climb { rungs, .. }) = climb {
        report.estimates = PerResource::from_fn(|resource| rungs[resource].ratio.to_string().parse().ok());
    }
    let mut expected = options.expected_from(&node.labels);
    expected.estimate |= cluster.pool_has_an_estimate(cluster.pool_of(&node.name));
    let pods = &cluster.demand(&node.name, pods, now);
    decide(&NodeInputs {
        node: &node.state,
        config: cluster.config_of(node).filter(|_| options.overcommit),
        report: &report,
        climb,
        expected,
        was_managed: node.has_a_lesser_mark() || has_lost_its_marks(cluster, node, pods),
        pods,
        admission,
        guard,
        now,
    })
}

/// Whether the Node was replaced by a copy without its pool's label and its annotations, while it depended on them.
fn has_lost_its_marks(cluster: &Cluster, node: &NodeEntry, pods: &PodDemand) -> bool {
    let needs_them = pods.accepted.exceeds(node.state.allocatable());
    needs_them && cluster.configs.values().any(|config| config.status.matched_node_list.contains(&node.name))
}
