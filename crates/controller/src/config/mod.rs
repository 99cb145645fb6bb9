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
mod store;
mod targets;
mod write;

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use plimsoll_kube::{WorkQueue, lock};
use state::State;

use crate::context::Context;

/// Lets one decision cover all the nodes that change in this time.
const ROLLOUT_DELAY: Duration = Duration::from_millis(50);
const STATUS_DELAY: Duration = Duration::from_millis(250);

struct ConfigController<'a> {
    context: &'a Context,
    state: Mutex<State>,
    /// Holds the names of CRDs, as does `statuses`.
    rollouts: WorkQueue,
    statuses: WorkQueue,
    /// Holds one name, since the registrations are few and are judged together.
    registrations: WorkQueue,
    orphans: WorkQueue,
}

pub(crate) async fn roll_out_configs(context: &Context) {
    if !context.options.config.dynamic_config {
        return;
    }
    let [rollouts, statuses, registrations, orphans] = Default::default();
    let controller = &ConfigController { context, state: Mutex::default(), rollouts, statuses, registrations, orphans };
    tokio::join!(
        follow::follow(controller),
        controller.rollouts.run(4, |crd| rollout::reconcile(controller, crd)),
        controller.statuses.run(4, |crd| targets::reconcile(controller, crd)),
        controller.registrations.run(1, |_| registrations::reconcile(controller)),
        context.node_config_queue.run(8, |name| node_configs::reconcile(controller, name)),
        controller.orphans.run(1, |name| node_configs::remove_if_orphaned(controller, name)),
    );
}

impl ConfigController<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn queue_registrations(&self) {
        self.registrations.add_after("all", ROLLOUT_DELAY);
    }

    fn queue_every_kind(&self, state: &State) {
        state.kinds.keys().for_each(|crd| self.rollouts.add_after(crd, ROLLOUT_DELAY));
    }

    fn queue_node_in_every_kind(&self, state: &mut State, node: &str) {
        state.kinds.values_mut().for_each(|watched| watched.note_change(node));
        self.queue_every_kind(state);
    }

    /// Whether a write may be made, which in a dry run is only logged.
    async fn may(&self, action: &str) -> bool {
        if self.context.options.dry_run {
            tracing::info!("would {action}");
            return false;
        }
        self.context.pacer.wait().await;
        true
    }
}
