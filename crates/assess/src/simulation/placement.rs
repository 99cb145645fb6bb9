//! The scheduler and the autoscaler. A pod goes to the emptiest node that fits, or to a new one, which is there at once.

use plimsoll_core::Resource;
use plimsoll_core::relief::{Mover, destination};

use super::Simulation;
use super::machine::{Machine, Tenant};
use crate::packing::TOLERANCE;

impl Simulation<'_> {
    /// The largest first.
    pub(super) fn schedule(&mut self, arrivals: Vec<usize>) {
        let mut tenants = Vec::from_iter(arrivals.into_iter().map(|member| Tenant::new(self.pool, member)));
        let share = |tenant: &Tenant, resource: Resource| tenant.requests[resource] / self.pool.room(resource);
        let size = |tenant: &Tenant| share(tenant, Resource::Cpu).max(share(tenant, Resource::Memory));
        tenants.sort_by(|a, b| size(b).total_cmp(&size(a)));
        if self.machines.is_empty() {
            // Else the replicas of a workload, which come one after the other, would all share a node.
            let total = |resource| tenants.iter().map(|tenant| share(tenant, resource)).sum::<f64>();
            let least = (total(Resource::Cpu).max(total(Resource::Memory)) as usize).min(tenants.len());
            for _ in 0..least {
                self.add_a_machine();
            }
        }
        for tenant in tenants {
            let place = self.emptiest_for(&tenant, false).or_else(|| self.emptiest_for(&tenant, true));
            self.put(tenant, place);
        }
    }

    /// For a pod that relief has evicted.
    pub(super) fn replace(&mut self, mut tenant: Tenant, short: Resource) {
        let is_open = |machine: &Machine| {
            machine.free_places() > 0
                && !Resource::ALL.iter().any(|&r| self.record.is_resting(machine.number, r, self.now))
        };
        let open = self.machines.iter().enumerate().filter(|(_, machine)| is_open(machine));
        let havens = open.map(|(place, machine)| (place, machine.as_haven(self.setting.ceilings)));
        let place = destination(havens, Mover { requests: tenant.requests, used: tenant.used }, short);
        tenant.moved_at = Some(self.now);
        self.put(tenant, place);
    }

    /// Empties one node after another, for as long as the rest are expected to bear that. A drain can take several steps,
    /// since each pod needs room for its whole request until it has been seen there.
    pub(super) fn consolidate(&mut self) {
        while let Some(place) = self.next_to_drain() {
            self.machines[place].is_draining = true;
            for index in (0..self.machines[place].tenants.len()).rev() {
                if let Some(other) = self.emptiest_for(&self.machines[place].tenants[index], false) {
                    let tenant = self.machines[place].remove(index);
                    self.put(tenant, Some(other));
                }
            }
            if !self.machines[place].tenants.is_empty() {
                return;
            }
            self.machines.remove(place);
        }
    }

    fn next_to_drain(&self) -> Option<usize> {
        let machines = || self.machines.iter().enumerate();
        let order = |machine: &Machine| (!machine.is_draining, machine.fullness());
        let (place, candidate) =
            machines().min_by(|(_, a), (_, b)| order(a).partial_cmp(&order(b)).unwrap_or(std::cmp::Ordering::Equal))?;
        let others = || machines().filter(|&(other, _)| other != place).map(|(_, machine)| machine);
        let has_room = |resource: Resource| {
            let ceiling = self.setting.ceilings[resource];
            let under_the_ceiling = |it: &Machine| (it.target_at(ceiling, resource) - it.requested[resource]).max(0.0);
            let unused = |it: &Machine| (it.shared_pool(resource) - it.agents[resource].peak).max(0.0);
            let requests = candidate.requested[resource] - self.pool.overhead.requests[resource];
            others().map(under_the_ceiling).sum::<f64>() >= requests * (1.0 - TOLERANCE)
                && others().map(unused).sum::<f64>() >= candidate.agents[resource].peak.min(requests)
        };
        let has_places = others().map(Machine::free_places).sum::<usize>() >= candidate.tenants.len();
        (has_places && Resource::ALL.into_iter().all(has_room)).then_some(place)
    }

    fn emptiest_for(&self, tenant: &Tenant, is_draining: bool) -> Option<usize> {
        let fitting =
            self.machines.iter().enumerate().filter(|(_, it)| it.is_draining == is_draining && it.fits(tenant));
        fitting.map(|(place, it)| (place, it.fullness())).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(place, _)| place)
    }

    fn put(&mut self, tenant: Tenant, place: Option<usize>) {
        let place = place.unwrap_or_else(|| self.add_a_machine());
        self.machines[place].is_draining = false;
        self.machines[place].add(tenant, self.pool, &mut self.estimation);
    }

    fn add_a_machine(&mut self) -> usize {
        self.machines_made += 1;
        self.machines.push(Machine::new(self.machines_made, self.pool, &mut self.estimation));
        self.machines.len() - 1
    }
}
