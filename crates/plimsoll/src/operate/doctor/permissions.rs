//! Whether the daemons' service accounts have what the chart's roles grant.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use plimsoll_kube::{ApiCall, ApiError};
use serde::Deserialize;

use super::workloads::{Container, Workload};
use super::{Finding, Findings};

/// Made from the chart by `cargo xtask codegen`.
const GRANTED: &str = include_str!("permissions.json");

/// One verb on one resource.
#[derive(Deserialize)]
struct Permission {
    daemon: String,
    /// The flags of which a `false` makes it needless.
    #[serde(default)]
    flags: Vec<String>,
    /// It is needed only if this flag names its object.
    #[serde(rename = "namedBy")]
    named_by: Option<String>,
    /// A Role grants it, and not a ClusterRole.
    namespaced: bool,
    #[serde(flatten)]
    attributes: ResourceAttributes,
}

impl Permission {
    fn is_needed_by(&self, container: &Container) -> bool {
        let names_it = |names: &str| names.split(',').any(|name| self.attributes.name.as_deref() == Some(name));
        container.runs(&self.daemon)
            && self.flags.iter().all(|flag| container.is_surely_on(flag))
            && self.named_by.as_ref().is_none_or(|flag| container.flag(flag).is_some_and(names_it))
    }
}

pub(super) async fn check(client: &Client, workloads: &[Workload]) -> Findings {
    let permissions: Vec<Permission> = serde_json::from_str(GRANTED).unwrap_or_default();
    let mut findings = Vec::new();
    for workload in workloads {
        let namespace = &workload.namespace;
        let account = workload.pod.service_account_name.as_deref().unwrap_or("default");
        for container in &workload.pod.containers {
            let mut denied = Vec::new();
            for permission in permissions.iter().filter(|permission| permission.is_needed_by(container)) {
                if !is_allowed(client, namespace, account, permission).await? {
                    denied.push(describe(&permission.attributes));
                }
            }
            let message = format!("The service account {namespace}/{account} lacks permissions");
            let remedy = "Give it the chart's roles; see docs/security.md.";
            findings.extend(Finding::error("Forbidden", message, remedy).about(denied));
        }
    }
    Ok(findings)
}

async fn is_allowed(
    client: &Client,
    namespace: &str,
    account: &str,
    permission: &Permission,
) -> Result<bool, ApiError> {
    let attributes = ResourceAttributes {
        namespace: permission.namespaced.then(|| namespace.into()),
        ..permission.attributes.clone()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{account}")),
        groups: Some(vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]),
        resource_attributes: Some(attributes),
        ..SubjectAccessReviewSpec::default()
    };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let reviews = Api::<SubjectAccessReview>::all(client.clone());
    let review = reviews.create(&PostParams::default(), &review).in_order_to("review a permission").await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}

/// As `verb resource.group/subresource name`, less what it does not have.
fn describe(attributes: &ResourceAttributes) -> String {
    let ResourceAttributes { verb, resource, group, subresource, name, .. } = attributes;
    let mut text = String::new();
    for (separator, part) in [("", verb), (" ", resource), (".", group), ("/", subresource), (" ", name)] {
        if let Some(part) = part.as_ref().filter(|part| !part.is_empty()) {
            text += separator;
            text += part;
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_generated_permissions_can_be_read() {
        let permissions: Vec<Permission> = serde_json::from_str(GRANTED).unwrap();
        assert!(permissions.iter().any(|permission| describe(&permission.attributes) == "patch nodes/status"));
    }
}
