//! Running the `plimsoll` binary in the lab.

use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::{Api, Cluster, Node, Process, Request};

pub const TOPOLOGIES: &str = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies";
const CONFIGS: &str = "/apis/overcommit.katalyst.kubewharf.io/v1alpha1/nodeovercommitconfigs";

#[derive(Clone, Copy)]
pub struct Plimsoll<'a>(pub &'a Path);

impl Plimsoll<'_> {
    /// A command that inherits nothing from the environment, so that it cannot find the developer's own cluster.
    pub fn command(self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.0);
        command.env_clear().env("HOME", "/nonexistent").args(arguments);
        command
    }

    pub async fn install_crds(self, cluster: &Cluster) -> Result<()> {
        // Validating would have kubectl fetch the OpenAPI documents, which takes most of a second of CPU.
        let crds = stdout_of(self.command(&["crds"])).await?;
        cluster.kubectl(&["apply", "--validate=false", "--filename=-"], &crds).await?;
        cluster.until_crds_are_served().await
    }

    /// With no estimator unless a flag names one, so that a pool's ratio applies as it is written.
    pub fn agent(self, cluster: &Cluster, node: &Node) -> Command {
        let mut command = self.command(&["agent", "--node-name", &node.name]);
        command.env("PLIMSOLL_ESTIMATOR", "off");
        command.env("PLIMSOLL_HOST_ROOT", node.root()).env("PLIMSOLL_KUBECONFIG", cluster.kubeconfig("agent"));
        command
    }

    /// A controller with a short lease, whose webhook is on loopback at `webhook_port`.
    pub fn controller(self, cluster: &Cluster, webhook_port: u16) -> Command {
        let mut command = self.command(&["controller"]);
        command.env("PLIMSOLL_KUBECONFIG", cluster.kubeconfig("controller")).env("PLIMSOLL_LEASE_DURATION", "6s");
        command.env("PLIMSOLL_WEBHOOK_LISTEN", format!("127.0.0.1:{webhook_port}"));
        command.env("PLIMSOLL_WEBHOOK_URL", format!("https://127.0.0.1:{webhook_port}"));
        command
    }

    pub fn start_agent(self, cluster: &Cluster, node: &Node) -> Result<Process> {
        cluster.sandbox.spawn("agent", &mut self.agent(cluster, node))
    }
}

/// Runs a command to its end without holding up the lab's stubs.
pub async fn output_of(command: Command) -> Result<Output> {
    Ok(tokio::process::Command::from(command).kill_on_drop(true).output().await?)
}

pub async fn stdout_of(command: Command) -> Result<String> {
    let output = output_of(command).await?;
    ensure!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

impl Cluster {
    /// A user's writes, but for Leases, as `verb resource name`.
    pub fn writes(&self, user: &str) -> Result<Vec<String>> {
        let writes =
            self.requests(user)?.into_iter().filter(|request| request.is_write() && request.resource != "leases");
        Ok(writes.map(|request| format!("{} {} {}", request.verb, request.resource, request.name)).collect())
    }

    /// Lets the leader renew its Lease a few times: long enough for any write that it has in mind.
    pub async fn let_the_leader_work(&self) -> Result<()> {
        let renewals = || {
            let is_renewal = |request: &Request| request.resource == "leases" && request.is_write();
            self.requests("controller").map(|requests| requests.into_iter().filter(is_renewal).count())
        };
        let enough = renewals()? + 4;
        crate::until_equal("enough renewals", true, async || Ok(renewals()? >= enough)).await
    }

    /// Fails if the controller goes on writing.
    pub async fn assert_at_rest(&self) -> Result<()> {
        self.let_the_leader_work().await?;
        let before = self.writes("controller")?.len();
        self.let_the_leader_work().await?;
        let more = &self.writes("controller")?[before..];
        ensure!(more.is_empty(), "the controller is not at rest: {more:?}");
        Ok(())
    }
}

impl Api {
    pub async fn node(&self, name: &str) -> Result<Value> {
        self.get(&format!("/api/v1/nodes/{name}")).await
    }

    pub async fn until_allocatable(&self, node: &str, resource: &str, want: &str) -> Result<()> {
        let allocatable = async || Ok(self.node(node).await?["status"]["allocatable"][resource].take());
        crate::until_equal(&format!("the allocatable {resource} of {node}"), want, allocatable).await
    }

    /// Every allocatable CPU amount that a Node has been stored with since it was `earlier`, without repeats.
    pub async fn cpu_history(&self, earlier: &Value) -> Result<Vec<String>> {
        let name = earlier["metadata"]["name"].as_str().context("the node has no name")?;
        let mark = json!({ "metadata": { "labels": { "history": fastrand::u64(..).to_string() } } });
        let last = self.patch(&format!("/api/v1/nodes/{name}"), mark).await?;
        let cpus = |node: &Value| node["status"]["allocatable"]["cpu"].as_str().unwrap_or_default().to_owned();
        let mut amounts = vec![cpus(earlier)];
        let mut changes = self.watch("/api/v1/nodes", earlier);
        loop {
            let node = changes.try_next().await?.context("the watch ended")?;
            amounts.extend((node["metadata"]["name"] == name).then(|| cpus(&node)));
            if node["metadata"]["resourceVersion"] == last["metadata"]["resourceVersion"] {
                amounts.dedup();
                return Ok(amounts);
            }
        }
    }

    /// `None` takes the node out of its pool.
    pub async fn set_pool(&self, node: &str, pool: Option<&str>) -> Result<()> {
        let patch = json!({ "metadata": { "labels": { "katalyst.kubewharf.io/overcommit_node_pool": pool } } });
        self.patch(&format!("/api/v1/nodes/{node}"), patch).await.map(drop)
    }

    pub async fn config(&self, name: &str) -> Result<Value> {
        self.get(&format!("{CONFIGS}/{name}")).await
    }

    /// Creates a NodeOvercommitConfig, or merges `spec` into it.
    pub async fn put_config(&self, name: &str, spec: Value) -> Result<Value> {
        let path = format!("{CONFIGS}/{name}");
        let kind = "NodeOvercommitConfig";
        if self.exists(&path).await? {
            return self.patch(&path, json!({ "spec": spec })).await;
        }
        let version = "overcommit.katalyst.kubewharf.io/v1alpha1";
        self.create(CONFIGS, json!({ "apiVersion": version, "kind": kind, "metadata": { "name": name }, "spec": spec }))
            .await
    }

    /// Sets the CPU ratio in the config that is named after `pool`.
    pub async fn set_ratio(&self, pool: &str, cpu: &str) -> Result<()> {
        let spec = json!({ "nodeOvercommitSelectorVal": pool, "resourceOvercommitRatio": { "cpu": cpu } });
        self.put_config(pool, spec).await.map(drop)
    }

    pub async fn delete_config(&self, name: &str) -> Result<()> {
        self.delete(&format!("{CONFIGS}/{name}")).await
    }

    pub async fn topology(&self, node: &str) -> Result<Value> {
        self.get(&topology_path(node)).await
    }

    /// What each zone has left of a resource; empty where it does not list it.
    pub async fn available(&self, node: &str, resource: &str) -> Result<Vec<String>> {
        let topology = self.topology(node).await?;
        let amount = |zone: &Value| Some(find(&zone["resources"], "name", resource)["available"].as_str()?.to_owned());
        Ok(items(&topology["zones"]).map(|zone| amount(zone).unwrap_or_default()).collect())
    }

    pub async fn until_available(&self, node: &str, resource: &str, want: &[&str]) -> Result<()> {
        crate::until_equal(&format!("the available {resource} of {node}"), want, async || {
            self.available(node, resource).await
        })
        .await
    }
}

pub fn topology_path(node: &str) -> String {
    format!("{TOPOLOGIES}/{node}")
}

pub fn report_path(node: &str) -> String {
    format!("/apis/node.katalyst.kubewharf.io/v1alpha1/customnoderesources/{node}")
}

/// The items of a JSON list; none if it is absent.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The first item whose `field` is `value`, or null.
pub fn find<'a>(list: &'a Value, field: &str, value: &str) -> &'a Value {
    items(list).find(|item| item[field] == value).unwrap_or(&Value::Null)
}
