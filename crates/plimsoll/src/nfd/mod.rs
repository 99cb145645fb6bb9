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
use plimsoll_agent::topology::{Destination, Owner, Publisher, Setup, to_object};
use plimsoll_agent::{ConfigUri, FingerprintOptions, Host, KubeletAccess, from_environment};
use plimsoll_core::go_flags::{Flags, Stop};
use plimsoll_core::topology::{Settings, Topology};
use plimsoll_kube::{ClusterOptions, Connection, Health};
use probes::Probes;
use tracing::level_filters::LevelFilter;

use crate::output::{self, printable};
use crate::process;

pub(crate) const PROGRAM: &str = "nfd-topology-updater";
const VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"), "-plimsoll");
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Settings that NFD has no flag for. They are read from the environment only.
#[derive(Parser)]
struct Extras {
    #[command(flatten)]
    fingerprint: FingerprintOptions,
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
            process::run(if flags.integer("v") >= Some(2) { LevelFilter::DEBUG } else { LevelFilter::INFO }, run(flags))
        }
    }
}

async fn run(flags: Flags) -> Result<()> {
    let is_on = |name| flags.switch(name) == Some(true);
    if is_on("version") {
        return output::print(&format!("{PROGRAM} {VERSION}\n"));
    }
    let (extras, health) = (Extras::parse_from([PROGRAM]), Health::default());
    let setup = setup(&flags, &extras).await?;
    let (node, mut printed) = (setup.node.clone(), None);
    let mut print = |topology: &Topology| match printed.replace(topology.clone()) {
        earlier if is_on("no-publish") && earlier.as_ref() != Some(topology) => {
            output::print(&output::json(&to_object(&node, topology).to_manifest())?)
        }
        _ => Ok(()),
    };
    let mut publisher = Publisher::new(setup, &health);
    if is_on("oneshot") {
        return print(&publisher.run_once().await?);
    }
    let (mut probes, stop) = (Probes::new(&health), process::stop_on_signal()?);
    let servers = probes::serve(&flags, extras.listen_host, &health, &stop).await?;
    let publish = publisher.run(|result| {
        probes.observe(result.err(), Instant::now());
        if let Ok(Err(error)) = result.map(&mut print) {
            tracing::warn!("{error:#}");
        }
    });
    stop.run_until_cancelled(publish).await;
    servers.join_all().await;
    Ok(())
}

async fn setup(flags: &Flags, extras: &Extras) -> Result<Setup> {
    let given = |name| flags.text(name).filter(|text| !text.is_empty());
    let config = match given("kubelet-config-uri") {
        Some(uri) => uri.parse().map_err(|hint| anyhow!("cannot use -kubelet-config-uri={uri:?}; {hint}"))?,
        None => from_environment("NODE_ADDRESS").and_then(|address| ConfigUri::at_address(&address)).context(
            "cannot tell where the kubelet's settings are; pass -kubelet-config-uri, or set NODE_ADDRESS from the \
             pod's status.hostIP",
        )?,
    };
    let publish = flags.switch("no-publish") != Some(true);
    let node = plimsoll_agent::node_name_from_environment().or_else(|| (!publish).then(|| "localhost".into()));
    let node = node.context("cannot tell which node this is; set NODE_NAME from the pod's spec.nodeName")?;
    let config_file = flags.path("config", "/etc/kubernetes/node-feature-discovery/nfd-topology-updater.conf");
    let defaults = extras.fingerprint.settings();
    let settings = Settings {
        excluded_resources: config::excluded_resources(&config_file, &node)?,
        counted_namespace: given("watch-namespace").filter(|&name| name != "*").map(Into::into),
        fingerprint: defaults.fingerprint.filter(|_| flags.switch("pods-fingerprint") != Some(false)),
        ..defaults
    };
    let destination = match (given("kubeconfig"), publish) {
        (None, false) => Destination::Nowhere(Connection::in_cluster().ok()),
        (None, true) => in_cluster(Connection::in_cluster()?),
        (Some(path), _) => {
            let connection = ClusterOptions { kubeconfig: Some(path.into()), context: None }.connect().await?;
            if publish { in_cluster(connection) } else { Destination::Nowhere(Some(connection)) }
        }
    };
    let kubelet_root = flags::host_folder("var").join("lib/kubelet");
    let host = Host {
        sys: extras.sys_root.clone().unwrap_or_else(|| flags::host_folder("sys")),
        proc: "/proc".into(),
        pod_resources_socket: flags.path("podresources-socket", kubelet_root.join("pod-resources/kubelet.sock")),
        socket_flag: "-podresources-socket",
        kubelet_root: flags.path("kubelet-state-dir", kubelet_root),
    };
    // NFD does not verify the kubelet's certificate, and its manifests mount nothing to verify it with.
    let token_file = Some(flags.path("api-auth-token-file", format!("{SERVICE_ACCOUNT}/token")));
    let kubelet = KubeletAccess { config, token_file, ca_file: PathBuf::new(), insecure: true };
    let watch_state_files = flags.text("kubelet-state-dir") != Some("");
    Ok(Setup { node, host, kubelet, watch_state_files, interval: flags.interval(), settings, destination })
}

fn in_cluster(connection: Connection) -> Destination {
    let namespace = std::fs::read_to_string(format!("{SERVICE_ACCOUNT}/namespace"))
        .ok()
        .or_else(|| from_environment("KUBERNETES_NAMESPACE"));
    let owner = namespace.map_or(Owner::Nobody, |name| Owner::Namespace(name.trim().to_owned()));
    Destination::Cluster { connection, owner, startup_taint: None }
}
