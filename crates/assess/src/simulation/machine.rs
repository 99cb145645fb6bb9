//! One simulated node.

use std::ops::Range;

use plimsoll_core::relief::{Haven, Load};
use plimsoll_core::{PerResource, Resource, Timestamp};
use plimsoll_replay::product::{Agent, Estimation, Patient, Resident};

use super::samples::Samples;
use crate::history::{Pod, Role, UNIT};
use crate::packing::TOLERANCE;
use crate::pool::Pool;

/// A node with its pods and its agent. The agent's first pod is the overhead, and the tenants follow in their order.
pub(super) struct Machine {
    pub(super) number: usize,
    size: PerResource<f64>,
    room_for_pods: usize,
    pub(super) tenants: Vec<Tenant>,
    /// With the overhead and the pinned CPUs.
    pub(super) requested: PerResource<f64>,
    /// By the pods that relief may move.
    evictable: PerResource<f64>,
    /// In these steps all its pods run.
    steady: Range<usize>,
    pinned_cpus: f64,
    /// Of the shared pool, in the last step.
    used: PerResource<f64>,
    pub(super) ratios: PerResource<f64>,
    pub(super) agents: PerResource<Agent>,
    /// The autoscaler is moving its pods away.
    pub(super) is_draining: bool,
    samples: PerResource<Samples>,
}

/// A pod on a node, or on its way to one.
#[derive(Clone)]
pub(super) struct Tenant {
    /// A place in the pool's members.
    member: usize,
    pub(super) workload: usize,
    steps: Range<usize>,
    pub(super) requests: PerResource<f64>,
    pinned_cpus: f64,
    is_evictable: bool,
    /// Of the shared pool, in the last step.
    pub(super) used: PerResource<f64>,
    /// When relief moved it.
    pub(super) moved_at: Option<Timestamp>,
}

impl Tenant {
    pub(super) fn new(pool: &Pool<'_>, number: usize) -> Self {
        let member = &pool.members[number];
        Self {
            member: number,
            workload: member.workload,
            steps: member.pod.steps.clone(),
            requests: member.requests,
            pinned_cpus: if member.is_pinned { member.requests.cpu } else { 0.0 },
            is_evictable: member.pod.role == Role::Replica,
            used: PerResource::default(),
            moved_at: None,
        }
    }

    fn is_shared(&self, resource: Resource) -> bool {
        self.shared_request(resource) == self.requests[resource]
    }

    /// `None` if its samples are not of the shared pool.
    fn source<'a>(&self, resource: Resource, pool: &Pool<'a>) -> Option<&'a Pod> {
        self.is_shared(resource).then(|| pool.members[self.member].pod)
    }

    fn evictable(&self, resource: Resource) -> f64 {
        if self.is_evictable { self.requests[resource] } else { 0.0 }
    }

    fn shared_request(&self, resource: Resource) -> f64 {
        self.requests[resource] - if resource == Resource::Cpu { self.pinned_cpus } else { 0.0 }
    }
}

impl Machine {
    pub(super) fn new(number: usize, pool: &Pool<'_>, estimation: &mut PerResource<Estimation>) -> Self {
        let agents = PerResource::from_fn(|resource| {
            let mut agent = Agent::default();
            estimation[resource].arrive(&mut agent, Some(pool.workloads.len()), pool.overhead.requests[resource]);
            agent
        });
        Self {
            number,
            size: PerResource::from_fn(|resource| pool.size.of(resource)),
            room_for_pods: pool.room_for_pods(),
            tenants: Vec::new(),
            requested: pool.overhead.requests,
            evictable: PerResource::default(),
            steady: 0..0,
            pinned_cpus: 0.0,
            used: PerResource::default(),
            ratios: PerResource { cpu: 1.0, memory: 1.0 },
            agents,
            is_draining: false,
            samples: PerResource::default(),
        }
    }

    pub(super) fn shared_pool(&self, resource: Resource) -> f64 {
        self.size[resource] - self.pinned(resource)
    }

    pub(super) fn target(&self, resource: Resource) -> f64 {
        self.target_at(self.ratios[resource], resource)
    }

    pub(super) fn target_at(&self, ratio: f64, resource: Resource) -> f64 {
        self.shared_pool(resource) * ratio + self.pinned(resource)
    }

    pub(super) fn free_places(&self) -> usize {
        self.room_for_pods.saturating_sub(self.tenants.len())
    }

    /// As the scheduler and the guard have it: under the target, which falls for each CPU that is pinned.
    pub(super) fn fits(&self, tenant: &Tenant) -> bool {
        let has_room = |resource: Resource| {
            let unshared = tenant.requests[resource] - tenant.shared_request(resource);
            let target = self.target(resource) - unshared * (self.ratios[resource] - 1.0);
            tenant.requests[resource] == 0.0
                || self.requested[resource] + tenant.requests[resource] <= target * (1.0 + TOLERANCE)
        };
        self.free_places() > 0 && Resource::ALL.into_iter().all(has_room)
    }

    /// The highest share that is taken of its targets and its places.
    pub(super) fn fullness(&self) -> f64 {
        let shares = Resource::ALL.map(|resource| self.requested[resource] / self.target(resource));
        shares[0].max(shares[1]).max(self.tenants.len() as f64 / self.room_for_pods as f64)
    }

    pub(super) fn add(&mut self, tenant: Tenant, pool: &Pool<'_>, estimation: &mut PerResource<Estimation>) {
        for resource in Resource::ALL {
            let request = tenant.shared_request(resource);
            // A pinned pod has no part in the shared pool, whatever its workload's other pods use.
            let workload = Some(tenant.workload).filter(|_| tenant.is_shared(resource));
            estimation[resource].arrive(&mut self.agents[resource], workload, request);
            self.samples[resource].push(resource, tenant.source(resource, pool));
            self.requested[resource] += tenant.requests[resource];
            self.used[resource] += tenant.used[resource];
            self.evictable[resource] += tenant.evictable(resource);
        }
        self.steady = 0..0;
        self.pinned_cpus += tenant.pinned_cpus;
        self.tenants.push(tenant);
    }

    pub(super) fn remove(&mut self, index: usize) -> Tenant {
        let tenant = self.tenants.remove(index);
        for resource in Resource::ALL {
            self.agents[resource].leave(index + 1);
            self.samples[resource].remove(index);
            self.requested[resource] -= tenant.requests[resource];
            self.used[resource] -= tenant.used[resource];
            self.evictable[resource] -= tenant.evictable(resource);
        }
        self.pinned_cpus -= tenant.pinned_cpus;
        tenant
    }

    /// Removes the pods that do not run in that step.
    pub(super) fn dismiss(&mut self, step: usize) {
        if self.steady.contains(&step) {
            return;
        }
        while let Some(index) = self.tenants.iter().rposition(|tenant| !tenant.steps.contains(&step)) {
            self.remove(index);
        }
        let overlap = |all: Range<usize>, it: &Tenant| all.start.max(it.steps.start)..all.end.min(it.steps.end);
        self.steady = self.tenants.iter().fold(0..usize::MAX, overlap);
    }

    /// Has its pods use what they used in that step, and its agent see that if the resource is estimated.
    pub(super) fn sample(
        &mut self,
        resource: Resource,
        step: usize,
        pool: &Pool<'_>,
        estimation: Option<&mut Estimation>,
    ) {
        let overhead = pool.overhead.usage[resource][step];
        let size = self.shared_pool(resource);
        let requested = self.requested[resource] - self.pinned(resource);
        let pods = self.tenants.iter().map(|tenant| tenant.source(resource, pool));
        let units = self.samples[resource].at(resource, step, pods);
        let samples = units.iter().map(|units| units.map(|units| f64::from(units) * UNIT[resource]));
        let mut used = overhead;
        for (tenant, sample) in self.tenants.iter_mut().zip(samples.clone()) {
            tenant.used[resource] = sample.unwrap_or(tenant.shared_request(resource));
            used += tenant.used[resource];
        }
        self.used[resource] = used;
        if let Some(estimation) = estimation {
            let samples = std::iter::once(Some(overhead)).chain(samples);
            estimation.record(&mut self.agents[resource], samples, Load { used, size }, requested);
        }
    }

    pub(super) fn load(&self, resource: Resource) -> Load {
        Load { used: self.used[resource], size: self.shared_pool(resource) }
    }

    pub(super) fn is_overloaded(&self, resource: Resource) -> bool {
        let load = self.load(resource);
        load.size > 0.0 && load.used >= load.overloaded_from(resource)
    }

    pub(super) fn is_mostly_evictable(&self, resource: Resource) -> bool {
        self.evictable[resource] > self.requested[resource] / 2.0
    }

    /// Its residents are its tenants, and last the overhead.
    pub(super) fn as_patient(&self, resource: Resource, pool: &Pool<'_>) -> Patient {
        let resident = |tenant: &Tenant| Resident {
            workload: Some(tenant.workload),
            request: tenant.shared_request(resource),
            used: tenant.used[resource],
            is_evictable: tenant.is_evictable,
            moved_at: tenant.moved_at,
        };
        let request = pool.overhead.requests[resource];
        let overhead = Resident { workload: None, request, used: 0.0, is_evictable: false, moved_at: None };
        let residents = self.tenants.iter().map(resident).chain([overhead]).collect();
        Patient { number: self.number, resource, load: self.load(resource), residents }
    }

    pub(super) fn as_haven(&self, ceilings: PerResource<f64>) -> Haven {
        Haven {
            load: Some(PerResource::from_fn(|resource| self.load(resource))),
            physical: self.size,
            requested: self.requested,
            ceiling: PerResource::from_fn(|resource| self.target_at(ceilings[resource], resource)),
        }
    }

    fn pinned(&self, resource: Resource) -> f64 {
        if resource == Resource::Cpu { self.pinned_cpus } else { 0.0 }
    }
}
