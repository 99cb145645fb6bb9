//! Keeps the finalizers and statuses of one kind's targets, and deletes those that have expired.

use std::collections::BTreeMap;

use kube::ResourceExt;
use plimsoll_api::config::{HASH_ANNOTATION, TARGET_FINALIZERS, Untyped};
use plimsoll_core::config::{Fault, Key, Kind, Target, Verdict};
use plimsoll_kube::ApiError;
use serde_json::{Value, json};

use super::Term;
use super::state::{Followed, Role};
use super::status::{self, Condition};
use super::tally::Tally;
use super::write::Subject;
use crate::metrics::{Metrics, show};

enum Step {
    Release,
    Delete,
    Describe { fields: Value, conditions: Box<[Condition; 3]>, verdict: Verdict, needs_finalizer: bool },
}

pub(super) async fn reconcile(term: &Term<'_>, crd: String) -> Result<(), ApiError> {
    let Some((kind, steps)) = plan(term, &crd) else { return Ok(()) };
    let mut result = Ok(());
    for (object, step) in steps {
        result = take(Subject { term, kind: &kind, object: &object }, step).await.and(result);
    }
    result
}

fn plan(term: &Term<'_>, crd: &str) -> Option<(Kind, Vec<(Untyped, Step)>)> {
    let state = &mut *term.state();
    let followed = state.kinds.get(crd)?;
    let is_held =
        |(object, _): &(Untyped, _)| object.finalizers().iter().any(|it| TARGET_FINALIZERS.contains(&it.as_str()));
    let is_released = followed.targets.is_complete() && !followed.targets.values().any(is_held);
    if followed.role == Role::Retired && (is_released || followed.targets.is_out_of_reach()) {
        state.kinds.remove(crd);
        measure(&term.context.metrics, crd, None);
        return None;
    }
    // The decision that is due queues the kind again.
    if !followed.is_judged || followed.role == Role::ByName {
        return None;
    }
    let mut registrations = state.registrations.values().filter(|(_, read)| read.kind.is_same_resource(&followed.kind));
    let is_leaving = registrations.all(|(object, _)| plimsoll_api::is_released(object));
    let tally = |(_, target): &(_, Target)| (target.key.clone(), Tally::of(target, &followed.receipts));
    let tallies = followed.targets.values().map(tally).collect();
    measure(&term.context.metrics, crd, Some((followed, &tallies)));
    let steps = followed.targets.values().map(|(object, target)| {
        let step = match followed.verdicts.get(&target.key) {
            None => Step::Release,
            Some(Verdict::Expired) => Step::Delete,
            Some(verdict) => {
                let progress = followed.progress.get(&target.key).copied().unwrap_or_default();
                let (fields, conditions) =
                    status::of_target(target, verdict, progress, tallies.get(&target.key).unwrap_or(&Tally::default()));
                let needs_finalizer = !is_leaving && *verdict != Verdict::Invalid(Fault::NamespaceNotAllowed);
                Step::Describe { fields, conditions: Box::new(conditions), verdict: verdict.clone(), needs_finalizer }
            }
        };
        (object.clone(), step)
    });
    Some((followed.kind.clone(), steps.collect()))
}

/// Makes at most one change, whose event queues the kind again.
async fn take(subject: Subject<'_>, step: Step) -> Result<(), ApiError> {
    let (fields, conditions, verdict, needs_finalizer) = match step {
        Step::Release => return subject.set_finalizer(&TARGET_FINALIZERS, false).await.map(drop),
        Step::Delete => return subject.delete().await,
        Step::Describe { fields, conditions, verdict, needs_finalizer } => {
            (fields, conditions, verdict, needs_finalizer)
        }
    };
    let (object, hash) = (subject.object, fields["currentHash"].clone());
    if subject.set_status(fields, &*conditions).await?
        || subject.set_finalizer(&TARGET_FINALIZERS, needs_finalizer).await?
    {
        return Ok(());
    }
    // Katalyst's older CRDs have no place for the hash in the status.
    let annotation = object.annotations().get(HASH_ANNOTATION);
    let needs_annotation = verdict == Verdict::Valid && (annotation.is_some() || object.status["currentHash"] != hash);
    if needs_annotation && json!(annotation) != hash && !subject.term.context.options.dry_run {
        subject.patch_metadata(json!({ "annotations": { HASH_ANNOTATION: hash } })).await?;
    }
    Ok(())
}

/// Sets a kind's series, or removes them.
fn measure(metrics: &Metrics, crd: &str, found: Option<(&Followed, &BTreeMap<Key, Tally>)>) {
    let (followed, tallies) = found.unzip();
    let invalid = |it: &Followed| it.verdicts.values().filter(|verdict| matches!(verdict, Verdict::Invalid(_))).count();
    let total = |count: fn(&Tally) -> usize| tallies.map(|tallies| tallies.values().map(count).sum());
    for (family, state, count) in [
        (&metrics.config_targets, "valid", followed.map(|followed| followed.progress.len())),
        (&metrics.config_targets, "invalid", followed.map(invalid)),
        (
            &metrics.config_nodes,
            "targeted",
            followed.map(|it| it.progress.values().map(|progress| progress.nodes).sum()),
        ),
        (&metrics.config_nodes, "updated", total(|tally| tally.updated)),
        (&metrics.config_nodes, "applied", total(|tally| tally.applied)),
        (&metrics.config_nodes, "failed", total(|tally| tally.failed)),
    ] {
        show(family, &[("kind", crd), ("state", state)], count.map(|count| count as f64));
    }
}
