//! Brings one kind's holding in line with the CustomNodeConfig, and reports the outcome there.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::{Client, ResourceExt};
use plimsoll_api::config::RawObject;
use plimsoll_core::config::{Content, Entry, Feedback, GroupVersionResource, Listed};
use plimsoll_kube::{ApiCall, Backoff, ThrottledWarning, now};
use serde_json::json;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};

use crate::active::ActiveConfig;
use crate::fetch::fetch;
use crate::gauges::{Gauges, State};
use crate::node_config::{self, View};

/// How long a program's start waits for the API server.
const FIRST_ANSWER: Duration = Duration::from_secs(5);
/// How long the controller gets to make a deleted CustomNodeConfig again, before the defaults apply.
const UNDECIDED_GRACE: Duration = Duration::from_secs(20);
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

pub(crate) struct Follower {
    client: Client,
    node: String,
    kind: GroupVersionResource,
    active: ActiveConfig,
    gauges: Gauges,
    /// The API server has confirmed what is held, and has not said otherwise since.
    is_confirmed: bool,
    failure: Option<Failure>,
    reporter: StatusReporter,
}

struct Failure {
    entry: Entry,
    /// Kept if it was the program that refused, so that trying again costs no request.
    content: Option<Content>,
    error: String,
    backoff: Backoff,
    retry_at: Instant,
}

struct StatusReporter {
    annotation: String,
    /// The last value written, and the version of the object that lacked it.
    sent: Option<(Option<String>, Option<String>)>,
    backoff: Backoff,
    retry_at: Option<Instant>,
    warning: ThrottledWarning,
}

impl Follower {
    pub(crate) fn new(
        client: Client,
        node: &str,
        program: &str,
        kind: GroupVersionResource,
        active: ActiveConfig,
        gauges: Gauges,
    ) -> Self {
        let reporter = StatusReporter {
            annotation: Feedback::key(&kind, program),
            sent: None,
            backoff: RETRY,
            retry_at: None,
            warning: ThrottledWarning::default(),
        };
        Self { client, node: node.into(), kind, active, gauges, is_confirmed: false, failure: None, reporter }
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
                wake_at = wake_at.into_iter().chain(self.report(object).await).min();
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
                None => (State::Current, None),
                retry_at => (State::Failed, retry_at),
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

    /// Returns when to try again, if it failed.
    async fn load(&mut self, listed: &Listed) -> Option<Instant> {
        // What is held stays in force while newer content fails, so it does not age meanwhile.
        self.active.confirm(now());
        self.is_confirmed = true;
        let entry = listed.entry();
        self.failure.take_if(|failure| failure.entry != entry);
        if let Some(failure) = self.failure.as_ref().filter(|failure| Instant::now() < failure.retry_at) {
            return Some(failure.retry_at);
        }
        let earlier = self.failure.take();
        let held = self.active.content_with(&entry.hash).cloned();
        if held.is_none() || !self.active.is_applied() {
            let content = match held.or_else(|| earlier.as_ref()?.content.clone()) {
                Some(content) => Ok(content),
                None if listed.config_type != self.kind => {
                    Err(format!("this program follows {}; restart it with {}", self.kind, listed.config_type))
                }
                None => fetch(&self.client, &self.kind, &entry).await,
            };
            let adopted =
                content.as_ref().map_err(String::clone).and_then(|it| self.active.adopt(&entry.hash, it, now()));
            if let Err(error) = adopted {
                if earlier.as_ref().is_none_or(|earlier| earlier.error != error) {
                    tracing::warn!("{}: not applying {} of {}: {error:?}", self.kind, entry.hash, entry.target);
                }
                let mut backoff = earlier.map_or(RETRY, |earlier| earlier.backoff);
                let retry_at = Instant::now() + backoff.next_delay();
                self.failure = Some(Failure { entry, content: content.ok(), error, backoff, retry_at });
                return Some(retry_at);
            }
            tracing::info!("{}: applied {} of {}", self.kind, entry.hash, entry.target);
        }
        None
    }

    /// Returns when to try again, if it failed.
    async fn report(&mut self, object: &RawObject) -> Option<Instant> {
        let failure = self.failure.as_ref().map(|failure| (failure.entry.hash.as_str(), failure.error.as_str()));
        let value = (self.active.hash().is_some() || failure.is_some())
            .then(|| json!(Feedback::new(self.active.hash(), failure)).to_string());
        let reporter = &mut self.reporter;
        let attempt = (value, object.resource_version());
        let stored = match &reporter.sent {
            Some((sent, version)) if *version == attempt.1 => sent.as_ref(),
            _ => object.annotations().get(&reporter.annotation),
        };
        if stored == attempt.0.as_ref() {
            return None;
        }
        if reporter.retry_at.is_some_and(|at| Instant::now() < at) {
            return reporter.retry_at;
        }
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { &reporter.annotation: attempt.0 } } }));
        let api = node_config::api(self.client.clone());
        let params = PatchParams::default();
        match api.patch(&self.node, &params, &patch).in_order_to("report on the CustomNodeConfig what is applied").await
        {
            Ok(_) => {
                reporter.backoff.reset();
                reporter.sent = Some(attempt);
                reporter.retry_at = None;
            }
            Err(error) => {
                reporter.warning.warn(error);
                reporter.retry_at = Some(Instant::now() + reporter.backoff.next_delay());
            }
        }
        reporter.retry_at
    }
}
