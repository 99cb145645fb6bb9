//! Keeps the admission step registered, proves that it answers, and only then removes the other one.

use std::time::Duration;

use futures::StreamExt;
use plimsoll_api::overcommit::{katalyst, keys};
use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{ApiError, Backoff, ThrottledWarning};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::mode::{Mode, Support};
use super::objects::{self, Surroundings, WEBHOOK};
use super::{AdmissionStatus, Endpoint, Enforcement, KATALYST_WARNING, probe, rivals};
use crate::context::Context;
use crate::registration::{AdmissionObject, Manifest, Registration};

/// How long every API server of a cluster may take to act on a registration.
const PROPAGATION: Duration = Duration::from_secs(5);
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);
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
            let work = async {
                let support = support?;
                let has_rivals = watch::Sender::new((support.mode == Mode::Webhook).then_some(false));
                let registrar =
                    Registrar::new(context, endpoint, status, support, has_rivals.subscribe(), overcommit_is_on);
                let follow_rivals = async {
                    if let Some(version) = support.policy_version.filter(|_| support.mode == Mode::Policy) {
                        rivals::follow(&context.reader, version, &has_rivals).await;
                    }
                };
                Some(tokio::join!(registrar.run(), follow_rivals))
            };
            // When the API server comes to serve other kinds, a new registrar starts afresh.
            tokio::select! {
                _ = supports.changed() => {}
                Some(_) = work => {}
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
    has_rivals: watch::Receiver<Option<bool>>,
    /// What the objects were last made for.
    made_for: Surroundings,
}

impl<'a> Registrar<'a> {
    fn new(
        context: &'a Context,
        endpoint: &'a Endpoint,
        status: &'a AdmissionStatus,
        support: Support,
        has_rivals: watch::Receiver<Option<bool>>,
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
            has_rivals,
            made_for: Surroundings::default(),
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
        if self.support.policy_version.is_some() {
            let _ = timeout(PROPAGATION, self.has_rivals.wait_for(Option::is_some)).await;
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

    /// Returns a way to look at them, which does not borrow the registrar.
    fn surroundings(&self) -> impl Fn() -> Surroundings + use<'a> {
        let state = &self.context.state;
        let has_an_owned_policy = self.support.mode == Mode::Policy && self.endpoint.options.owner_role.is_some();
        let has_rivals = self.has_rivals.clone();
        move || {
            let cluster = state.read();
            let managed = || cluster.nodes.values().filter(|node| node.state.annotations.is_some());
            Surroundings {
                are_labelled: managed().all(|node| node.has_the_managed_label),
                has_rivals: has_rivals.borrow().unwrap_or(true),
                must_outlast: has_an_owned_policy
                    && managed().any(|node| node.annotations.contains_key(keys::OVERFULL)),
            }
        }
    }

    async fn until_disturbed(&mut self) {
        let next_test = Instant::now() + BETWEEN_TESTS;
        let period = BETWEEN_WEBHOOK_TESTS.min(self.endpoint.options.keep_webhook_for);
        let has_webhook = self.registration.has(WEBHOOK);
        let look = self.surroundings();
        let made_for = self.made_for;
        let until_outdated = async {
            sleep(BETWEEN_LOOKS).await;
            while look() == made_for {
                sleep(BETWEEN_LOOKS).await;
            }
        };
        tokio::select! {
            () = until_outdated => {}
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
        self.made_for = self.surroundings()();
        let ca_bundle = self.ca_bundles.borrow_and_update().clone();
        let webhook = ca_bundle
            .filter(|_| self.wants_webhook())
            .map(|ca_bundle| objects::for_the_webhook(self.endpoint, &ca_bundle, self.made_for));
        match (self.support.mode, self.support.policy_version) {
            (Mode::Webhook, _) => webhook.ok_or("the webhook has no certificate; the controller's log says why"),
            (Mode::Policy, Some(version)) => {
                let account = self.endpoint.options.service_account.as_ref();
                let account = account.map(|name| ObjectKey::new(&self.endpoint.namespace, name));
                let policy = objects::for_the_policy(version, account.as_ref(), self.made_for);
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
