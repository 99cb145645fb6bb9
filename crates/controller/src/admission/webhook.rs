//! The webhook's HTTP side.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use http::StatusCode;
use kube::api::DynamicObject;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use plimsoll_api::node::Node;
use plimsoll_kube::{Health, lock};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;

use super::review;
use crate::peers::Peers;

pub(super) const PATH: &str = "/node";
/// Where a standby tells the leader that it has corrected a status.
const CORRECTED_PATH: &str = "/node/corrected";

/// The state of the webhook's handler.
#[derive(Clone)]
pub(super) struct Webhook {
    reviews: Family<[(&'static str, &'static str); 1], Counter>,
    review_seconds: Histogram,
    peers: Peers,
    /// Corrections are noted, and passed on, only this often.
    resolution: Duration,
    corrected_at: Arc<Mutex<Option<Instant>>>,
}

impl Webhook {
    /// `keep_for` is how long the leader goes on needing the webhook after a correction.
    pub(super) fn new(health: &Health, peers: Peers, keep_for: Duration) -> Self {
        Self {
            reviews: health.metric("plimsoll_webhook_reviews_total", "Admission reviews, by outcome"),
            review_seconds: health
                .timing_metric("plimsoll_webhook_review_seconds", "From a review's last byte to its answer"),
            peers,
            resolution: keep_for / 10,
            corrected_at: Arc::default(),
        }
    }

    pub(super) fn router(&self) -> Router {
        let hear = async |State(webhook): State<Self>| *lock(&webhook.corrected_at) = Some(Instant::now());
        Router::new().route(PATH, post(handle)).route(CORRECTED_PATH, post(hear)).with_state(self.clone())
    }

    /// When any replica's webhook last changed a status. Policies run first, so no policy had corrected that one.
    pub(super) fn corrected_at(&self) -> Option<Instant> {
        *lock(&self.corrected_at)
    }

    fn note_correction(&self) {
        let mut corrected_at = lock(&self.corrected_at);
        if corrected_at.is_some_and(|at| at.elapsed() < self.resolution) {
            return;
        }
        *corrected_at = Some(Instant::now());
        if !self.peers.leader().is_this_replica() {
            let Self { peers, resolution, .. } = self.clone();
            tokio::spawn(async move { peers.ask_leader(CORRECTED_PATH, &Bytes::new(), resolution).await });
        }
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
        Ok(response) if response.patch.is_some() => {
            webhook.note_correction();
            "patched"
        }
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
