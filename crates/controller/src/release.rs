//! The way out: configs are suspended, nodes step down, and what Plimsoll has registered goes.
//!
//! Nodes are stepped down by the controller's own feature, so it is as safe with a controller running as with none.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{Client, ResourceExt};
use plimsoll_api::config::{KatalystCustomConfig, RawObject, kind_of};
use plimsoll_api::overcommit::{NodeOvercommitConfig, annotations, keys};
use plimsoll_core::config::{GroupVersionResource, ObjectKey, Registration};
use plimsoll_kube::{ApiError, Health};
use serde_json::{Value, json};

use crate::access::{FIELD_MANAGER, Reader, Write, Writer};
use crate::admission::{self, AdmissionStatus, Enforcement};
use crate::context::Context;
use crate::features::overcommit::Overcommit;
use crate::guard::{self, GuardStatus, Guarding};
use crate::options::{DEFAULT_QPS, DecisionOptions};
use crate::registration::LEASE;
use crate::state::{self, ClusterState};

const LOOK_AGAIN: Duration = Duration::from_millis(250);
/// How long a running controller may take to see what has been done here.
const CONTROLLER_LAG: Duration = Duration::from_secs(1);
/// How long a running controller may go without taking up another node, before this steps the rest down itself.
const HEAD_START: Duration = Duration::from_secs(5);
const MAX_CONFLICTS: usize = 20;

/// A node that cannot be let go yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Holdout {
    pub node: String,
    /// `None` if its pods request more than it has.
    pub failure: Option<String>,
}

/// The steps of `plimsoll release`. They need no leadership.
pub struct Release(Context);

impl Release {
    pub fn new(client: Client) -> Self {
        let health = Health::default();
        let writer = Writer::new(client.clone(), DEFAULT_QPS, &health);
        Self(Context { state: ClusterState::default(), reader: Reader::new(client), writer, health })
    }

    /// Suspends the NodeOvercommitConfigs, and returns the names of those that this changed.
    pub async fn suspend_configs(&self) -> Result<Vec<String>, ApiError> {
        self.annotate_configs(true).await
    }

    /// Lets all that was suspended apply again, and returns the names of the configs that this changed.
    pub async fn undo(&self) -> Result<Vec<String>, ApiError> {
        let configs = self.annotate_configs(false).await?;
        self.annotate_registrations(false).await?;
        self.annotate_leases(false).await?;
        Ok(configs)
    }

    /// Steps every node down. Whenever only holdouts are left, `should_wait` says whether to go on. Returns the last.
    pub async fn step_down(
        &self,
        options: &DecisionOptions,
        mut should_wait: impl FnMut(&[Holdout]) -> bool,
    ) -> Vec<Holdout> {
        let Context { state, reader, health, .. } = &self.0;
        let options = DecisionOptions { overcommit: false, ..options.clone() };
        let admission = AdmissionStatus::new(health);
        admission.set_enforcement(Enforcement::Assumed);
        let guard = GuardStatus::new(health, None);
        let overcommit = Overcommit::new(&self.0, &options, &admission, &guard);
        let observe = async {
            loop {
                state.until_current().await;
                match self.holdouts(&overcommit) {
                    Some(holdouts) if holdouts.is_empty() || !should_wait(&holdouts) => return holdouts,
                    _ => tokio::time::sleep(LOOK_AGAIN).await,
                }
            }
        };
        let step = async {
            let act = async {
                if guard.until_tested().await == Guarding::Answers {
                    self.let_the_controller_lower_the_targets().await;
                }
                overcommit.run().await;
            };
            tokio::join!(
                state::follow(state, reader, &options, health, drop),
                guard::keep_tested(&self.0, &guard),
                act
            );
            std::future::pending().await
        };
        tokio::select! {
            holdouts = observe => holdouts,
            never = step => never,
        }
    }

    /// Removes the admission step, the guard and the finalizers, and returns what was there. No node may depend on them any more.
    pub async fn clear_up(&self) -> Result<Vec<String>, ApiError> {
        self.annotate_registrations(true).await?;
        self.annotate_leases(true).await?;
        tokio::time::sleep(CONTROLLER_LAG).await;
        let mut removed = Vec::new();
        for object in admission::objects(&self.0.reader).await? {
            if object.delete(&self.0).await? {
                removed.push(format!("the {}", object.kind));
            }
        }
        for object in guard::OBJECTS {
            match object.delete(&self.0).await {
                // A role that may not delete it could not have made it.
                Err(error) if error.is_forbidden() => tracing::warn!("{error}"),
                result => removed.extend(result?.then(|| format!("the guard's {}", object.kind))),
            }
        }
        let registration_kind = kind_of::<KatalystCustomConfig>();
        let registrations = self.list_if_allowed(&registration_kind).await?;
        let target_kinds = registrations.iter().map(|object| Registration::read(object.key(), &object.spec).kind);
        for kind in target_kinds.filter(GroupVersionResource::is_well_formed).chain([registration_kind]) {
            // A running controller is removing the same finalizers.
            let mut conflicts = 0;
            while let Err(error) = self.remove_finalizers(&kind, &mut removed).await {
                conflicts += 1;
                if !error.is_conflict() || conflicts > MAX_CONFLICTS {
                    return Err(error);
                }
                tokio::time::sleep(LOOK_AGAIN).await;
            }
        }
        Ok(removed)
    }

    /// Only the controller knows which bindings its guard has allowed under the earlier targets.
    async fn let_the_controller_lower_the_targets(&self) {
        self.0.state.until_current().await;
        let mut fewest = usize::MAX;
        let mut progressed_at = Instant::now();
        while fewest > 0 && progressed_at.elapsed() < HEAD_START {
            let left = self.0.state.read().nodes.values().filter(|node| node.has_a_config()).count();
            if left < fewest {
                fewest = left;
                progressed_at = Instant::now();
            }
            tokio::time::sleep(LOOK_AGAIN).await;
        }
    }

    /// By name. `None` while a node is still on its way.
    fn holdouts(&self, overcommit: &Overcommit<'_>) -> Option<Vec<Holdout>> {
        let mut holdouts = Vec::new();
        for node in self.0.state.read().nodes.values().filter(|node| node.is_managed()) {
            let result = overcommit.result(&node.name)?;
            let later_release = annotations::newer_version(&node.annotations);
            let failure =
                result.failure.or(later_release.map(|_| "a later release has marked it; use that one".into()));
            if failure.is_none() && !result.held_up {
                return None;
            }
            holdouts.push(Holdout { node: node.name.clone(), failure });
        }
        Some(holdouts)
    }

    async fn annotate_configs(&self, is_released: bool) -> Result<Vec<String>, ApiError> {
        let kind = kind_of::<NodeOvercommitConfig>();
        self.annotate(&kind, self.0.reader.list_raw(&kind).await?, is_released).await
    }

    /// A controller keeps no finalizer for a registration that is suspended, and goes on rolling it out.
    async fn annotate_registrations(&self, is_released: bool) -> Result<Vec<String>, ApiError> {
        let kind = kind_of::<KatalystCustomConfig>();
        self.annotate(&kind, self.list_if_allowed(&kind).await?, is_released).await
    }

    /// The chart's own job may read only the Lease in its namespace, so that is looked for first.
    async fn annotate_leases(&self, is_released: bool) -> Result<Vec<String>, ApiError> {
        let kind = kind_of::<Lease>();
        let leases = match self.0.reader.get(&kind, &ObjectKey::new(self.0.reader.namespace(), LEASE)).await {
            Ok(Some(lease)) => Ok(vec![lease]),
            _ => self.0.reader.list_named(&kind, LEASE).await,
        };
        self.annotate(&kind, unless_forbidden(leases)?, is_released).await
    }

    async fn annotate(
        &self,
        kind: &GroupVersionResource,
        objects: Vec<RawObject>,
        is_released: bool,
    ) -> Result<Vec<String>, ApiError> {
        let mut changed = Vec::new();
        for object in objects {
            let is_for_good =
                object.annotations().get(keys::RELEASED).is_some_and(|value| value == keys::RELEASED_FOR_GOOD);
            if plimsoll_api::is_released(&object) != is_released && !is_for_good {
                let metadata = json!({ "annotations": { keys::RELEASED: is_released.then_some("true") } });
                self.patch_metadata(kind, &object, metadata).await?;
                changed.push(object.key().to_string());
            }
        }
        Ok(changed)
    }

    async fn remove_finalizers(&self, kind: &GroupVersionResource, removed: &mut Vec<String>) -> Result<(), ApiError> {
        for object in self.list_if_allowed(kind).await?.into_iter().filter(|it| !it.finalizers().is_empty()) {
            let managers = self.0.reader.managed_fields(kind, &object.key()).await?;
            let (ours, others): (Vec<_>, Vec<_>) =
                object.finalizers().iter().partition(|name| has_set(&managers, name));
            if !ours.is_empty() {
                let metadata = json!({ "resourceVersion": object.resource_version(), "finalizers": others });
                self.patch_metadata(kind, &object, metadata).await?;
                removed.push(format!("the finalizer of {} {}", kind.resource, object.key()));
            }
        }
        Ok(())
    }

    /// A kind that the controller may not see has none of its finalizers.
    async fn list_if_allowed(&self, kind: &GroupVersionResource) -> Result<Vec<RawObject>, ApiError> {
        unless_forbidden(self.0.reader.list_raw(kind).await)
    }

    async fn patch_metadata(
        &self,
        kind: &GroupVersionResource,
        object: &RawObject,
        metadata: Value,
    ) -> Result<(), ApiError> {
        self.0.writer.send_unless_gone(Write::patch(kind, object.key(), json!({ "metadata": metadata }))).await?;
        Ok(())
    }
}

fn unless_forbidden(objects: Result<Vec<RawObject>, ApiError>) -> Result<Vec<RawObject>, ApiError> {
    match objects {
        Err(error) if error.is_forbidden() => {
            tracing::warn!("{error}");
            Ok(Vec::new())
        }
        result => result,
    }
}

/// Katalyst's finalizers have the same names, and it may still be running.
fn has_set(managers: &[ManagedFieldsEntry], finalizer: &str) -> bool {
    let own = managers.iter().filter(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER));
    let mut fields = own.filter_map(|entry| entry.fields_v1.as_ref());
    fields.any(|fields| fields.0["f:metadata"]["f:finalizers"].get(format!("v:{}", json!(finalizer))).is_some())
}
