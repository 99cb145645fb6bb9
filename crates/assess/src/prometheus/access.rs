//! The flags that say where the server is, and the credentials in them.

use std::fmt;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::Error;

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
    pub(super) ca_file: Option<PathBuf>,
    /// Do not verify the server's certificate
    #[arg(long, env = "PLIMSOLL_INSECURE_SKIP_TLS_VERIFY")]
    pub(super) insecure_skip_tls_verify: bool,
    /// What comes before /api/v1, such as /prometheus for Mimir
    #[arg(long, env = "PLIMSOLL_PATH_PREFIX", value_name = "PATH")]
    pub(super) path_prefix: Option<String>,
    /// Picks one cluster on a server that has several, such as cluster=prod
    #[arg(long, env = "PLIMSOLL_CLUSTER_LABEL", value_name = "NAME=VALUE", value_parser = label)]
    pub(super) cluster_label: Option<(String, String)>,
}

/// What goes with each request.
pub(super) struct Credentials {
    pub(super) headers: HeaderMap,
    /// The parts of those that no message may show.
    pub(super) secrets: Vec<String>,
}

impl Access {
    pub(super) fn has_credentials(&self) -> bool {
        self.token.is_some() || self.token_file.is_some() || self.basic_auth.is_some()
    }

    pub(super) fn credentials(&self, user_in_url: Option<String>) -> Result<Credentials, Error> {
        let from_file = self.token_file.as_deref().map(plimsoll_input::read_text).transpose();
        let from_file = from_file.map_err(|error| Error(format!("cannot read the file of --token-file: {error}")))?;
        let token = self
            .token
            .clone()
            .or(from_file)
            .map(|token| format!("Bearer {}", token.trim().trim_start_matches("Bearer ")));
        let user = self.basic_auth.clone().or(user_in_url);
        let authorization = token.or(user.as_ref().map(|user| format!("Basic {}", STANDARD.encode(user))));
        let mut secrets = Vec::from_iter(user.iter().filter_map(|user| Some(user.split_once(':')?.1.to_owned())));
        let mut headers = HeaderMap::new();
        for line in authorization.map(|value| format!("{AUTHORIZATION}: {value}")).iter().chain(&self.header) {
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
        Ok(Credentials { headers, secrets })
    }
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
