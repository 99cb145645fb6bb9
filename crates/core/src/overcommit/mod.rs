//! How much a node advertises.
//!
//! Two parties share the work. The controller calls [`decide`], which sees configs, reports and pods, and records
//! the outcome on the Node as [`EnforcedAmounts`]. The admission step sees one status write at a time and only holds it to
//! those amounts, so it needs nothing but the request.

mod admission;
mod decision;
mod floor;
mod ratio;
mod report;
mod requests;
mod selection;
#[cfg(test)]
mod simulation;
mod size;
mod takeover;

pub use admission::{EnforcedAmounts, MEMORY_TOLERANCE_DIVISOR, StatusWrite};
pub use decision::{Breakdown, Decision, NodeAnnotations, NodeInputs, NodeState, PersistedState, decide};
pub use floor::{DAEMON_GRACE, Daemon, PodDemand};
pub use ratio::{Ratio, RatioError, WrittenRatio};
pub use report::{AgentReport, EstimateState, Expected, Limit};
pub use requests::{ContainerRequests, ContainerRole, PodRequests, Requests};
pub use selection::{AppliedConfig, Config, ConfigError, Setting};
pub use size::{Size, StatusField};
pub use takeover::KatalystAnnotations;
