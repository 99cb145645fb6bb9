//! Whether another program's webhook or policy may change a Node's status after Plimsoll's policy has.

use futures::StreamExt;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{Resource, ResourceExt};
use plimsoll_api::config::RawObject;
use plimsoll_kube::{Freshness, publish};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::objects::{self, NAME};
use crate::access::Reader;
use crate::state::{Store, Versioned};

/// Keeps `has_rivals` current, for ever. It is `None` at first, and true whenever that cannot be known.
pub(super) async fn follow(reader: &Reader, policy_version: &'static str, has_rivals: &watch::Sender<Option<bool>>) {
    let mut webhook_changes = reader.watch("", |configuration: MutatingWebhookConfiguration| {
        let rules =
            json!(Vec::from_iter(configuration.webhooks.iter().flatten().flat_map(|it| it.rules.iter().flatten())));
        digest(configuration, &rules)
    });
    let [policy, _] = objects::policy_and_binding(policy_version);
    let mut policy_changes = reader.watch_raw(&policy.resource(), |policy: RawObject| {
        let rules = policy.spec["matchConstraints"]["resourceRules"].clone();
        digest(policy, &rules)
    });
    let mut webhooks = Store::default();
    let mut policies = Store::default();
    loop {
        tokio::select! {
            Some(change) = webhook_changes.next() => drop(webhooks.apply(change)),
            Some(change) = policy_changes.next() => drop(policies.apply(change)),
        }
        let stores = [&webhooks, &policies];
        if !stores.iter().any(|store| matches!(store.freshness(), Freshness::Awaited)) {
            publish(has_rivals, Some(stores.iter().any(|store| !store.is_current() || store.values().any(|it| *it))));
        }
    }
}

fn digest(object: impl Resource, rules: &Value) -> Versioned<String, bool> {
    let name = object.name_any();
    let is_a_rival = name != NAME && rules.as_array().into_iter().flatten().any(covers_node_status);
    Versioned::new(object, name, |_| is_a_rival)
}

fn covers_node_status(rule: &Value) -> bool {
    let names = |field: &str, any_of: &[&str]| {
        rule[field].as_array().into_iter().flatten().any(|name| any_of.iter().any(|wanted| name == wanted))
    };
    // Upstream's matcher lets `nodes/*` and `*/*` stand for any subresource, and a bare `*` for none.
    names("apiGroups", &["", "*"])
        && names("operations", &["UPDATE", "*"])
        && names("resources", &["nodes/status", "nodes/*", "*/status", "*/*"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rule_that_reaches_a_nodes_status_counts() {
        for (group, operation, resource, want) in [
            ("", "UPDATE", "nodes/status", true),
            ("*", "*", "*/*", true),
            ("", "*", "nodes/*", true),
            ("*", "UPDATE", "*/status", true),
            ("*", "*", "*", false),
            ("", "UPDATE", "nodes", false),
            ("", "CREATE", "nodes/status", false),
            ("apps", "*", "*/*", false),
        ] {
            let rule = json!({ "apiGroups": [group], "operations": [operation], "resources": [resource] });
            assert_eq!(covers_node_status(&rule), want, "{rule}");
        }
    }
}
