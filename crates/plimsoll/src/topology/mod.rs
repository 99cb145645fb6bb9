//! `plimsoll topology`.

mod table;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use kube::{Api, Client};
use plimsoll_agent::{Host, HostOptions, ResourcesError};
use plimsoll_api::topology::{NodeResourceTopology, to_object};
use plimsoll_core::topology::{Allocations, NodePods, Observation, PodAllocations, PodKey, Settings};
use plimsoll_kube::{ApiCall, Backoff, ClusterOptions, parse_name};

use crate::output::{self, Format};

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// A node of the cluster [default: this machine, for which no cluster or kubelet is needed]
    #[arg(value_parser = parse_name, add = crate::completion::nodes())]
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
            let (observation, fault) = observe(&host, None).await?;
            let object = to_object(
                this_node.as_deref().unwrap_or("localhost"),
                &observation.topology(None, &Settings::default()),
            );
            (object, Some(observation), fault.map(|fault| explain_absence(&host, &fault)))
        }
        Some(node) => {
            let is_here = this_node.as_ref() == Some(node) || options.host.host_root.is_some();
            let client = options.cluster.connect().await?.client;
            let object = fetch(client.clone(), node).await?;
            let mut observation = None;
            if is_here {
                let pods = plimsoll_agent::read_pods(client, node).await.ok();
                observation = observe(&host, pods).await.ok().map(|(observation, _)| observation);
            }
            (object, observation, None)
        }
    };
    if let Some(note) = note.as_ref().filter(|_| matches!(options.output, Format::Json | Format::Yaml)) {
        output::note(note);
    }
    output::print(&match options.output {
        Format::Json => output::json(&object.to_manifest())?,
        Format::Yaml => output::yaml(&object.to_manifest())?,
        Format::Table | Format::Wide => table::render(&object, observation.as_ref(), note),
    })
}

/// Without a kubelet, everything counts as available.
async fn observe(host: &Host, pods: Option<NodePods>) -> Result<(Observation, Option<ResourcesError>)> {
    let machine = host.read_machine()?;
    let ((allocatable, listed), fault) = match read_allocations(host).await {
        Ok(allocations) => (allocations, None),
        Err(fault) => ((machine.everything(), BTreeMap::new()), Some(fault)),
    };
    for warning in &machine.warnings {
        output::note(&format!("Warning: {warning}."));
    }
    let mut observation = Observation { machine, allocatable, listed, pods, kubelet: None };
    host.read_checkpoints().complete(&mut observation);
    Ok((observation, fault))
}

async fn read_allocations(host: &Host) -> Result<(Allocations, BTreeMap<PodKey, PodAllocations>), ResourcesError> {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    loop {
        match host.read_allocations().await {
            Err(ResourcesError::RateLimited) if !backoff.is_at_its_limit() => {
                tokio::time::sleep(backoff.next_delay()).await
            }
            result => return result,
        }
    }
}

fn explain_absence(host: &Host, fault: &ResourcesError) -> String {
    match host.pod_resources_socket.try_exists() {
        Ok(false) => "No kubelet runs here, so nothing is reserved or pinned.".into(),
        _ => format!("Reservations and pods are not shown: {fault}."),
    }
}

async fn fetch(client: Client, node: &str) -> Result<NodeResourceTopology> {
    let topologies = Api::<NodeResourceTopology>::all(client);
    match topologies.get(node).in_order_to("read the NodeResourceTopology").await {
        Err(error) if error.is_not_found() => {
            bail!(
                "no zones are published for {node}; check the name with `kubectl get nodes`, and that `plimsoll \
                 agent` runs there"
            )
        }
        result => Ok(result?),
    }
}

fn host_name(host: &Host) -> Option<String> {
    parse_name(&std::fs::read_to_string(host.proc.join("sys/kernel/hostname")).ok()?.trim().to_lowercase()).ok()
}
