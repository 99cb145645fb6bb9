//! Sends a pod that the guard has refused to a node that fits.
//!
//! Left to itself the scheduler would pick the same node again. It tries a pod's nominated node first, through all of its
//! own filters, and it clears the nomination at each refusal.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kube::ResourceExt;
use plimsoll_api::config::kind_of;
use plimsoll_api::placement::WOKEN_AT;
use plimsoll_api::pod::{Pod, Scheduling};
use plimsoll_core::config::ObjectKey;
use plimsoll_core::overcommit::Fit;
use plimsoll_core::placement::{Course, Prospect, steer};
use plimsoll_kube::{ApiError, Backoff, WorkQueue, lock, now};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use serde_json::{Value, json};

use crate::access::{Event, Write};
use crate::context::Context;
use crate::state::{ClusterChange, Gate, NodeEntry, PodEntry, PodView};
use crate::survey::{Constraints, Standing};

/// For each pod that waits, how long a change waits before they are all looked at again. A look costs a pass over the nodes.
const PAUSE_PER_POD: Duration = Duration::from_millis(50);
/// A pod is looked at this often in any case.
const PERIOD: Duration = Duration::from_secs(5);
/// Each node that the scheduler turns down costs the pod a backoff, and each try a write.
const TRIES_PER_ROUND: usize = 8;
const BETWEEN_ROUNDS: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(60));
const NODES_PER_SLICE: usize = 32;
/// So that surveys take at most a quarter of a core, however many pods wait.
const REST_PER_WORK: u32 = 3;

struct Steering<'a> {
    context: &'a Context,
    is_on: bool,
    /// Of pods, by identity.
    queue: WorkQueue,
    waiting: Mutex<HashMap<String, WaitingPod>>,
    steered: Counter,
    waiting_pods: Gauge,
}

/// What has been done for one pod.
#[derive(Clone)]
struct WaitingPod {
    entry: PodEntry,
    constraints: Constraints,
    /// The nomination that this has written, until it is seen to be gone.
    sent_to: Option<String>,
    /// The nodes that it has been sent to, since all that fit were last tried.
    tried: BTreeSet<String>,
    tries_in_round: usize,
    next_round: Option<Instant>,
    between_rounds: Backoff,
    has_its_event: bool,
}

pub(super) async fn run(context: &Context, is_on: bool) {
    let steering = Steering {
        context,
        is_on,
        queue: WorkQueue::new("pod"),
        waiting: Mutex::default(),
        steered: context
            .health
            .metric("plimsoll_placement_steered_total", "Times that a pod was sent to a node, or woken"),
        waiting_pods: context
            .health
            .metric("plimsoll_placement_waiting_pods", "Pods that were turned away and are not bound yet"),
    };
    // One at a time, so that each counts those that were sent before it.
    tokio::join!(
        context.state.for_each_change(|change| steering.enqueue(change)),
        context.work_through(&steering.queue, 1, async |pod| steering.reconcile(pod).await),
    );
}

impl Steering<'_> {
    fn enqueue(&self, change: ClusterChange) {
        match change {
            ClusterChange::TurnedAway { pod } => self.queue.add(&pod),
            ClusterChange::Node(_) | ClusterChange::Pods { .. } | ClusterChange::Topology { .. } => {
                let waiting = lock(&self.waiting);
                let pause = PAUSE_PER_POD * waiting.len().try_into().unwrap_or(0);
                // With many, the period comes sooner.
                for pod in waiting.keys().take_while(|_| pause < PERIOD) {
                    self.queue.add_after(pod, pause);
                }
            }
            _ => {}
        }
    }

    async fn reconcile(&self, identity: &str) -> Result<(), ApiError> {
        let watched = self.context.state.read().pods.unbound(identity).first().cloned();
        let known = lock(&self.waiting).get(identity).cloned();
        let waiting = match (watched, known) {
            (Some(entry), Some(known)) => Some(WaitingPod { entry, ..known }),
            (Some(entry), None) => self.read(&entry).await?.map(|pod| WaitingPod::new(entry, &pod)),
            (None, _) => None,
        };
        let mut outcome = Ok(());
        if let Some(mut waiting) = waiting {
            self.queue.add_after(identity, PERIOD);
            outcome = self.attend_to(&mut waiting).await;
            lock(&self.waiting).insert(identity.into(), waiting);
        } else {
            lock(&self.waiting).remove(identity);
        }
        self.waiting_pods.set(lock(&self.waiting).len() as i64);
        outcome
    }

    async fn attend_to(&self, waiting: &mut WaitingPod) -> Result<(), ApiError> {
        if waiting.sent_to.is_some() && self.is_still_sent(waiting).await? {
            return Ok(());
        }
        let Some(gate) = waiting.entry.turned_away_by else { return Ok(()) };
        if waiting.next_round.take_if(|at| *at <= Instant::now()).is_some() {
            waiting.tries_in_round = 0;
        }
        let Survey { course, has_a_fit, mut reasons } = self.survey(waiting).await;
        match (gate, course) {
            // The scheduler asks the extender about every node, so one try covers them all.
            (Gate::Extender, _) if has_a_fit => self.wake(waiting).await?,
            (_, Course::SendTo(node)) if waiting.tries_in_round < TRIES_PER_ROUND => {
                self.nominate(waiting, node).await?
            }
            (_, Course::SendTo(_)) => waiting.end_the_round(),
            (_, Course::AllTried) => {
                reasons.insert("the scheduler's other filters turn it down".into(), waiting.tried.len());
                self.say_why(waiting, &reasons).await;
                waiting.tried.clear();
                waiting.end_the_round();
            }
            (_, Course::LookAgain) => self.queue.add_after(waiting.entry.identity(), PAUSE_PER_POD * 4),
            (_, Course::FitsNowhere) => self.say_why(waiting, &reasons).await,
            (_, Course::LeaveAlone) => {}
        }
        Ok(())
    }

    /// Clears a nomination that the scheduler has had no use for, since autoscalers skip a pod that has one.
    async fn is_still_sent(&self, waiting: &mut WaitingPod) -> Result<bool, ApiError> {
        let Some(node) = waiting.sent_to.clone() else { return Ok(false) };
        if waiting.entry.destination() == Some(&node) && waiting.entry.turned_away_by == Some(Gate::Guard) {
            return Ok(true);
        }
        // The watch may not show the nomination yet.
        let pod = self.read(&waiting.entry).await?.filter(|pod| nomination(pod) == Some(&node));
        if let Some(pod) = pod {
            if pod.scheduling() == Scheduling::Open {
                return Ok(true);
            }
            // If the scheduler has preempted there, the nomination has become its own.
            if !self.context.state.read().pods.has_had_a_victim(&node, now()) {
                self.patch(&pod, json!({ "status": { "nominatedNodeName": null } }), "clear the pod's nomination")
                    .await?;
            }
        }
        waiting.sent_to = None;
        Ok(false)
    }

    /// Goes through the nodes in slices, since the watches and the Lease share this thread, and the guard this lock.
    async fn survey(&self, waiting: &WaitingPod) -> Survey {
        let mut nodes = Vec::from_iter(self.context.state.read().nodes.values().cloned());
        // Names sort by zone and rack, and what the scheduler turns down often does too.
        let order = RandomState::new();
        nodes.sort_by_cached_key(|node| order.hash_one(&node.name));
        let mut prospects = Vec::new();
        let mut reasons = BTreeMap::new();
        for slice in nodes.chunks(NODES_PER_SLICE) {
            let started = Instant::now();
            for (node, (prospect, reason)) in slice.iter().zip(self.look_at(slice, waiting)) {
                prospects.extend(prospect.map(|prospect| (node.name.as_str(), prospect)));
                if let Some(reason) = reason {
                    *reasons.entry(reason).or_default() += 1;
                }
            }
            tokio::time::sleep(started.elapsed() * REST_PER_WORK).await;
        }
        let has_a_fit = prospects.iter().any(|(_, prospect)| matches!(prospect, Prospect::Fits { .. }));
        Survey { course: steer(&prospects, &waiting.tried), has_a_fit, reasons }
    }

    /// For each node, its prospect if the scheduler could choose it, and why it cannot take the pod.
    fn look_at(&self, nodes: &[Arc<NodeEntry>], waiting: &WaitingPod) -> Vec<(Option<Prospect>, Option<String>)> {
        let cluster = self.context.state.read();
        let all_waiting = lock(&self.waiting);
        let now = now();
        let is_on_its_way = |other: &&WaitingPod| {
            let identity = other.entry.identity();
            other.sent_to.is_some()
                && identity != waiting.entry.identity()
                && !cluster.pods.unbound(identity).is_empty()
        };
        let on_their_way = Vec::from_iter(all_waiting.values().filter(is_on_its_way));
        let look = |node: &Arc<NodeEntry>| {
            let sent_here = on_their_way.iter().filter(|other| other.sent_to.as_ref() == Some(&node.name));
            let view = PodView { with: &Vec::from_iter(sent_here.map(|other| &other.entry)), ..PodView::default() };
            match cluster.standing(node, &waiting.entry, &waiting.constraints, view, now) {
                Standing::Filtered(reason) => (None, Some(reason)),
                Standing::Judged(Fit::No(refusal)) => (Some(Prospect::Misleads), Some(refusal.summary())),
                Standing::Judged(Fit::Wait) => (Some(Prospect::Undecided), None),
                Standing::Judged(Fit::Yes) => {
                    (Some(Prospect::Fits { score: cluster.score(node, &waiting.entry, view, now) }), None)
                }
            }
        };
        nodes.iter().map(look).collect()
    }

    /// Never over a nomination of the scheduler's own, and only while its last word on the pod is the guard's refusal.
    async fn nominate(&self, waiting: &mut WaitingPod, node: String) -> Result<(), ApiError> {
        if !self.is_on || waiting.entry.destination().is_some() {
            return Ok(());
        }
        let is_refused =
            |pod: &Pod| nomination(pod).is_none() && PodEntry::new(pod.clone()).turned_away_by == Some(Gate::Guard);
        let Some(pod) = self.read(&waiting.entry).await?.filter(is_refused) else { return Ok(()) };
        self.patch(&pod, json!({ "status": { "nominatedNodeName": node } }), &format!("send the pod to {node}"))
            .await?;
        tracing::info!(%node, "sending the pod to {node}");
        self.steered.inc();
        waiting.tries_in_round += 1;
        waiting.tried.insert(node.clone());
        waiting.sent_to = Some(node);
        Ok(())
    }

    /// No change of a node's zones has the scheduler try an unschedulable pod again, and a change of the pod does.
    async fn wake(&self, waiting: &mut WaitingPod) -> Result<(), ApiError> {
        if !self.is_on || waiting.next_round.is_some() {
            return Ok(());
        }
        let Some(pod) = self.read(&waiting.entry).await? else { return Ok(()) };
        self.patch(&pod, json!({ "metadata": { "annotations": { WOKEN_AT: now().to_string() } } }), "wake the pod")
            .await?;
        self.steered.inc();
        waiting.end_the_round();
        Ok(())
    }

    async fn say_why(&self, waiting: &mut WaitingPod, reasons: &BTreeMap<String, usize>) {
        if std::mem::replace(&mut waiting.has_its_event, true) {
            return;
        }
        let counts = Vec::from_iter(reasons.iter().map(|(reason, count)| format!("On {count}, {reason}.")));
        let key = waiting.entry.key();
        let note = &format!(
            "No node can take the pod yet; `plimsoll explain pod {} -n {}` names each. {}",
            key.name,
            key.namespace,
            counts.join(" ")
        );
        self.context
            .writer
            .publish(Event { about: &waiting.entry.reference(), is_warning: true, reason: "NoNodeFits", note })
            .await;
    }

    /// `None` unless it is still that pod, and unbound.
    async fn read(&self, entry: &PodEntry) -> Result<Option<Pod>, ApiError> {
        let is_unbound = |pod: &Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_none());
        let pod = self.context.reader.pod(&entry.key()).await?;
        Ok(pod.filter(|pod| pod.uid().as_deref() == Some(entry.uid()) && is_unbound(pod)))
    }

    async fn patch(&self, pod: &Pod, mut patch: Value, purpose: &str) -> Result<(), ApiError> {
        patch["metadata"]["resourceVersion"] = json!(pod.resource_version());
        let key = ObjectKey::new(pod.namespace().unwrap_or_default(), pod.name_any());
        let write = Write::patch_status(&kind_of::<Pod>(), key, patch).in_order_to(purpose.into());
        self.context.writer.send_unless_gone(write.with_only_metadata_back()).await.map(drop)
    }
}

/// How the nodes stand for one pod.
struct Survey {
    course: Course,
    has_a_fit: bool,
    /// How many nodes cannot take it, for each reason.
    reasons: BTreeMap<String, usize>,
}

impl WaitingPod {
    fn new(entry: PodEntry, pod: &Pod) -> Self {
        Self {
            entry,
            constraints: Constraints::of(pod),
            sent_to: None,
            tried: BTreeSet::new(),
            tries_in_round: 0,
            next_round: None,
            between_rounds: BETWEEN_ROUNDS,
            has_its_event: false,
        }
    }

    fn end_the_round(&mut self) {
        self.tries_in_round = TRIES_PER_ROUND;
        if self.next_round.is_none() {
            self.next_round = Some(Instant::now() + self.between_rounds.next_delay());
        }
    }
}

fn nomination(pod: &Pod) -> Option<&String> {
    pod.status.as_ref()?.nominated_node_name.as_ref().filter(|node| !node.is_empty())
}
