//! Whether to evict from an overloaded node now, and whom.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::overload::CPU_LASTS;
use super::{Candidate, Eviction, Exemption, Hindrance, Load, OverloadReport, Relief, choose_victims};
use crate::{PerResource, PodTag, Resource, Timestamp};

const NODE_LIMIT: usize = 5;
/// A victim that is slow to leave holds further evictions back for this long. What it uses still counts as freed.
const SLOW_TO_LEAVE: Duration = Duration::from_secs(30);

/// Everything that the decision for one node rests on.
#[derive(Clone, Copy, Debug)]
pub struct Situation<'a> {
    pub node: &'a str,
    pub pool: &'a str,
    /// `None` if no config applies.
    pub relief: Option<Relief>,
    pub report: &'a OverloadReport,
    /// The kubelet's allocatable.
    pub physical: PerResource<f64>,
    pub tenants: &'a [Tenant<'a>],
    /// In the resource that is asked about.
    pub pool_size: PoolSize,
    /// Those of every node.
    pub evictions: &'a [&'a Eviction],
    /// This sample has already led to evictions, and the rest of its victims are still to go.
    pub is_mid_round: bool,
    pub now: Timestamp,
}

/// A pod on the node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tenant<'a> {
    pub tag: PodTag,
    pub workload: &'a str,
    pub priority: i32,
    pub requests: PerResource<f64>,
    pub exemption: Option<Exemption>,
    pub is_leaving: bool,
}

/// How many nodes a pool has, and how many of them are overloaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PoolSize {
    pub nodes: usize,
    pub overloaded: usize,
}

impl PoolSize {
    /// Moving pods does little then, and the cause is more likely a fault or a surge than a wrong estimate.
    pub fn is_overloaded(self) -> bool {
        self.overloaded >= 2 && self.overloaded * 3 > self.nodes
    }

    pub(super) fn limit(self) -> usize {
        if self.is_overloaded() { (self.nodes / 50).max(2) } else { (self.nodes / 5).max(10) }
    }

    pub(super) fn workload_limit(self) -> usize {
        (self.nodes / 20).max(3)
    }
}

/// The indices of the tenants to evict for `resource`, in order. It is empty if that is not overloaded.
pub fn relieve(situation: &Situation<'_>, resource: Resource) -> Result<Vec<usize>, Hindrance> {
    let Some(overload) = situation.report.overloads[resource] else { return Ok(Vec::new()) };
    if !situation.report.is_fresh(situation.now) {
        return Err(Hindrance::Stale);
    }
    let relief = situation.relief.ok_or(Hindrance::NoPool)?;
    if !relief.covers(resource) {
        return Err(Hindrance::NotCovered(relief));
    }
    let load = Load { used: overload.load.used - situation.being_freed(resource), ..overload.load };
    if load.used <= load.relieved_at(resource) || situation.awaits_effect(resource) {
        return Err(Hindrance::UnderWay);
    }
    let mut requested: f64 = situation.staying().map(|(_, tenant)| tenant.requests[resource]).sum();
    if requested <= situation.physical[resource] {
        return Err(Hindrance::NotOvercommitted);
    }
    let allowance = situation.allowance()?;

    let is_overcommitted = |victim: &usize| {
        let before = requested;
        requested -= situation.tenants[*victim].requests[resource];
        before > situation.physical[resource]
    };
    Ok(situation.choose(load, resource, allowance)?.into_iter().take_while(is_overcommitted).collect())
}

impl<'a> Situation<'a> {
    /// Why that pod cannot be a victim now.
    pub fn exemption(&self, tenant: &Tenant<'_>) -> Option<Exemption> {
        tenant.exemption.or_else(|| (self.allowance_of(tenant.workload) == 0).then_some(Exemption::WorkloadLimit))
    }

    /// Whether the pod is on its way out. The watch may not show yet that it was evicted. If that takes long, it never was.
    pub fn is_leaving(&self, tenant: &Tenant<'_>) -> bool {
        let is_its = |eviction: &Eviction| eviction.from == self.node && PodTag::of(&eviction.pod) == tenant.tag;
        tenant.is_leaving || self.recent().filter(|eviction| self.now < eviction.at + SLOW_TO_LEAVE).any(is_its)
    }

    fn staying(&self) -> impl Iterator<Item = (usize, &Tenant<'a>)> {
        self.tenants.iter().enumerate().filter(|(_, tenant)| !self.is_leaving(tenant))
    }

    /// What the sample has for pods that are leaving, or have left.
    fn being_freed(&self, resource: Resource) -> f64 {
        let staying = Vec::from_iter(self.staying().map(|(_, tenant)| tenant.tag));
        self.report.pods().filter(|(tag, _)| !staying.contains(tag)).map(|(_, used)| used[resource]).sum()
    }

    /// A CPU sample is a mean over the time before it, and the pods that stay take up what a victim leaves. So the
    /// overload has to last all over again.
    fn awaits_effect(&self, resource: Resource) -> bool {
        let report = self.report;
        let is_unseen = |eviction: &Eviction| {
            let wait = match resource {
                Resource::Cpu => CPU_LASTS,
                Resource::Memory if report.used_by(PodTag::of(&eviction.pod)).is_some() => SLOW_TO_LEAVE,
                Resource::Memory => Duration::ZERO,
            };
            report.sampled_at <= eviction.sampled_at + report.pace.quicken(wait)
        };
        !self.is_mid_round && self.recent().filter(|eviction| eviction.from == self.node).any(is_unseen)
    }

    /// Pods that end the overload or, failing that, bring the node back from the brink. If the limits allow neither, as
    /// many of those as they do allow.
    fn choose(&self, load: Load, resource: Resource, allowance: usize) -> Result<Vec<usize>, Hindrance> {
        let mut stay = BTreeMap::new();
        let mut all = Vec::new();
        for (index, tenant) in self.staying() {
            if let Some(why) = self.exemption(tenant) {
                *stay.entry(why).or_default() += 1;
            } else if let Some(used) = self.report.used_by(tenant.tag) {
                let Tenant { priority, requests, .. } = *tenant;
                all.push((index, Candidate { priority, request: requests[resource], used: used[resource] }));
            }
        }
        all.sort_by(|(_, a), (_, b)| b.used.total_cmp(&a.used));
        let choose_among = |pods: &[(usize, Candidate)], mark: f64| {
            let candidates = Vec::from_iter(pods.iter().map(|&(_, candidate)| candidate));
            Some(Vec::from_iter(choose_victims(&candidates, load.used - mark)?.into_iter().map(|place| pods[place].0)))
        };
        // Many small pods of low priority must not use up the limits, and leave the one that matters.
        let largest_up_to = |priority: i32| {
            let indices = all.iter().filter(|(_, it)| it.priority <= priority).map(|&(index, _)| index);
            let allowed = self.within_limits(indices, allowance);
            Vec::from_iter(all.iter().copied().filter(|(index, _)| allowed.contains(index)))
        };
        let priorities = BTreeSet::from_iter(all.iter().map(|(_, candidate)| candidate.priority));
        let marks = [load.relieved_at(resource), load.overloaded_from(resource)];
        let whole = marks.into_iter().find_map(|mark| {
            let is_allowed = |victims: &Vec<usize>| self.within_limits(victims.iter().copied(), allowance) == *victims;
            let best = choose_among(&all, mark).filter(is_allowed);
            best.or_else(|| priorities.iter().find_map(|&priority| choose_among(&largest_up_to(priority), mark)))
        });
        let in_part =
            || Some(self.within_limits(marks.into_iter().find_map(|mark| choose_among(&all, mark))?, allowance));
        whole.or_else(in_part).ok_or(Hindrance::NoVictims(stay))
    }

    /// The first of those tenants that the limits let go together.
    fn within_limits(&self, tenants: impl IntoIterator<Item = usize>, allowance: usize) -> Vec<usize> {
        let mut allowed = Vec::<usize>::new();
        for index in tenants {
            let workload = self.tenants[index].workload;
            let siblings = allowed.iter().filter(|&&earlier| self.tenants[earlier].workload == workload).count();
            if allowed.len() < allowance && siblings < self.allowance_of(workload) {
                allowed.push(index);
            }
        }
        allowed
    }

    /// How many more pods the node and its pool may lose.
    fn allowance(&self) -> Result<usize, Hindrance> {
        let of_node = NODE_LIMIT.saturating_sub(self.recent().filter(|it| it.from == self.node).count());
        let of_pool = self.pool_size.limit().saturating_sub(self.recent().filter(|it| it.pool == self.pool).count());
        match (of_node, of_pool) {
            (_, 0) if self.pool_size.is_overloaded() => Err(Hindrance::PoolOverloaded),
            (_, 0) => Err(Hindrance::PoolLimit),
            (0, _) => Err(Hindrance::NodeLimit),
            _ => Ok(of_node.min(of_pool)),
        }
    }

    fn allowance_of(&self, workload: &str) -> usize {
        self.pool_size.workload_limit().saturating_sub(self.recent().filter(|it| it.workload == workload).count())
    }

    fn recent(&self) -> impl Iterator<Item = &Eviction> {
        self.evictions.iter().copied().filter(|eviction| eviction.is_recent(self.now))
    }
}
