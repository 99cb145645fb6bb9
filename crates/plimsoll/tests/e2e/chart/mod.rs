mod containers;
mod roles;

use std::process::Command;

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, require, stdout_of, until_equal};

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
    let rendered =
        stdout_of(helm(&format!("template plimsoll CHART --show-only=templates/controller.yaml {settings}"))?);
    let mut deployment = serde_saphyr::from_multiple::<serde_json::Value>(&rendered.await?)?;
    deployment.retain(|object| object["kind"] == "Deployment");
    Ok(serde_json::from_value(deployment[0]["spec"]["template"]["spec"]["containers"][0]["args"].take())?)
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
        ("releaseOnUninstall", "pre-delete"),
        ("monitoring.serviceMonitor", "ServiceMonitor"),
    ] {
        let (code, rendered) = render(&format!("--set={switch}=false")).await?;
        assert!(code == 0 && whole.contains(gone) && !rendered.contains(gone), "{switch}: {rendered}");
    }
    for wrong in ["agent.estimator=best", "controler.replicas=3", "agent.kubeletDir=kubelet"] {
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

#[tokio::test]
async fn with_no_upgrade_in_between_an_uninstall_leaves_only_the_crds() -> Result<()> {
    let cluster = Cluster::start(ClusterSetup::default()).await?;
    let registrations = async || cluster.kubectl(&["get", "kcc", "--output=name"], "").await;
    stdout_of(helm_in(&cluster, "install plimsoll CHART")?).await?;
    assert_contains(&registrations().await?, "plimsoll-agent");
    // No pod runs here, so the test ends the job that releases the nodes.
    let mut uninstall = cluster.sandbox.spawn("helm", &mut helm_in(&cluster, "uninstall plimsoll")?)?;
    let job = "/apis/batch/v1/namespaces/default/jobs/plimsoll-release/status";
    let at = "2026-01-01T00:00:00Z";
    let conditions =
        ["SuccessCriteriaMet", "Complete"].map(|kind| serde_json::json!({ "type": kind, "status": "True" }));
    let done = serde_json::json!({
        "status": { "startTime": at, "completionTime": at, "succeeded": 1, "conditions": conditions },
    });
    plimsoll_lab::eventually("the job is there", async || cluster.api.patch(job, done.clone()).await).await?;
    assert!(uninstall.exit().await?.success(), "{}", uninstall.log());
    until_equal("the registrations", "", registrations).await?;
    stdout_of(helm_in(&cluster, "install plimsoll CHART")?).await.map(drop)
}
