//! Takes overcommit back from a node that is overloaded, by evicting pods.
//!
//! The agent finds an overload with an [`OverloadWatch`], and says so in an [`OverloadReport`]. The controller calls
//! [`relieve`] for the victims and [`destination`] for each one's replacement, and notes both in the node's [`Record`].
//!
//! Amounts are floats in cores and bytes, since they are measurements.

mod decision;
mod destination;
mod hindrance;
mod load;
mod overload;
mod record;
#[cfg(test)]
mod tests;
mod victims;

pub use decision::{PoolSize, Situation, Tenant, relieve};
pub use destination::{Haven, Mover, destination};
pub use hindrance::{Exemption, Hindrance};
pub use load::{EvictionThresholds, Load, Threshold};
pub use overload::{Overload, OverloadReport, OverloadWatch};
pub use record::{Eviction, Record};
use serde::{Deserialize, Serialize};
pub use victims::{Candidate, choose_victims};

use crate::Resource;

/// The resources for which a pool's pods may be evicted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relief {
    #[default]
    Memory,
    All,
    Off,
}

impl Relief {
    pub fn covers(self, resource: Resource) -> bool {
        self == Self::All || (self == Self::Memory && resource == Resource::Memory)
    }
}
