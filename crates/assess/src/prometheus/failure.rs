//! What a server's failures mean, and their remedies. No message holds a credential.

use http::StatusCode;

use super::server::{PATIENCE, Server};
use crate::Error;

const QUOTED_BYTES: usize = 300;
/// How Prometheus, Thanos, Mimir and VictoriaMetrics say that a smaller query would do.
const TOO_LARGE: [&str; 9] =
    ["too many", "exceed", "limit", "too large", "timed out", "timeout", "more than", "not enough memory", "too long"];
const TOO_MANY_SERIES: [&str; 4] = ["number of series", "series limit", "matching timeseries", "time series"];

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

impl Server {
    pub(super) fn failure(&self, status: StatusCode, body: &[u8]) -> Failure {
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

pub(super) fn too_large(reason: String) -> Failure {
    Failure::TooLarge { has_too_many_series: TOO_MANY_SERIES.iter().any(|sign| reason.contains(sign)), reason }
}
