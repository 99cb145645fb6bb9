use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use plimsoll_core::Quantity;
use plimsoll_lab::{Api, Kind, eventually, topology_path};
use serde_json::{Value, json};

use super::{BYSTANDER, NODES, POOL, World};

pub(super) const FOREIGN: &str = "example.com/foreign";

#[derive(Default)]
pub(super) struct Witness {
    have_run: BTreeSet<String>,
    bystander: Option<Value>,
}

impl Witness {
    pub(super) async fn check(&mut self, api: &Api) -> Result<()> {
        let before = api.pods().await?;
        let nodes = api.list("/api/v1/nodes").await?;
        let after = api.pods().await?;
        for pod in after.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
            let name = pod["metadata"]["name"].to_string();
            ensure!(
                pod["status"]["phase"] != "Failed" || !self.have_run.contains(&name),
                "{name} was killed: {}",
                pod["status"]["message"]
            );
            self.have_run.extend(is_running(pod).then_some(name));
        }
        // These ran at the moment at which the nodes were read.
        let ran_before =
            |pod: &&Value| before.iter().any(|it| it["metadata"]["uid"] == pod["metadata"]["uid"] && is_running(it));
        let running = Vec::from_iter(after.iter().filter(|pod| is_running(pod)).filter(ran_before).cloned());
        for node in &nodes {
            let name = &node["metadata"]["name"];
            let shown = cpus(&node["status"]["allocatable"])?;
            if name == BYSTANDER {
                ensure!(
                    self.bystander.get_or_insert_with(|| node.clone()) == node,
                    "a node in no pool was written: {node}"
                );
                continue;
            }
            let requested = requested(&running, name)?;
            ensure!(shown >= requested, "{name} advertises {shown}, and its running pods request {requested}");
            ensure!(shown <= Quantity::from_units(90), "{name} advertises {shown}, so a ratio was applied twice");
            ensure!(node["metadata"]["annotations"][FOREIGN] == "kept", "{name} has lost a foreign annotation");
        }
        Ok(())
    }
}

impl World {
    /// It ends on a ratio that the pods do not fit under, and restarts the kubelets there.
    pub(super) async fn converge(&mut self, witness: &mut Witness) -> Result<()> {
        self.set_ratio("1.2", false).await?;
        self.set_label("last").await?;
        for (index, name) in NODES.into_iter().enumerate() {
            self.api.set_pool(name, Some(POOL)).await?;
            self.set_plugin(index, Some("last"))?;
            let _ = self.api.delete(&topology_path(name)).await;
        }
        for (index, name) in NODES.into_iter().enumerate() {
            eventually(&format!("{name} has converged"), async || self.has_converged(name).await).await?;
            self.restart_kubelet(index).await?;
        }
        witness.check(&self.api).await?;
        for daemon in self.agents.iter().chain(&self.controllers) {
            daemon.until_ready().await?;
        }
        eventually("the controller comes to rest", async || self.cluster.assert_at_rest().await).await?;
        println!("{} pods have run, and none was lost", witness.have_run.len());
        Ok(())
    }

    async fn has_converged(&self, name: &str) -> Result<()> {
        let mut live = self.api.pods().await?;
        live.retain(|pod| pod["status"]["phase"] != "Failed");
        let want = requested(&live, &json!(name))?.max(Quantity::from_units(36));
        let shown = cpus(&self.api.node(name).await?["status"]["allocatable"])?;
        ensure!(shown == want, "it advertises {shown} and not {want}");
        self.api.topology(name).await?;
        let report = self.api.get(&plimsoll_lab::report_path(name)).await?;
        let labels = &report["metadata"]["labels"];
        ensure!(labels["config"] == "last" && labels["plugin"] == "last", "its report has {labels}");
        let status = self.api.get(&Kind::AGENT_CONFIG.path("fleet")).await?["status"].take();
        ensure!(status["appliedNodes"] == NODES.len(), "{status}");
        Ok(())
    }
}

fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
}

fn cpus(amounts: &Value) -> Result<Quantity> {
    Ok(amounts["cpu"].as_str().context("no CPUs")?.parse()?)
}

fn requested(pods: &[Value], node: &Value) -> Result<Quantity> {
    let here = pods.iter().filter(|pod| pod["spec"]["nodeName"] == *node);
    here.map(|pod| &pod["spec"]["containers"][0]["resources"]["requests"])
        .filter(|requests| requests.is_object())
        .map(cpus)
        .sum()
}
