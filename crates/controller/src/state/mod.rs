//! The cluster as the controller sees it. It knows no feature.
//!
//! Every replica keeps one [`ClusterState`]. It can be cloned into a request handler and read from any thread, and a
//! feature subscribes to its changes.

mod cluster;
mod config;
mod demand;
mod follow;
mod forecast;
mod moves;
mod node;
mod overload;
mod pod;
mod pods;
mod pools;
mod profiles;
mod report;
mod store;
mod zones;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant};

pub(crate) use cluster::{Cluster, ClusterChange, Update};
pub(crate) use config::ConfigEntry;
pub(crate) use demand::{ListedPods, PodView, Unguarded};
pub(crate) use follow::{WatchLog, follow};
pub use forecast::{Forecast, WorkloadShare};
pub(crate) use node::NodeEntry;
pub(crate) use overload::Round;
pub use overload::{Overloaded, PodUse};
use plimsoll_kube::{lock, publish};
pub(crate) use pod::{Gate, LIVE_PODS, PodEntry, tolerates};
pub(crate) use profiles::ShardEntry;
pub(crate) use report::{ReportEntry, ReportMetadata, StoredReport};
pub(crate) use store::{Store, Versioned};
use tokio::sync::{mpsc, watch};
pub(crate) use zones::TopologyEntry;

/// Equal maps are held once: a node's labels in its three objects, and what a fresh list repeats.
pub(crate) type SharedMap = internment::ArcIntern<BTreeMap<String, String>>;

/// A handle on the one [`Cluster`] of this replica.
#[derive(Clone)]
pub(crate) struct ClusterState {
    cluster: Arc<RwLock<Cluster>>,
    subscribers: Arc<Mutex<Vec<mpsc::UnboundedSender<ClusterChange>>>>,
    /// `None` while every watch that decisions need is current.
    staleness: watch::Sender<Option<Staleness>>,
}

/// Since when the state may have missed changes, and why.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Staleness {
    since: Instant,
    cause: String,
}

impl Default for ClusterState {
    fn default() -> Self {
        let unlisted = Staleness { since: Instant::now(), cause: "nothing has been listed".into() };
        Self { cluster: Arc::default(), subscribers: Arc::default(), staleness: watch::Sender::new(Some(unlisted)) }
    }
}

impl ClusterState {
    /// Do not hold the guard across an `await`.
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Cluster> {
        self.cluster.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `handle` as if each object had just been created, and then for each change, for ever.
    pub(crate) async fn for_each_change(&self, mut handle: impl FnMut(ClusterChange)) {
        let mut changes = self.subscribe();
        while let Some(change) = changes.recv().await {
            handle(change);
        }
    }

    /// For a decision that has to be in the ledger before anyone else decides. Only the ledger may be changed.
    pub(crate) fn lock(&self) -> RwLockWriteGuard<'_, Cluster> {
        self.cluster.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_current(&self) -> bool {
        self.staleness.borrow().is_none()
    }

    pub(crate) async fn until_current(&self) {
        let _ = self.staleness.subscribe().wait_for(Option::is_none).await;
    }

    /// Returns the cause.
    pub(crate) async fn until_stale_for(&self, limit: Duration) -> String {
        let mut staleness = self.staleness.subscribe();
        loop {
            let stale = staleness.borrow_and_update().clone();
            let left = stale.as_ref().map_or(Duration::MAX, |stale| limit.saturating_sub(stale.since.elapsed()));
            let has_lasted = tokio::time::timeout(left, staleness.changed()).await.is_err();
            if let Some(stale) = stale.filter(|_| has_lasted) {
                return stale.cause;
            }
        }
    }

    /// Changes the cluster, and tells the subscribers what that came to. It is for watches, the guard and tests.
    pub(crate) fn update(&self, apply: impl FnOnce(&mut Cluster) -> Vec<ClusterChange>) {
        let mut cluster = self.lock();
        let changes = apply(&mut cluster);
        lock(&self.subscribers).retain(|subscriber| changes.iter().all(|it| subscriber.send(it.clone()).is_ok()));
    }

    pub(crate) fn set_staleness(&self, staleness: Option<Staleness>) {
        publish(&self.staleness, staleness);
    }

    pub(crate) fn subscribe(&self) -> mpsc::UnboundedReceiver<ClusterChange> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let cluster = self.read();
        for change in cluster.as_changes() {
            let _ = sender.send(change);
        }
        lock(&self.subscribers).push(sender);
        receiver
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{context, node};

    #[tokio::test]
    async fn nothing_piles_up_once_a_term_has_ended() {
        let (context, _api) = context();
        drop(context.state.subscribe());
        context.put_node(node("a", "batch"));
        assert!(context.state.subscribers.lock().unwrap().is_empty());
    }
}
