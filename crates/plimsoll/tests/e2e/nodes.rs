//! Nodes as distributions set them up, and agents of which one sensor fails.

use anyhow::Result;
use plimsoll_lab::{Cluster, ClusterSetup, Machine, Node, Pod, items, put, report_path, until_equal};
use serde_json::{Value, json};

use crate::support::{Daemon, add_bare_node, as_admin, cluster_with_crds, plimsoll};

const NODE: &str = "node-a";
const POOL: &str = "batch";

/// A cluster whose pool has the ratios 3 for CPU and 2 for memory.
async fn tripled(dynamic: Option<bool>, controller_flags: &[&str]) -> Result<(Daemon, Cluster)> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let mut command = plimsoll().controller(&cluster, cluster.sandbox.port()?);
    command.args(controller_flags);
    let controller = Daemon::start(&cluster, command)?;
    let spec = json!({
        "nodeOvercommitSelectorVal": POOL, "resourceOvercommitRatio": { "cpu": "3", "memory": "2" },
        "enableDynamicOvercommit": dynamic,
    });
    cluster.api.put_config(POOL, spec).await?;
    Ok((controller, cluster))
}

fn start_agent(cluster: &Cluster, node: &Node, flags: &[&str]) -> Result<Daemon> {
    let mut command = plimsoll().agent(cluster, node);
    command.args(flags);
    Daemon::start(cluster, command)
}

async fn json_of(cluster: &Cluster, line: &str) -> Result<Value> {
    let output = plimsoll_lab::output_of(as_admin(cluster, &format!("{line} -o json"))).await?;
    Ok(serde_json::from_slice(&output.stdout)?)
}

async fn until_diagnosed(cluster: &Cluster, reason: &str) -> Result<()> {
    until_equal(&format!("the doctor finds {reason}"), true, async || {
        let checks = json_of(cluster, "doctor").await?["checks"].take();
        Ok(items(&checks).flat_map(|check| items(&check["findings"])).any(|finding| finding["reason"] == reason))
    })
    .await
}

/// Waits until the controller has decided on a node, and it advertises these amounts.
async fn until_advertised(cluster: &Cluster, node: &str, cpu: &str, memory: &str) -> Result<()> {
    until_equal(&format!("the amounts of {node}"), json!([true, cpu, memory]), async || {
        let node = cluster.api.node(node).await?;
        let is_decided = node["metadata"]["annotations"]["overcommit.plimsoll.dev/record"].is_string();
        Ok(json!([is_decided, node["status"]["allocatable"]["cpu"], node["status"]["allocatable"]["memory"]]))
    })
    .await
}

#[tokio::test]
async fn settings_that_cannot_be_read_hold_up_only_the_topology_policy() -> Result<()> {
    let (_controller, cluster) = tripled(Some(false), &[]).await?;
    let mut node = Node::new(&cluster, NODE, Machine::default())?;
    node.config_path = "/opt/elsewhere.yaml";
    node.start(&cluster).await?;
    Pod::guaranteed("pinned", json!({ "cpu": "14", "memory": "1Gi" })).on(NODE).run(&cluster.api).await?;
    let agent = start_agent(&cluster, &node, &["--estimator=peak"])?;
    cluster.api.set_pool(NODE, Some(POOL)).await?;
    until_advertised(&cluster, NODE, "62", "125Gi").await?;
    until_equal("there is an estimate", true, async || {
        Ok(cluster.api.get(&report_path(NODE)).await?["metadata"]["annotations"]["overcommit.plimsoll.dev/usage"]
            .is_string())
    })
    .await?;
    until_diagnosed(&cluster, "KubeletSettingsUnreadable").await?;
    cluster.api.until_available(NODE, "cpu", &["0", "16"]).await?;
    assert!(!cluster.api.topology(NODE).await?.to_string().contains("topologyManagerPolicy"));
    agent.until_unready("--kubelet-config-uri").await
}

#[tokio::test]
async fn the_checkpoints_stand_in_for_the_kubelet_and_with_neither_nothing_is_amplified() -> Result<()> {
    let (_controller, cluster) = tripled(Some(false), &[]).await?;
    let node = Node::join(&cluster, NODE).await?;
    Pod::guaranteed("pinned", json!({ "cpu": "14", "memory": "1Gi" })).on(NODE).run(&cluster.api).await?;
    cluster.api.set_pool(NODE, Some(POOL)).await?;

    let blind = start_agent(&cluster, &node, &["--kubelet-root=/nonexistent"])?;
    until_diagnosed(&cluster, "UnknownPinning").await?;
    until_advertised(&cluster, NODE, "30", "125Gi").await?;
    drop(blind);
    let _without_socket = start_agent(&cluster, &node, &["--pod-resources-socket=/nonexistent"])?;
    until_advertised(&cluster, NODE, "62", "125Gi").await?;
    until_diagnosed(&cluster, "AllocationsUnreadable").await
}

#[tokio::test]
async fn what_finished_init_containers_keep_is_pinned() -> Result<()> {
    let (_controller, cluster) = tripled(Some(false), &[]).await?;
    cluster.api.set_ratio(POOL, "2").await?;
    let node = Node::join(&cluster, NODE).await?;
    let _gpus = node.add_devices("example.com/gpu", &[&[0], &[1]]).await?;
    let _agent = start_agent(&cluster, &node, &[])?;
    for name in ["first", "second"] {
        let pod = Pod::guaranteed(name, json!({ "cpu": "2", "memory": "1Gi" }));
        let init = json!({ "cpu": "12", "memory": "4Gi", "example.com/gpu": "1" });
        pod.with_init_container(init).on(NODE).run(&cluster.api).await?;
    }
    cluster.api.set_pool(NODE, Some(POOL)).await?;
    cluster.api.until_available(NODE, "cpu", &["2", "4"]).await?;
    cluster.api.until_available(NODE, "example.com/gpu", &["0", "0"]).await?;
    // The memory manager frees what an init container took.
    cluster.api.until_available(NODE, "memory", &["65498251264", "66571993088"]).await?;
    until_advertised(&cluster, NODE, "36", "125Gi").await?;
    cluster.api.delete_pod("second").await?;
    until_advertised(&cluster, NODE, "48", "125Gi").await
}

#[tokio::test]
async fn memory_that_the_kernel_protects_is_not_overcommitted() -> Result<()> {
    let (_controller, cluster) = tripled(Some(false), &[]).await?;
    let mut node = Node::new(&cluster, NODE, Machine::default())?.without_pinning();
    node.start(&cluster).await?;
    let _agent = start_agent(&cluster, &node, &["--rescan-interval=200ms"])?;
    cluster.api.set_pool(NODE, Some(POOL)).await?;
    let memory_min = node.root().join("sys/fs/cgroup/kubepods/memory.min");
    let mut tiered = node.config.clone();
    tiered["memoryReservationPolicy"] = json!("TieredReservation");
    for (file, protected, unprotected) in
        [(memory_min, json!(1 << 30), json!(0)), (node.config_file(), tiered, node.config.clone())]
    {
        until_advertised(&cluster, NODE, "90", "250Gi").await?;
        put(&file, protected)?;
        until_advertised(&cluster, NODE, "90", "125Gi").await?;
        until_diagnosed(&cluster, "ProtectedMemory").await?;
        put(&file, unprotected)?;
    }
    Ok(())
}

#[tokio::test]
async fn the_doctor_names_a_kernel_without_stall_information() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::join(&cluster, NODE).await?;
    std::fs::remove_dir_all(node.root().join("proc/pressure"))?;
    let _agent = start_agent(&cluster, &node, &["--estimator=peak"])?;
    until_diagnosed(&cluster, "NoPressureStallInformation").await
}

#[tokio::test]
async fn a_node_waits_for_its_estimate_once_another_of_its_pool_has_one() -> Result<()> {
    let (_controller, cluster) = tripled(None, &[]).await?;
    add_bare_node(&cluster, "first", Some(POOL)).await?;
    until_advertised(&cluster, "first", "90", "240Gi").await?;
    let estimate = json!({ "katalyst.kubewharf.io/cpu_overcommit_ratio": "2", "katalyst.kubewharf.io/memory_overcommit_ratio": "1" });
    let patch = json!({ "metadata": { "annotations": estimate } });
    let report = async |node| {
        plimsoll_lab::eventually("the report is there", async || {
            cluster.api.patch(&report_path(node), patch.clone()).await
        })
        .await
    };
    report("first").await?;
    until_advertised(&cluster, "first", "60", "120Gi").await?;

    add_bare_node(&cluster, "late", None).await?;
    let before = cluster.api.node("late").await?;
    cluster.api.set_pool("late", Some(POOL)).await?;
    until_advertised(&cluster, "late", "30", "120Gi").await?;
    cluster.api.delete("/api/v1/nodes/first").await?;
    cluster.let_the_leader_work().await?;
    assert_eq!(json_of(&cluster, "explain late").await?["cpu"]["estimateState"], "Awaited");
    report("late").await?;
    until_advertised(&cluster, "late", "60", "120Gi").await?;
    assert_eq!(cluster.api.cpu_history(&before).await?, ["30", "60"]);
    Ok(())
}

#[tokio::test]
async fn under_the_chart_a_pools_first_node_waits_too() -> Result<()> {
    let flags = crate::chart::controller_flags("--set=agent.nodeSelector.agents=here").await?;
    let expectations: Vec<_> = flags.iter().map(String::as_str).filter(|flag| flag.contains("agent")).collect();
    let (_controller, cluster) = tripled(None, &expectations).await?;
    for (node, label) in [("with", "here"), ("without", "not")] {
        add_bare_node(&cluster, node, None).await?;
        cluster
            .api
            .patch(&format!("/api/v1/nodes/{node}"), json!({ "metadata": { "labels": { "agents": label } } }))
            .await?;
        cluster.api.set_pool(node, Some(POOL)).await?;
    }
    until_advertised(&cluster, "without", "90", "240Gi").await?;
    until_advertised(&cluster, "with", "30", "120Gi").await?;
    // At a fixed ratio only memory waits, until the agent says that the kubelet does not pin it.
    cluster.api.put_config(POOL, json!({ "enableDynamicOvercommit": false })).await?;
    until_advertised(&cluster, "with", "90", "120Gi").await
}
