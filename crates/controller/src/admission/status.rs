//! What the registrar and the overcommit feature tell each other.

use plimsoll_core::overcommit::AdmissionStep;
use plimsoll_kube::{Health, publish};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::watch;
use tokio::time::Instant;

use super::mode::Mode;

/// Whether the admission step keeps the kubelets from undoing the amounts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Enforcement {
    #[default]
    Untested,
    /// A dry run decides as if it worked.
    Assumed,
    Working(Mode),
    Broken {
        why: String,
        /// The webhook has been unreachable for long, and its backstop keeps the kubelets from reporting.
        is_lost: bool,
    },
}

impl Enforcement {
    pub(crate) fn works(&self) -> bool {
        matches!(self, Self::Assumed | Self::Working(_))
    }

    pub(crate) fn for_decisions(&self) -> AdmissionStep {
        match self {
            Self::Assumed | Self::Working(_) => AdmissionStep::Works,
            Self::Broken { is_lost: true, .. } => AdmissionStep::Lost,
            Self::Untested | Self::Broken { .. } => AdmissionStep::Unproven,
        }
    }
}

/// What the leader knows about the admission step, for one term.
pub(crate) struct AdmissionStatus {
    enforcement: watch::Sender<Enforcement>,
    katalyst_is_registered: watch::Sender<bool>,
    /// The node that last asked for a test.
    pub(super) test_request: watch::Sender<Option<String>>,
    /// When a kubelet's report last got past the admission step.
    pub(super) undone_at: watch::Sender<Option<Instant>>,
    is_working: Gauge,
}

impl AdmissionStatus {
    pub(crate) fn new(health: &Health) -> Self {
        Self {
            enforcement: watch::Sender::default(),
            katalyst_is_registered: watch::Sender::default(),
            test_request: watch::Sender::default(),
            undone_at: watch::Sender::default(),
            is_working: health.metric("plimsoll_admission_working", "1 if the admission step passed its last test"),
        }
    }

    pub(crate) fn enforcement(&self) -> Enforcement {
        self.enforcement.borrow().clone()
    }

    pub(crate) fn set_enforcement(&self, enforcement: Enforcement) {
        self.is_working.set(enforcement.works().into());
        publish(&self.enforcement, enforcement);
    }

    pub(crate) fn katalyst_is_registered(&self) -> bool {
        *self.katalyst_is_registered.borrow()
    }

    /// Returns whether that changed anything.
    pub(super) fn set_katalyst_is_registered(&self, is_registered: bool) -> bool {
        publish(&self.katalyst_is_registered, is_registered)
    }

    /// Asks for the admission step to be tried out, on a node that depends on it.
    pub(crate) fn request_test(&self, node: &str) {
        self.test_request.send_replace(Some(node.to_owned()));
    }

    /// Under the policy, that brings the webhook back: some API server may not run policies.
    pub(crate) fn note_undone_amounts(&self) {
        self.undone_at.send_replace(Some(Instant::now()));
    }

    /// Calls `handle` whenever the enforcement changes, or Katalyst's webhook comes or goes.
    pub(crate) async fn for_each_change(&self, mut handle: impl FnMut()) {
        let mut enforcement = self.enforcement.subscribe();
        let mut katalyst = self.katalyst_is_registered.subscribe();
        loop {
            tokio::select! {
                _ = enforcement.changed() => handle(),
                _ = katalyst.changed() => handle(),
            }
        }
    }
}
