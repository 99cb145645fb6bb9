//! The objects that register an admission step with the API server.

use plimsoll_core::config::ObjectKey;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::mode::Support;
use super::{backstop, cel, policy, webhook};
use crate::registration::{AdmissionObject, Manifest};

/// The name of every one of them.
const NAME: &str = "overcommit.plimsoll.dev";

pub(super) const WEBHOOK: AdmissionObject = AdmissionObject::v1("MutatingWebhookConfiguration", NAME);
const BACKSTOP: AdmissionObject = AdmissionObject::v1("ValidatingAdmissionPolicy", NAME);
const BACKSTOP_BINDING: AdmissionObject = AdmissionObject::v1("ValidatingAdmissionPolicyBinding", NAME);

pub(super) const BACKSTOP_OBJECTS: [AdmissionObject; 2] = [BACKSTOP_BINDING, BACKSTOP];

fn policy_and_binding(version: &'static str) -> [AdmissionObject; 2] {
    ["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"].map(|kind| AdmissionObject {
        kind,
        version,
        name: NAME,
    })
}

/// Those of both modes that the API server serves, the ones that refuse writes first.
pub(super) fn all(support: Support) -> impl Iterator<Item = AdmissionObject> {
    BACKSTOP_OBJECTS.into_iter().chain([WEBHOOK]).chain(support.policy_version.into_iter().flat_map(policy_and_binding))
}

/// The webhook, and its backstop if that is on.
pub(super) fn for_the_webhook(endpoint: &Endpoint, ca_bundle: &str) -> Vec<Manifest> {
    let backstop = endpoint.options.backstop.then(backstop_objects).into_iter().flatten();
    [webhook_object(endpoint, ca_bundle)].into_iter().chain(backstop).collect()
}

fn rules() -> Value {
    json!([{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes/status"] }])
}

/// Keeps nodes that are in no pool, and the controller's own writes, out of the admission step altogether.
///
/// A write that needs no change must still match: only a step that matched is run again after a later one.
fn is_overcommitted() -> Value {
    let expression = format!("({}) || ({})", cel::is_ours_to_admit(), cel::is_probe());
    json!({ "name": "overcommitted", "expression": expression })
}

// Every step ignores its own failure, or a fault in it would keep every node from reporting. The mutating ones ask to
// run again after any other, so that they have the last word.

pub(super) fn for_the_policy(version: &'static str, service_account: Option<ObjectKey>) -> [Manifest; 2] {
    let (variables, mutations) = policy::variables_and_mutations();
    let [policy, binding] = policy_and_binding(version);
    let while_installed = service_account.map(|account| {
        json!({ "name": "installed-or-overfull", "expression": cel::is_installed_or_overfull(&account.namespace, &account.name) })
    });
    let spec = json!({
        "matchConstraints": { "resourceRules": rules() },
        "matchConditions": Vec::from_iter([is_overcommitted()].into_iter().chain(while_installed)),
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "variables": variables,
        "mutations": mutations,
    });
    [policy.with("spec", spec), binding.with("spec", json!({ "policyName": NAME }))]
}

fn webhook_object(endpoint: &Endpoint, ca_bundle: &str) -> Manifest {
    let webhook = json!({
        "name": NAME,
        "clientConfig": endpoint.client_config(webhook::PATH, ca_bundle),
        "rules": rules(),
        "matchConditions": [is_overcommitted()],
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "timeoutSeconds": 3,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    WEBHOOK.with("webhooks", json!([webhook]))
}

fn backstop_objects() -> [Manifest; 2] {
    let (variables, validations) = backstop::variables_and_validations();
    let spec = json!({
        "matchConstraints": { "resourceRules": rules() },
        "matchConditions": [{ "name": "overcommitted", "expression": cel::is_ours_to_admit() }],
        "failurePolicy": "Ignore",
        "variables": variables,
        "validations": validations,
    });
    [
        BACKSTOP.with("spec", spec),
        BACKSTOP_BINDING.with("spec", json!({ "policyName": NAME, "validationActions": ["Deny"] })),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generated_cel_is_as_reviewed() {
        insta::assert_json_snapshot!(
            "policy",
            for_the_policy("v1", Some(ObjectKey::new("ns", "account"))).map(|(_, object)| object)
        );
        insta::assert_json_snapshot!("backstop", backstop_objects().map(|(_, object)| object));
    }
}
