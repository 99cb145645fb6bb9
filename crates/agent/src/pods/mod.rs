//! This node's pods on the API server: from one watch, or one by one where the role forbids that.

mod facts;
mod lookup;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::ListParams;
use kube::runtime::watcher::Config;
use kube::{Api, Client};
use lookup::Lookup;
use plimsoll_api::pod::Pod;
use plimsoll_core::topology::{PodFacts, PodHoldings, PodKey};
use plimsoll_kube::{ApiError, Change, Doing, watch};
use tokio::time::Instant;

const POLL_WITHOUT_WATCH: Duration = Duration::from_secs(1);

type Known = BTreeMap<PodKey, PodFacts>;

/// A node's pods, read once.
pub async fn read_pods(client: Client, node: &str) -> Result<Known, ApiError> {
    let on_this_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    Ok(Api::<Pod>::all(client).list(&on_this_node).doing("list pods").await?.iter().map(facts::read).collect())
}

pub(crate) struct Pods {
    client: Client,
    changes: BoxStream<'static, Change<(PodKey, PodFacts)>>,
    source: Source,
    has_warned: bool,
}

enum Source {
    Starting,
    Watch(Known),
    Lookup(Lookup),
    Lost(ApiError),
}

impl Pods {
    pub(crate) fn new(client: Client, node: &str) -> Self {
        let on_this_node = Config::default().fields(&format!("spec.nodeName={node}"));
        let changes = watch(Api::<Pod>::all(client.clone()), on_this_node, "pods", |pod| facts::read(&pod));
        Self { client, changes, source: Source::Starting, has_warned: false }
    }

    /// Waits for a change that can matter to the zones or the fingerprint.
    pub(crate) async fn changed(&mut self) {
        while let Some(change) = self.changes.next().await {
            if self.apply(change) {
                return;
            }
        }
    }

    /// The pods, given those that the kubelet has just listed. `None` if the role lets the agent read none.
    ///
    /// The watch is not read here. What it says is thus older than the kubelet's list, and a pod that it calls
    /// Running had all its resources by then.
    pub(crate) async fn given(&mut self, listed: &BTreeMap<PodKey, PodHoldings>) -> Result<Option<Known>, ApiError> {
        match &mut self.source {
            Source::Starting => Ok(None),
            Source::Watch(known) => Ok(Some(known.clone())),
            Source::Lookup(lookup) => lookup.refresh(&self.client, listed).await,
            Source::Lost(error) => Err(error.clone()),
        }
    }

    pub(crate) async fn until_started(&mut self) {
        if matches!(self.source, Source::Starting) {
            self.changed().await;
        }
    }

    /// When to look again. Without a watch, only the kubelet's list shows that pods come and go.
    pub(crate) fn recheck_at(&self) -> Option<Instant> {
        matches!(self.source, Source::Lookup(_)).then(|| Instant::now() + POLL_WITHOUT_WATCH)
    }

    pub(crate) fn note_checkpoint(&mut self) {
        if let Source::Lookup(lookup) = &mut self.source {
            lookup.doubt_finished_pods();
        }
    }

    fn apply(&mut self, change: Change<(PodKey, PodFacts)>) -> bool {
        match (change, &mut self.source) {
            (Change::Applied((key, pod)), Source::Watch(known)) => return known.insert(key, pod.clone()) != Some(pod),
            (Change::Deleted((key, _)), Source::Watch(known)) => return known.remove(&key).is_some(),
            (Change::Applied(_) | Change::Deleted(_), _) | (Change::Lost(_), Source::Lookup(_)) => return false,
            (Change::Listed(pods), source) => *source = Source::Watch(pods.into_iter().collect()),
            (Change::Lost(error), source) if error.is_forbidden() => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    tracing::warn!(
                        "this role may not list and watch pods, so a pod's end shows late, and a pod that finishes \
                         unseen is missing from the fingerprint; grant list and watch on pods"
                    );
                }
                let known = if let Source::Watch(known) = source { std::mem::take(known) } else { Known::new() };
                *source = Source::Lookup(Lookup::seeded(known));
            }
            (Change::Lost(error), source) => *source = Source::Lost(error),
        }
        true
    }
}
