//! Whether the daemons' service accounts may do their main work.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::PostParams;
use kube::{Api, Client};
use plimsoll_kube::ApiCall;

use super::workloads::Workload;
use super::{Finding, Findings};

/// The daemon, the flag whose `false` makes the rule needless, the verbs, and `resource.group[/subresource][ name]`.
const NEEDS: [(&str, &str, &str, &str); 17] = [
    ("agent", "", "list watch", "pods"),
    ("agent", "report", "list watch", "nodes"),
    ("agent", "topology", "get create patch", "noderesourcetopologies.topology.node.k8s.io"),
    ("agent", "report", "get create patch", "customnoderesources.node.katalyst.kubewharf.io"),
    ("agent", "report", "patch", "customnoderesources.node.katalyst.kubewharf.io/status"),
    ("agent", "dynamic-config", "list watch patch", "customnodeconfigs.config.katalyst.kubewharf.io"),
    ("agent", "dynamic-config", "get", "agentconfigs.config.plimsoll.dev"),
    ("controller", "", "list watch", "pods"),
    ("controller", "", "list watch patch", "nodes"),
    ("controller", "", "patch", "nodes/status"),
    ("controller", "", "list watch", "nodeovercommitconfigs.overcommit.katalyst.kubewharf.io"),
    ("controller", "", "list watch", "customnoderesources.node.katalyst.kubewharf.io"),
    ("controller", "", "get update", "leases.coordination.k8s.io plimsoll-controller"),
    ("controller", "", "patch", "mutatingwebhookconfigurations.admissionregistration.k8s.io overcommit.plimsoll.dev"),
    ("controller", "", "patch", "mutatingadmissionpolicies.admissionregistration.k8s.io overcommit.plimsoll.dev"),
    ("controller", "dynamic-config", "list watch", "katalystcustomconfigs.config.katalyst.kubewharf.io"),
    ("controller", "dynamic-config", "patch", "customnodeconfigs.config.katalyst.kubewharf.io/status"),
];

pub(super) async fn check(client: &Client, workloads: &[Workload]) -> Findings {
    let reviews = Api::<SubjectAccessReview>::all(client.clone());
    let mut findings = Vec::new();
    let containers = workloads.iter().flat_map(|it| it.pod.containers.iter().map(move |container| (it, container)));
    for (workload, container) in containers.filter(|(_, container)| container.name == "plimsoll") {
        let namespace = &workload.namespace;
        let account = workload.pod.service_account_name.as_deref().unwrap_or("default");
        let has = |argument: &str| container.words().any(|given| given == argument);
        let needs = NEEDS.iter().filter(|(daemon, flag, ..)| has(daemon) && !has(&format!("--{flag}=false")));
        let mut denied = Vec::new();
        for (verb, what) in needs.flat_map(|&(.., verbs, what)| verbs.split(' ').map(move |verb| (verb, what))) {
            let spec = SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{account}")),
                groups: Some(vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]),
                resource_attributes: Some(attributes(verb, what, namespace)),
                ..SubjectAccessReviewSpec::default()
            };
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            let review = reviews.create(&PostParams::default(), &review).in_order_to("review a permission").await?;
            denied.extend(review.status.is_none_or(|status| !status.allowed).then(|| format!("{verb} {what}")));
        }
        let message = format!("The service account {namespace}/{account} lacks permissions");
        findings.extend(
            Finding::error("Forbidden", message, "Give it the chart's roles; see docs/security.md.").about(denied),
        );
    }
    Ok(findings)
}

fn attributes(verb: &str, what: &str, namespace: &str) -> ResourceAttributes {
    let split = |text: &str, at| {
        text.split_once(at).map_or((text.to_owned(), None), |(head, tail)| (head.into(), Some(tail.into())))
    };
    let (path, name) = split(what, ' ');
    let (path, subresource) = split(&path, '/');
    let (resource, group) = split(&path, '.');
    let namespace = (resource == "leases").then(|| namespace.into());
    ResourceAttributes {
        verb: Some(verb.into()),
        resource: Some(resource),
        group,
        subresource,
        name,
        namespace,
        ..ResourceAttributes::default()
    }
}
