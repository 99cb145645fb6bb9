//! Watches that say when they can be trusted.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use futures::stream::{self, BoxStream, StreamExt};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::{ApiError, Backoff, causes};

/// Small, since a page is held both as text and decoded.
const PAGE: u32 = 200;
/// The API server gives up on a page after a minute. Only a dead connection is silent for longer.
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);
/// A watch that lasted this long was healthy, so its end starts the backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
/// Permissions change rarely, and a role that forbids a watch is a supported way to run.
const RETRY_FORBIDDEN: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));

#[derive(Debug)]
pub enum Change<T> {
    /// Everything that exists. The view is complete from here until [`Change::Lost`].
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// The view is stale until the next [`Change::Listed`].
    Lost(ApiError),
}

/// Selects the one object called `name`.
pub fn named(name: &str) -> watcher::Config {
    watcher::Config::default().fields(&format!("metadata.name={name}"))
}

/// Follows the objects of `api` for ever, keeping only the `digest` of each.
///
/// After any error it lists again. Resuming would be cheaper, but gives no sign of when the view has caught up.
pub fn watch<K, T>(
    api: Api<K>,
    config: watcher::Config,
    what: &str,
    digest: impl Fn(K) -> T + Copy + Send + 'static,
) -> BoxStream<'static, Change<T>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Send + 'static,
{
    let start = move || {
        let events = watcher::watcher(api.clone(), config.clone().page_size(PAGE));
        events.map(move |event| event.map(|event| digested(event, digest))).boxed()
    };
    let follower = Follower::new(Box::new(start), what);
    stream::unfold(follower, |mut follower| async move { Some((follower.next().await, follower)) }).boxed()
}

fn digested<K, T>(event: Event<K>, digest: impl Fn(K) -> T) -> Event<T> {
    match event {
        Event::Apply(object) => Event::Apply(digest(object)),
        Event::Delete(object) => Event::Delete(digest(object)),
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(digest(object)),
        Event::InitDone => Event::InitDone,
    }
}

type Events<T> = BoxStream<'static, watcher::Result<Event<T>>>;

struct Follower<T> {
    start: Box<dyn Fn() -> Events<T> + Send>,
    action: String,
    running: Option<(Events<T>, Instant)>,
    page_timeout: Duration,
    pause: Duration,
    backoff: Backoff,
    forbidden: Backoff,
}

impl<T> Follower<T> {
    fn new(start: Box<dyn Fn() -> Events<T> + Send>, what: &str) -> Self {
        Self {
            start,
            action: format!("list and watch {what}"),
            running: None,
            page_timeout: PAGE_TIMEOUT,
            pause: Duration::ZERO,
            backoff: Backoff::default(),
            forbidden: RETRY_FORBIDDEN,
        }
    }

    async fn next(&mut self) -> Change<T> {
        if self.running.is_none() {
            tokio::time::sleep(self.pause).await;
        }
        let (events, started) = self.running.get_or_insert_with(|| ((self.start)(), Instant::now()));
        let mut listed = Vec::new();
        let mut patience = Duration::MAX;
        let error = loop {
            // The library times out a watch, but not the list before it.
            let Ok(event) = tokio::time::timeout(patience, events.next()).await else {
                break ApiError::unanswered(&self.action, &format!("no reply within {patience:?}"));
            };
            match event {
                Some(Ok(Event::Init)) => (listed, patience) = (Vec::new(), self.page_timeout),
                Some(Ok(Event::InitApply(object))) => listed.push(object),
                Some(Ok(Event::InitDone)) => return Change::Listed(listed),
                Some(Ok(Event::Apply(object))) => return Change::Applied(object),
                Some(Ok(Event::Delete(object))) => return Change::Deleted(object),
                Some(Err(error)) => break explain(&self.action, error),
                None => break ApiError::unanswered(&self.action, "the watch ended"),
            }
        };
        if started.elapsed() > HEALTHY_AFTER || error.is_expired() {
            self.backoff.reset();
            self.forbidden.reset();
        }
        self.running = None;
        self.pause = if error.is_forbidden() { self.forbidden.next_delay() } else { self.backoff.next_delay() };
        Change::Lost(error)
    }
}

fn explain(action: &str, error: watcher::Error) -> ApiError {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => ApiError::new(action, &error),
        WatchError(status) => ApiError::new(action, &kube::Error::Api(status)),
        other => ApiError::unanswered(action, &causes(&other)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_list_that_is_never_answered_is_given_up() {
        let stalled = || stream::iter([Ok(Event::Init), Ok(Event::InitApply(1))]).chain(stream::pending()).boxed();
        let mut follower = Follower { page_timeout: Duration::ZERO, ..Follower::new(Box::new(stalled), "numbers") };
        assert!(matches!(follower.next().await, Change::Lost(error) if error.to_string().contains("no reply")));
    }
}
