//! The admission step: what keeps each report of the kubelet from undoing a node's amounts.
//!
//! It exists twice, as a policy in CEL ([`policy`]) and as a webhook ([`review`]). Each leaves alone what the other has
//! done, so both can be registered while one takes over from the other.

mod backstop;
mod cel;
mod mode;
mod objects;
mod policy;
mod registrar;
mod review;
mod webhook;

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub(crate) use mode::{Mode, follow_mode};
use plimsoll_kube::{ApiError, lock};
pub(crate) use registrar::{register, unregister};
use tokio::sync::watch;
pub(crate) use webhook::serve_webhook;

/// How long a heartbeat that says nothing new is held back. A plain kubelet is silent for as long.
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(300);
/// What an admission step makes of a probe that names it.
const PROBE_ANSWER: &str = "answered";

pub(crate) const KATALYST_WARNING: &str = "Katalyst's node webhook is still registered. Nothing is doubled, but its \
    controller would fight over the annotations; stop that, and run `kubectl delete mutatingwebhookconfiguration \
    katalyst-node-mutating-webhook-configuration`";

/// What is known about the admission step.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Enforcement {
    #[default]
    Untested,
    /// A dry run decides as if it worked.
    Assumed,
    Working(Mode),
    Broken(String),
}

impl Enforcement {
    pub(crate) fn works(&self) -> bool {
        matches!(self, Self::Assumed | Self::Working(_))
    }
}

#[derive(Default)]
pub(crate) struct Admission {
    enforcement: Mutex<Enforcement>,
    katalyst_is_registered: AtomicBool,
    /// The node that last asked for a test.
    test_request: watch::Sender<Option<String>>,
    /// `None` until the API server has said what it serves.
    support: watch::Sender<Option<mode::Support>>,
    /// The authorities to trust for the webhook. `None` until this replica serves it.
    ca_bundle: watch::Sender<Option<String>>,
}

impl Admission {
    pub(crate) fn enforcement(&self) -> Enforcement {
        lock(&self.enforcement).clone()
    }

    /// Returns whether that changed anything.
    pub(crate) fn set_enforcement(&self, enforcement: Enforcement) -> bool {
        std::mem::replace(&mut *lock(&self.enforcement), enforcement.clone()) != enforcement
    }

    pub(crate) fn katalyst_is_registered(&self) -> bool {
        self.katalyst_is_registered.load(Ordering::Relaxed)
    }

    /// Asks for the admission step to be tried out, on a node that depends on it.
    pub(crate) fn request_test(&self, node: &str) {
        self.test_request.send_replace(Some(node.to_owned()));
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.ca_bundle.borrow().is_some()
    }
}

/// The name of the admission step that answers a dry run on `node`, if one does.
pub async fn working_admission_step(client: &kube::Client, node: &str) -> Result<Option<String>, ApiError> {
    for mode in [Mode::Policy, Mode::Webhook] {
        if registrar::probe(client, node, mode).await? {
            return Ok(Some(mode.to_string()));
        }
    }
    Ok(None)
}
