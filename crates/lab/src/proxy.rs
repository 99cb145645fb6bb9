//! A way to the API server on which requests can fail or stall, and watches can be broken.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::StreamExt;
use http::{Method, StatusCode, header};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{Api, Cluster};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Weather {
    #[default]
    Fair,
    /// Every other request gets this status. A write that gets 504 has been carried out.
    Failing(u16),
    /// Requests for pods get 500, and all others pass.
    FailingForPods,
    /// No request and no watch makes progress, and no connection closes.
    Stalled,
    /// The same for watches of pods alone.
    PodWatchStalled,
}

pub struct Proxy {
    /// It has no credentials of its own, and passes on those of the user in here.
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

struct Shared {
    upstream: kube::Client,
    weather: watch::Sender<Weather>,
    /// The code with which the open watches are to end.
    breaks: watch::Sender<u16>,
}

impl Proxy {
    pub async fn start(cluster: &Cluster, user: &str) -> Result<Self> {
        let port = cluster.sandbox.port()?;
        let original = std::fs::read(cluster.kubeconfig(user))?;
        let edited = |name: &str, edit: &dyn Fn(&mut Value)| {
            let mut config = serde_json::from_slice(&original)?;
            let path = cluster.kubeconfig(&format!("{name}-{port}"));
            edit(&mut config);
            std::fs::write(&path, config.to_string())?;
            anyhow::Ok(path)
        };
        let kubeconfig = edited("proxied", &|config| {
            config["clusters"][0]["cluster"]["server"] = json!(format!("http://127.0.0.1:{port}"))
        })?;
        let upstream = Api::new(&edited("nobody", &|config| config["users"][0]["user"] = json!({}))?).await?.client();
        let shared = Arc::new(Shared { upstream, weather: watch::Sender::default(), breaks: watch::Sender::default() });
        let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
        let router = Router::new().fallback(forward);
        let server = tokio::spawn(axum::serve(listener, router.with_state(shared.clone())).into_future());
        Ok(Self { kubeconfig, shared, _server: AbortOnDropHandle::new(server) })
    }

    pub fn set(&self, weather: Weather) {
        self.shared.weather.send_replace(weather);
    }

    /// Ends each open watch as the API server does when its version has been compacted away.
    pub fn expire_watches(&self) {
        self.shared.breaks.send_replace(410);
    }

    /// Ends each open watch with an error after which it can be resumed.
    pub fn break_watches(&self) {
        self.shared.breaks.send_replace(500);
    }
}

impl Shared {
    async fn until_moving(&self, is_pod_watch: bool) -> Weather {
        self.weather
            .subscribe()
            .wait_for(|weather| *weather != Weather::Stalled && !(is_pod_watch && *weather == Weather::PodWatchStalled))
            .await
            .map_or(Weather::Fair, |weather| *weather)
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let (mut head, body) = request.into_parts();
    let is_for_pods = head.uri.path().ends_with("/pods");
    let failure = match shared.until_moving(false).await {
        Weather::FailingForPods if is_for_pods => Some(500),
        Weather::Failing(409) if head.method == Method::GET => None,
        Weather::Failing(code) => Some(code).filter(|_| fastrand::bool()),
        _ => None,
    };
    let refusal = |code| (StatusCode::from_u16(code).unwrap_or_default(), Json(status(code))).into_response();
    if let Some(code) = failure.filter(|&code| code != 504) {
        return refusal(code);
    }
    [header::HOST, header::ACCEPT_ENCODING].iter().for_each(|name| drop(head.headers.remove(name)));
    let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let reply = tokio::time::timeout(
        Duration::from_secs(60),
        shared.upstream.send(http::Request::from_parts(head, body.into())),
    );
    let (Ok(Ok(reply)), None) = (reply.await, failure) else { return refusal(504) };
    if !is_watch {
        return reply.map(Body::new);
    }
    reply.map(|body| {
        let mut breaks = shared.breaks.subscribe();
        let code = breaks.clone();
        let events = Body::new(body).into_data_stream().take_until(async move { breaks.changed().await });
        let events = events.then(move |event| {
            let shared = shared.clone();
            async move { (shared.until_moving(is_for_pods).await, event).1 }
        });
        let error = futures::stream::once(async move {
            let event = json!({ "type": "ERROR", "object": status(*code.borrow()) });
            let was_broken = code.has_changed().unwrap_or(false);
            Ok(if was_broken { format!("{event}\n") } else { String::new() }.into())
        });
        Body::from_stream(events.chain(error))
    })
}

fn status(code: u16) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "the lab made this up",
    })
}
