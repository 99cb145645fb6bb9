//! The product's own estimator and relief, on simulated nodes. Amounts are in cores and bytes.

mod estimation;
mod evictions;

pub use estimation::{Agent, Estimation};
pub use evictions::{Evictions, Patient, Resident};
