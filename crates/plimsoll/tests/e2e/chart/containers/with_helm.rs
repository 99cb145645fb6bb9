//! The image and the chart, from installation to removal, in real containers.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use plimsoll_core::Quantity;
use plimsoll_lab::{Cluster, ClusterSetup, Pod, RealNode, eventually, find, image, stdout_of, until_equal};
use serde_json::{Value, json};

use super::helm_in;
use crate::support::{as_admin, assert_contains, outcome, project};

const NODE: &str = "node-a";
const PODS: &str = "/api/v1/namespaces/plimsoll/pods";

#[tokio::test]
#[ignore = "needs root and the static binary; run `cargo xtask test`"]
async fn the_chart_installs_overcommits_upgrades_and_leaves() -> Result<()> {
    let binary = std::env::var_os("PLIMSOLL_STATIC_BINARY").context("run this through `cargo xtask test`")?;
    let mut cluster =
        Cluster::start(ClusterSetup { admission_policies: true, service_accounts: true, ..ClusterSetup::default() })
            .await?;
    cluster.start_scheduler()?;
    cluster.start_controllers(
        "daemonset,deployment,replicaset,job,serviceaccount,root-ca-cert-publisher,garbagecollector",
    )?;
    let context = cluster.sandbox.dir().join("context");
    let archive = cluster.sandbox.dir().join("image.tar");
    image::lay_out(Path::new(&binary), &context)?;
    image::build(&project("Dockerfile"), &context, "localhost/plimsoll:lab", &archive)?;
    let node = RealNode::start(&cluster, NODE, &[archive], json!({})).await?;
    let story = tell(&cluster).await;
    if story.is_err() {
        println!("{}\n{}", node.process.log(), cluster.kubectl(&["describe", "pods", "--all-namespaces"], "").await?);
    }
    story
}

async fn tell(cluster: &Cluster) -> Result<()> {
    let api = &cluster.api;
    let values = cluster.sandbox.dir().join("values.json");
    std::fs::write(&values, lab_values(cluster)?.to_string())?;
    let helm = |line: &str| helm_in(cluster, &format!("{line} --namespace=plimsoll --timeout=100s"));
    stdout_of(helm(&format!("install plimsoll CHART --create-namespace --wait --values={}", values.display()))?)
        .await?;
    let installed = eventually("both pods are Ready", async || ready_pods(cluster).await).await?;
    let cpus = find(&api.topology(NODE).await?["zones"][0]["resources"], "name", "cpu")["capacity"].clone();
    assert!(cpus.as_str().is_some_and(|count| count != "0"), "{cpus}");

    // Two pods of two thirds of the node each, one of which is busy.
    let physical = allocatable(&api.node(NODE).await?)?;
    api.set_pool(NODE, Some("batch")).await?;
    let spec = json!({
        "nodeOvercommitSelectorVal": "batch", "resourceOvercommitRatio": { "cpu": "2" },
        "enableDynamicOvercommit": false,
    });
    api.put_config("batch", spec).await?;
    for (name, script) in [("idle", "/busybox sleep 86400"), ("busy", "while /busybox usleep 10000; do :; done")] {
        let resources = json!({ "requests": { "cpu": format!("{}m", (physical.approximate() * 667.0) as u64) } });
        let command = ["/busybox", "sh", "-c", script];
        let container =
            json!({ "name": "main", "image": RealNode::BUSYBOX, "command": command, "resources": resources });
        let pod =
            Pod::burstable(name, json!({})).with("containers", json!([container])).with("hostNetwork", json!(true));
        pod.with("terminationGracePeriodSeconds", json!(1)).run(api).await?;
    }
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
        Ok(ready_pods(cluster).await?.iter().all(|pod| !installed.contains(pod)))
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

/// The lab has one node, no pod network and no Services, and listens on loopback only.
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

/// The names of the agent's and the controller's pod, if both are Ready under their own accounts.
async fn ready_pods(cluster: &Cluster) -> Result<Vec<Value>> {
    let mut pods = cluster.api.list(PODS).await?;
    pods.retain(|pod| find(&pod["status"]["conditions"], "type", "Ready")["status"] == "True");
    let accounts = Vec::from_iter(pods.iter().map(|pod| &pod["spec"]["serviceAccountName"]));
    ensure!(accounts == ["plimsoll-agent", "plimsoll-controller"], "{accounts:?}");
    Ok(pods.iter().map(|pod| pod["metadata"]["name"].clone()).collect())
}

fn allocatable(node: &Value) -> Result<Quantity> {
    Ok(node["status"]["allocatable"]["cpu"].as_str().context("the node has no CPUs")?.parse()?)
}
