//! What the demo shows, and what the lab promises.

use anyhow::{Result, ensure};
use plimsoll_lab::{ClusterSetup, Node, Pod, eventually};
use serde_json::json;

use crate::support::{Daemon, cluster_with_crds, plimsoll};

#[tokio::test]
async fn zones_are_published_and_a_config_lets_pending_pods_run() -> Result<()> {
    let mut cluster = cluster_with_crds(ClusterSetup::default()).await?;
    cluster.start_scheduler()?;
    let node = Node::join(&cluster, "node-a").await?;
    let api = &cluster.api;
    let _agent = Daemon::start(&cluster, plimsoll().agent(&cluster, &node))?;
    let _controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;

    api.until_available("node-a", "cpu", &["14", "16"]).await?;
    Pod::guaranteed("pinned", json!({ "cpu": "4", "memory": "1Gi" })).run(api).await?;
    api.until_available("node-a", "cpu", &["10", "16"]).await?;
    api.delete_pod("pinned").await?;

    let worker = |name| Pod::burstable(name, json!({ "cpu": "10" }));
    for name in ["one", "two", "three"] {
        worker(name).run(api).await?;
    }
    for name in ["four", "five"] {
        worker(name).create(api).await?;
        api.until_unschedulable(name).await?;
    }
    api.until_allocatable("node-a", "cpu", "30").await?;

    api.set_pool("node-a", Some("batch")).await?;
    api.set_ratio("batch", "2").await?;
    api.until_allocatable("node-a", "cpu", "60").await?;
    for name in ["four", "five"] {
        api.until_phase(name, "Running").await?;
    }
    cluster.kubectl(&["wait", "--for=condition=Ready", "--timeout=90s", "noc/batch"], "").await?;
    assert_eq!(api.config("batch").await?["status"]["matchedNodeList"], json!(["node-a"]));
    Ok(())
}

#[tokio::test]
async fn the_lab_shows_usage_in_cgroups_and_leaves_nothing_behind() -> Result<()> {
    let cluster = plimsoll_lab::Cluster::start(ClusterSetup::default()).await?;
    let node = Node::join(&cluster, "node-a").await?;
    let requests = json!({ "cpu": "1", "memory": "1Gi" });
    Pod::burstable("busy", requests.clone()).with_init_container(requests).on("node-a").run(&cluster.api).await?;
    let cgroup = node.set_usage("busy", 2.0, 4096).await?;
    eventually("the pod has used a second of CPU", async || {
        let micros: u64 =
            std::fs::read_to_string(cgroup.join("cpu.stat"))?.trim_start_matches("usage_usec").trim().parse()?;
        ensure!(micros >= 1_000_000);
        Ok(())
    })
    .await?;
    assert_eq!(std::fs::read_to_string(cgroup.join("memory.current"))?, "4096\n");

    let dir = cluster.sandbox.dir().to_owned();
    let processes = || {
        let commands = std::fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
        commands.filter(|command| String::from_utf8_lossy(command).contains(&*dir.to_string_lossy())).count()
    };
    assert!(processes() >= 3);
    drop((node, cluster));
    assert_eq!((dir.exists(), processes()), (false, 0));
    Ok(())
}
