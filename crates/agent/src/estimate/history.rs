//! The pods of the shared pool, and all that is remembered of them.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_core::Timestamp;
use plimsoll_core::estimate::{Estimator, Pod, Pressure, Tick};
use plimsoll_core::overcommit::{PerResource, Resource};
use plimsoll_core::topology::{Observation, Phase};
use serde::{Deserialize, Serialize};

use super::meter::Usage;

pub(super) const VERSION: u32 = 1;

/// This is a stored format, in cores and bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct History {
    pub(super) sampled_at: Timestamp,
    pub(super) node: PerResource<Estimator>,
    /// By the UID that the kubelet knows.
    pub(super) pods: BTreeMap<String, PerResource<Pod>>,
    /// The last sign of pressure, with its time.
    pub(super) pressure: PerResource<Option<(Pressure, Timestamp)>>,
    /// The counters at the last sample. The agent itself may be what is killed next.
    pub(super) oom_kills: [Option<u64>; 2],
}

impl History {
    pub(super) fn is_sound(&self) -> bool {
        let is_sound = |r: Resource| self.node[r].is_sound() && self.pods.values().all(|pod| pod[r].is_sound());
        Resource::ALL.into_iter().all(is_sound)
    }

    /// Takes one sample of each pod, and forgets those that have gone.
    pub(super) fn record(&mut self, seen: &Observation, mut usage: Usage, tick: Tick) {
        let mut earlier = std::mem::take(&mut self.pods);
        let mut record = |uid: &String, requests: PerResource<f64>, used: PerResource<Option<f64>>, phase: Phase| {
            let mut pod = earlier.remove(uid).unwrap_or_default();
            for resource in Resource::ALL {
                pod[resource].request = requests[resource];
                match phase {
                    Phase::Running => pod[resource].record(used[resource], tick),
                    _ => pod[resource].record_prelude(used[resource]),
                }
            }
            self.pods.insert(uid.clone(), pod);
        };
        for (key, facts) in seen.pods.iter().flatten() {
            let uid = facts.static_uid.as_ref().unwrap_or(&facts.uid);
            let mut used = usage.remove(uid).unwrap_or_default();
            let mut requests = PerResource::from_fn(|resource| facts.requests[resource].approximate());
            let pinned = seen.listed.get(key).map_or(0, |held| held.total().cpus.len());
            if pinned > 0 {
                // Its cgroup does not tell the pinned containers from the others, so those count in full.
                (requests.cpu, used.cpu) = ((requests.cpu - pinned as f64).max(0.0), None);
            }
            if facts.phase != Phase::Finished {
                record(uid, requests, used, facts.phase);
            }
        }
        // Such as a pod that was deleted by force: it holds no request any more, and still uses the node.
        usage.iter().for_each(|(uid, used)| record(uid, PerResource::default(), *used, Phase::Running));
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

    pub(super) fn shared_pods(
        pods: &BTreeMap<String, PerResource<Pod>>,
        resource: Resource,
    ) -> impl Iterator<Item = &Pod> {
        pods.values().map(move |pod| &pod[resource]).filter(|pod| **pod != Pod::default())
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_core::overcommit::Amounts;
    use plimsoll_core::topology::{Holdings, PodFacts, PodHoldings, PodKey};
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
            assert_eq!(again, serde_json::from_str::<serde_json::Value>(stored).unwrap());
        }
    }

    #[test]
    fn pressure_outlasts_a_restart_and_then_lapses() {
        let (mut history, hold) = (History::default(), Duration::from_secs(300));
        history.note_pressure(PerResource::from_fn(|_| Some(Pressure::OomKill)), hold);
        let mut history: History = serde_json::from_value(json!(history)).unwrap();
        for (seconds, want) in [(299, Some(Pressure::OomKill)), (300, None)] {
            history.sampled_at = Timestamp(seconds * 1000);
            assert_eq!(history.note_pressure(PerResource::default(), hold).memory, want);
        }
    }

    #[test]
    fn only_the_shared_pool_counts_and_only_running_pods_are_measured() {
        let (mut seen, mut usage, mut pods) = (Observation::default(), Usage::new(), BTreeMap::new());
        for (name, phase, static_uid, pinned) in [
            ("finished", Phase::Finished, None, ""),
            ("mirror", Phase::Running, Some("static"), ""),
            ("pending", Phase::Pending, None, ""),
            ("pinned", Phase::Running, None, "0-3"),
            ("sidecar", Phase::Running, None, "4-6"),
        ] {
            let (key, requests) = (PodKey::new("", name), Amounts::from_fn(|_| "4".parse().unwrap()));
            let pod_level = Holdings { cpus: pinned.parse().unwrap(), ..Holdings::default() };
            seen.listed.insert(key.clone(), PodHoldings { pod_level, ..PodHoldings::default() });
            usage.insert(static_uid.unwrap_or(name).into(), PerResource::from_fn(|_| Some(0.5)));
            let static_uid = static_uid.map(Into::into);
            pods.insert(key, PodFacts { uid: name.into(), static_uid, requests, phase, containers: Vec::new() });
        }
        usage.insert("unknown".into(), PerResource::from_fn(|_| Some(2.0)));
        seen.pods = Some(pods);
        let mut history = History::default();
        history.record(&seen, usage, Tick::new(Duration::from_secs(1), Duration::ZERO));
        let cpu = History::shared_pods(&history.pods, Resource::Cpu)
            .map(|pod| json!([pod.request, json!(pod)["peak"], json!(pod)["observed"]]));
        assert_eq!(
            json!(Vec::from_iter(cpu)),
            json!([[4.0, 0.5, 0.0], [1.0, 0.0, 0.0], [4.0, 0.5, 1.0], [0.0, 2.0, 1.0]])
        );
    }
}
