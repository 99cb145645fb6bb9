//! The one path by which the controller changes anything.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kube::Client;
use plimsoll_api::config::RawObject;
use plimsoll_kube::{ApiCall, ApiError, Health, Leadership, RateLimiter, lock};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde::de::DeserializeOwned;

use super::write::{Event, Write};

/// For when the API server throttles and does not say for how long.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_millis(200);
const OUTCOMES: [&str; 3] = ["written", "conflict", "failed"];

/// Sends writes, and sees to the dry run, the leadership, the rate limit and the metrics.
///
/// It never sends a write twice, since the decision behind it may have gone stale. A reconciler returns the error
/// instead, and its queue has it decide again. When the API server throttles one write, all of them wait.
#[derive(Clone)]
pub(crate) struct Writer {
    destination: Destination,
    /// `None` for the writes that need no leadership: those of the commands, and of the webhook's Secret.
    leadership: Option<Leadership>,
    limiter: Arc<RateLimiter>,
    writes: Family<[(&'static str, String); 2], Counter>,
    node_writes: Family<[(&'static str, &'static str); 1], Counter>,
}

#[derive(Clone)]
enum Destination {
    Cluster(Client),
    /// A dry run, which has no client to write with. It keeps the last line for each action, so as not to repeat it.
    Log(Arc<Mutex<HashMap<String, String>>>),
}

/// The right to send one write now.
pub(crate) struct Turn<'a>(&'a Writer);

impl Writer {
    pub(crate) fn new(client: Client, per_second: NonZeroU32, health: &Health) -> Self {
        let writer = Self {
            destination: Destination::Cluster(client),
            leadership: None,
            limiter: Arc::new(RateLimiter::new(per_second)),
            writes: health.metric("plimsoll_writes_total", "The controller's writes, by resource and outcome"),
            node_writes: health.metric("plimsoll_node_writes_total", "Writes to Nodes, by outcome"),
        };
        for outcome in OUTCOMES {
            writer.node_writes.get_or_create(&[("outcome", outcome)]).inc_by(0);
        }
        writer
    }

    /// A writer that only logs what it would do.
    pub(crate) fn dry_run(self) -> Self {
        Self { destination: Destination::Log(Arc::default()), ..self }
    }

    /// A writer that refuses to write once that term has ended.
    pub(crate) fn for_term(&self, leadership: Leadership) -> Self {
        Self { leadership: Some(leadership), ..self.clone() }
    }

    /// Returns the object as it was stored, or `None` in a dry run.
    pub(crate) async fn send(&self, write: Write) -> Result<Option<RawObject>, ApiError> {
        self.turn().await.send(write).await
    }

    /// The same, but an object that is gone is no error, and gives `None` too.
    pub(crate) async fn send_unless_gone(&self, write: Write) -> Result<Option<RawObject>, ApiError> {
        self.send(write).await.or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
    }

    /// Waits for the rate limit. Use it to decide again after the wait, where a resourceVersion does not guard all
    /// that the decision rests on.
    pub(crate) async fn turn(&self) -> Turn<'_> {
        if matches!(self.destination, Destination::Cluster(_)) {
            self.limiter.wait().await;
        }
        Turn(self)
    }

    /// An Event that is lost is logged, and not sent again.
    pub(crate) async fn publish(&self, event: Event<'_>) {
        let write = event.to_write().in_order_to(format!("publish the Event {}", event.reason));
        if let Err(error) = self.send(write).await {
            tracing::warn!("{error}");
        }
    }

    fn count<T>(&self, write: &Write, result: &Result<T, ApiError>) {
        let outcome = match result {
            Ok(_) => "written",
            Err(error) if error.is_conflict() => "conflict",
            Err(_) => "failed",
        };
        self.writes.get_or_create(&[("resource", write.kind.resource.clone()), ("outcome", outcome.into())]).inc();
        if write.kind.resource == "nodes" {
            self.node_writes.get_or_create(&[("outcome", outcome)]).inc();
        }
    }
}

impl Turn<'_> {
    /// Returns the API server's reply, or `None` in a dry run.
    pub(crate) async fn send<T: DeserializeOwned + Send>(self, write: Write) -> Result<Option<T>, ApiError> {
        let Self(writer) = self;
        let action = write.action();
        let client = match &writer.destination {
            Destination::Cluster(client) => client,
            Destination::Log(logged) => {
                let purpose = write.purpose();
                if lock(logged).insert(action, purpose.clone()).as_ref() != Some(&purpose) {
                    tracing::info!(resource = %write.kind.resource, object = %write.key, "would {purpose}");
                }
                return Ok(None);
            }
        };
        if writer.leadership.as_ref().is_some_and(|leadership| !leadership.is_held()) {
            return Err(ApiError::withheld(action, "this replica is no longer the leader"));
        }
        let request = async { client.request(write.to_request().map_err(kube::Error::BuildRequest)?).await };
        let result = request.in_order_to(action).await;
        if write.is_stored() {
            writer.count(&write, &result);
        }
        if let Some(error) = result.as_ref().err().filter(|error| error.is_throttled()) {
            writer.limiter.hold_back(error.retry_after().unwrap_or(DEFAULT_RETRY_AFTER));
        }
        result.map(Some)
    }
}
