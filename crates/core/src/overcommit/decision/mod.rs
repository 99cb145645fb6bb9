//! The controller's decision for one node.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::floor::Fall;
use super::report::{self, Bound, Reported};
use super::{
    AgentReport, AppliedConfig, Config, DAEMON_GRACE, Daemon, EnforcedAmounts, EstimateState, Expected,
    KatalystAnnotations, Limit, PodDemand, Setting, Size, StatusWrite, WrittenRatio, selection,
};
use crate::{Amounts, PerResource, Quantity, Resource, Timestamp};

/// How long the taint stands before a fall, so that bindings already under way land first.
const FENCE: Duration = Duration::from_secs(2);
/// How long the annotations stay on a node that is back at its physical size, in case a late binding needs them.
const LINGER: Duration = Duration::from_secs(5);

/// What a Node object says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeState {
    /// The value of the pool label, or empty.
    pub pool: String,
    pub status: PerResource<Size>,
    pub annotations: Option<NodeAnnotations>,
    pub katalyst: PerResource<KatalystAnnotations>,
    pub tainted: bool,
}

/// What Plimsoll keeps on a Node that it manages.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeAnnotations {
    pub enforced: PerResource<EnforcedAmounts>,
    /// Whether the pods, and the shares kept for daemons, come to more than is physically there.
    pub overfull: PerResource<bool>,
    /// `None` if it is missing or damaged.
    pub record: Option<PersistedState>,
}

/// What one decision hands to the next, across restarts. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistedState {
    #[serde(rename = "grant", skip_serializing_if = "Option::is_none")]
    applied_config: Option<AppliedConfig>,
    reported: Reported,
    #[serde(skip_serializing_if = "Option::is_none")]
    fall: Option<Fall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tainted_at: Option<Timestamp>,
    /// Kept only while the node is held up.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    daemons: BTreeMap<String, Daemon>,
}

/// Everything that a decision rests on.
#[derive(Clone, Copy, Debug)]
pub struct NodeInputs<'a> {
    pub node: &'a NodeState,
    /// At least the configs of the node's pool and the one that its record names.
    pub configs: &'a [&'a Config],
    pub report: &'a AgentReport,
    pub expected: Expected,
    pub load: &'a PodDemand,
    /// Whether the admission step works. Without it the kubelet would undo any growth under the new pods.
    pub enforced: bool,
    pub now: Timestamp,
}

/// What the Node should say, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub status: PerResource<Size>,
    /// `None` lets go of the node.
    pub annotations: Option<NodeAnnotations>,
    pub tainted: bool,
    pub why: PerResource<Breakdown>,
    /// When the passing of time alone will change this decision.
    pub recheck_at: Option<Timestamp>,
}

/// The steps from the physical amount of one resource to the advertised one.
#[derive(Clone, Debug, PartialEq)]
pub struct Breakdown {
    pub physical: Size,
    pub ceiling: WrittenRatio,
    pub estimate: EstimateState,
    pub ratio: WrittenRatio,
    pub limit: Limit,
    pub pinned: Quantity,
    pub target: Size,
    pub floor: Quantity,
}

impl Decision {
    /// The kubelet's allocatable.
    pub fn physical(&self) -> Amounts {
        Amounts::from_fn(|resource| self.why[resource].physical.allocatable)
    }
}

impl Breakdown {
    /// The allocatable at which the node comes to rest.
    pub fn advertised(&self) -> Quantity {
        self.target.allocatable.max(self.floor)
    }

    /// Whether pods keep the node above its target.
    pub fn is_held_up(&self) -> bool {
        self.floor > self.target.allocatable
    }

    /// The ratio that Katalyst's scheduler plugin must find beside the ceiling to arrive at the one in force.
    pub fn realtime_ratio(&self) -> Option<&WrittenRatio> {
        match (&self.estimate, self.limit) {
            (EstimateState::Dated(estimate) | EstimateState::Undated(estimate), Limit::Config) => Some(estimate),
            (_, Limit::Config) => None,
            _ => Some(&self.ratio),
        }
    }
}

impl NodeAnnotations {
    pub fn applied_config(&self) -> Option<&AppliedConfig> {
        self.record.as_ref()?.applied_config.as_ref()
    }
}

impl NodeState {
    /// Whether a write reached the status without passing the admission step.
    pub fn has_drifted(&self) -> bool {
        self.annotations.as_ref().is_some_and(|annotations| {
            Resource::ALL.iter().any(|&r| self.status[r] != annotations.enforced[r].advertised)
        })
    }

    fn record(&self, expected: Expected) -> PersistedState {
        self.annotations.as_ref().and_then(|annotations| annotations.record.clone()).unwrap_or_else(|| {
            // Katalyst's annotation is the only other sign that the node has reported before.
            let estimated = PerResource::from_fn(|resource| self.katalyst[resource].realtime_ratio.is_some());
            PersistedState { reported: Reported::at_first(estimated, expected), ..PersistedState::default() }
        })
    }

    fn baseline(&self, resource: Resource, pinned: Quantity) -> Baseline {
        let status = self.status[resource];
        let katalyst = &self.katalyst[resource];
        let Some(annotations) = &self.annotations else {
            let physical = katalyst.physical(resource, status, pinned);
            // Katalyst's amount counts as advertised even if the kubelet has just undone it.
            return Baseline { physical, promised: status.allocatable.max(katalyst.overcommit.allocatable) };
        };
        // A status above the physical size is a grown node, or an amplified one under annotations that someone turned back.
        // Only the admission step can tell which, at the kubelet's next report.
        let recorded = annotations.enforced[resource].physical;
        let at_most_physical =
            Size::from_fn(|field| if status[field] <= recorded[field] { status[field] } else { Quantity::ZERO });
        let missed_write = StatusWrite {
            stored: annotations.enforced[resource].advertised,
            incoming: at_most_physical,
            ..StatusWrite::default()
        };
        let enforced = annotations.enforced[resource].admit(resource, &missed_write);
        Baseline { physical: enforced.physical, promised: enforced.advertised.allocatable.max(status.allocatable) }
    }
}

/// Where one resource of a node stands before the decision.
struct Baseline {
    physical: Size,
    /// The allocatable under which pods were bound, whatever the status shows at this moment.
    promised: Quantity,
}

/// Decides what a node advertises. `None` means that the node is not Plimsoll's to touch.
pub fn decide(inputs: &NodeInputs<'_>) -> Option<Decision> {
    let &NodeInputs { node, load, now, .. } = inputs;
    let earlier = node.record(inputs.expected);
    let applied_config = selection::select(&node.pool, inputs.configs, earlier.applied_config.as_ref());
    let reported = earlier.reported.updated(inputs.report, inputs.expected);
    let baseline = PerResource::from_fn(|resource| node.baseline(resource, reported.pinned(resource)));
    let amplified = Resource::ALL.iter().any(|&r| node.status[r].allocatable > baseline[r].physical.allocatable);
    let is_ours = applied_config.is_some() || node.annotations.is_some() || node.tainted || amplified;
    if !is_ours || baseline.any(|baseline| !baseline.physical.is_stated()) {
        return None;
    }

    let capacity = Amounts::from_fn(|r| baseline[r].physical.capacity);
    let last_fall = earlier.fall.map(|fall| fall.as_of(capacity, now));
    let daemons = load.daemons_with(&earlier.daemons, now);
    let absent = || daemons.values().filter(|daemon| daemon.left_at.is_some());
    let reserved: Amounts = absent().map(|daemon| daemon.share).sum();
    let setting = applied_config.as_ref().map(|applied_config| applied_config.setting.clone()).unwrap_or_default();
    let why = PerResource::from_fn(|resource| {
        let floor = load.floor(resource, baseline[resource].promised, reserved[resource], last_fall.as_ref(), now);
        reason(inputs, resource, &setting, &reported, baseline[resource].physical, floor)
    });
    let held_up = why.any(Breakdown::is_held_up);

    // The scheduler may already have placed waiting pods in the room that a fall takes away.
    let wanted = Amounts::from_fn(|r| why[r].advertised());
    let on_offer = Amounts::from_fn(|r| node.status[r].allocatable.min(baseline[r].promised));
    let fall_is_risky = Resource::ALL.iter().any(|&r| {
        wanted[r] < on_offer[r] && load.waiting[r] > Quantity::ZERO && load.requested[r] + load.waiting[r] > wanted[r]
    });
    let tainted_at = earlier.tainted_at.filter(|_| node.tainted).map_or(now, |at| at.min(now));
    let fencing = fall_is_risky && now < tainted_at + FENCE;
    let status = PerResource::from_fn(|r| {
        let allocatable = if fencing { wanted[r].max(on_offer[r]) } else { wanted[r] };
        let amounts = Size { allocatable, capacity: why[r].target.capacity.max(allocatable) };
        Size::from_fn(|field| amounts[field].written_like(why[r].physical[field]))
    });
    // The DaemonSet controller creates no pod for a node with a taint that the pod does not tolerate.
    let tainted = fencing || (held_up && absent().all(|daemon| daemon.tolerant));

    let fall = if Resource::ALL.iter().any(|&r| status[r].allocatable < baseline[r].promised) {
        let before = last_fall.filter(|fall| fall.is_recent(now)).map(|fall| fall.from).unwrap_or_default();
        Some(Fall { at: now, from: Amounts::from_fn(|r| baseline[r].promised.max(before[r])), capacity })
    } else {
        last_fall
    };
    let release_at =
        (applied_config.is_none() && !held_up && !fencing).then(|| fall.map_or(now, |fall| fall.at + LINGER));
    let deadlines = [fencing.then(|| tainted_at + FENCE), release_at, inputs.report.expires].into_iter().flatten();
    let shares_end = absent().filter(|_| held_up).filter_map(|daemon| Some(daemon.left_at? + DAEMON_GRACE));
    let recheck_at = deadlines.chain(shares_end).filter(|&at| at > now).min();

    let annotations = release_at.is_none_or(|at| now < at).then(|| NodeAnnotations {
        enforced: PerResource::from_fn(|r| EnforcedAmounts {
            advertised: status[r],
            physical: why[r].physical,
            basis: capacity[r],
            ratio: why[r].ratio.value(),
            pinned: why[r].pinned,
        }),
        overfull: PerResource::from_fn(|r| why[r].floor > why[r].physical.allocatable),
        record: Some(PersistedState {
            applied_config,
            reported,
            fall,
            tainted_at: tainted.then_some(tainted_at),
            daemons: if held_up { daemons } else { BTreeMap::new() },
        }),
    });
    Some(Decision { status, annotations, tainted, why, recheck_at })
}

fn reason(
    inputs: &NodeInputs<'_>,
    resource: Resource,
    setting: &Setting,
    reported: &Reported,
    physical: Size,
    floor: Quantity,
) -> Breakdown {
    let Bound { ratio, limit, estimate } = report::bound(resource, setting, inputs.report, reported, inputs.now);
    let pinned = reported.pinned(resource).min(physical.allocatable);
    let amplified = Size::from_fn(|field| ratio.value().amplify(resource, physical[field], pinned));
    // A kubelet that has grown to exactly the advertised size has nothing to report. When the agent hints at that,
    // advertising one unit less makes the kubelet speak, and is harmless if the hint is stale.
    let machine = inputs.report.machine[resource];
    let growth_may_be_hidden = machine == amplified.capacity && machine > physical.capacity;
    let target = Size::from_fn(|field| {
        let amount = if growth_may_be_hidden { amplified[field] - resource.unit() } else { amplified[field] };
        let shown = inputs.node.status[resource][field];
        if inputs.enforced { amount } else { amount.min(shown) }.max(physical[field])
    });
    Breakdown { physical, ceiling: setting.ratios[resource].clone(), estimate, ratio, limit, pinned, target, floor }
}
