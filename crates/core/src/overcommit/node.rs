//! What a Node object says, and what Plimsoll keeps on it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::report::Reported;
use super::{AppliedConfig, Daemon, EnforcedAmounts, KatalystAnnotations, Size};
use crate::estimate::Rung;
use crate::{Amounts, PerResource, Quantity, Resource, Timestamp};

/// What a Node object says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeState {
    pub status: PerResource<Size>,
    pub annotations: Option<NodeAnnotations>,
    pub katalyst: PerResource<KatalystAnnotations>,
    /// Whether it has the taint that stands in for the guard.
    pub tainted: bool,
    /// Until when it is not overcommitted, because relief has evicted a pod.
    pub rests_until: PerResource<Option<Timestamp>>,
}

/// What Plimsoll keeps on a Node that it manages.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeAnnotations {
    pub enforced: PerResource<EnforcedAmounts>,
    /// Whether the floor is more than is physically there.
    pub overfull: PerResource<bool>,
    /// `None` if it is missing or damaged.
    pub record: Option<PersistedState>,
}

/// What one decision hands to the next, across restarts. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistedState {
    #[serde(rename = "grant", skip_serializing_if = "Option::is_none")]
    pub(super) applied_config: Option<AppliedConfig>,
    pub(super) reported: Reported,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) fall: Option<Fall>,
    /// Since when the node has been tainted, or a fall has waited for bindings that the guard does not see.
    #[serde(rename = "taintedAt", skip_serializing_if = "Option::is_none")]
    pub(super) fenced_at: Option<Timestamp>,
    /// Kept only while the node is held up.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) daemons: BTreeMap<String, Daemon>,
    /// The physical capacity when the amounts last covered every pod that the kubelet has accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) covered_on: Option<Amounts>,
    /// The ratios that the controller has estimated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) estimate: Option<PerResource<Rung>>,
}

/// The latest lowering of a node's allocatable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fall {
    pub(super) at: Timestamp,
    pub(super) from: Amounts,
    /// The physical capacity at the time.
    pub(super) capacity: Amounts,
}

impl NodeAnnotations {
    pub fn applied_config(&self) -> Option<&AppliedConfig> {
        self.record.as_ref()?.applied_config.as_ref()
    }
}

impl NodeState {
    /// What the scheduler and the kubelet go by.
    pub fn allocatable(&self) -> Amounts {
        Amounts::from_fn(|resource| self.status[resource].allocatable)
    }

    /// The kubelet's allocatable.
    pub fn physical(&self) -> Amounts {
        let Some(annotations) = &self.annotations else { return self.allocatable() };
        Amounts::from_fn(|resource| annotations.enforced[resource].physical.allocatable)
    }

    /// What the controller last estimated.
    pub fn estimate(&self) -> Option<PerResource<Rung>> {
        self.record()?.estimate
    }

    pub fn is_resting(&self, resource: Resource, now: Timestamp) -> bool {
        self.rests_until[resource].is_some_and(|until| now < until)
    }

    /// The most that a reservation could raise the node to.
    pub fn ceiling(&self) -> Amounts {
        let by_config = |resource: Resource| {
            let record = self.record().filter(|record| record.reported.allows_overcommit(resource))?;
            let ratio = record.applied_config.as_ref()?.setting.ratios[resource].value();
            Some(ratio.amplify(resource, self.physical()[resource], self.pinned(resource)))
        };
        Amounts::from_fn(|resource| by_config(resource).unwrap_or(self.physical()[resource]))
    }

    pub fn pinned(&self, resource: Resource) -> Quantity {
        self.annotations.as_ref().map(|annotations| annotations.enforced[resource].pinned).unwrap_or_default()
    }

    /// Whether a write reached the status without passing the admission step.
    pub fn has_drifted(&self) -> bool {
        self.any_enforced(|resource, enforced| self.status[resource] != enforced.advertised)
    }

    /// Whether that write was the kubelet's, so that the node is back at its physical size.
    pub fn was_undone(&self) -> bool {
        self.any_enforced(|resource, enforced| {
            let shown = self.status[resource].allocatable;
            shown == enforced.physical.allocatable && shown < enforced.advertised.allocatable
        })
    }

    /// Whether the last decision left the node above its target.
    pub fn is_held_up(&self) -> bool {
        Resource::ALL.into_iter().any(|resource| self.is_held_up_in(resource))
    }

    pub(super) fn is_held_up_in(&self, resource: Resource) -> bool {
        let enforced = self.annotations.as_ref().map(|annotations| annotations.enforced[resource]);
        enforced.is_some_and(|enforced| enforced.advertised.allocatable > enforced.target(resource))
    }

    pub(super) fn record(&self) -> Option<&PersistedState> {
        self.annotations.as_ref()?.record.as_ref()
    }

    fn any_enforced(&self, test: impl Fn(Resource, &EnforcedAmounts) -> bool) -> bool {
        let Some(annotations) = &self.annotations else { return false };
        Resource::ALL.into_iter().any(|resource| test(resource, &annotations.enforced[resource]))
    }
}
