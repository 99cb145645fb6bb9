//! Keeps the admission step registered, proves that it answers, and only then removes the other one.

use std::time::Duration;

use futures::StreamExt;
use plimsoll_api::overcommit::{katalyst, keys};
use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{ApiError, Backoff, ThrottledWarning};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::mode::{Mode, Support};
use super::objects::{self, WEBHOOK};
use super::{AdmissionStatus, Endpoint, Enforcement, KATALYST_WARNING, probe};
use crate::context::Context;
use crate::registration::{AdmissionObject, Manifest, Registration, without_an_owner};

/// How long every API server of a cluster may take to act on a registration.
const PROPAGATION: Duration = Duration::from_secs(5);
const BETWEEN_TESTS: Duration = Duration::from_secs(1);
/// The backstop refuses a status that has missed the webhook, so only a test shows that the webhook cannot be reached.
const BETWEEN_WEBHOOK_TESTS: Duration = Duration::from_secs(30);
/// After this long, nodes that cannot report are worse than nodes that step down.
const WEBHOOK_LOST_AFTER: Duration = Duration::from_secs(60);

/// Runs for one term. With no `endpoint`, as in a dry run, the admission step is only assumed to work.
pub(crate) async fn keep_registered(
    context: &Context,
    endpoint: Option<&Endpoint>,
    status: &AdmissionStatus,
    overcommit_is_on: bool,
) {
    let Some(endpoint) = endpoint else { return status.set_enforcement(Enforcement::Assumed) };
    let register = async {
        let mut supports = endpoint.support.subscribe();
        loop {
            let support = *supports.borrow_and_update();
            let registrar = support.map(|support| Registrar::new(context, endpoint, status, support, overcommit_is_on));
            // When the API server comes to serve other kinds, a new registrar starts afresh.
            tokio::select! {
                _ = supports.changed() => {}
                Some(()) = async { registrar?.run().await; Some(()) } => {}
            }
        }
    };
    tokio::join!(register, look_out_for_katalyst(context, status));
}

/// Keeps one mode of the admission step registered.
struct Registrar<'a> {
    context: &'a Context,
    endpoint: &'a Endpoint,
    status: &'a AdmissionStatus,
    support: Support,
    registration: Registration<'a>,
    ca_bundles: watch::Receiver<Option<String>>,
    test_requests: watch::Receiver<Option<String>>,
    /// When this registrar found the webhook registered beside the policy.
    found_webhook_at: Option<Instant>,
    /// The objects that were kept when the others were last removed.
    tidied_up_to: Vec<AdmissionObject>,
    silent_since: Option<Instant>,
    /// Whether the policy was last registered so that it would. An over-full node needs it even then.
    outlasts_the_installation: bool,
}

impl<'a> Registrar<'a> {
    fn new(
        context: &'a Context,
        endpoint: &'a Endpoint,
        status: &'a AdmissionStatus,
        support: Support,
        overcommit_is_on: bool,
    ) -> Self {
        Self {
            context,
            endpoint,
            status,
            support,
            registration: endpoint.registration(context, overcommit_is_on),
            ca_bundles: endpoint.certificates.ca_bundle.subscribe(),
            test_requests: status.test_request.subscribe(),
            found_webhook_at: None,
            tidied_up_to: Vec::new(),
            silent_since: None,
            outlasts_the_installation: false,
        }
    }

    async fn run(mut self) {
        // In doubt the webhook stays, which costs little.
        if self.support.mode == Mode::Policy && !matches!(WEBHOOK.exists(&self.context.reader).await, Ok(false)) {
            self.found_webhook_at = Some(Instant::now());
        }
        if self.wants_webhook() && self.endpoint.has_a_port(self.support) {
            let _ = timeout(PROPAGATION, self.ca_bundles.wait_for(Option::is_some)).await;
        }
        let mut backoff = Backoff::default();
        let mut warning = ThrottledWarning::default();
        loop {
            if !self.registration.is_wanted().await {
                self.status.set_enforcement(Enforcement::Untested);
                self.registration.until_wanted().await;
            }
            if let Err(why) = self.converge().await {
                warning.warn(format_args!("overcommit is not enforced, so no node grows: {why}"));
                self.status.set_enforcement(Enforcement::Broken { why, is_lost: self.has_lost_the_webhook() });
                let _ = timeout(backoff.next_delay(), self.registration.until_edited()).await;
                continue;
            }
            warning.resolve("the admission step is registered");
            backoff.reset();
            if self.status.enforcement().works() {
                self.test_requests.mark_unchanged();
            }
            self.until_disturbed().await;
        }
    }

    /// While a control plane is upgraded, only some of its API servers run the policy. No probe can show that they all
    /// do, so the webhook stays until no status has needed it for a long time.
    fn wants_webhook(&self) -> bool {
        let last_need =
            self.found_webhook_at.max(self.endpoint.webhook.corrected_at()).max(*self.status.undone_at.borrow());
        self.support.mode == Mode::Webhook
            || last_need.is_some_and(|at| at.elapsed() < self.endpoint.options.keep_webhook_for)
    }

    fn has_lost_the_webhook(&self) -> bool {
        let has_lasted = self.silent_since.is_some_and(|since| since.elapsed() > WEBHOOK_LOST_AFTER);
        has_lasted && self.support.mode == Mode::Webhook && self.endpoint.options.backstop
    }

    async fn until_disturbed(&mut self) {
        let next_test = Instant::now() + BETWEEN_TESTS;
        let period = BETWEEN_WEBHOOK_TESTS.min(self.endpoint.options.keep_webhook_for);
        let has_webhook = self.registration.has(WEBHOOK);
        let has_an_owned_policy = self.support.mode == Mode::Policy && self.endpoint.options.owner_role.is_some();
        let owner_is_wrong = async {
            sleep(BETWEEN_TESTS).await;
            while has_an_overfull_node(self.context) == self.outlasts_the_installation {
                sleep(BETWEEN_TESTS).await;
            }
        };
        tokio::select! {
            () = owner_is_wrong, if has_an_owned_policy => {}
            _ = self.ca_bundles.changed() => {}
            () = self.registration.until_edited() => {}
            () = sleep(period), if has_webhook => {}
            // Nodes wait for the first test. Later ones are asked for at every status that was missed.
            _ = self.test_requests.changed() => {
                if self.status.enforcement().works() {
                    sleep_until(next_test).await;
                }
            }
        }
    }

    async fn converge(&mut self) -> Result<(), String> {
        // Turning the backstop off is most wanted when the rest of this fails.
        if !self.endpoint.options.backstop && self.tidied_up_to.is_empty() {
            for object in objects::BACKSTOP_OBJECTS {
                self.registration.remove(object).await.map_err(|error| error.to_string())?;
            }
        }
        let manifests = self.manifests()?;
        let wanted = Vec::from_iter(manifests.iter().map(|&(object, _)| object));
        self.registration.apply(manifests).await.map_err(|error| error.to_string())?;
        let has_answered = self.test().await?;
        if !self.status.enforcement().works() {
            if has_answered {
                tracing::info!("the {} answers", self.support.mode);
                self.status.set_enforcement(Enforcement::Working(self.support.mode));
            } else {
                self.status.set_enforcement(Enforcement::Untested);
            }
        }
        if self.tidied_up_to != wanted {
            match self.remove_all_but(&wanted).await {
                Ok(()) => self.tidied_up_to = wanted,
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(())
    }

    /// The objects for the mode in use, or why there can be none.
    fn manifests(&mut self) -> Result<Vec<Manifest>, &'static str> {
        let ca_bundle = self.ca_bundles.borrow_and_update().clone();
        let webhook = ca_bundle
            .filter(|_| self.wants_webhook())
            .map(|ca_bundle| objects::for_the_webhook(self.endpoint, &ca_bundle));
        match (self.support.mode, self.support.policy_version) {
            (Mode::Webhook, _) => webhook.ok_or("the webhook has no certificate; the controller's log says why"),
            (Mode::Policy, Some(version)) => {
                self.outlasts_the_installation =
                    self.endpoint.options.owner_role.is_some() && has_an_overfull_node(self.context);
                let account = self.endpoint.options.service_account.as_ref();
                let policy =
                    objects::for_the_policy(version, account.map(|it| ObjectKey::new(&self.endpoint.namespace, it)));
                let policy = if self.outlasts_the_installation { policy.map(without_an_owner) } else { policy };
                Ok(webhook.into_iter().flatten().chain(policy).collect())
            }
            (Mode::Policy, None) => {
                Err("the API server serves no MutatingAdmissionPolicy; turn that feature on, or use --enforce auto")
            }
        }
    }

    /// Sends a dry run through the admission step. Returns `false` if no node depends on that yet.
    async fn test(&mut self) -> Result<bool, String> {
        let give_up = Instant::now() + PROPAGATION;
        let mut backoff = Backoff::default();
        loop {
            let Some(node) = self.node_to_probe() else { return Ok(false) };
            let problem = match probe::answers(&self.context.writer, &node, self.support.mode).await {
                Ok(true) => {
                    self.silent_since = None;
                    return Ok(true);
                }
                Ok(false) => {
                    self.silent_since.get_or_insert_with(Instant::now);
                    silence_of(self.support.mode).into()
                }
                Err(error) => error.to_string(),
            };
            if Instant::now() >= give_up {
                return Err(problem);
            }
            sleep(backoff.next_delay().min(BETWEEN_TESTS)).await;
        }
    }

    /// The node that has asked for a test, or else any that is overcommitted.
    fn node_to_probe(&self) -> Option<String> {
        let cluster = self.context.state.read();
        let asking = self.test_requests.borrow().as_ref().and_then(|name| cluster.nodes.get(name));
        let node = asking.or_else(|| cluster.nodes.values().find(|node| node.state.annotations.is_some()))?;
        Some(node.name.clone())
    }

    /// Where nodes depend on the admission step, the new objects get time to take effect first.
    async fn remove_all_but(&mut self, wanted: &[AdmissionObject]) -> Result<(), ApiError> {
        let mut delay = if self.node_to_probe().is_some() { PROPAGATION } else { Duration::ZERO };
        for object in objects::all(self.support).filter(|object| !wanted.contains(object)) {
            if object.exists(&self.context.reader).await? {
                sleep(std::mem::take(&mut delay)).await;
            }
            self.registration.remove(object).await?;
        }
        Ok(())
    }
}

fn has_an_overfull_node(context: &Context) -> bool {
    context.state.read().nodes.values().any(|node| node.annotations.contains_key(keys::OVERFULL))
}

/// Why an admission step that is registered may not answer.
fn silence_of(mode: Mode) -> &'static str {
    match mode {
        Mode::Policy => {
            "the API server does not run the admission policy; turn on its feature gate MutatingAdmissionPolicy, or \
             use --enforce webhook"
        }
        Mode::Webhook => {
            "the API server cannot reach the webhook; check --webhook-service or --webhook-url, and any firewall in \
             between"
        }
    }
}

async fn look_out_for_katalyst(context: &Context, status: &AdmissionStatus) {
    let mut versions = AdmissionObject { name: katalyst::WEBHOOK_CONFIGURATION, ..WEBHOOK }.versions(context);
    while let Some(version) = versions.next().await {
        if status.set_katalyst_is_registered(version.is_some()) && version.is_some() {
            tracing::warn!("{KATALYST_WARNING}");
        }
    }
}
