//! What one overcommitted node asks of the API server in an hour, and what that stores.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Machine, Node, Plimsoll, Pod, Request};
use serde_json::json;

const NODE: &str = "node-a";
const USERS: [&str; 3] = ["agent", "controller", "system:node:node-a"];
const WORKLOADS: usize = 30;
/// A little more than the agent's warm-up.
const SETTLING: Duration = Duration::from_secs(360);

pub(super) async fn run(plimsoll: Plimsoll<'_>) -> Result<()> {
    let mut cluster = Cluster::start(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    plimsoll.install_crds(&cluster).await?;
    cluster.start_scheduler()?;
    cluster.start_controllers("deployment,replicaset")?;
    let api = &cluster.api;
    let mut node = Node::new(&cluster, NODE, Machine::default())?.without_pinning();
    node.config["nodeStatusUpdateFrequency"] = json!("10s");
    node.start(&cluster).await?;
    api.register("agents", Kind::AGENT_CONFIG).await?;
    api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
    api.set_ratio("batch", "3").await?;
    api.set_pool(NODE, Some("batch")).await?;
    let mut controller = plimsoll.controller(&cluster, cluster.sandbox.port()?);
    controller.env_remove("PLIMSOLL_LEASE_DURATION");
    let _controller = cluster.sandbox.spawn("controller", &mut controller)?;
    let _agent = cluster.sandbox.spawn("agent", plimsoll.agent(&cluster, &node).arg("--estimator=peak"))?;
    for number in 0..WORKLOADS {
        let requests = json!({ "cpu": "900m", "memory": "3Gi" });
        Pod::burstable(&format!("checkout-service-{number}"), requests).deploy(api, 1).await?;
    }
    node.set_usage_of_all(0.2, 1 << 30);
    tokio::time::sleep(SETTLING).await;

    let before = USERS.iter().map(|user| Ok(cluster.requests(user)?.len())).collect::<Result<Vec<_>>>()?;
    let mut random = fastrand::Rng::with_seed(1);
    for _minute in 0..60 {
        node.set_usage_of_all(0.15 + 0.1 * random.f64(), (1 << 30) + random.u64(..100 << 20));
        tokio::time::sleep(Duration::from_secs(60)).await;
    }
    for (user, before) in USERS.into_iter().zip(before) {
        let mut totals = BTreeMap::<String, (usize, usize)>::new();
        for request in cluster.requests(user)?.split_off(before) {
            let trial = if request.dry_run { " as a dry run" } else { "" };
            let (count, bytes) = totals.entry(format!("{} {}{trial}", request.verb, request.resource)).or_default();
            *count += 1;
            *bytes += size_of_written(&cluster, &request).await;
        }
        for (what, (count, bytes)) in totals {
            println!("{user}: {count} times {what}, of objects that together have {bytes} bytes");
        }
    }
    Ok(())
}

/// As JSON, at the end of the hour. It is zero for a request that writes nothing.
async fn size_of_written(cluster: &Cluster, request: &Request) -> usize {
    if !request.is_write() {
        return 0;
    }
    let path = request.uri.split('?').next().unwrap_or_default();
    let path = if request.verb == "create" { format!("{path}/{}", request.name) } else { path.into() };
    cluster.api.get(&path).await.map_or(0, |object| object.to_string().len())
}
