//! One round of evictions from one node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_api::pod::Pod;
use plimsoll_core::relief::{Eviction, Exemption, Hindrance, Mover, Record};
use plimsoll_core::{PodTag, Timestamp};
use plimsoll_kube::{ApiError, lock, now};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::{Reliever, owner};
use crate::access::Write;
use crate::state::{Cluster, ListedPods, NodeEntry, Overloaded, PodEntry, PodView, Round};

/// After a round in which pods could not be evicted, they are left alone for this long, and longer if they are many.
const RETRY: Duration = Duration::from_secs(5);
const RETRY_PER_POD: Duration = Duration::from_millis(500);
/// How long a victim waits for its destination to be raised. A replacement that finds no room may preempt.
const RAISE: Duration = Duration::from_secs(1);

/// What came of trying one pod.
enum Outcome {
    Evicted,
    Refused(Exemption),
    /// Something has changed, or this is a dry run. The round ends.
    Abandoned,
}

impl Reliever<'_> {
    pub(super) async fn relieve(&self, name: &str) -> Result<(), ApiError> {
        if !self.may_evict || !self.is_worth_a_round(name) {
            return Ok(());
        }
        let listed = ListedPods::read(&self.context.reader, name).await?;
        let mut round = Round { listed, refusals: self.standing_refusals(name), has_evicted: false };
        let known_refusals = round.refusals.len();
        while let Some((_, overloaded)) = self.decide(name, &round) {
            let Some(victim) = overloaded.victims().next() else { break };
            match self.try_to_evict(name, &victim.entry, &round).await? {
                Outcome::Evicted => round.has_evicted = true,
                Outcome::Refused(why) => drop(round.refusals.insert(victim.entry.tag(), why)),
                Outcome::Abandoned => return Ok(()),
            }
        }
        if known_refusals == 0 {
            let pause = RETRY.max(RETRY_PER_POD * round.refusals.len().try_into().unwrap_or(0));
            lock(&self.retry_at).insert(name.into(), Instant::now() + pause);
        }
        let Some(node) = self.context.state.read().nodes.get(name).cloned() else { return Ok(()) };
        let mut record = record_of(&node);
        if record.refusals != round.refusals {
            record.refusals = round.refusals;
            self.store(&node, &record).await?;
        }
        Ok(())
    }

    /// By what the watches show.
    fn is_worth_a_round(&self, name: &str) -> bool {
        let cluster = self.context.state.read();
        let Some(node) = cluster.nodes.get(name) else { return false };
        let may_retry = !record_of(node).refusals.is_empty() && self.is_retry_due(name);
        cluster.overloads(node, None, now()).iter().any(|overloaded| match &overloaded.verdict {
            Ok(victims) => !victims.is_empty(),
            Err(hindrance) => may_retry && matches!(hindrance, Hindrance::NoVictims(_)),
        })
    }

    fn is_retry_due(&self, name: &str) -> bool {
        lock(&self.retry_at).get(name).is_none_or(|&at| at <= Instant::now())
    }

    fn standing_refusals(&self, name: &str) -> BTreeMap<PodTag, Exemption> {
        let node = self.context.state.read().nodes.get(name).cloned().filter(|_| !self.is_retry_due(name));
        node.map(|node| record_of(&node).refusals).unwrap_or_default()
    }

    /// The overload that has a victim now.
    fn decide(&self, name: &str, round: &Round) -> Option<(Arc<NodeEntry>, Overloaded)> {
        let cluster = self.context.state.read();
        let node = cluster.nodes.get(name).filter(|_| self.context.state.is_current())?;
        let overloaded =
            cluster.overloads(node, Some(round), now()).into_iter().find(|it| it.victims().next().is_some())?;
        Some((node.clone(), overloaded))
    }

    async fn try_to_evict(&self, name: &str, victim: &PodEntry, round: &Round) -> Result<Outcome, ApiError> {
        let reader = &self.context.reader;
        let is_the_same = |pod: &Pod| PodEntry::new(pod.clone()) == *victim;
        let Some(pod) = reader.pod(&victim.key()).await?.filter(is_the_same) else { return Ok(Outcome::Abandoned) };
        let workload = match owner::inspect(reader, victim).await? {
            Ok(workload) => workload,
            Err(why) => return Ok(Outcome::Refused(why)),
        };
        // A trial comes first, so that a budget's refusal writes nothing.
        let trial = Write::try_eviction(victim.key(), victim.uid()).in_order_to(format!("evict it from {name}"));
        match self.send(trial).await {
            Ok(Outcome::Evicted) => {}
            // Such as a webhook that fails for this pod's namespace, and may not for the next.
            Err(error) if error.status().is_some() && !error.is_throttled() => return Ok(denied(&error)),
            outcome => return outcome,
        }

        // All that took time, in which the overload may have ended or its sample gone stale.
        let is_still_due = |(_, it): &(_, Overloaded)| it.victims().next().is_some_and(|next| next.entry == *victim);
        let Some((node, overloaded)) = self.decide(name, round).filter(is_still_due) else {
            return Ok(Outcome::Abandoned);
        };
        let Some(eviction) = plan(&self.context.state.read(), &node, &overloaded, &pod, now()) else {
            return Ok(Outcome::Abandoned);
        };
        let mut record = record_of(&node);
        record.refusals = round.refusals.clone();
        record.evictions.retain(|earlier| earlier.pod != eviction.pod);
        record.evictions.push(eviction.clone());
        let outcome = match self.store(&node, &record).await? {
            true => self.carry_out(&eviction, victim).await,
            false => Ok(Outcome::Abandoned),
        };
        match outcome {
            Ok(Outcome::Evicted) => self.announcer.evicted(&overloaded, &eviction, victim, &workload).await,
            // With no answer the pod may be evicted all the same, so the record stays.
            Err(ref error) if !error.is_refusal() => {}
            _ => self.retract(&eviction).await?,
        }
        outcome
    }

    async fn carry_out(&self, eviction: &Eviction, victim: &PodEntry) -> Result<Outcome, ApiError> {
        let has_room = |cluster: &Cluster| {
            let destination = eviction.to.as_ref().and_then(|name| cluster.nodes.get(name));
            destination.is_none_or(|node| {
                let requested = cluster.demand(&node.name, PodView::default(), now()).granted + eviction.requests;
                !requested.exceeds(node.state.allocatable())
            })
        };
        self.until(RAISE, has_room).await;
        self.send(Write::evict(victim.key(), victim.uid())).await
    }

    async fn retract(&self, eviction: &Eviction) -> Result<(), ApiError> {
        let Some(node) = self.context.reader.node(&eviction.from).await?.map(NodeEntry::new) else { return Ok(()) };
        let mut record = record_of(&node);
        record.evictions.retain(|it| it.pod != eviction.pod);
        self.store(&node, &record).await.map(drop)
    }

    async fn send(&self, eviction: Write) -> Result<Outcome, ApiError> {
        match self.context.writer.turn().await.send::<IgnoredAny>(eviction).await {
            Ok(Some(_)) => Ok(Outcome::Evicted),
            Ok(None) => Ok(Outcome::Abandoned),
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(Outcome::Abandoned),
            Err(error) if is_by_a_budget(&error) => Ok(Outcome::Refused(Exemption::DisruptionBudget)),
            Err(error) if error.is_refusal() && !error.is_throttled() => Ok(denied(&error)),
            Err(error) => Err(error),
        }
    }
}

/// The code does not tell: it is 429 for most, and 500 for a pod that is under two budgets.
fn is_by_a_budget(error: &ApiError) -> bool {
    error
        .status()
        .is_some_and(|it| ["disruption budget", "DisruptionBudget"].iter().any(|name| it.message.contains(name)))
}

fn denied(error: &ApiError) -> Outcome {
    tracing::warn!("{error}");
    Outcome::Refused(Exemption::Denied)
}

fn record_of(node: &NodeEntry) -> Record {
    node.relief.as_ref().map(|record| record.as_of(now())).unwrap_or_default()
}

/// The record of the overload's first victim, whose object is `pod`.
fn plan(cluster: &Cluster, node: &NodeEntry, overloaded: &Overloaded, pod: &Pod, now: Timestamp) -> Option<Eviction> {
    let victim = overloaded.victims().next()?;
    let report = cluster.overload_report(&node.name)?;
    let controller = victim.entry.controller()?;
    let is_sibling = |other: &&PodEntry| other.controller().is_some_and(|its| its.uid == controller.uid);
    // The replacement of an earlier victim may be from this very second, as this one's will be.
    let siblings = cluster.pods.all().filter(is_sibling).filter(|other| cluster.moves.of(other).is_none());
    let requests = victim.entry.requests();
    let mover = Mover { requests: requests.approximate(), used: victim.used };
    Some(Eviction {
        at: now,
        pace: report.pace,
        sampled_at: report.sampled_at,
        resource: overloaded.resource,
        pod: victim.entry.identity().into(),
        workload: controller.workload.clone(),
        controller: controller.uid.clone(),
        newest_sibling: siblings.chain([&victim.entry]).map(PodEntry::created_at).max()?,
        requests,
        used: victim.used,
        pool: node.state.pool.clone(),
        from: node.name.clone(),
        to: cluster.destination(pod, mover, overloaded.resource, std::slice::from_ref(&node.name), now),
    })
}
