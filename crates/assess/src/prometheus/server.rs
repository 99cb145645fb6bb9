//! One server: how it is reached, and what its failures mean. No message holds a credential.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::Client;
use kube::client::Body;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plimsoll_kube::{Backoff, ClusterOptions, Connection, causes, split_user};

use super::discovery;
use crate::Error;

const ATTEMPTS: usize = 5;
const RETRY: Backoff = Backoff::new(Duration::from_millis(400), Duration::from_secs(30));
/// Longer than Prometheus' own limit on a query.
const PATIENCE: Duration = Duration::from_secs(150);
const MAX_REPLY_BYTES: usize = 128 << 20;
const QUOTED_BYTES: usize = 300;
/// How Prometheus, Thanos, Mimir and VictoriaMetrics say that a smaller query would do.
const TOO_LARGE: [&str; 9] =
    ["too many", "exceed", "limit", "too large", "timed out", "timeout", "more than", "not enough memory", "too long"];
const TOO_MANY_SERIES: [&str; 4] = ["number of series", "series limit", "matching timeseries", "time series"];

/// Where the history is, and how to be let in.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Prometheus")]
pub struct Access {
    /// Its address, with any path prefix [default: the cluster's, found and reached through the API server]
    #[arg(long, env = "PLIMSOLL_PROMETHEUS", hide_env_values = true, value_name = "URL")]
    pub prometheus: Option<String>,
    /// A bearer token
    #[arg(long, env = "PLIMSOLL_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file with a bearer token
    #[arg(long, env = "PLIMSOLL_TOKEN_FILE", hide_env_values = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A user and a password
    #[arg(long, env = "PLIMSOLL_BASIC_AUTH", hide_env_values = true, value_name = "USER:PASSWORD")]
    basic_auth: Option<String>,
    /// A further header, such as 'X-Scope-OrgID: shop'; can be repeated
    #[arg(short = 'H', long, env = "PLIMSOLL_HEADER", hide_env_values = true, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The certificate authority to trust, in PEM
    #[arg(long, env = "PLIMSOLL_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Do not verify the server's certificate
    #[arg(long, env = "PLIMSOLL_INSECURE_SKIP_TLS_VERIFY")]
    insecure_skip_tls_verify: bool,
    /// What comes before /api/v1, such as /prometheus for Mimir
    #[arg(long, env = "PLIMSOLL_PATH_PREFIX", value_name = "PATH")]
    path_prefix: Option<String>,
    /// Picks one cluster on a server that has several, such as cluster=prod
    #[arg(long, env = "PLIMSOLL_CLUSTER_LABEL", value_name = "NAME=VALUE", value_parser = label)]
    cluster_label: Option<(String, String)>,
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| is_name(name))
        .ok_or("write a label and its value, such as cluster=prod")?;
    Ok((name.into(), value.into()))
}

/// A server that speaks Prometheus' API.
#[derive(Clone)]
pub struct Server {
    client: Client,
    /// What messages call it.
    name: String,
    /// What comes before `/api/v1`.
    prefix: String,
    headers: HeaderMap,
    secrets: Vec<String>,
    is_proxied: bool,
    pub(super) cluster_label: Option<(String, String)>,
}

/// Why a query has no result.
pub(super) enum Failure {
    TooLarge {
        reason: String,
        has_too_many_series: bool,
    },
    /// No answer came in time, which may be for the same reason.
    Silent,
    Final(Error),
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
        if access.token.is_some() || access.token_file.is_some() || access.basic_auth.is_some() {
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
        let from_file = access.token_file.as_deref().map(plimsoll_input::read_text).transpose();
        let from_file = from_file.map_err(|error| Error(format!("cannot read the file of --token-file: {error}")))?;
        let token = access
            .token
            .clone()
            .or(from_file)
            .map(|token| format!("Bearer {}", token.trim().trim_start_matches("Bearer ")));
        let user = access.basic_auth.clone().or(user_in_url);
        let authorization = token.or(user.as_ref().map(|user| format!("Basic {}", STANDARD.encode(user))));
        let mut secrets = Vec::from_iter(user.iter().filter_map(|user| Some(user.split_once(':')?.1.to_owned())));
        let mut headers = HeaderMap::new();
        for line in authorization.map(|value| format!("{AUTHORIZATION}: {value}")).iter().chain(&access.header) {
            let header = line.split_once(':').and_then(|(name, value)| {
                secrets.extend(value.split_whitespace().last().map(Into::into));
                Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value.trim()).ok()?))
            });
            let (name, mut value) = header.ok_or(Error(
                "a header or the token cannot be sent; write a header as 'NAME: VALUE', on one line".into(),
            ))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        secrets.retain(|secret| !secret.is_empty());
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

    fn failure(&self, status: StatusCode, body: &[u8]) -> Failure {
        let json: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let plain = str::from_utf8(body).ok().filter(|text| !text.contains('<'));
        let said = json["error"].as_str().or(json["message"].as_str()).or(plain).unwrap_or_default().trim();
        let reason = if said.is_empty() { status.to_string() } else { format!("{status}: {}", self.quote(said)) };
        let message = match status.as_u16() {
            401 | 403 if self.is_proxied => {
                format!("answers {reason}; you need get on services/proxy, or pass --prometheus URL")
            }
            401 | 403 => format!(
                "answers {status}, so it wants other credentials; check --token, --basic-auth or a tenant's --header"
            ),
            300..=399 => {
                format!("redirects ({status}), as to a login page; pass --token or --basic-auth, or the URL of its API")
            }
            404 | 405 => format!(
                "has no Prometheus API there ({status}); check the URL, and --path-prefix, which is /prometheus for Mimir"
            ),
            413 | 504 => return too_large(reason),
            // A proxy's own words may be of a timeout too.
            502 | 503 if json["error"].is_null() => format!("keeps answering {reason}; try again later"),
            code if code != 429 && TOO_LARGE.iter().any(|sign| said.to_lowercase().contains(sign)) => {
                return too_large(reason);
            }
            429 | 500.. => format!("keeps answering {reason}; try again later"),
            _ => format!("refuses a query with {reason}; check that it speaks PromQL"),
        };
        Failure::Final(Error(format!("{self} {message}")))
    }

    pub(super) fn silence(&self) -> Error {
        Error(format!("{self} does not answer within {} seconds; check that it is up", PATIENCE.as_secs()))
    }

    pub(super) fn not_prometheus(&self, body: &[u8]) -> Error {
        Error(match body.trim_ascii_start().starts_with(b"<") {
            true => format!(
                "{self} answers with a web page, such as a login page; pass --token or --basic-auth, or the URL of its API"
            ),
            false => format!("{self} does not answer as Prometheus does; check the URL, and --path-prefix"),
        })
    }

    /// The start of what the server has said, which may repeat what it was sent.
    pub(super) fn quote(&self, said: &str) -> String {
        let text = self.secrets.iter().fold(said.to_owned(), |text, secret| text.replace(secret, "…"));
        text[..text.floor_char_boundary(QUOTED_BYTES)].into()
    }
}

fn too_large(reason: String) -> Failure {
    Failure::TooLarge { has_too_many_series: TOO_MANY_SERIES.iter().any(|sign| reason.contains(sign)), reason }
}
