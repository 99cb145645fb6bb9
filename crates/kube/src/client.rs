use std::path::PathBuf;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Which cluster to talk to.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// The kubeconfig file [default: $KUBECONFIG, then the pod's service account, then ~/.kube/config]
    #[arg(long, env = "PLIMSOLL_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: its current one]
    #[arg(long, env = "PLIMSOLL_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig {path:?}; check the file, or name another with --kubeconfig")]
    File { path: PathBuf, source: Cause },
    #[error("found no cluster to talk to; pass --kubeconfig FILE or set KUBECONFIG")]
    NoCluster(#[source] Cause),
    #[error("cannot use the pod's service account; mount its token, or outside a cluster pass --kubeconfig FILE")]
    ServiceAccount(#[source] Cause),
    #[error("cannot set up a client for {server}; check the credentials and certificates in the kubeconfig")]
    Client { server: String, source: Cause },
}

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub config: Config,
}

impl ClusterOptions {
    /// Makes no request, so it succeeds while the API server is away.
    pub async fn connect(&self) -> Result<Connection, ConnectError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let config = match &self.kubeconfig {
            Some(path) => {
                let load = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
                load.await.map_err(|error| ConnectError::File { path: path.clone(), source: error.into() })?
            }
            None if is_set("KUBERNETES_SERVICE_HOST") && !is_set("KUBECONFIG") && self.context.is_none() => {
                return Connection::in_cluster();
            }
            None => Config::from_kubeconfig(&options).await.map_err(|error| ConnectError::NoCluster(error.into()))?,
        };
        Connection::new(config)
    }
}

impl Connection {
    pub fn in_cluster() -> Result<Self, ConnectError> {
        Self::new(Config::incluster().map_err(|error| ConnectError::ServiceAccount(error.into()))?)
    }

    fn new(mut config: Config) -> Result<Self, ConnectError> {
        // A retry inside the client would send a decision that has gone stale. Callers decide again instead.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        // As for kubectl, HTTPS_PROXY does not apply to this machine.
        let is_local =
            config.cluster_url.host().is_some_and(|host| ["localhost", "127.0.0.1", "[::1]"].contains(&host));
        let from_environment = ["HTTPS_PROXY", "https_proxy"].map(|name| std::env::var(name).ok()?.parse().ok());
        if is_local && from_environment.contains(&config.proxy_url) {
            config.proxy_url = None;
        }
        let server = config.cluster_url.to_string();
        let client =
            Client::try_from(config.clone()).map_err(|error| ConnectError::Client { server, source: error.into() })?;
        Ok(Self { client, config })
    }
}
