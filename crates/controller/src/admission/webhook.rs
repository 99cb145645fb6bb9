//! The webhook's HTTP side.

use std::error::Error;
use std::time::Instant;

use axum::body::Bytes;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use http::StatusCode;
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use plimsoll_api::node::Node;
use plimsoll_kube::Health;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;

use super::review;

pub(super) const PATH: &str = "/node";

/// The state of the webhook's handler.
#[derive(Clone)]
pub(super) struct Webhook {
    reviews: Family<[(&'static str, &'static str); 1], Counter>,
    review_seconds: Histogram,
}

impl Webhook {
    pub(super) fn new(health: &Health) -> Self {
        Self {
            reviews: health.metric("plimsoll_webhook_reviews_total", "Admission reviews, by outcome"),
            review_seconds: health
                .timing_metric("plimsoll_webhook_review_seconds", "From a review's last byte to its answer"),
        }
    }

    pub(super) fn router(&self) -> Router {
        Router::new().route(PATH, post(handle)).with_state(self.clone())
    }
}

async fn handle(
    State(webhook): State<Webhook>,
    body: Bytes,
) -> Result<Json<AdmissionReview<DynamicObject>>, (StatusCode, String)> {
    let started = Instant::now();
    let answer = answer(&body);
    webhook.review_seconds.observe(started.elapsed().as_secs_f64());
    let outcome = match &answer {
        Ok(response) if response.patch.is_some() => "patched",
        Ok(_) => "unchanged",
        Err(_) => "malformed",
    };
    webhook.reviews.get_or_create(&[("outcome", outcome)]).inc();
    match answer {
        Ok(response) => Ok(Json(response.into_review())),
        Err(error) => Err((StatusCode::BAD_REQUEST, format!("not an AdmissionReview of a Node: {error}\n"))),
    }
}

fn answer(body: &[u8]) -> Result<AdmissionResponse, Box<dyn Error>> {
    let request: AdmissionRequest<Node> = serde_json::from_slice::<AdmissionReview<Node>>(body)?.try_into()?;
    let response = AdmissionResponse::from(&request);
    let patch = review::patch(&request);
    Ok(if patch.is_empty() { response } else { response.with_patch(json_patch::Patch(patch))? })
}
