//! The room that nodes keep for pods which are not there yet, as the commands show it.

use plimsoll_controller::NodeView;
use plimsoll_core::overcommit::Claim;
use plimsoll_core::{Amounts, Resource};
use serde::Serialize;

use crate::output::{amount, table};

/// One reservation.
#[derive(Serialize)]
pub(super) struct Reserved {
    node: String,
    /// `daemonset`, `pod` or `replacement`, and then `/NAMESPACE/NAME`.
    holder: String,
    reason: Reason,
    #[serde(flatten)]
    requests: Amounts,
}

#[derive(Clone, Copy, Serialize)]
enum Reason {
    Nominated,
    DaemonPending,
    DaemonLeft,
    Replacement,
}

pub(super) fn on(nodes: &[NodeView]) -> Vec<Reserved> {
    let mut all = Vec::new();
    for node in nodes {
        for reservation in node.reservations() {
            let reason = match reservation.claim {
                Claim::Nominated { .. } => Reason::Nominated,
                Claim::DaemonPending => Reason::DaemonPending,
                Claim::DaemonLeft { .. } => Reason::DaemonLeft,
                Claim::Replacement { .. } => Reason::Replacement,
            };
            let holder = reservation.holder.clone();
            all.push(Reserved { node: node.name.clone(), holder, reason, requests: reservation.requests });
        }
    }
    all
}

/// `None` if there are none.
pub(super) fn render(reservations: &[Reserved]) -> Option<String> {
    let rows = reservations.iter().map(|Reserved { node, holder, reason, requests }| {
        let [cpu, memory] = Resource::ALL.map(|resource| amount(resource, requests[resource]));
        let why = match reason {
            Reason::Nominated => "the scheduler has nominated it",
            Reason::DaemonPending => "its pod waits for this node",
            Reason::DaemonLeft => "its pod has left, and is expected back",
            Reason::Replacement => "that pod was evicted from an overloaded node",
        };
        vec![node.clone(), holder.clone(), cpu, memory, why.into()]
    });
    (!reservations.is_empty()).then(|| table(&["NODE", "RESERVED FOR", "CPU", "MEMORY", "WHY"], &[2, 3], rows))
}
