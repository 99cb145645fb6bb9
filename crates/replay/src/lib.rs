//! Scores estimators on recorded usage, in a closed loop: what an estimator admits is what it sees next.
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

mod backlog;
mod case;
mod compare;
mod estimators;
mod input;
mod plot;
pub mod product;
mod relief;
mod simulation;
mod trace;

pub use case::{Case, EVICTION_BUDGET, Fleet, Outcome, Stress, WAIT_BUDGET_SECONDS, budget};
pub use compare::{Comparison, Experiment, Row, Table, in_parallel};
pub use estimators::Spec;
pub use input::{InputError, PodSamples, Samples, Timeline};
pub use plot::plot;
pub use simulation::MAX_PODS;
pub use trace::{SHORT_GAP_SECONDS, Trace};
