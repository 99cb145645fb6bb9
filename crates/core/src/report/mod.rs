//! The node report: what each source says, what they say together, and what must change in the stored object.
//!
//! Values stay JSON throughout, guided by one table of shapes, so that a stored object with a bad value in it can
//! still be read and repaired.

mod agent_status;
mod contribution;
mod decode;
mod kubelet;
mod labels;
mod merge;
mod plan;
mod shape;
mod sources;

pub use agent_status::{AgentStatus, Signal};
pub use contribution::{Contribution, RawField};
pub use kubelet::{MAX_DEVICE_ZONES, ZoneSettings, crowded_resources, zones};
pub use labels::{NODE_LABELS, copy_node_labels};
pub use merge::{BUILT_IN, Merged, merge};
pub use plan::{ReportPatch, SOURCES, plan};
pub use shape::Field;
pub use sources::Sources;
