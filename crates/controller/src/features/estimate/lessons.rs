//! Gathers what the nodes say of the last hour, by workload and by pool.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use plimsoll_core::estimate::{Hour, HourUsage, Lesson, Replicas, Shard, Testimony, Trial};
use plimsoll_core::{PerResource, Resource, Timestamp};

use crate::state::{Cluster, NodeEntry, PodEntry};

/// One pass over the nodes.
pub(super) struct Lessons {
    now: Timestamp,
    /// By shard, then by workload.
    workloads: HashMap<u32, BTreeMap<String, Heard>>,
    /// By pool, what each node's hour has shown.
    pools: BTreeMap<String, Vec<(Hour, PerResource<Trial>)>>,
    /// `None` if that is not known, and then any may be.
    pub(super) held_by_budgets: Option<BTreeSet<String>>,
    /// When the first hour that not all agents may have reported yet is due.
    pub(super) next_due: Option<Timestamp>,
}

/// What has been heard of one workload.
#[derive(Default)]
struct Heard {
    lesson: Lesson,
    newest_pod_at: Timestamp,
    /// Only while it has no profile.
    pods: Option<Box<PerResource<Replicas>>>,
}

impl Lessons {
    pub(super) fn new(now: Timestamp) -> Self {
        Self { now, workloads: HashMap::new(), pools: BTreeMap::new(), held_by_budgets: None, next_due: None }
    }

    pub(super) fn hear(&mut self, cluster: &Cluster, node: &NodeEntry) {
        for pod in cluster.pods.on(&node.name) {
            self.note_pod(cluster, node, pod);
        }
        let Some(report) = cluster.reports.get(&node.name).and_then(|entry| entry.hour.as_ref()) else { return };
        let due = Some(report.hour.reported_by()).filter(|&at| at > self.now);
        self.next_due = self.next_due.into_iter().chain(due).min();
        let running = BTreeSet::from_iter(cluster.pods.on(&node.name).filter_map(PodEntry::workload));
        for (workload, cpu, memory) in &report.workloads {
            let usage = PerResource::from_fn(|resource| {
                let capacity = node.state.status[resource].capacity.approximate();
                PerResource { cpu: *cpu, memory: *memory }[resource]
                    .filter(|it: &HourUsage| f64::from(it.top) <= capacity)
            });
            let testimony = Testimony { hour: report.hour, usage, has_a_pod: running.contains(workload.as_str()) };
            self.of(workload).lesson.testimonies.push(testimony);
        }

        let Some((config, forecasts)) = cluster.config_of(node).zip(cluster.forecasts(node, self.now)) else { return };
        let trials = PerResource::from_fn(|resource| {
            let forecast = &forecasts[resource];
            let was_relieved = node.relief.as_ref().is_some_and(|record| record.rests_until()[resource].is_some());
            let is_overcommitted = was_relieved || forecast.prediction.requested > forecast.pool.allocatable;
            let counts =
                config.setting.relief.covers(resource) && config.setting.dynamic != Some(false) && is_overcommitted;
            Trial {
                nodes: 1,
                full_hours: f64::from(
                    counts && forecast.caution.has_relief && forecast.prediction.fills(forecast.pool),
                ),
                overloaded_hours: if counts { report.overloaded_hours(resource) } else { 0.0 },
            }
        });
        self.pools.entry(config.pool.clone()).or_default().push((report.hour, trials));
    }

    /// Hands the shard of that number what belongs to it.
    pub(super) fn teach(&mut self, number: u32, shard: &mut Shard) {
        for (workload, Heard { mut lesson, pods, .. }) in self.workloads.remove(&number).unwrap_or_default() {
            lesson.earlier = PerResource::from_fn(|resource| pods.as_ref()?[resource].as_profile(resource));
            lesson.is_held_by_a_budget = self.held_by_budgets.as_ref().is_none_or(|held| held.contains(&workload));
            shard.learn(&workload, &lesson, self.now);
        }
        for (pool, nodes) in self.pools.iter().filter(|(pool, _)| Shard::number_of(pool) == number) {
            let Some(hour) = Hour::to_learn(nodes.iter().map(|&(hour, _)| hour), self.now) else { continue };
            let of_that_hour = || nodes.iter().filter(|(its, _)| *its == hour).map(|(_, trials)| trials);
            shard.learn_margin(
                pool,
                hour,
                PerResource::from_fn(|resource| of_that_hour().map(|it| it[resource]).sum()),
            );
        }
        shard.expire(self.now);
    }

    fn note_pod(&mut self, cluster: &Cluster, node: &NodeEntry, pod: &PodEntry) {
        let Some(controller) = pod.controller() else { return };
        let heard = self.of(&controller.workload);
        if pod.created_at() >= heard.newest_pod_at {
            heard.newest_pod_at = pod.created_at();
            heard.lesson.newest_pod = Some((controller.template, pod.requests().approximate()));
        }
        let report = cluster.reports.get(&node.name).and_then(|entry| entry.pods.as_ref());
        let Some(report) = report.filter(|_| cluster.profiles.of(&controller.workload).is_none()) else { return };
        for resource in Resource::ALL {
            if let Some(history) = cluster.history(&node.name, pod, resource) {
                heard.pods.get_or_insert_default()[resource].add(resource, &history, report.tick());
            }
        }
    }

    fn of(&mut self, workload: &str) -> &mut Heard {
        self.workloads.entry(Shard::number_of(workload)).or_default().entry(workload.into()).or_default()
    }
}
