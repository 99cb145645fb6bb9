//! The review of a DaemonSet's new pod. It never refuses, and only holds the pod back until its node has room.
//!
//! A reservation that is made once the pod exists comes too late for a critical pod, which preempts at its first try.

use std::time::Duration;

use plimsoll_core::overcommit::awaits_raise;
use plimsoll_kube::now;
use tokio::time::{Instant, sleep};

use super::binding::{Judge, LOOK_AGAIN};
use crate::state::{ClusterChange, PodEntry, PodView};

/// How long the watch may take to show that the pod's predecessor has left, which makes room without a raise.
const PREDECESSOR_LAG: Duration = Duration::from_millis(200);
/// New room wakes every waiting pod, and the scheduler holds it for each until the guard has refused that one. So the
/// DaemonSet's pod comes only when that has stopped, and the scheduler has had the time to see the raise.
const CALM: Duration = Duration::from_millis(300);

impl Judge {
    pub(super) fn is_for_a_held_up_node(&self, pod: &PodEntry) -> bool {
        pod.destination().is_some_and(|node| self.lacks_room(pod, node).is_some())
    }

    /// Returns at the latest after `patience`.
    pub(super) async fn make_room(&self, pod: &PodEntry, patience: Duration) {
        let Some(node) = pod.destination().filter(|_| self.state.is_current()) else { return };
        let started = Instant::now();
        let mut is_expected = false;
        // The room that its predecessor has just left has woken them too.
        let has_rivals = !self.state.read().pods.unbound("").is_empty();
        let mut stirred_at = has_rivals.then_some(started);
        while let Some(lacks_room) = self.lacks_room(pod, node).filter(|_| started.elapsed() < patience) {
            if !is_expected && (!lacks_room || started.elapsed() >= PREDECESSOR_LAG) {
                is_expected = true;
                self.state.update(|cluster| {
                    cluster.ledger.expect_creation(pod.identity(), pod.clone(), node, now());
                    vec![ClusterChange::Pods { node: node.into() }]
                });
            }
            if lacks_room {
                stirred_at = Some(Instant::now());
            }
            if stirred_at.is_none_or(|at| at.elapsed() >= CALM) && !self.was_contested_within(node, CALM) {
                return;
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    /// `None` unless the node is held up.
    fn lacks_room(&self, pod: &PodEntry, node: &str) -> Option<bool> {
        let cluster = self.state.read();
        let state = &cluster.nodes.get(node).filter(|node| node.state.is_held_up())?.state;
        let pods = cluster.demand(node, PodView::default(), now());
        Some(awaits_raise(
            state,
            &pods,
            &cluster.ledger.movement(node, now()),
            &cluster.candidate(pod, node, now()),
            now(),
        ))
    }
}
