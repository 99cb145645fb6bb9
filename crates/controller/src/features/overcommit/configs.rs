//! Writes each config's status, Events and metrics.

use std::time::{Duration, Instant};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff;
use plimsoll_api::config::kind_of;
use plimsoll_api::overcommit::{NodeOvercommitConfig, NodeOvercommitConfigStatus};
use plimsoll_core::Resource;
use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{ApiError, lock, now};
use serde_json::json;

use super::status::PoolStatus;
use super::{NodeResult, Overcommit};
use crate::access::{Event, Write};
use crate::metrics::show;
use crate::state::{ConfigEntry, NodeEntry, Overloaded};

/// A status names every node of its pool, so a large pool's is written less often.
const PAUSE_PER_NODE: Duration = Duration::from_millis(2);
/// An overload goes stale, and its largest pods change, with nothing else to show it.
const WHILE_OVERLOADED: Duration = Duration::from_secs(15);
/// The reasons that deserve a Warning Event.
const TROUBLES: [&str; 11] = [
    "Invalid",
    "Superseded",
    "PartlySuperseded",
    "NoSelector",
    "NotEnforced",
    "GuardSilent",
    "WriteFailed",
    "HeldUp",
    "EstimateExpired",
    "PoolOverloaded",
    "KatalystWebhookRegistered",
];

/// The last status written for a config.
#[derive(Clone)]
pub(super) struct WrittenStatus {
    uid: Option<String>,
    sent: NodeOvercommitConfigStatus,
    /// Less than was sent, under Katalyst's CRD.
    stored: NodeOvercommitConfigStatus,
    /// The generation that was last announced as applied.
    applied: Option<i64>,
    not_again_before: Instant,
}

impl WrittenStatus {
    /// As an earlier leader left it.
    fn found_on(entry: &ConfigEntry) -> Self {
        Self {
            uid: entry.reference.uid.clone(),
            sent: entry.status.clone(),
            stored: entry.status.clone(),
            applied: applied_generation(&entry.status),
            not_again_before: Instant::now(),
        }
    }
}

impl Overcommit<'_> {
    pub(super) async fn reconcile_config(&self, name: &str) -> Result<(), ApiError> {
        let Some(entry) = self.context.state.read().configs.get(name).cloned() else {
            lock(&self.statuses).remove(name);
            self.measure(name, None);
            return Ok(());
        };
        let remembered = lock(&self.statuses).get(name).filter(|written| written.uid == entry.reference.uid).cloned();
        let previous = remembered.unwrap_or_else(|| WrittenStatus::found_on(&entry));
        let pause = previous.not_again_before.saturating_duration_since(Instant::now());
        // An edit of the spec is answered at once.
        if !pause.is_zero() && previous.sent.observed_generation == entry.generation {
            self.config_queue.add_after(name, pause);
            return Ok(());
        }
        let Some(status) = self.status_of(&entry, &previous.sent.conditions) else { return Ok(()) };
        if status == previous.sent && entry.status == previous.stored {
            return Ok(());
        }
        let stored = self.write_status(&entry, &status).await?;
        let written = WrittenStatus {
            uid: entry.reference.uid.clone(),
            sent: status.clone(),
            stored,
            applied: applied_generation(&status).or(previous.applied),
            not_again_before: Instant::now() + PAUSE_PER_NODE * status.matched_node_list.len().try_into().unwrap_or(0),
        };
        lock(&self.statuses).insert(name.into(), written);
        self.announce(&entry, &previous, &status).await;
        Ok(())
    }

    /// `None` until every node of the pool has been decided, which queues the config again.
    fn status_of(&self, entry: &ConfigEntry, previous: &[Condition]) -> Option<NodeOvercommitConfigStatus> {
        let cluster = self.context.state.read();
        let results = lock(&self.results);
        let config = &entry.config;
        // This list may be all that shows a replaced Node to have been Plimsoll's, so it stays until that is decided.
        let is_undecided = |node: &String| cluster.nodes.get(node).is_some() && results.get(node).is_none();
        if entry.status.matched_node_list.iter().any(is_undecided) {
            self.enqueue_config(&config.name);
            return None;
        }
        let in_force = cluster.configs.values().filter(|rival| !rival.is_released).map(|rival| &rival.config);
        let rivals = Vec::from_iter(in_force.filter(|it| it.setting.is_ok() && it.precedence() > config.precedence()));
        let twins = rivals.iter().filter(|rival| rival.selector == config.selector);
        let winner_of = |node: &String| {
            let applied = cluster.config_of(cluster.nodes.get(node)?)?;
            (applied.config != config.name).then_some(applied.config.as_str())
        };
        let selected = || cluster.nodes_selected_by(&config.name);
        let is_governed = |node: &&NodeEntry| node.applied_config().is_some_and(|it| it.config == config.name);
        let overloads =
            cluster.overloaded_nodes().filter(is_governed).flat_map(|it| cluster.overloads(it, None, now()));
        let overloads = Vec::from_iter(overloads.filter(Overloaded::is_fresh));
        if !overloads.is_empty() {
            self.config_queue.add_after(&config.name, WHILE_OVERLOADED);
        }
        let relief = config.setting.as_ref().map(|setting| setting.relief).unwrap_or_default();
        // A pool may well run at full CPU on purpose, unless relief is asked to end that.
        let matters = |resource: &Resource| *resource == Resource::Memory || relief.covers(*resource);
        let sizes =
            Resource::ALL.into_iter().filter(matters).map(|resource| cluster.pool_size(&config.pool, resource, now()));
        let pool = PoolStatus {
            overloads,
            size: sizes.max_by_key(|size| size.overloaded).unwrap_or_default(),
            config,
            is_released: entry.is_released,
            generation: entry.generation,
            twin: twins.max_by_key(|twin| twin.precedence()).map(|twin| twin.name.as_str()),
            lost: selected().filter_map(|node| Some((node.as_str(), winner_of(node)?))).collect(),
            nodes: selected().map(|node| Some((node, results.get(node)?))).collect::<Option<_>>()?,
            enforcement: self.admission.enforcement(),
            guarding: self.guard.guarding(),
            katalyst_webhook: self.admission.katalyst_is_registered(),
        };
        self.measure(&config.name, Some(&pool));
        // The API server keeps whole seconds, and what is sent must compare equal to what comes back.
        let this_second = jiff::Timestamp::from_second(now().seconds()).unwrap_or_default();
        Some(pool.status(previous, &Time(this_second)))
    }

    /// Returns what the config has afterwards.
    async fn write_status(
        &self,
        entry: &ConfigEntry,
        status: &NodeOvercommitConfigStatus,
    ) -> Result<NodeOvercommitConfigStatus, ApiError> {
        let mut patch = json!({ "metadata": { "uid": entry.reference.uid }, "status": status });
        if status.matched_node_list.is_empty() {
            patch["status"]["matchedNodeList"] = json!(null);
        }
        let write =
            Write::patch_status(&kind_of::<NodeOvercommitConfig>(), ObjectKey::new("", &entry.config.name), patch);
        match self.context.writer.send(write).await {
            Ok(Some(stored)) => return Ok(serde_json::from_value(stored.status).unwrap_or_default()),
            Ok(None) => {}
            // On older API servers a stored spec that breaks the CRD's rules blocks its status too. The Events still tell.
            Err(error) if error.is_invalid() => tracing::warn!("{error}"),
            Err(error) => return Err(error),
        }
        Ok(entry.status.clone())
    }

    /// Logs each new trouble and success, and publishes it as an Event.
    async fn announce(&self, entry: &ConfigEntry, previous: &WrittenStatus, status: &NodeOvercommitConfigStatus) {
        let mut announced = Vec::new();
        for Condition { reason, message, observed_generation, .. } in &status.conditions {
            let is_same = |old: &Condition| old.reason == *reason && old.observed_generation == *observed_generation;
            let is_trouble = TROUBLES.contains(&reason.as_str()) && !previous.sent.conditions.iter().any(is_same);
            let is_success = reason == "Applied" && previous.applied != *observed_generation;
            if (is_trouble || is_success) && !announced.contains(&reason) {
                announced.push(reason);
                tracing::info!(config = %entry.config.name, %reason, "{reason}: {message}");
                let event = Event { about: &entry.reference, is_warning: is_trouble, reason, note: message };
                self.context.writer.publish(event).await;
            }
        }
    }

    /// Sets a config's series, or removes them.
    fn measure(&self, config: &str, pool: Option<&PoolStatus<'_>>) {
        for (state, count) in [
            ("matched", pool.map(|pool| pool.nodes.len())),
            ("applied", pool.map(PoolStatus::applied)),
            ("held_up", pool.map(|pool| pool.count(|result| result.held_up))),
            ("canary", pool.map(|pool| pool.count(NodeResult::is_canary))),
            ("overloaded", pool.map(|pool| pool.size.overloaded)),
            ("estimate_expired", pool.map(|pool| pool.count(|result| result.estimate_expired))),
        ] {
            show(&self.metrics.pool_nodes, &[("config", config), ("state", state)], count.map(|count| count as f64));
        }
        for (kind, total) in [
            ("physical", pool.map(|pool| pool.total(|result| result.physical))),
            ("advertised", pool.map(|pool| pool.total(|result| result.advertised))),
        ] {
            for resource in Resource::ALL {
                let labels = [("config", config), ("resource", resource.name()), ("kind", kind)];
                show(&self.metrics.pool_allocatable, &labels, total.map(|total| total[resource].approximate()));
            }
        }
    }
}

fn applied_generation(status: &NodeOvercommitConfigStatus) -> Option<i64> {
    status.conditions.iter().find(|condition| condition.reason == "Applied")?.observed_generation
}
