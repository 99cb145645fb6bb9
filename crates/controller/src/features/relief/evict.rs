//! One round of evictions from one node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use plimsoll_core::relief::{Eviction, Exemption, Hindrance, Record};
use plimsoll_core::{PodTag, Timestamp};
use plimsoll_kube::{ApiError, lock, now};
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::destination::Needs;
use super::{Reliever, owner};
use crate::access::{Turn, Write};
use crate::state::{Cluster, ListedPods, NodeEntry, Overloaded, PodEntry, PodView, Round};

/// After a round in which pods could not be evicted, they are left alone for this long, and longer if they are many.
const RETRY: Duration = Duration::from_secs(5);
const RETRY_PER_POD: Duration = Duration::from_millis(500);
/// How long a victim waits for its destination to be raised. A replacement that finds no room may preempt.
const RAISE: Duration = Duration::from_secs(1);
/// How long a Job's status may take to count an eviction.
const CONTROLLER_LAG: Duration = Duration::from_secs(10);

/// What came of a request, or of a step on the way to it.
enum Outcome<T = ()> {
    Done(T),
    Refused(Exemption),
    /// Something has changed, or this is a dry run. The round ends.
    Abandoned,
}

/// A pod that nothing is known to keep from being evicted.
struct Cleared {
    needs: Needs,
    workload: ObjectReference,
}

impl Reliever<'_> {
    pub(super) async fn relieve(&self, name: &str) -> Result<(), ApiError> {
        if !self.may_evict || !self.is_worth_a_round(name) {
            return Ok(());
        }
        let listed = ListedPods::read(&self.context.reader, name).await?;
        let mut round = Round { listed, refusals: self.standing_refusals(name), has_evicted: false };
        let known_refusals = round.refusals.len();
        let mut cleared = BTreeMap::new();
        while let Some((_, overloaded)) = self.decide(name, &round) {
            // None goes until all are cleared, or a small one might go for nothing.
            let victims = Vec::from_iter(overloaded.victims().map(|victim| &victim.entry));
            let victim = *victims.iter().find(|victim| !cleared.contains_key(&victim.tag())).unwrap_or(&victims[0]);
            let outcome = match cleared.remove(&victim.tag()) {
                None => self.clear(name, victim).await?.map(|it| drop(cleared.insert(victim.tag(), it))),
                Some(it) => self.evict(name, &it, &round).await?.map(|()| {
                    round.has_evicted = true;
                    // What its budget and its Job allow has changed.
                    cleared.retain(|_, other: &mut Cleared| other.workload != it.workload);
                }),
            };
            match outcome {
                Outcome::Done(()) => {}
                Outcome::Refused(why) => drop(round.refusals.insert(victim.tag(), why)),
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

    /// It ends with a trial of the eviction, so that a budget's refusal writes nothing.
    async fn clear(&self, name: &str, victim: &PodEntry) -> Result<Outcome<Cleared>, ApiError> {
        let reader = &self.context.reader;
        let Some(pod) = reader.pod(&victim.key()).await? else { return Ok(Outcome::Abandoned) };
        let needs = self.needs_of(pod).await?;
        if needs.pod != *victim {
            return Ok(Outcome::Abandoned);
        }
        if needs.constraints.name_one_node() {
            return Ok(Outcome::Refused(Exemption::NamesItsNode));
        }
        let is_a_sibling = |it: &Eviction| victim.controller().is_some_and(|its| its.uid == it.controller);
        let is_unseen = |it: &Eviction| is_a_sibling(it) && now() < it.at + CONTROLLER_LAG;
        let unseen = self.context.state.read().moves.iter().filter(|it| is_unseen(&it.eviction)).count();
        let workload = match owner::inspect(reader, victim, unseen).await? {
            Ok(workload) => workload,
            Err(why) => return Ok(Outcome::Refused(why)),
        };
        let trial = Write::try_eviction(victim.key(), victim.uid()).in_order_to(format!("evict it from {name}"));
        match send(self.context.writer.turn().await, trial).await {
            // Such as a webhook that fails for this pod's namespace, and may not for the next.
            Err(error) if error.status().is_some() && !error.is_throttled() => Ok(denied(&error)),
            outcome => Ok(outcome?.map(|()| Cleared { needs, workload })),
        }
    }

    async fn evict(
        &self,
        name: &str,
        Cleared { needs, workload }: &Cleared,
        round: &Round,
    ) -> Result<Outcome, ApiError> {
        let is_next = |(_, it): &(_, Overloaded)| it.victims().next().is_some_and(|next| next.entry == needs.pod);
        let Some((node, overloaded)) = self.decide(name, round).filter(is_next) else { return Ok(Outcome::Abandoned) };
        let Some(mut eviction) = plan(&self.context.state.read(), &node, &overloaded, now()) else {
            return Ok(Outcome::Abandoned);
        };
        eviction.to = self.destination(needs, eviction.mover(), eviction.resource, &[name.into()]).await;
        let mut record = record_of(&node);
        record.refusals = round.refusals.clone();
        record.evictions.retain(|earlier| earlier.pod != eviction.pod);
        record.evictions.push(eviction.clone());
        let outcome = match self.store(&node, &record).await? {
            true => self.carry_out(&eviction, &needs.pod).await,
            false => Ok(Outcome::Abandoned),
        };
        match outcome {
            Ok(Outcome::Done(())) => self.announcer.evicted(&overloaded, &eviction, &needs.pod, workload).await,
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
        let turn = self.context.writer.turn().await;
        if !self.is_still_called_for(eviction) {
            return Ok(Outcome::Abandoned);
        }
        send(turn, Write::evict(victim.key(), victim.uid())).await
    }

    /// The waits since the decision may have outlasted the overload, its sample or the config.
    fn is_still_called_for(&self, Eviction { from, resource, .. }: &Eviction) -> bool {
        let cluster = self.context.state.read();
        let config = cluster.nodes.get(from).and_then(|node| cluster.config_of(node));
        let report = cluster.overload_report(from).filter(|report| report.is_fresh(now()));
        config.is_some_and(|it| it.setting.relief.covers(*resource))
            && report.is_some_and(|it| it.overloads[*resource].is_some())
    }

    async fn retract(&self, eviction: &Eviction) -> Result<(), ApiError> {
        let Some(node) = self.context.reader.node(&eviction.from).await?.map(NodeEntry::new) else { return Ok(()) };
        let mut record = record_of(&node);
        record.evictions.retain(|it| it.pod != eviction.pod);
        self.store(&node, &record).await.map(drop)
    }
}

impl<T> Outcome<T> {
    fn map<U>(self, change: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Done(value) => Outcome::Done(change(value)),
            Self::Refused(why) => Outcome::Refused(why),
            Self::Abandoned => Outcome::Abandoned,
        }
    }
}

async fn send(turn: Turn<'_>, eviction: Write) -> Result<Outcome, ApiError> {
    match turn.send::<IgnoredAny>(eviction).await {
        Ok(Some(_)) => Ok(Outcome::Done(())),
        Ok(None) => Ok(Outcome::Abandoned),
        Err(error) if error.is_not_found() || error.is_conflict() => Ok(Outcome::Abandoned),
        Err(error) if is_by_a_budget(&error) => Ok(Outcome::Refused(Exemption::DisruptionBudget)),
        Err(error) if error.is_refusal() && !error.is_throttled() => Ok(denied(&error)),
        Err(error) => Err(error),
    }
}

/// The code does not tell: it is 429 for most, and 500 for a pod that is under two budgets.
fn is_by_a_budget(error: &ApiError) -> bool {
    error
        .status()
        .is_some_and(|it| ["disruption budget", "DisruptionBudget"].iter().any(|name| it.message.contains(name)))
}

fn denied<T>(error: &ApiError) -> Outcome<T> {
    tracing::warn!("{error}");
    Outcome::Refused(Exemption::Denied)
}

fn record_of(node: &NodeEntry) -> Record {
    node.relief.as_ref().map(|record| record.as_of(now())).unwrap_or_default()
}

/// The record of the overload's first victim, with no destination yet.
fn plan(cluster: &Cluster, node: &NodeEntry, overloaded: &Overloaded, now: Timestamp) -> Option<Eviction> {
    let victim = overloaded.victims().next()?;
    let report = cluster.overload_report(&node.name)?;
    let controller = victim.entry.controller()?;
    let is_sibling = |other: &&PodEntry| other.controller().is_some_and(|its| its.uid == controller.uid);
    // The replacement of an earlier victim may be from this very second, as this one's will be.
    let siblings = cluster.pods.all().filter(is_sibling).filter(|other| cluster.moves.of(other).is_none());
    Some(Eviction {
        at: now,
        pace: report.pace,
        sampled_at: report.sampled_at,
        resource: overloaded.resource,
        pod: victim.entry.identity().into(),
        workload: controller.workload.clone(),
        controller: controller.uid.clone(),
        newest_sibling: siblings.chain([&victim.entry]).map(PodEntry::created_at).max()?,
        requests: victim.entry.requests(),
        used: victim.used,
        pool: cluster.pool_of(&node.name).into(),
        from: node.name.clone(),
        to: None,
    })
}
