//! What the kubelet tells: its allocations, its settings, and when either may have changed.

mod config;
mod resources;
mod state;

pub use config::{ConfigError, ConfigUri, KubeletAccess};
pub use resources::ResourcesError;
pub(crate) use state::StateFiles;
