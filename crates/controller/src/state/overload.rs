//! How full each node is measured to be, and what relief makes of one that is overloaded.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use plimsoll_core::relief::{
    Exemption, Hindrance, Load, Overload, OverloadReport, PoolSize, Situation, Tenant, relieve,
};
use plimsoll_core::{PerResource, PodTag, Resource, Timestamp};

use super::{Cluster, ListedPods, NodeEntry, PodEntry};

/// A pod that is still there this long after its grace period frees nothing soon.
const OVERDUE: Duration = Duration::from_secs(30);
const PODS_NAMED: usize = 3;

/// One resource of a node that is overloaded.
#[derive(Clone, Debug)]
pub struct Overloaded {
    pub node: String,
    pub resource: Resource,
    pub overload: Overload,
    /// The largest first.
    pub pods: Vec<PodUse>,
    /// The places in `pods` of those to evict, in order.
    pub verdict: Result<Vec<usize>, Hindrance>,
}

/// One pod of an overloaded node.
#[derive(Clone, Debug)]
pub struct PodUse {
    pub(crate) entry: PodEntry,
    pub used: PerResource<f64>,
    pub is_leaving: bool,
    pub exemption: Option<Exemption>,
}

/// What the reconciler has learnt since it began to act on one sample.
pub(crate) struct Round {
    pub(crate) listed: ListedPods,
    pub(crate) refusals: BTreeMap<PodTag, Exemption>,
    pub(crate) has_evicted: bool,
}

impl PodUse {
    /// `namespace/name`.
    pub fn name(&self) -> &str {
        self.entry.name()
    }

    pub fn request(&self, resource: Resource) -> f64 {
        self.entry.requests()[resource].approximate()
    }

    pub fn priority(&self) -> i32 {
        self.entry.priority
    }
}

impl Overloaded {
    pub fn largest_pods(&self) -> &[PodUse] {
        &self.pods[..self.pods.len().min(PODS_NAMED)]
    }

    pub fn victims(&self) -> impl Iterator<Item = &PodUse> {
        self.verdict.iter().flatten().map(|&place| &self.pods[place])
    }

    pub(crate) fn is_fresh(&self) -> bool {
        self.verdict != Err(Hindrance::Stale)
    }
}

impl fmt::Display for Overloaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, resource, overload: Overload { since, load }, .. } = self;
        let [used, size] = [load.used, load.size].map(|amount| resource.show(amount));
        let percent = load.share() * 100.0;
        write!(
            f,
            "{node} is overloaded in {} since {since}: {used} of {size} in use ({percent:.0}%)",
            resource.name()
        )?;
        let pod = |pod: &PodUse| format!("{} ({})", pod.name(), resource.show(pod.used[*resource]));
        match Vec::from_iter(self.largest_pods().iter().map(pod)).join(", ") {
            pods if pods.is_empty() => Ok(()),
            pods => write!(f, ", most of all by {pods}"),
        }
    }
}

impl Cluster {
    /// Of the node's shared CPUs and its memory, while the measurement is fresh.
    pub(crate) fn loads(&self, node: &NodeEntry, now: Timestamp) -> Option<PerResource<Load>> {
        let entry = self.reports.get(&node.name)?;
        let usage = entry.usage.as_ref().filter(|_| entry.report.expires.is_some_and(|expires| now < expires));
        let physical = node.state.physical();
        PerResource::try_from_fn(|resource| {
            let size = (physical[resource] - node.state.pinned(resource)).approximate();
            Some(Load { used: usage?[resource].load(physical[resource]) * size, size })
        })
    }

    /// The higher of the two shares in use.
    pub(crate) fn load(&self, node: &NodeEntry, now: Timestamp) -> Option<f64> {
        self.loads(node, now).map(|loads| loads.cpu.share().max(loads.memory.share()))
    }

    /// The nodes whose report says that they are overloaded, however old that is.
    pub(crate) fn overloaded_nodes(&self) -> impl Iterator<Item = &NodeEntry> {
        self.overloaded.iter().filter_map(|name| self.nodes.get(name)).map(AsRef::as_ref)
    }

    pub(crate) fn overload_report(&self, node: &str) -> Option<&OverloadReport> {
        self.reports.get(node)?.overload.as_deref()
    }

    /// The nodes that are overloaded in `resource` count.
    pub(crate) fn pool_size(&self, pool: &str, resource: Resource, now: Timestamp) -> PoolSize {
        let shows_it = |report: &OverloadReport| report.is_fresh(now) && report.overloads[resource].is_some();
        let counts = |node: &&NodeEntry| {
            self.config_of(node).is_some_and(|config| config.pool == pool)
                && self.overload_report(&node.name).is_some_and(shows_it)
        };
        PoolSize { nodes: self.pool(pool).len(), overloaded: self.overloaded_nodes().filter(counts).count() }
    }

    /// Memory first. The reconciler and the commands both come through here, so they agree.
    pub(crate) fn overloads(&self, node: &NodeEntry, round: Option<&Round>, now: Timestamp) -> Vec<Overloaded> {
        let Some(report) = self.overload_report(&node.name) else { return Vec::new() };
        let pods = Vec::from_iter(round.map_or_else(|| self.pods.on(&node.name), |round| round.listed.iter()));
        let refusals = round.map(|round| &round.refusals).or(node.relief.as_ref().map(|record| &record.refusals));
        let tenants = Vec::from_iter(pods.iter().map(|pod| self.tenant(pod, refusals, now)));
        let situation = Situation {
            node: &node.name,
            pool: self.pool_of(&node.name),
            relief: self.config_of(node).map(|config| config.setting.relief),
            report,
            physical: node.state.physical().approximate(),
            tenants: &tenants,
            pool_size: PoolSize::default(),
            evictions: &Vec::from_iter(self.moves.iter().map(|it| &it.eviction).chain(&self.unrecorded_evictions)),
            is_mid_round: round.is_some_and(|round| round.has_evicted),
            now,
        };
        let of = |resource: Resource| {
            let overload = report.overloads[resource]?;
            let mut measured =
                Vec::from_iter((0..pods.len()).filter_map(|it| Some((it, report.used_by(tenants[it].tag)?))));
            measured.sort_by(|(_, a), (_, b)| b[resource].total_cmp(&a[resource]));
            let place = |victim| measured.iter().position(|&(index, _)| index == victim);
            let situation =
                Situation { pool_size: self.pool_size(self.pool_of(&node.name), resource, now), ..situation };
            let verdict = relieve(&situation, resource).map(|victims| victims.into_iter().filter_map(place).collect());
            let pod_use = |&(index, used): &(usize, PerResource<f64>)| PodUse {
                entry: pods[index].clone(),
                used,
                is_leaving: situation.is_leaving(&tenants[index]),
                exemption: situation.exemption(&tenants[index]),
            };
            Some(Overloaded {
                node: node.name.clone(),
                resource,
                overload,
                pods: measured.iter().map(pod_use).collect(),
                verdict,
            })
        };
        [Resource::Memory, Resource::Cpu].into_iter().filter_map(of).collect()
    }

    fn tenant<'a>(
        &self,
        pod: &'a PodEntry,
        refusals: Option<&BTreeMap<PodTag, Exemption>>,
        now: Timestamp,
    ) -> Tenant<'a> {
        let was_moved = self.moves.of(pod).is_some_and(|it| now < it.eviction.forgotten_at());
        Tenant {
            tag: pod.tag(),
            workload: pod.workload().unwrap_or_default(),
            priority: pod.priority,
            requests: pod.size().granted.approximate(),
            exemption: pod
                .exemption
                .or(pod.leaves_at().map(|_| Exemption::Terminating))
                .or(was_moved.then_some(Exemption::MovedLately))
                .or(refusals.and_then(|refusals| refusals.get(&pod.tag()).copied())),
            is_leaving: pod.leaves_at().is_some_and(|at| now < at + OVERDUE),
        }
    }
}
