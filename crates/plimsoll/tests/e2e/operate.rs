//! `status`, `explain`, `plan`, `doctor` and `release`.

use std::fs;

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Kind, Node, Pod, items, stdout_of, until_equal};
use serde_json::{Value, json};

use crate::support::{Daemon, add_bare_node, as_admin, assert_contains, cluster_with_crds, outcome, plimsoll};

const LOWER: &str = "apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1
kind: NodeOvercommitConfig
metadata: {name: batch}
spec:
  nodeOvercommitSelectorVal: batch
  resourceOvercommitRatio: {cpu: '1.2'}
";

/// `n1` and `n2` at twice their 30 CPUs with five pods of 10 on `n1`, and `n3` in no pool.
async fn doubled(admission_policies: bool) -> Result<(Cluster, Daemon)> {
    let cluster = cluster_with_crds(ClusterSetup { admission_policies, ..ClusterSetup::default() }).await?;
    let controller = Daemon::start(&cluster, plimsoll().controller(&cluster, cluster.sandbox.port()?))?;
    for (name, pool) in [("n1", Some("batch")), ("n2", Some("batch")), ("n3", None)] {
        add_bare_node(&cluster, name, pool).await?;
    }
    cluster.api.set_ratio("batch", "2").await?;
    for node in ["n1", "n2"] {
        cluster.api.until_allocatable(node, "cpu", "60").await?;
    }
    for index in 0..5 {
        Pod::burstable(&format!("worker-{index}"), json!({ "cpu": "10" })).on("n1").create(&cluster.api).await?;
    }
    Ok((cluster, controller))
}

async fn json_of(cluster: &Cluster, line: &str) -> Result<Value> {
    let output = plimsoll_lab::output_of(as_admin(cluster, &format!("{line} -o json"))).await?;
    Ok(serde_json::from_slice(&output.stdout)?)
}

async fn diagnosis(cluster: &Cluster) -> Result<Vec<String>> {
    let checks = json_of(cluster, "doctor").await?["checks"].take();
    let findings = items(&checks).flat_map(|check| items(&check["findings"]));
    Ok(findings.filter_map(|finding| Some(finding["reason"].as_str()?.into())).collect())
}

async fn registrations(cluster: &Cluster) -> Result<String> {
    cluster.kubectl(&["get", "mutatingwebhookconfigurations,validatingadmissionpolicies", "--output=name"], "").await
}

#[tokio::test]
async fn a_plan_comes_true_and_status_and_explain_say_why() -> Result<()> {
    let (cluster, _controller) = doubled(true).await?;
    let status = json_of(&cluster, "status").await?;
    let cpu = json!({ "physical": "60", "advertised": "120", "requested": "50", "used": null, "measured": "0" });
    assert_eq!(
        [&status["pools"][0]["cpu"], &status["gained"]["cpu"], &status["attention"]],
        [&cpu, &json!("60"), &json!([])]
    );
    assert_eq!(json_of(&cluster, "status -l absent").await?["pools"], json!([]));
    assert_contains(&stdout_of(as_admin(&cluster, "--context lab status -o wide")).await?, "█████████░  84%");

    let [lower, dump] = ["lower.yaml", "dump.yaml"].map(|name| cluster.sandbox.dir().join(name));
    fs::write(&lower, format!("\u{feff}kind: ConfigMap\n---\n{LOWER}").replace('\n', "\r\n"))?;
    fs::write(&dump, cluster.kubectl(&["get", "nodes,pods,noc,kcnr", "-A", "-o", "yaml"], "").await?)?;
    cluster.grant(json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["list"] }])).await?;
    let live = json_of(
        &cluster,
        &format!("plan -f {} --kubeconfig {}", lower.display(), cluster.kubeconfig("limited").display()),
    )
    .await?;
    let rows = items(&live["nodes"]).map(|node| json!([node["name"], node["cpu"]["after"], node["cpu"]["boundBy"]]));
    assert_eq!(json!(Vec::from_iter(rows)), json!([["n1", "50", "Floor"], ["n2", "36", "Config"]]));
    let offline = async || {
        let mut command = plimsoll().command(&["plan", "-o", "json", "-f"]);
        command.arg(&lower).arg("-f").arg(&dump);
        anyhow::Ok(serde_json::from_str::<Value>(&stdout_of(command).await?)?)
    };
    assert_eq!(offline().await?, live);
    let mut edited: Value = serde_json::from_str(&cluster.kubectl(&["get", "noc", "batch", "-o=json"], "").await?)?;
    edited["spec"]["resourceOvercommitRatio"]["cpu"] = json!("1.2");
    fs::write(&lower, edited.to_string())?;
    assert_eq!(offline().await?, live);
    fs::write(&lower, "kind: ConfigMap")?;
    assert_contains(&format!("{:#}", offline().await.unwrap_err()), "there is no NodeOvercommitConfig");

    cluster.apply(LOWER).await?;
    cluster.api.until_allocatable("n1", "cpu", "50").await?;
    cluster.api.until_allocatable("n2", "cpu", "36").await?;
    let steps = json_of(&cluster, "explain n1").await?["cpu"].take();
    assert_eq!(
        ["physical", "ratio", "target", "floor", "advertised"].map(|step| &steps[step]),
        ["30", "1.2", "36", "50", "50"]
    );
    assert_contains(&stdout_of(as_admin(&cluster, "explain n1")).await?, "cpu is set by the floor");
    assert_contains(&stdout_of(as_admin(&cluster, "explain n3")).await?, "n3 is in no pool");
    assert_contains(&stdout_of(as_admin(&cluster, "status")).await?, "so the node is full: n1\n");
    assert_eq!(outcome(as_admin(&cluster, "explain n9")).await?.0, 1);

    for (from, to, cause) in [
        ("'1.2'", "1.2", "needs quotes"),
        ("'1.2'", "'0.5'", "is not a ratio from 1 to 10"),
        ("resourceOvercommitRatio", "resourceOvercommitRatios", "spec has no field"),
        ("kind: NodeOvercommitConfig", "kind: Other", "there is no NodeOvercommitConfig"),
    ] {
        fs::write(&lower, LOWER.replace(from, to))?;
        let (code, said) = outcome(as_admin(&cluster, &format!("plan -f {}", lower.display()))).await?;
        assert!(code == 1 && said.contains(cause), "{said}");
    }
    Ok(())
}

#[tokio::test]
async fn the_doctor_names_each_fault() -> Result<()> {
    let (cluster, mut controller) = doubled(false).await?;
    assert_eq!(diagnosis(&cluster).await?, ["NoAgent"]);
    assert_eq!(outcome(as_admin(&cluster, "doctor")).await?.0, 0);

    let mut node = Node::new(&cluster, "node-a", plimsoll_lab::Machine::default())?.without_pinning();
    node.start(&cluster).await?;
    let _agent = Daemon::start(&cluster, plimsoll().agent(&cluster, &node))?;
    Pod::burstable("giant", json!({ "cpu": "40" })).on("n2").create(&cluster.api).await?;
    let stale = json!({
        "katalyst.kubewharf.io/cpu_overcommit_ratio": "2",
        "overcommit.plimsoll.dev/reported-at": "2020-01-01T00:00:00Z",
    });
    let report = &plimsoll_lab::report_path("n1");
    plimsoll_lab::eventually("the report is there", async || {
        cluster.api.patch(report, json!({ "metadata": { "annotations": stale } })).await
    })
    .await?;
    for (node, cpus) in [("n1", "50"), ("n2", "40")] {
        cluster.api.until_allocatable(node, "cpu", cpus).await?;
    }
    controller.terminate().await?;
    for line in [
        "delete crd configrevisions.config.plimsoll.dev",
        "create deployment nfd --image=nfd -- nfd-topology-updater",
        "create deployment katalyst --image=katalyst-controller",
    ] {
        cluster.kubectl(&Vec::from_iter(line.split(' ')), "").await?;
    }
    let webhook = json!({ "metadata": { "name": "katalyst-node-mutating-webhook-configuration" } });
    cluster.api.create("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", webhook).await?;
    let want = "MissingCRD NoController NotEnforced GuardSilent EstimateExpired LargerThanNode EstimateAwaited HeldUp \
                NoAgent KubeletSettings KubeletSettings KatalystWebhook KatalystController TopologyUpdater";
    until_equal("the findings", want, async || Ok(diagnosis(&cluster).await?.join(" "))).await?;
    assert_eq!(outcome(as_admin(&cluster, "doctor")).await?.0, 1);
    Ok(())
}

#[tokio::test]
async fn release_waits_for_an_over_full_node_and_a_running_controller_lets_it_be() -> Result<()> {
    let (cluster, _controller) = doubled(false).await?;
    cluster.api.register("agents", Kind::AGENT_CONFIG).await?;
    cluster.api.put(Kind::AGENT_CONFIG, "fleet", json!({ "config": {} })).await?;
    let finalizers =
        async || Ok(cluster.kubectl(&["get", "kcc,agentconfigs", "-o=yaml"], "").await?.matches("finalizers").count());
    until_equal("the objects with finalizers", 2, finalizers).await?;
    assert_contains(&stdout_of(as_admin(&cluster, "release --dry-run")).await?, "until enough leave: n1.");
    assert_eq!(json_of(&cluster, "status").await?["attention"], json!([]));

    let (code, said) = outcome(as_admin(&cluster, "release")).await?;
    assert!(code == 1 && said.contains("n1    over-full: pods request cpu 50 of 30") && !said.contains("n2"), "{said}");
    assert_eq!(cluster.api.node("n2").await?["status"]["allocatable"]["cpu"], "30");
    assert_contains(&registrations(&cluster).await?, "overcommit.plimsoll.dev");

    let mut waiting = cluster.sandbox.spawn("release", &mut as_admin(&cluster, "release --wait"))?;
    waiting.logs("Waiting for n1.").await?;
    for pod in ["worker-0", "worker-1"] {
        cluster.api.force_delete_pod(pod).await?;
    }
    assert!(waiting.exit().await?.success(), "{}", waiting.log());
    cluster.assert_at_rest().await?;
    assert_eq!((registrations(&cluster).await?, finalizers().await?), (String::new(), 0));
    assert_eq!(cluster.api.node("n1").await?["metadata"]["annotations"], Value::Null);

    let mut undo = as_admin(&cluster, "release --undo");
    undo.env("PLIMSOLL_WAIT", "false");
    stdout_of(undo).await?;
    cluster.api.until_allocatable("n1", "cpu", "60").await
}

#[tokio::test]
async fn release_needs_no_controller() -> Result<()> {
    let (cluster, mut controller) = doubled(true).await?;
    controller.kill();
    assert_eq!(outcome(as_admin(&cluster, "release --wait --timeout 2s")).await?.0, 1);
    for pod in ["worker-0", "worker-1"] {
        cluster.api.force_delete_pod(pod).await?;
    }
    assert_contains(&stdout_of(as_admin(&cluster, "release")).await?, "Removed the MutatingAdmissionPolicy.");
    for node in cluster.api.list("/api/v1/nodes").await? {
        assert_eq!(
            json!([node["status"]["allocatable"]["cpu"], node["metadata"]["annotations"], node["spec"]]),
            json!(["30", null, {}])
        );
    }
    Ok(())
}
