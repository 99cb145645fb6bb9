//! Brings one kind's active configuration in line with the CustomNodeConfig, and reports the outcome there.

use std::time::Duration;

use kube::Client;
use plimsoll_core::config::{Content, Entry, Feedback, GroupVersionResource, Listed};
use plimsoll_kube::{Backoff, now};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::RETRY;
use crate::active::ActiveConfig;
use crate::fetch::fetch;
use crate::gauges::{Gauges, State};
use crate::node_config::View;
use crate::reporter::StatusReporter;

/// How long a program's start waits for the API server.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
/// How long the controller gets to make a deleted CustomNodeConfig again, before the defaults apply.
const UNDECIDED_GRACE: Duration = Duration::from_secs(20);

/// Follows one kind.
pub(crate) struct Follower {
    client: Client,
    kind: GroupVersionResource,
    active: ActiveConfig,
    gauges: Gauges,
    /// The API server has confirmed what is held, and has not said otherwise since.
    is_confirmed: bool,
    failure: Option<Failure>,
    reporter: StatusReporter,
}

/// Content that the node is to run, and cannot.
struct Failure {
    entry: Entry,
    /// Kept if it was the program that refused, so that trying again costs no request.
    content: Option<Content>,
    error: String,
    backoff: Backoff,
    retry_at: Instant,
}

struct RetryAt(Instant);

impl Follower {
    pub(crate) fn new(
        client: Client,
        node: &str,
        program: &str,
        kind: GroupVersionResource,
        active: ActiveConfig,
        gauges: Gauges,
    ) -> Self {
        let reporter = StatusReporter::new(client.clone(), node, Feedback::key(&kind, program));
        Self { client, kind, active, gauges, is_confirmed: false, failure: None, reporter }
    }

    pub(crate) async fn run(mut self, mut views: watch::Receiver<View>, called: oneshot::Sender<()>) {
        let first = async {
            let view = views.wait_for(|view| !matches!(view, View::Awaited)).await.map(|view| view.clone());
            self.step(&view.unwrap_or(View::Unreachable)).await
        };
        if timeout(FIRST_ANSWER, first).await.is_err() {
            self.step(&View::Unreachable).await;
        }
        let _ = called.send(());
        loop {
            let view = views.borrow_and_update().clone();
            let mut wake_at = self.step(&view).await;
            if let View::Decided(object) = &view {
                let feedback = self.feedback();
                wake_at = wake_at.into_iter().chain(self.reporter.report(object, feedback).await).min();
            }
            let far = Instant::now() + Duration::from_secs(3600);
            if let Ok(Err(_closed)) = timeout_at(wake_at.unwrap_or(far), views.changed()).await {
                return;
            }
        }
    }

    /// Returns when to look again, if the view does not change.
    async fn step(&mut self, view: &View) -> Option<Instant> {
        if std::mem::take(&mut self.is_confirmed) {
            self.active.confirm(now());
        }
        let entry = match view {
            View::Decided(object) => {
                Listed::all(&object.status).find(|listed| listed.config_type.is_same_resource(&self.kind))
            }
            _ => None,
        };
        let (state, wake_at) = match (view, entry) {
            (_, Some(listed)) => match self.load(&listed).await {
                Ok(()) => (State::Current, None),
                Err(RetryAt(at)) => (State::Failed, Some(at)),
            },
            (View::Awaited | View::Unreachable, _) => {
                if self.active.age(now()) {
                    tracing::warn!("{}: the last good configuration is too old, so the defaults apply", self.kind);
                }
                (State::Unconfirmed, None)
            }
            (View::Undecided { since }, _) if self.active.keeps_any() && since.elapsed() < UNDECIDED_GRACE => {
                (State::Unconfirmed, Some(*since + UNDECIDED_GRACE))
            }
            (View::Undecided { .. } | View::Decided(_), _) => {
                if self.active.hash().is_some() {
                    tracing::info!("{}: no target covers this node, so the defaults apply", self.kind);
                }
                self.failure = None;
                self.active.return_to_defaults();
                (State::Defaults, None)
            }
        };
        let again = self.active.settle();
        self.gauges.show(&self.kind, state);
        wake_at.into_iter().chain(again.map(|pause| Instant::now() + pause)).min()
    }

    /// Has the program run the content that `listed` names.
    async fn load(&mut self, listed: &Listed) -> Result<(), RetryAt> {
        // What is held stays in force while newer content fails, so it does not age meanwhile.
        self.active.confirm(now());
        self.is_confirmed = true;
        let entry = listed.entry();
        self.failure.take_if(|failure| failure.entry != entry);
        if let Some(failure) = self.failure.as_ref().filter(|failure| Instant::now() < failure.retry_at) {
            return Err(RetryAt(failure.retry_at));
        }
        let earlier = self.failure.take();
        let held = self.active.content_with(&entry.hash).cloned();
        if held.is_some() && self.active.is_applied() {
            return Ok(());
        }
        let content = match held.or_else(|| earlier.as_ref()?.content.clone()) {
            Some(content) => Ok(content),
            None => self.fetch(listed).await,
        };
        let outcome = match &content {
            Ok(content) => self.active.adopt(&entry.hash, content, now()),
            Err(error) => Err(error.clone()),
        };
        let Err(error) = outcome else {
            tracing::info!(kind = %self.kind, hash = %entry.hash, "applied {}", entry.target);
            return Ok(());
        };
        if earlier.as_ref().is_none_or(|earlier| earlier.error != error) {
            tracing::warn!(kind = %self.kind, hash = %entry.hash, "not applying {}: {error:?}", entry.target);
        }
        let mut backoff = earlier.map_or(RETRY, |earlier| earlier.backoff);
        let retry_at = Instant::now() + backoff.next_delay();
        self.failure = Some(Failure { entry, content: content.ok(), error, backoff, retry_at });
        Err(RetryAt(retry_at))
    }

    async fn fetch(&mut self, listed: &Listed) -> Result<Content, String> {
        if listed.config_type != self.kind {
            return Err(format!("this program follows {}; restart it with {}", self.kind, listed.config_type));
        }
        fetch(&self.client, &self.kind, &listed.entry()).await
    }

    /// `None` while the program runs its defaults, as it should.
    fn feedback(&self) -> Option<Feedback> {
        let applied = self.active.hash();
        let failure = self.failure.as_ref().map(|failure| (failure.entry.hash.as_str(), failure.error.as_str()));
        (applied.is_some() || failure.is_some()).then(|| Feedback::new(applied, failure))
    }
}
