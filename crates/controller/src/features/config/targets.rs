//! Keeps the finalizers and statuses of one kind's targets, and deletes those that have expired.

use std::collections::BTreeMap;

use kube::ResourceExt;
use plimsoll_api::config::{HASH_ANNOTATION, RawObject, TARGET_FINALIZERS};
use plimsoll_core::config::{GroupVersionResource, ObjectKey, Target, TargetError, Validity};
use plimsoll_kube::ApiError;
use serde_json::{Value, json};

use super::counts::RolloutCounts;
use super::state::{Role, WatchedKind};
use super::status::{self, Condition};
use super::write::Subject;
use super::{ConfigController, Metrics};
use crate::metrics::show;

enum Step {
    Release,
    Delete,
    Describe { fields: Value, conditions: Box<[Condition; 3]>, validity: Validity, needs_finalizer: bool },
}

pub(super) async fn reconcile(controller: &ConfigController<'_>, crd: String) -> Result<(), ApiError> {
    let Some((kind, steps)) = plan(controller, &crd) else { return Ok(()) };
    let mut result = Ok(());
    for (object, step) in steps {
        result = take(Subject { controller, kind: &kind, object: &object }, step).await.and(result);
    }
    result
}

fn plan(controller: &ConfigController<'_>, crd: &str) -> Option<(GroupVersionResource, Vec<(RawObject, Step)>)> {
    let state = &mut *controller.state();
    let watched = state.kinds.get(crd)?;
    let is_held =
        |(object, _): &(RawObject, _)| object.finalizers().iter().any(|it| TARGET_FINALIZERS.contains(&it.as_str()));
    let is_released = watched.targets.is_current() && !watched.targets.values().any(is_held);
    if watched.role == Role::Retired && (is_released || watched.targets.is_out_of_reach()) {
        state.kinds.remove(crd);
        measure(&controller.metrics, crd, None);
        return None;
    }
    // The decision that is due queues the kind again.
    if !watched.is_validated || watched.role == Role::ByName {
        return None;
    }
    let mut registrations = state.registrations.values().filter(|(_, read)| read.kind.is_same_resource(&watched.kind));
    let is_leaving = registrations.all(|(object, _)| plimsoll_api::is_released(object));
    let counts = |(_, target): &(_, Target)| (target.key.clone(), RolloutCounts::of(target, &watched.apply_statuses));
    let counts_by_target = watched.targets.values().map(counts).collect();
    measure(&controller.metrics, crd, Some((watched, &counts_by_target)));
    let steps = watched.targets.values().map(|(object, target)| {
        let step = match watched.validities.get(&target.key) {
            None => Step::Release,
            Some(Validity::Expired) => Step::Delete,
            Some(validity) => {
                let progress = watched.progress.get(&target.key).copied().unwrap_or_default();
                let (fields, conditions) = status::of_target(
                    target,
                    validity,
                    progress,
                    counts_by_target.get(&target.key).unwrap_or(&RolloutCounts::default()),
                );
                let needs_finalizer = !is_leaving && *validity != Validity::Invalid(TargetError::NamespaceNotAllowed);
                Step::Describe { fields, conditions: Box::new(conditions), validity: validity.clone(), needs_finalizer }
            }
        };
        (object.clone(), step)
    });
    Some((watched.kind.clone(), steps.collect()))
}

/// Makes at most one change, whose event queues the kind again.
async fn take(subject: Subject<'_>, step: Step) -> Result<(), ApiError> {
    let (fields, conditions, validity, needs_finalizer) = match step {
        Step::Release => return subject.set_finalizer(&TARGET_FINALIZERS, false).await.map(drop),
        Step::Delete => return subject.delete().await,
        Step::Describe { fields, conditions, validity, needs_finalizer } => {
            (fields, conditions, validity, needs_finalizer)
        }
    };
    let object = subject.object;
    let hash = fields["currentHash"].clone();
    if subject.set_status(fields, &*conditions).await?
        || subject.set_finalizer(&TARGET_FINALIZERS, needs_finalizer).await?
    {
        return Ok(());
    }
    // Katalyst's older CRDs have no place for the hash in the status.
    let annotation = object.annotations().get(HASH_ANNOTATION);
    let needs_annotation =
        validity == Validity::Valid && (annotation.is_some() || object.status["currentHash"] != hash);
    if needs_annotation && json!(annotation) != hash {
        subject.patch_metadata(json!({ "annotations": { HASH_ANNOTATION: hash } })).await?;
    }
    Ok(())
}

/// Sets a kind's series, or removes them.
fn measure(metrics: &Metrics, crd: &str, found: Option<(&WatchedKind, &BTreeMap<ObjectKey, RolloutCounts>)>) {
    let (watched, counts_by_target) = found.unzip();
    let invalid =
        |it: &WatchedKind| it.validities.values().filter(|validity| matches!(validity, Validity::Invalid(_))).count();
    let total = |count: fn(&RolloutCounts) -> usize| {
        counts_by_target.map(|counts_by_target| counts_by_target.values().map(count).sum())
    };
    for (family, state, count) in [
        (&metrics.config_targets, "valid", watched.map(|watched| watched.progress.len())),
        (&metrics.config_targets, "invalid", watched.map(invalid)),
        (
            &metrics.config_nodes,
            "targeted",
            watched.map(|it| it.progress.values().map(|progress| progress.nodes).sum()),
        ),
        (&metrics.config_nodes, "updated", total(|counts| counts.updated)),
        (&metrics.config_nodes, "applied", total(|counts| counts.applied)),
        (&metrics.config_nodes, "failed", total(|counts| counts.failed)),
    ] {
        show(family, &[("kind", crd), ("state", state)], count.map(|count| count as f64));
    }
}
