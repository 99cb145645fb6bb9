//! Plimsoll's node agent.
//!
//! ```text
//! kubelet::state (inotify) ─┐            host::sysfs ────────┐
//! pods (one watch) ─────────┼─▶ scan ◀── kubelet::resources ─┼─▶ core ─▶ topology::writer
//! a timer ──────────────────┘   │        kubelet::config ────┘
//!                               ▼
//!                       report::builtin ─┬─▶ report::store ─▶ core ─▶ report::writer
//! host::cgroups ─▶ estimate ─────────────┤
//! report::discovery ─▶ report::plugin ───┘
//! ```
//!
//! `config` follows the node's AgentConfig, and every part reads its live settings from there.
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

mod config;
mod estimate;
mod host;
mod kubelet;
mod options;
mod own_object;
mod pods;
mod report;
mod socket;
mod text;
pub mod topology;

use std::path::PathBuf;

pub use config::ConfigOptions;
pub use estimate::EstimatorOptions;
pub use host::{Host, HostOptions, SysfsError};
pub use kubelet::{ConfigError, ConfigUri, KubeletAccess, ResourcesError};
pub use options::{FingerprintOptions, Options};
use plimsoll_kube::{ConnectError, Health, ListenError, Listener};
pub use pods::read_pods;
pub use report::ReportOptions;
pub use text::{decode_text, parse_yaml, read_text};
use tokio_util::sync::CancellationToken;
use topology::{Destination, Owner, Publisher, Setup};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Config(#[from] plimsoll_config::Error),
    #[error("cannot tell which node this is; pass --node-name, or set NODE_NAME to the name that kubectl shows")]
    NoNodeName,
    #[error("cannot read {0:?}; check --kubelet-ca-file")]
    Authority(PathBuf, #[source] std::io::Error),
}

/// Runs until `stop`. It fails only on its arguments; whatever goes wrong on the node or in the cluster is retried.
pub async fn run(options: Options, stop: CancellationToken) -> Result<(), Error> {
    let node = options.node_name.clone().or_else(node_name_from_environment).ok_or(Error::NoNodeName)?;
    let (host, connection, health) = (options.host.resolve(), options.cluster.connect().await?, Health::default());
    if let Some(file) = &options.kubelet_ca_file {
        std::fs::read(file).map_err(|error| Error::Authority(file.clone(), error))?;
    }
    let listener = match options.listen {
        Some(address) => Some(Listener::bind(address, "--listen").await?),
        None => None,
    };
    let (settings, configured) = config::follow(&options, &node, connection.client.clone(), &health)?;
    let reporter = report::Reporter::new(&options, settings.clone(), &node, connection.client.clone(), &health);
    let estimation = estimate::Estimation::new(&options, &node, connection.client.clone(), &health);
    let config_uri = options.kubelet_config_uri.or_else(|| ConfigUri::at_address(&from_environment("NODE_ADDRESS")?));
    let setup = Setup {
        kubelet: KubeletAccess {
            config: config_uri.unwrap_or_else(|| ConfigUri::File(host.kubelet_root.join("config.yaml"))),
            token_file: options.kubelet_token_file,
            ca_file: options.kubelet_ca_file.unwrap_or_else(|| host.kubelet_root.join("pki/kubelet.crt")),
            insecure: options.kubelet_insecure_tls,
        },
        watch_state_files: true,
        interval: Some(options.rescan_interval),
        settings: options.fingerprint.settings(),
        destination: match options.topology {
            true => Destination::Cluster { connection, owner: Owner::Node, startup_taint: options.remove_taint },
            false => Destination::Nowhere(Some(connection)),
        },
        node,
        host,
    };
    let mut publisher = Publisher::new(setup, &health);
    let serve = async {
        if let Some(listener) = listener {
            listener.serve(health.router(), None, stop.clone()).await;
        }
    };
    let observations = publisher.observations();
    let work = async {
        // Else a restart would publish what the flags say, and correct it a moment later.
        let _following = configured.await;
        publisher.follow(settings);
        tokio::join!(publisher.run(|_| {}), reporter.run(observations, estimation))
    };
    tokio::join!(serve, stop.run_until_cancelled(work));
    Ok(())
}

/// `NODE_NAME`, if it holds a name.
pub fn node_name_from_environment() -> Option<String> {
    plimsoll_kube::parse_name(&from_environment("NODE_NAME")?).ok()
}

/// A variable that is set and not empty.
pub fn from_environment(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
