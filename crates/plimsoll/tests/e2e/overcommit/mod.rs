/// Runs `async fn $test(Mode)` once with each admission step.
macro_rules! in_both_modes {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn policy() -> anyhow::Result<()> {
                super::$test(super::Mode::Policy).await
            }

            #[tokio::test]
            async fn webhook() -> anyhow::Result<()> {
                super::$test(super::Mode::Webhook).await
            }
        }
    )+};
}

mod admission;
mod availability;
mod backstop;
mod configs;
mod daemon_sets;
mod floor;
mod guard;
mod pools;
mod preemption;
mod reports;
mod restarts;
mod shrinking;
mod takeover;
mod upgrade;
mod watches;

use anyhow::{Context, Result, ensure};
use plimsoll_api::overcommit::annotations::{Annotations, read_amounts};
use plimsoll_core::Resource;
use plimsoll_lab::{Api, Cluster, ClusterSetup, Machine, Node, Pod, Release, eventually, find, items, until_equal};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Daemon, add_bare_node, cluster_with_crds, plimsoll};

const NODE: &str = "node-a";
const POOL: &str = "batch";
const TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/plimsoll-held-up";
const REGISTRATIONS: &str = "/apis/admissionregistration.k8s.io/v1";

/// What `--enforce auto` will pick.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Policy,
    Webhook,
    WebhookOnOldest,
}

struct Lab {
    api: Api,
    webhook_port: u16,
    cluster: Cluster,
}

impl Lab {
    async fn start(mode: Mode) -> Result<Self> {
        let release = if mode == Mode::WebhookOnOldest { Release::Oldest } else { Release::Current };
        Self::around(
            cluster_with_crds(ClusterSetup {
                release,
                admission_policies: mode == Mode::Policy,
                ..ClusterSetup::default()
            })
            .await?,
        )
    }

    fn around(cluster: Cluster) -> Result<Self> {
        Ok(Self { api: cluster.api.clone(), webhook_port: cluster.sandbox.port()?, cluster })
    }

    fn controller(&self, arguments: &[&str]) -> Result<Daemon> {
        let mut command = plimsoll().controller(&self.cluster, self.webhook_port);
        command.args(arguments);
        Daemon::start(&self.cluster, command)
    }

    /// For a controller that the API server cannot reach.
    fn another_port(&self) -> Result<String> {
        Ok(format!("--webhook-listen=127.0.0.1:{}", self.cluster.sandbox.port()?))
    }

    /// A controller, and [`NODE`] with no kubelet at twice its 30 CPUs.
    async fn doubled_bare_node(&self, arguments: &[&str]) -> Result<Daemon> {
        add_bare_node(&self.cluster, NODE, Some(POOL)).await?;
        self.double(arguments).await
    }

    /// A controller, and [`NODE`] with a real kubelet at twice its 30 CPUs, running `pods` pods of 10 CPUs.
    async fn doubled_node(&self, pods: usize) -> Result<(Daemon, Node)> {
        let mut node = Node::new(&self.cluster, NODE, Machine::default())?.without_pinning();
        node.start(&self.cluster).await?;
        self.api.set_pool(NODE, Some(POOL)).await?;
        let controller = self.double(&[]).await?;
        // The kubelet admits pods against the Node as it has last seen it.
        self.heartbeats(1).await?;
        for index in 0..pods {
            worker(index).on(NODE).create(&self.api).await?;
        }
        for index in 0..pods {
            self.api.until_phase(&format!("worker-{index}"), "Running").await?;
        }
        Ok((controller, node))
    }

    async fn double(&self, arguments: &[&str]) -> Result<Daemon> {
        let controller = self.controller(arguments)?;
        self.api.set_ratio(POOL, "2").await?;
        self.until_shown("60", false).await?;
        Ok(controller)
    }

    /// Waits for the allocatable CPUs of [`NODE`], and for whether those are above its target. It must have no taint.
    async fn until_shown(&self, cpus: &str, is_held_up: bool) -> Result<()> {
        until_equal(
            "the node's CPUs, whether it is held up, and its taint",
            (cpus.to_owned(), is_held_up, false),
            async || {
                let node = self.api.node(NODE).await?;
                let cpus = node["status"]["allocatable"]["cpu"].as_str().unwrap_or_default().to_owned();
                let annotations = Annotations::deserialize(&node["metadata"]["annotations"]).unwrap_or_default();
                let enforced = read_amounts(&annotations, Resource::Cpu);
                let is_held_up = enforced.is_some_and(|it| it.advertised.allocatable > it.target(Resource::Cpu));
                Ok((cpus, is_held_up, is_tainted(&node)))
            },
        )
        .await
    }

    /// Four pods of this size, which the scheduler has found no room for.
    async fn add_backlog(&self, cpu: &str) -> Result<()> {
        for index in 0..4 {
            let name = format!("backlog-{index}");
            Pod::burstable(&name, json!({ "cpu": cpu })).create(&self.api).await?;
            self.api.until_unschedulable(&name).await?;
        }
        Ok(())
    }

    /// What the scheduler and the others have said of the pods, for the message of a failure.
    async fn story(&self) -> Result<String> {
        let events = self.api.list("/api/v1/namespaces/default/events").await?;
        let of_the_scheduler = events.iter().filter(|event| event["source"]["component"] != "kubelet");
        let mut lines = Vec::from_iter(of_the_scheduler.map(|event| {
            let time = event["eventTime"].as_str().or(event["lastTimestamp"].as_str()).unwrap_or_default();
            format!("{time} {} {}", event["involvedObject"]["name"], event["message"])
        }));
        lines.sort();
        Ok(lines.join("\n"))
    }

    /// The pods on any node that are not being deleted.
    async fn bound_pods(&self) -> Result<Vec<String>> {
        let pods = self.api.pods().await?;
        let bound = pods
            .iter()
            .filter(|pod| pod["spec"]["nodeName"].is_string() && pod["metadata"]["deletionTimestamp"].is_null());
        Ok(bound.filter_map(|pod| pod["metadata"]["name"].as_str().map(String::from)).collect())
    }

    /// Restarts the kubelet, and returns the pods that run once it has gone through all of them.
    async fn survivors(&self, node: &mut Node) -> Result<Vec<String>> {
        node.start(&self.cluster).await?;
        self.judged(node).await
    }

    async fn judged(&self, node: &Node) -> Result<Vec<String>> {
        // The kubelet takes pods in the order of their creation, so by this one it has judged the others.
        Pod::burstable("witness", json!({})).on(NODE).run(&self.api).await?;
        self.api.delete_pod("witness").await?;
        let running = self.api.pods().await?.into_iter().filter(|pod| pod["status"]["phase"] == "Running");
        let names = running.filter_map(|pod| pod["metadata"]["name"].as_str().map(String::from));
        Ok(names.filter(|name| node.running_pods().contains(name)).collect())
    }

    async fn annotation(&self, key: &str) -> Result<Value> {
        Ok(self.api.node(NODE).await?["metadata"]["annotations"][key].clone())
    }

    async fn until_annotated(&self, key: &str, want: impl Into<Value>) -> Result<()> {
        until_equal(key, want.into(), async || self.annotation(key).await).await
    }

    /// Waits until a condition has this reason for the config's present spec, and returns its message.
    async fn condition(&self, config: &str, kind: &str, reason: &str) -> Result<String> {
        eventually(&format!("{config} has {kind}: {reason}"), async || {
            let config = self.api.config(config).await?;
            let condition = find(&config["status"]["conditions"], "type", kind);
            ensure!(
                condition["reason"] == reason && condition["observedGeneration"] == config["metadata"]["generation"],
                "{condition}"
            );
            Ok(condition["message"].as_str().context("no message")?.to_owned())
        })
        .await
    }

    async fn patch_status(&self, node: &str, status: Value) -> Result<Value> {
        self.api.patch(&format!("/api/v1/nodes/{node}/status"), json!({ "status": status })).await
    }

    /// Waits until the kubelet of [`NODE`] has sent this many more statuses, accepted or not.
    async fn heartbeats(&self, more: usize) -> Result<()> {
        let sent = || {
            Ok::<_, anyhow::Error>(
                self.cluster
                    .requests("system:node:node-a")?
                    .iter()
                    .filter(|request| request.resource == "nodes/status")
                    .count(),
            )
        };
        let enough = sent()? + more;
        until_equal("enough heartbeats", true, async || Ok(sent()? >= enough)).await
    }
}

fn is_tainted(node: &Value) -> bool {
    items(&node["spec"]["taints"]).any(|taint| taint["key"] == TAINT)
}

fn worker(index: usize) -> Pod {
    Pod::burstable(&format!("worker-{index}"), json!({ "cpu": "10" }))
}

/// The amounts in a Node's status, as `cpu/cpu memory/memory` with the allocatable first.
fn shown(node: &Value) -> String {
    let allocatable = &node["status"]["allocatable"];
    let capacity = &node["status"]["capacity"];
    format!("{}/{} {}/{}", allocatable["cpu"], capacity["cpu"], allocatable["memory"], capacity["memory"])
        .replace('"', "")
}
