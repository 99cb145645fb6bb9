//! Plimsoll's controller.
//!
//! ```text
//!                  watches ─▶ state ─┬─▶ features::overcommit ─┐
//!                                    ├─▶ features::estimate ───┤
//!                                    ├─▶ features::placement ──┤
//!                                    ├─▶ features::relief ─────┤
//!                                    ├─▶ features::report ─────┤
//!                                    ├─▶ features::config ─────┼─▶ access::Writer ─▶ API server
//!                                    ├─▶ features::orphans ────┤
//!   Secret ─▶ certificates ─▶ admission, guard ────────────────┘
//! ```
//!
//! Every replica keeps the state and serves the guard and the webhook. Only the leader runs the features.
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

mod access;
mod admission;
mod certificates;
mod context;
mod features;
mod guard;
mod installation;
mod metrics;
mod node_objects;
mod options;
mod peers;
mod registration;
pub mod release;
mod replica;
mod snapshot;
mod state;
mod survey;
#[cfg(test)]
mod testing;

pub use admission::working_admission_step;
pub use guard::{Silence, guard_silence, rehearse};
pub use options::{AdmissionOptions, ConfigOptions, DecisionOptions, Enforce, Options, PlacementOptions};
pub use registration::LEASE;
pub use replica::{Error, run};
pub use snapshot::{
    ClusterSnapshot, Dump, NodeFilter, NodeStanding, NodeView, PodSurvey, SnapshotError, read_profiles,
};
pub use state::{Forecast, Overloaded, PodUse, WorkloadShare};
pub use survey::Standing;
