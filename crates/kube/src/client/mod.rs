//! Finding the cluster as kubectl does, and making a client for it.
//!
//! The library's errors quote files, paths and a plugin's output, any of which can hold a credential. None of them
//! leaves this module: each is put in other words first.

mod explain;
mod kubeconfig;
mod retry_after;
mod transport;

use std::env;
use std::path::{Path, PathBuf};

pub(crate) use explain::{certificate_remedy, credential_failure};
use kube::{Client, Config};
use kubeconfig::Kubeconfig;
pub use transport::{client_verifying_with, split_user};

/// Which cluster to talk to.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// The kubeconfig file [default: $KUBECONFIG, then the pod's service account, then ~/.kube/config]
    #[arg(long, env = "PLIMSOLL_KUBECONFIG", hide_env_values = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: its current one]
    #[arg(long, env = "PLIMSOLL_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig {path:?}: {cause}; check the file, or name another with --kubeconfig")]
    File { path: PathBuf, cause: String },
    #[error("found no cluster to talk to, since {0}; pass --kubeconfig FILE or set KUBECONFIG")]
    NoCluster(&'static str),
    #[error("cannot use the kubeconfig: {0}")]
    Context(String),
    #[error("cannot use the pod's service account; mount its token, or outside a cluster pass --kubeconfig FILE")]
    ServiceAccount(#[source] Box<kube::config::InClusterError>),
    #[error("cannot set up a client for {server}: {cause}")]
    Client { server: String, cause: String },
}

/// A client, and the settings that it was made from.
#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub config: Config,
}

impl ClusterOptions {
    /// Makes no request, so it succeeds while the API server is away.
    pub async fn connect(&self) -> Result<Connection, ConnectError> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let kubeconfig = match (&self.kubeconfig, variable("KUBECONFIG")) {
            (Some(path), _) => Kubeconfig::read(path)?,
            (None, Some(list)) => Kubeconfig::merge_existing(env::split_paths(&list))?
                .ok_or(ConnectError::NoCluster("KUBECONFIG names no file that exists"))?,
            (None, None) if variable("KUBERNETES_SERVICE_HOST").is_some() && self.context.is_none() => {
                return Connection::in_cluster();
            }
            (None, None) => Kubeconfig::merge_existing(env::home_dir().map(|home| home.join(".kube/config")))?
                .ok_or(ConnectError::NoCluster("there is no ~/.kube/config"))?,
        };
        Connection::new(kubeconfig.into_config(self.context.as_deref()).map_err(ConnectError::Context)?)
    }
}

impl Connection {
    pub fn in_cluster() -> Result<Self, ConnectError> {
        Self::new(Config::incluster().map_err(|error| ConnectError::ServiceAccount(error.into()))?)
    }

    /// For a server that is no API server, with the same handling of TLS and proxies.
    pub fn to_server(url: &str, authority: Option<&Path>, is_unverified: bool) -> Result<Self, String> {
        let config = Kubeconfig::of_server(url, authority, is_unverified).into_config(None)?;
        Self::new(config).map_err(|error| error.to_string())
    }

    fn new(config: Config) -> Result<Self, ConnectError> {
        Ok(Self { client: retry_after::keep_in_errors(transport::client(config.clone())?), config })
    }
}
