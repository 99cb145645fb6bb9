//! Leader election on a Lease.
//!
//! Clocks of different machines are never compared. A rival waits until the Lease has stood unchanged for its whole
//! duration on the rival's own clock, and the leader stops a third of that earlier on its own.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{ApiCall, ApiError, ThrottledWarning};

/// One term as the leader.
#[derive(Clone, Debug)]
pub struct Leadership {
    deadline: watch::Receiver<Instant>,
}

impl Leadership {
    /// A term that lasts until the deadline, and as long as its sender does.
    pub fn until(deadline: watch::Receiver<Instant>) -> Self {
        Self { deadline }
    }

    pub fn is_held(&self) -> bool {
        self.deadline.has_changed().is_ok() && Instant::now() < *self.deadline.borrow()
    }
}

/// What a replica knows of the leader.
#[derive(Clone, Debug, Default)]
pub struct Leader {
    /// This replica's own last term.
    term: Option<Leadership>,
    /// Where the last other holder of the Lease can be reached, if it has said so.
    pub address: Option<SocketAddr>,
    /// When anyone was last seen to renew the Lease.
    renewed: Option<Instant>,
}

impl Leader {
    pub fn is_this_replica(&self) -> bool {
        self.term.as_ref().is_some_and(Leadership::is_held)
    }

    pub fn was_seen_within(&self, period: Duration) -> bool {
        self.is_this_replica() || self.renewed.is_some_and(|at| at.elapsed() < period)
    }
}

/// This replica's part in the election.
pub struct Election {
    api: Api<Lease>,
    name: String,
    candidate: Candidate,
    /// The Lease as this replica last wrote it.
    held: Option<Lease>,
    leader: watch::Sender<Leader>,
    warning: ThrottledWarning,
}

struct Candidate {
    identity: String,
    duration: Duration,
    /// The Lease's spec, and since when it has been so.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    fn may_take(&mut self, lease: &LeaseSpec, now: Instant) -> bool {
        self.seen.take_if(|(seen, _)| seen != lease);
        let (_, since) = self.seen.get_or_insert_with(|| (lease.clone(), now));
        let promised = lease.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        now >= *since + promised.map_or(self.duration, Duration::from_secs) || !self.sees_a_rival()
    }

    fn sees_a_rival(&self) -> bool {
        let holder = self.seen.as_ref().and_then(|(lease, _)| lease.holder_identity.as_ref());
        holder.is_some_and(|holder| !holder.is_empty() && *holder != self.identity)
    }

    fn rivals_address(&self) -> Option<SocketAddr> {
        let (lease, _) = self.seen.as_ref().filter(|_| self.sees_a_rival())?;
        lease.holder_identity.as_ref()?.rsplit_once('@')?.1.parse().ok()
    }

    /// Counted from before the write was sent, since a rival may have seen it at any moment after that.
    fn deadline(&self, sent: Instant) -> Instant {
        sent + self.duration * 2 / 3
    }

    fn claim(&self, earlier: &LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let renewal = earlier.holder_identity.as_ref() == Some(&self.identity);
        LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.duration.as_secs_f64().ceil() as i32),
            acquire_time: if renewal { earlier.acquire_time.clone() } else { now.clone() },
            renew_time: now,
            lease_transitions: Some(earlier.lease_transitions.map_or(0, |n| n.saturating_add((!renewal).into()))),
            ..LeaseSpec::default()
        }
    }
}

impl Election {
    /// The other replicas can reach this one at `address`. It is a part of the identity, so it cannot outlast the term.
    pub fn new(client: Client, namespace: &str, name: &str, duration: Duration, address: Option<SocketAddr>) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| name.into());
        let address = address.map(|address| format!("@{address}")).unwrap_or_default();
        let identity = format!("{host}_{:016x}{address}", fastrand::u64(..));
        Self {
            api: Api::namespaced(client, namespace),
            name: name.into(),
            candidate: Candidate { identity, duration, seen: None },
            held: None,
            leader: watch::Sender::default(),
            warning: ThrottledWarning::default(),
        }
    }

    /// It is kept current while [`Self::lead`] or [`Self::observe`] runs.
    pub fn leader(&self) -> watch::Receiver<Leader> {
        self.leader.subscribe()
    }

    /// Waits for leadership, then runs `work` until the leadership or the work ends.
    ///
    /// The deadline is checked before each poll of `work`, so a process that was frozen past it does nothing more.
    /// That holds only for what `work` does itself: it must spawn no task.
    pub async fn lead(&mut self, work: impl AsyncFnOnce(Leadership)) {
        let retry = self.candidate.duration / 8;
        let first_deadline = loop {
            match self.claim().await {
                Some(deadline) => break deadline,
                None => sleep(retry).await,
            }
        };
        tracing::info!(identity = %self.candidate.identity, "leading as {}", self.candidate.identity);
        let (extend, deadline) = watch::channel(first_deadline);
        let leadership = Leadership::until(deadline.clone());
        self.leader.send_modify(|leader| *leader = Leader { term: Some(leadership.clone()), address: None, ..*leader });
        let renew = async {
            loop {
                let until = *deadline.borrow();
                let renewal = async {
                    sleep(retry).await;
                    self.claim().await
                };
                match timeout_at(until, renewal).await {
                    Ok(Some(later)) => drop(extend.send_replace(later)),
                    Ok(None) if !self.candidate.sees_a_rival() => {}
                    Ok(None) | Err(_) => break,
                }
            }
        };
        let mut work = pin!(work(leadership.clone()));
        let guarded = poll_fn(|cx| if leadership.is_held() { work.as_mut().poll(cx) } else { Poll::Ready(()) });
        tokio::select! {
            () = renew => {}
            () = guarded => {}
        }
        tracing::warn!("stepping down: the Lease could not be renewed");
    }

    /// Keeps [`Self::leader`] current for a replica that does not stand for election, for ever.
    pub async fn observe(&mut self) {
        loop {
            if let Ok(Some(lease)) = self.api.get_opt(&self.name).in_order_to("read the leader's Lease").await {
                self.look_at(&lease.spec.unwrap_or_default(), Instant::now());
            }
            sleep(self.candidate.duration / 8).await;
        }
    }

    /// Returns whether this replica may take the Lease.
    fn look_at(&mut self, lease: &LeaseSpec, now: Instant) -> bool {
        let may_take = self.candidate.may_take(lease, now);
        self.leader.send_modify(|leader| {
            leader.address = self.candidate.rivals_address();
            leader.renewed = self.candidate.seen.as_ref().map(|&(_, since)| since);
        });
        may_take
    }

    /// Frees the Lease if it is this replica's, so that another need not wait for it to expire.
    pub async fn resign(&mut self) {
        self.held = None;
        let release = async {
            let mut lease = self.api.get(&self.name).await?;
            if lease.spec.take().and_then(|spec| spec.holder_identity).as_ref() == Some(&self.candidate.identity) {
                let version = lease.metadata.resource_version;
                let patch = json!({ "metadata": { "resourceVersion": version }, "spec": { "holderIdentity": "" } });
                self.api.patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)).await?;
            }
            Ok(())
        };
        if let Ok(Err(error)) = timeout(Duration::from_secs(2), release.in_order_to("give up the Lease")).await {
            tracing::debug!("{error}");
        }
    }

    /// Until when this replica may act as the leader, if it got or kept the Lease.
    async fn claim(&mut self) -> Option<Instant> {
        match self.try_claim().await {
            Err(error) if !error.is_conflict() => self.warning.warn(error),
            result => {
                self.warning.resolve("the Lease can be reached again");
                return result.ok().flatten();
            }
        }
        None
    }

    async fn try_claim(&mut self) -> Result<Option<Instant>, ApiError> {
        let stored = match self.held.take() {
            Some(lease) => Some(lease),
            None => self.api.get_opt(&self.name).in_order_to("read the leader's Lease").await?,
        };
        let earlier = stored.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let sent = Instant::now();
        if !self.look_at(&earlier, sent) {
            return Ok(None);
        }
        let spec = Some(self.candidate.claim(&earlier));
        let params = PostParams::default();
        self.held = Some(match stored {
            // The copy carries its resourceVersion, so of two candidates only one succeeds.
            Some(lease) => {
                self.api.replace(&self.name, &params, &Lease { spec, ..lease }).in_order_to("take the Lease").await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                self.api.create(&params, &Lease { metadata, spec }).in_order_to("create the leader's Lease").await?
            }
        });
        Ok(Some(self.candidate.deadline(sent)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn candidate(identity: &str, seconds: u64) -> Candidate {
        Candidate { identity: identity.into(), duration: Duration::from_secs(seconds), seen: None }
    }

    #[test]
    fn a_rival_waits_out_the_leaders_own_duration_from_the_last_change() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let leader = candidate("a", 15);
        let mut rival = candidate("b", 3);
        let first = leader.claim(&LeaseSpec::default());
        // However wrong the leader's clock is, only the fact of a change counts.
        let renewed = LeaseSpec { renew_time: Some(MicroTime(jiff::Timestamp::UNIX_EPOCH)), ..first.clone() };
        for (lease, seconds, want) in
            [(&first, 0, false), (&renewed, 14, false), (&renewed, 28, false), (&renewed, 29, true)]
        {
            assert_eq!(rival.may_take(lease, at(seconds)), want, "at {seconds} s");
        }
        assert_eq!(leader.deadline(at(14)), at(24));
        assert_eq!(rival.claim(&renewed).lease_transitions, Some(1));
    }

    #[test]
    fn a_lease_that_was_given_up_is_free_at_once() {
        let lease =
            LeaseSpec { holder_identity: Some(String::new()), ..candidate("a", 15).claim(&LeaseSpec::default()) };
        assert!(candidate("b", 15).may_take(&lease, Instant::now()));
    }
}
