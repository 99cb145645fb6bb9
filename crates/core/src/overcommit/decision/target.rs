//! The second step: what the node should advertise, whatever its pods request.

use super::{AdmissionStep, Assignment, Breakdown, NodeInputs};
use crate::overcommit::report::{self, Bound};
use crate::overcommit::{Limit, Ratio, Size};
use crate::{Quantity, Resource};

/// The floor is left at zero.
pub(super) fn target(inputs: &NodeInputs<'_>, assignment: &Assignment, resource: Resource) -> Breakdown {
    let setting = assignment.config.as_ref().map(|config| config.setting.clone()).unwrap_or_default();
    let mut bound = report::bound(resource, &setting, inputs.report, &assignment.reported, inputs.now);
    if inputs.node.is_resting(resource, inputs.now) && bound.ratio.value() > Ratio::ONE {
        bound = Bound { ratio: Ratio::ONE.into(), limit: Limit::Relief, ..bound };
    }
    if inputs.admission == AdmissionStep::Lost {
        bound = Bound { ratio: Ratio::ONE.into(), limit: Limit::AdmissionStep, ..bound };
    }
    let Bound { ratio, limit, estimate } = bound;
    let physical = assignment.size[resource];
    let pinned = assignment.reported.pinned(resource).min(physical.allocatable);
    let mut target = ratio.value().amplify(resource, physical.allocatable, pinned);
    if may_hide_growth(physical, target) {
        target = target - resource.unit();
    }
    if inputs.admission != AdmissionStep::Works {
        target = target.min(inputs.node.status[resource].allocatable).max(physical.allocatable);
    }
    let ceiling = setting.ratios[resource].clone();
    Breakdown { physical, ceiling, estimate, ratio, limit, pinned, target, floor: Quantity::ZERO }
}

/// A kubelet that reserves nothing, and has grown to exactly the advertised amount, reports only its new capacity. That
/// looks like an absurd reservation. Advertising one unit less makes it report the rest, and is harmless otherwise.
fn may_hide_growth(physical: Size, target: Quantity) -> bool {
    target == physical.capacity && physical.capacity.times(4) > physical.allocatable.times(5)
}
