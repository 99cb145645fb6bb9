//! The objects that register an admission step with the API server.

use plimsoll_api::overcommit::keys;
use plimsoll_core::config::ObjectKey;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::mode::Support;
use super::{backstop, cel, policy, webhook};
use crate::registration::{AdmissionObject, Manifest, without_an_owner};

/// The name of every one of them.
pub(super) const NAME: &str = "overcommit.plimsoll.dev";

pub(super) const WEBHOOK: AdmissionObject = AdmissionObject::v1("MutatingWebhookConfiguration", NAME);
const BACKSTOP: AdmissionObject = AdmissionObject::v1("ValidatingAdmissionPolicy", NAME);
const BACKSTOP_BINDING: AdmissionObject = AdmissionObject::v1("ValidatingAdmissionPolicyBinding", NAME);

pub(super) const BACKSTOP_OBJECTS: [AdmissionObject; 2] = [BACKSTOP_BINDING, BACKSTOP];

/// What the objects depend on in the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Surroundings {
    /// Every node with amounts to enforce has Plimsoll's label, so the step can pass the others by at no cost.
    pub(super) are_labelled: bool,
    /// Another step may change a status, so the policy has to run again after it. That doubles its cost.
    pub(super) has_rivals: bool,
    /// An over-full node needs the policy even when the installation is deleted.
    pub(super) must_outlast: bool,
}

impl Surroundings {
    fn object_selector(self) -> Value {
        let has_label = json!({ "matchExpressions": [{ "key": keys::MANAGED, "operator": "Exists" }] });
        if self.are_labelled { has_label } else { json!({}) }
    }

    fn match_constraints(self) -> Value {
        json!({ "resourceRules": rules(), "objectSelector": self.object_selector() })
    }
}

pub(super) fn policy_and_binding(version: &'static str) -> [AdmissionObject; 2] {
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
pub(super) fn for_the_webhook(endpoint: &Endpoint, ca_bundle: &str, surroundings: Surroundings) -> Vec<Manifest> {
    let backstop = endpoint.options.backstop.then(|| backstop_objects(surroundings)).into_iter().flatten();
    [webhook_object(endpoint, ca_bundle, surroundings)].into_iter().chain(backstop).collect()
}

fn rules() -> Value {
    json!([{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes/status"] }])
}

/// Keeps nodes that are in no pool, and the controller's own writes, out of the admission step altogether. Each step makes
/// the same test itself, and the policies do without this where they can: the API server converts both Nodes for it.
///
/// A write that needs no change must still match: only a step that matched is run again after a later one.
fn is_overcommitted() -> Value {
    let expression = format!("({}) || ({})", cel::is_ours_to_admit(), cel::is_probe());
    json!({ "name": "overcommitted", "expression": expression })
}

// Every step ignores its own failure, or a fault in it would keep every node from reporting. The mutating ones run again
// after any other, so that they have the last word.

/// `account` is the controller's.
pub(super) fn for_the_policy(
    version: &'static str,
    account: Option<&ObjectKey>,
    surroundings: Surroundings,
) -> [Manifest; 2] {
    let (variables, mutations) = policy::variables_and_mutations(account);
    let [policy, binding] = policy_and_binding(version);
    let spec = json!({
        "matchConstraints": surroundings.match_constraints(),
        "matchConditions": Vec::from_iter((!surroundings.are_labelled).then(is_overcommitted)),
        "failurePolicy": "Ignore",
        "reinvocationPolicy": if surroundings.has_rivals { "IfNeeded" } else { "Never" },
        "variables": variables,
        "mutations": mutations,
    });
    let manifests = [policy.with("spec", spec), binding.with("spec", json!({ "policyName": NAME }))];
    if surroundings.must_outlast { manifests.map(without_an_owner) } else { manifests }
}

fn webhook_object(endpoint: &Endpoint, ca_bundle: &str, surroundings: Surroundings) -> Manifest {
    let webhook = json!({
        "name": NAME,
        "clientConfig": endpoint.client_config(webhook::PATH, ca_bundle),
        "rules": rules(),
        "objectSelector": surroundings.object_selector(),
        // Or the controller's own writes would wait for a webhook that is away.
        "matchConditions": [is_overcommitted()],
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "timeoutSeconds": 3,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    WEBHOOK.with("webhooks", json!([webhook]))
}

fn backstop_objects(surroundings: Surroundings) -> [Manifest; 2] {
    let (variables, validations) = backstop::variables_and_validations();
    let spec = json!({
        "matchConstraints": surroundings.match_constraints(),
        "matchConditions": Vec::from_iter((!surroundings.are_labelled).then(is_overcommitted)),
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
        let usual = Surroundings { are_labelled: true, ..Surroundings::default() };
        insta::assert_json_snapshot!(
            "policy",
            for_the_policy("v1", Some(&ObjectKey::new("ns", "account")), usual).map(|(_, object)| object)
        );
        insta::assert_json_snapshot!("backstop", backstop_objects(usual).map(|(_, object)| object));
    }
}
