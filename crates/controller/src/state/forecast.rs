//! Predicts a node from the workloads that are on it now, and from that estimates its ratios.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_core::estimate::{
    Caution, Climb, Hundredths, Outlook, PodHistory, PodReport, Prediction, Replicas, Rung, SharedPool,
    WorkloadProfile, predict,
};
use plimsoll_core::{PerResource, Resource, Timestamp};

use super::{Cluster, NodeEntry, PodEntry, ReportEntry};

/// An agent reports once a minute at least. No ratio rises on a report that is older than this.
const RISES_FOR: Duration = Duration::from_secs(90);
/// How long a controller may take to create the pod that replaces one which has left.
const CREATION_LAG: Duration = Duration::from_secs(3);
/// How long the room of a pod that has left is kept for a waiting pod of its workload.
const SUCCESSION: Duration = Duration::from_secs(30);
const STRAY: &str = "(no pod of the API server's)";

/// One resource of one node, with the evidence.
#[derive(Clone, Debug)]
pub struct Forecast {
    pub pool: SharedPool,
    pub caution: Caution,
    pub prediction: Prediction,
    pub workloads: Vec<WorkloadShare>,
}

/// One workload's part in a prediction.
#[derive(Clone, Debug)]
pub struct WorkloadShare {
    /// `namespace/Kind/name`, or a pod's `namespace/name`.
    pub name: String,
    pub pods: usize,
    /// At the worst hour, with the pods that count at their request.
    pub high: f64,
    pub peak: f64,
    /// For how long it has been watched as it is now.
    pub hours: f64,
    pub has_a_profile: bool,
}

/// The pods of one workload on the node.
#[derive(Default)]
struct Group<'a> {
    replicas: Replicas,
    profile: Option<&'a WorkloadProfile>,
}

/// What one node is predicted from.
struct Evidence<'a> {
    cluster: &'a Cluster,
    node: &'a NodeEntry,
    entry: &'a ReportEntry,
    report: &'a PodReport,
    now: Timestamp,
}

impl Cluster {
    /// `None` if the node goes by its agent's estimate, or by none.
    pub(crate) fn climb(&self, node: &NodeEntry, now: Timestamp) -> Option<Climb> {
        let evidence = self.evidence(node, now)?;
        self.config_of(node).filter(|config| config.setting.dynamic != Some(false))?;
        if self.profiles.are_hidden {
            return node.state.estimate().map(|rungs| Climb { rungs, next_at: None });
        }
        let by_the_agent = |resource: Resource| {
            let ratio = evidence.entry.report.estimates[resource].as_ref()?.value().approximate();
            Some(Rung { ratio: Hundredths::below(ratio), since: now })
        };
        let earlier = node.state.estimate().or_else(|| PerResource::try_from_fn(by_the_agent))?;
        let (departed, kept_until): (Vec<_>, Vec<_>) = self.awaiting_successors(node, now).unzip();
        let mut deadlines = kept_until;
        let rungs = PerResource::from_fn(|resource| {
            let pool = evidence.pool(resource);
            let prediction = evidence.predict(resource, &[]);
            let mut wanted = prediction.ratio(pool);
            if !departed.is_empty() {
                wanted =
                    wanted.max(evidence.predict(resource, &departed).ratio(pool).min(earlier[resource].ratio.value()));
            }
            let (rung, rises_at) = earlier[resource].follow(wanted, pool, &prediction, evidence.report.warm_up(), now);
            deadlines.extend(rises_at);
            rung
        });
        Some(Climb { rungs, next_at: deadlines.into_iter().min() })
    }

    pub(crate) fn forecasts(&self, node: &NodeEntry, now: Timestamp) -> Option<PerResource<Forecast>> {
        let evidence = self.evidence(node, now).filter(|_| !self.profiles.are_hidden)?;
        Some(PerResource::from_fn(|resource| evidence.forecast(resource)))
    }

    /// What the node's agent remembers of a pod, with the request that it makes of the shared pool.
    pub(crate) fn history(&self, node: &str, pod: &PodEntry, resource: Resource) -> Option<PodHistory> {
        let entry = self.reports.get(node)?;
        let is_pinned = resource == Resource::Cpu && entry.report.pins_cpus;
        let pinned = pod.shape().filter(|_| is_pinned).map_or(0, |shape| shape.pinned_cpus());
        let request = (pod.requests()[resource].approximate() - f64::from(pinned)).max(0.0);
        Some(entry.pods.as_ref()?.history(pod.tag(), resource, request)).filter(PodHistory::takes_part)
    }

    fn evidence<'a>(&'a self, node: &'a NodeEntry, now: Timestamp) -> Option<Evidence<'a>> {
        let entry = self.reports.get(&node.name).filter(|entry| entry.report.expires.is_some_and(|at| now < at))?;
        Some(Evidence { cluster: self, node, entry, report: entry.pods.as_ref()?, now })
    }

    /// The pods that have left and whose room goes to a new replica, each with the time until which that holds.
    ///
    /// A new pod needs room for its whole request, and one that leaves frees only what it was expected to use. So without
    /// this a full node would shrink with each pod of a rolling update, and the new ones would wait.
    fn awaiting_successors(&self, node: &NodeEntry, now: Timestamp) -> impl Iterator<Item = (&PodEntry, Timestamp)> {
        self.pods.replicas_that_left(&node.name).iter().filter_map(move |(pod, left_at)| {
            let workload = pod.workload()?;
            let waiting = self.pods.unbound(workload.split_inclusive('/').next()?);
            let has_a_successor = waiting.iter().any(|other| other.workload() == Some(workload));
            let until = *left_at + if has_a_successor { SUCCESSION } else { CREATION_LAG };
            (now < until).then_some((pod, until))
        })
    }
}

impl<'a> Evidence<'a> {
    fn pool(&self, resource: Resource) -> SharedPool {
        let pinned = self.entry.report.pinned_cpus.filter(|_| resource == Resource::Cpu).unwrap_or(0);
        SharedPool {
            resource,
            allocatable: (self.node.state.physical()[resource].approximate() - f64::from(pinned)).max(0.0),
            is_under_pressure: self.entry.usage.as_ref().is_some_and(|usage| usage[resource].stopped_by.is_some()),
            is_blind: self.report.is_blind || self.entry.reported_at.is_none_or(|at| self.now.since(at) > RISES_FOR),
        }
    }

    /// Relief counts if the config allows it, and most of what is requested is by pods that are known to be evictable.
    fn caution(&self, resource: Resource) -> Caution {
        let cluster = self.cluster;
        let is_evictable = |pod: &PodEntry| {
            let profile = pod.workload().and_then(|workload| cluster.profiles.of(workload));
            pod.exemption.is_none() && profile.is_some_and(|profile| !profile.is_held_by_a_budget)
        };
        let weight =
            |pod: &PodEntry| pod.requests()[resource].approximate() * if is_evictable(pod) { 1.0 } else { -1.0 };
        let is_allowed = cluster.config_of(self.node).is_some_and(|config| config.setting.relief.covers(resource));
        let is_refused = self.node.relief.as_ref().is_some_and(|record| !record.refusals.is_empty());
        Caution {
            margin: cluster.profiles.margin(cluster.pool_of(&self.node.name))[resource],
            nodes: cluster.pool(cluster.pool_of(&self.node.name)).len().try_into().ok(),
            has_relief: is_allowed && !is_refused && cluster.pods.on(&self.node.name).map(weight).sum::<f64>() > 0.0,
        }
    }

    fn groups(&self, resource: Resource, departed: &[&'a PodEntry]) -> Vec<(&'a str, Group<'a>)> {
        let tick = self.report.tick();
        let mut groups = BTreeMap::<_, Group<'_>>::new();
        for pod in self.cluster.pods.on(&self.node.name).chain(departed.iter().copied()) {
            let Some(history) = self.cluster.history(&self.node.name, pod, resource) else { continue };
            let group = groups.entry(pod.workload().unwrap_or(pod.name())).or_default();
            group.replicas.add(resource, &history, tick);
            if let Some(controller) = pod.controller() {
                group.profile = group.profile.or_else(|| self.cluster.profiles.of(&controller.workload));
                group.replicas.have_changed |= group.profile.is_some_and(|it| it.differs_from(controller.template));
            }
        }
        let strays = self.report.strays(resource).filter(PodHistory::takes_part).map(|history| {
            let mut group = Group::default();
            group.replicas.add(resource, &history, tick);
            (STRAY, group)
        });
        groups.into_iter().chain(strays).collect()
    }

    fn predict(&self, resource: Resource, departed: &[&'a PodEntry]) -> Prediction {
        let groups = self.groups(resource, departed);
        predict(resource, groups.iter().map(|(_, group)| group.outlook(resource)), self.caution(resource))
    }

    fn forecast(&self, resource: Resource) -> Forecast {
        let prediction = self.predict(resource, &[]);
        let share = |(name, group): (&str, Group<'_>)| {
            let outlook = group.outlook(resource);
            WorkloadShare {
                name: name.into(),
                pods: group.replicas.count(),
                high: outlook.high_at(prediction.hour.unwrap_or(0)) + outlook.charge,
                peak: outlook.peak,
                hours: outlook.hours,
                has_a_profile: group.profile.is_some_and(|profile| profile.of(resource).is_some()),
            }
        };
        let mut workloads = Vec::from_iter(self.groups(resource, &[]).into_iter().map(share));
        workloads.sort_by(|a, b| b.high.total_cmp(&a.high));
        Forecast { pool: self.pool(resource), caution: self.caution(resource), prediction, workloads }
    }
}

impl<'a> Group<'a> {
    fn outlook(&self, resource: Resource) -> Outlook<'a> {
        Outlook::new(resource, &self.replicas, self.profile.and_then(|profile| profile.of(resource)))
    }
}
