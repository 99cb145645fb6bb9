//! The objects that register an admission step with the API server.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::api::{ApiResource, GroupVersionKind, Preconditions};
use plimsoll_api::overcommit::keys;
use plimsoll_core::config::{GroupVersionResource, ObjectKey};
use plimsoll_kube::ApiError;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::mode::{GROUP, Mode, Support};
use super::{backstop, cel, policy, webhook};
use crate::access::Write;
use crate::context::Context;
use crate::options::Enforce;

/// The name of every one of them.
pub(super) const NAME: &str = "overcommit.plimsoll.dev";

/// The kind of one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct AdmissionKind {
    pub(super) name: &'static str,
    version: &'static str,
}

pub(super) const WEBHOOK: AdmissionKind = AdmissionKind { name: "MutatingWebhookConfiguration", version: "v1" };
const BACKSTOP: AdmissionKind = AdmissionKind { name: "ValidatingAdmissionPolicy", version: "v1" };
const BACKSTOP_BINDING: AdmissionKind = AdmissionKind { name: "ValidatingAdmissionPolicyBinding", version: "v1" };

pub(super) const BACKSTOP_KINDS: [AdmissionKind; 2] = [BACKSTOP_BINDING, BACKSTOP];

fn policy_kinds(version: &'static str) -> [AdmissionKind; 2] {
    ["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"].map(|name| AdmissionKind { name, version })
}

impl AdmissionKind {
    /// The kinds of both modes that the API server serves, the ones that refuse writes first.
    pub(super) fn all(support: Support) -> impl Iterator<Item = Self> {
        [BACKSTOP_BINDING, BACKSTOP, WEBHOOK]
            .into_iter()
            .chain(support.policy_version.into_iter().flat_map(policy_kinds))
    }

    pub(super) fn resource(self) -> GroupVersionResource {
        let plural = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, self.version, self.name)).plural;
        GroupVersionResource { group: GROUP.into(), version: self.version.into(), resource: plural }
    }

    pub(super) fn deletion(self) -> Write {
        Write::delete(&self.resource(), key(), Preconditions::default())
    }

    fn object(self, field: &str, content: Value) -> (Self, Value) {
        let metadata = json!({ "name": NAME, "labels": { "app.kubernetes.io/managed-by": "plimsoll" } });
        (
            self,
            json!({
                "apiVersion": format!("{GROUP}/{}", self.version),
                "kind": self.name,
                "metadata": metadata,
                field: content,
            }),
        )
    }
}

pub(super) fn key() -> ObjectKey {
    ObjectKey::new("", NAME)
}

/// Removes the objects of both modes, and returns the kinds that were there.
pub(crate) async fn unregister(context: &Context) -> Result<Vec<&'static str>, ApiError> {
    let mut removed = Vec::new();
    for kind in AdmissionKind::all(Support::discover(&context.reader, Enforce::Auto).await?) {
        if context.writer.send_unless_gone(kind.deletion()).await?.is_some() {
            removed.push(kind.name);
        }
    }
    Ok(removed)
}

/// The objects for the mode in use, or why there can be none.
pub(super) fn wanted(
    endpoint: &Endpoint,
    support: Support,
    ca_bundle: Option<&str>,
) -> Result<Vec<(AdmissionKind, Value)>, String> {
    match (support.mode, support.policy_version, ca_bundle) {
        (Mode::Policy, Some(version), _) => Ok(policy_objects(version).into()),
        (Mode::Policy, None, _) => {
            Err("the API server serves no MutatingAdmissionPolicy; turn that feature on, or use --enforce auto".into())
        }
        (Mode::Webhook, _, None) => Err("the webhook has no certificate; the controller's log says why".into()),
        (Mode::Webhook, _, Some(ca_bundle)) => {
            let backstop = endpoint.options.backstop.then(backstop_objects).into_iter().flatten();
            Ok([webhook_object(endpoint, ca_bundle)].into_iter().chain(backstop).collect())
        }
    }
}

fn rules() -> Value {
    json!([{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes/status"] }])
}

/// Keeps nodes that are in no pool, and the controller's own writes, out of the admission step altogether.
///
/// A write that needs no change must still match: only a step that matched is run again after a later one.
fn match_conditions() -> Value {
    let expression = format!("({}) || ({})", cel::is_ours_to_admit(), cel::is_probe());
    json!([{ "name": "overcommitted", "expression": expression }])
}

// Every step ignores its own failure, or a fault in it would keep every node from reporting. The mutating ones ask to
// run again after any other, so that they have the last word.

fn policy_objects(version: &'static str) -> [(AdmissionKind, Value); 2] {
    let (variables, mutations) = policy::variables_and_mutations();
    let [policy, binding] = policy_kinds(version);
    let spec = json!({
        "matchConstraints": { "resourceRules": rules() },
        "matchConditions": match_conditions(),
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "variables": variables,
        "mutations": mutations,
    });
    [policy.object("spec", spec), binding.object("spec", json!({ "policyName": NAME }))]
}

fn webhook_object(endpoint: &Endpoint, ca_bundle: &str) -> (AdmissionKind, Value) {
    let options = &endpoint.options;
    let mut client_config = match &options.webhook_url {
        Some(base) => json!({ "url": format!("{}{}", base.to_string().trim_end_matches('/'), webhook::PATH) }),
        None => {
            json!({
                "service": { "namespace": endpoint.namespace, "name": options.webhook_service, "path": webhook::PATH },
            })
        }
    };
    client_config["caBundle"] = json!(BASE64_STANDARD.encode(ca_bundle));
    let webhook = json!({
        "name": NAME,
        "clientConfig": client_config,
        "rules": rules(),
        "matchConditions": match_conditions(),
        "failurePolicy": "Ignore",
        "reinvocationPolicy": "IfNeeded",
        "timeoutSeconds": 3,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    WEBHOOK.object("webhooks", json!([webhook]))
}

fn backstop_objects() -> [(AdmissionKind, Value); 2] {
    let (variables, validations) = backstop::variables_and_validations();
    let spec = json!({
        "matchConstraints": { "resourceRules": rules() },
        "matchConditions": [{ "name": "overfull", "expression": cel::foreign_write_to_node_with(keys::OVERFULL) }],
        "failurePolicy": "Ignore",
        "variables": variables,
        "validations": validations,
    });
    [
        BACKSTOP.object("spec", spec),
        BACKSTOP_BINDING.object("spec", json!({ "policyName": NAME, "validationActions": ["Deny"] })),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generated_cel_is_as_reviewed() {
        insta::assert_json_snapshot!("policy", policy_objects("v1").map(|(_, object)| object));
        insta::assert_json_snapshot!("backstop", backstop_objects().map(|(_, object)| object));
    }
}
