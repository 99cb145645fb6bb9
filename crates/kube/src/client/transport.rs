//! From a client's settings to its stack of proxy, TLS and credentials.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::{Body, ClientBuilder, ConfigExt};
use kube::{Client, Config};
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tower::util::MapRequestLayer;
use tower::{BoxError, ServiceBuilder};

use super::{ConnectError, explain};
use crate::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REREAD_TOKEN_FILE: Duration = Duration::from_secs(60);
const SOCKS_PORT: u16 = 1080;

pub(super) fn client(config: Config) -> Result<Client, ConnectError> {
    build(config, |mut config, token| {
        let Some(proxy) = config.proxy_url.take() else { return usual_stack(config, token) };
        match proxy.scheme_str() {
            Some("socks5" | "socks5h") => {
                let connector = config.rustls_https_connector_with_connector(socks(proxy));
                own_stack(connector.map_err(|error| explain::bad_client(&error))?, &config, token)
            }
            Some("http" | "https") => {
                config.proxy_url = Some(proxy);
                usual_stack(config, token)
            }
            // As Go reads HTTPS_PROXY.
            None => {
                config.proxy_url = Some(format!("http://{proxy}").parse().map_err(|_| "its proxy is no URL")?);
                usual_stack(config, token)
            }
            Some(_) => Err("its proxy's scheme is unknown; write http://, https:// or socks5://HOST:PORT".into()),
        }
    })
}

/// A client that uses no proxy, and trusts the servers that `verifier` does.
pub fn client_verifying_with(config: Config, verifier: Arc<dyn ServerCertVerifier>) -> Result<Client, ConnectError> {
    build(config, |config, token| {
        let mut tls = config.rustls_client_config().map_err(|error| explain::bad_client(&error))?;
        tls.dangerous().set_certificate_verifier(verifier);
        own_stack(HttpsConnector::from((tcp(), tls)), &config, token)
    })
}

/// A URL without its user and password, and those two.
pub fn split_user(url: Uri) -> (Uri, Option<(String, String)>) {
    let Some((user, host)) = url.authority().and_then(|authority| authority.as_str().rsplit_once('@')) else {
        return (url, None);
    };
    let (name, password) = user.split_once(':').unwrap_or((user, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let mut parts = url.clone().into_parts();
    parts.authority = host.parse().ok();
    (Uri::from_parts(parts).unwrap_or_default(), Some((decode(name), decode(password))))
}

fn build(
    mut config: Config,
    stack: impl FnOnce(Config, Token) -> Result<Client, String>,
) -> Result<Client, ConnectError> {
    // A retry inside the client would send a decision that has gone stale. Callers decide again instead.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // Else the library loads the system's authorities, of which an empty image has none.
    if config.accept_invalid_certs {
        config.root_cert.get_or_insert_default();
    }
    let server = config.cluster_url.to_string();
    let client = Token::take_from(&mut config).and_then(|token| stack(config, token));
    client.map_err(|cause| ConnectError::Client { server, cause })
}

fn usual_stack(config: Config, token: Token) -> Result<Client, String> {
    let builder = ClientBuilder::try_from(config).map_err(|error| explain::bad_client(&error))?;
    Ok(builder.with_layer(&MapRequestLayer::new(move |request| token.sign(request))).build())
}

/// For a connector that the library cannot make.
fn own_stack<C>(connector: C, config: &Config, token: Token) -> Result<Client, String>
where
    C: Connect + Clone + Send + Sync + 'static,
{
    let explain = |error| explain::bad_client(&error);
    let service = ServiceBuilder::new()
        .map_request(move |request| token.sign(request))
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(explain)?)
        .layer(config.extra_headers_layer().map_err(explain)?)
        .map_err(BoxError::from)
        .service(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector));
    Ok(Client::new(service, config.default_namespace.clone()))
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector
}

/// The library's own SOCKS connector would ignore the user, the password and the default port.
fn socks(proxy: Uri) -> SocksV5<HttpConnector> {
    let (proxy, user) = split_user(proxy);
    let address = format!("socks5://{}:{}", proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(SOCKS_PORT));
    let connector = SocksV5::new(address.parse().unwrap_or(proxy), tcp());
    match user {
        Some((name, password)) => connector.with_auth(name, password),
        None => connector,
    }
}

/// The bearer token, if there is one. The library would send a token with the newline that ends it.
#[derive(Clone)]
struct Token {
    /// Where a rotated token is found.
    file: Option<PathBuf>,
    /// With when it was read.
    header: Arc<Mutex<(Option<HeaderValue>, Instant)>>,
}

impl Token {
    /// As for kubectl, the file wins over the inline token, and either over a plugin.
    fn take_from(config: &mut Config) -> Result<Self, String> {
        let user = &mut config.auth_info;
        let file = user.token_file.take().map(PathBuf::from);
        let inline = user.token.take().map(|token| token.expose_secret().to_owned());
        let text = match (file.as_deref().map(plimsoll_input::read_text), inline) {
            (Some(Ok(text)), _) if !text.trim().is_empty() => Some(text),
            (_, Some(text)) | (Some(Ok(text)), None) => Some(text),
            (Some(Err(error)), None) => return Err(format!("cannot read its token file: {error}")),
            (None, None) => None,
        };
        let unusable = "its token is empty, or has a line break or a control character in it; copy it again";
        let header = text.map(|text| bearer(&text).ok_or(unusable)).transpose()?;
        if header.is_some() {
            user.exec = None;
        }
        Ok(Self { file, header: Arc::new(Mutex::new((header, Instant::now()))) })
    }

    fn sign(&self, mut request: Request<Body>) -> Request<Body> {
        let (header, read_at) = &mut *lock(&self.header);
        if let Some(file) = self.file.as_ref().filter(|_| read_at.elapsed() >= REREAD_TOKEN_FILE) {
            // The last token stands in while the file cannot be read.
            let rotated = plimsoll_input::read_text(file).ok().and_then(|text| bearer(&text));
            *header = rotated.or(header.take());
            *read_at = Instant::now();
        }
        if let Some(header) = header {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        request
    }
}

fn bearer(text: &str) -> Option<HeaderValue> {
    let token = Some(text.trim()).filter(|token| !token.is_empty())?;
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotated_token_is_sent_and_the_last_one_outlasts_its_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "first\n").unwrap();
        let mut config = Config::new(Uri::default());
        config.auth_info.token_file = Some(file.path().display().to_string());
        let token = Token::take_from(&mut config).unwrap();
        for (content, want) in [("second\r\n", "Bearer second"), ("", "Bearer second")] {
            std::fs::write(&file, content).unwrap();
            lock(&token.header).1 -= REREAD_TOKEN_FILE;
            assert_eq!(token.sign(Request::new(Body::empty())).headers()[AUTHORIZATION], want);
        }
    }
}
