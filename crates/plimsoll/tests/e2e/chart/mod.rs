mod containers;
mod gitops;
mod roles;
mod values;

use std::process::Command;

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, find, require, stdout_of};
use serde_json::Value;

use crate::support::{assert_contains, outcome, project, shared};

/// `CHART` in `line` stands for the chart's directory.
fn helm(line: &str) -> Result<Command> {
    let mut command = Command::new(plimsoll_lab::helm()?);
    command.env_clear().env("HOME", "/nonexistent");
    command.args(
        line.split_whitespace().map(|word| if word == "CHART" { project("charts/plimsoll") } else { word.into() }),
    );
    Ok(command)
}

fn helm_in(cluster: &Cluster, line: &str) -> Result<Command> {
    let mut command = helm(line)?;
    command.env("HOME", cluster.sandbox.dir()).env("KUBECONFIG", cluster.kubeconfig("admin"));
    Ok(command)
}

/// The controller's arguments, as the chart renders them with these settings.
pub(crate) async fn controller_flags(settings: &str) -> Result<Vec<String>> {
    Ok(serde_json::from_value(pod_of(&objects(settings).await?, "Deployment")["containers"][0]["args"].clone())?)
}

/// As Argo CD would have it, with no view of a cluster.
async fn render(settings: &str) -> Result<String> {
    stdout_of(helm(&format!("template plimsoll CHART {settings}"))?).await
}

async fn objects(settings: &str) -> Result<Value> {
    Ok(serde_saphyr::from_multiple::<Value>(&render(settings).await?)?.into())
}

fn pod_of<'a>(objects: &'a Value, kind: &str) -> &'a Value {
    &find(objects, "kind", kind)["spec"]["template"]["spec"]
}

#[tokio::test]
async fn each_feature_can_be_switched_off_and_a_wrong_value_is_refused() -> Result<()> {
    let render = async |settings: &str| outcome(helm(&format!("template plimsoll CHART {settings}"))?).await;
    let (_, whole) =
        render("--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true").await?;
    for (switch, gone) in [
        ("features.topology", "--topology=true"),
        ("features.report", "customnoderesources/status], verbs"),
        ("features.overcommit", "--overcommit=true"),
        ("features.overcommit", "pods/eviction"),
        ("features.relief", "pods/eviction"),
        ("features.dynamicConfig", "resources: [configrevisions]"),
        ("installCRDs", "CustomResourceDefinition"),
        ("agent.enabled", "DaemonSet"),
        ("agent.copyKubeletSettings", "path: /,"),
        ("agent.confineToNode", "kind: ValidatingAdmissionPolicy"),
        ("controller.enabled", "plimsoll-controller"),
        ("features.overcommit", "profileshards], verbs: [list, watch, create"),
        ("controller.guard", "pods/binding"),
        ("installCRDs", "customresourcedefinitions"),
        ("resourceQuota", "ResourceQuota"),
        ("controller.podDisruptionBudget", "PodDisruptionBudget"),
        ("monitoring.serviceMonitor", "ServiceMonitor"),
    ] {
        let (code, rendered) = render(&format!("--set={switch}=false")).await?;
        assert!(code == 0 && whole.contains(gone) && !rendered.contains(gone), "{switch}: {rendered}");
    }
    for wrong in [
        "agent.estimator=best",
        "controler.replicas=3",
        "agent.kubeletDir=kubelet",
        "image.digest=latest",
        "platform=gke",
    ] {
        assert_contains(&render(&format!("--set={wrong}")).await?.1, "schema");
    }
    stdout_of(helm("lint --strict CHART --kube-version=1.30.0")?).await.map(drop)
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_ask_for_metrics_that_exist() -> Result<()> {
    let [alerts, dashboard] = ["alerts.yaml", "dashboard.json"].map(|file| project("charts/plimsoll/files").join(file));
    let panels: serde_json::Value = serde_json::from_slice(&std::fs::read(&dashboard)?)?;
    let rule = |panel: &serde_json::Value| {
        serde_json::json!({
            "record": format!("panel{}", panel["id"]), "expr": panel["targets"][0]["expr"],
        })
    };
    let rules = serde_json::json!({
        "groups": [{ "name": "panels", "rules": Vec::from_iter(plimsoll_lab::items(&panels["panels"]).map(rule)) }],
    });
    let queries = tempfile::NamedTempFile::new()?;
    std::fs::write(&queries, rules.to_string())?;
    let mut promtool = Command::new(require("promtool")?);
    promtool.args(["check", "rules"]).arg(&alerts).arg(queries.path());
    stdout_of(promtool).await?;

    let reference = std::fs::read_to_string(project("docs/reference.md"))?;
    let text = std::fs::read_to_string(alerts)? + &rules.to_string();
    let names = Vec::from_iter(
        text.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("plimsoll_")),
    );
    assert!(names.len() > 20);
    names.iter().for_each(|name| assert!(reference.contains(&format!("| `{name}` |")), "{name}"));
    Ok(())
}

#[tokio::test]
#[ignore = "needs the shared data; see docs/lab.md"]
async fn it_installs_beside_upstreams_crds_and_leaves_them_alone_with_shared_data() -> Result<()> {
    let crds = shared("upstream/crds")?;
    let cluster = Cluster::start(ClusterSetup::default()).await?;
    cluster.kubectl(&["create", "--filename", &crds.to_string_lossy()], "").await?;
    let spec = async || {
        cluster
            .kubectl(
                &["get", "crd", "nodeovercommitconfigs.overcommit.katalyst.kubewharf.io", "-o=jsonpath={.spec}"],
                "",
            )
            .await
    };
    let before = spec().await?;
    stdout_of(helm_in(&cluster, "install plimsoll CHART --namespace=plimsoll --create-namespace")?).await?;
    assert_eq!(spec().await?, before);
    cluster.kubectl(&["get", "agentconfigs,kcc", "--namespace=plimsoll"], "").await.map(drop)
}
