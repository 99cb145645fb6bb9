//! The scheduler extender: the guard's verdicts as `filter`, before the scheduler has chosen, and `prioritize`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use plimsoll_api::placement::EXTENDER_PREFIX;
use plimsoll_core::overcommit::Fit;
use plimsoll_kube::{lock, now};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::binding::{LOOK_AGAIN, SETTLING};
use super::request::{Question, name_of};
use crate::state::{ClusterState, PodEntry, PodView};

/// How long a pinned pod's binding may take to reach the guard. The scheduler goes on to the next pod meanwhile.
const BINDING_LAG: Duration = Duration::from_millis(100);

/// Answers from one replica's state and ledger.
#[derive(Clone)]
pub(super) struct Extender {
    state: ClusterState,
    /// The identity of the last pinned pod for which some node passed, and when that was.
    last_passed: Arc<Mutex<Option<(String, Instant)>>>,
}

impl Extender {
    pub(super) fn new(state: ClusterState) -> Self {
        Self { state, last_passed: Arc::default() }
    }

    /// A node that is undecided passes only if no other fits. The guard has the last word on it.
    pub(super) async fn filter(&self, Question { pod, names, nodes }: Question) -> Value {
        let started = Instant::now();
        let is_pinned = self.pins_anything(&pod, &names);
        while is_pinned && self.awaits_a_binding() {
            sleep(LOOK_AGAIN / 4).await;
        }
        let verdicts = loop {
            let verdicts = self.verdicts(&pod, &names);
            if verdicts.contains(&Fit::Yes) || !verdicts.contains(&Fit::Wait) || started.elapsed() >= SETTLING {
                break verdicts;
            }
            sleep(LOOK_AGAIN).await;
        };
        let has_a_fit = verdicts.contains(&Fit::Yes);
        let mut passed = Vec::new();
        let mut failed = BTreeMap::new();
        for (name, verdict) in names.iter().map(String::as_str).zip(verdicts) {
            match verdict {
                // Turned down here, the pod would preempt on the next node. The guard refuses it and keeps its room.
                Fit::No(_) if !has_a_fit && self.state.read().candidate(&pod, name, now()).has_preempted => {
                    passed.push(name)
                }
                Fit::No(refusal) => drop(failed.insert(name, format!("{EXTENDER_PREFIX}{}", refusal.summary()))),
                Fit::Wait if has_a_fit => drop(failed.insert(name, format!("{EXTENDER_PREFIX}the node is changing"))),
                Fit::Yes | Fit::Wait => passed.push(name),
            }
        }
        if is_pinned && !passed.is_empty() {
            *lock(&self.last_passed) = Some((pod.identity().into(), Instant::now()));
        }
        let Some(mut nodes) = nodes else { return json!({ "NodeNames": passed, "FailedNodes": failed }) };
        nodes.retain(|node| !failed.contains_key(name_of(node)));
        json!({ "Nodes": { "items": nodes }, "FailedNodes": failed })
    }

    pub(super) fn prioritize(&self, Question { pod, names, .. }: &Question) -> Value {
        let cluster = self.state.read();
        let score =
            |name| cluster.nodes.get(name).map_or(0, |node| cluster.score(node, pod, PodView::default(), now()));
        names.iter().map(|name| json!({ "Host": name, "Score": score(name) })).collect()
    }

    fn pins_anything(&self, pod: &PodEntry, names: &[String]) -> bool {
        let cluster = self.state.read();
        names.iter().any(|name| cluster.zones_concern(name, pod))
    }

    fn verdicts(&self, pod: &PodEntry, names: &[String]) -> Vec<Fit> {
        let is_current = self.state.is_current();
        let cluster = self.state.read();
        let now = now();
        let verdict = |name: &String| {
            let node = cluster.nodes.get(name).filter(|_| is_current && !cluster.ledger.is_in_doubt(name, now))?;
            Some(cluster.fit(node, pod, PodView::default(), &cluster.ledger.movement(name, now), now))
        };
        names.iter().map(|name| verdict(name).unwrap_or(Fit::Yes)).collect()
    }

    fn awaits_a_binding(&self) -> bool {
        let last = lock(&self.last_passed).clone().filter(|(_, at)| at.elapsed() < BINDING_LAG);
        let cluster = self.state.read();
        last.is_some_and(|(pod, _)| {
            !cluster.pods.unbound(&pod).is_empty() && !cluster.ledger.is_being_bound(&pod, now())
        })
    }
}
