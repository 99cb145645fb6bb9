//! The changes that users make.

use anyhow::{Result, ensure};
use plimsoll_core::{Quantity, Resource, Timestamp};
use plimsoll_lab::{DEPLOYMENTS, Kind, eventually, find};
use plimsoll_plugin::{Field, Plugin, Report};
use serde_json::json;

use super::rules::{allocatable, is_at_the_highest_ratio, now};
use super::workloads::{APPS, DAEMON_SET, GI, is_bare, name_of};
use super::{HIGHEST_RATIO, NODES, POOL, World};

const RATIOS: [&str; 4] = ["1", "1.2", "2", HIGHEST_RATIO];
const MAX_BARE_PODS: usize = 6;

impl World {
    /// Makes one change, and says which.
    pub(super) async fn churn(&mut self) -> Result<String> {
        // All are drawn on every path, so that timing cannot shift the later choices.
        let index = self.random.usize(..NODES.len());
        let coin = self.random.bool();
        let ratio = RATIOS[self.random.usize(..RATIOS.len())];
        let (app, most) = APPS[self.random.usize(..APPS.len())];
        let cpus = self.random.u32(4..10);
        let pick = self.random.usize(..);
        let node = NODES[index];
        Ok(match self.random.u8(..20) {
            0..=5 => self.add_or_delete_a_pod(coin.then_some(cpus), pick).await?,
            6..=9 => {
                self.set_ratio(ratio, coin).await?;
                format!("a ratio of {ratio}")
            }
            10..=12 => {
                self.scale(app, most - pick % most.min(6)).await?;
                format!("scale {app}")
            }
            13 => {
                let path = if coin { format!("{DEPLOYMENTS}/{app}") } else { DAEMON_SET.into() };
                let metadata = json!({ "annotations": { "version": pick.to_string() } });
                self.api.patch(&path, json!({ "spec": { "template": { "metadata": metadata } } })).await?;
                format!("roll out {path}")
            }
            // No number of pods that a node can have overloads it with this.
            14..=16 => {
                self.nodes[index].set_usage_of_all((pick % 10) as f64 / 10.0, (pick % 30) as u64 * GI / 10);
                format!("the load on {node}")
            }
            17 => {
                self.api.set_pool(node, (!pick.is_multiple_of(3)).then_some(POOL)).await?;
                format!("the pool of {node}")
            }
            18 => {
                self.set_label(&pick.to_string()).await?;
                "the AgentConfig".into()
            }
            _ => {
                self.set_plugin(index, coin.then_some("churned"))?;
                format!("the plugin on {node}")
            }
        })
    }

    /// A fault has no condition to wait for: it lasts as long as the test lets it.
    pub(super) async fn churn_a_while(&mut self) -> Result<()> {
        for _ in 0..4 {
            println!("  meanwhile: {}", self.churn().await?);
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            self.witness.check(&self.api).await?;
        }
        Ok(())
    }

    /// Takes both nodes to the highest ratio, under a guard that answers. So Plimsoll must have got over the last fault.
    pub(super) async fn make_room(&self) -> Result<()> {
        self.outlast_blind_spells().await?;
        self.set_ratio(HIGHEST_RATIO, false).await?;
        for name in NODES {
            self.api.set_pool(name, Some(POOL)).await?;
        }
        eventually("the nodes have grown, and are guarded", async || {
            let config = self.api.config(POOL).await?;
            let guarded = find(&config["status"]["conditions"], "type", "Guarded");
            let is_current = guarded["observedGeneration"] == config["metadata"]["generation"];
            ensure!(guarded["status"] == "True" && is_current, "{guarded}");
            for name in NODES {
                let node = self.api.node(name).await?;
                let has_grown = allocatable(&node, Resource::Cpu)? > Quantity::from_units(50);
                ensure!(has_grown && is_at_the_highest_ratio(&node), "{name} has {}", node["metadata"]);
            }
            Ok(())
        })
        .await
    }

    /// No node falls in one, so a race with a fall would test nothing. It can last longer than a wait for a condition.
    async fn outlast_blind_spells(&self) -> Result<()> {
        for controller in &self.controllers {
            controller.until_metric(r#"plimsoll_watch_up{resource="nodes"}"#, 1.0).await?;
            let until = controller.metric("plimsoll_blind_until_timestamp_seconds").await?;
            tokio::time::sleep(Timestamp::from_millis(1000 * until as i64).since(now())).await;
        }
        Ok(())
    }

    pub(super) async fn set_ratio(&self, ratio: &str, is_dynamic: bool) -> Result<()> {
        let spec = json!({
            "nodeOvercommitSelectorVal": POOL, "resourceOvercommitRatio": { "cpu": ratio, "memory": ratio },
            "enableDynamicOvercommit": is_dynamic,
        });
        self.api.put_config(POOL, spec).await.map(drop)
    }

    pub(super) async fn set_label(&self, value: &str) -> Result<()> {
        let spec = json!({ "config": { "report": { "labels": { "config": value } } } });
        self.api.put(Kind::AGENT_CONFIG, "fleet", spec).await.map(drop)
    }

    pub(super) fn set_plugin(&mut self, index: usize, label: Option<&str>) -> Result<()> {
        self.plugins[index] = None;
        let directory = self.nodes[index].root().join("var/lib/katalyst/plugin-socks");
        let listen =
            |label| Plugin::listen(directory, "soak", Report::new().with(Field::Labels, json!({ "plugin": label })));
        self.plugins[index] = label.map(listen).transpose()?;
        Ok(())
    }

    async fn add_or_delete_a_pod(&mut self, cpus: Option<u32>, pick: usize) -> Result<String> {
        let pods = self.api.pods().await?;
        if let Some(cpus) = cpus.filter(|_| pods.iter().filter(|pod| is_bare(pod)).count() < MAX_BARE_PODS) {
            self.bare_pod(cpus).create(&self.api).await?;
            return Ok(format!("create a pod of {cpus} CPUs"));
        }
        let pod = &pods[pick % pods.len()];
        self.delete(pod).await;
        Ok(format!("delete {}", name_of(pod)))
    }
}
