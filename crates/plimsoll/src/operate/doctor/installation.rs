//! Whether the CRDs, the controller and the admission step are there.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use plimsoll_controller::{LEASE, NodeView, working_admission_step};
use plimsoll_core::Timestamp;
use plimsoll_kube::{ApiCall, now};
use serde_json::{Value, json};

use super::{Finding, Findings};

const APPLY: &str = "Run `plimsoll crds | kubectl apply --server-side --force-conflicts -f -`.";
/// Allows for a clock that differs from the leader's.
const CLOCK_SKEW: Duration = Duration::from_secs(30);

pub(super) async fn crds(client: &Client) -> Findings {
    let api = Api::<Crd>::all(client.clone());
    let mut missing = Vec::new();
    let mut lacking = Vec::new();
    for ours in plimsoll_api::crds().into_iter().flatten() {
        match api.get_opt(&ours.name_any()).in_order_to("read a CRD").await? {
            None => missing.push(ours.name_any()),
            Some(stored) if !keeps_our_fields(&stored, &ours) => lacking.push(ours.name_any()),
            Some(_) => {}
        }
    }
    let findings = [
        Finding::error("MissingCRD", "CRDs are missing", APPLY).about(missing),
        Finding::warning("ForeignCRD", "CRDs of another program or release drop fields of Plimsoll's", APPLY)
            .about(lacking),
    ];
    Ok(findings.into_iter().flatten().collect())
}

fn keeps_our_fields(stored: &Crd, ours: &Crd) -> bool {
    fn keeps(stored: &Value, ours: &Value) -> bool {
        let mut fields = ours["properties"].as_object().into_iter().flatten().filter(|(name, _)| *name != "metadata");
        stored["x-kubernetes-preserve-unknown-fields"] == true
            || fields.all(|(name, field)| stored["properties"].get(name).is_some_and(|kept| keeps(kept, field)))
                && ours.get("items").is_none_or(|items| keeps(&stored["items"], items))
    }
    ours.spec.versions.iter().filter(|version| version.storage).all(|version| {
        let served = stored.spec.versions.iter().find(|found| found.name == version.name && found.served);
        served.is_some_and(|served| {
            keeps(&json!(served.schema)["openAPIV3Schema"], &json!(version.schema)["openAPIV3Schema"])
        })
    })
}

pub(super) async fn controller(client: &Client) -> Findings {
    let named = ListParams::default().fields(&format!("metadata.name={LEASE}"));
    let leases = Api::<Lease>::all(client.clone()).list(&named).in_order_to("list Leases").await?;
    let is_held = |lease: &&Lease| {
        let Some(spec) = &lease.spec else { return false };
        let lasts = Duration::from_secs(spec.lease_duration_seconds.unwrap_or(0).unsigned_abs().into()) + CLOCK_SKEW;
        spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty())
            && spec.renew_time.as_ref().is_some_and(|at| now() < Timestamp::from(at.0) + lasts)
    };
    Ok(Vec::from_iter(match Vec::from_iter(leases.iter().filter(is_held).filter_map(ResourceExt::namespace))[..] {
        [] => Some(Finding::error(
            "NoController",
            "No controller leads, so no amount follows its config or its pods",
            "Install Plimsoll, or read the log of the controller's pods.",
        )),
        [_] => None,
        ref namespaces => Finding::error(
            "SeveralControllers",
            "Controllers lead in several namespaces",
            "Stop all but one installation.",
        )
        .about(namespaces.to_vec()),
    }))
}

/// With no node that depends on it, there is nothing to test it on.
pub(super) async fn admission(client: &Client, nodes: &[NodeView]) -> Findings {
    let Some(node) = nodes.iter().find(|node| node.is_managed || node.config().is_some()) else {
        return Ok(Vec::new());
    };
    let finding = Finding::error(
        "NotEnforced",
        "No admission step answers, so kubelets undo the amounts and a restart of one can fail pods",
        "Start the controller. If it runs, `kubectl describe noc` says why the API server \
         cannot use its webhook or policy.",
    );
    Ok(Vec::from_iter(working_admission_step(client, &node.name).await?.is_none().then_some(finding)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_is_pruned_inside_a_list_is_noticed() {
        let ours = plimsoll_api::crds().unwrap().into_iter().find(|crd| crd.spec.names.kind == "CustomNodeResource");
        let ours = ours.unwrap();
        let older = serde_json::from_str(&json!(ours).to_string().replace("\"qosLevel\"", "\"other\"")).unwrap();
        assert!(keeps_our_fields(&ours, &ours) && !keeps_our_fields(&older, &ours));
    }
}
