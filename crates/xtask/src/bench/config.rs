//! From the request that edits an AgentConfig to the NodeResourceTopology that shows it.

use std::time::{Duration, Instant};

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Node, Plimsoll, find};
use serde_json::{Value, json};

use super::{report_times, topologies, until_seen};

const EDITS: usize = 100;
/// So that each edit meets daemons at rest.
const PAUSE: Duration = Duration::from_millis(500);

pub(super) async fn run(plimsoll: Plimsoll<'_>) -> Result<()> {
    let cluster = Cluster::start(ClusterSetup::default()).await?;
    plimsoll.install_crds(&cluster).await?;
    let api = &cluster.api;
    let node = Node::join(&cluster, "node-a").await?;
    let _controller =
        cluster.sandbox.spawn("controller", &mut plimsoll.controller(&cluster, cluster.sandbox.port()?))?;
    let _agent = plimsoll.start_agent(&cluster, &node)?;
    api.register("agents", Kind::AGENT_CONFIG).await?;
    api.until_available("node-a", "cpu", &["14", "16"]).await?;

    let mut topologies = topologies(api).await?;
    let mut times = Vec::new();
    for edit in 0..=EDITS {
        let excluded = Vec::from_iter((edit % 2 == 0).then_some("cpu"));
        let start = Instant::now();
        api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": { "topology": { "excludeResources": excluded } } }))
            .await?;
        let has_cpu = |topology: &Value| find(&topology["zones"][0]["resources"], "name", "cpu").is_object();
        until_seen(&mut topologies, |topology| has_cpu(topology) == excluded.is_empty()).await?;
        // The first also waits for the controller's start.
        times.extend((edit > 0).then(|| start.elapsed()));
        tokio::time::sleep(PAUSE).await;
    }
    report_times("AgentConfig edit to NodeResourceTopology", times);
    Ok(())
}
