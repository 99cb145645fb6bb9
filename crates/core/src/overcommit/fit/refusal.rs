//! Why a pod may not be bound to a node, in words and as a label.

use std::fmt;

use crate::placement::Rejection;
use crate::{Quantity, Resource};

/// Why a pod may not be bound to a node.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    Amount {
        resource: Resource,
        request: Quantity,
        shortfall: Shortfall,
    },
    Kubelet(Rejection),
    /// The pod replaces one that relief evicted from this node.
    Evicted,
    /// It replaces one that relief evicted, would overload this node too, and has room on that one.
    ReservedElsewhere {
        node: String,
    },
}

/// What the node lacks of one resource.
#[derive(Clone, Debug, PartialEq)]
pub enum Shortfall {
    LargerThanNode {
        physical: Quantity,
    },
    HeldUp {
        taken: Quantity,
        target: Quantity,
    },
    Full {
        taken: Quantity,
        limit: Quantity,
    },
    Reserved {
        holder: String,
        reserved: Quantity,
    },
    /// The pod needs room that the node has gained in a blind spell.
    UnseenRise {
        before: Quantity,
    },
    /// Once the pod is pinned, `cpus` would be left for the pods that share, and those may request `limit`.
    SharedPool {
        requested: Quantity,
        cpus: Quantity,
        limit: Quantity,
    },
}

impl Refusal {
    /// It is also the label of a binding that has waited in vain.
    pub const UNSETTLED: &str = "unsettled";
    pub const LABELS: [&str; 8] =
        ["larger_than_node", "held_up", "full", "reserved", Self::UNSETTLED, "shared_pool", "kubelet", "relief"];

    /// Names it in metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Amount { shortfall: Shortfall::LargerThanNode { .. }, .. } => "larger_than_node",
            Self::Amount { shortfall: Shortfall::HeldUp { .. }, .. } => "held_up",
            Self::Amount { shortfall: Shortfall::Full { .. }, .. } => "full",
            Self::Amount { shortfall: Shortfall::Reserved { .. }, .. } => "reserved",
            Self::Amount { shortfall: Shortfall::UnseenRise { .. }, .. } => Self::UNSETTLED,
            Self::Amount { shortfall: Shortfall::SharedPool { .. }, .. } => "shared_pool",
            Self::Kubelet(_) => "kubelet",
            Self::Evicted | Self::ReservedElsewhere { .. } => "relief",
        }
    }

    /// With no figure of one node's, so that nodes can be counted by it.
    pub fn summary(&self) -> String {
        let (resource, shortfall) = match self {
            Self::Kubelet(rejection) => return rejection.to_string(),
            Self::Evicted | Self::ReservedElsewhere { .. } => return self.to_string(),
            Self::Amount { resource, shortfall, .. } => (resource.name(), shortfall),
        };
        match shortfall {
            Shortfall::LargerThanNode { .. } => format!("it requests more {resource} than the node physically has"),
            Shortfall::HeldUp { .. } | Shortfall::Full { .. } => {
                format!("no {resource} is left under the node's target")
            }
            Shortfall::Reserved { .. } => format!("the {resource} that is left is reserved for another pod"),
            Shortfall::UnseenRise { .. } => "the node has grown, and its kubelet may not have seen that yet".into(),
            Shortfall::SharedPool { .. } => "pinning it would push the shared pool past its ratio".into(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shortfall = match self {
            Self::Kubelet(why) => {
                return write!(f, "its kubelet would fail it with {}, since {why}", why.kubelets_reason());
            }
            Self::Evicted => return f.write_str("the pod replaces one that was evicted from there to end an overload"),
            Self::ReservedElsewhere { node } => {
                return write!(
                    f,
                    "the pod replaces one that was evicted to end an overload, and its room is on {node}"
                );
            }
            Self::Amount { resource, request, shortfall } => {
                write!(f, "the pod requests {} {request}, ", resource.name())?;
                shortfall
            }
        };
        match shortfall {
            Shortfall::LargerThanNode { physical } => write!(
                f,
                "which is larger than the {physical} that the node physically has; lower its requests, or give it a \
                 node selector for a larger node"
            ),
            Shortfall::HeldUp { taken, target } => write!(
                f,
                "and the node is held up: its pods request {taken}, and it is stepping down to its target of {target}"
            ),
            Shortfall::Full { taken, limit } => {
                write!(f, "and it no longer fits: the node's pods request {taken} of its target of {limit}")
            }
            Shortfall::Reserved { holder, reserved } => {
                write!(f, "and the room that is left is reserved: {reserved} of it for {holder}")
            }
            Shortfall::UnseenRise { before } => write!(
                f,
                "and the kubelet may still take the node for one of {before}, since the API server was away; this \
                 passes within two minutes"
            ),
            Shortfall::SharedPool { requested, cpus, limit } => write!(
                f,
                "and pinning them would leave the shared pool {cpus} CPUs, on which pods request {requested} where the \
                 ratio allows {limit}"
            ),
        }
    }
}
