//! The controller's decision for one node.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::floor::Fall;
use super::report::{self, Bound, Reported};
use super::{
    Amounts, Config, DAEMON_GRACE, Daemon, Estimate, Expected, Grant, KatalystMarks, Limit, Load, PerResource, Report,
    Resource, Setting, Size, StatusWrite, Terms, WrittenRatio, selection,
};
use crate::{Quantity, Timestamp};

/// How long the taint stands before a fall, so that bindings already under way land first.
const FENCE: Duration = Duration::from_secs(2);
/// How long the marks stay on a node that is back at its physical size, in case a late binding needs them.
const LINGER: Duration = Duration::from_secs(5);

/// What a Node object says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeState {
    /// The value of the pool label, or empty.
    pub pool: String,
    pub status: PerResource<Size>,
    pub marks: Option<Marks>,
    pub katalyst: PerResource<KatalystMarks>,
    pub tainted: bool,
}

/// What Plimsoll keeps on a Node that it manages.
#[derive(Clone, Debug, PartialEq)]
pub struct Marks {
    pub terms: PerResource<Terms>,
    /// Whether the pods, and the shares kept for daemons, come to more than is physically there.
    pub overfull: PerResource<bool>,
    /// `None` if it is missing or damaged.
    pub record: Option<Record>,
}

/// What one decision hands to the next, across restarts. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    grant: Option<Grant>,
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
pub struct Situation<'a> {
    pub node: &'a NodeState,
    /// At least the configs of the node's pool and the one that its record names.
    pub configs: &'a [&'a Config],
    pub report: &'a Report,
    pub expected: Expected,
    pub load: &'a Load,
    /// Whether the admission step works. Without it the kubelet would undo any growth under the new pods.
    pub enforced: bool,
    pub now: Timestamp,
}

/// What the Node should say, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub status: PerResource<Size>,
    /// `None` lets go of the node.
    pub marks: Option<Marks>,
    pub tainted: bool,
    pub why: PerResource<Reasoning>,
    /// When the passing of time alone will change this decision.
    pub recheck_at: Option<Timestamp>,
}

/// The steps from the physical amount of one resource to the advertised one.
#[derive(Clone, Debug, PartialEq)]
pub struct Reasoning {
    pub physical: Size,
    pub ceiling: WrittenRatio,
    pub estimate: Estimate,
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

impl Reasoning {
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
            (Estimate::Dated(estimate) | Estimate::Undated(estimate), Limit::Config) => Some(estimate),
            (_, Limit::Config) => None,
            _ => Some(&self.ratio),
        }
    }
}

impl Marks {
    pub fn grant(&self) -> Option<&Grant> {
        self.record.as_ref()?.grant.as_ref()
    }
}

impl NodeState {
    /// Whether a write reached the status without passing the admission step.
    pub fn has_drifted(&self) -> bool {
        self.marks
            .as_ref()
            .is_some_and(|marks| Resource::ALL.iter().any(|&r| self.status[r] != marks.terms[r].advertised))
    }

    fn record(&self, expected: Expected) -> Record {
        self.marks.as_ref().and_then(|marks| marks.record.clone()).unwrap_or_else(|| {
            // Katalyst's annotation is the only other sign that the node has reported before.
            let estimated = PerResource::from_fn(|resource| self.katalyst[resource].realtime_ratio.is_some());
            Record { reported: Reported::at_first(estimated, expected), ..Record::default() }
        })
    }

    fn standing(&self, resource: Resource, pinned: Quantity) -> Standing {
        let (status, katalyst) = (self.status[resource], &self.katalyst[resource]);
        let Some(marks) = &self.marks else {
            let physical = katalyst.physical(resource, status, pinned);
            // Katalyst's amount counts as advertised even if the kubelet has just undone it.
            return Standing { physical, promised: status.allocatable.max(katalyst.overcommit.allocatable) };
        };
        // A status above the physical size is a grown node, or an amplified one under marks that someone turned back.
        // Only the admission step can tell which, at the kubelet's next report.
        let recorded = marks.terms[resource].physical;
        let at_most_physical =
            Size::from_fn(|field| if status[field] <= recorded[field] { status[field] } else { Quantity::ZERO });
        let missed_write = StatusWrite {
            stored: marks.terms[resource].advertised,
            incoming: at_most_physical,
            ..StatusWrite::default()
        };
        let terms = marks.terms[resource].admit(resource, &missed_write);
        Standing { physical: terms.physical, promised: terms.advertised.allocatable.max(status.allocatable) }
    }
}

/// Where one resource of a node stands before the decision.
struct Standing {
    physical: Size,
    /// The allocatable under which pods were bound, whatever the status shows at this moment.
    promised: Quantity,
}

/// Decides what a node advertises. `None` means that the node is not Plimsoll's to touch.
pub fn decide(situation: &Situation<'_>) -> Option<Decision> {
    let &Situation { node, load, now, .. } = situation;
    let earlier = node.record(situation.expected);
    let grant = selection::select(&node.pool, situation.configs, earlier.grant.as_ref());
    let reported = earlier.reported.updated(situation.report, situation.expected);
    let standing = PerResource::from_fn(|resource| node.standing(resource, reported.pinned(resource)));
    let amplified = Resource::ALL.iter().any(|&r| node.status[r].allocatable > standing[r].physical.allocatable);
    let is_ours = grant.is_some() || node.marks.is_some() || node.tainted || amplified;
    if !is_ours || standing.any(|standing| !standing.physical.is_stated()) {
        return None;
    }

    let capacity = Amounts::from_fn(|r| standing[r].physical.capacity);
    let last_fall = earlier.fall.map(|fall| fall.as_of(capacity, now));
    let daemons = load.daemons_with(&earlier.daemons, now);
    let absent = || daemons.values().filter(|daemon| daemon.left_at.is_some());
    let reserved: Amounts = absent().map(|daemon| daemon.share).sum();
    let setting = grant.as_ref().map(|grant| grant.setting.clone()).unwrap_or_default();
    let why = PerResource::from_fn(|resource| {
        let floor = load.floor(resource, standing[resource].promised, reserved[resource], last_fall.as_ref(), now);
        reason(situation, resource, &setting, &reported, standing[resource].physical, floor)
    });
    let held_up = why.any(Reasoning::is_held_up);

    // The scheduler may already have placed waiting pods in the room that a fall takes away.
    let wanted = Amounts::from_fn(|r| why[r].advertised());
    let on_offer = Amounts::from_fn(|r| node.status[r].allocatable.min(standing[r].promised));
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

    let fall = if Resource::ALL.iter().any(|&r| status[r].allocatable < standing[r].promised) {
        let before = last_fall.filter(|fall| fall.is_recent(now)).map(|fall| fall.from).unwrap_or_default();
        Some(Fall { at: now, from: Amounts::from_fn(|r| standing[r].promised.max(before[r])), capacity })
    } else {
        last_fall
    };
    let release_at = (grant.is_none() && !held_up && !fencing).then(|| fall.map_or(now, |fall| fall.at + LINGER));
    let deadlines = [fencing.then(|| tainted_at + FENCE), release_at, situation.report.expires].into_iter().flatten();
    let shares_end = absent().filter(|_| held_up).filter_map(|daemon| Some(daemon.left_at? + DAEMON_GRACE));
    let recheck_at = deadlines.chain(shares_end).filter(|&at| at > now).min();

    let marks = release_at.is_none_or(|at| now < at).then(|| Marks {
        terms: PerResource::from_fn(|r| Terms {
            advertised: status[r],
            physical: why[r].physical,
            basis: capacity[r],
            ratio: why[r].ratio.value(),
            pinned: why[r].pinned,
        }),
        overfull: PerResource::from_fn(|r| why[r].floor > why[r].physical.allocatable),
        record: Some(Record {
            grant,
            reported,
            fall,
            tainted_at: tainted.then_some(tainted_at),
            daemons: if held_up { daemons } else { BTreeMap::new() },
        }),
    });
    Some(Decision { status, marks, tainted, why, recheck_at })
}

fn reason(
    situation: &Situation<'_>,
    resource: Resource,
    setting: &Setting,
    reported: &Reported,
    physical: Size,
    floor: Quantity,
) -> Reasoning {
    let Bound { ratio, limit, estimate } = report::bound(resource, setting, situation.report, reported, situation.now);
    let pinned = reported.pinned(resource).min(physical.allocatable);
    let amplified = Size::from_fn(|field| ratio.value().amplify(resource, physical[field], pinned));
    // A kubelet that has grown to exactly the advertised size has nothing to report. When the agent hints at that,
    // advertising one unit less makes the kubelet speak, and is harmless if the hint is stale.
    let machine = situation.report.machine[resource];
    let growth_may_be_hidden = machine == amplified.capacity && machine > physical.capacity;
    let target = Size::from_fn(|field| {
        let amount = if growth_may_be_hidden { amplified[field] - resource.unit() } else { amplified[field] };
        let shown = situation.node.status[resource][field];
        if situation.enforced { amount } else { amount.min(shown) }.max(physical[field])
    });
    Reasoning { physical, ceiling: setting.ratios[resource].clone(), estimate, ratio, limit, pinned, target, floor }
}
