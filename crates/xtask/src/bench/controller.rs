//! A controller over one pool of bare nodes, with no limit on its requests.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Plimsoll, Process, Proxy, http_get};
use serde_json::json;

pub(super) const CONFIGURED: &str = r#"plimsoll_config_nodes{kind="agentconfigs.config.plimsoll.dev",state="updated"}"#;
const APPLIED: &str = r#"plimsoll_overcommit_nodes{config="batch",state="applied"}"#;

pub(super) struct Controller {
    pub(super) process: Process,
    pub(super) port: u16,
    pub(super) webhook_port: u16,
}

pub(super) async fn start_cluster(plimsoll: Plimsoll<'_>) -> Result<Cluster> {
    let cluster = Cluster::start(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    plimsoll.install_crds(&cluster).await?;
    cluster.api.register("agents", Kind::AGENT_CONFIG).await?;
    cluster.api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
    cluster.api.set_ratio("batch", "2").await?;
    Ok(cluster)
}

impl Controller {
    /// Returns when each of the `nodes` has its amounts and its config.
    pub(super) async fn start(
        plimsoll: Plimsoll<'_>,
        cluster: &Cluster,
        enforce: &str,
        proxy: Option<&Proxy>,
        nodes: usize,
    ) -> Result<Self> {
        let port = cluster.sandbox.port()?;
        let webhook_port = cluster.sandbox.port()?;
        let mut command = plimsoll.controller(cluster, webhook_port);
        command.args(["--kube-api-qps=100000", "--log-level=warn", "--lease-duration=60s", "--enforce", enforce]);
        // No agents run to date their estimates.
        command.args(["--estimate-max-age=2h", &format!("--listen=127.0.0.1:{port}")]);
        command.envs(proxy.map(|proxy| ("PLIMSOLL_KUBECONFIG", &proxy.kubeconfig)));
        let controller = Self { process: cluster.sandbox.spawn("controller", &mut command)?, port, webhook_port };
        controller.until(APPLIED, nodes).await?;
        controller.until(CONFIGURED, nodes).await?;
        controller.until_idle().await?;
        Ok(controller)
    }

    pub(super) async fn metric(&self, series: &str) -> Result<usize> {
        Ok(plimsoll_lab::metric(self.port, series).await? as usize)
    }

    /// All but those of its Lease.
    pub(super) async fn writes(&self) -> Result<f64> {
        let (_, metrics) = http_get(self.port, "/metrics").await?;
        let counts = metrics.lines().filter(|line| line.starts_with("plimsoll_writes_total{"));
        Ok(counts.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }

    pub(super) async fn until(&self, series: &str, least: usize) -> Result<()> {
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

    pub(super) async fn until_idle(&self) -> Result<()> {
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
