//! `plimsoll topology`.

mod table;

use anyhow::{Result, bail};
use kube::Api;
use plimsoll_agent::topology::to_object;
use plimsoll_agent::{Host, HostOptions, ResourcesError};
use plimsoll_api::topology::NodeResourceTopology;
use plimsoll_core::topology::{Observation, Settings};
use plimsoll_kube::{ClusterOptions, Doing, parse_name};

use crate::output::{self, Format};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A node of the cluster [default: this machine, for which no cluster or kubelet is needed]
    #[arg(value_parser = parse_name)]
    node: Option<String>,
    /// As JSON or YAML it is a NodeResourceTopology
    #[arg(short, long, env = "PLIMSOLL_OUTPUT", value_enum, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    host: HostOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

pub(crate) async fn show(options: Options) -> Result<()> {
    let host = options.host.resolve();
    let this_node = plimsoll_agent::node_name_from_environment().or_else(|| host_name(&host));
    let (object, observation, note) = match &options.node {
        None => {
            let (observation, fault) = observe(&host).await?;
            let object =
                to_object(this_node.as_deref().unwrap_or("localhost"), &observation.topology(&Settings::default()));
            (object, Some(observation), fault.map(|fault| explain_absence(&host, &fault)))
        }
        Some(node) => {
            let is_here = this_node.as_ref() == Some(node) || options.host.host_root.is_some();
            let observation =
                if is_here { observe(&host).await.ok().map(|(observation, _)| observation) } else { None };
            (fetch(&options.cluster, node).await?, observation, None)
        }
    };
    output::print(&match options.output {
        Format::Json => output::json(&object.to_manifest())?,
        Format::Yaml => output::yaml(&object.to_manifest())?,
        Format::Table => table::render(&object, observation.as_ref(), note),
    })
}

/// Without a kubelet, everything counts as available.
async fn observe(host: &Host) -> Result<(Observation, Option<ResourcesError>)> {
    let machine = host.read_machine()?;
    let ((allocatable, listed), fault) = match host.read_allocations().await {
        Ok(allocations) => (allocations, None),
        Err(fault) => ((machine.everything(), Default::default()), Some(fault)),
    };
    Ok((Observation { machine, allocatable, listed, ..Observation::default() }, fault))
}

fn explain_absence(host: &Host, fault: &ResourcesError) -> String {
    match host.pod_resources_socket.try_exists() {
        Ok(false) => "No kubelet runs here, so nothing is reserved or pinned.".into(),
        _ => format!("Reservations and pods are not shown: {fault}."),
    }
}

async fn fetch(cluster: &ClusterOptions, node: &str) -> Result<NodeResourceTopology> {
    let topologies = Api::<NodeResourceTopology>::all(cluster.connect().await?.client);
    match topologies.get(node).doing("read the NodeResourceTopology").await {
        Err(error) if error.is_not_found() => {
            bail!(
                "no zones are published for {node}; check the name with `kubectl get nodes`, and that `plimsoll agent` runs there"
            )
        }
        result => Ok(result?),
    }
}

fn host_name(host: &Host) -> Option<String> {
    parse_name(&std::fs::read_to_string(host.proc.join("sys/kernel/hostname")).ok()?.trim().to_lowercase()).ok()
}
