//! Why a pod, or every pod, stays.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Relief;

/// Why one pod is not evicted. This is part of a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Exemption {
    DaemonSet,
    Static,
    Critical,
    OptedOut,
    NotReplaced,
    NoRetriesLeft,
    NamesItsNode,
    DisruptionBudget,
    Denied,
    Terminating,
    MovedLately,
    WorkloadLimit,
}

impl fmt::Display for Exemption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DaemonSet => "it belongs to a DaemonSet",
            Self::Static => "it is a static pod",
            Self::Critical => "it is critical",
            Self::OptedOut => "an annotation forbids its eviction",
            Self::NotReplaced => "no controller would replace it",
            Self::NoRetriesLeft => "its Job would fail",
            Self::NamesItsNode => "it could run on no other node",
            Self::DisruptionBudget => "a disruption budget refuses",
            Self::Denied => "the API server refuses to evict it",
            Self::Terminating => "it is deleted, and overdue to leave",
            Self::MovedLately => "it was moved here lately",
            Self::WorkloadLimit => "its workload has reached its limit of evictions",
        })
    }
}

/// Why nothing is evicted from an overloaded node.
#[derive(Clone, Debug, PartialEq)]
pub enum Hindrance {
    Stale,
    NoPool,
    NotCovered(Relief),
    NotOvercommitted,
    /// Pods are leaving, or no sample has shown yet what that did.
    UnderWay,
    NodeLimit,
    PoolLimit,
    PoolOverloaded,
    /// How many pods stay for each reason.
    NoVictims(BTreeMap<Exemption, usize>),
}

impl Hindrance {
    /// Names it in metrics and in JSON.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Stale => "stale",
            Self::NoPool => "no_pool",
            Self::NotCovered(_) => "not_covered",
            Self::NotOvercommitted => "not_overcommitted",
            Self::UnderWay => "under_way",
            Self::NodeLimit => "node_limit",
            Self::PoolLimit => "pool_limit",
            Self::PoolOverloaded => "pool_overloaded",
            Self::NoVictims(_) => "no_victims",
        }
    }
}

impl fmt::Display for Hindrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stale => "the measurement is not fresh; check the agent and the node's clock",
            Self::NoPool => "no config applies to the node",
            Self::NotCovered(relief) => return write!(f, "relief is {relief:?}"),
            Self::NotOvercommitted => "its pods request no more than it physically has, so overcommit is not the cause",
            Self::UnderWay => "pods are leaving, and a new sample has to show the effect",
            Self::NodeLimit => "the node has reached its limit of evictions",
            Self::PoolLimit => "the pool has reached its limit of evictions",
            Self::PoolOverloaded => "much of the pool is overloaded, so relief has slowed down; add nodes",
            Self::NoVictims(stay) => {
                f.write_str("the pods that may be evicted use too little to end the overload")?;
                return stay.iter().try_for_each(|(why, count)| write!(f, "; for {count}, {why}"));
            }
        })
    }
}
