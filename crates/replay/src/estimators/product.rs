//! The product's estimators as a policy of the replay.

use std::time::Duration;

use plimsoll_core::estimate::Method;

use crate::case::Case;
use crate::product::{Agent, Estimation};
use crate::simulation::{Node, Policy, Tenant};

pub(super) struct Product<'a> {
    case: Case<'a>,
    estimation: Estimation,
    agents: Vec<Agent>,
}

impl<'a> Product<'a> {
    pub(super) fn new(method: Method, case: Case<'a>) -> Self {
        let Case { trace, resource, nodes, relief, .. } = case;
        let step = Duration::from_secs(trace.step_seconds);
        let mut estimation =
            Estimation::new(resource, method, step, trace.workloads[resource].len(), relief.covers(resource));
        estimation.set_nodes(nodes);
        Self { case, estimation, agents: vec![Agent::default(); nodes] }
    }
}

impl Policy for Product<'_> {
    fn learn(&mut self, nodes: &[Node<'_>]) {
        let unit = self.case.unit();
        for (agent, node) in self.agents.iter_mut().zip(nodes) {
            let samples = node.tenants.iter().map(|tenant| Some(tenant.used * unit));
            self.estimation.record(agent, samples, node.load(unit), node.requested * unit);
        }
        let [hour, next] = [0, 1].map(|ahead| self.case.trace.clock.seconds(nodes[0].step as u32 + ahead) / 3600);
        if next != hour {
            self.estimation.end_the_hour(self.agents.iter_mut(), (hour % 24) as usize);
        }
    }

    fn leave(&mut self, index: usize, _: Tenant<'_>, node: &Node<'_>) {
        self.agents[node.number].leave(index);
    }

    fn ratio(&mut self, node: &Node<'_>) -> f64 {
        self.estimation.ratio(&mut self.agents[node.number], node.allocatable * self.case.unit(), true)
    }

    fn arrive(&mut self, Tenant { pod, .. }: Tenant<'_>, node: &Node<'_>) {
        self.estimation.arrive(&mut self.agents[node.number], pod.owner, pod.request * self.case.unit());
    }
}
