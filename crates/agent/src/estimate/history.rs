//! The pods of the shared pool, and all that is remembered of them.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_core::estimate::{
    Caution, Estimator, Hours, OomCounters, Outlook, PodHistory, Prediction, Pressure, Replicas, Tick, predict,
};
use plimsoll_core::topology::{NodePods, Phase, PinnedCpus};
use plimsoll_core::{PerResource, PodTag, Resource, Timestamp};
use serde::{Deserialize, Serialize};

use crate::sensors::Usage;

pub(super) const VERSION: u32 = 1;

/// This is a stored format, in cores and bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct History {
    pub(super) sampled_at: Timestamp,
    pub(super) node: PerResource<Estimator>,
    /// By the UID that the kubelet knows.
    pub(super) pods: BTreeMap<String, PerResource<PodHistory>>,
    /// The last sign of pressure, with its time.
    pub(super) pressure: PerResource<Option<(Pressure, Timestamp)>>,
    /// The counters of the machine and of the pods at the last sample. The agent itself may be what is killed next.
    oom_kills: [Option<u64>; 2],
    /// The same for how often any cgroup, and that of all pods, ran out at its limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    oom_limit_hits: Option<[Option<u64>; 2]>,
    #[serde(default)]
    pub(super) hours: Hours,
}

impl History {
    pub(super) fn is_sound(&self) -> bool {
        let is_sound = |r: Resource| self.node[r].is_sound() && self.pods.values().all(|pod| pod[r].is_sound());
        Resource::ALL.into_iter().all(is_sound)
    }

    pub(super) fn oom_counters(&self) -> OomCounters {
        let [kills, kills_in_pods] = self.oom_kills;
        let [limit_hits, pod_pool_hits] = self.oom_limit_hits.unwrap_or_default();
        OomCounters { kills, kills_in_pods, group_kills: None, limit_hits, pod_pool_hits }
    }

    /// Takes one sample of each pod, and forgets those that have gone.
    pub(super) fn record(&mut self, pods: &NodePods, pinned: &PinnedCpus, usage: &Usage, tick: Tick) {
        self.oom_kills = [usage.oom.kills, usage.oom.kills_in_pods];
        self.oom_limit_hits = Some([usage.oom.limit_hits, usage.oom.pod_pool_hits]);
        let mut usage = usage.pods.clone();
        let mut earlier = std::mem::take(&mut self.pods);
        let mut record = |uid: &str, requests: PerResource<f64>, used: PerResource<Option<f64>>, phase: Phase| {
            let mut pod = earlier.remove(uid).unwrap_or_default();
            for resource in Resource::ALL {
                pod[resource].request = requests[resource];
                match phase {
                    Phase::Running => pod[resource].record(resource, used[resource], tick),
                    _ => pod[resource].record_prelude(used[resource]),
                }
            }
            self.pods.insert(uid.to_owned(), pod);
        };
        for facts in pods.values() {
            let uid = facts.kubelet_uid();
            let mut used = usage.remove(uid).unwrap_or_default();
            let mut requests = PerResource::from_fn(|resource| facts.requests[resource].approximate());
            if let Some(&pinned) = pinned.by_pod.get(uid) {
                // Its cgroup does not tell the pinned containers from the others, so those count in full.
                requests.cpu = (requests.cpu - pinned as f64).max(0.0);
                used.cpu = None;
            }
            if facts.phase != Phase::Finished {
                record(uid, requests, used, facts.phase);
            }
        }
        // Such as a pod that was deleted by force: it holds no request any more, and still uses the node.
        usage.iter().for_each(|(uid, used)| record(uid, PerResource::default(), *used, Phase::Running));
        for facts in pods.values() {
            if let Some((workload, pod)) = facts.workload.as_ref().zip(self.pods.get(facts.kubelet_uid())) {
                self.hours.count(facts.kubelet_uid(), workload, pod, tick);
            }
        }
    }

    /// The sign that stops each resource: a fresh one, or one from less than `hold` before the last sample.
    pub(super) fn note_pressure(
        &mut self,
        fresh: PerResource<Option<Pressure>>,
        hold: Duration,
    ) -> PerResource<Option<Pressure>> {
        PerResource::from_fn(|resource| {
            let recent = self.pressure[resource].filter(|&(_, at)| self.sampled_at.since(at) < hold);
            self.pressure[resource] = fresh[resource].map(|sign| (sign, self.sampled_at)).or(recent);
            self.pressure[resource].map(|(sign, _)| sign)
        })
    }

    /// From this node's pods alone. The agent cannot know whether relief would act, so it is careful.
    pub(super) fn predict(&self, pods: &NodePods, resource: Resource, tick: Tick) -> Prediction {
        let owners: BTreeMap<_, _> =
            pods.values().filter_map(|it| Some((it.kubelet_uid(), it.workload.as_deref()?))).collect();
        let mut workloads = BTreeMap::<&str, Replicas>::new();
        for (uid, pod) in self.pods.iter().filter(|(_, pod)| pod[resource].takes_part()) {
            let workload = owners.get(uid.as_str()).copied().unwrap_or(uid);
            workloads.entry(workload).or_default().add(resource, &pod[resource], tick);
        }
        predict(resource, workloads.values().map(|replicas| Outlook::new(resource, replicas, None)), Caution::default())
    }

    /// Each pod with its tag, if the API server has it as one that has not finished.
    pub(super) fn tagged(&self, pods: &NodePods) -> impl Iterator<Item = (Option<PodTag>, &PerResource<PodHistory>)> {
        let live = pods.values().filter(|facts| facts.phase != Phase::Finished);
        let tags: BTreeMap<_, _> = live.map(|facts| (facts.kubelet_uid(), PodTag::of(&facts.uid))).collect();
        self.pods.iter().map(move |(uid, pod)| (tags.get(uid.as_str()).copied(), pod))
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_core::Amounts;
    use plimsoll_core::topology::{PodFacts, PodKey};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_format_is_read_whole() {
        for stored in [include_str!("history-v1.json"), include_str!("../../../../fixtures/v1/state/usage.json")] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, stored).unwrap();
            let history = plimsoll_kube::Checkpoint::new(file.path().into(), VERSION).load(History::is_sound).unwrap();
            let mut again = json!(history);
            again["version"] = json!(1);
            again.as_object_mut().unwrap().remove("hours");
            // What past pods did on the node no longer counts. All that is known of the present ones does.
            let mut stored: serde_json::Value = serde_json::from_str(stored).unwrap();
            for resource in Resource::ALL {
                stored["node"][resource.name()].as_object_mut().unwrap().remove("node");
            }
            assert_eq!(again, stored);
        }
    }

    #[test]
    fn pressure_outlasts_a_restart_and_then_lapses() {
        let mut history = History::default();
        let hold = Duration::from_secs(300);
        history.note_pressure(PerResource::from_fn(|_| Some(Pressure::OomKill)), hold);
        let mut history: History = serde_json::from_value(json!(history)).unwrap();
        for (seconds, want) in [(299, Some(Pressure::OomKill)), (300, None)] {
            history.sampled_at = Timestamp::from_millis(seconds * 1000);
            assert_eq!(history.note_pressure(PerResource::default(), hold).memory, want);
        }
    }

    #[test]
    fn only_the_shared_pool_counts_and_only_running_pods_are_measured() {
        let mut usage = Usage::default();
        let mut pods = NodePods::new();
        for (name, phase, static_uid) in [
            ("finished", Phase::Finished, None),
            ("mirror", Phase::Running, Some("static")),
            ("pending", Phase::Pending, None),
            ("pinned", Phase::Running, None),
            ("sidecar", Phase::Running, None),
        ] {
            usage.pods.insert(static_uid.unwrap_or(name).into(), PerResource::from_fn(|_| Some(0.5)));
            let requests = Amounts::from_fn(|_| "4".parse().unwrap());
            let static_uid = static_uid.map(Into::into);
            let facts = PodFacts {
                uid: name.into(),
                static_uid,
                requests,
                phase,
                containers: Vec::new(),
                ..PodFacts::default()
            };
            pods.insert(PodKey::new("", name), facts);
        }
        usage.pods.insert("unknown".into(), PerResource::from_fn(|_| Some(2.0)));
        let by_pod = [("pinned".into(), 4), ("sidecar".into(), 3)].into();
        let mut history = History::default();
        let tick = Tick::new(Duration::from_secs(1), Duration::ZERO);
        history.record(&pods, &PinnedCpus { is_static: true, total: 7, by_pod }, &usage, tick);
        let cpu = history
            .pods
            .values()
            .map(|pod| pod.cpu)
            .filter(PodHistory::takes_part)
            .map(|pod| json!([pod.request, json!(pod)["peak"], json!(pod)["observed"]]));
        assert_eq!(
            json!(Vec::from_iter(cpu)),
            json!([[4.0, 0.5, 0.0], [1.0, 0.0, 0.0], [4.0, 0.5, 1.0], [0.0, 2.0, 1.0]])
        );
    }
}
