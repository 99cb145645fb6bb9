//! Keeps the admission step registered, proves that it answers, and only then removes the other one.

use std::collections::HashMap;
use std::future::ready;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use kube::ResourceExt;
use plimsoll_api::overcommit::katalyst;
use plimsoll_kube::{ApiError, Backoff, ThrottledWarning};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::mode::{Mode, Support};
use super::objects::{self, AdmissionKind, NAME, WEBHOOK};
use super::{AdmissionStatus, Endpoint, Enforcement, KATALYST_WARNING, probe};
use crate::access::Write;
use crate::context::Context;

/// How long every API server of a cluster may take to act on a registration.
const PROPAGATION: Duration = Duration::from_secs(5);
const BETWEEN_TESTS: Duration = Duration::from_secs(1);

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

/// Where the registrar is in its round.
enum Phase {
    /// Finds out whether the admission step is wanted, and waits while it is not.
    Idle {
        /// Someone has deleted one of its objects, as `plimsoll release` does.
        was_deleted: bool,
    },
    /// Writes the objects, tests them, and removes those of the other mode.
    Registering,
    /// Waits for a reason to do that again.
    Registered,
}

/// Keeps one mode of the admission step registered.
struct Registrar<'a> {
    context: &'a Context,
    endpoint: &'a Endpoint,
    status: &'a AdmissionStatus,
    support: Support,
    overcommit_is_on: bool,
    ca_bundles: watch::Receiver<Option<String>>,
    test_requests: watch::Receiver<Option<String>>,
    /// The resourceVersion of each object as this controller left it. Empty if they have to be written.
    applied: HashMap<AdmissionKind, Option<String>>,
    /// The resourceVersion of each of them whenever it changes, or `None` if it is gone.
    edits: Option<BoxStream<'static, (AdmissionKind, Option<String>)>>,
    other_mode_is_gone: bool,
    backoff: Backoff,
    warning: ThrottledWarning,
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
            overcommit_is_on,
            ca_bundles: endpoint.certificates.ca_bundle.subscribe(),
            test_requests: status.test_request.subscribe(),
            applied: HashMap::new(),
            edits: None,
            other_mode_is_gone: false,
            backoff: Backoff::default(),
            warning: ThrottledWarning::default(),
        }
    }

    async fn run(mut self) {
        if self.support.mode == Mode::Webhook {
            let _ = timeout(PROPAGATION, self.ca_bundles.wait_for(Option::is_some)).await;
        }
        let mut phase = Phase::Idle { was_deleted: false };
        loop {
            phase = match phase {
                Phase::Idle { was_deleted } => self.until_wanted(was_deleted).await,
                Phase::Registering => self.register().await,
                Phase::Registered => self.until_disturbed().await,
            };
        }
    }

    /// What `plimsoll release` has removed stays away until a node asks for it.
    async fn until_wanted(&mut self, was_deleted: bool) -> Phase {
        while !self.is_wanted(was_deleted) {
            self.status.set_enforcement(Enforcement::Untested);
            let _ = self.test_requests.changed().await;
        }
        Phase::Registering
    }

    fn is_wanted(&self, was_deleted: bool) -> bool {
        let cluster = self.context.state.read();
        let is_needed = cluster.configs.values().any(|config| !config.is_released)
            || cluster.nodes.values().any(|node| node.is_managed());
        // A new installation registers ahead of its first config.
        let is_new = self.overcommit_is_on && !was_deleted && cluster.configs.values().next().is_none();
        is_needed || is_new
    }

    async fn register(&mut self) -> Phase {
        if let Err(problem) = self.converge().await {
            self.warning.warn(format_args!("overcommit is not enforced, so no node grows: {problem}"));
            self.status.set_enforcement(Enforcement::Broken(problem));
            self.applied.clear();
            sleep(self.backoff.next_delay()).await;
            return Phase::Idle { was_deleted: false };
        }
        self.warning.resolve("the admission step is registered");
        self.backoff.reset();
        if self.status.enforcement().works() {
            self.test_requests.mark_unchanged();
        }
        Phase::Registered
    }

    async fn until_disturbed(&mut self) -> Phase {
        let next_test = Instant::now() + BETWEEN_TESTS;
        let edits = self.edits.get_or_insert_with(|| {
            let of_kind = |&kind| versions(self.context, kind, NAME).map(move |version| (kind, version));
            stream::select_all(self.applied.keys().map(of_kind)).boxed()
        });
        let mut foreign_edits = edits.filter(|(kind, version)| ready(self.applied.get(kind) != Some(version)));
        let mut was_deleted = false;
        tokio::select! {
            _ = self.ca_bundles.changed() => self.applied.clear(),
            Some((_, version)) = foreign_edits.next() => {
                was_deleted = version.is_none();
                self.applied.clear();
            }
            // Nodes wait for the first test. Later ones are asked for at every status that was missed.
            _ = self.test_requests.changed() => {
                if self.status.enforcement().works() {
                    sleep_until(next_test).await;
                }
            }
        }
        Phase::Idle { was_deleted }
    }

    async fn converge(&mut self) -> Result<(), String> {
        let ca_bundle = self.ca_bundles.borrow_and_update().clone();
        if self.applied.is_empty() {
            self.apply_objects(ca_bundle.as_deref()).await?;
        }
        let has_answered = self.test().await?;
        if !self.status.enforcement().works() {
            if has_answered {
                tracing::info!("the {} answers", self.support.mode);
                self.status.set_enforcement(Enforcement::Working(self.support.mode));
            } else {
                self.status.set_enforcement(Enforcement::Untested);
            }
        }
        if !self.other_mode_is_gone {
            let unwanted = AdmissionKind::all(self.support).filter(|kind| !self.applied.contains_key(kind));
            let delay = if self.node_to_probe().is_some() { PROPAGATION } else { Duration::ZERO };
            match self.remove(unwanted, delay).await {
                Ok(()) => self.other_mode_is_gone = true,
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(())
    }

    async fn apply_objects(&mut self, ca_bundle: Option<&str>) -> Result<(), String> {
        // Turning the backstop off is most wanted when the rest of this fails.
        if !self.endpoint.options.backstop {
            self.remove(objects::BACKSTOP_KINDS, Duration::ZERO).await.map_err(|error| error.to_string())?;
        }
        for (kind, object) in objects::wanted(self.endpoint, self.support, ca_bundle)? {
            let write = Write::apply(&kind.resource(), objects::key(), object);
            let stored = self.context.writer.send(write).await.map_err(|error| error.to_string())?;
            self.applied.insert(kind, stored.and_then(|object| object.resource_version()));
        }
        Ok(())
    }

    /// Sends a dry run through the admission step. Returns `false` if no node depends on that yet.
    async fn test(&self) -> Result<bool, String> {
        let give_up = Instant::now() + PROPAGATION;
        let mut backoff = Backoff::default();
        loop {
            let Some(node) = self.node_to_probe() else { return Ok(false) };
            let problem = match probe::answers(&self.context.writer, &node, self.support.mode).await {
                Ok(true) => return Ok(true),
                Ok(false) => silence_of(self.support.mode).into(),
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

    /// Waits for `delay` first, if there is anything to remove.
    async fn remove(
        &self,
        kinds: impl IntoIterator<Item = AdmissionKind>,
        mut delay: Duration,
    ) -> Result<(), ApiError> {
        for kind in kinds {
            if self.context.reader.get(&kind.resource(), &objects::key()).await?.is_some() {
                sleep(std::mem::take(&mut delay)).await;
                self.context.writer.send(kind.deletion()).await?;
                tracing::info!("removed the unused {} {NAME}", kind.name);
            }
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

/// An object's resourceVersion whenever it changes, or `None` if it is gone.
fn versions(context: &Context, kind: AdmissionKind, name: &str) -> BoxStream<'static, Option<String>> {
    let mut warning = ThrottledWarning::default();
    let versions = context.reader.watch_version(&kind.resource(), name);
    versions.filter_map(move |version| ready(version.map_err(|error| warning.warn(error)).ok())).boxed()
}

async fn look_out_for_katalyst(context: &Context, status: &AdmissionStatus) {
    let mut versions = versions(context, WEBHOOK, katalyst::WEBHOOK_CONFIGURATION);
    while let Some(version) = versions.next().await {
        if status.set_katalyst_is_registered(version.is_some()) && version.is_some() {
            tracing::warn!("{KATALYST_WARNING}");
        }
    }
}
