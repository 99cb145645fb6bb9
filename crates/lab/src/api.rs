use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::{AsyncBufReadExt, Stream, TryFutureExt, TryStreamExt};
use http::{Method, Request, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The API server in plain JSON, so that a test sees what is on the wire and shares no types with the product.
#[derive(Clone)]
pub struct Api(Client);

impl Api {
    pub async fn new(kubeconfig: &Path) -> Result<Self> {
        let mut config =
            Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig)?, &KubeConfigOptions::default()).await?;
        config.default_retry = false;
        config.proxy_url = None;
        Ok(Self(Client::try_from(config)?))
    }

    pub fn client(&self) -> Client {
        self.0.clone()
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, None).await
    }

    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path).await?["items"].take())?)
    }

    pub async fn exists(&self, path: &str) -> Result<bool> {
        match self.get(path).await {
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                Ok(false)
            }
            found => found.map(|_| true),
        }
    }

    pub async fn create(&self, path: &str, object: Value) -> Result<Value> {
        self.send(Method::POST, path, Some(object)).await
    }

    pub async fn replace(&self, path: &str, object: Value) -> Result<Value> {
        self.send(Method::PUT, path, Some(object)).await
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: &str, patch: Value) -> Result<Value> {
        self.send(Method::PATCH, path, Some(patch)).await
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, None).await.map(drop)
    }

    /// The objects in the collection at `path`, as each change after the object or list `since` leaves them.
    ///
    /// It names a version because a watch with none fails now and then: it waits for the API server's cache to reach
    /// etcd's revision, which the cache of a quiet kind does not.
    pub fn watch(&self, path: &str, since: &Value) -> impl Stream<Item = Result<Value>> + Unpin + use<> {
        let version = since["metadata"]["resourceVersion"].as_str().unwrap_or_default();
        let client = self.client();
        let uri = format!("{path}?watch=true&resourceVersion={version}");
        let lines = async move {
            let reply = client.request_stream(Request::get(uri).body(Vec::new())?).await?;
            anyhow::Ok(reply.lines().err_into())
        };
        Box::pin(lines.try_flatten_stream().and_then(async |line: String| {
            let mut event: Value = serde_json::from_str(&line)?;
            ensure!(event["type"] != "ERROR", "the watch failed: {}", event["object"]);
            Ok(event["object"].take())
        }))
    }

    /// A reply that is not JSON comes back as a string.
    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        let reply = self.send_text(method, path, body.map(|body| body.to_string()).unwrap_or_default()).await?;
        Ok(serde_json::from_str(&reply).unwrap_or(Value::String(reply)))
    }

    pub async fn send_text(&self, method: Method, path: &str, body: String) -> Result<String> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(&method).uri(path).header(header::CONTENT_TYPE, content_type);
        self.0.request_text(request.body(body.into_bytes())?).await.with_context(|| format!("{method} {path}"))
    }
}

/// The status and the body, from a port on loopback.
pub async fn http_get(port: u16, path: &str) -> Result<(u16, String)> {
    let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", port)).await?;
    let mut reply = String::new();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    let (head, body) = reply.split_once("\r\n\r\n").context("no reply")?;
    Ok((head.split(' ').nth(1).context("no status")?.parse()?, body.to_owned()))
}

/// The value of a series, written with its labels. One that is absent is an error.
pub async fn metric(port: u16, series: &str) -> Result<f64> {
    let (_, text) = http_get(port, "/metrics").await?;
    let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    Ok(value.with_context(|| format!("there is no series {series}"))?.parse()?)
}
