mod bursts;
mod heat;
mod oracle;
mod steering;

use anyhow::{Context, Result};
use plimsoll_core::placement::KubeletFacts;
use plimsoll_lab::{Api, Cluster, ClusterSetup, Machine, Node, Process};
use serde_json::Value;

use crate::support::{Daemon, cluster_with_crds, plimsoll};

const NODES: [&str; 4] = ["node-a", "node-b", "node-c", "node-d"];
const POOL: &str = "batch";

/// A controller, and nodes with an agent each. Their zones have 14 and 16 CPUs to pin, under single-numa-node.
struct Lab {
    api: Api,
    controller: Daemon,
    webhook_port: u16,
    agents: Vec<Process>,
    nodes: Vec<Node>,
    cluster: Cluster,
}

impl Lab {
    /// It has no scheduler yet.
    async fn start(node_count: usize, arguments: &[&str]) -> Result<Self> {
        let cluster = cluster_with_crds(ClusterSetup::default()).await?;
        let webhook_port = cluster.sandbox.port()?;
        let mut command = plimsoll().controller(&cluster, webhook_port);
        command.args(arguments);
        let controller = Daemon::start(&cluster, command)?;
        let mut nodes = Vec::new();
        let mut agents = Vec::new();
        for name in &NODES[..node_count] {
            let mut node = Node::new(&cluster, name, Machine::default())?;
            node.start(&cluster).await?;
            agents.push(plimsoll().start_agent(&cluster, &node)?);
            cluster.api.until_guarded(name).await?;
            nodes.push(node);
        }
        Ok(Self { api: cluster.api.clone(), controller, webhook_port, agents, nodes, cluster })
    }

    async fn start_scheduler_with_extender(&mut self) -> Result<()> {
        let config = self.cluster.extender_config(self.webhook_port).await?;
        self.cluster.start_scheduler_with(None, config)
    }

    async fn pods_in(&self, phase: &str) -> Result<Vec<Value>> {
        Ok(self.api.pods().await?.into_iter().filter(|pod| pod["status"]["phase"] == phase).collect())
    }

    async fn assert_none_failed(&self) -> Result<()> {
        let failed = self.pods_in("Failed").await?;
        assert_eq!(Vec::from_iter(failed.iter().map(|pod| &pod["status"]["message"])), [&Value::Null; 0]);
        Ok(())
    }

    async fn node_of(&self, pod: &str) -> Result<Value> {
        Ok(self.api.pod(pod).await?["spec"]["nodeName"].take())
    }
}

async fn facts(api: &Api, node: &str) -> Result<KubeletFacts> {
    KubeletFacts::read(&api.kubelet_facts(node).await?).context("the facts cannot be read")
}
