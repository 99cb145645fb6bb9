use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use plimsoll_lab::{Cluster, ClusterSetup, Plimsoll, Process, eventually, until_equal};
pub(crate) use plimsoll_lab::{http_get, shared};
use serde_json::{Value, json};

pub(crate) fn plimsoll() -> Plimsoll<'static> {
    Plimsoll(Path::new(env!("CARGO_BIN_EXE_plimsoll")))
}

pub(crate) async fn cluster_with_crds(setup: ClusterSetup) -> Result<Cluster> {
    let cluster = Cluster::start(setup).await?;
    plimsoll().install_crds(&cluster).await?;
    Ok(cluster)
}

/// A file of the project.
pub(crate) fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// What a command printed, on both streams, and how it ended.
pub(crate) async fn outcome(command: Command) -> Result<(i32, String)> {
    let output = plimsoll_lab::output_of(command).await?;
    Ok((output.status.code().unwrap_or(-1), String::from_utf8([output.stdout, output.stderr].concat())?))
}

/// A command for the cluster's administrator.
pub(crate) fn as_admin(cluster: &Cluster, line: &str) -> Command {
    let mut command = plimsoll().command(&Vec::from_iter(line.split(' ')));
    command.env("KUBECONFIG", cluster.kubeconfig("admin"));
    command
}

/// A running `plimsoll`, whose log a failed test shows.
pub(crate) struct Daemon {
    process: Process,
    pub(crate) port: u16,
}

impl Daemon {
    pub(crate) fn start(cluster: &Cluster, mut command: Command) -> Result<Self> {
        let port = cluster.sandbox.port()?;
        command.env("PLIMSOLL_LISTEN", format!("127.0.0.1:{port}"));
        Self::listening(cluster, command, port)
    }

    /// For a command that already says to listen on `port`.
    pub(crate) fn listening(cluster: &Cluster, mut command: Command, port: u16) -> Result<Self> {
        Ok(Self { process: cluster.sandbox.spawn("plimsoll", &mut command)?, port })
    }

    pub(crate) async fn until_ready(&self) -> Result<()> {
        until_equal("/readyz", (200, String::new()), async || http_get(self.port, "/readyz").await).await
    }

    pub(crate) async fn until_unready(&self, because: &str) -> Result<()> {
        eventually("/readyz fails", async || {
            let (status, reasons) = http_get(self.port, "/readyz").await?;
            ensure!(status == 503 && reasons.contains(because), "{status} {reasons}");
            Ok(())
        })
        .await
    }

    pub(crate) async fn metric(&self, series: &str) -> Result<f64> {
        plimsoll_lab::metric(self.port, series).await
    }

    pub(crate) async fn until_metric(&self, series: &str, want: f64) -> Result<()> {
        until_equal(series, want, async || self.metric(series).await).await
    }

    pub(crate) async fn until_no_series(&self, series: &str) -> Result<()> {
        until_equal(series, false, async || Ok(http_get(self.port, "/metrics").await?.1.contains(series))).await
    }

    /// Waits until a counter has grown by `more`.
    pub(crate) async fn until_counted(&self, series: &str, more: f64) -> Result<()> {
        let enough = eventually(series, async || self.metric(series).await).await? + more;
        until_equal(series, true, async || Ok(self.metric(series).await? >= enough)).await
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        println!("--- the log of process {}\n{}", self.id(), self.log());
    }
}

/// The amounts in a Node's status, each given as `allocatable/capacity`.
pub(crate) fn amounts(cpu: &str, memory: &str) -> Value {
    let [cpu, memory] = [cpu, memory].map(|text| text.split_once('/').unwrap_or((text, text)));
    json!({
        "allocatable": { "cpu": cpu.0, "memory": memory.0, "pods": "110" },
        "capacity": { "cpu": cpu.1, "memory": memory.1, "pods": "110" },
    })
}

/// A Node with no kubelet and 30 of 32 CPUs, for tests that write its status themselves.
pub(crate) async fn add_bare_node(cluster: &Cluster, name: &str, pool: Option<&str>) -> Result<()> {
    cluster
        .api
        .create("/api/v1/nodes", json!({ "metadata": { "name": name }, "status": amounts("30/32", "120Gi/128Gi") }))
        .await?;
    cluster.api.set_pool(name, pool).await
}

/// Waits for an Event about the object called `about`, and returns its message.
pub(crate) async fn event(cluster: &Cluster, about: &str, reason: &str) -> Result<String> {
    eventually(&format!("an Event {reason} about {about}"), async || {
        let events = cluster
            .api
            .list(&format!("/api/v1/events?fieldSelector=involvedObject.name={about},reason={reason}"))
            .await?;
        Ok(events.first().and_then(|event| event["message"].as_str()).context("there is none")?.to_owned())
    })
    .await
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
