//! The agent, and any peers, on one node with 110 pods.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Node, Plimsoll, Pod, Process, find, topology_path, until_equal};
use serde_json::{Value, json};

use super::{report_times, topologies, until_seen};

const NODE: &str = "node-a";
const PODS: usize = 110;
const ROUNDS: u32 = 40;
/// No round starts after this, since a peer may take a minute to show one change.
const ROUNDS_END: Duration = Duration::from_secs(240);
/// A kubelet can leave the sandbox of a pod that is deleted just as it starts.
const SETTLING: Duration = Duration::from_secs(2);
const REST: Duration = Duration::from_secs(60);

pub(super) async fn run(plimsoll: Plimsoll<'_>, peers: &[PathBuf]) -> Result<()> {
    let cluster = Cluster::start(ClusterSetup::default()).await?;
    plimsoll.install_crds(&cluster).await?;
    let api = &cluster.api;
    let node = Node::join(&cluster, NODE).await?;
    let _controller =
        cluster.sandbox.spawn("controller", &mut plimsoll.controller(&cluster, cluster.sandbox.port()?))?;
    api.register("agents", Kind::AGENT_CONFIG).await?;
    api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
    for name in (0..PODS).map(|index| format!("filler-{index}")) {
        Pod::burstable(&name, json!({ "cpu": "100m", "memory": "64Mi" })).on(NODE).create(api).await?;
        node.set_usage(&name, 0.05, 32 << 20).await?;
    }
    let running = async || Ok(api.pods().await?.iter().filter(|pod| pod["status"]["phase"] == "Running").count());
    until_equal("the running pods", PODS, running).await?;

    for peer in peers {
        let process = cluster.sandbox.spawn("peer", &mut peer_command(&cluster, &node, &peer.canonicalize()?))?;
        measure(&cluster, &node, &peer.display().to_string(), process).await?;
        api.delete(&topology_path(NODE)).await?;
    }
    let mut agent = plimsoll.agent(&cluster, &node);
    agent.arg("--estimator=peak").arg(format!("--listen=127.0.0.1:{}", cluster.sandbox.port()?));
    measure(&cluster, &node, "agent", cluster.sandbox.spawn("agent", &mut agent)?).await
}

fn peer_command(cluster: &Cluster, node: &Node, peer: &Path) -> Command {
    let mut command = node.inside(peer);
    let socket = "/var/lib/kubelet/pod-resources/kubelet.sock";
    command
        .env("NODE_NAME", NODE)
        .env("KUBERNETES_NAMESPACE", "default")
        .env("KUBECONFIG", cluster.kubeconfig("agent"));
    command.arg("-kubeconfig").arg(cluster.kubeconfig("agent"));
    if peer.to_string_lossy().contains("nfd") {
        command
            .args(["-kubelet-config-uri=file:///var/lib/kubelet/config.yaml", "-kubelet-state-dir=/var/lib/kubelet"]);
        // It cannot be told to listen on loopback only, and does without a port that it cannot open.
        command.args(["-port=-1", "-podresources-socket", socket]);
    } else {
        command.args(["-kubelet-config-file=/var/lib/kubelet/config.yaml", "-sleep-interval=1s", "-pods-fingerprint"]);
        command.args([
            "-metrics-mode=disabled",
            "-podreadiness=false",
            &format!("-podresources-socket=unix://{socket}"),
        ]);
    }
    command
}

async fn measure(cluster: &Cluster, node: &Node, name: &str, process: Process) -> Result<()> {
    let api = &cluster.api;
    let has_free = |cpus: &'static str| {
        move |topology: &Value| find(&topology["zones"][0]["resources"], "name", "cpu")["available"] == cpus
    };
    let mut topologies = topologies(api).await?;
    let first = until_seen(&mut topologies, has_free("14")).await;
    first.with_context(|| format!("{name} did not publish; its log ends:\n{}", process.log_tail()))?;
    let mut starts = Vec::new();
    let mut ends = Vec::new();
    let began = Instant::now();
    for round in (0..ROUNDS).take_while(|_| began.elapsed() < ROUNDS_END) {
        // Else a peer that polls each second would always be met at the same point of its period.
        let offset = Duration::from_secs(1) * round / ROUNDS;
        tokio::time::sleep(offset).await;
        Pod::guaranteed("pinned", json!({ "cpu": "4", "memory": "1Gi" })).on(NODE).create(api).await?;
        until_seen(&mut topologies, has_free("10")).await?;
        let seen = SystemTime::now();
        let written = node.state_dir().join("cpu_manager_state").metadata()?.modified()?;
        starts.push(seen.duration_since(written).unwrap_or_default());
        api.until_phase("pinned", "Running").await?;
        tokio::time::sleep(SETTLING + offset).await;
        let deleted = Instant::now();
        api.force_delete_pod("pinned").await?;
        until_seen(&mut topologies, has_free("14")).await?;
        ends.push(deleted.elapsed());
        until_equal("the pod is gone", PODS, async || Ok(node.running_pods().len())).await?;
    }
    report_times(&format!("{name}: kubelet checkpoint to NodeResourceTopology"), starts);
    report_times(&format!("{name}: a pod's deletion to NodeResourceTopology"), ends);

    tokio::time::sleep(Duration::from_secs(12)).await;
    let cpu = process.cpu_time()?;
    let requests = cluster.requests("agent")?.len();
    tokio::time::sleep(REST).await;
    let made = Vec::from_iter(
        cluster.requests("agent")?.split_off(requests).iter().map(|it| format!("{} {}", it.verb, it.resource)),
    );
    let [resident, own, peak] = ["VmRSS", "RssAnon", "VmHWM"].map(|field| process.mebibytes(field));
    println!("{name}: resident {:.1} MiB, {:.1} of it not the program's file; at most {:.1}", resident?, own?, peak?);
    let first = &made[..made.len().min(5)];
    println!(
        "{name}: {REST:?} at rest cost {:?} of CPU and {} requests {first:?}",
        process.cpu_time()? - cpu,
        made.len()
    );
    Ok(())
}
