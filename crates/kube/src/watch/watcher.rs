//! The state machine behind a watch.

use std::fmt::Debug;
use std::mem;
use std::time::{Duration, Instant};

use futures::stream::{BoxStream, StreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::Change;
use crate::{ApiCall, ApiError, Backoff};

/// Small, since a page is held both as text and decoded.
const PAGE_SIZE: u32 = 200;
/// The API server gives up on a page after a minute. Only a dead connection is silent for longer.
const PAGE_TIMEOUT: Duration = Duration::from_secs(70);
/// After how many seconds the API server is asked to end a watch. Its end shows that the connection lives.
const WATCH_SECONDS: u32 = 290;
/// The same while catching up. A watch that ends on time with no event shows that none was waiting.
const CATCH_UP_SECONDS: u32 = 1;
/// After such a gap the missed events have probably all come, and a new watch can start to show that.
const LULL: Duration = Duration::from_millis(100);
/// A watch that ends sooner than this was closed, and did not run out.
const SHORTEST_WATCH: Duration = Duration::from_millis(750);
/// How long after its time a watch may still end.
const LATE_END: Duration = Duration::from_secs(10);
/// A watch that lasted this long was healthy, so its end starts the backoff afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);
/// Permissions change rarely, and a role that forbids a watch is a supported way to run.
const RETRY_FORBIDDEN: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(300));

enum Phase<K, T> {
    /// Reading the objects page by page. A page that fails is asked for again.
    Listing { objects: Vec<T>, continue_token: Option<String> },
    /// About to open a watch from the last resourceVersion.
    Connecting,
    Streaming {
        events: BoxStream<'static, kube::Result<WatchEvent<K>>>,
        asked: Instant,
        opened: Instant,
        is_quiet: bool,
    },
}

/// Whether changes may have been missed since the last resourceVersion.
#[derive(Clone, Copy, PartialEq)]
enum Lag {
    None,
    Unknown,
    /// The view is current once it has reached this resourceVersion.
    Until(u64),
}

/// One kind's list and watch.
pub(super) struct Watcher<K, T> {
    api: Api<K>,
    field_selector: String,
    action: String,
    digest: Box<dyn Fn(K) -> T + Send + Sync>,
    phase: Phase<K, T>,
    resource_version: String,
    lag: Lag,
    /// Before the next step.
    pause: Duration,
    backoff: Backoff,
    page_backoff: Backoff,
    forbidden_backoff: Backoff,
}

impl<K, T> Watcher<K, T>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    pub(super) fn new(
        api: Api<K>,
        field_selector: &str,
        what: &str,
        digest: Box<dyn Fn(K) -> T + Send + Sync>,
    ) -> Self {
        Self {
            api,
            field_selector: field_selector.into(),
            action: format!("list and watch {what}"),
            digest,
            phase: Phase::Listing { objects: Vec::new(), continue_token: None },
            resource_version: String::new(),
            lag: Lag::None,
            pause: Duration::ZERO,
            backoff: Backoff::default(),
            page_backoff: Backoff::default(),
            forbidden_backoff: RETRY_FORBIDDEN,
        }
    }

    pub(super) async fn next(&mut self) -> Change<T> {
        loop {
            if !self.pause.is_zero() {
                tokio::time::sleep(mem::take(&mut self.pause)).await;
            }
            let began = Instant::now();
            match self.step().await {
                Ok(Some(change)) => return change,
                Ok(None) => {}
                Err(error) => {
                    let waited = match self.phase {
                        Phase::Connecting => began.elapsed(),
                        Phase::Streaming { asked, opened, .. } if opened.elapsed() < SHORTEST_WATCH => asked.elapsed(),
                        Phase::Streaming { .. } | Phase::Listing { .. } => Duration::ZERO,
                    };
                    self.recover_from(&error);
                    return Change::Stale(error.after_waiting(waited));
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<Change<T>>, ApiError> {
        let length = Duration::from_secs(self.watch_seconds().into());
        let list_params = self.list_params();
        let has_reached_its_goal = matches!(self.lag, Lag::Until(goal) if self.reached() >= goal);
        match &mut self.phase {
            Phase::Listing { objects, continue_token } => {
                let params = ListParams { continue_token: continue_token.clone(), ..list_params };
                let page = self.api.list(&params).within(PAGE_TIMEOUT, &self.action).await?;
                self.page_backoff.reset();
                if continue_token.is_none() {
                    // All pages are as of the first, so only a failure after it makes the list old.
                    self.lag = Lag::None;
                }
                objects.extend(page.items.into_iter().map(&self.digest));
                *continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
                if continue_token.is_some() {
                    return Ok(None);
                }
                let listed = mem::take(objects);
                self.resource_version = page.metadata.resource_version.unwrap_or_default();
                self.phase = Phase::Connecting;
                Ok(Some(if self.lag == Lag::None { Change::Listed(listed) } else { Change::ListedLate(listed) }))
            }
            Phase::Connecting if self.lag == Lag::Unknown => self.read_goal().await.map(|()| None),
            Phase::Connecting => {
                let mut params = WatchParams::default().timeout(self.watch_seconds());
                params.field_selector = list_params.field_selector;
                let asked = Instant::now();
                let events = self.api.watch(&params, &self.resource_version).in_order_to(&self.action).await?;
                self.forbidden_backoff.reset();
                self.phase = Phase::Streaming { events: events.boxed(), asked, opened: Instant::now(), is_quiet: true };
                Ok(None)
            }
            Phase::Streaming { is_quiet: false, .. } if has_reached_its_goal => Ok(Some(self.resume())),
            Phase::Streaming { events, opened, is_quiet, .. } => {
                let next_event = async { events.next().await.transpose() }.within(length + LATE_END, &self.action);
                let patience = if self.lag == Lag::None || *is_quiet { Duration::MAX } else { LULL };
                let Ok(event) = tokio::time::timeout(patience, next_event).await else {
                    self.phase = Phase::Connecting;
                    return Ok(None);
                };
                if opened.elapsed() > HEALTHY_AFTER {
                    self.backoff.reset();
                }
                match event? {
                    Some(event) => {
                        *is_quiet &= matches!(event, WatchEvent::Bookmark(_));
                        self.receive(event)
                    }
                    None => {
                        let was_cut_short = opened.elapsed() < SHORTEST_WATCH;
                        let is_drained = *is_quiet && !was_cut_short;
                        if was_cut_short && self.lag == Lag::None {
                            return Err(ApiError::unanswered(&self.action, "the watch ended at once"));
                        } else if was_cut_short {
                            self.pause = self.backoff.next_delay();
                        }
                        self.phase = Phase::Connecting;
                        // A quiet kind never reaches its goal, and has caught up when a watch finds nothing.
                        Ok((self.lag != Lag::None && is_drained).then(|| self.resume()))
                    }
                }
            }
        }
    }

    fn receive(&mut self, event: WatchEvent<K>) -> Result<Option<Change<T>>, ApiError> {
        let (object, change): (K, fn(T) -> Change<T>) = match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, Change::Applied),
            WatchEvent::Deleted(object) => (object, Change::Deleted),
            WatchEvent::Bookmark(bookmark) => {
                self.resource_version = bookmark.metadata.resource_version;
                return Ok(None);
            }
            WatchEvent::Error(status) => return Err(ApiError::new(&self.action, &kube::Error::Api(status))),
        };
        self.resource_version = object.resource_version().unwrap_or_default();
        Ok(Some(change((self.digest)(object))))
    }

    /// It comes before the next watch, since only one that is opened after it can show that nothing is missing.
    async fn read_goal(&mut self) -> Result<(), ApiError> {
        let page = self.api.list_metadata(&self.list_params().limit(1)).in_order_to(&self.action).await?;
        let present = page.metadata.resource_version.and_then(|text| text.parse().ok()).unwrap_or(u64::MAX);
        if present < self.reached() {
            // etcd has been restored from a backup, and a watch would wait for versions that are long used.
            self.phase = Phase::Listing { objects: Vec::new(), continue_token: None };
        }
        self.lag = Lag::Until(present);
        Ok(())
    }

    fn reached(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }

    fn resume(&mut self) -> Change<T> {
        self.lag = Lag::None;
        // The short watch that was for catching up must not pass for one that is cut off.
        self.phase = Phase::Connecting;
        Change::Resumed
    }

    fn recover_from(&mut self, error: &ApiError) {
        if error.is_expired() {
            self.backoff.reset();
        }
        let backoff = match self.phase {
            Phase::Listing { .. } if error.is_transient() => {
                self.lag = Lag::Unknown;
                &mut self.page_backoff
            }
            _ if error.is_transient() => {
                self.phase = Phase::Connecting;
                self.lag = Lag::Unknown;
                &mut self.backoff
            }
            _ => {
                self.phase = Phase::Listing { objects: Vec::new(), continue_token: None };
                if error.is_forbidden() { &mut self.forbidden_backoff } else { &mut self.backoff }
            }
        };
        self.pause = backoff.next_delay().max(error.retry_after().unwrap_or_default());
    }

    fn list_params(&self) -> ListParams {
        let field_selector = Some(self.field_selector.clone()).filter(|selector| !selector.is_empty());
        ListParams { field_selector, limit: Some(PAGE_SIZE), ..ListParams::default() }
    }

    fn watch_seconds(&self) -> u32 {
        if self.lag == Lag::None { WATCH_SECONDS } else { CATCH_UP_SECONDS }
    }
}
