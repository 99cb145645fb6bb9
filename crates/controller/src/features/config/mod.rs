//! Rolls out configuration: gives each node's CustomNodeConfig one target of each registered kind.
//!
//! ```text
//! follow ─▶ state ─▶ rollout (by kind) ─┬─▶ node_configs (by node)
//!             │                         └─▶ targets (by kind)
//!             └────▶ registrations
//! ```
//!
//! Only the leader watches these objects, and it starts afresh with each term.

mod counts;
mod follow;
mod node_configs;
mod registrations;
mod rollout;
mod state;
mod status;
mod targets;
#[cfg(test)]
mod tests;
mod write;

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use plimsoll_kube::{WorkQueue, lock};
use state::State;

use crate::context::Context;
use crate::metrics::Gauges;
use crate::options::ConfigOptions;
use crate::state::ClusterChange;

/// Lets one decision cover all the nodes that change in this time.
const ROLLOUT_DELAY: Duration = Duration::from_millis(50);
const STATUS_DELAY: Duration = Duration::from_millis(250);

/// The configuration feature, for one term.
struct ConfigController<'a> {
    context: &'a Context,
    options: &'a ConfigOptions,
    /// Where both are needed, this is locked after the cluster's state.
    state: Mutex<State>,
    /// Holds the names of CRDs, as does `statuses`.
    rollouts: WorkQueue,
    statuses: WorkQueue,
    /// Holds one name, since the registrations are few and are validated together.
    registrations: WorkQueue,
    /// Holds the names of nodes, as does `orphans`.
    node_configs: WorkQueue,
    orphans: WorkQueue,
    metrics: Metrics,
}

struct Metrics {
    config_targets: Gauges,
    config_nodes: Gauges,
}

pub(super) async fn run(context: &Context, options: &ConfigOptions) {
    if !options.dynamic_config {
        return;
    }
    let controller = &ConfigController::new(context, options);
    let enqueue = |change| {
        if let ClusterChange::Node(node) = change
            && node.changes(|node| (&node.uid, &node.labels))
        {
            controller.node_configs.add(&node.name);
        }
    };
    tokio::join!(
        context.state.for_each_change(enqueue),
        follow::follow(controller),
        // These three rest on this feature's own watches alone.
        controller.rollouts.run(4, |crd| rollout::reconcile(controller, crd)),
        controller.statuses.run(4, |crd| targets::reconcile(controller, crd)),
        controller.registrations.run(1, |_| registrations::reconcile(controller)),
        context.work_through(&controller.node_configs, 8, async |name| node_configs::reconcile(controller, name).await),
        context.work_through(&controller.orphans, 1, async |name| node_configs::remove_if_orphaned(controller, name)
            .await),
    );
}

impl<'a> ConfigController<'a> {
    fn new(context: &'a Context, options: &'a ConfigOptions) -> Self {
        let health = &context.health;
        let metrics = Metrics {
            config_targets: health.metric("plimsoll_config_targets", "The targets of each kind, by validity"),
            config_nodes: health.metric("plimsoll_config_nodes", "The nodes that each kind's targets cover, by state"),
        };
        Self {
            context,
            options,
            state: Mutex::default(),
            rollouts: WorkQueue::new("rollout"),
            statuses: WorkQueue::new("targets"),
            registrations: WorkQueue::new("registrations"),
            node_configs: WorkQueue::new("node config"),
            orphans: WorkQueue::new("orphan"),
            metrics,
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn queue_registrations(&self) {
        self.registrations.add_after("all", ROLLOUT_DELAY);
    }

    fn queue_every_kind(&self, state: &State) {
        for crd in state.kinds.keys() {
            self.rollouts.add_after(crd, ROLLOUT_DELAY);
        }
    }

    fn queue_node_in_every_kind(&self, state: &mut State, node: &str) {
        for watched in state.kinds.values_mut() {
            watched.note_change(node);
        }
        self.queue_every_kind(state);
    }
}
