//! The amount below which a node must not fall, because its pods need it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::admission;
use crate::{Amounts, Quantity, Resource, Timestamp};

/// How long a DaemonSet or static pod that has left keeps its share.
pub const DAEMON_GRACE: Duration = Duration::from_secs(600);
/// How long after a fall a scheduler may still bind a pod under the earlier amount.
const LATE_BINDING: Duration = Duration::from_secs(60);

/// What pods ask of one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodDemand {
    /// By the pods that are bound to it and have not finished.
    pub requested: Amounts,
    /// By those of them that the kubelet has accepted.
    pub admitted: Amounts,
    /// By all pods that are bound to no node yet, any of which may be on its way here.
    pub waiting: Amounts,
    /// Its DaemonSet and static pods by owner, those that left lately included.
    pub daemons: BTreeMap<String, Daemon>,
}

/// The room that is kept for a DaemonSet or static pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Daemon {
    pub share: Amounts,
    /// Whether it can come back to a tainted node.
    pub tolerant: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_at: Option<Timestamp>,
}

impl Daemon {
    pub fn has_share(&self, now: Timestamp) -> bool {
        self.left_at.is_none_or(|left_at| now < left_at + DAEMON_GRACE)
    }
}

/// The latest lowering of a node's allocatable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fall {
    pub(super) at: Timestamp,
    pub(super) from: Amounts,
    /// The physical capacity at the time.
    pub(super) capacity: Amounts,
}

impl Fall {
    /// What lost hardware once advertised is no longer a promise.
    pub(super) fn as_of(self, capacity: Amounts, now: Timestamp) -> Self {
        let shrank = |r| admission::resize(r, self.capacity[r], capacity[r]).is_lt();
        let from = Amounts::from_fn(|r| if shrank(r) { Quantity::ZERO } else { self.from[r] });
        Self { at: self.at.min(now), from, ..self }
    }

    pub(super) fn is_recent(&self, now: Timestamp) -> bool {
        now < self.at + LATE_BINDING
    }
}

impl PodDemand {
    /// The daemons that have a share now. One that is `recorded` and unknown here left while nobody was watching.
    pub(super) fn daemons_with(&self, recorded: &BTreeMap<String, Daemon>, now: Timestamp) -> BTreeMap<String, Daemon> {
        let mut daemons = self.daemons.clone();
        for (owner, earlier) in recorded {
            let daemon = daemons.entry(owner.clone()).or_insert(Daemon { left_at: Some(now), ..*earlier });
            daemon.left_at = daemon.left_at.map(|left_at| earlier.left_at.unwrap_or(left_at).min(now));
        }
        daemons.retain(|_, daemon| daemon.has_share(now));
        daemons
    }

    /// The least that a node which advertises `current` may advertise next.
    ///
    /// That is what its pods request, but no more than `current`. The exception is a binding that lands late: if the node
    /// has just fallen from 60 to 36 and its pods now request 40, the floor is 40.
    pub(super) fn floor(
        &self,
        resource: Resource,
        current: Quantity,
        reserved: Quantity,
        fall: Option<&Fall>,
        now: Timestamp,
    ) -> Quantity {
        let kept = (self.requested[resource] + reserved).min(current);
        // Only a pod that was promised room under the earlier amount may push the node back up. Later on, that is
        // one which the kubelet accepted: it refuses any other that was bound past the scheduler.
        let regained = fall.map_or(Quantity::ZERO, |fall| {
            let promised = if fall.is_recent(now) { self.requested } else { self.admitted };
            promised[resource].min(fall.from[resource])
        });
        kept.max(regained)
    }
}
