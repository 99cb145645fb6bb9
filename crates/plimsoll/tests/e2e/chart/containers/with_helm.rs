//! From installation to removal with Helm and its hook, under the policy and on the host's network.

use anyhow::{Result, ensure};
use plimsoll_lab::{Cluster, ClusterSetup, eventually, find, stdout_of, until_equal};
use serde_json::{Value, json};

use super::{Lab, NODE, PODS, allocatable, overfill, ready_pods};
use crate::chart::helm_in;
use crate::support::{as_admin, assert_contains, outcome};

#[tokio::test]
#[ignore = "needs root and the static binary; run `cargo xtask test`"]
async fn the_chart_installs_overcommits_upgrades_and_leaves() -> Result<()> {
    let lab = Lab::start(ClusterSetup { admission_policies: true, ..ClusterSetup::default() }).await?;
    lab.show_unless(tell(&lab.cluster).await).await
}

async fn tell(cluster: &Cluster) -> Result<()> {
    let api = &cluster.api;
    let values = cluster.sandbox.dir().join("values.json");
    std::fs::write(&values, lab_values(cluster)?.to_string())?;
    let helm = |line: &str| helm_in(cluster, &format!("{line} --namespace=plimsoll --timeout=100s"));
    stdout_of(helm(&format!("install plimsoll CHART --create-namespace --wait --values={}", values.display()))?)
        .await?;
    let installed = eventually("both pods are Ready", async || ready_pods(cluster, 1).await).await?;
    let cpus = find(&api.topology(NODE).await?["zones"][0]["resources"], "name", "cpu")["capacity"].clone();
    assert!(cpus.as_str().is_some_and(|count| count != "0"), "{cpus}");

    let physical = overfill(api, true).await?;
    eventually("the agent has measured the pods", async || {
        let status: Value = serde_json::from_str(&stdout_of(as_admin(cluster, "status -o json")).await?)?;
        let used = ["cpu", "memory"].map(|resource| status["pools"][0][resource]["used"].clone());
        ensure!(used.iter().all(|used| used.is_string() && used != "0"), "{used:?}");
        Ok(())
    })
    .await?;
    let (_, diagnosis) = outcome(as_admin(cluster, "doctor")).await?;
    // This node is the machine, which the other tests may well overload.
    let mut faults = diagnosis.lines().filter(|line| line.starts_with('✗'));
    assert!(diagnosis.contains("✓ leftovers") && faults.all(|line| line.contains("overloaded in cpu")), "{diagnosis}");

    let before = api.node(NODE).await?;
    let changed = "--set=agent.extraArgs={--log-level=debug},controller.extraArgs={--log-level=debug}";
    stdout_of(helm(&format!("upgrade plimsoll CHART --reuse-values --wait {changed}"))?).await?;
    until_equal("every pod is new", true, async || {
        Ok(ready_pods(cluster, 1).await?.iter().all(|pod| !installed.contains(pod)))
    })
    .await?;
    assert_eq!(api.cpu_history(&before).await?, [(physical + physical).to_string()]);

    assert_ne!(outcome(helm("uninstall plimsoll")?).await?.0, 0);
    let job = api.list(&format!("{PODS}?labelSelector=job-name=plimsoll-release")).await?;
    assert_contains(&json!(job).to_string(), "node-a  over-full");
    stdout_of(helm("rollback plimsoll 2")?).await?;
    stdout_of(as_admin(cluster, "release --undo")).await?;
    api.until_allocatable(NODE, "cpu", &(physical + physical).to_string()).await?;
    let without_controller = helm("upgrade plimsoll CHART --reuse-values --set=controller.replicas=0")?;
    assert_contains(&outcome(without_controller).await?.1, "node-a depends on the controller");
    api.delete_pod("busy").await?;
    stdout_of(helm("uninstall plimsoll --wait")?).await?;
    let node = api.node(NODE).await?;
    assert_eq!(allocatable(&node)?, physical);
    assert!(!json!([node["metadata"]["annotations"], node["spec"]]).to_string().contains("overcommit"), "{node}");
    assert_eq!(api.pod("idle").await?["status"]["phase"], "Running");
    let kinds = "pods,secrets,leases,kcc,clusterroles,mutatingadmissionpolicies,validatingadmissionpolicies";
    let left = async || {
        Ok(cluster.kubectl(&["get", kinds, "--namespace=plimsoll", "--output=name"], "").await?.contains("plimsoll"))
    };
    until_equal("anything is left", false, left).await
}

/// This lab has no pod network, and listens on loopback only.
fn lab_values(cluster: &Cluster) -> Result<Value> {
    let env = json!([
        { "name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1" },
        { "name": "KUBERNETES_SERVICE_PORT", "value": cluster.port.to_string() },
    ]);
    let [agent, controller, webhook] = [cluster.sandbox.port()?, cluster.sandbox.port()?, cluster.sandbox.port()?];
    let mut agent_env = env.as_array().cloned().unwrap_or_default();
    agent_env.push(json!({ "name": "PLIMSOLL_WARM_UP", "value": "5s" }));
    // The node's address is not on loopback, so the agent gets the settings from the init container's copy.
    agent_env.push(json!({ "name": "NODE_ADDRESS", "value": "" }));
    Ok(json!({
        "image": { "repository": "localhost/plimsoll", "tag": "lab", "pullPolicy": "Never" },
        "listenHost": "127.0.0.1",
        "agent": {
            "hostNetwork": true, "port": agent, "extraEnv": agent_env,
        },
        "controller": {
            "hostNetwork": true, "port": controller, "webhookPort": webhook, "extraEnv": env, "replicas": 1,
        },
    }))
}
