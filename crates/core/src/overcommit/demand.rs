//! What pods ask of one node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BlindSpell, Daemon, Reservation};
use crate::{Amounts, Resource, Timestamp};

/// What one pod takes. The two differ during a resize, and where versions of Kubernetes count differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PodSize {
    /// The most that the pod may come to. A node does not fall below this.
    pub requested: Amounts,
    /// The least that any scheduler or kubelet counts for it. Only this raises a node, or keeps another pod out.
    pub granted: Amounts,
    /// The kubelet has put off the resize that makes the difference. The scheduler still counts that.
    pub is_deferred: bool,
}

/// What pods ask of one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodDemand {
    /// By the pods that are bound to it or in the ledger, and have not finished.
    pub requested: Amounts,
    /// By the same pods.
    pub granted: Amounts,
    /// What is granted to those of them that the kubelet has accepted.
    pub accepted: Amounts,
    /// What their deferred resizes ask for on top. Room that is kept for those would only be taken by them.
    pub deferred: Amounts,
    /// What they pin at least. `None` unless the kubelet is known to pin CPUs.
    pub pinned_cpus: Option<u32>,
    /// By the unbound pods whose binding the guard would not see. Any of them may be on its way here.
    pub unguarded: Amounts,
    /// Its DaemonSet and static pods by owner, those that left lately included.
    pub daemons: BTreeMap<String, Daemon>,
    /// For the unbound pods that are meant for this node.
    pub incoming: Vec<Reservation>,
    /// When a pod that the scheduler preempted last left.
    pub victim_left_at: Option<Timestamp>,
    pub blindness: Option<Blindness>,
    /// When the first of the ledger's entries among these runs out.
    pub expires: Option<Timestamp>,
}

/// The scheduler may place pods by an old view of the node, since the API server was away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Blindness {
    pub spell: BlindSpell,
    /// The allocatable before a fall that it may have missed, or zero. One can be under way as an outage begins.
    pub before_fall: Amounts,
}

impl PodDemand {
    /// Counts a pod that is bound to the node, or about to be.
    pub fn add(&mut self, size: PodSize, is_accepted: bool) {
        if size.is_deferred {
            self.requested = self.requested + size.granted;
            self.deferred = self.deferred + Amounts::from_fn(|r| size.requested[r] - size.granted[r]);
        } else {
            self.requested = self.requested + size.requested;
        }
        self.granted = self.granted + size.granted;
        if is_accepted {
            self.accepted = self.accepted + size.granted;
        }
    }
}

/// The static pods that a kubelet runs and the API server does not have, as when Pod Security refuses their mirrors.
/// This is a stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnmirroredPods {
    pub count: usize,
    /// Of all of them. `None` if there are none, or the kubelet keeps no record of that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requests: Option<Amounts>,
}

impl UnmirroredPods {
    pub fn are_of_unknown_size(self) -> bool {
        self.count > 0 && self.requests.is_none()
    }

    /// What they are known to take.
    pub(super) fn granted(self) -> Amounts {
        self.requests.unwrap_or_default()
    }

    /// What they may take. Static pods of unknown size count as half the node, which is more than a control plane asks.
    pub fn requested(self, physical: Amounts) -> Amounts {
        let half = |resource: Resource| resource.unit().times(physical[resource].steps_of(resource.unit()) / 2);
        if self.are_of_unknown_size() { Amounts::from_fn(half) } else { self.granted() }
    }
}
