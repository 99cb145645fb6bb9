//! Room on a node that belongs to one pod which is not there yet.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{NodeState, PodDemand};
use crate::{Amounts, Quantity, Resource, Timestamp};

/// How long a DaemonSet or static pod that has left keeps its room. The scheduler takes that room for free, and sends
/// pods there that the guard then refuses, so it must not stand for long.
pub const DAEMON_GRACE: Duration = Duration::from_secs(60);

/// Room that counts in the floor, and that the guard keeps other pods out of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    /// `daemonset/NAMESPACE/NAME`, `pod/NAMESPACE/NAME`, or `replacement/NAMESPACE/NAME` with the evicted pod's name.
    pub holder: String,
    pub requests: Amounts,
    pub claim: Claim,
    /// Whether the holder can come to a node that has the taint.
    pub tolerant: bool,
}

/// Why a pod has a reservation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The scheduler has nominated the pod, after a preemption or while it waits for a volume.
    Nominated { priority: i32 },
    /// A DaemonSet's pod waits for this node. It can raise the node.
    DaemonPending,
    /// Relief has evicted a pod elsewhere. Its replacement can raise the node, up to the ceiling.
    Replacement { until: Timestamp },
    /// A DaemonSet or static pod has left, and is expected back.
    DaemonLeft { until: Timestamp },
}

/// A node's DaemonSet or static pod. This is a stored format.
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

/// The daemons that have a share now. One that only the node's record knows left while nobody was watching.
pub(super) fn daemons(node: &NodeState, pods: &PodDemand, now: Timestamp) -> BTreeMap<String, Daemon> {
    let mut daemons = pods.daemons.clone();
    for (owner, recorded) in node.record().into_iter().flat_map(|record| &record.daemons) {
        let daemon = daemons.entry(owner.clone()).or_insert(Daemon { left_at: Some(now), ..*recorded });
        daemon.left_at = daemon.left_at.map(|left_at| recorded.left_at.unwrap_or(left_at).min(now));
    }
    daemons.retain(|_, daemon| daemon.has_share(now));
    daemons
}

/// One for each holder. A daemon's new pod takes the place of the one that has left.
pub(super) fn reservations(node: &NodeState, pods: &PodDemand, physical: Amounts, now: Timestamp) -> Vec<Reservation> {
    let mut by_holder = BTreeMap::new();
    for (holder, daemon) in daemons(node, pods, now) {
        if let Some(left_at) = daemon.left_at {
            let claim = Claim::DaemonLeft { until: left_at + DAEMON_GRACE };
            let reservation = Reservation { holder, requests: daemon.share, claim, tolerant: daemon.tolerant };
            by_holder.insert(reservation.holder.clone(), reservation);
        }
    }
    for reservation in &pods.incoming {
        if reservation.claim != Claim::DaemonPending || can_get_room(node, pods, physical, reservation.requests) {
            by_holder.insert(reservation.holder.clone(), reservation.clone());
        }
    }
    by_holder.into_values().collect()
}

/// Whether a DaemonSet's pod lacks only what a raise can give it. Otherwise the node would be raised for nothing.
pub(super) fn can_get_room(node: &NodeState, pods: &PodDemand, physical: Amounts, requests: Amounts) -> bool {
    let fits =
        |r: Resource| requests[r] == Quantity::ZERO || pods.granted[r] + requests[r] <= node.status[r].allocatable;
    !requests.exceeds(physical) && Resource::ALL.into_iter().all(|r| fits(r) || node.is_held_up_in(r))
}
