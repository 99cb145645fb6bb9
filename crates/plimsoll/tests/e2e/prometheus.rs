//! The manual's export, against a real Prometheus whose data has every container more than once.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use plimsoll_lab::{Process, Sandbox, http_get, items, require, stdout_of, until_equal};
use serde_json::Value;

use crate::support::{plimsoll, project};

const HOURS: u64 = 30;
const SCRAPE_SECONDS: usize = 60;
const PODS: [&str; 2] = ["web-a", "web-b"];
const GIBIBYTE: f64 = 1_073_741_824.0;
/// What the two containers use, in cores and in gibibytes alike. That is 60% of their requests.
const APP: f64 = 0.9;
const SIDECAR: f64 = 0.3;

/// As two replicas of kube-state-metrics and two scrape jobs of cAdvisor give them. Each app restarts half-way.
pub(crate) fn scrapes(pods: &[&str], hours: u64) -> Result<String> {
    let end = now()?;
    let start = end - hours * 3600;
    let restart = start + hours * 1800;
    let mut text = String::new();
    let mut series = |name: String, from: u64, to: u64, value: &dyn Fn(f64) -> f64| {
        (from..to)
            .step_by(SCRAPE_SECONDS)
            .try_for_each(|at| writeln!(text, "{name} {} {at}", value((at - from) as f64)))
    };
    for (pod, copy) in pods.iter().flat_map(|pod| [(pod, "one"), (pod, "other")]) {
        let labels = |container| format!(r#"namespace="shop",pod="{pod}",container="{container}",job="{copy}""#);
        for (metric, container, request) in
            [("container", "app", 1.5), ("init_container", "sidecar", 0.5), ("init_container", "setup", 8.0)]
        {
            for (resource, unit) in [("cpu", 1.0), ("memory", GIBIBYTE)] {
                let name =
                    format!(r#"kube_pod_{metric}_resource_requests{{{},resource="{resource}"}}"#, labels(container));
                series(name, start, end, &|_| request * unit)?;
            }
        }
        for (container, policy) in [("sidecar", "Always"), ("setup", "")] {
            let name = format!(r#"kube_pod_init_container_info{{{},restart_policy="{policy}"}}"#, labels(container));
            series(name, start, end, &|_| 1.0)?;
        }
        // cAdvisor also has the pod's own cgroup and its sandbox, and shows a dead container for a while longer.
        for (container, id, from, to, usage) in [
            ("app", "dead", start, restart + 240, APP),
            ("app", "live", restart, end, APP),
            ("sidecar", "live", start, end, SIDECAR),
            ("POD", "sandbox", start, end, 0.5),
            ("", "pod", start, end, APP + SIDECAR),
        ] {
            let labels = format!(r#"{},id="{id}""#, labels(container));
            series(format!("container_cpu_usage_seconds_total{{{labels}}}"), from, to, &|seconds| seconds * usage)?;
            series(format!("container_memory_working_set_bytes{{{labels}}}"), from, to, &|_| usage * GIBIBYTE)?;
        }
    }
    Ok(text)
}

/// The same pods, each once.
pub(crate) fn as_csv(pods: &[&str], hours: u64) -> String {
    let row = |step: u64| pods.iter().map(move |pod| format!("{},shop,{pod},2,1200m,2Gi,1.2Gi\n", step * 300));
    "time,namespace,pod,cpu_request,cpu_usage,memory_request,memory_usage\n".to_owned()
        + &String::from_iter((0..hours * 12).flat_map(row))
}

pub(crate) fn now() -> Result<u64> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs())
}

/// Starts a Prometheus that has scraped this, and returns its port.
pub(crate) async fn start(sandbox: &Sandbox, scrapes: &str, flags: &[&str]) -> Result<(Process, u16)> {
    let directory = sandbox.dir();
    fs::write(directory.join("scrapes"), format!("{scrapes}# EOF\n"))?;
    fs::write(directory.join("config"), "")?;
    let mut backfill = Command::new(require("promtool")?);
    backfill
        .args(["tsdb", "create-blocks-from", "--max-block-duration=54h", "openmetrics", "scrapes", "data"])
        .current_dir(directory);
    stdout_of(backfill).await?;
    let port = sandbox.port()?;
    let mut server = Command::new(require("prometheus")?);
    server.arg("--config.file").arg(directory.join("config")).arg("--storage.tsdb.path").arg(directory.join("data"));
    let server =
        sandbox.spawn("prometheus", server.args(flags).arg(format!("--web.listen-address=127.0.0.1:{port}")))?;
    until_equal("Prometheus is ready", 200, async || Ok(http_get(port, "/-/ready").await?.0)).await?;
    Ok((server, port))
}

/// The shell block of the manual that exports, less its last line, which replays.
fn export_script() -> Result<String> {
    let manual = fs::read_to_string(project("docs/estimator.md"))?;
    let block =
        manual.split("```").find(|block| block.contains("export_series")).context("the manual has no export")?;
    Ok(block.lines().skip(1).filter(|line| !line.starts_with("plimsoll")).collect::<Vec<_>>().join("\n"))
}

async fn ceilings(directory: &Path, files: &[&str]) -> Result<Vec<Value>> {
    let mut command = plimsoll().command(&[&["replay", "--seed=0", "--estimator=peak", "-o=json"], files].concat());
    command.current_dir(directory);
    let comparison: Value = serde_json::from_str(&stdout_of(command).await?)?;
    Ok(items(&comparison["cases"]).map(|case| case["recommendedCeiling"].clone()).collect())
}

#[tokio::test]
async fn the_manuals_queries_count_each_container_once() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let directory = sandbox.dir();
    let (_server, port) = start(&sandbox, &scrapes(&PODS, HOURS)?, &[]).await?;

    let mut export = Command::new("sh");
    export
        .args(["-ec", &export_script()?])
        .current_dir(directory)
        .env("PROMETHEUS", format!("http://127.0.0.1:{port}"));
    export.env("no_proxy", "127.0.0.1");
    stdout_of(export).await?;
    let exports = [
        ("cpu_request.json", 2.0),
        ("cpu_usage.json", 1.2),
        ("memory_request.json", 2.0 * GIBIBYTE),
        ("memory_usage.json", 1.2 * GIBIBYTE),
    ];
    for (file, want) in exports {
        let reply: Value = serde_json::from_slice(&fs::read(directory.join(file))?)?;
        assert_eq!(items(&reply["data"]["result"]).count(), PODS.len(), "{file}");
        for series in items(&reply["data"]["result"]) {
            let shares =
                items(&series["values"]).map(|point| Ok(point[1].as_str().context("no text")?.parse::<f64>()? / want));
            let shares = shares.collect::<Result<Vec<_>>>()?;
            // A rate is lower where its window reaches past the data.
            let is_right =
                shares.iter().all(|&share| share < 1.001) && shares.iter().filter(|&&share| share < 0.999).count() <= 3;
            assert!(is_right && shares.len() as u64 >= HOURS * 12 - 1, "{file}: {shares:?}");
        }
    }

    fs::write(directory.join("clean.csv"), as_csv(&PODS, HOURS))?;
    assert_eq!(ceilings(directory, &exports.map(|(file, _)| file)).await?, ceilings(directory, &["clean.csv"]).await?);
    Ok(())
}
