//! What a victim's controller would do about its eviction.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use plimsoll_api::config::RawObject;
use plimsoll_core::config::{GroupVersionResource, ObjectKey};
use plimsoll_core::relief::Exemption;
use plimsoll_kube::ApiError;
use serde_json::Value;

use crate::access::Reader;
use crate::state::PodEntry;

const DEFAULT_BACKOFF_LIMIT: u64 = 6;

/// The workload that is to get the Event, or why the pod has to stay. Its controller may not have seen the last
/// `unseen` evictions yet.
pub(super) async fn inspect(
    reader: &Reader,
    pod: &PodEntry,
    unseen: usize,
) -> Result<Result<ObjectReference, Exemption>, ApiError> {
    let Some(controller) = pod.controller() else { return Ok(Err(Exemption::NotReplaced)) };
    let namespace = pod.key().namespace;
    let reference = |api_version: &str, kind: &str, name: &str, uid: &str| ObjectReference {
        api_version: Some(api_version.into()),
        kind: Some(kind.into()),
        namespace: Some(namespace.clone()),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    };
    let own = reference(&controller.api_version, &controller.kind, &controller.name, &controller.uid);
    let (group, resource) = match (controller.api_version.as_str(), controller.kind.as_str()) {
        ("apps/v1", "ReplicaSet") => ("apps", "replicasets"),
        ("apps/v1", "StatefulSet") => ("apps", "statefulsets"),
        ("batch/v1", "Job") => ("batch", "jobs"),
        _ => return Ok(Ok(own)),
    };
    let kind = GroupVersionResource { group: group.into(), version: "v1".into(), resource: resource.into() };
    // The garbage collector is about to delete a pod whose controller is gone, so evicting it loses nothing.
    let Some(object) = reader.get(&kind, &ObjectKey::new(&namespace, &controller.name)).await? else {
        return Ok(Ok(own));
    };
    if let Some(why) = objection(&object, resource == "jobs", unseen) {
        return Ok(Err(why));
    }
    let top = object.owner_references().iter().find(|owner| owner.controller == Some(true));
    Ok(Ok(top.map_or(own, |top| reference(&top.api_version, &top.kind, &top.name, &top.uid))))
}

fn objection(controller: &RawObject, is_a_job: bool, unseen: usize) -> Option<Exemption> {
    let objections = [
        (controller.metadata.deletion_timestamp.is_some(), Exemption::NotReplaced),
        (controller.spec["template"]["spec"]["nodeName"].is_string(), Exemption::NamesItsNode),
        (is_a_job && !job_survives(&controller.spec, &controller.status, unseen), Exemption::NoRetriesLeft),
    ];
    objections.into_iter().find(|&(applies, _)| applies).map(|(_, why)| why)
}

/// An evicted pod counts as a failure of its Job, unless a rule says otherwise. Of those the first that matches counts,
/// and one for exit codes may well match.
fn job_survives(spec: &Value, status: &Value, unseen: usize) -> bool {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    for rule in items(&spec["podFailurePolicy"]["rules"]) {
        let is_for_evictions = items(&rule["onPodConditions"]).iter().any(|it| it["type"] == "DisruptionTarget");
        match rule["action"].as_str() {
            Some("Ignore") if is_for_evictions => return true,
            Some("FailJob" | "FailIndex") if is_for_evictions || rule["onExitCodes"].is_object() => return false,
            _ => {}
        }
    }
    let limit =
        spec["backoffLimitPerIndex"].as_u64().or(spec["backoffLimit"].as_u64()).unwrap_or(DEFAULT_BACKOFF_LIMIT);
    let not_yet_counted = (unseen + items(&status["uncountedTerminatedPods"]["failed"]).len()) as u64;
    let failures = [&status["failed"], &status["terminating"]].into_iter().filter_map(Value::as_u64);
    failures.fold(not_yet_counted, u64::saturating_add) < limit
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_is_not_made_to_fail() {
        let on_eviction = |action| json!({ "action": action, "onPodConditions": [{ "type": "DisruptionTarget" }] });
        let on_exit = json!({ "action": "FailJob", "onExitCodes": { "operator": "NotIn", "values": [0] } });
        for (limit, rules, status, want) in [
            (6, json!([]), json!({ "failed": 5 }), true),
            (6, json!([]), json!({ "failed": 5, "terminating": 1 }), false),
            (0, json!([]), json!({}), false),
            (0, json!([on_eviction("Ignore"), on_exit]), json!({}), true),
            (6, json!([on_exit, on_eviction("Ignore")]), json!({}), false),
            (6, json!([on_eviction("FailJob")]), json!({}), false),
        ] {
            let spec = json!({ "backoffLimit": limit, "podFailurePolicy": { "rules": rules } });
            assert_eq!(job_survives(&spec, &status, 0), want, "{spec} {status}");
        }
        assert!(!job_survives(&json!({ "backoffLimit": 1 }), &json!({}), 1));
    }
}
