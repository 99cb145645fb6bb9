//! The first step: whether the node is Plimsoll's, and where it stands.

use super::NodeInputs;
use crate::overcommit::report::Reported;
use crate::overcommit::{AppliedConfig, NodeState, PersistedState, PodDemand, Size, StatusWrite, admission};
use crate::{Amounts, PerResource, Quantity, Resource};

/// A node that is Plimsoll's.
pub(super) struct Assignment {
    /// `None` for a node that is on its way out.
    pub(super) config: Option<AppliedConfig>,
    /// What the last decision recorded.
    pub(super) earlier: PersistedState,
    pub(super) reported: Reported,
    pub(super) size: PerResource<Size>,
    /// The allocatable under which pods were bound, whatever the status shows at this moment.
    pub(super) promised: Amounts,
}

pub(super) fn assign(inputs: &NodeInputs<'_>) -> Option<Assignment> {
    let node = inputs.node;
    let earlier = node.record().cloned().unwrap_or_else(|| {
        // Katalyst's annotation is the only other sign that the node has reported before.
        let estimated = PerResource::from_fn(|resource| node.katalyst[resource].realtime_ratio.is_some());
        PersistedState { reported: Reported::at_first(estimated, inputs.expected), ..PersistedState::default() }
    });
    let config = inputs.config.cloned();
    let reported = earlier.reported.updated(inputs.report, inputs.expected);
    let size = PerResource::from_fn(|resource| physical_size(node, resource, reported.pinned(resource)));

    let was_amplified_by_katalyst = Resource::ALL.iter().any(|&r| node.status[r].allocatable > size[r].allocatable);
    let has_marks = node.annotations.is_some() || node.tainted || inputs.was_managed;
    if !(config.is_some() || has_marks || was_amplified_by_katalyst) || size.any(|size| !size.is_stated()) {
        return None;
    }
    // No kubelet reports more than its capacity, so that is an amplified amount whose annotations were lost.
    let size = PerResource::from_fn(|r| Size { allocatable: size[r].allocatable.min(size[r].capacity), ..size[r] });
    Some(Assignment { config, earlier, reported, size, promised: Amounts::from_fn(|r| promised(node, r, size[r])) })
}

fn physical_size(node: &NodeState, resource: Resource, pinned: Quantity) -> Size {
    let status = node.status[resource];
    let Some(annotations) = &node.annotations else {
        return node.katalyst[resource].physical(resource, status, pinned);
    };
    // A status that missed the admission step counts only where it is lower. A higher one is a grown node, or an
    // amplified one under annotations that someone turned back, and only the kubelet's next report can tell which.
    let enforced = annotations.enforced[resource];
    let lower = Size::from_fn(|it| if status[it] <= enforced.physical[it] { status[it] } else { Quantity::ZERO });
    let missed = StatusWrite { stored: enforced.advertised, incoming: lower, ..StatusWrite::default() };
    enforced.admit(resource, &missed).physical
}

/// An amount that was advertised stays promised even if the kubelet has just undone it, unless hardware was lost.
fn promised(node: &NodeState, resource: Resource, physical: Size) -> Quantity {
    let advertised = match &node.annotations {
        Some(annotations) => annotations.enforced[resource].with_physical(resource, physical).advertised,
        None => node.katalyst[resource].overcommit,
    };
    advertised.allocatable.max(node.status[resource].allocatable)
}

impl Assignment {
    /// The kubelet's allocatable.
    pub(super) fn physical(&self) -> Amounts {
        Amounts::from_fn(|resource| self.size[resource].allocatable)
    }

    pub(super) fn capacity(&self) -> Amounts {
        Amounts::from_fn(|resource| self.size[resource].capacity)
    }

    /// What the kubelet runs, whether or not the API server has it.
    pub(super) fn accepted(&self, pods: &PodDemand) -> Amounts {
        pods.accepted + self.reported.unmirrored.granted()
    }

    /// Whether the machine has less than the `earlier` capacity. What lost hardware once advertised is no promise.
    pub(super) fn has_shrunk_since(&self, earlier: Amounts, resource: Resource) -> bool {
        admission::resize(resource, earlier[resource], self.size[resource].capacity).is_lt()
    }
}
