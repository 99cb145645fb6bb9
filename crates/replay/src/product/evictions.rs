//! Asks relief for its victims, and keeps the record on which its limits rest.

use plimsoll_core::relief::{
    Eviction, Exemption, Load, Overload, OverloadReport, PoolSize, Relief, Situation, Tenant, relieve,
};
use plimsoll_core::{Amounts, Pace, PerResource, PodTag, Resource, Timestamp};

/// The evictions of one pool that still matter, each with its node's number.
#[derive(Default)]
pub struct Evictions(Vec<(usize, Eviction)>);

/// A node that is overloaded.
pub struct Patient {
    pub number: usize,
    pub resource: Resource,
    pub load: Load,
    pub residents: Vec<Resident>,
}

/// One of its pods, in the resource that is short.
pub struct Resident {
    pub workload: Option<usize>,
    pub request: f64,
    pub used: f64,
    pub is_evictable: bool,
    /// When it came, if it replaces a pod that was evicted.
    pub moved_at: Option<Timestamp>,
}

impl Evictions {
    /// The places of the residents that are evicted, in order.
    pub fn relieve(&mut self, patient: &Patient, pool_size: PoolSize, now: Timestamp) -> Vec<usize> {
        let Patient { number, resource, load, ref residents } = *patient;
        self.0.retain(|(_, eviction)| eviction.bars_return(now));
        let only = |amount: f64| PerResource::from_fn(|it| if it == resource { amount } else { 0.0 });
        // A pod that has no workload is one by itself.
        let name = |(index, it): (usize, &Resident)| {
            it.workload.map_or_else(|| format!("{number}/{index}"), |it| it.to_string())
        };
        let workloads = Vec::from_iter(residents.iter().enumerate().map(name));
        let tenants = Vec::from_iter(residents.iter().enumerate().map(|(index, it)| {
            let was_moved_lately = it.moved_at.is_some_and(|at| now < at + Eviction::REMEMBERED);
            Tenant {
                tag: PodTag::of(&index.to_string()),
                workload: &workloads[index],
                requests: only(it.request),
                exemption: (!it.is_evictable)
                    .then_some(Exemption::NotReplaced)
                    .or(was_moved_lately.then_some(Exemption::MovedLately)),
                ..Tenant::default()
            }
        }));
        let overloads = PerResource::from_fn(|it| (it == resource).then_some(Overload { since: now, load }));
        let usage = tenants.iter().zip(residents).map(|(tenant, it)| (tenant.tag, only(it.used)));
        let Some(report) = OverloadReport::new(now, Pace::default(), overloads, usage) else { return Vec::new() };
        let situation = Situation {
            node: &number.to_string(),
            pool: "",
            relief: Some(Relief::All),
            report: &report,
            physical: only(load.size),
            tenants: &tenants,
            pool_size,
            evictions: &Vec::from_iter(self.0.iter().map(|(_, eviction)| eviction)),
            is_mid_round: false,
            now,
        };
        let victims = relieve(&situation, resource).unwrap_or_default();
        let eviction = |&index: &usize| Eviction {
            at: now,
            pace: Pace::default(),
            sampled_at: now,
            resource,
            pod: String::new(),
            workload: workloads[index].clone(),
            controller: String::new(),
            newest_sibling: now,
            requests: Amounts::default(),
            used: only(residents[index].used),
            pool: String::new(),
            from: number.to_string(),
            to: None,
        };
        self.0.extend(victims.iter().map(|index| (number, eviction(index))));
        victims
    }

    pub fn is_resting(&self, node: usize, resource: Resource, now: Timestamp) -> bool {
        self.0
            .iter()
            .any(|(from, eviction)| *from == node && eviction.resource == resource && eviction.bars_return(now))
    }
}
