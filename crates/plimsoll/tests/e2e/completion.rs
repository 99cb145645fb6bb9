//! Names complete in a real shell, and for kubectl.

use std::process::Command;

use anyhow::{Context, Result};
use plimsoll_lab::{ClusterSetup, Pod, stdout_of};
use serde_json::json;

use crate::support::{add_bare_node, cluster_with_crds, plimsoll};

/// Does what bash does at a tab after the arguments.
const TAB: &str = r#"source <(plimsoll completion bash)
COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); COMP_TYPE=9
$(complete -p plimsoll | sed 's/.*-F \([^ ]*\).*/\1/') plimsoll "${!#}" 2>/dev/null
echo "${COMPREPLY[*]}""#;

#[tokio::test]
async fn nodes_pods_and_pools_complete() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    add_bare_node(&cluster, "worker-1", None).await?;
    Pod::burstable("web-0", json!({})).create(&cluster.api).await?;
    cluster.api.set_ratio("batch", "2").await?;
    cluster.api.put_config("big", json!({ "nodeSelector": { "matchLabels": { "a": "b" } } })).await?;
    let programs = plimsoll().0.parent().context("the binary is nowhere")?;
    let admin = cluster.kubeconfig("admin");
    for (line, want) in [
        ("ex", "explain"),
        ("explain w", "worker-1"),
        ("explain pod w", "web-0"),
        ("explain -n kube-system pod w", ""),
        ("topology w", "worker-1"),
        ("config get --node w", "worker-1"),
        ("status b", "batch big"),
        ("status --kubeconfig /nonexistent b", ""),
        ("--context other status b", ""),
    ] {
        let mut bash = Command::new("bash");
        bash.env("PATH", format!("{}:/usr/bin:/bin", programs.display())).env("KUBECONFIG", &admin);
        bash.args(["-c", TAB, "bash", "plimsoll"]).args(line.split(' '));
        assert_eq!(stdout_of(bash).await?.trim(), want, "{line}");
    }

    let completer = cluster.sandbox.dir().join("kubectl_complete-plimsoll");
    std::os::unix::fs::symlink(plimsoll().0, &completer)?;
    std::os::unix::fs::symlink(plimsoll().0, completer.with_file_name("kubectl-plimsoll"))?;
    let mut kubectl = cluster.binaries.command("kubectl")?;
    kubectl.env("PATH", cluster.sandbox.dir()).env("KUBECONFIG", &admin).args([
        "__complete",
        "plimsoll",
        "explain",
        "w",
    ]);
    assert_eq!(stdout_of(kubectl).await?, "worker-1\n:4\n");
    Ok(())
}
