//! The agent's flags.

mod config;
mod estimator;
mod report;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use config::ConfigOptions;
pub use estimator::EstimatorOptions;
use plimsoll_core::topology::{ExclusiveRule, FingerprintSettings, Informer, Method, Settings};
use plimsoll_kube::{ClusterOptions, Listener, parse_duration, parse_name};
pub use report::ReportOptions;

use crate::host::HostOptions;
use crate::kubelet::{ConfigUri, KubeletAccess};

pub(crate) const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The name of this node [default: $NODE_NAME]
    #[arg(long, env = "PLIMSOLL_NODE_NAME", value_name = "NAME", value_parser = parse_name)]
    pub node_name: Option<String>,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, env = "PLIMSOLL_LISTEN", value_name = "ADDR", value_parser = Listener::parse_address)]
    pub listen: Option<SocketAddr>,
    /// Keep this node's NodeResourceTopology
    #[arg(long, env = "PLIMSOLL_TOPOLOGY", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set)]
    pub topology: bool,
    /// Resources to leave out of every zone
    #[arg(long, env = "PLIMSOLL_EXCLUDE_RESOURCES", value_name = "NAME,...", value_delimiter = ',')]
    pub exclude_resources: Vec<String>,
    /// How often to look again when nothing has signalled a change
    #[arg(long, env = "PLIMSOLL_RESCAN_INTERVAL", value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = |text: &str| parse_duration(text, SHORTEST_INTERVAL))]
    pub rescan_interval: Duration,
    /// Where the agent keeps its checkpoints [default: var/lib/plimsoll under the host root]
    #[arg(long, env = "PLIMSOLL_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// A taint to lift from the node once its zones are published
    #[arg(long, env = "PLIMSOLL_REMOVE_TAINT", value_name = "KEY")]
    pub remove_taint: Option<String>,
    /// The token for the kubelet [default: the credentials for the API server]
    #[arg(long, env = "PLIMSOLL_KUBELET_TOKEN_FILE", value_name = "FILE", help_heading = "Kubelet")]
    pub kubelet_token_file: Option<PathBuf>,
    /// Where the kubelet's settings are read: file:///PATH or https://HOST:PORT/configz [default: the kubelet at
    /// $NODE_ADDRESS, else the files that its distribution gives it]
    #[arg(long, env = "PLIMSOLL_KUBELET_CONFIG_URI", value_name = "URI", help_heading = "Kubelet")]
    pub kubelet_config_uri: Option<ConfigUri>,
    /// What `plimsoll copy-kubelet-settings` wrote, for an agent that does not see those files
    #[arg(long, env = "PLIMSOLL_KUBELET_SETTINGS_COPY", value_name = "FILE", help_heading = "Kubelet")]
    pub kubelet_settings_copy: Option<PathBuf>,
    #[command(flatten)]
    pub kubelet_trust: TrustOptions,
    #[command(flatten)]
    pub fingerprint: FingerprintOptions,
    #[command(flatten)]
    pub report: ReportOptions,
    #[command(flatten)]
    pub estimator: EstimatorOptions,
    #[command(flatten)]
    pub config: ConfigOptions,
    #[command(flatten)]
    pub host: HostOptions,
    #[command(flatten)]
    pub cluster: ClusterOptions,
}

/// Which server counts as the kubelet.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Kubelet")]
pub struct TrustOptions {
    /// Certificates or authorities to trust for the kubelet, beside the cluster's [default: the kubelet's own on disk]
    #[arg(long, env = "PLIMSOLL_KUBELET_CA_FILE", value_name = "FILE")]
    kubelet_ca_file: Option<PathBuf>,
    /// Send the token to the kubelet without verifying its certificate
    #[arg(long, env = "PLIMSOLL_KUBELET_INSECURE_TLS")]
    kubelet_insecure_tls: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read {0:?}; check --kubelet-ca-file")]
pub struct AuthorityError(PathBuf, #[source] std::io::Error);

impl TrustOptions {
    /// Access with this trust, and nothing else set.
    pub fn access(&self) -> Result<KubeletAccess, AuthorityError> {
        if let Some(file) = &self.kubelet_ca_file {
            std::fs::File::open(file).map_err(|error| AuthorityError(file.clone(), error))?;
        }
        Ok(KubeletAccess {
            ca_file: self.kubelet_ca_file.clone(),
            insecure: self.kubelet_insecure_tls,
            ..KubeletAccess::default()
        })
    }
}

impl Options {
    pub(crate) fn state_dir(&self) -> PathBuf {
        self.host.or_under_root(self.state_dir.as_ref(), "var/lib/plimsoll")
    }
}

/// What has to match the settings and the version of the NodeResourceTopologyMatch scheduler plugin.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Scheduler")]
pub struct FingerprintOptions {
    /// Which pods the fingerprint covers
    #[arg(long, env = "PLIMSOLL_FINGERPRINT", value_enum, value_name = "METHOD", default_value = "all")]
    fingerprint: FingerprintMethod,
    /// The scheduler's cache.informerMode
    #[arg(
        long,
        env = "PLIMSOLL_SCHEDULER_INFORMER",
        value_enum,
        ignore_case = true,
        value_name = "MODE",
        default_value = "dedicated"
    )]
    scheduler_informer: InformerMode,
    /// Which pods the scheduler takes to hold exclusive resources
    #[arg(long, env = "PLIMSOLL_SCHEDULER_EXCLUSIVE_RULE", value_enum, value_name = "RULE", default_value = "broad")]
    scheduler_exclusive_rule: Exclusive,
    /// Publish the zone of each pinned container, for the scheduler's preemption
    #[arg(long, env = "PLIMSOLL_NUMA_PLACEMENT")]
    numa_placement: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum FingerprintMethod {
    All,
    WithExclusiveResources,
    Off,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum InformerMode {
    /// Running and finished pods count
    Dedicated,
    /// Only running pods count
    Shared,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Exclusive {
    /// Up to scheduler-plugins 0.34: any container, and any extended resource
    Broad,
    /// After that: no plain init container, and only extended resources that a zone lists
    Narrow,
}

impl FingerprintOptions {
    pub fn settings(&self) -> Settings {
        let method = match self.fingerprint {
            FingerprintMethod::All => Some(Method::All),
            FingerprintMethod::WithExclusiveResources => Some(Method::WithExclusiveResources),
            FingerprintMethod::Off => None,
        };
        let informer = match self.scheduler_informer {
            InformerMode::Dedicated => Informer::Dedicated,
            InformerMode::Shared => Informer::Shared,
        };
        let exclusive_rule = match self.scheduler_exclusive_rule {
            Exclusive::Broad => ExclusiveRule::Broad,
            Exclusive::Narrow => ExclusiveRule::Narrow,
        };
        let fingerprint = method.map(|method| FingerprintSettings { method, informer, exclusive_rule });
        Settings { fingerprint, placement: self.numa_placement, ..Settings::default() }
    }
}

/// Reads a field of an AgentConfig as its flag is read.
pub(crate) fn duration(field: &str, text: Option<String>, least: Duration) -> Result<Option<Duration>, String> {
    text.map(|text| parse_duration(&text, least).map_err(|hint| format!("{field} is {text:?}; {hint}"))).transpose()
}
