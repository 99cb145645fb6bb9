//! One server: how it is found, and how a query is sent and tried again.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, Request, StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::Client;
use kube::client::Body;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plimsoll_kube::{Backoff, ClusterOptions, Connection, causes, split_user};

use super::access::{Access, Credentials};
use super::discovery;
use super::failure::{Failure, too_large};
use crate::Error;

const ATTEMPTS: usize = 5;
const RETRY: Backoff = Backoff::new(Duration::from_millis(400), Duration::from_secs(30));
/// Longer than Prometheus' own limit on a query.
pub(super) const PATIENCE: Duration = Duration::from_secs(150);
const MAX_REPLY_BYTES: usize = 128 << 20;

/// A server that speaks Prometheus' API.
#[derive(Clone)]
pub struct Server {
    client: Client,
    /// What messages call it.
    name: String,
    /// What comes before `/api/v1`.
    prefix: String,
    headers: HeaderMap,
    pub(super) secrets: Vec<String>,
    pub(super) is_proxied: bool,
    pub(super) cluster_label: Option<(String, String)>,
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Server {
    pub async fn connect(access: &Access, cluster: &ClusterOptions) -> Result<Self, Error> {
        let Some(text) = &access.prometheus else { return Self::discover(access, cluster).await };
        if text.rsplit_once('@').is_some_and(|(before, _)| before.replacen("://", "", 1).contains(['/', '?', '#'])) {
            return Err(Error("--prometheus has a password with a /, ? or #; pass that with --basic-auth".into()));
        }
        // A query is no part of the address, and may hold a token.
        let url = text.trim().split(['?', '#']).next().and_then(|text| text.parse::<Uri>().ok());
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let (url, user) =
            split_user(url.ok_or(Error("--prometheus is no URL for HTTP; write it as http://HOST:9090".into()))?);
        let origin =
            format!("{}://{}", url.scheme_str().unwrap_or_default(), url.authority().map_or("", |it| it.as_str()));
        let connection = Connection::to_server(&origin, access.ca_file.as_deref(), access.insecure_skip_tls_verify)
            .map_err(|cause| Error(format!("cannot set up a client for {origin}: {cause}; check --ca-file")))?;
        // People paste what their browser or their script has.
        let endings = ["/api/v1/query_range", "/api/v1/query", "/api/v1", "/graph", "/query"];
        let path = endings.iter().fold(url.path().trim_end_matches('/'), |path, ending| path.trim_end_matches(ending));
        let user = user.map(|(name, password)| format!("{name}:{password}"));
        Self::new(connection.client, format!("{origin}{path}"), path, access, user)
    }

    /// The first of the cluster's servers that answers.
    async fn discover(access: &Access, cluster: &ClusterOptions) -> Result<Self, Error> {
        const REMEDY: &str = "pass --prometheus URL, or files";
        if access.has_credentials() {
            return Err(Error("the API server passes no credentials on; pass --prometheus URL too".into()));
        }
        let client = cluster.connect().await.map_err(|error| Error(format!("{}, or {REMEDY}", causes(&error))))?.client;
        let mut first_failure = None;
        for found in discovery::candidates(&client).await.map_err(|error| Error(format!("{error}. Or {REMEDY}")))? {
            let prefix = if access.path_prefix.is_some() { "" } else { found.prefix };
            let mut server = Self::new(client.clone(), found.name, &format!("{}{prefix}", found.path), access, None)?;
            server.is_proxied = true;
            match server.query_range("vector(1)", 0..=0, 1).await {
                Err(Failure::Final(error)) => drop(first_failure.get_or_insert(error)),
                Err(Failure::Silent) => drop(first_failure.get_or_insert(server.silence())),
                _ => return Ok(server),
            }
        }
        Err(first_failure
            .unwrap_or_else(|| Error(format!("the cluster has no Service that looks like Prometheus; {REMEDY}"))))
    }

    fn new(
        client: Client,
        name: String,
        path: &str,
        access: &Access,
        user_in_url: Option<String>,
    ) -> Result<Self, Error> {
        let Credentials { headers, secrets } = access.credentials(user_in_url)?;
        let extra = access.path_prefix.iter().flat_map(|prefix| prefix.split('/')).filter(|part| !part.is_empty());
        let prefix = extra.fold(path.to_owned(), |path, part| format!("{path}/{part}"));
        Ok(Self {
            client,
            name,
            prefix,
            headers,
            secrets,
            is_proxied: false,
            cluster_label: access.cluster_label.clone(),
        })
    }

    /// Returns the body of a reply that says it has succeeded. What may pass is tried again.
    pub(super) async fn query_range(
        &self,
        query: &str,
        times: RangeInclusive<i64>,
        step: u64,
    ) -> Result<Vec<u8>, Failure> {
        let (start, end) = times.into_inner();
        let query = utf8_percent_encode(query, NON_ALPHANUMERIC);
        // Thanos would otherwise leave out a store that fails.
        let uri = format!(
            "{}/api/v1/query_range?query={query}&start={start}&end={end}&step={step}&partial_response=false",
            self.prefix
        );
        let mut backoff = RETRY;
        let mut attempt = 1;
        loop {
            let (failure, pause) = match tokio::time::timeout(PATIENCE, self.get(&uri)).await {
                Err(_) => return Err(Failure::Silent),
                Ok(Ok((StatusCode::OK, _, body))) => return Ok(body),
                Ok(Ok((status, pause, body))) => {
                    let failure = self.failure(status, &body);
                    let may_pass = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
                    if !may_pass || matches!(failure, Failure::TooLarge { .. }) {
                        return Err(failure);
                    }
                    (failure, pause)
                }
                Ok(Err(failure @ Failure::TooLarge { .. })) => return Err(failure),
                Ok(Err(failure)) => (failure, Duration::ZERO),
            };
            if attempt == ATTEMPTS {
                return Err(failure);
            }
            attempt += 1;
            tokio::time::sleep(backoff.next_delay().max(pause)).await;
        }
    }

    /// With how long the server asks to be left alone.
    async fn get(&self, uri: &str) -> Result<(StatusCode, Duration, Vec<u8>), Failure> {
        let unreachable = |error: &(dyn std::error::Error + 'static)| {
            let cause = self.quote(&causes(error));
            let remedy = if cause.contains("certificate") {
                "pass its authority with --ca-file"
            } else {
                "check the URL and its scheme"
            };
            Failure::Final(Error(format!("cannot reach {self}: {cause}; {remedy}")))
        };
        let mut request = Request::get(uri).body(Body::empty()).map_err(|error| unreachable(&error))?;
        request.headers_mut().extend(self.headers.clone());
        let (head, body) = self.client.send(request).await.map_err(|error| unreachable(&error))?.into_parts();
        let pause = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()).unwrap_or(0u64);
        match Limited::new(body, MAX_REPLY_BYTES).collect().await {
            Ok(body) => Ok((head.status, Duration::from_secs(pause.min(60)), body.to_bytes().into())),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(too_large(format!("its reply has over {} MiB", MAX_REPLY_BYTES >> 20)))
            }
            Err(error) => Err(unreachable(&*error)),
        }
    }
}
