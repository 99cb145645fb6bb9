//! Feeds the agent's own estimator, as the agent does.

use std::time::Duration;

use plimsoll_core::estimate::{DEFAULT_WARM_UP, Estimator, Method, PodHistory, SharedPool, Tick};

use crate::simulation::{Case, Node, Policy, Tenant};

/// The agent's own estimator, on a simulated node.
pub(super) struct Agent {
    estimator: Estimator,
    method: Method,
    pool: SharedPool,
    tick: Tick,
    pods: Vec<PodHistory>,
}

impl Agent {
    pub(super) fn new(method: Method, Case { trace, resource, fleet, .. }: Case<'_>) -> Self {
        Self {
            estimator: Estimator::default(),
            method,
            // A trace has no stalls or kills.
            pool: SharedPool {
                resource,
                allocatable: fleet.allocatable(resource),
                is_under_pressure: false,
                is_blind: false,
            },
            tick: Tick::new(Duration::from_secs(trace.step_seconds), DEFAULT_WARM_UP),
            pods: Vec::new(),
        }
    }
}

impl Policy for Agent {
    fn leave(&mut self, index: usize, _: Tenant<'_>, _: &Node<'_>) {
        self.pods.remove(index);
    }

    fn ratio(&mut self, node: &Node<'_>) -> f64 {
        for (pod, tenant) in self.pods.iter_mut().zip(&node.tenants) {
            pod.record(Some(tenant.workload.usage(node.step - 1)), self.tick);
        }
        self.estimator.step(self.method, self.pool, self.pods.iter(), self.tick).ratio.value()
    }

    fn admit(&mut self, tenant: Tenant<'_>, _: &Node<'_>) -> bool {
        self.pods.push(PodHistory::new(tenant.workload.request));
        true
    }
}
