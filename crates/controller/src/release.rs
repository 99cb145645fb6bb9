//! The way out: configs are set aside, nodes step down, and what Plimsoll has registered goes.
//!
//! Nodes are stepped down by the controller's own loop, so it is as safe with a controller running as with none.

use std::time::Duration;

use clap::{Args, FromArgMatches};
use kube::api::{ListParams, Patch};
use kube::{Client, ResourceExt};
use plimsoll_api::config::{KatalystCustomConfig, REGISTRATION_FINALIZER, RawObject, TARGET_FINALIZERS, kind_of};
use plimsoll_api::overcommit::{NodeOvercommitConfig, keys};
use plimsoll_core::config::{GroupVersionResource, Registration};
use plimsoll_kube::{ApiCall, ApiError, Connection, Health, for_each};
use serde_json::{Value, json};

use crate::admission::{self, Enforcement};
use crate::context::{Context, patch_params};
use crate::{Options, cache, overcommit};

const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// How long a running controller may take to see what has been done here.
const CONTROLLER_LAG: Duration = Duration::from_secs(1);
const MAX_CONFLICTS: usize = 20;

/// A node that cannot be let go yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Holdout {
    pub node: String,
    /// `None` if its pods request more than it has.
    pub failure: Option<String>,
}

/// Returns the names of the configs that this changed.
pub async fn set_configs_aside(client: &Client, is_released: bool) -> Result<Vec<String>, ApiError> {
    let kind = kind_of::<NodeOvercommitConfig>();
    annotate_all(client, &kind, list(client, &kind).await?, is_released).await
}

/// A controller keeps no finalizer for a registration that is set aside, and goes on rolling it out.
pub async fn set_registrations_aside(client: &Client, is_released: bool) -> Result<Vec<String>, ApiError> {
    let kind = kind_of::<KatalystCustomConfig>();
    annotate_all(client, &kind, list_if_allowed(client, &kind).await?, is_released).await
}

/// Steps every node down. Whenever only holdouts are left, `should_wait` says whether to go on. Returns the last ones.
pub async fn step_down(
    connection: Connection,
    mut should_wait: impl FnMut(&[Holdout]) -> bool,
) -> Result<Vec<Holdout>, clap::Error> {
    let arguments = Options::augment_args(clap::Command::new("")).try_get_matches_from(["", "--overcommit=false"])?;
    let options = Options { dry_run: false, ..Options::from_arg_matches(&arguments)? };
    let context = Context::new(options, connection, Health::default());
    context.set_enforcement(Enforcement::Assumed);
    let observe = async {
        loop {
            context.until_cache_is_complete().await;
            if let Some(holdouts) = holdouts(&context).filter(|found| found.is_empty() || !should_wait(found)) {
                return holdouts;
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    };
    let step = async {
        tokio::join!(cache::follow(&context), overcommit::reconcile_nodes(&context));
        std::future::pending().await
    };
    tokio::select! {
        holdouts = observe => Ok(holdouts),
        never = step => never,
    }
}

/// `None` while a node is still on its way.
fn holdouts(context: &Context) -> Option<Vec<Holdout>> {
    let cache = context.cache();
    let mut holdouts = Vec::new();
    for node in cache.nodes.values().filter(|node| node.is_managed()) {
        let outcome = cache.outcomes.get(&node.name)?;
        let is_foreign = overcommit::annotations::newer_version(&node.annotations).is_some();
        let failure =
            outcome.failure.clone().or(is_foreign.then(|| "a later release has marked it; use that one".into()));
        if failure.is_none() && !outcome.held_up {
            return None;
        }
        holdouts.push(Holdout { node: node.name.clone(), failure });
    }
    holdouts.sort_by(|a, b| a.node.cmp(&b.node));
    Some(holdouts)
}

/// Removes the admission step and the finalizers, and returns what was there. No node may depend on them any more.
pub async fn clear_up(client: &Client) -> Result<Vec<String>, ApiError> {
    set_registrations_aside(client, true).await?;
    tokio::time::sleep(CONTROLLER_LAG).await;
    let mut removed =
        Vec::from_iter(admission::unregister(client).await?.into_iter().map(|kind| format!("the {kind}")));
    let registrations = kind_of::<KatalystCustomConfig>();
    let kinds = list_if_allowed(client, &registrations)
        .await?
        .into_iter()
        .map(|object| Registration::read(object.key(), &object.spec).kind);
    for kind in kinds.filter(GroupVersionResource::is_well_formed).chain([registrations.clone()]) {
        // A running controller is removing the same finalizers.
        let mut conflicts = 0;
        while let Err(error) = remove_finalizers(client, &kind, &mut removed).await {
            conflicts += 1;
            if !error.is_conflict() || conflicts > MAX_CONFLICTS {
                return Err(error);
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }
    Ok(removed)
}

async fn remove_finalizers(
    client: &Client,
    kind: &GroupVersionResource,
    removed: &mut Vec<String>,
) -> Result<(), ApiError> {
    let is_ours = |name: &&String| *name == REGISTRATION_FINALIZER || TARGET_FINALIZERS.contains(&name.as_str());
    for object in list_if_allowed(client, kind).await? {
        let (ours, others): (Vec<_>, Vec<_>) = object.finalizers().iter().partition(is_ours);
        if !ours.is_empty() {
            let metadata = json!({ "resourceVersion": object.resource_version(), "finalizers": others });
            patch(client, kind, &object, metadata).await?;
            removed.push(format!("the finalizer of {} {}", kind.resource, object.key()));
        }
    }
    Ok(())
}

async fn annotate_all(
    client: &Client,
    kind: &GroupVersionResource,
    objects: Vec<RawObject>,
    is_released: bool,
) -> Result<Vec<String>, ApiError> {
    let mut changed = Vec::new();
    for object in objects {
        let is_for_good =
            object.annotations().get(keys::RELEASED).is_some_and(|value| value == keys::RELEASED_FOR_GOOD);
        if plimsoll_api::is_released(&object) != is_released && !is_for_good {
            patch(client, kind, &object, json!({ "annotations": { keys::RELEASED: is_released.then_some("true") } }))
                .await?;
            changed.push(object.key().to_string());
        }
    }
    Ok(changed)
}

/// A kind that the controller may not see has none of its finalizers.
async fn list_if_allowed(client: &Client, kind: &GroupVersionResource) -> Result<Vec<RawObject>, ApiError> {
    list(client, kind).await.or_else(|error| {
        if !error.is_forbidden() {
            return Err(error);
        }
        tracing::warn!("{error}");
        Ok(Vec::new())
    })
}

async fn list(client: &Client, kind: &GroupVersionResource) -> Result<Vec<RawObject>, ApiError> {
    let api = RawObject::api(client.clone(), kind, "");
    let mut objects = Vec::new();
    match for_each(&api, ListParams::default(), &kind.resource, |object| objects.push(object)).await {
        Err(error) if !error.is_kind_missing() => Err(error),
        _ => Ok(objects),
    }
}

async fn patch(
    client: &Client,
    kind: &GroupVersionResource,
    object: &RawObject,
    metadata: Value,
) -> Result<(), ApiError> {
    let key = object.key();
    let patch = Patch::Merge(json!({ "metadata": metadata }));
    let api = RawObject::api(client.clone(), kind, &key.namespace);
    match api.patch(&key.name, &patch_params(), &patch).in_order_to(format!("update {} {key}", kind.resource)).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
