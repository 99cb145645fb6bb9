//! Katalyst's node webhook, as far as its documented behaviour goes: it records whatever comes in as the original,
//! and puts the amounts of its annotations in the status.

use std::fs;
use std::sync::Arc;

use anyhow::Result;
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use plimsoll_kube::Listener;
use plimsoll_lab::Cluster;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

async fn mutate(Json(review): Json<Value>) -> Json<Value> {
    let node = &review["request"]["object"];
    let mut patch = Vec::new();
    let mut annotations = node["metadata"]["annotations"].clone();
    for (field, resource) in
        ["allocatable", "capacity"].into_iter().flat_map(|field| [(field, "cpu"), (field, "memory")])
    {
        let key = |kind| format!("katalyst.kubewharf.io/{kind}_{field}_{resource}");
        annotations[key("original")] = node["status"][field][resource].clone();
        if let Some(amount) = annotations.get(key("overcommit")) {
            patch.push(json!({ "op": "add", "path": format!("/status/{field}/{resource}"), "value": amount }));
        }
    }
    patch.push(json!({ "op": "add", "path": "/metadata/annotations", "value": annotations }));
    let patch = BASE64_STANDARD.encode(json!(patch).to_string());
    let response =
        json!({ "uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch });
    Json(json!({ "apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response }))
}

pub(super) async fn register(cluster: &Cluster) -> Result<AbortOnDropHandle<()>> {
    let dir = cluster.sandbox.dir();
    let port = cluster.sandbox.port()?;
    let certificate = CertificateDer::from_pem_file(dir.join("tls.crt"))?;
    let key = PrivateKeyDer::from_pem_file(dir.join("tls.key"))?;
    #[expect(deprecated, reason = "ring is the provider of the whole workspace")]
    let tls = Arc::new(ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate], key)?);
    let listener = Listener::bind(([127, 0, 0, 1], port).into(), "").await?;
    let server = tokio::spawn(listener.serve(
        Router::new().route("/", post(mutate)),
        Some(tls.into()),
        CancellationToken::new(),
    ));
    let webhook = json!({
        "name": "node-mutation.katalyst.kubewharf.io",
        "clientConfig": {
            "url": format!("https://127.0.0.1:{port}"),
            "caBundle": BASE64_STANDARD.encode(fs::read(dir.join("ca.crt"))?),
        },
        "rules": [
            { "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes/status"] },
        ],
        "failurePolicy": "Ignore", "sideEffects": "None", "admissionReviewVersions": ["v1beta1"],
    });
    let configuration =
        json!({ "metadata": { "name": "katalyst-node-mutating-webhook-configuration" }, "webhooks": [webhook] });
    cluster.api.create("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", configuration).await?;
    Ok(AbortOnDropHandle::new(server))
}
