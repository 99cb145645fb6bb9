//! Two replicas on an IPv6 pod network, under the webhook: from the released chart to the deletion of the manifests.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use plimsoll_lab::{Api, Cluster, ClusterSetup, eventually, find, http_get, stdout_of, until_equal};
use serde_json::json;

use super::{Lab, NODE, PODS, RELEASED_IMAGE, overfill, pod, ready_pods};
use crate::chart::{helm_in, render};
use crate::support::{as_admin, assert_contains, outcome, plimsoll, project};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/plimsoll/leases/plimsoll-controller";
const KUBELET_CONFIG: &str = "file:///host/var/lib/kubelet/config.yaml";
const SLEEP: &str = "/busybox sleep 86400";

#[tokio::test]
#[ignore = "needs root and the static binary; run `cargo xtask test`"]
async fn two_replicas_survive_an_upgrade_and_their_leader_and_go_with_their_manifests() -> Result<()> {
    let lab = Lab::start(ClusterSetup { pod_network: true, ..ClusterSetup::default() }).await?;
    lab.show_unless(tell(&lab).await).await
}

async fn tell(Lab { cluster, node }: &Lab) -> Result<()> {
    let api = &cluster.api;
    let helm =
        async |line: String| stdout_of(helm_in(cluster, &format!("{line} -n=plimsoll --wait --timeout=200s"))?).await;
    let values = "--set=image.repository=localhost/plimsoll,image.tag=lab,image.pullPolicy=Never";
    let released_chart = project("fixtures/v1/chart.tgz");
    let tag = if std::env::var_os(RELEASED_IMAGE).is_some() { "released" } else { "lab" };
    let released =
        format!("--create-namespace --set=image.tag={tag},listenHost=::,agent.kubeletConfigUri={KUBELET_CONFIG}");
    helm(format!("install plimsoll {} {values} {released}", released_chart.display())).await?;
    let physical = overfill(api, false).await?;
    let before = api.node(NODE).await?;

    helm(format!("upgrade plimsoll CHART {values}")).await?;
    eventually("all three pods are Ready", async || ready_pods(cluster, 2).await).await?;
    until_it_guards(api, "first", physical.approximate()).await?;
    assert_contains(&outcome(as_admin(cluster, "doctor")).await?.1, "✓ permissions\n✓ admission\n✓ guard");

    fs::write(node.root.join("var/lib/kubelet/pki/kubelet-client-current.pem"), "a key")?;
    let seen_by_the_agent = process_of(cluster, "agent", "")?.join("root/host/var/lib/kubelet");
    assert!(seen_by_the_agent.join("config.yaml").exists());
    assert_eq!(fs::read_dir(seen_by_the_agent.join("pki"))?.count(), 0);

    let leader = leaders_pod(api).await?;
    api.delete(&format!("{PODS}/{leader}")).await?;
    until_equal("another pod leads", true, async || Ok(leaders_pod(api).await? != leader)).await?;
    eventually("the pod is replaced", async || ready_pods(cluster, 2).await).await?;
    // This one gets no time to hand over.
    let leader = leaders_pod(api).await?;
    let identity = api.get(LEASE).await?["spec"]["holderIdentity"].take();
    let mut kill = std::process::Command::new("kill");
    plimsoll_lab::run(kill.arg("-KILL").args(process_of(cluster, "controller", &leader)?.file_name()))?;
    until_equal("there is a new term", true, async || Ok(api.get(LEASE).await?["spec"]["holderIdentity"] != identity))
        .await?;
    until_it_guards(api, "second", physical.approximate()).await?;
    assert_eq!(api.cpu_history(&before).await?, [(physical + physical).to_string()]);

    let manifests = render(&format!("--namespace=plimsoll {values}")).await?;
    cluster.kubectl(&["delete", "--filename=-"], &manifests).await?;
    let kinds = "pods,mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicybindings";
    until_equal("what is left", "", async || cluster.kubectl(&["get", kinds, "-n=plimsoll", "-o=name"], "").await)
        .await?;
    api.until_allocatable(NODE, "cpu", &physical.to_string()).await?;
    for name in ["idle", "busy"] {
        let status = api.pod(name).await?["status"].take();
        assert!(status["phase"] == "Running" && status["containerStatuses"][0]["restartCount"] == 0, "{status}");
    }
    api.delete_pod("busy").await?;
    pod("afterwards", SLEEP, 0.1).run(api).await
}

/// Only the guard keeps a pod that is larger than the machine off a node with that much room.
async fn until_it_guards(api: &Api, name: &str, physical_cpus: f64) -> Result<()> {
    eventually("the webhook and the guard answer", async || {
        let conditions = api.config("batch").await?["status"]["conditions"].take();
        ensure!(
            ["Enforced", "Guarded"].iter().all(|it| find(&conditions, "type", it)["status"] == "True"),
            "{conditions}"
        );
        Ok(())
    })
    .await?;
    let large = format!("{name}-large");
    pod(&large, SLEEP, physical_cpus + 0.1).with("schedulerName", json!("none")).create(api).await?;
    let binding = json!({ "metadata": { "name": large }, "target": { "name": NODE } });
    let path = format!("/api/v1/namespaces/default/pods/{large}/binding?dryRun=All");
    // Each goes to either replica.
    eventually("ten bindings in a row are refused", async || {
        for _ in 0..10 {
            let refusal = api.create(&path, binding.clone()).await.err().context("one is allowed")?;
            ensure!(format!("{refusal:#}").contains("guard.plimsoll.dev"), "{refusal:#}");
        }
        Ok(())
    })
    .await?;
    api.force_delete_pod(&large).await?;
    pod(name, SLEEP, 0.01).run(api).await
}

async fn leaders_pod(api: &Api) -> Result<String> {
    let identity = api.get(LEASE).await?["spec"]["holderIdentity"].take();
    Ok(identity.as_str().and_then(|it| it.split_once('_')).context("nobody leads")?.0.into())
}

/// The directory in `/proc` of this lab's daemon, in the pod whose name starts so.
fn process_of(cluster: &Cluster, daemon: &str, pod: &str) -> Result<PathBuf> {
    let lab = cluster.sandbox.dir().file_name().unwrap_or_default().to_string_lossy();
    let is_it = |process: &PathBuf| {
        let has = |file: &str, part: &str| fs::read_to_string(process.join(file)).is_ok_and(|text| text.contains(part));
        has("cgroup", &lab)
            && has("cmdline", &format!("plimsoll\0{daemon}\0"))
            && has("environ", &format!("HOSTNAME={pod}"))
    };
    fs::read_dir("/proc")?.flatten().map(|entry| entry.path()).find(is_it).with_context(|| format!("no {daemon} runs"))
}

#[tokio::test]
#[ignore = "needs root; run `cargo xtask test`"]
async fn a_port_with_no_host_takes_ipv4_too() -> Result<()> {
    let cluster = Cluster::start(ClusterSetup { pod_network: true, ..ClusterSetup::default() }).await?;
    let mut command = plimsoll().controller(&cluster, cluster.sandbox.port()?);
    let _controller = cluster.sandbox.spawn("plimsoll", command.arg("--listen=:8080"))?;
    until_equal("/healthz", 200, async || Ok(http_get(8080, "/healthz").await?.0)).await
}
