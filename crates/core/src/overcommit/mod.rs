//! How much a node advertises.
//!
//! Two parties share the work. The controller calls [`decide`], which sees configs, reports and pods, and records
//! the outcome on the Node as [`Terms`]. The admission step sees one status write at a time and only holds it to
//! those terms, so it needs nothing but the request.

mod admission;
mod amounts;
mod decision;
mod floor;
mod ratio;
mod report;
mod requests;
mod selection;
#[cfg(test)]
mod simulation;
mod takeover;

pub use admission::{MEMORY_TOLERANCE_DIVISOR, StatusWrite, Terms};
pub use amounts::{Amounts, Field, PerResource, Resource, Size};
pub use decision::{Decision, Marks, NodeState, Reasoning, Record, Situation, decide};
pub use floor::{DAEMON_GRACE, Daemon, Load};
pub use ratio::{Ratio, RatioError, WrittenRatio};
pub use report::{Estimate, Expected, Limit, Report};
pub use requests::{ContainerRequests, ContainerRole, PodRequests, Requests};
pub use selection::{Config, ConfigError, Grant, Setting};
pub use takeover::KatalystMarks;
