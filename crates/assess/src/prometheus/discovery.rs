//! Finds the cluster's Prometheus among its Services, by the labels that the usual charts and operators give it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use plimsoll_kube::{ApiError, for_each};

/// The cluster's own Prometheus comes first, since a shared store may need a tenant. Each has its path prefix.
const KNOWN: [(&str, &str); 16] = [
    ("app=kube-prometheus-stack-prometheus", ""),
    ("app.kubernetes.io/name=prometheus,app.kubernetes.io/component=server", ""),
    ("app.kubernetes.io/name=prometheus,app.kubernetes.io/component=prometheus", ""),
    ("app=prometheus,component=server", ""),
    ("app=prometheus-server", ""),
    ("app=rancher-monitoring-prometheus", ""),
    ("operated-prometheus=true", ""),
    ("app.kubernetes.io/name=vmsingle", ""),
    ("app.kubernetes.io/name=victoria-metrics-single", ""),
    ("app.kubernetes.io/name=vmselect", "/select/0/prometheus"),
    ("app=vmselect", "/select/0/prometheus"),
    ("app.kubernetes.io/name=thanos,app.kubernetes.io/component=query", ""),
    ("app.kubernetes.io/name=thanos-query", ""),
    ("app.kubernetes.io/name=mimir,app.kubernetes.io/component=query-frontend", "/prometheus"),
    ("app.kubernetes.io/name=prometheus", ""),
    ("app=prometheus", ""),
];
const MOST_TRIED: usize = 4;

/// A Service that may be the one.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    rank: usize,
    pub(super) name: String,
    /// On the API server.
    pub(super) path: String,
    pub(super) prefix: &'static str,
}

/// The likeliest first.
pub(super) async fn candidates(client: &Client) -> Result<Vec<Candidate>, ApiError> {
    let mut found = Vec::new();
    let services = Api::<Service>::all(client.clone());
    for_each(&services, ListParams::default(), "services", |service| found.extend(candidate(&service))).await?;
    found.sort();
    found.truncate(MOST_TRIED);
    Ok(found)
}

fn candidate(service: &Service) -> Option<Candidate> {
    let has = |labels: &BTreeMap<String, String>, pair: &str| {
        pair.split_once('=').is_some_and(|(key, value)| labels.get(key).is_some_and(|it| it == value))
    };
    let rank = KNOWN.iter().position(|(selector, _)| selector.split(',').all(|pair| has(service.labels(), pair)));
    let rank = rank.or((service.name_any() == "prometheus").then_some(KNOWN.len()))?;
    let ports = service.spec.as_ref()?.ports.as_ref()?;
    let port = ports
        .iter()
        .find(|port| matches!(port.name.as_deref(), Some("http-web" | "web" | "http")))
        .or(ports.first())?
        .port;
    let namespace = service.namespace()?;
    let name = service.name_any();
    Some(Candidate {
        rank,
        path: format!("/api/v1/namespaces/{namespace}/services/{name}:{port}/proxy"),
        name: format!("the Service {namespace}/{name}"),
        prefix: KNOWN.get(rank).map_or("", |(_, prefix)| prefix),
    })
}
