use std::path::Path;

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, Stream, StreamExt};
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
        (config.default_retry, config.proxy_url) = (false, None);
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

    /// The objects in the collection at `path` as they are now, and then as each change leaves them.
    pub async fn watch(&self, path: &str) -> Result<impl Stream<Item = Result<Value>> + Unpin + use<>> {
        let request = Request::get(format!("{path}?watch=true")).body(Vec::new())?;
        let lines = Box::pin(self.0.request_stream(request).await?).lines();
        Ok(lines.map(|line| Ok(serde_json::from_str::<Value>(&line?)?["object"].take())))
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
    let (mut stream, mut reply) = (tokio::net::TcpStream::connect(("127.0.0.1", port)).await?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut reply).await?;
    let (head, body) = reply.split_once("\r\n\r\n").context("no reply")?;
    Ok((head.split(' ').nth(1).context("no status")?.parse()?, body.to_owned()))
}
