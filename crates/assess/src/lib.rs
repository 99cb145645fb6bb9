//! Works out how many nodes Plimsoll would save a cluster, and at what risk.
//!
//! ```text
//! Prometheus ─┬─▶ Recording ─▶ History ─▶ pools ─┬─▶ packing ────┬─▶ Assessment ─▶ HTML
//! files ──────┘                  ▲ ▼             └─▶ simulation ─┘
//!                               saved
//! ```
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

mod advice;
mod assessment;
mod choice;
mod files;
mod history;
mod html;
mod packing;
mod pool;
pub mod prometheus;
mod recording;
mod saved;
mod simulation;
#[cfg(test)]
mod tests;
mod workloads;

pub use advice::CONFIGS_HEAD;
pub use assessment::{Assessment, Options, PoolResult};
pub use choice::Choice;
pub use files::from_samples;
pub use history::{History, Node, NodeSize, Pod, Role};
pub use html::page;
pub use saved::is_saved;
pub use simulation::Setting;
pub use workloads::{Risk, Waste};

/// Why there is no assessment. Each names its remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
