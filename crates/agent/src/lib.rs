//! Plimsoll's node agent.
//!
//! ```text
//!  sensors               subscribers
//!  allocations ────────┬─▶ topology ─▶ NodeResourceTopology
//!  kubelet's settings ─┤
//!  managers ───────────┼─▶ report ───▶ CustomNodeResource
//!  pods ───────────────┤    ▲    ▲
//!  the Node ───────────┤    │    └──── plugins
//!  usage ──────────────┴─▶ estimate, relief
//! ```
//!
//! `host` and `kubelet` are the readers that the sensors call. `config` follows the node's AgentConfig, and every part
//! reads its live settings from there.
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

mod config;
mod directory_watch;
mod estimate;
mod host;
mod kubelet;
mod options;
mod own_object;
mod relief;
mod report;
mod sensors;
mod socket;
pub mod topology;

use estimate::Estimation;
pub use host::{Host, HostOptions, SysfsError};
pub use kubelet::{ConfigUri, KubeletAccess, ResourcesError, SettingsError, copy_settings};
pub use options::{
    AuthorityError, ConfigOptions, EstimatorOptions, FingerprintOptions, Options, ReportOptions, TrustOptions,
};
use plimsoll_kube::{ConnectError, Health, ListenError, Listener};
use report::Reporter;
use sensors::Rescan;
pub use sensors::{Role, SensorError, SensorSetup, read_pods};
use tokio_util::sync::CancellationToken;
use topology::{Destination, Owner, Publisher, TopologyWriter};
use tracing::{Instrument, warn_span};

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
    #[error(transparent)]
    Authority(#[from] AuthorityError),
}

/// Runs until `stop`. It fails only on its arguments; whatever goes wrong on the node or in the cluster is retried.
pub async fn run(options: Options, stop: CancellationToken) -> Result<(), Error> {
    let node = options.node_name.clone().or_else(node_name_from_environment).ok_or(Error::NoNodeName)?;
    let connection = options.cluster.connect().await?;
    let client = connection.client.clone();
    let health = Health::default();
    let kubelet = KubeletAccess {
        uri: options.kubelet_config_uri.clone(),
        address: from_environment("NODE_ADDRESS"),
        token_file: options.kubelet_token_file.clone(),
        copy: options.kubelet_settings_copy.clone(),
        ..options.kubelet_trust.access()?
    };
    let listener = match options.listen {
        Some(address) => Some(Listener::bind(address, "--listen").await?),
        None => None,
    };
    let (settings, configured) = config::follow(&options, &node, client.clone(), &health)?;
    let setup = SensorSetup {
        node: node.clone(),
        host: options.host.resolve(),
        kubelet,
        cluster: Some(connection),
        role: Role::Plimsoll,
        watch_checkpoints: true,
    };
    let destination = match options.topology {
        true => Destination::Cluster { owner: Owner::Node, startup_taint: options.remove_taint.clone() },
        false => Destination::Nowhere,
    };
    let writer = TopologyWriter::new(&setup, destination);
    let rescan = Rescan::following(settings.clone());
    // Estimates and overloads are parts of the report, so with no report nothing needs the usage.
    let (feeds, sensing) = sensors::start(setup, rescan.clone(), options.report.report.then(|| settings.clone()));
    let fingerprint = options.fingerprint.settings();
    let mut publisher = Publisher::new(feeds.clone(), fingerprint, Some(settings.clone()), rescan, writer, &health);
    // A task of its own, so that no work of the agent delays a probe.
    let server = listener.map(|listener| tokio::spawn(listener.serve(health.router(), None, stop.clone())));

    let reporting = async {
        if options.report.report {
            let reporter = Reporter::new(&options, settings.clone(), &node, client, &health);
            let is_overloaded = tokio::sync::watch::Sender::default();
            let estimation = Estimation::new(&options, feeds.clone(), is_overloaded.subscribe(), &reporter, &health);
            let relief =
                relief::report_overloads(feeds.clone(), settings.clone(), reporter.source("overload"), is_overloaded);
            tokio::join!(estimation.run(settings.clone()), relief, reporter.run(feeds));
        }
    };
    let work = async {
        // Else a restart would publish what the flags say, and correct it a moment later.
        let _following = configured.await;
        tokio::join!(
            sensing.instrument(warn_span!("sensors")),
            publisher.run(|_| {}).instrument(warn_span!("topology")),
            reporting.instrument(warn_span!("report")),
        )
    };
    stop.run_until_cancelled(work).await;
    if let Some(server) = server {
        let _ = server.await;
    }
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
