//! `plimsoll assess` on a large cluster, from a stand-in for Prometheus that makes up each reply as it is asked.

use std::collections::HashMap;
use std::f64::consts::TAU;
use std::fmt::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::Query;
use plimsoll_lab::{Plimsoll, Sandbox};
use serde_json::Value;

const PODS: u64 = 20_000;
const NODES: u64 = 800;
const REPLICAS: u64 = 10;
/// Each workload rolls out this often, so there are three times as many names as pods.
const LIFE_SECONDS: u64 = 7 * 86_400;
const GIBIBYTE: f64 = 1_073_741_824.0;

pub(super) async fn run(plimsoll: Plimsoll<'_>) -> Result<()> {
    let sandbox = Sandbox::new()?;
    let port = sandbox.port()?;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    let routes = Router::new().fallback(async |Query(asked): Query<HashMap<String, String>>| reply(&asked));
    let server = tokio::spawn(async { axum::serve(listener, routes).await });

    let mut command = plimsoll.command(&["assess", "-o=json", &format!("--prometheus=http://127.0.0.1:{port}")]);
    let start = Instant::now();
    let mut assess = sandbox.spawn("assess", command.env("no_proxy", "127.0.0.1"))?;
    let mut peak = 0.0;
    let mut cpu = Duration::ZERO;
    // What it would take with a server that answers at once.
    let mut working = Duration::ZERO;
    let mut looked_at = start;
    while assess.is_running() {
        peak = assess.mebibytes("VmHWM").unwrap_or(peak);
        let used = assess.cpu_time().unwrap_or(cpu) - cpu;
        cpu += used;
        working += used.min(std::mem::replace(&mut looked_at, Instant::now()).elapsed());
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    server.abort();
    ensure!(assess.exit().await?.success(), "{}", assess.log_tail());
    let answer: Value = serde_json::from_str(&assess.log())?;
    ensure!(answer["pools"][0]["pods"].as_u64() >= Some(PODS) && answer["days"] == 14.0, "{answer}");
    println!(
        "assess on {PODS} pods over 14 days: {:.0} s, or {:.0} s with the server's time; {:.0} s of CPU, peak memory {peak:.0} MiB\n{}",
        working.as_secs_f64(),
        start.elapsed().as_secs_f64(),
        cpu.as_secs_f64(),
        answer["verdict"]
    );
    Ok(())
}

fn reply(asked: &HashMap<String, String>) -> String {
    let [start, end, step] = ["start", "end", "step"].map(|name| asked[name].parse::<u64>().unwrap_or(1));
    let mut text = String::from(r#"{"status":"success","data":{"resultType":"matrix","result":["#);
    let mut series = |labels: &str, from: u64, to: u64, value: &dyn Fn(u64) -> f64| {
        let _ = write!(text, r#"{{"metric":{{{labels}}},"values":["#);
        for time in (start..=end).step_by(step as usize).filter(|time| (from..to).contains(time)) {
            let _ = write!(text, r#"[{time},"{:.3}"],"#, value(time));
        }
        text.truncate(text.trim_end_matches(',').len());
        text += "]},";
    };
    let is_for = |metric: &str| asked["query"].contains(metric);
    for node in (0..NODES).filter(|_| is_for("kube_node_status_allocatable")) {
        for (resource, amount) in [("cpu", 32.0), ("memory", 128.0 * GIBIBYTE), ("pods", 110.0)] {
            series(&format!(r#""node":"node-{node}","resource":"{resource}""#), 0, u64::MAX, &|_| amount);
        }
    }
    for pod in 0..PODS {
        let workload = pod / REPLICAS;
        let offset = workload * 7919 % (LIFE_SECONDS / 3600) * 3600;
        let cpus = [0.25, 0.5, 1.0, 3.0][workload as usize % 4];
        let share = |time: u64| {
            let daylight = 0.5 + 0.5 * ((time + workload % 5 * 3600) as f64 / 86_400.0 * TAU).sin();
            (0.05 + 0.1 * (workload % 7) as f64) * daylight + 0.1 * fastrand::Rng::with_seed(pod << 32 | time).f64()
        };
        for life in (start - step + offset) / LIFE_SECONDS..=(end + offset) / LIFE_SECONDS {
            let [from, to] = [life, life + 1].map(|life| life * LIFE_SECONDS - offset);
            let labels =
                format!(r#""namespace":"shop","pod":"app{workload}-{life}-{pod}","node":"node-{}""#, pod % NODES);
            if is_for("container_cpu_usage") {
                series(&labels, from, to, &|time| cpus * share(time));
            } else if is_for("container_memory_working_set") {
                series(&labels, from, to, &|time| 3.0 * cpus * GIBIBYTE * (0.4 + 0.3 * share(time)));
            } else if is_for("kube_pod_owner") {
                series(
                    &format!(r#"{labels},"owner_kind":"ReplicaSet","owner_name":"app{workload}""#),
                    from,
                    to,
                    &|_| 1.0,
                );
            } else if is_for("resource_requests") {
                for (resource, amount) in [("cpu", cpus), ("memory", 3.0 * cpus * GIBIBYTE)] {
                    series(&format!(r#"{labels},"resource":"{resource}""#), from, to + step, &|_| amount);
                }
            }
        }
    }
    text.truncate(text.trim_end_matches(',').len());
    text + "]}}"
}
