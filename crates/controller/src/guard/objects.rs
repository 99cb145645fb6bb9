//! The objects that register the guard with the API server.

use std::time::Duration;

use plimsoll_api::overcommit::keys;
use plimsoll_api::placement::GUARD as NAME;
use plimsoll_core::config::ObjectKey;
use serde_json::{Value, json};

use super::probe::PROBE_POD;
use super::server::{BINDING_PATH, DAEMON_POD_PATH};
use crate::admission::Endpoint;
use crate::registration::{AdmissionObject, Manifest};

pub(super) const WEBHOOKS: AdmissionObject = AdmissionObject::v1("ValidatingWebhookConfiguration", NAME);
const DELETION_POLICY: AdmissionObject = AdmissionObject::v1("ValidatingAdmissionPolicy", NAME);
const DELETION_BINDING: AdmissionObject = AdmissionObject::v1("ValidatingAdmissionPolicyBinding", NAME);
const TAINTS: &str = "taints.plimsoll.dev";
pub(crate) const WHILE_TAINTED: [AdmissionObject; 2] = [
    AdmissionObject::v1("ValidatingAdmissionPolicyBinding", TAINTS),
    AdmissionObject::v1("ValidatingAdmissionPolicy", TAINTS),
];
pub(crate) const ALL: [AdmissionObject; 5] =
    [WEBHOOKS, DELETION_BINDING, DELETION_POLICY, WHILE_TAINTED[0], WHILE_TAINTED[1]];

/// How long the API server waits for the review of a binding.
pub(super) const BINDING_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for a DaemonSet's pod, which waits for its node to be written.
pub(super) const DAEMON_POD_TIMEOUT: Duration = Duration::from_secs(10);

/// What the API server sends to the guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scope {
    Everything,
    /// While it cannot reach the guard, or else every binding would wait for the timeout.
    OnlyProbes,
}

/// The namespaces whose pods are bound without a review, so that no fault of the guard can keep the cluster or
/// Plimsoll from starting. `default` holds workloads, even where Plimsoll is run in it.
pub(super) fn exempt_namespaces(own: Option<&str>) -> Vec<String> {
    let own = own.filter(|own| !["kube-system", "default"].contains(own));
    ["kube-system"].into_iter().chain(own).map(Into::into).collect()
}

pub(super) fn webhooks(endpoint: &Endpoint, ca_bundle: &str, scope: Scope) -> Manifest {
    let webhook = |name: &str, path, resources: Value, timeout: Duration| {
        json!({
            "name": name,
            "clientConfig": endpoint.client_config(path, ca_bundle),
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources }],
            "failurePolicy": "Ignore",
            "timeoutSeconds": timeout.as_secs(),
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        })
    };
    let mut bindings = webhook(NAME, BINDING_PATH, json!(["pods/binding", "bindings"]), BINDING_TIMEOUT);
    let exempt = exempt_namespaces(Some(&endpoint.namespace));
    bindings["namespaceSelector"] = json!({ "matchExpressions": [{ "key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": exempt }] });

    // This one never refuses, so it can cover kube-system, where the DaemonSets that preempt are.
    let mut daemon_pods = webhook(&format!("daemons.{NAME}"), DAEMON_POD_PATH, json!(["pods"]), DAEMON_POD_TIMEOUT);
    daemon_pods["objectSelector"] =
        json!({ "matchExpressions": [{ "key": "controller-revision-hash", "operator": "Exists" }] });
    let is_of_a_daemon_set = "object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')";
    daemon_pods["matchConditions"] = json!([{ "name": "of-a-daemon-set", "expression": is_of_a_daemon_set }]);

    let webhooks = if scope == Scope::Everything {
        json!([bindings, daemon_pods])
    } else {
        bindings["matchConditions"] =
            json!([{ "name": "probe", "expression": format!("request.name == '{PROBE_POD}'") }]);
        json!([bindings])
    };
    let (object, mut manifest) = WEBHOOKS.with("webhooks", webhooks);
    // AKS would otherwise rewrite the namespace selectors, and the controller would write them back.
    manifest["metadata"]["annotations"] = json!({ "admissions.enforcer/disabled": "true" });
    (object, manifest)
}

/// A Node that is deleted under a live kubelet comes back at its physical size, and the kubelet fails the pods beyond it.
pub(super) fn deletion_policy() -> [Manifest; 2] {
    let is_safe = [
        // Karpenter starts a drain by deleting the Node, which its finalizer keeps until the pods have left.
        "size(oldObject.metadata.?finalizers.orValue([])) > 0",
        // The machine is going, and the annotation may not have caught up with the drain.
        "oldObject.spec.?taints.orValue([]).exists(taint, taint.key == 'ToBeDeletedByClusterAutoscaler')",
        "!oldObject.status.?conditions.orValue([]).exists(c, c.type == 'Ready' && c.status == 'True')",
    ];
    let is_overfull = format!("'{}' in oldObject.metadata.?annotations.orValue({{}})", keys::OVERFULL);
    let spec = json!({
        "matchConstraints": {
            "resourceRules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["nodes"] }],
        },
        "matchConditions": [{ "name": "overfull", "expression": is_overfull }],
        "failurePolicy": "Ignore",
        "validations": [{
            "expression": is_safe.join(" || "),
            "reason": "Forbidden",
            "message": "this node's pods request more than it physically has, so its kubelet would fail some of them \
                        when it registers again; run `kubectl drain` on it first, or shut the machine down and wait \
                        until it is NotReady",
        }],
    });
    let binding = json!({ "policyName": NAME, "validationActions": ["Deny"] });
    [DELETION_POLICY.with("spec", spec), DELETION_BINDING.with("spec", binding)]
}

/// Only the controller can lift its taints, and `kubectl delete` would take its permissions before it is stopped.
pub(super) fn permissions_policy(role: &str, account: &ObjectKey) -> [Manifest; 2] {
    let rule = |group: &str, resources: &[&str]| json!({ "apiGroups": [group], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": resources });
    let rules =
        [rule("rbac.authorization.k8s.io", &["clusterroles", "clusterrolebindings"]), rule("", &["serviceaccounts"])];
    let is_ours = format!(
        "[oldObject.metadata.?namespace.orValue(''), oldObject.metadata.name] in {}",
        json!([["", role], [account.namespace, account.name]])
    );
    let spec = json!({
        "matchConstraints": { "resourceRules": rules },
        "matchConditions": [{ "name": "the-controllers", "expression": is_ours }],
        "failurePolicy": "Ignore",
        "validations": [{
            "expression": "false",
            "reason": "Forbidden",
            "message": "Plimsoll's controller needs this to lift its taints from nodes, which it does as it stops; delete \
                        its Deployment and try again; if none runs, run `plimsoll release --wait`, or to leave the taints \
                        `kubectl delete validatingadmissionpolicybinding taints.plimsoll.dev`",
        }],
    });
    let [binding, policy] = WHILE_TAINTED;
    [policy.with("spec", spec), binding.with("spec", json!({ "policyName": TAINTS, "validationActions": ["Deny"] }))]
}
