//! The guard's HTTP side. Every replica serves it, and a standby hands each review to the leader.

use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http::{HeaderMap, StatusCode, Uri, header};
use kube::core::admission::AdmissionResponse;
use plimsoll_core::overcommit::Refusal;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;

use super::binding::{Judge, LONGEST_REVIEW, Verdict};
use super::extender::Extender;
use super::objects::DAEMON_POD_TIMEOUT;
use super::probe::{ANSWER, CUT_OFF, PROBE_POD};
use super::request::{Binding, Creation, Question};
use crate::context::Context;
use crate::peers::Peers;

pub(super) const BINDING_PATH: &str = "/binding";
pub(super) const DAEMON_POD_PATH: &str = "/daemon-pod";
const FILTER_PATH: &str = "/extender/filter";
const PRIORITIZE_PATH: &str = "/extender/prioritize";
/// What the way to the leader and back may add to its review.
const ROUND_TRIP: Duration = Duration::from_millis(300);
/// With no leader for this long, nobody steps nodes down, and pods that are refused would wait for ever.
const LONGEST_VACANCY: Duration = Duration::from_secs(60);
const OUTCOMES: [&str; 4] = ["allowed", "refused", "unjudged", "forwarded"];

type CounterByLabel = Family<[(&'static str, &'static str); 1], Counter>;
type BadRequest = (StatusCode, String);

/// The state of the handlers.
#[derive(Clone)]
struct Server {
    judge: Judge,
    extender: Extender,
    peers: Peers,
    reviews: CounterByLabel,
    refusals: CounterByLabel,
    review_seconds: Histogram,
}

pub(crate) fn router(context: &Context, peers: &Peers) -> Router {
    let health = &context.health;
    let server = Server {
        judge: Judge::new(context.state.clone(), context.reader.clone()),
        extender: Extender::new(context.state.clone()),
        peers: peers.clone(),
        reviews: health.metric("plimsoll_guard_reviews_total", "Reviews of bindings, by outcome"),
        refusals: health.metric("plimsoll_guard_refusals_total", "Bindings that the guard refused, by reason"),
        review_seconds: health
            .timing_metric("plimsoll_guard_review_seconds", "How long a binding waited for the guard"),
    };
    for outcome in OUTCOMES {
        server.reviews.get_or_create(&[("outcome", outcome)]).inc_by(0);
    }
    for reason in Refusal::LABELS {
        server.refusals.get_or_create(&[("reason", reason)]).inc_by(0);
    }
    Router::new()
        .route(BINDING_PATH, post(review_binding))
        .route(DAEMON_POD_PATH, post(review_daemon_pod))
        .route(FILTER_PATH, post(extend))
        .route(PRIORITIZE_PATH, post(extend))
        .with_state(server)
}

async fn review_binding(State(server): State<Server>, headers: HeaderMap, body: Bytes) -> Result<Response, BadRequest> {
    let started = Instant::now();
    let (binding, response) = Binding::read(&body).map_err(bad_request)?;
    let from_leader = server.ask_leader(BINDING_PATH, &headers, &body, LONGEST_REVIEW + ROUND_TRIP).await;
    if binding.is_dry_run && binding.pod.name == PROBE_POD {
        return Ok(match from_leader {
            None => encode(response.deny(ANSWER)),
            Some(Ok(reply)) => reply,
            Some(Err(why)) => encode(response.deny(format!("{CUT_OFF}{why}"))),
        });
    }
    let (outcome, reply) = if let Some(Ok(reply)) = from_leader {
        ("forwarded", reply)
    } else {
        // A standby that is cut off knows less than the leader, but enough to keep a held-up node from refilling.
        let has_leader = server.peers.leader().was_seen_within(LONGEST_VACANCY);
        match if has_leader { server.judge.review(&binding).await } else { Verdict::Unjudged } {
            Verdict::Allowed => ("allowed", encode(response)),
            Verdict::Unjudged => ("unjudged", encode(response)),
            Verdict::Refused(refusal) => ("refused", server.refuse(response, &binding, refusal.label(), &refusal)),
            Verdict::Unsettled => (
                "refused",
                server.refuse(response, &binding, Refusal::UNSETTLED, &"its amounts or its pinned pods are changing"),
            ),
        }
    };
    server.reviews.get_or_create(&[("outcome", outcome)]).inc();
    server.review_seconds.observe(started.elapsed().as_secs_f64());
    Ok(reply)
}

async fn review_daemon_pod(
    State(server): State<Server>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, BadRequest> {
    let (Creation { pod, is_dry_run }, response) = Creation::read(&body).map_err(bad_request)?;
    let patience = DAEMON_POD_TIMEOUT - 3 * ROUND_TRIP;
    let needs_the_leader = !is_dry_run && server.judge.is_for_a_held_up_node(&pod);
    if needs_the_leader && server.ask_leader(DAEMON_POD_PATH, &headers, &body, patience + ROUND_TRIP).await.is_none() {
        server.judge.make_room(&pod, patience).await;
    }
    Ok(encode(response))
}

async fn extend(
    State(server): State<Server>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, BadRequest> {
    if let Some(Ok(reply)) = server.ask_leader(uri.path(), &headers, &body, LONGEST_REVIEW + ROUND_TRIP).await {
        return Ok(reply);
    }
    let question = Question::read(&body).map_err(bad_request)?;
    let reply = if uri.path() == FILTER_PATH {
        server.extender.filter(question).await
    } else {
        server.extender.prioritize(&question)
    };
    Ok(axum::Json(reply).into_response())
}

impl Server {
    /// `None` on the leader.
    async fn ask_leader(
        &self,
        path: &str,
        headers: &HeaderMap,
        body: &Bytes,
        patience: Duration,
    ) -> Option<Result<Response, String>> {
        if self.peers.leader().is_this_replica() {
            return None;
        }
        if Peers::was_forwarded(headers) {
            return Some(Err("the leader has changed".into()));
        }
        Some(self.peers.ask_leader(path, body, patience).await.map(as_json))
    }

    fn refuse(
        &self,
        response: AdmissionResponse,
        binding: &Binding,
        reason: &'static str,
        why: &dyn std::fmt::Display,
    ) -> Response {
        self.refusals.get_or_create(&[("reason", reason)]).inc();
        tracing::debug!(pod = %binding.pod, node = %binding.node, reason, "refused a binding: {why}");
        encode(response.deny(format!("node {} cannot take the pod: {why}", binding.node)))
    }
}

fn bad_request(why: String) -> BadRequest {
    (StatusCode::BAD_REQUEST, why)
}

fn encode(response: AdmissionResponse) -> Response {
    axum::Json(response.into_review()).into_response()
}

fn as_json(text: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], text).into_response()
}
