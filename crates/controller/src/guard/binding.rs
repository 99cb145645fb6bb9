//! The review of one binding.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::try_join3;
use plimsoll_core::overcommit::{Fit, Refusal};
use plimsoll_kube::{lock, now};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use super::request::Binding;
use crate::access::Reader;
use crate::state::{ClusterState, ListedPods, NodeEntry, PodEntry, PodView};

/// How long the watch may take to bring a pod that the scheduler has seen.
const WATCH_LAG: Duration = Duration::from_millis(200);
/// How long a binding waits for a node's amounts to settle. It is longer than a kubelet takes to see a rise.
pub(super) const SETTLING: Duration = Duration::from_millis(1500);
/// A review is over after this, whatever the API server does.
pub(super) const LONGEST_REVIEW: Duration = Duration::from_millis(2200);
pub(super) const LOOK_AGAIN: Duration = Duration::from_millis(20);
/// Each is three requests, and a storm of refusals must not become a storm of those.
const CONCURRENT_READS: usize = 8;

/// The guard's answer.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Allowed,
    /// It is allowed for want of data.
    Unjudged,
    Refused(Refusal),
    /// The Node is still being written, or its kubelet has yet to take the pods before this one.
    Unsettled,
}

/// Judges bindings against one replica's state and ledger.
#[derive(Clone)]
pub(super) struct Judge {
    pub(super) state: ClusterState,
    reader: Reader,
    reads: Arc<Semaphore>,
    /// By node, when the scheduler last held room there for a pod that the guard did not let in.
    contested_at: Arc<Mutex<HashMap<String, Instant>>>,
}

/// What the API server has just said.
struct FreshView {
    node: Option<NodeEntry>,
    pod: Option<PodEntry>,
    pods: ListedPods,
}

/// Whether what the watches show is enough to allow a binding.
#[derive(Clone, Copy)]
enum Evidence<'a> {
    /// Only if nothing hints that a watch has stalled.
    Watched,
    Fresh(&'a FreshView),
    /// The API server did not answer, so they have to do.
    WatchedAfterAll,
}

/// What one look at the state comes to.
enum Attempt {
    Done(Verdict),
    UnknownPod,
    InDoubt,
    Unsettled,
}

impl Judge {
    pub(super) fn new(state: ClusterState, reader: Reader) -> Self {
        Self { state, reader, reads: Arc::new(Semaphore::new(CONCURRENT_READS)), contested_at: Arc::default() }
    }

    /// A watch can lag or stall, so a refusal is made only after asking the API server.
    pub(super) async fn review(&self, binding: &Binding) -> Verdict {
        if !self.state.is_current() {
            return Verdict::Unjudged;
        }
        let started = Instant::now();
        if let Attempt::Done(Verdict::Allowed) = self.wait_for_verdict(binding, Evidence::Watched, started).await {
            return Verdict::Allowed;
        }
        self.note_contest(&binding.node);
        let fresh = timeout_at(started + LONGEST_REVIEW, self.read(binding)).await.ok().flatten();
        let evidence = fresh.as_ref().map_or(Evidence::WatchedAfterAll, Evidence::Fresh);
        let attempt = self.wait_for_verdict(binding, evidence, started).await;
        self.note_contest(&binding.node);
        match attempt {
            Attempt::Done(verdict) => verdict,
            Attempt::Unsettled => Verdict::Unsettled,
            Attempt::UnknownPod | Attempt::InDoubt => Verdict::Unjudged,
        }
    }

    pub(super) fn was_contested_within(&self, node: &str, period: Duration) -> bool {
        lock(&self.contested_at).get(node).is_some_and(|at| at.elapsed() < period)
    }

    fn note_contest(&self, node: &str) {
        let mut contested_at = lock(&self.contested_at);
        contested_at.retain(|_, at| at.elapsed() < LONGEST_REVIEW);
        contested_at.insert(node.into(), Instant::now());
    }

    async fn wait_for_verdict(&self, binding: &Binding, evidence: Evidence<'_>, started: Instant) -> Attempt {
        loop {
            let waited = started.elapsed();
            match self.attempt(binding, evidence, waited) {
                Attempt::UnknownPod if waited < WATCH_LAG && matches!(evidence, Evidence::Watched) => {}
                Attempt::Unsettled if waited < SETTLING => self.note_contest(&binding.node),
                attempt => return attempt,
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    /// Decides, and notes an allowed binding in the ledger, before anyone else can decide.
    fn attempt(&self, binding: &Binding, evidence: Evidence<'_>, waited: Duration) -> Attempt {
        let mut cluster = self.state.lock();
        let now = now();
        let Some(watched_node) = cluster.nodes.get(&binding.node) else { return Attempt::Done(Verdict::Allowed) };
        let mut movement = cluster.ledger.movement(&binding.node, now);
        let is_in_doubt = cluster.ledger.is_in_doubt(&binding.node, now);
        if !movement.concerns(&watched_node.state) && !is_in_doubt && cluster.facts(&binding.node).is_none() {
            return Attempt::Done(Verdict::Allowed);
        }
        let watched_pod = cluster.pods.unbound(&format!("{}/{}", binding.pod, binding.uid)).first();
        let (newer_node, pod, listed) = match evidence {
            Evidence::Watched if is_in_doubt => return Attempt::InDoubt,
            Evidence::Watched | Evidence::WatchedAfterAll => (None, watched_pod, None),
            Evidence::Fresh(FreshView { node, pod, pods }) => {
                (node.as_ref().filter(|node| node.is_newer_than(watched_node)), pod.as_ref(), Some(pods))
            }
        };
        let Some(pod) = pod.cloned() else { return Attempt::UnknownPod };
        if newer_node.is_some() {
            // The write that was under way has landed or failed. If it was a rise, the watch has yet to time it.
            movement.writing = None;
            movement.before_rise.get_or_insert(watched_node.state.allocatable());
        }
        movement.before_rise.take_if(|_| waited >= SETTLING && !movement.is_in_a_blind_spell);

        let view = PodView { listed, ..PodView::default() };
        let fit = cluster.fit(newer_node.unwrap_or(watched_node), &pod, view, &movement, now);
        let is_for_good = !binding.is_dry_run && !matches!(evidence, Evidence::Watched);
        if fit == Fit::Yes && !binding.is_dry_run {
            cluster.ledger.allow_binding(pod.identity(), pod.clone(), &binding.node, now);
        } else if is_for_good && cluster.candidate(&pod, &binding.node, now).has_preempted {
            cluster.ledger.hold(pod.identity(), pod.clone(), &binding.node, now);
        }
        match fit {
            Fit::Yes => Attempt::Done(Verdict::Allowed),
            Fit::Wait => Attempt::Unsettled,
            Fit::No(refusal) => Attempt::Done(Verdict::Refused(refusal)),
        }
    }

    async fn read(&self, binding: &Binding) -> Option<FreshView> {
        let _permit = self.reads.acquire().await;
        let known_before = Vec::from_iter(self.state.read().pods.on(&binding.node).map(|pod| pod.identity().into()));
        let reader = &self.reader;
        let replies =
            try_join3(reader.node(&binding.node), reader.pod(&binding.pod), ListedPods::read(reader, &binding.node));
        let (node, pod, pods) = replies.await.inspect_err(|error| tracing::debug!("{error}")).ok()?;
        // The API server itself refuses to bind a pod twice, or one that has another UID.
        let can_be_bound = |pod: &PodEntry| !pod.is_bound() && pod.identity().ends_with(&binding.uid);
        Some(FreshView {
            node: node.map(NodeEntry::new),
            pod: pod.map(PodEntry::new).filter(can_be_bound),
            pods: pods.superseding(known_before),
        })
    }
}
