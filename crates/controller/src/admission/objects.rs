//! The objects that register an admission step with the API server.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use plimsoll_api::overcommit::keys;
use serde_json::{Value, json};

use super::mode::{Mode, Support};
use super::{backstop, cel, policy, webhook};
use crate::context::Context;

pub(super) const GROUP: &str = "admissionregistration.k8s.io";
/// The name of every one of them.
pub(super) const NAME: &str = "overcommit.plimsoll.dev";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    pub(super) name: &'static str,
    version: &'static str,
}

pub(super) const WEBHOOK: Kind = Kind { name: "MutatingWebhookConfiguration", version: "v1" };
const BACKSTOP: Kind = Kind { name: "ValidatingAdmissionPolicy", version: "v1" };
const BACKSTOP_BINDING: Kind = Kind { name: "ValidatingAdmissionPolicyBinding", version: "v1" };

pub(super) const BACKSTOP_KINDS: [Kind; 2] = [BACKSTOP_BINDING, BACKSTOP];

fn policy_kinds(version: &'static str) -> [Kind; 2] {
    ["MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding"].map(|name| Kind { name, version })
}

impl Kind {
    /// The kinds of both modes that the API server serves, the ones that refuse writes first.
    pub(super) fn all(support: Support) -> impl Iterator<Item = Self> {
        [BACKSTOP_BINDING, BACKSTOP, WEBHOOK]
            .into_iter()
            .chain(support.policy_version.into_iter().flat_map(policy_kinds))
    }

    pub(super) fn api(self, client: &Client) -> Api<DynamicObject> {
        Api::all_with(client.clone(), &ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, self.version, self.name)))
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

/// The objects for the mode in use, or why there can be none.
pub(super) fn wanted(
    context: &Context,
    support: Support,
    ca_bundle: Option<&str>,
) -> Result<Vec<(Kind, Value)>, String> {
    match (support.mode, support.policy_version, ca_bundle) {
        (Mode::Policy, Some(version), _) => Ok(policy_objects(version).into()),
        (Mode::Policy, None, _) => {
            Err("the API server serves no MutatingAdmissionPolicy; turn that feature on, or use --enforce auto".into())
        }
        (Mode::Webhook, _, None) => Err("the webhook has no certificate; the controller's log says why".into()),
        (Mode::Webhook, _, Some(ca_bundle)) => {
            let backstop = context.options.admission.backstop.then(backstop_objects).into_iter().flatten();
            Ok([webhook_object(context, ca_bundle)].into_iter().chain(backstop).collect())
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

fn policy_objects(version: &'static str) -> [(Kind, Value); 2] {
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

fn webhook_object(context: &Context, ca_bundle: &str) -> (Kind, Value) {
    let options = &context.options.admission;
    let mut client_config = match &options.webhook_url {
        Some(base) => json!({ "url": format!("{}{}", base.to_string().trim_end_matches('/'), webhook::PATH) }),
        None => {
            json!({
                "service": { "namespace": context.namespace, "name": options.webhook_service, "path": webhook::PATH },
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

fn backstop_objects() -> [(Kind, Value); 2] {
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
