//! The webhook's server, which every replica runs.

use std::net::{Ipv4Addr, SocketAddr};

use axum::body::Bytes;
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::StatusCode;
use plimsoll_kube::{ListenError, Listener};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Mode;
use super::review::Request;
use crate::certificates::{self, ServedCertificate};
use crate::context::Context;

pub(super) const PATH: &str = "/node";
const DEFAULT_PORT: u16 = 9443;

/// Serves from the start if an address was given, since the leader may be a replica with other flags. Otherwise it
/// opens no port unless the webhook turns out to be needed.
pub(crate) async fn serve_webhook(context: &Context, stop: &CancellationToken) -> Result<(), ListenError> {
    let options = &context.options.admission;
    let mut support = context.admission.support.subscribe();
    let needed = async {
        if options.webhook_listen.is_none() {
            let _ = support.wait_for(|support| support.is_some_and(|support| support.mode == Mode::Webhook)).await;
        }
    };
    if context.options.dry_run || stop.run_until_cancelled(needed).await.is_none() {
        return Ok(());
    }
    let address = options.webhook_listen.unwrap_or(SocketAddr::from((Ipv4Addr::UNSPECIFIED, DEFAULT_PORT)));
    let listener = Listener::bind(address, "--webhook-listen").await?;
    let host = match options.webhook_url.as_ref().and_then(|url| url.host()) {
        Some(host) => host.trim_matches(['[', ']']).to_owned(),
        None => format!("{}.{}.svc", options.webhook_service, context.namespace),
    };
    let reviews = context.metrics.reviews.clone();
    let seconds = context.metrics.review_seconds.clone();
    let handler = async move |body: Bytes| {
        let started = std::time::Instant::now();
        let answer = answer(&body);
        seconds.observe(started.elapsed().as_secs_f64());
        let outcome = answer
            .as_ref()
            .map_or("malformed", |review| if review["response"]["patch"].is_null() { "unchanged" } else { "patched" });
        reviews.get_or_create(&[("outcome", outcome)]).inc();
        answer
            .map(Json)
            .map_err(|error| (StatusCode::BAD_REQUEST, format!("not an AdmissionReview of a Node: {error}\n")))
    };
    let router = Router::new().route(PATH, post(handler));
    let certificate = ServedCertificate::default();
    tokio::select! {
        () = listener.serve(router, Some(certificate.acceptor()), stop.clone()) => {}
        () = certificates::keep_current(context, &host, &certificate, &context.admission.ca_bundle) => {}
    }
    Ok(())
}

fn answer(body: &[u8]) -> Result<Value, serde_json::Error> {
    #[derive(Deserialize)]
    struct Review {
        request: Request,
    }

    let Review { request } = serde_json::from_slice(body)?;
    let patch = request.patch();
    let mut response = json!({ "uid": request.uid, "allowed": true });
    if !patch.is_empty() {
        response["patchType"] = json!("JSONPatch");
        response["patch"] = json!(BASE64_STANDARD.encode(serde_json::to_vec(&patch)?));
    }
    Ok(json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response }))
}
