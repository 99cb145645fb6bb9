//! What the guard's registrar and the overcommit feature tell each other.

use std::time::Duration;

use plimsoll_core::overcommit::Guard;
use plimsoll_kube::{Health, publish};
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::objects::exempt_namespaces;
use crate::state::Unguarded;

/// How old an answer may be for a fall to rest on it, while no pod is waiting that could slip past the guard.
const ANSWER_LIFETIME: Duration = Duration::from_secs(2);

/// Whether bindings pass through the guard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Guarding {
    #[default]
    Untested,
    /// A dry run decides as if it answered.
    Assumed,
    Answers,
    Silent(String),
    Off,
}

/// What is known about the guard, for one term.
pub(crate) struct GuardStatus {
    guarding: watch::Sender<Guarding>,
    exempt: Vec<String>,
    tested_at: watch::Sender<Option<Instant>>,
    pub(super) test_request: Notify,
    answers: Gauge,
}

impl GuardStatus {
    /// `namespace` is the controller's.
    pub(crate) fn new(health: &Health, namespace: Option<&str>) -> Self {
        Self {
            guarding: watch::Sender::default(),
            exempt: exempt_namespaces(namespace),
            tested_at: watch::Sender::default(),
            test_request: Notify::new(),
            answers: health.metric("plimsoll_guard_answers", "1 if the guard passed its last test"),
        }
    }

    pub(crate) fn guarding(&self) -> Guarding {
        self.guarding.borrow().clone()
    }

    pub(crate) fn set(&self, guarding: Guarding) {
        self.answers.set(matches!(guarding, Guarding::Assumed | Guarding::Answers).into());
        publish(&self.guarding, guarding);
        self.tested_at.send_replace(Some(Instant::now()));
    }

    pub(crate) fn for_decisions(&self) -> (Guard, Unguarded<'_>) {
        match *self.guarding.borrow() {
            Guarding::Assumed | Guarding::Answers => (Guard::Answers, Unguarded::In(&self.exempt)),
            Guarding::Untested | Guarding::Silent(_) | Guarding::Off => (Guard::Silent, Unguarded::All),
        }
    }

    /// Has the guard tested again, if it is believed to answer and that belief is not recent enough.
    pub(crate) async fn confirm(&self, pods_are_waiting: bool) {
        let mut tests = self.tested_at.subscribe();
        let is_recent = tests.borrow_and_update().is_some_and(|at| at.elapsed() < ANSWER_LIFETIME);
        if self.guarding() == Guarding::Answers && (pods_are_waiting || !is_recent) {
            self.test_request.notify_one();
            let _ = tests.changed().await;
        }
    }

    pub(crate) async fn until_tested(&self) -> Guarding {
        let _ = self.guarding.subscribe().wait_for(|guarding| *guarding != Guarding::Untested).await;
        self.guarding()
    }

    /// Calls `handle` whenever the guard falls silent or answers again.
    pub(crate) async fn for_each_change(&self, mut handle: impl FnMut()) {
        let mut guarding = self.guarding.subscribe();
        while guarding.changed().await.is_ok() {
            handle();
        }
    }
}
