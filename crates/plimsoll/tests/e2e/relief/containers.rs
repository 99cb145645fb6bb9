//! Pods whose memory really grows, on a kubelet with containerd and under the kernel's OOM killer.

use anyhow::{Context, Result};
use plimsoll_lab::{ClusterSetup, Pod, RealNode, until_equal};
use serde_json::json;

use super::POOL;
use crate::support::{Daemon, cluster_with_crds, event, plimsoll};

const NODE: &str = "node-a";
const ALLOCATABLE_MEBIBYTES: u64 = 1024;
/// Each `dd` holds its block while it waits for a reader. It takes 400Mi at once, and then 2Mi a second up to 560Mi.
const GROW: &str = r#"hold() { /busybox dd if=/dev/zero bs="$1" count=1 2>/dev/null | /busybox sleep 86400 & }
    trap exit TERM; hold 400M
    for step in $(/busybox seq 40); do /busybox sleep 2; hold 4M; done; wait"#;

#[tokio::test]
#[ignore = "needs root; run `cargo xtask test`"]
async fn growing_pods_are_relieved_before_any_is_killed() -> Result<()> {
    assert_eq!(let_two_pods_grow("Memory").await?, Ending::Evicted);
    Ok(())
}

#[tokio::test]
#[ignore = "needs root; run `cargo xtask test`"]
async fn without_relief_the_kernel_kills_one() -> Result<()> {
    assert_eq!(let_two_pods_grow("Off").await?, Ending::Killed);
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Ending {
    Evicted,
    Killed,
}

/// The agent and the controller have their default settings.
async fn let_two_pods_grow(relief: &str) -> Result<Ending> {
    let mut cluster = cluster_with_crds(ClusterSetup::default()).await?;
    cluster.start_scheduler()?;
    cluster.start_controllers("deployment,replicaset")?;
    let api = &cluster.api;
    let meminfo = std::fs::read_to_string("/proc/meminfo")?;
    let kibibytes: u64 = meminfo.split_whitespace().nth(1).context("no MemTotal")?.parse()?;
    // The kubelet evicts nothing, as when memory grows faster than it looks.
    let settings = json!({
        "systemReserved": { "memory": format!("{}Ki", kibibytes - ALLOCATABLE_MEBIBYTES * 1024) },
        "evictionHard": { "memory.available": "0%" },
    });
    let node = RealNode::start(&cluster, NODE, &[], settings).await?;
    let mut agent = plimsoll().command(&["agent", "--node-name", NODE, "--topology=false"]);
    agent.env("PLIMSOLL_HOST_ROOT", &node.root).env("PLIMSOLL_KUBECONFIG", cluster.kubeconfig("agent"));
    let _agent = Daemon::start(&cluster, agent)?;
    let _controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    api.set_pool(NODE, Some(POOL)).await?;
    let spec = json!({
        "nodeOvercommitSelectorVal": POOL, "resourceOvercommitRatio": { "memory": "2" },
        "enableDynamicOvercommit": false, "relief": relief,
    });
    api.put_config(POOL, spec).await?;
    api.until_allocatable(NODE, "memory", "2Gi").await?;

    let resources = json!({ "requests": { "memory": "700Mi" } });
    let container = json!({ "name": "main", "image": RealNode::BUSYBOX, "command": ["/busybox", "sh", "-c", GROW], "resources": resources });
    Pod::burstable("grows", json!({}))
        .with("containers", json!([container]))
        .with("hostNetwork", json!(true))
        .deploy(api, 2)
        .await?;
    api.until_replicas_on("grows", &[NODE; 2]).await?;
    event(&cluster, NODE, "Overloaded").await?;
    let has_ended = async || Ok(node.oom_kills()? > 0 || api.replicas("grows").await?.len() < 2);
    until_equal("a pod is evicted or killed", true, has_ended).await?;
    if node.oom_kills()? == 0 {
        event(&cluster, "grows", "EvictedForOverload").await?;
        event(&cluster, NODE, "OverloadEnded").await?;
    }
    Ok(if node.oom_kills()? == 0 { Ending::Evicted } else { Ending::Killed })
}
