//! The kubelet's topology manager settings, from its configuration file or its `/configz`.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use http::{Request, Uri};
use kube::{Client, Config};
use plimsoll_core::topology::ManagerPolicy;
use plimsoll_kube::causes;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::Value;

use crate::{parse_yaml, read_text};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub enum ConfigUri {
    File(PathBuf),
    Https(Uri),
}

impl ConfigUri {
    /// The `/configz` of a kubelet on its usual port.
    pub fn at_address(address: &str) -> Option<Self> {
        let host = if address.parse::<Ipv6Addr>().is_ok() { format!("[{address}]") } else { address.to_owned() };
        format!("https://{host}:10250/configz").parse().ok()
    }
}

impl FromStr for ConfigUri {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let file =
            text.strip_prefix("file://").filter(|path| path.starts_with('/')).map(|path| Self::File(path.into()));
        let https = || text.parse().ok().filter(|uri: &Uri| uri.scheme_str() == Some("https")).map(Self::Https);
        file.or_else(https).ok_or("write file:///PATH or https://HOST:PORT/configz, with an IPv6 address in brackets")
    }
}

impl fmt::Display for ConfigUri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{path:?}"),
            Self::Https(uri) => uri.fmt(f),
        }
    }
}

#[derive(Clone, Debug)]
pub struct KubeletAccess {
    pub config: ConfigUri,
    /// Without one, the credentials for the API server are used.
    pub token_file: Option<PathBuf>,
    /// Trusted, if it is there, beside the cluster's authority.
    pub ca_file: PathBuf,
    pub insecure: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read the kubelet's settings from {uri}: {fault}")]
pub struct ConfigError {
    uri: String,
    fault: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("{0}; point --kubelet-config-uri at the kubelet's --config file or at its /configz")]
    File(io::Error),
    #[error("{0}; it should be a KubeletConfiguration, in YAML or JSON")]
    Content(String),
    #[error("cannot read the token {0:?}: {1}")]
    Token(PathBuf, io::Error),
    #[error(
        "{0}; name its authority with --kubelet-ca-file, use a file:// URI, or accept the risk with \
         --kubelet-insecure-tls"
    )]
    Unverified(String),
    #[error("it refuses the credentials; grant get on nodes/configz, or before Kubernetes 1.33 on nodes/proxy")]
    Refused,
    #[error("{0}; check that the kubelet runs and listens there")]
    Unreachable(String),
}

impl KubeletAccess {
    pub(crate) async fn read_policy(&self, node: &str, cluster: Option<&Config>) -> Result<ManagerPolicy, ConfigError> {
        let text = match &self.config {
            ConfigUri::File(path) => read_text(path).map_err(Fault::File),
            // A kubelet that signs its own certificate puts only the node's name in it, not the address.
            ConfigUri::Https(uri) => match self.fetch(uri, None, cluster).await {
                Err(first @ Fault::Unverified(_)) => match self.fetch(uri, Some(node), cluster).await {
                    Err(Fault::Unverified(_)) => Err(first),
                    second => second,
                },
                first => first,
            },
        };
        text.and_then(|text| parse(&text).map_err(Fault::Content))
            .map_err(|fault| ConfigError { uri: self.config.to_string(), fault })
    }

    /// The client is made anew each time, so that a rotated token or certificate is read.
    async fn fetch(&self, uri: &Uri, server_name: Option<&str>, cluster: Option<&Config>) -> Result<String, Fault> {
        let unreachable = |error: &dyn std::error::Error| Fault::Unreachable(causes(error));
        let origin = format!("https://{}", uri.authority().map_or("", |authority| authority.as_str()));
        let mut config = Config::new(origin.parse().map_err(|error| unreachable(&error))?);
        config.default_retry = false;
        config.accept_invalid_certs = self.insecure;
        config.tls_server_name = server_name.map(Into::into);
        config.root_cert = Some(self.authorities(cluster));
        if let Some(path) = &self.token_file {
            config.auth_info.token =
                Some(read_text(path).map_err(|error| Fault::Token(path.clone(), error))?.trim().into());
        } else if let Some(cluster) = cluster {
            config.auth_info = cluster.auth_info.clone();
        }
        let request = Request::get(uri.path_and_query().map_or("/", |path| path.as_str())).body(Vec::new());
        let reply = async { Client::try_from(config)?.request_text(request.map_err(kube::Error::HttpError)?).await };
        tokio::time::timeout(TIMEOUT, reply).await.map_err(|error| unreachable(&error))?.map_err(|error| match error {
            kube::Error::Api(status) if [401, 403].contains(&status.code) => Fault::Refused,
            kube::Error::Api(status) => Fault::Unreachable(format!("it answers with status {}", status.code)),
            error if causes(&error).contains("invalid peer certificate") => Fault::Unverified(causes(&error)),
            error => unreachable(&error),
        })
    }

    fn authorities(&self, cluster: Option<&Config>) -> Vec<Vec<u8>> {
        let files = cluster.and_then(|cluster| cluster.root_cert_file.as_ref()).into_iter().chain([&self.ca_file]);
        let from_files =
            files.flat_map(|path| CertificateDer::pem_file_iter(path).into_iter().flatten().map_while(Result::ok));
        from_files
            .map(|certificate| certificate.to_vec())
            .chain(cluster.and_then(|cluster| cluster.root_cert.clone()).unwrap_or_default())
            .collect()
    }
}

fn parse(text: &str) -> Result<ManagerPolicy, String> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Settings {
        kind: Option<String>,
        topology_manager_policy: Option<String>,
        topology_manager_scope: Option<String>,
        topology_manager_policy_options: Option<BTreeMap<String, Value>>,
    }

    let mut document: Value = parse_yaml(text)?;
    if let Some(wrapped) = document.get_mut("kubeletconfig") {
        document = wrapped.take();
    }
    // A file that is being rewritten is empty for a moment, and that must not read as the policy `none`.
    if document.as_object().is_none_or(serde_json::Map::is_empty) {
        return Err("it holds no settings".into());
    }
    let settings = Settings::deserialize(document).map_err(|error| error.to_string())?;
    if let Some(kind) = settings.kind.filter(|kind| kind != "KubeletConfiguration") {
        return Err(format!("its kind is {kind:?}"));
    }
    let (defaults, given) = (ManagerPolicy::default(), |value: Option<String>| value.filter(|value| !value.is_empty()));
    let max_numa_nodes =
        settings.topology_manager_policy_options.unwrap_or_default().remove("max-allowable-numa-nodes");
    let policy = ManagerPolicy {
        policy: given(settings.topology_manager_policy).unwrap_or(defaults.policy),
        scope: given(settings.topology_manager_scope).unwrap_or(defaults.scope),
        max_numa_nodes: max_numa_nodes.and_then(|count| count.to_string().trim_matches('"').parse().ok()),
    };
    // The scheduler would take any other word for `none`, and say nothing.
    match (policy.policy.as_str(), policy.scope.as_str()) {
        ("none" | "best-effort" | "restricted" | "single-numa-node" | "numeric", "container" | "pod") => Ok(policy),
        (policy, scope) => {
            Err(format!("no kubelet knows the topology manager policy {policy:?} with the scope {scope:?}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_file_or_the_reply_of_configz() {
        for (text, policy, scope, max_numa_nodes) in [
            ("kind: KubeletConfiguration\n", "none", "container", None),
            ("topologyManagerScope: container\ntopologyManagerScope: pod\n", "none", "pod", None),
            (
                "---\r\ntopologyManagerPolicy: restricted\r\ntopologyManagerScope: \"\"\r\n",
                "restricted",
                "container",
                None,
            ),
            (
                r#"{"kubeletconfig":{"topologyManagerPolicy":"best-effort","topologyManagerScope":"pod"}}"#,
                "best-effort",
                "pod",
                None,
            ),
            ("topologyManagerPolicyOptions: {max-allowable-numa-nodes: '16'}", "none", "container", Some(16)),
        ] {
            assert_eq!(
                parse(text),
                Ok(ManagerPolicy { policy: policy.into(), scope: scope.into(), max_numa_nodes }),
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_no_kubelet_configuration_does_not_read_as_the_defaults() {
        for text in [
            "",
            "# nothing",
            "Unauthorized",
            "kind: Config\nclusters: []",
            "topologyManagerPolicy: [none]",
            "topologyManagerPolicy: Restricted",
            "a: [\n",
        ] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_uri_is_a_file_or_https() {
        assert_eq!("file:///a b/c".parse(), Ok(ConfigUri::File("/a b/c".into())));
        assert_eq!(ConfigUri::at_address("fd00::1").unwrap().to_string(), "https://[fd00::1]:10250/configz");
        for text in ["http://node:10255/configz", "file://relative", "/var/lib/kubelet/config.yaml", ""] {
            assert!(text.parse::<ConfigUri>().is_err(), "{text}");
        }
    }
}
