//! Asking the kubelet itself, which knows its settings with every flag and drop-in applied.

use std::sync::Arc;
use std::time::Duration;

use http::{Request, Uri};
use kube::config::AuthInfo;
use kube::{Client, Config};
use plimsoll_kube::{Connection, causes, client_verifying_with};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::KubeletAccess;
use super::trust::KubeletVerifier;

const TIMEOUT: Duration = Duration::from_secs(5);

/// A request for the kubelet's running configuration.
pub(super) struct Configz<'a> {
    pub(super) uri: &'a Uri,
    pub(super) node: &'a str,
    pub(super) access: &'a KubeletAccess,
    pub(super) cluster: Option<&'a Connection>,
    /// The kubelet's, as they are on the host's disk.
    pub(super) own_certificates: Vec<CertificateDer<'static>>,
    /// Whether to ask through the API server when the kubelet cannot be verified, which takes `nodes/proxy`.
    pub(super) may_use_node_proxy: bool,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(
        "{0}; name its certificate or authority with --kubelet-ca-file, use a file:// URI, or accept the risk with \
         --kubelet-insecure-tls"
    )]
    Unverified(String),
    #[error("it refuses the credentials; grant get on nodes/configz, or before Kubernetes 1.33 on nodes/proxy")]
    Refused,
    #[error("{0}; check that the kubelet runs and listens there")]
    Unreachable(String),
}

impl Configz<'_> {
    pub(super) async fn fetch(&self) -> Result<String, String> {
        let path = self.uri.path_and_query().map_or("/", |path| path.as_str());
        let failure = match get(&self.client()?, path).await {
            Ok(reply) => return Ok(reply),
            Err(failure) => failure,
        };
        if let (Failure::Unverified(_), Some(cluster), true) = (&failure, self.cluster, self.may_use_node_proxy)
            && let Ok(reply) = get(&cluster.client, &format!("/api/v1/nodes/{}/proxy/configz", self.node)).await
        {
            return Ok(reply);
        }
        Err(failure.to_string())
    }

    /// It is made anew each time, so that a rotated token or certificate is read.
    fn client(&self) -> Result<Client, String> {
        let cluster = self.cluster.map(|cluster| &cluster.config);
        let origin = format!("https://{}", self.uri.authority().map_or("", |authority| authority.as_str()));
        let mut config = Config::new(origin.parse().map_err(|error| causes(&error))?);
        // The verifier has the authorities. This only keeps the system's from being loaded.
        config.root_cert = Some(Vec::new());
        config.auth_info = match &self.access.token_file {
            Some(path) => AuthInfo { token_file: Some(path.display().to_string()), ..AuthInfo::default() },
            None => cluster.map(|cluster| cluster.auth_info.clone()).unwrap_or_default(),
        };
        let named = self.access.ca_file.as_deref().map(certificates_in);
        let mut authorities = named.clone().unwrap_or_default();
        authorities
            .extend(cluster.iter().filter_map(|cluster| cluster.root_cert_file.as_deref()).flat_map(certificates_in));
        authorities
            .extend(cluster.iter().flat_map(|cluster| cluster.root_cert.iter().flatten()).cloned().map(Into::into));
        let own = named.unwrap_or_else(|| self.own_certificates.clone());
        let verifier = KubeletVerifier::new(own, authorities, self.node, self.access.insecure);
        client_verifying_with(config, Arc::new(verifier)).map_err(|error| error.to_string())
    }
}

fn certificates_in(path: &std::path::Path) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_file_iter(path).into_iter().flatten().map_while(Result::ok).collect()
}

async fn get(client: &Client, path: &str) -> Result<String, Failure> {
    let request = Request::get(path).body(Vec::new()).map_err(|error| Failure::Unreachable(causes(&error)))?;
    let reply = tokio::time::timeout(TIMEOUT, client.request_text(request)).await;
    let reply = reply.map_err(|_| Failure::Unreachable(format!("no reply within {TIMEOUT:?}")))?;
    reply.map_err(|error| match error {
        kube::Error::Api(status) if [401, 403].contains(&status.code) => Failure::Refused,
        kube::Error::Api(status) => Failure::Unreachable(format!("it answers with status {}", status.code)),
        error if causes(&error).contains("invalid peer certificate") => Failure::Unverified(causes(&error)),
        error => Failure::Unreachable(causes(&error)),
    })
}
