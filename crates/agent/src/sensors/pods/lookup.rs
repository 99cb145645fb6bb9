//! Pods under a role that may only get them: each is read when the kubelet's list shows that it has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kube::{Api, Client};
use plimsoll_api::pod::Pod;
use plimsoll_core::topology::{Allocations, NodePods, Phase, PodAllocations, PodFacts, PodKey};
use plimsoll_kube::{ApiCall, ApiError, Backoff};
use tokio::time::Instant;

use super::facts;

/// For a pod whose next change the kubelet's list will not show.
const RECHECK_SOON: Backoff = Backoff::new(Duration::from_secs(2), RECHECK_RARELY);
const RECHECK_RARELY: Duration = Duration::from_secs(60);
const RETRY_FORBIDDEN: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(in crate::sensors) struct Lookup {
    readings: BTreeMap<PodKey, Reading>,
    forbidden_until: Option<Instant>,
}

struct Reading {
    facts: Option<PodFacts>,
    listed_as: Option<PodAllocations>,
    recheck_at: Option<Instant>,
    backoff: Backoff,
}

impl Lookup {
    pub(in crate::sensors) async fn refresh(
        &mut self,
        client: &Client,
        listed: &BTreeMap<PodKey, PodAllocations>,
    ) -> Result<Option<NodePods>, ApiError> {
        if self.forbidden_until.is_some_and(|until| Instant::now() < until) {
            return Ok(None);
        }
        for key in listed.keys().chain(self.readings.keys()).cloned().collect::<BTreeSet<_>>() {
            let listed_as = listed.get(&key);
            let unchanged = self.readings.get(&key).filter(|reading| reading.listed_as.as_ref() == listed_as);
            if unchanged.is_some_and(|reading| reading.recheck_at.is_none_or(|at| Instant::now() < at)) {
                continue;
            }
            let backoff = unchanged.map_or(RECHECK_SOON, |reading| reading.backoff);
            match Api::<Pod>::namespaced(client.clone(), &key.namespace)
                .get_opt(&key.name)
                .in_order_to("get a pod")
                .await
            {
                Ok(None) if listed_as.is_none() => drop(self.readings.remove(&key)),
                Ok(pod) => drop(self.readings.insert(key, Reading::new(pod.as_ref(), listed_as, backoff))),
                Err(error) if error.is_forbidden() => {
                    tracing::warn!("{error}. Until then, every pod that the kubelet lists counts as running");
                    *self = Self { forbidden_until: Some(Instant::now() + RETRY_FORBIDDEN), ..Self::default() };
                    return Ok(None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Some(
            self.readings.iter().filter_map(|(key, reading)| Some((key.clone(), reading.facts.clone()?))).collect(),
        ))
    }

    /// Starts from the pods of an earlier list. They count until each has been read by itself.
    pub(in crate::sensors) fn seeded(known: NodePods) -> Self {
        let reading = |facts| Reading {
            facts: Some(facts),
            listed_as: None,
            recheck_at: Some(Instant::now()),
            backoff: RECHECK_SOON,
        };
        Self { readings: known.into_iter().map(|(key, facts)| (key, reading(facts))).collect(), ..Self::default() }
    }

    /// A new pod with a finished one's name and CPUs looks the same in the list. Only the checkpoint shows it.
    pub(in crate::sensors) fn invalidate_finished_pods(&mut self) {
        let is_finished =
            |reading: &&mut Reading| reading.facts.as_ref().is_some_and(|facts| facts.phase == Phase::Finished);
        for reading in self.readings.values_mut().filter(is_finished).filter(|reading| reading.listed_as.is_some()) {
            reading.recheck_at = reading.recheck_at.map(|_| Instant::now());
        }
    }
}

impl Reading {
    fn new(pod: Option<&Pod>, listed_as: Option<&PodAllocations>, mut backoff: Backoff) -> Self {
        let facts = pod.map(|pod| facts::read(pod).1);
        let restarts = pod.and_then(|pod| pod.spec.as_ref()?.restart_policy.as_deref()) == Some("Always");
        let holds_something = listed_as.is_some_and(|held| held.total() != Allocations::default());
        let pause = match (facts.as_ref().map(|facts| facts.phase), listed_as) {
            (Some(Phase::Finished), Some(_)) => holds_something.then_some(RECHECK_RARELY),
            // Up to 1.33 the list does not change when a pod finishes.
            (Some(Phase::Running), Some(_)) => (!restarts && holds_something).then_some(RECHECK_RARELY),
            _ => Some(backoff.next_delay()),
        };
        Self { facts, listed_as: listed_as.cloned(), recheck_at: pause.map(|pause| Instant::now() + pause), backoff }
    }
}
