//! The controller in a cluster that grows: a ratio change, single events, memory and rest.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use http::Method;
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Plimsoll, Process, Proxy, http_get, stdout_of};
use serde_json::json;

use super::fleet::{self, node_name, send_all};

const NODE_WRITES: &str = r#"plimsoll_node_writes_total{outcome="written"}"#;
const CONFLICTS: &str = r#"plimsoll_node_writes_total{outcome="conflict"}"#;
const CONFIGURED: &str = r#"plimsoll_config_nodes{kind="agentconfigs.config.plimsoll.dev",state="updated"}"#;
const APPLIED: &str = r#"plimsoll_overcommit_nodes{config="batch",state="applied"}"#;
const PODS: &str = "/api/v1/namespaces/default/pods";
const NODES_FOR_A_RATIO: usize = 2000;
const EVENTS: usize = 20;
/// Longer than the rest between two statuses of a pool of 5,000.
const AFTERMATH: Duration = Duration::from_secs(12);

pub(super) async fn run(plimsoll: Plimsoll<'_>, sizes: &[usize], pods_per_node: usize) -> Result<()> {
    ensure!(
        sizes.is_sorted() && sizes.iter().all(|&size| size >= EVENTS),
        "give --nodes in rising order, from {EVENTS}"
    );
    let cluster = start_cluster(plimsoll).await?;
    let bench = Bench { plimsoll, cluster: &cluster, enforce: "policy" };
    let mut nodes = 0;
    for (round, &size) in sizes.iter().enumerate() {
        let create = |index| ("/api/v1/nodes".into(), fleet::node(index).to_string());
        send_all(&cluster.api, Method::POST, nodes..size, create).await?;
        nodes = size;
        println!("{size} nodes, each with a report and a config");
        let mut controller = bench.start(None, size).await?;
        println!("  peak memory with no pods: {:.0} MiB", controller.process.mebibytes("VmHWM")?);
        controller.process.terminate().await?;
        // The sizes in between show memory only.
        if round == 0 || round == sizes.len() - 1 {
            let wanted = size * pods_per_node;
            let template = fleet::pod(0, 0).to_string();
            let create = |index| {
                let named = template.replace(&fleet::pod_name(0), &fleet::pod_name(index));
                (PODS.into(), named.replace(&node_name(0), &node_name(index % size)))
            };
            send_all(&cluster.api, Method::POST, 0..wanted, create).await?;
            bench.events_and_relist(size, wanted).await?;
            if round < sizes.len() - 1 {
                let delete = |index| (format!("{PODS}/{}?gracePeriodSeconds=0", fleet::pod_name(index)), String::new());
                send_all(&cluster.api, Method::DELETE, EVENTS..wanted, delete).await?;
            }
        }
    }
    Ok(())
}

pub(super) async fn ratio_changes(plimsoll: Plimsoll<'_>) -> Result<()> {
    let cluster = &start_cluster(plimsoll).await?;
    let create = |index| ("/api/v1/nodes".into(), fleet::node(index).to_string());
    send_all(&cluster.api, Method::POST, 0..NODES_FOR_A_RATIO, create).await?;
    for (enforce, ratio) in [("policy", 3), ("webhook", 4)] {
        let bench = Bench { plimsoll, cluster, enforce };
        bench.ratio_change(bench.start(None, NODES_FOR_A_RATIO).await?, NODES_FOR_A_RATIO, ratio).await?;
    }
    Ok(())
}

async fn start_cluster(plimsoll: Plimsoll<'_>) -> Result<Cluster> {
    let cluster = Cluster::start(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    plimsoll.install_crds(&cluster).await?;
    cluster.api.register("agents", Kind::AGENT_CONFIG).await?;
    cluster.api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
    cluster.api.set_ratio("batch", "2").await?;
    Ok(cluster)
}

struct Bench<'a> {
    plimsoll: Plimsoll<'a>,
    cluster: &'a Cluster,
    enforce: &'a str,
}

struct Controller {
    process: Process,
    port: u16,
}

impl Bench<'_> {
    /// Returns when every node has its amounts and its config.
    async fn start(&self, proxy: Option<&Proxy>, nodes: usize) -> Result<Controller> {
        let mut command = self.plimsoll.controller(self.cluster, self.cluster.sandbox.port()?);
        let port = self.cluster.sandbox.port()?;
        command.args([
            "--kube-api-qps=100000",
            "--log-level=warn",
            &format!("--enforce={}", self.enforce),
            "--lease-duration=30s",
            &format!("--listen=127.0.0.1:{port}"),
        ]);
        command.envs(proxy.map(|proxy| ("PLIMSOLL_KUBECONFIG", &proxy.kubeconfig)));
        let controller = Controller { process: self.cluster.sandbox.spawn("controller", &mut command)?, port };
        controller.until(APPLIED, nodes).await?;
        controller.until(CONFIGURED, nodes).await?;
        controller.until_idle().await?;
        Ok(controller)
    }

    async fn ratio_change(&self, mut controller: Controller, nodes: usize, ratio: usize) -> Result<()> {
        let before = controller.metric(NODE_WRITES).await?;
        let conflicts = controller.metric(CONFLICTS).await?;
        let start = Instant::now();
        self.cluster.api.set_ratio("batch", &ratio.to_string()).await?;
        controller.until(NODE_WRITES, before + nodes).await?;
        let took = start.elapsed();
        controller.until_idle().await?;
        let writes = controller.metric(NODE_WRITES).await? - before + controller.metric(CONFLICTS).await? - conflicts;
        controller.process.terminate().await?;

        let kinds = "mutatingadmissionpolicies,mutatingadmissionpolicybindings,mutatingwebhookconfigurations,\
                     validatingadmissionpolicybindings";
        self.cluster.kubectl(&["delete", kinds, "overcommit.plimsoll.dev", "--ignore-not-found"], "").await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let bare = self.patch_each_node(nodes, 110 + ratio).await?;
        println!(
            "a ratio change on {nodes} nodes with the {}: {took:.1?} and {writes} writes, {:.2} times a bare client's {bare:.1?}",
            self.enforce,
            took.div_duration_f64(bare)
        );
        Ok(())
    }

    /// With curl, since this program is not optimized. It keeps its connections, and asks for the shortest reply.
    async fn patch_each_node(&self, nodes: usize, pods: usize) -> Result<Duration> {
        let dir = self.cluster.sandbox.dir();
        let token = std::fs::read_to_string(self.cluster.token_file("admin"))?;
        let url =
            |index| format!("url=https://127.0.0.1:{}/api/v1/nodes/{}/status\n", self.cluster.port, node_name(index));
        let config = format!("header=\"Authorization: Bearer {token}\"\n{}", String::from_iter((0..nodes).map(url)));
        std::fs::write(dir.join("curl"), config)?;
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail",
            "--fail-early",
            "--noproxy",
            "*",
            "--parallel",
            "--parallel-max",
            "16",
            "-XPATCH",
        ]);
        curl.args([
            "-HContent-Type: application/merge-patch+json",
            "-HAccept: application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        ]);
        curl.arg("-d").arg(json!({ "status": { "allocatable": { "pods": pods.to_string() } } }).to_string());
        curl.arg("--cacert").arg(dir.join("ca.crt")).arg("--config").arg(dir.join("curl"));
        let start = Instant::now();
        stdout_of(curl).await?;
        Ok(start.elapsed())
    }

    async fn events_and_relist(&self, nodes: usize, pods: usize) -> Result<()> {
        let api = &self.cluster.api;
        let proxy = Proxy::start(self.cluster, "controller").await?;
        let start = Instant::now();
        let mut controller = self.start(Some(&proxy), nodes).await?;
        println!(
            "  a start with {pods} pods: {:.1?}, and a peak of {:.0} MiB",
            start.elapsed(),
            controller.process.mebibytes("VmHWM")?
        );
        proxy.expire_watches();
        controller.until_idle().await?;
        println!("  peak memory after all is listed again: {:.0} MiB", controller.process.mebibytes("VmHWM")?);
        println!("  at rest: {}", self.cost(&controller, async |_| Ok(())).await?);
        let end = async |index| api.force_delete_pod(&fleet::pod_name(index)).await;
        if pods >= EVENTS {
            println!("  a pod ends: {}", self.cost(&controller, end).await?);
        }
        let join = async |index| api.create("/api/v1/nodes", fleet::node(nodes + index)).await.map(drop);
        println!("  a node joins: {}", self.cost(&controller, join).await?);
        for index in nodes..nodes + EVENTS {
            api.delete(&format!("/api/v1/nodes/{}", node_name(index))).await?;
        }
        controller.process.terminate().await.map(drop)
    }

    /// Of one of several events, each of which is given a second, with whatever follows them.
    async fn cost(&self, controller: &Controller, event: impl AsyncFn(usize) -> Result<()>) -> Result<String> {
        let writes = self.cluster.writes("controller")?.len();
        let cpu = controller.process.cpu_time()?;
        for index in 0..EVENTS {
            event(index).await?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        tokio::time::sleep(AFTERMATH).await;
        let cpu = (controller.process.cpu_time()? - cpu) / EVENTS as u32;
        Ok(format!(
            "{cpu:?} of CPU and {:.1} writes",
            (self.cluster.writes("controller")?.len() - writes) as f64 / EVENTS as f64
        ))
    }
}

impl Controller {
    async fn metric(&self, series: &str) -> Result<usize> {
        Ok(plimsoll_lab::metric(self.port, series).await? as usize)
    }

    async fn until(&self, series: &str, least: usize) -> Result<()> {
        let start = Instant::now();
        while self.metric(series).await.unwrap_or(0) < least {
            ensure!(
                start.elapsed() < Duration::from_secs(600),
                "{series} stays below {least}:\n{}",
                self.process.log()
            );
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    async fn until_idle(&self) -> Result<()> {
        loop {
            let cpu = self.process.cpu_time()?;
            tokio::time::sleep(Duration::from_secs(2)).await;
            if self.process.cpu_time()? - cpu <= Duration::from_millis(20)
                && http_get(self.port, "/readyz").await?.0 == 200
            {
                return Ok(());
            }
        }
    }
}
