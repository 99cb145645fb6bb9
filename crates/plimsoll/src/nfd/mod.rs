//! The drop-in for NFD's topology updater: its command line around the agent's topology publisher.

mod config;
mod flags;
mod probes;

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use clap::Parser;
use flags::NfdFlags;
use plimsoll_agent::topology::{Destination, Owner, PublishError, Publisher};
use plimsoll_agent::{
    ConfigUri, FingerprintOptions, Host, KubeletAccess, Role, SensorSetup, TrustOptions, from_environment,
};
use plimsoll_api::topology::to_object;
use plimsoll_core::topology::{Settings, Topology};
use plimsoll_input::go_flags::{Flags, Stop};
use plimsoll_kube::{ClusterOptions, Connection, Health};
use probes::Probes;
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;

use crate::logging::{LogFormat, LogOptions};
use crate::output::{self, printable};
use crate::process;

pub(crate) const PROGRAM: &str = "nfd-topology-updater";
const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"), "-plimsoll");
const ONE_SHOT_ATTEMPTS: usize = 6;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Settings that NFD has no flag for. They are read from the environment only.
#[derive(Parser)]
struct Extras {
    #[command(flatten)]
    fingerprint: FingerprintOptions,
    #[command(flatten)]
    trust: TrustOptions,
    #[arg(long, env = "PLIMSOLL_SYS_ROOT")]
    sys_root: Option<PathBuf>,
    #[arg(long, env = "PLIMSOLL_LISTEN_HOST")]
    listen_host: Option<IpAddr>,
}

pub(crate) fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect();
    match Flags::parse(&arguments, flags::kind_of) {
        Err(Stop::Help) => process::fail(0, &flags::usage()),
        Err(Stop::Misuse(problem)) => process::fail(2, &format!("{}\n{}", printable(&problem), flags::usage())),
        Ok(flags) => {
            let log_level = if flags.integer("v") >= Some(2) { LevelFilter::DEBUG } else { LevelFilter::INFO };
            process::run(LogOptions { log_level, log_format: LogFormat::Text }, run(flags))
        }
    }
}

async fn run(flags: Flags) -> Result<()> {
    let is_on = |name| flags.switch(name) == Some(true);
    if is_on("version") {
        return output::print(&format!("{PROGRAM} {VERSION}\n"));
    }
    let extras = Extras::parse_from([PROGRAM]);
    let health = Health::default();
    let publishes = !is_on("no-publish");
    let uri = kubelet_config_uri(&flags)?;
    let node = plimsoll_agent::node_name_from_environment().or_else(|| (!publishes).then(|| "localhost".into()));
    let node = node.context("cannot tell which node this is; set NODE_NAME from the pod's spec.nodeName")?;
    let settings = settings(&flags, &extras, &node)?;
    let setup = SensorSetup {
        node: node.clone(),
        host: host(&flags, &extras),
        kubelet: KubeletAccess {
            uri: Some(uri),
            token_file: Some(flags.path("api-auth-token-file", format!("{SERVICE_ACCOUNT}/token"))),
            ..extras.trust.access()?
        },
        cluster: connect(&flags, publishes).await?,
        role: Role::Nfd,
        watch_checkpoints: flags.text("kubelet-state-dir") != Some(""),
    };
    let destination = match publishes {
        true => Destination::Cluster { owner: namespace_as_owner(), startup_taint: None },
        false => Destination::Nowhere,
    };
    let (mut publisher, sensing) = Publisher::standalone(setup, flags.interval(), settings, destination, &health);
    let mut printed = None;
    let mut print = |topology: &Topology| {
        if publishes || printed.replace(topology.clone()).as_ref() == Some(topology) {
            return Ok(());
        }
        output::print(&output::json(&to_object(&node, topology).to_manifest())?)
    };
    if is_on("oneshot") {
        return print(&publish_once(&mut publisher, sensing).await?);
    }
    let mut probes = Probes::new(&health);
    let stop = process::stop_on_signal()?;
    let servers = probes::serve(&flags, extras.listen_host, &health, &stop).await?;
    let publish = publisher.run(|result| {
        probes.observe(result.err(), Instant::now());
        if let Ok(Err(error)) = result.map(&mut print) {
            tracing::warn!("{error:#}");
        }
    });
    stop.run_until_cancelled(async { tokio::join!(sensing, publish) }).await;
    servers.join_all().await;
    Ok(())
}

/// The first success, or the last of a few failures.
async fn publish_once(publisher: &mut Publisher, sensing: impl Future<Output = ()>) -> Result<Topology> {
    let done = CancellationToken::new();
    let mut attempts = 0;
    let mut outcome = Err(anyhow!("nothing was tried"));
    let publish = publisher.run(|result: Result<&Topology, &PublishError>| {
        if !done.is_cancelled() {
            outcome = result.cloned().map_err(|error| anyhow!("{error}"));
        }
        attempts += 1;
        if outcome.is_ok() || attempts == ONE_SHOT_ATTEMPTS {
            done.cancel();
        }
    });
    done.run_until_cancelled(async { tokio::join!(sensing, publish) }).await;
    outcome
}

fn given<'a>(flags: &'a Flags, name: &str) -> Option<&'a str> {
    flags.text(name).filter(|text| !text.is_empty())
}

fn kubelet_config_uri(flags: &Flags) -> Result<ConfigUri> {
    match given(flags, "kubelet-config-uri") {
        Some(uri) => uri.parse().map_err(|hint| anyhow!("cannot use -kubelet-config-uri; {hint}")),
        None => from_environment("NODE_ADDRESS").and_then(|address| ConfigUri::at_address(&address, None)).context(
            "cannot tell where the kubelet's settings are; pass -kubelet-config-uri, or set NODE_ADDRESS from the \
             pod's status.hostIP",
        ),
    }
}

fn settings(flags: &Flags, extras: &Extras, node: &str) -> Result<Settings> {
    let config_file = flags.path("config", "/etc/kubernetes/node-feature-discovery/nfd-topology-updater.conf");
    let defaults = extras.fingerprint.settings();
    Ok(Settings {
        excluded_resources: config::excluded_resources(&config_file, node)?,
        counted_namespace: given(flags, "watch-namespace").filter(|&name| name != "*").map(Into::into),
        fingerprint: defaults.fingerprint.filter(|_| flags.switch("pods-fingerprint") != Some(false)),
        ..defaults
    })
}

fn host(flags: &Flags, extras: &Extras) -> Host {
    let usual_root = flags::host_directory("var").join("lib/kubelet");
    let sys = extras.sys_root.clone().unwrap_or_else(|| flags::host_directory("sys"));
    Host {
        root: "/".into(),
        cgroups: sys.join("fs/cgroup"),
        sys,
        proc: "/proc".into(),
        pod_resources_socket: flags.path("podresources-socket", usual_root.join("pod-resources/kubelet.sock")),
        socket_flag: "-podresources-socket",
        kubelet_root: given(flags, "kubelet-state-dir").map_or(usual_root, Into::into),
    }
}

/// A cluster is needed only to publish.
async fn connect(flags: &Flags, publishes: bool) -> Result<Option<Connection>> {
    Ok(match given(flags, "kubeconfig") {
        Some(path) => Some(ClusterOptions { kubeconfig: Some(path.into()), context: None }.connect().await?),
        None if publishes => Some(Connection::in_cluster()?),
        None => Connection::in_cluster().ok(),
    })
}

fn namespace_as_owner() -> Owner {
    let namespace = std::fs::read_to_string(format!("{SERVICE_ACCOUNT}/namespace"))
        .ok()
        .or_else(|| from_environment("KUBERNETES_NAMESPACE"));
    namespace.map_or(Owner::Nobody, |name| Owner::Namespace(name.trim().to_owned()))
}
