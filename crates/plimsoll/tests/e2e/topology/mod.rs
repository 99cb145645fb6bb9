mod agent;
mod drop_in;
mod faults;
mod kubelet_access;
mod oracle;

use anyhow::Result;
use plimsoll_core::topology::{PodKey, fingerprint};
use plimsoll_lab::{Api, Cluster, Node, Pod, find, until_equal};
use serde_json::{Value, json};

use crate::support::{Daemon, plimsoll};

const NODE: &str = "node-a";
const GPU: &str = "example.com/gpu";
const SCANS: &str = r#"plimsoll_topology_scans_total{outcome="succeeded"}"#;

/// Unless a test says otherwise the timer never fires, so whatever the agent shows it has noticed by itself.
fn start_agent(cluster: &Cluster, node: &Node, arguments: &[&str]) -> Result<Daemon> {
    let mut command = plimsoll().agent(cluster, node);
    command.env("PLIMSOLL_RESCAN_INTERVAL", "1h").env("PLIMSOLL_REPORT", "false").args(arguments);
    Daemon::start(cluster, command)
}

fn pinned(name: &str, cpu: &str) -> Pod {
    Pod::guaranteed(name, json!({ "cpu": cpu, "memory": "1Gi" })).on(NODE)
}

async fn attribute(api: &Api, name: &str) -> Result<Value> {
    Ok(find(&api.topology(NODE).await?["attributes"], "name", name)["value"].clone())
}

async fn until_attribute(api: &Api, name: &str, want: impl Into<Value>) -> Result<()> {
    until_equal(name, want.into(), async || attribute(api, name).await).await
}

async fn until_hashed(api: &Api, pods: &[&str]) -> Result<()> {
    let keys: Vec<_> = pods.iter().map(|&name| PodKey::new("default", name)).collect();
    until_attribute(api, "nodeTopologyPodsFingerprint", fingerprint(&keys)).await
}
