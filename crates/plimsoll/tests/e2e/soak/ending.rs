//! What must come true once the faults have stopped.

use anyhow::{Result, ensure};
use plimsoll_core::{Quantity, Resource};
use plimsoll_lab::{Kind, eventually, report_path, topology_path, until_equal};

use super::rules::{allocatable, is_running, requested};
use super::workloads::{GUARDED, name_of};
use super::{NODES, World};

/// At the highest ratio these fit wherever they go, even on a node that relief has just had at its physical memory.
const AT_LAST: [(&str, usize); 4] = [("web", 0), ("api", 2), (GUARDED, 2), ("pinned", 2)];
const BARE_PODS: usize = 8;

impl World {
    pub(super) async fn converge(&mut self) -> Result<()> {
        // Churn can take an overload's pods away before relief gets to them.
        if self.cluster.evictions("controller")?.is_empty() {
            self.overload(false).await?;
        }
        self.set_label("last").await?;
        for (index, name) in NODES.into_iter().enumerate() {
            self.set_plugin(index, Some("last"))?;
            let _ = self.api.delete(&topology_path(name)).await;
        }
        self.until_every_pod_runs().await?;

        // The pods do not fit under this ratio, and have to outlive their kubelets there.
        self.set_ratio("1.2", false).await?;
        for (index, name) in NODES.into_iter().enumerate() {
            eventually(&format!("{name} has converged"), async || self.has_converged(name).await).await?;
            self.restart_kubelet(index).await?;
        }
        self.witness.check(&self.api).await?;
        self.delete_bare_pods().await?;
        let held_up = async || Ok(self.api.config(super::POOL).await?["status"]["heldUpNodes"].as_u64().unwrap_or(0));
        until_equal("the nodes that are above their target", 0, held_up).await?;
        for daemon in self.agents.iter().chain(&self.controllers) {
            daemon.until_ready().await?;
        }
        eventually("the controller comes to rest", async || self.cluster.assert_at_rest().await).await?;

        let evictions = self.witness.check_evictions(&self.cluster)?;
        ensure!(evictions > 0, "nothing was evicted, so the rules of relief were not tried");
        let writes = self.cluster.writes("controller")?;
        ensure!(!writes.iter().any(|it| it.starts_with("delete pods")), "a pod was deleted, past its budget");
        println!(
            "{} pods have run and none was lost, {evictions} were evicted, and kubelets refused {:?}",
            self.witness.have_run.len(),
            self.witness.refused
        );
        Ok(())
    }

    async fn until_every_pod_runs(&mut self) -> Result<()> {
        self.delete_bare_pods().await?;
        self.make_room().await?;
        for (app, replicas) in AT_LAST {
            self.scale(app, replicas).await?;
        }
        for _ in 0..BARE_PODS {
            self.bare_pod(9).create(&self.api).await?;
        }
        let wanted = BARE_PODS + NODES.len() + AT_LAST.iter().map(|(_, replicas)| replicas).sum::<usize>();
        eventually("every pod runs", async || {
            // A broken rule ends the wait, and is not tried again.
            if let Err(broken) = self.witness.check(&self.api).await {
                return Ok(Err(broken));
            }
            let pods = self.api.pods().await?;
            if let Some(pod) = pods.iter().find(|pod| !is_running(pod)) {
                anyhow::bail!("{} does not: {}", name_of(pod), pod["status"]);
            }
            ensure!(pods.len() == wanted, "there are {:?}", Vec::from_iter(pods.iter().map(name_of)));
            Ok(Ok(()))
        })
        .await?
    }

    async fn has_converged(&self, name: &str) -> Result<()> {
        let pods = self.api.pods().await?;
        let pinned_pods = Vec::from_iter(pods.iter().filter(|pod| name_of(pod).starts_with("pinned")).cloned());
        let pinned = if name == NODES[1] { requested(&pinned_pods, name, Resource::Cpu)? } else { Quantity::ZERO };
        // (30 − pinned) × 1.2 + pinned
        let target = Quantity::from_millis(36_000 - 200 * pinned.approximate() as i64);
        let want = requested(&pods, name, Resource::Cpu)?.max(target);
        let shown = allocatable(&self.api.node(name).await?, Resource::Cpu)?;
        ensure!(shown == want, "it advertises {shown} and not {want}");
        self.api.topology(name).await?;
        let report = self.api.get(&report_path(name)).await?;
        let labels = &report["metadata"]["labels"];
        ensure!(labels["config"] == "last" && labels["plugin"] == "last", "its report has {labels}");
        let status = self.api.get(&Kind::AGENT_CONFIG.path("fleet")).await?["status"].take();
        ensure!(status["appliedNodes"] == NODES.len(), "{status}");
        Ok(())
    }
}
