//! What each command prints, as text and as JSON. A change of a snapshot is a change that users and their scripts see.
//!
//! `INSTA_UPDATE=always cargo xtask test output::` rewrites the snapshots.

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Machine, Pod, until_equal};
use serde_json::json;

use crate::support::{Daemon, add_bare_node, as_admin, cluster_with_crds, outcome, plimsoll, project};

async fn assert_output(cluster: &Cluster, name: &str, line: &str) -> Result<()> {
    for (suffix, format) in [("", "wide"), ("_json", "json")] {
        let mut command = as_admin(cluster, &format!("{line} -o {format}"));
        command.current_dir(project(""));
        let (code, said) = outcome(command).await?;
        let mut said = said.replace(&*cluster.sandbox.dir().to_string_lossy(), "LAB");
        for revision in cluster.api.list("/apis/config.plimsoll.dev/v1alpha1/configrevisions").await? {
            said = said.replace(
                revision["metadata"]["creationTimestamp"].as_str().unwrap_or("no date"),
                "2026-01-01T00:00:00Z",
            );
        }
        insta::assert_snapshot!(format!("{name}{suffix}"), format!("{said}[exit {code}]"));
    }
    Ok(())
}

#[tokio::test]
async fn every_command_prints_what_was_reviewed() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    let api = &cluster.api;
    let _controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    for node in ["n1", "n2"] {
        add_bare_node(&cluster, node, Some("batch")).await?;
    }
    api.set_ratio("batch", "2").await?;
    for node in ["n1", "n2"] {
        api.until_allocatable(node, "cpu", "60").await?;
    }
    for name in ["a", "b"] {
        Pod::burstable(name, json!({ "cpu": "25", "memory": "8Gi" })).on("n1").create(api).await?;
    }
    api.register("agents", Kind::AGENT_CONFIG).await?;
    api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": { "estimator": { "method": "off" } } })).await?;
    let updated = async || Ok(api.get(&Kind::AGENT_CONFIG.path("fleet")).await?["status"]["updatedNodes"].take());
    until_equal("the updated nodes", 2, updated).await?;
    cluster.assert_at_rest().await?;
    let host = cluster.sandbox.dir().join("host");
    Machine::default().write(&host)?;

    plimsoll_lab::put(&host.join("proc/sys/kernel/hostname"), "n1")?;

    let topology = format!("topology --host-root {}", host.display());
    for (name, line) in [
        ("status", "status"),
        ("explain", "explain n1"),
        ("plan", "plan -f examples/batch.yaml"),
        ("doctor", "doctor"),
        ("config_get", "config get --node n1"),
        ("config_history", "config history agentconfigs/fleet"),
        ("topology", &topology),
        ("replay", "replay examples/synthetic-usage.csv --resource cpu --fleet large --seed 0,1"),
        ("release", "release --dry-run"),
    ] {
        assert_output(&cluster, name, line).await?;
    }
    Ok(())
}
