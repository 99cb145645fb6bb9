//! Finds the workloads from which relief could never evict a pod.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::core::Selector;
use plimsoll_api::pod::Pod;
use plimsoll_core::config::GroupVersionResource;
use plimsoll_kube::ApiError;
use serde::Deserialize;

use crate::access::Reader;
use crate::state::LIVE_PODS;

/// Those under a disruption budget that allows nothing although all its pods are healthy.
pub(super) async fn held_workloads(reader: &Reader) -> Result<BTreeSet<String>, ApiError> {
    let kind =
        GroupVersionResource { group: "policy".into(), version: "v1".into(), resource: "poddisruptionbudgets".into() };
    let mut workloads = BTreeSet::new();
    for budget in reader.list_raw(&kind).await? {
        let [allowed, healthy, expected] = ["disruptionsAllowed", "currentHealthy", "expectedPods"]
            .map(|field| budget.status[field].as_u64().unwrap_or(0));
        let selector =
            LabelSelector::deserialize(&budget.spec["selector"]).ok().and_then(|it| Selector::try_from(it).ok());
        let Some(selector) = selector.filter(|_| allowed == 0 && healthy > 0 && healthy >= expected) else { continue };
        let in_its_namespace = format!("{LIVE_PODS},metadata.namespace={}", budget.namespace().unwrap_or_default());
        let pods = ListParams::default().fields(&in_its_namespace).labels_from(&selector);
        reader
            .for_each(pods, |pod: Pod| workloads.extend(pod.controller().map(|controller| controller.workload)))
            .await?;
    }
    Ok(workloads)
}
