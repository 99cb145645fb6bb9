mod built_in;
mod lifecycle;
mod misbehaving;
mod plugins;

use std::path::PathBuf;

use anyhow::Result;
use plimsoll_lab::{Api, Cluster, Node, until_equal};
use serde_json::Value;

use crate::support::{Daemon, plimsoll};

const NODE: &str = "node-a";
const REPORT: &str = "/apis/node.katalyst.kubewharf.io/v1alpha1/customnoderesources/node-a";
const WRITES: &str = "plimsoll_report_writes_total";

fn start_agent(cluster: &Cluster, node: &Node, arguments: &[&str]) -> Result<Daemon> {
    let mut command = plimsoll().agent(cluster, node);
    command.env("PLIMSOLL_PLUGIN_POLL_INTERVAL", "200ms").env("PLIMSOLL_RESCAN_INTERVAL", "200ms").args(arguments);
    Daemon::start(cluster, command)
}

fn plugin_directory(node: &Node) -> PathBuf {
    node.root().join("var/lib/katalyst/plugin-socks")
}

/// Waits for the value at a JSON pointer, in which `~1` stands for a slash. Null means absent.
async fn until_reported(api: &Api, pointer: &str, want: impl Into<Value>) -> Result<()> {
    until_equal(pointer, want.into(), async || Ok(api.get(REPORT).await?.pointer(pointer).cloned().unwrap_or_default()))
        .await
}

/// Fifteen scans of 200 ms span several rounds of the writer.
async fn assert_at_rest(cluster: &Cluster, agent: &Daemon) -> Result<()> {
    let scans = r#"plimsoll_topology_scans_total{outcome="succeeded"}"#;
    agent.until_counted(scans, 15.0).await?;
    let before = cluster.requests("agent")?.len();
    agent.until_counted(scans, 15.0).await?;
    let later = cluster.requests("agent")?.split_off(before);
    assert!(!later.iter().any(|request| request.is_write()), "{later:?}");
    Ok(())
}
