//! The image and the chart in real containers.

mod behind_a_service;
mod with_helm;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use plimsoll_core::Quantity;
use plimsoll_lab::{Api, Cluster, ClusterSetup, Pod, RealNode, find, image};
use serde_json::{Value, json};

use crate::support::project;

const NODE: &str = "node-a";
const PODS: &str = "/api/v1/namespaces/plimsoll/pods";
/// Names an archive of a release's image, which must be called `localhost/plimsoll:released`.
const RELEASED_IMAGE: &str = "PLIMSOLL_RELEASED_IMAGE";

/// One real node, which has this build's image as `localhost/plimsoll:lab`.
struct Lab {
    node: RealNode,
    cluster: Cluster,
}

impl Lab {
    async fn start(setup: ClusterSetup) -> Result<Self> {
        let binary = std::env::var_os("PLIMSOLL_STATIC_BINARY").context("run this through `cargo xtask test`")?;
        let mut cluster = Cluster::start(ClusterSetup { service_accounts: true, ..setup }).await?;
        cluster.start_scheduler()?;
        cluster.start_controllers(
            "daemonset,deployment,replicaset,job,serviceaccount,root-ca-cert-publisher,garbagecollector,resourcequota,\
             endpointslice",
        )?;
        let context = cluster.sandbox.dir().join("context");
        let archive = cluster.sandbox.dir().join("image.tar");
        image::lay_out(Path::new(&binary), &context)?;
        image::build(&project("Dockerfile"), &context, "localhost/plimsoll:lab", &archive)?;
        let images = Vec::from_iter([archive].into_iter().chain(std::env::var_os(RELEASED_IMAGE).map(PathBuf::from)));
        Ok(Self { node: RealNode::start(&cluster, NODE, &images, json!({})).await?, cluster })
    }

    async fn show_unless(&self, story: Result<()>) -> Result<()> {
        if story.is_err() {
            let pods = self.cluster.kubectl(&["describe", "pods,noc", "--all-namespaces"], "").await?;
            println!("{}\n{pods}", self.node.process.log());
        }
        story
    }
}

/// Doubles the node, and runs two pods of two thirds of it each, of which one is busy. Returns its physical CPUs.
async fn overfill(api: &Api, is_on_the_hosts_network: bool) -> Result<Quantity> {
    let physical = allocatable(&api.node(NODE).await?)?;
    api.set_pool(NODE, Some("batch")).await?;
    let spec = json!({
        "nodeOvercommitSelectorVal": "batch", "resourceOvercommitRatio": { "cpu": "2" },
        "enableDynamicOvercommit": false,
    });
    api.put_config("batch", spec).await?;
    for (name, script) in [("idle", "/busybox sleep 86400"), ("busy", "while /busybox usleep 10000; do :; done")] {
        let pod = pod(name, script, physical.approximate() * 0.667);
        pod.with("hostNetwork", json!(is_on_the_hosts_network)).run(api).await?;
    }
    Ok(physical)
}

fn pod(name: &str, script: &str, cpus: f64) -> Pod {
    let resources = json!({ "requests": { "cpu": format!("{:.0}m", cpus * 1000.0) } });
    let command = ["/busybox", "sh", "-c", script];
    let container = json!({ "name": "main", "image": RealNode::BUSYBOX, "command": command, "resources": resources });
    Pod::burstable(name, json!({}))
        .with("containers", json!([container]))
        .with("terminationGracePeriodSeconds", json!(1))
}

/// The names of the agent's pod and of that many controllers', if those are the ones that are Ready.
async fn ready_pods(cluster: &Cluster, controllers: usize) -> Result<Vec<Value>> {
    let mut pods = cluster.api.list(PODS).await?;
    pods.retain(|pod| find(&pod["status"]["conditions"], "type", "Ready")["status"] == "True");
    let accounts = Vec::from_iter(pods.iter().map(|pod| &pod["spec"]["serviceAccountName"]));
    let want = [vec!["plimsoll-agent"], vec!["plimsoll-controller"; controllers]].concat();
    ensure!(accounts == want, "{accounts:?}");
    Ok(pods.iter().map(|pod| pod["metadata"]["name"].clone()).collect())
}

fn allocatable(node: &Value) -> Result<Quantity> {
    Ok(node["status"]["allocatable"]["cpu"].as_str().context("the node has no CPUs")?.parse()?)
}
