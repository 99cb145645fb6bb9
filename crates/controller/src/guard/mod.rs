//! The guard: a validating webhook that sees each binding before it is stored, and fails open.
//!
//! ```text
//! API server ─▶ server ─▶ the leader's server ─▶ binding, daemon_pod ─▶ ledger ◀─ features::overcommit
//!      ▲                                                                                 │
//!      └────────────────────── registrar: registers it, and tests it ─▶ status ──────────┘
//! ```
//!
//! The scheduler extender gives the same verdicts earlier. The policies that refuse to delete an over-full Node, or the
//! permission to lift a taint, are registered here too.

mod binding;
mod daemon_pod;
mod extender;
mod objects;
mod probe;
mod registrar;
mod rehearsal;
mod request;
mod server;
mod status;
#[cfg(test)]
mod tests;

pub(crate) use objects::{ALL as OBJECTS, WHILE_TAINTED};
pub use probe::{Silence, guard_silence};
pub(crate) use registrar::{keep_registered, keep_tested};
pub use rehearsal::rehearse;
pub(crate) use server::router;
pub(crate) use status::{GuardStatus, Guarding};
