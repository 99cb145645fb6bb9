//! The admission step: what keeps each report of the kubelet from undoing a node's amounts.
//!
//! It exists twice, as a policy in CEL ([`policy`]) and as a webhook ([`review`]). Each leaves alone what the other has
//! done, so both can be registered while one takes over from the other.

mod backstop;
mod cel;
mod endpoint;
mod mode;
mod objects;
mod policy;
mod probe;
mod registrar;
mod review;
mod rivals;
mod status;
mod webhook;

use std::time::Duration;

use plimsoll_kube::ApiError;

use crate::access::Reader;
use crate::options::Enforce;
use crate::registration::AdmissionObject;

pub(crate) use endpoint::Endpoint;
pub use probe::working_admission_step;
pub(crate) use registrar::keep_registered;
pub(crate) use status::{AdmissionStatus, Enforcement};

/// How long a heartbeat that says nothing new is held back. A plain kubelet is silent for as long.
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(300);
/// With more, a heartbeat is never held back. Comparing them all could use up what CEL may cost.
const MAX_CONDITIONS: usize = 40;
/// What an admission step makes of a probe that names it.
const PROBE_ANSWER: &str = "answered";

pub(crate) const KATALYST_WARNING: &str = "Katalyst's node webhook is still registered. Nothing is doubled, but its \
    controller would fight over the annotations; stop that, and run `kubectl delete mutatingwebhookconfiguration \
    katalyst-node-mutating-webhook-configuration`";

/// The objects of both modes, as far as the API server serves their kinds.
pub(crate) async fn objects(reader: &Reader) -> Result<Vec<AdmissionObject>, ApiError> {
    Ok(objects::all(mode::Support::discover(reader, Enforce::Auto).await?).collect())
}
