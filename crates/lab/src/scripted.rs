//! An API server that is only a list of replies, for testing a reconciler or a client without a cluster.
//!
//! It shows which requests are made, and nothing of what a real server would do with them.

use std::convert::Infallible;
use std::pin::pin;

use http::{Request, Response, StatusCode, header};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

/// A request that the code under test has made.
#[derive(Debug)]
pub struct Call {
    pub method: String,
    pub uri: String,
    /// Null if there is none.
    pub body: Value,
}

impl Call {
    /// Such as `PATCH /api/v1/nodes/a`.
    pub fn summary(&self) -> String {
        format!("{} {}", self.method, self.uri.split('?').next().unwrap_or_default())
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    code: u16,
    body: String,
    retry_after: Option<u32>,
}

impl Reply {
    /// An object, a list, or a watch with one event.
    pub fn ok(body: Value) -> Self {
        Self { code: 200, body: format!("{body}\n"), retry_after: None }
    }

    /// A watch that ends with no event.
    pub fn empty() -> Self {
        Self { code: 200, body: String::new(), retry_after: None }
    }

    /// A 404 means that the object is missing, and not its kind.
    pub fn error(code: u16) -> Self {
        let status = json!({ "kind": "Status", "code": code, "message": "scripted", "details": { "name": "it" } });
        Self { code, ..Self::ok(status) }
    }

    /// As priority and fairness refuses a request.
    pub fn throttled(seconds: u32) -> Self {
        Self { code: 429, body: "Too many requests".into(), retry_after: Some(seconds) }
    }

    fn into_response(self) -> Response<Body> {
        let mut response = Response::new(self.body.into_bytes().into());
        *response.status_mut() = StatusCode::from_u16(self.code).unwrap_or_default();
        response.headers_mut().extend(self.retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
        response
    }
}

pub struct ScriptedApi(mpsc::UnboundedReceiver<(Call, oneshot::Sender<Reply>)>);

impl ScriptedApi {
    pub fn new() -> (Client, Self) {
        let (calls, receiver) = mpsc::unbounded_channel();
        let forward = move |request: Request<Body>| {
            let calls = calls.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = serde_json::from_slice(&body.collect_bytes().await.unwrap_or_default()).unwrap_or_default();
                let (reply_to, reply) = oneshot::channel();
                let _ =
                    calls.send((Call { method: head.method.to_string(), uri: head.uri.to_string(), body }, reply_to));
                Ok::<_, Infallible>(reply.await.unwrap_or_else(|_| Reply::error(503)).into_response())
            }
        };
        (Client::new(tower::service_fn(forward), "default"), Self(receiver))
    }

    /// Runs `work`, and answers its requests with the `replies` in turn.
    ///
    /// # Panics
    ///
    /// Unless `work` makes exactly one request for each reply.
    #[expect(clippy::panic, reason = "it is an assertion")]
    pub async fn serve<T>(
        &mut self,
        replies: impl IntoIterator<Item = Reply>,
        work: impl Future<Output = T>,
    ) -> (T, Vec<Call>) {
        let mut replies = replies.into_iter();
        let mut work = pin!(work);
        let mut calls = Vec::new();
        loop {
            tokio::select! {
                output = &mut work => {
                    assert_eq!(replies.count(), 0, "replies are left over after {calls:#?}");
                    return (output, calls);
                }
                Some((call, reply_to)) = self.0.recv() => {
                    let Some(reply) = replies.next() else { panic!("an unexpected request: {call:#?}") };
                    let _ = reply_to.send(reply);
                    calls.push(call);
                }
            }
        }
    }
}
