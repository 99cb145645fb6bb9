//! Against a real Prometheus whose data has every series twice.

use std::fmt::Write;
use std::fs;

use anyhow::Result;
use plimsoll_lab::{Sandbox, items, metric};
use serde_json::{Value, json};

use super::answer;
use crate::prometheus::{as_csv, now, scrapes, start};
use crate::support::assert_contains;

const HOURS: u64 = 4;
const PODS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

fn essentials(assessment: &Value) -> Value {
    let pool = &assessment["pools"][0];
    let wastes = Vec::from_iter(items(&pool["wasteful"]).map(|it| json!([it["requested"], it["used"], it["peak"]])));
    let tried = Vec::from_iter(items(&pool["tried"]).map(|it| json!([it["nodes"], it["overload"]])));
    json!([assessment["verdict"], assessment["configs"], pool["pods"], wastes, tried])
}

#[tokio::test]
async fn a_server_that_refuses_large_queries_gives_the_answer_of_a_clean_file_and_so_does_what_is_saved() -> Result<()>
{
    let sandbox = Sandbox::new()?;
    let directory = sandbox.dir();
    let (_server, port) = start(&sandbox, &scrapes(&PODS, HOURS)?, &["--query.max-samples=500"]).await?;
    fs::write(directory.join("clean.csv"), as_csv(&PODS, HOURS))?;
    let size = "--node-size=cpu=23,memory=64Gi";
    let url = format!("--prometheus=http://127.0.0.1:{port}/graph");
    let asked = answer(directory, &[&url, "--days=1", size, "--save=saved"]).await?;
    assert_eq!(essentials(&asked), essentials(&answer(directory, &["clean.csv", size]).await?));
    assert_eq!(asked["verdict"], "Overcommit would save 1 of 2 nodes.");
    assert_eq!(asked["pools"][0]["wasteful"][0]["peak"], "1200m");
    assert_contains(&asked["notes"].to_string(), "no kube_node_status_allocatable");
    let refusals = r#"prometheus_http_requests_total{code="422",handler="/api/v1/query_range"}"#;
    assert!(metric(port, refusals).await? > 0.0);
    assert_eq!(answer(directory, &["saved", size]).await?, asked);
    Ok(())
}

/// Four pools of three nodes. Each node has a DaemonSet's pod, two of a Deployment, and a Job's that has finished.
#[tokio::test]
async fn pools_daemons_pinned_pods_and_gaps_are_told_from_the_metrics() -> Result<()> {
    let end = now()?;
    let begin = end - HOURS * 3600;
    let mut text = String::new();
    let mut add = |name: &str, labels: String, value: f64| {
        let is_lost = |at: u64| name.starts_with("container_") && labels.contains("unscraped") && at > begin + 1800;
        for (copy, at) in (0..2).flat_map(|copy| (begin..end).step_by(120).map(move |at| (copy, at))) {
            let value = if name.ends_with("_total") { value * (at - begin) as f64 } else { value };
            if !is_lost(at) {
                let _ = writeln!(text, r#"{name}{{{labels},job="{copy}"}} {value} {at}"#);
            }
        }
    };
    let gibibyte = f64::from(1 << 30);
    for (number, pool) in ["busy", "idle", "pinned", "unscraped"].repeat(3).into_iter().enumerate() {
        let node = format!(r#"node="node-{number}""#);
        add("kube_node_labels", format!(r#"{node},label_eks_amazonaws_com_nodegroup="{pool}""#), 1.0);
        for (resource, amount) in [("cpu", 8.0), ("memory", 32.0 * gibibyte), ("pods", 110.0)] {
            add("kube_node_status_allocatable", format!(r#"{node},resource="{resource}""#), amount);
        }
        let replica = (pool, "ReplicaSet", 3.0, Some(if pool == "busy" { 2.9 } else { 0.4 }));
        let pods = [("logs", "DaemonSet", 0.5, Some(0.1)), replica, replica, ("done", "Job", 4.0, None)];
        for (place, (owner, kind, cpus, usage)) in pods.into_iter().enumerate() {
            let pod = format!(r#"namespace="shop",pod="{owner}-{number}-{place}",{node}"#);
            add("kube_pod_info", format!(r#"{pod},created_by_kind="{kind}",created_by_name="{owner}""#), 1.0);
            add("kube_pod_status_phase", format!(r#"{pod},phase="Running""#), usage.map_or(0.0, |_| 1.0));
            for (container, resource, amount) in
                [("main", "cpu", cpus), ("main", "memory", gibibyte), ("proxy", "cpu", 0.1)]
            {
                let labels = format!(r#"{pod},container="{container}",resource="{resource}""#);
                add("kube_pod_container_resource_requests", labels.clone(), amount);
                if owner == "pinned" {
                    add("kube_pod_container_resource_limits", labels, amount);
                }
            }
            if let Some(usage) = usage {
                add("container_cpu_usage_seconds_total", format!(r#"{pod},container="main""#), usage);
                add("container_memory_working_set_bytes", format!(r#"{pod},container="main""#), gibibyte / 2.0);
            }
        }
    }
    let sandbox = Sandbox::new()?;
    let (_server, port) = start(&sandbox, &text, &[]).await?;
    let assessment = answer(sandbox.dir(), &[&format!("--prometheus=http://127.0.0.1:{port}"), "--days=1"]).await?;
    let counts = |pool: &Value| {
        (pool["name"].as_str().unwrap_or_default().to_owned(), json!([pool["nodesNow"], pool["nodesAfter"]]))
    };
    let pools: Value = items(&assessment["pools"]).map(counts).collect();
    assert_eq!(pools, json!({ "busy": [3, 3], "idle": [3, 2], "pinned": [3, 3], "unscraped": [3, 3] }));
    assert_contains(assessment["configs"].as_str().unwrap_or_default(), r#""eks.amazonaws.com/nodegroup": "idle""#);
    for note in ["too short", "6 pods ran for some time with no usage", "6 pods counted as pinned"] {
        assert_contains(&assessment["notes"].to_string(), note);
    }
    Ok(())
}
