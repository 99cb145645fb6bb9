//! How much a node advertises, and which pods may join it.
//!
//! Three parties share the work. The controller calls [`decide`], which sees configs, reports and pods, and records
//! the outcome on the Node as [`EnforcedAmounts`]. The admission step sees one status write at a time and only holds it to
//! those amounts, so it needs nothing but the request. The guard calls [`fit`] for each binding, and notes what it has
//! allowed in the [`Ledger`], which the next decision counts.

mod admission;
mod canary;
mod decision;
mod demand;
mod fit;
mod ledger;
mod node;
mod outage;
mod ratio;
mod report;
mod requests;
mod reservation;
mod selection;
#[cfg(test)]
mod simulation;
mod size;
mod takeover;

pub use admission::{EnforcedAmounts, MEMORY_TOLERANCE_DIVISOR, StatusWrite};
pub use canary::{Canaries, Canary, Share};
pub use decision::{AdmissionStep, Breakdown, Decision, Guard, NodeInputs, Phase, decide};
pub use demand::{Blindness, PodDemand, PodSize, UnmirroredPods};
pub use fit::{Candidate, Fit, Refusal, Shortfall, awaits_raise, fit};
pub use ledger::{InFlight, Ledger, Movement, Stage};
pub use node::{NodeAnnotations, NodeState, PersistedState};
pub use outage::{BlindSpell, Outages};
pub use ratio::{Ratio, RatioError, WrittenRatio};
pub use report::{AgentReport, EstimateState, Expected, Limit};
pub use requests::{ContainerRequests, ContainerRole, PodRequests, Requests, Resize};
pub use reservation::{Claim, DAEMON_GRACE, Daemon, Reservation};
pub use selection::{AppliedConfig, Config, ConfigError, POOL_LABEL, Setting, read_ratios, select};
pub use size::{Size, StatusField};
pub use takeover::KatalystAnnotations;
