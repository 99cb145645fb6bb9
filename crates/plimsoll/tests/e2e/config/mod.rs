mod agent;
mod katalyst;
mod node_configs;
mod rollout;
mod selectors;
mod targets;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use plimsoll_lab::{Api, Cluster, ClusterSetup, Kind, eventually, find, output_of, stdout_of, until_equal};
use serde_json::{Value, json};

use crate::support::{Daemon, add_bare_node, as_admin, cluster_with_crds, plimsoll};

/// A user's own kind, whose CRD accepts anything.
const FAN: Kind = Kind { group: "example.com", version: "v1", resource: "fans", kind: "Fan" };
const NODES: [&str; 3] = ["n1", "n2", "n3"];

struct Lab {
    api: Api,
    cluster: Cluster,
}

impl Lab {
    /// With [`FAN`] registered, and [`NODES`], which have no kubelet.
    async fn start() -> Result<Self> {
        let lab = Self::empty().await?;
        lab.install(FAN).await?;
        lab.api.register("fans", FAN).await?;
        for name in NODES {
            add_bare_node(&lab.cluster, name, None).await?;
        }
        Ok(lab)
    }

    async fn empty() -> Result<Self> {
        let cluster = cluster_with_crds(ClusterSetup::default()).await?;
        Ok(Self { api: cluster.api.clone(), cluster })
    }

    async fn install(&self, Kind { group, version, resource, kind }: Kind) -> Result<()> {
        let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
        let served = json!({
            "name": version, "served": true, "storage": true, "schema": schema, "subresources": { "status": {} },
        });
        let names = json!({ "plural": resource, "kind": kind });
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{resource}.{group}") },
            "spec": { "group": group, "scope": "Namespaced", "names": names, "versions": [served] },
        });
        self.cluster.apply(&crd.to_string()).await
    }

    fn controller(&self, arguments: &[&str]) -> Result<Daemon> {
        let mut command = plimsoll().controller(&self.cluster, self.cluster.sandbox.port()?);
        command.env("PLIMSOLL_CONFIG_GROUPS", "config.katalyst.kubewharf.io,config.plimsoll.dev,example.com");
        command.args(arguments);
        Daemon::start(&self.cluster, command)
    }

    /// An agent with no machine under it, which writes its node's Fan to a file.
    fn agent(&self, node: &str, arguments: &[&str]) -> Result<Daemon> {
        let mut command = plimsoll().command(&["agent", "--node-name", node, "--report=false"]);
        command.env("PLIMSOLL_HOST_ROOT", self.root(node)).env("PLIMSOLL_KUBECONFIG", self.cluster.kubeconfig("agent"));
        command.arg("--config-files=fans.v1.example.com").args(arguments);
        Daemon::start(&self.cluster, command)
    }

    fn root(&self, node: &str) -> PathBuf {
        self.cluster.sandbox.dir().join(node)
    }

    fn file(&self, node: &str) -> PathBuf {
        self.root(node).join("var/lib/plimsoll/config/fans.example.com.json")
    }

    /// Waits for the speed in each node's file, where 0 stands for no file.
    async fn until_speeds(&self, want: &[(&str, u64)]) -> Result<()> {
        let speed = |node| match std::fs::read(self.file(node)) {
            Ok(bytes) => serde_json::from_slice::<Value>(&bytes)?["rpm"].as_u64().context("no speed"),
            Err(_) => Ok(0),
        };
        let speeds = async || want.iter().map(|&(node, _)| Ok((node, speed(node)?))).collect::<Result<Vec<_>>>();
        until_equal("the speeds", want, speeds).await
    }

    /// Creates or edits a Fan of this speed.
    async fn fan(&self, name: &str, rpm: u64, mut spec: Value) -> Result<()> {
        spec["config"] = json!({ "rpm": rpm });
        self.api.put(FAN, name, spec).await.map(drop)
    }

    /// Waits for the Fan that wins each of [`NODES`], where "" stands for none.
    async fn until_winners(&self, want: [&str; 3]) -> Result<()> {
        until_equal("the winners", want, async || {
            let mut winners = Vec::new();
            for node in NODES {
                winners.push(self.api.entry(node, FAN).await?["configName"].as_str().unwrap_or_default().to_owned());
            }
            Ok(winners)
        })
        .await
    }

    async fn label(&self, node: &str, labels: Value) -> Result<()> {
        self.api.patch(&format!("/api/v1/nodes/{node}"), json!({ "metadata": { "labels": labels } })).await.map(drop)
    }

    /// Waits until a condition has this reason for the object's present spec, and returns its message.
    async fn condition(&self, kind: Kind, name: &str, condition: &str, reason: &str) -> Result<String> {
        eventually(&format!("{name} has {condition}: {reason}"), async || {
            let object = self.api.get(&kind.path(name)).await?;
            let status = &object["status"];
            let generation = &object["metadata"]["generation"];
            let found = find(&status["conditions"], "type", condition);
            ensure!(found["reason"] == reason && status["observedGeneration"] == *generation, "{status}");
            Ok(found["message"].as_str().unwrap_or_default().to_owned())
        })
        .await
    }

    async fn until_status(&self, kind: Kind, name: &str, want: Value) -> Result<()> {
        until_equal(&format!("the status of {name}"), want.clone(), async || {
            let status = self.api.get(&kind.path(name)).await?["status"].take();
            let fields = want.as_object().into_iter().flat_map(|fields| fields.keys());
            Ok(Value::from_iter(fields.map(|field| (field.clone(), status[field].clone()))))
        })
        .await
    }

    async fn until_gone(&self, path: &str) -> Result<()> {
        until_equal(&format!("{path} exists"), false, async || self.api.exists(path).await).await
    }

    fn command(&self, line: &str) -> std::process::Command {
        as_admin(&self.cluster, &format!("config {line}"))
    }

    async fn run(&self, line: &str) -> Result<String> {
        stdout_of(self.command(line)).await
    }

    async fn json(&self, line: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.run(&format!("{line} -o json")).await?)?)
    }

    async fn error_of(&self, line: &str) -> Result<String> {
        let output = output_of(self.command(line)).await?;
        ensure!(!output.status.success(), "{line} succeeded");
        Ok(String::from_utf8(output.stderr)?)
    }
}

fn canary(size: impl Into<Value>) -> Value {
    json!({ "updateStrategy": { "rollingUpdate": { "canary": size.into() } } })
}

fn selecting(selector: &str, priority: i32) -> Value {
    json!({ "nodeLabelSelector": selector, "priority": priority })
}

fn naming(nodes: &[&str], lifetime: &str) -> Value {
    json!({ "ephemeralSelector": { "nodeNames": nodes, "lastDuration": lifetime } })
}
