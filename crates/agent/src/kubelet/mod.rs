//! What the kubelet tells: its allocations, its checkpoints, its settings, and when any may have changed.

mod changes;
mod checkpoints;
mod granted;
mod resources;
mod settings;

pub(crate) use changes::KubeletChanges;
pub use resources::ResourcesError;
pub use settings::{ConfigUri, KubeletAccess, SettingsError, copy_settings};
pub(crate) use settings::{KubeletIdentity, KubeletSettings, SettingsReader, SettingsSources};
