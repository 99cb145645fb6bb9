//! Keeps the guard registered, and keeps finding out whether it answers.

use std::time::Duration;

use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{ApiError, Backoff, ThrottledWarning};
use tokio::time::{Instant, sleep, timeout};

use super::objects::{self, Scope};
use super::probe::{self, Silence};
use super::{GuardStatus, Guarding};
use crate::admission::Endpoint;
use crate::context::Context;
use crate::registration::Registration;

/// How long the guard may fail its tests before it counts as silent. A registration takes a moment to come into force,
/// and a Service to drop a replica that is gone.
const PATIENCE: Duration = Duration::from_secs(5);
/// Between tests while the guard is silent or a node is held up.
const SHORT_PERIOD: Duration = Duration::from_secs(3);
const LONG_PERIOD: Duration = Duration::from_secs(60);
const TAINTS_PERIOD: Duration = Duration::from_secs(1);
/// How long after its last such answer a standby still counts as cut off.
const CUT_OFF_MEMORY: Duration = Duration::from_secs(30);
/// How long an API server may go on using the registration that sends only probes.
const WIDENING: Duration = Duration::from_secs(1);

/// Runs for one term. With no `endpoint`, as in a dry run, the guard is only assumed to answer.
pub(crate) async fn keep_registered(
    context: &Context,
    endpoint: Option<&Endpoint>,
    status: &GuardStatus,
    overcommit_is_on: bool,
) {
    let Some(endpoint) = endpoint else { return status.set(Guarding::Assumed) };
    // Pinned pods need the guard without overcommit too.
    let mut registration = endpoint.registration(context, true);
    let webhooks = async {
        if endpoint.options.guard {
            return keep_webhooks(context, endpoint, status, registration).await;
        }
        status.set(Guarding::Off);
        if let Err(error) = registration.remove(objects::WEBHOOKS).await {
            tracing::warn!("{error}");
        }
    };
    tokio::join!(
        webhooks,
        keep_deletion_policy(endpoint.registration(context, overcommit_is_on)),
        keep_permissions(context, endpoint)
    );
}

/// Follows the guard that a running controller has registered, if there is one.
pub(crate) async fn keep_tested(context: &Context, status: &GuardStatus) {
    let mut tester = Tester::default();
    loop {
        // To call a live guard silent would have this and the leader fight over the taint.
        let is_registered = !matches!(objects::WEBHOOKS.exists(&context.reader).await, Ok(false));
        let may_answer = is_registered && !matches!(status.guarding(), Guarding::Silent(_));
        let result = tester.test(context, if may_answer { PATIENCE } else { Duration::ZERO }).await;
        status.set(result.map_or_else(|silence| Guarding::Silent(silence.to_string()), |()| Guarding::Answers));
        until_a_test_is_due(context, status).await;
    }
}

async fn keep_webhooks(
    context: &Context,
    endpoint: &Endpoint,
    status: &GuardStatus,
    mut registration: Registration<'_>,
) {
    let mut ca_bundles = endpoint.certificates.ca_bundle.subscribe();
    let _ = timeout(PATIENCE, ca_bundles.wait_for(Option::is_some)).await;
    let mut tester = Tester::default();
    let mut scope = Scope::Everything;
    let mut warning = ThrottledWarning::default();
    loop {
        if !registration.is_wanted().await {
            status.set(Guarding::Untested);
            registration.until_wanted().await;
        }
        let ca_bundle = ca_bundles.borrow_and_update().clone();
        let round = async {
            let ca_bundle = ca_bundle.ok_or(Silence::NoCertificate)?;
            registration.apply([objects::webhooks(endpoint, &ca_bundle, scope)]).await?;
            let was_silent = matches!(status.guarding(), Guarding::Silent(_));
            tester.test(context, if was_silent { Duration::ZERO } else { PATIENCE }).await?;
            if scope == Scope::OnlyProbes {
                registration.apply([objects::webhooks(endpoint, &ca_bundle, Scope::Everything)]).await?;
                sleep(WIDENING).await;
            }
            Ok(())
        };
        match round.await {
            Ok(()) => {
                scope = Scope::Everything;
                warning.resolve("the guard answers again");
                status.set(Guarding::Answers);
            }
            Err(silence) => {
                if matches!(silence, Silence::Unreachable) {
                    scope = Scope::OnlyProbes;
                }
                warning.warn(format_args!("the guard does not answer, so held-up nodes are tainted: {silence}"));
                status.set(Guarding::Silent(silence.to_string()));
            }
        }
        tokio::select! {
            biased;
            () = registration.until_edited() => {}
            _ = ca_bundles.changed() => {}
            () = until_a_test_is_due(context, status) => {}
        }
    }
}

/// Sends probes, each of which reaches only one of the replicas.
#[derive(Default)]
struct Tester {
    cut_off: Option<CutOff>,
}

/// A run of answers from a standby that cannot reach the leader.
struct CutOff {
    first: Instant,
    last: Instant,
    why: String,
}

impl Tester {
    async fn test(&mut self, context: &Context, patience: Duration) -> Result<(), Silence> {
        let give_up = Instant::now() + patience;
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        loop {
            let result = self.judge(probe::ask(&context.writer).await, Instant::now());
            if result.is_ok() || Instant::now() >= give_up {
                return result;
            }
            sleep(backoff.next_delay()).await;
        }
    }

    /// While a standby stays cut off, an answer from the leader itself proves nothing.
    fn judge(&mut self, reply: Result<(), Silence>, now: Instant) -> Result<(), Silence> {
        self.cut_off.take_if(|run| now - run.last > CUT_OFF_MEMORY);
        if let Err(Silence::CutOff(why)) = &reply {
            let first = self.cut_off.as_ref().map_or(now, |run| run.first);
            self.cut_off = Some(CutOff { first, last: now, why: why.clone() });
        }
        let lasting = self.cut_off.as_ref().filter(|run| run.last - run.first > PATIENCE);
        reply.and(lasting.map_or(Ok(()), |run| Err(Silence::CutOff(run.why.clone()))))
    }
}

async fn until_a_test_is_due(context: &Context, status: &GuardStatus) {
    let is_urgent = || {
        status.guarding() != Guarding::Answers
            || context.state.read().nodes.values().any(|node| node.state.is_held_up())
    };
    let at_the_latest = Instant::now() + LONG_PERIOD;
    while timeout(SHORT_PERIOD, status.test_request.notified()).await.is_err() {
        if is_urgent() || Instant::now() >= at_the_latest {
            return;
        }
    }
}

async fn keep_deletion_policy(mut registration: Registration<'_>) {
    let mut backoff = Backoff::new(Duration::from_secs(1), LONG_PERIOD);
    let mut warning = ThrottledWarning::default();
    loop {
        registration.until_wanted().await;
        if let Err(error) = registration.apply(objects::deletion_policy()).await {
            warning.warn(format_args!("nothing keeps an over-full Node from being deleted: {error}"));
            sleep(backoff.next_delay()).await;
        } else {
            backoff.reset();
            registration.until_edited().await;
        }
    }
}

/// Has their deletion refused for as long as any node has the taint that stands in for the guard.
async fn keep_permissions(context: &Context, endpoint: &Endpoint) {
    let Some((role, account)) = endpoint.options.owner_role.as_ref().zip(endpoint.options.service_account.as_ref())
    else {
        return;
    };
    let account = ObjectKey::new(&endpoint.namespace, account);
    let mut registration = endpoint.registration(context, false);
    let mut warning = ThrottledWarning::default();
    // An earlier leader may have left it.
    let mut may_be_there = true;
    loop {
        let is_needed = context.state.read().nodes.values().any(|node| node.state.tainted);
        let converge = async {
            if is_needed {
                may_be_there = true;
                registration.apply(objects::permissions_policy(role, &account)).await?;
            } else if may_be_there {
                for object in objects::WHILE_TAINTED {
                    registration.remove(object).await?;
                }
                may_be_there = false;
            }
            Ok::<_, ApiError>(())
        };
        if let Err(error) = converge.await {
            warning.warn(error);
        }
        let _ = timeout(TAINTS_PERIOD, registration.until_edited()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_standby_that_stays_cut_off_outweighs_the_leaders_own_answers() {
        let start = Instant::now();
        let mut tester = Tester::default();
        for (seconds, is_cut_off, passes) in
            [(0, true, false), (1, false, true), (6, true, false), (7, false, false), (37, false, true)]
        {
            let reply = if is_cut_off { Err(Silence::CutOff(String::new())) } else { Ok(()) };
            assert_eq!(tester.judge(reply, start + Duration::from_secs(seconds)).is_ok(), passes, "at {seconds} s");
        }
    }
}
