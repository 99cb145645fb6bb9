//! Keeps the admission step registered, proves that it answers, and only then removes the other one.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::stream::{self, Stream, StreamExt};
use kube::api::{DeleteParams, PartialObjectMeta, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::{katalyst, keys};
use plimsoll_kube::{ApiCall, ApiError, Backoff, Change, ThrottledWarning, named, watch};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::mode::{Mode, Support, discover};
use super::objects::{self, Kind, NAME, WEBHOOK};
use super::{Enforcement, KATALYST_WARNING, PROBE_ANSWER};
use crate::context::{Context, FIELD_MANAGER};

/// How long every API server of a cluster may take to act on a registration.
const PROPAGATION: Duration = Duration::from_secs(5);
const BETWEEN_TESTS: Duration = Duration::from_secs(1);

pub(crate) async fn register(context: &Context) {
    let keep_registered = async {
        let mut supports = context.admission.support.subscribe();
        loop {
            let support = *supports.borrow_and_update();
            tokio::select! {
                _ = supports.changed() => {}
                Some(()) = async { Registrar::new(context, support?).run().await; Some(()) } => {}
            }
        }
    };
    tokio::join!(keep_registered, look_out_for_katalyst(context));
}

struct Registrar<'a> {
    context: &'a Context,
    support: Support,
    /// The resourceVersion of each object as this controller left it.
    applied: HashMap<Kind, Option<String>>,
    other_mode_is_gone: bool,
}

impl<'a> Registrar<'a> {
    fn new(context: &'a Context, support: Support) -> Self {
        Self { context, support, applied: HashMap::new(), other_mode_is_gone: false }
    }

    async fn run(mut self) {
        let admission = &self.context.admission;
        let mut bundles = admission.ca_bundle.subscribe();
        let mut requests = admission.test_request.subscribe();
        if self.support.mode == Mode::Webhook {
            let _ = timeout(PROPAGATION, bundles.wait_for(Option::is_some)).await;
        }
        let mut backoff = Backoff::default();
        let mut warning = ThrottledWarning::default();
        let mut edits = None;
        let mut was_deleted = false;
        loop {
            while self.is_dismissed(was_deleted) {
                self.context.set_enforcement(Enforcement::Untested);
                let _ = requests.changed().await;
            }
            was_deleted = false;
            let bundle = bundles.borrow_and_update().clone();
            if let Err(problem) = self.converge(bundle.as_deref()).await {
                warning.warn(format_args!("overcommit is not enforced, so no node grows: {problem}"));
                self.context.set_enforcement(Enforcement::Broken(problem));
                self.applied.clear();
                sleep(backoff.next_delay()).await;
                continue;
            }
            warning.resolve("the admission step is registered");
            backoff.reset();
            if admission.enforcement().works() {
                requests.mark_unchanged();
            }
            let edits = edits.get_or_insert_with(|| self.watch_objects());
            let rest = Instant::now() + BETWEEN_TESTS;
            loop {
                tokio::select! {
                    _ = bundles.changed() => self.applied.clear(),
                    _ = requests.changed() => {
                        // Nodes wait for the first test. Later ones are asked for at every status that was missed.
                        if admission.enforcement().works() {
                            sleep_until(rest).await;
                        }
                    }
                    Some((kind, version)) = edits.next() => {
                        if self.applied.get(&kind) == Some(&version) {
                            continue;
                        }
                        was_deleted = version.is_none();
                        self.applied.clear();
                    }
                }
                break;
            }
        }
    }

    /// What `plimsoll release` has removed stays away until a node asks for it.
    fn is_dismissed(&self, was_deleted: bool) -> bool {
        let cache = self.context.cache();
        (was_deleted || !cache.configs.is_empty() || !self.context.options.overcommit) && cache.is_idle()
    }

    async fn converge(&mut self, ca_bundle: Option<&str>) -> Result<(), String> {
        if self.applied.is_empty() {
            // Turning the backstop off is most wanted when the rest of this fails.
            if !self.context.options.admission.backstop {
                self.remove(objects::BACKSTOP_KINDS, Duration::ZERO).await.map_err(|error| error.to_string())?;
            }
            for (kind, object) in objects::wanted(self.context, self.support, ca_bundle)? {
                let version = self.apply(kind, object).await.map_err(|error| error.to_string())?;
                self.applied.insert(kind, version);
            }
        }
        let enforcement =
            if self.test().await? { Enforcement::Working(self.support.mode) } else { Enforcement::Untested };
        if !self.context.admission.enforcement().works() {
            if enforcement.works() {
                tracing::info!("the {} answers", self.support.mode);
            }
            self.context.set_enforcement(enforcement);
        }
        if !self.other_mode_is_gone {
            let unwanted = Kind::all(self.support).filter(|kind| !self.applied.contains_key(kind));
            match self.remove(unwanted, if self.node_to_probe().is_some() { PROPAGATION } else { Duration::ZERO }).await
            {
                Ok(()) => self.other_mode_is_gone = true,
                Err(error) => tracing::warn!("{error}"),
            }
        }
        Ok(())
    }

    async fn apply(&self, kind: Kind, object: Value) -> Result<Option<String>, ApiError> {
        let api = kind.api(&self.context.client);
        let params = PatchParams::apply(FIELD_MANAGER).force();
        let applied = api
            .patch(NAME, &params, &Patch::Apply(object))
            .in_order_to(format!("register the {} {NAME}", kind.name))
            .await?;
        Ok(applied.resource_version())
    }

    /// Sends a dry run through the admission step. Returns `false` if no node depends on that yet.
    async fn test(&self) -> Result<bool, String> {
        let mode = self.support.mode;
        let give_up = Instant::now() + PROPAGATION;
        let mut backoff = Backoff::default();
        loop {
            let Some(node) = self.node_to_probe() else { return Ok(false) };
            let problem = match probe(&self.context.client, &node, mode).await {
                Ok(true) => return Ok(true),
                Ok(_) if mode == Mode::Policy => {
                    "the API server does not run the admission policy; turn on its feature gate \
                     MutatingAdmissionPolicy, or use --enforce webhook"
                        .into()
                }
                Ok(_) => "the API server cannot reach the webhook; check --webhook-service or --webhook-url, and any \
                          firewall in between"
                    .into(),
                Err(error) => error.to_string(),
            };
            if Instant::now() >= give_up {
                return Err(problem);
            }
            sleep(backoff.next_delay().min(BETWEEN_TESTS)).await;
        }
    }

    fn node_to_probe(&self) -> Option<String> {
        let cache = self.context.cache();
        let asking = self.context.admission.test_request.borrow().clone();
        let marked =
            || cache.nodes.values().find(|node| node.state.annotations.is_some()).map(|node| node.name.clone());
        asking.filter(|node| cache.nodes.contains_key(node)).or_else(marked)
    }

    /// Waits for `delay` first, if there is anything to remove.
    async fn remove(&self, kinds: impl IntoIterator<Item = Kind>, mut delay: Duration) -> Result<(), ApiError> {
        for kind in kinds {
            let api = kind.api(&self.context.client);
            let action = format!("remove the unused {} {NAME}", kind.name);
            if api.get_opt(NAME).in_order_to(&action).await?.is_none() {
                continue;
            }
            sleep(std::mem::take(&mut delay)).await;
            api.delete(NAME, &DeleteParams::default()).in_order_to(&action).await?;
            tracing::info!("removed the unused {} {NAME}", kind.name);
        }
        Ok(())
    }

    /// The resourceVersion of each registered object whenever it changes; `None` if it is gone.
    fn watch_objects(&self) -> impl Stream<Item = (Kind, Option<String>)> + Unpin + use<> {
        stream::select_all(
            self.applied.keys().map(|&kind| versions(self.context, kind, NAME).map(move |version| (kind, version))),
        )
    }
}

/// Whether the admission step of that mode answers a dry run.
pub(super) async fn probe(client: &Client, node: &str, mode: Mode) -> Result<bool, ApiError> {
    let nodes = Api::<PartialObjectMeta<Node>>::all(client.clone());
    let params = PatchParams { dry_run: true, field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    let probe = Patch::Merge(json!({ "metadata": { "annotations": { keys::PROBE: mode.reason() } } }));
    let reply = nodes.patch_status(node, &params, &probe).in_order_to("test the admission step").await?;
    Ok(reply.annotations().get(keys::PROBE).is_some_and(|answer| answer == PROBE_ANSWER))
}

/// Removes the objects of both modes, and returns the kinds that were there.
pub(crate) async fn unregister(client: &Client) -> Result<Vec<&'static str>, ApiError> {
    let policy_version = discover(client).await?;
    let mut removed = Vec::new();
    for kind in Kind::all(Support { mode: Mode::Policy, policy_version }) {
        match kind
            .api(client)
            .delete(NAME, &DeleteParams::default())
            .in_order_to(format!("remove the {} {NAME}", kind.name))
            .await
        {
            Err(error) if error.is_not_found() => {}
            outcome => removed.push(outcome.map(|_| kind.name)?),
        }
    }
    Ok(removed)
}

fn versions(context: &Context, kind: Kind, name: &str) -> impl Stream<Item = Option<String>> + Unpin + use<> {
    let mut warning = ThrottledWarning::default();
    watch(kind.api(&context.client), named(name), kind.name, |object| object.resource_version()).filter_map(
        move |change| {
            std::future::ready(match change {
                Change::Listed(mut found) => Some(found.pop().flatten()),
                Change::Applied(version) => Some(version),
                Change::Deleted(_) => Some(None),
                Change::Lost(error) => {
                    warning.warn(error);
                    None
                }
            })
        },
    )
}

async fn look_out_for_katalyst(context: &Context) {
    let mut versions = versions(context, WEBHOOK, katalyst::WEBHOOK_CONFIGURATION);
    while let Some(version) = versions.next().await {
        let registered = version.is_some();
        if context.admission.katalyst_is_registered.swap(registered, Ordering::Relaxed) != registered {
            if registered {
                tracing::warn!("{KATALYST_WARNING}");
            }
            context.update(|cache, dirty| dirty.configs.extend(cache.configs.keys().cloned()));
        }
    }
}
