//! Keeps the finalizer and the status of each KatalystCustomConfig, and clears up after kinds that none names.

use std::collections::HashSet;

use kube::ResourceExt;
use plimsoll_api::config::{KatalystCustomConfig, REGISTRATION_FINALIZER, RawObject, kind_of};
use plimsoll_core::config::{GroupVersionResource, ObjectKey, Registration, RegistrationError, Validity};
use plimsoll_kube::{ApiError, Freshness};
use serde_json::json;

use super::ConfigController;
use super::state::{State, admit};
use super::status::Condition;
use super::write::Subject;
use crate::options::ConfigOptions;

/// What a registration comes to.
enum Finding {
    /// With the targets that are not.
    Valid(Vec<String>),
    Invalid(RegistrationError),
    FreeToGo,
}

pub(super) async fn reconcile(controller: &ConfigController<'_>) -> Result<(), ApiError> {
    let mut findings = Vec::new();
    let mut unregistered_revisions = Vec::new();
    {
        let state = &mut *controller.state();
        if !state.registrations.is_current() {
            return Ok(());
        }
        forget_what_is_gone(state);
        for (object, registration) in state.registrations.values() {
            findings.extend(validate(state, controller.options, object, registration).map(|it| (object.clone(), it)));
        }
        for (name, stored) in state.revisions.iter().filter_map(|(name, stored)| Some((name, stored.as_ref()?))) {
            if !state.is_named(&stored.kind.crd_name(), controller.options) && !state.spared.contains(name) {
                unregistered_revisions.push((name.clone(), stored.kind.clone(), stored.target.clone()));
            }
        }
    }
    let kind = kind_of::<KatalystCustomConfig>();
    let mut result = Ok(());
    for (object, finding) in findings {
        result = describe(Subject { controller, kind: &kind, object: &object }, finding).await.and(result);
    }
    for (name, kind, target) in unregistered_revisions {
        result = clear_up(controller, name, &kind, &target).await.and(result);
    }
    result
}

/// A slip in a registration must not cost a live target its history.
async fn clear_up(
    controller: &ConfigController<'_>,
    revision: String,
    kind: &GroupVersionResource,
    target: &ObjectKey,
) -> Result<(), ApiError> {
    match controller.context.reader.get(kind, target).await {
        Ok(None) => controller.delete_revision(&revision).await,
        Err(error) if !error.is_forbidden() => Err(error),
        _ => {
            controller.state().spared.insert(revision);
            Ok(())
        }
    }
}

/// `None` until its targets have been listed and validated.
fn validate(
    state: &State,
    options: &ConfigOptions,
    object: &RawObject,
    registration: &Registration,
) -> Option<Finding> {
    let unless_leaving = |error| if object.is_terminating() { Finding::FreeToGo } else { Finding::Invalid(error) };
    if let Err(error) = admit(registration, options) {
        return Some(unless_leaving(error));
    }
    let live = state.admitted(options).filter(|(object, _)| !object.is_terminating()).map(|(_, rival)| rival);
    let rules = registration.rules(live);
    let kind = &registration.kind;
    let watched = state
        .kinds
        .get(&kind.crd_name())
        .filter(|watched| !matches!(watched.targets.freshness(), Freshness::Awaited))?;
    Some(match (watched.targets.freshness().error(), rules) {
        (Some(fault), _) if fault.is_kind_missing() && watched.kind == *kind => {
            unless_leaving(RegistrationError::KindMissing(kind.clone()))
        }
        (_, Err(overlap @ RegistrationError::Overlap(_))) => unless_leaving(overlap),
        (Some(fault), _) if fault.is_forbidden() => unless_leaving(RegistrationError::KindForbidden(kind.clone())),
        (Some(_), _) => return None,
        (None, _) if object.is_terminating() => {
            let residue: Vec<_> =
                watched.targets.iter().map(|(key, _)| key).filter(|key| options.allows(key)).cloned().collect();
            if residue.is_empty() {
                Finding::FreeToGo
            } else {
                Finding::Invalid(RegistrationError::Terminating(residue))
            }
        }
        (None, Err(error)) => Finding::Invalid(error),
        (None, Ok(_)) if !watched.is_validated => return None,
        (None, Ok(_)) => {
            let invalid = watched.validities.iter().filter(|(_, validity)| matches!(validity, Validity::Invalid(_)));
            let mut names: Vec<_> = invalid.map(|(key, _)| key.to_string()).collect();
            names.sort();
            Finding::Valid(names)
        }
    })
}

/// Makes at most one change, whose event queues the registrations again.
async fn describe(subject: Subject<'_>, finding: Finding) -> Result<(), ApiError> {
    let (fields, error) = match finding {
        Finding::FreeToGo => return subject.set_finalizer(&[REGISTRATION_FINALIZER], false).await.map(drop),
        Finding::Valid(invalid) => {
            (json!({ "invalidTargetConfigList": (!invalid.is_empty()).then_some(invalid) }), None)
        }
        Finding::Invalid(error) => (json!({}), Some((error.reason(), error.to_string()))),
    };
    let is_wanted = !plimsoll_api::is_released(subject.object);
    let is_settled = error.is_none() || !is_wanted;
    if !subject.set_status(fields, &[Condition::valid(error)]).await? && is_settled {
        subject.set_finalizer(&[REGISTRATION_FINALIZER], is_wanted).await?;
    }
    Ok(())
}

fn forget_what_is_gone(state: &mut State) {
    let targets = state.kinds.values().flat_map(|watched| watched.targets.values().map(|(object, _)| object));
    let objects = state.registrations.values().map(|(object, _)| object).chain(targets);
    let present: HashSet<_> = objects.filter_map(ResourceExt::uid).collect();
    state.spared.retain(|name| state.revisions.get(name).is_some());
    state.written.retain(|uid, _| present.contains(uid));
}
