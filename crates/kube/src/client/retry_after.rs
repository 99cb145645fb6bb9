//! Carries the header `Retry-After` into the error, where kube would drop it.

use http::header::RETRY_AFTER;
use http::{Response, StatusCode};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

pub(super) fn keep_in_errors(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request| {
        let client = client.clone();
        async move { with_delay_in_body(client.send(request).await?).await }
    };
    Client::new(tower::service_fn(send), namespace)
}

/// Priority and fairness refuses with the header and a plain text, and only other parts of the server with a Status.
async fn with_delay_in_body(response: Response<Body>) -> kube::Result<Response<Body>> {
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    let Some(seconds) = seconds.filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS) else {
        return Ok(response);
    };
    let (head, body) = response.into_parts();
    let bytes = body.collect_bytes().await?;
    let is_status = serde_json::from_slice::<Value>(&bytes).is_ok_and(|body| body["kind"] == "Status");
    if is_status {
        return Ok(Response::from_parts(head, bytes.into()));
    }
    let message = "the API server has too many requests";
    let status = json!({ "code": 429, "message": message, "details": { "retryAfterSeconds": seconds } });
    Ok(Response::from_parts(head, status.to_string().into_bytes().into()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use plimsoll_lab::{Reply, ScriptedApi};

    use super::*;
    use crate::ApiCall;

    #[tokio::test]
    async fn the_error_says_how_long_to_wait() {
        let (client, mut api) = ScriptedApi::new();
        let client = keep_in_errors(client);
        let (result, _) = api.serve([Reply::throttled(7)], client.apiserver_version().in_order_to("ask")).await;
        let error = result.unwrap_err();
        assert!(error.is_throttled());
        assert_eq!(error.retry_after(), Some(Duration::from_secs(7)));
    }
}
