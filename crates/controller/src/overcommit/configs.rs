//! Writes each config's status, Events and metrics.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch};
use plimsoll_api::overcommit::{NodeOvercommitConfig, NodeOvercommitConfigStatus};
use plimsoll_core::Resource;
use plimsoll_kube::{ApiCall, ApiError, lock};
use serde_json::json;

use super::status::{Outcome, Pool};
use crate::cache::ConfigEntry;
use crate::context::{Context, patch_params};
use crate::metrics::{Metrics, show};

/// Lets one status cover all the nodes that change in this time.
pub(crate) const STATUS_DELAY: Duration = Duration::from_millis(500);
/// A status names every node of its pool, so a large pool's is written less often.
const REST_PER_NODE: Duration = Duration::from_millis(2);
/// The reasons that deserve a Warning Event.
const TROUBLES: [&str; 8] = [
    "Invalid",
    "Superseded",
    "NoSelector",
    "NotEnforced",
    "WriteFailed",
    "HeldUp",
    "EstimateExpired",
    "KatalystWebhookRegistered",
];

/// The last status written for a config.
#[derive(Clone)]
struct Written {
    uid: Option<String>,
    sent: NodeOvercommitConfigStatus,
    /// Less than was sent, under Katalyst's CRD.
    stored: NodeOvercommitConfigStatus,
    /// The generation that was last announced as applied.
    applied: Option<i64>,
    rests_until: Instant,
}

pub(crate) async fn report_on_configs(context: &Context) {
    let written = Mutex::new(HashMap::new());
    context.config_queue.run(2, |name| report(context, &written, name)).await;
}

async fn report(context: &Context, history: &Mutex<HashMap<String, Written>>, name: String) -> Result<(), ApiError> {
    context.until_cache_is_complete().await;
    if let Some(rest) = rest_left(context, history, &name) {
        context.config_queue.add_after(&name, rest);
        return Ok(());
    }
    let Some(entry) = context.cache().configs.get(&name).cloned() else {
        lock(history).remove(&name);
        measure(&context.metrics, &name, None);
        return Ok(());
    };
    let remembered = lock(history).get(&name).filter(|written| written.uid == entry.reference.uid).cloned();
    let earlier = remembered.unwrap_or_else(|| Written {
        uid: entry.reference.uid.clone(),
        sent: entry.status.clone(),
        stored: entry.status.clone(),
        applied: applied_generation(&entry.status),
        rests_until: Instant::now(),
    });
    let Some(status) = assess(context, &entry, &earlier.sent.conditions) else { return Ok(()) };
    if status == earlier.sent && entry.status == earlier.stored {
        return Ok(());
    }
    let stored = if context.options.dry_run { entry.status.clone() } else { write(context, &entry, &status).await? };
    let applied = applied_generation(&status).or(earlier.applied);
    let rests_until = Instant::now() + REST_PER_NODE * status.matched_node_list.len().try_into().unwrap_or(0);
    lock(history)
        .insert(name, Written { uid: earlier.uid.clone(), sent: status.clone(), stored, applied, rests_until });
    announce(context, &entry, &earlier, &status).await;
    Ok(())
}

/// An edit of the spec is answered at once.
fn rest_left(context: &Context, history: &Mutex<HashMap<String, Written>>, name: &str) -> Option<Duration> {
    let generation = context.cache().configs.get(name)?.generation;
    let history = lock(history);
    let written = history.get(name).filter(|written| written.sent.observed_generation == generation)?;
    written.rests_until.checked_duration_since(Instant::now())
}

/// `None` until every node of the pool has been decided, which queues the config again.
fn assess(context: &Context, entry: &ConfigEntry, earlier: &[Condition]) -> Option<NodeOvercommitConfigStatus> {
    let cache = context.cache();
    let config = &entry.config;
    let rivals = cache
        .configs
        .values()
        .filter(|rival| !rival.is_released)
        .map(|rival| &rival.config)
        .filter(|rival| rival.pool == config.pool && rival.setting.is_ok());
    let pool = Pool {
        config,
        is_released: entry.is_released,
        generation: entry.generation,
        winner: rivals.max_by_key(|rival| rival.precedence()),
        nodes: cache.pool(&config.pool).map(|node| Some((node, cache.outcomes.get(node)?))).collect::<Option<_>>()?,
        enforcement: context.admission.enforcement(),
        katalyst_webhook: context.admission.katalyst_is_registered(),
    };
    measure(&context.metrics, &config.name, Some(&pool));
    // The API server keeps whole seconds, and what is sent must compare equal to what comes back.
    let now = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap_or_default();
    Some(pool.status(earlier, &Time(now)))
}

async fn write(
    context: &Context,
    entry: &ConfigEntry,
    status: &NodeOvercommitConfigStatus,
) -> Result<NodeOvercommitConfigStatus, ApiError> {
    let mut patch = json!({ "metadata": { "uid": entry.reference.uid }, "status": status });
    if status.matched_node_list.is_empty() {
        patch["status"]["matchedNodeList"] = json!(null);
    }
    let configs =
        Api::<DynamicObject>::all_with(context.client.clone(), &ApiResource::erase::<NodeOvercommitConfig>(&()));
    let params = patch_params();
    let name = &entry.config.name;
    let patch = Patch::Merge(patch);
    context.pacer.wait().await;
    let reply = configs
        .patch_status(name, &params, &patch)
        .in_order_to(format!("update the status of NodeOvercommitConfig {name}"))
        .await;
    match reply {
        // On older API servers a stored spec that breaks the CRD's rules blocks its status too. The Events still tell.
        Err(error) if error.is_invalid() => {
            tracing::warn!("{error}");
            Ok(entry.status.clone())
        }
        reply => Ok(serde_json::from_value(reply?.data["status"].take()).unwrap_or_default()),
    }
}

fn applied_generation(status: &NodeOvercommitConfigStatus) -> Option<i64> {
    status.conditions.iter().find(|condition| condition.reason == "Applied")?.observed_generation
}

async fn announce(context: &Context, entry: &ConfigEntry, earlier: &Written, status: &NodeOvercommitConfigStatus) {
    let mut announced = Vec::new();
    for Condition { reason, message, observed_generation, .. } in &status.conditions {
        let stood = earlier
            .sent
            .conditions
            .iter()
            .any(|old| old.reason == *reason && old.observed_generation == *observed_generation);
        let is_trouble = TROUBLES.contains(&reason.as_str()) && !stood;
        let is_success = reason == "Applied" && earlier.applied != *observed_generation;
        if !(is_trouble || is_success) || announced.contains(&reason) {
            continue;
        }
        announced.push(reason);
        tracing::info!(config = %entry.config.name, "{reason}: {message}");
        if context.options.dry_run {
            continue;
        }
        context.pacer.wait().await;
        match is_trouble {
            true => context.events.warning(&entry.reference, reason, message).await,
            false => context.events.normal(&entry.reference, reason, message).await,
        }
    }
}

/// Sets a config's series, or removes them.
fn measure(metrics: &Metrics, config: &str, pool: Option<&Pool<'_>>) {
    for (state, count) in [
        ("matched", pool.map(|pool| pool.nodes.len())),
        ("applied", pool.map(Pool::applied)),
        ("held_up", pool.map(|pool| pool.count(|outcome| outcome.held_up))),
        ("estimate_expired", pool.map(|pool| pool.count(|outcome| outcome.estimate_expired))),
    ] {
        show(&metrics.pool_nodes, &[("config", config), ("state", state)], count.map(|count| count as f64));
    }
    let total = |amounts: fn(&Outcome) -> _| pool.map(|pool| pool.total(amounts));
    for (kind, total) in
        [("physical", total(|outcome| outcome.physical)), ("advertised", total(|outcome| outcome.advertised))]
    {
        for resource in Resource::ALL {
            let labels = [("config", config), ("resource", resource.name()), ("kind", kind)];
            show(&metrics.pool_allocatable, &labels, total.map(|total| total[resource].approximate()));
        }
    }
}
