//! Keeps the finalizer and the status of each KatalystCustomConfig, and clears up after kinds that none names.

use std::collections::HashSet;

use kube::ResourceExt;
use plimsoll_api::config::{KatalystCustomConfig, REGISTRATION_FINALIZER, Untyped, kind_of};
use plimsoll_core::config::{Key, Kind, Objection, Registration, Verdict};
use plimsoll_kube::{ApiError, Doing};
use serde_json::json;

use super::Term;
use super::state::{State, admit};
use super::status::Condition;
use super::write::Subject;
use crate::ConfigOptions;

enum Finding {
    /// With the targets that are not.
    Valid(Vec<String>),
    Invalid(Objection),
    FreeToGo,
}

pub(super) async fn reconcile(term: &Term<'_>) -> Result<(), ApiError> {
    let (findings, strays): (Vec<_>, Vec<_>) = {
        let (state, options) = (&mut *term.state(), &term.context.options.config);
        if !state.registrations.is_complete() {
            return Ok(());
        }
        forget_what_is_gone(state);
        let judge = |(object, read): &(Untyped, _)| Some((object.clone(), judge(state, options, object, read)?));
        let strays = (state.revisions.iter())
            .filter(|(name, stored)| !state.is_named(&stored.kind.crd_name(), options) && !state.spared.contains(*name))
            .map(|(name, stored)| (name.clone(), stored.kind.clone(), stored.target.clone()));
        (state.registrations.values().filter_map(judge).collect(), strays.collect())
    };
    let (kind, mut result) = (kind_of::<KatalystCustomConfig>(), Ok(()));
    for (object, finding) in findings {
        result = describe(Subject { term, kind: &kind, object: &object }, finding).await.and(result);
    }
    for (name, kind, target) in strays {
        result = clear_up(term, name, &kind, &target).await.and(result);
    }
    result
}

/// A slip in a registration must not cost a live target its history.
async fn clear_up(term: &Term<'_>, revision: String, kind: &Kind, target: &Key) -> Result<(), ApiError> {
    let api = Untyped::api(term.context.client.clone(), kind, &target.namespace);
    match api.get(&target.name).doing(format!("read {} {target}", kind.resource)).await {
        Err(error) if error.is_not_found() || error.is_kind_missing() => term.delete_revision(&revision).await,
        Err(error) if !error.is_forbidden() => Err(error),
        _ => {
            term.state().spared.insert(revision);
            Ok(())
        }
    }
}

/// `None` until its targets have been listed and judged.
fn judge(state: &State, options: &ConfigOptions, object: &Untyped, registration: &Registration) -> Option<Finding> {
    let unless_leaving =
        |objection| if object.is_terminating() { Finding::FreeToGo } else { Finding::Invalid(objection) };
    if let Err(objection) = admit(registration, options) {
        return Some(unless_leaving(objection));
    }
    let live = state.admitted(options).filter(|(object, _)| !object.is_terminating()).map(|(_, rival)| rival);
    let (rules, kind) = (registration.rules(live), &registration.kind);
    let followed = state.kinds.get(&kind.crd_name()).filter(|followed| !followed.targets.is_awaited())?;
    Some(match (followed.targets.fault(), rules) {
        (Some(fault), _) if fault.is_kind_missing() && followed.kind == *kind => {
            unless_leaving(Objection::KindMissing(kind.clone()))
        }
        (_, Err(overlap @ Objection::Overlap(_))) => unless_leaving(overlap),
        (Some(fault), _) if fault.is_forbidden() => unless_leaving(Objection::KindForbidden(kind.clone())),
        (Some(_), _) => return None,
        (None, _) if object.is_terminating() => {
            let residue: Vec<_> =
                followed.targets.iter().map(|(key, _)| key).filter(|key| options.allows(key)).cloned().collect();
            if residue.is_empty() { Finding::FreeToGo } else { Finding::Invalid(Objection::Terminating(residue)) }
        }
        (None, Err(objection)) => Finding::Invalid(objection),
        (None, Ok(_)) if !followed.is_judged => return None,
        (None, Ok(_)) => {
            let invalid = followed.verdicts.iter().filter(|(_, verdict)| matches!(verdict, Verdict::Invalid(_)));
            let mut names: Vec<_> = invalid.map(|(key, _)| key.to_string()).collect();
            names.sort();
            Finding::Valid(names)
        }
    })
}

/// Makes at most one change, whose event queues the registrations again.
async fn describe(subject: Subject<'_>, finding: Finding) -> Result<(), ApiError> {
    let (fields, objection) = match finding {
        Finding::FreeToGo => return subject.set_finalizer(&[REGISTRATION_FINALIZER], false).await.map(drop),
        Finding::Valid(invalid) => {
            (json!({ "invalidTargetConfigList": (!invalid.is_empty()).then_some(invalid) }), None)
        }
        Finding::Invalid(objection) => (json!({}), Some((objection.reason(), objection.to_string()))),
    };
    let is_wanted = !plimsoll_api::is_released(subject.object);
    let is_settled = objection.is_none() || !is_wanted;
    if !subject.set_status(fields, &[Condition::valid(objection)]).await? && is_settled {
        subject.set_finalizer(&[REGISTRATION_FINALIZER], is_wanted).await?;
    }
    Ok(())
}

fn forget_what_is_gone(state: &mut State) {
    let targets = state.kinds.values().flat_map(|followed| followed.targets.values().map(|(object, _)| object));
    let objects = state.registrations.values().map(|(object, _)| object).chain(targets);
    let present: HashSet<_> = objects.filter_map(ResourceExt::uid).collect();
    state.spared.retain(|name| state.revisions.get(name).is_some());
    state.written.retain(|uid, _| present.contains(uid));
}
