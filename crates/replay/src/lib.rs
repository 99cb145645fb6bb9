//! Scores estimators on recorded usage, in a closed loop: what an estimator admits is what it sees next.
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

mod compare;
mod estimators;
mod input;
mod plot;
mod simulation;
mod trace;

pub use compare::{Comparison, Experiment, Row, Table, budget};
pub use estimators::Spec;
pub use input::{InputError, Samples};
pub use plot::plot;
pub use simulation::{Case, Fleet, MAX_PODS, Outcome};
pub use trace::Trace;
