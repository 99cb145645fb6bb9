//! Files as people have them, and files past the limits.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use plimsoll_lab::{ClusterSetup, stdout_of};
use serde_json::{Value, json};

use crate::support::{assert_contains, cluster_with_crds, outcome, plimsoll};

/// As kubectl prints them: a commit id that looks like a huge number has no quotes.
const NODE: &str = "apiVersion: v1
kind: Node
metadata:
  annotations:
    commit: 42e7310
  labels:
    katalyst.kubewharf.io/overcommit_node_pool: 1e999
  name: worker
status:
  allocatable: {cpu: '4', memory: 8Gi}
  capacity: {cpu: '4', memory: 8Gi}
";
const CONFIG: &str = "apiVersion: overcommit.katalyst.kubewharf.io/v1alpha1
kind: NodeOvercommitConfig
metadata:
  name: 42e7310
spec:
  nodeOvercommitSelectorVal: 1e999
  resourceOvercommitRatio: {cpu: '2'}
";

/// Runs in `directory`, with at most this much memory for its data.
fn capped(mebibytes: u64, directory: &Path, line: &str) -> Command {
    let mut command = Command::new("sh");
    command.env_clear().current_dir(directory);
    command.args(["-c", &format!("ulimit -d {} && exec \"$0\" {line}", mebibytes << 10)]).arg(plimsoll().0);
    command
}

fn directory_with(files: &[(&str, &[u8])]) -> Result<tempfile::TempDir> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("config.yaml"), CONFIG)?;
    for (name, content) in files {
        fs::write(directory.path().join(name), content)?;
    }
    Ok(directory)
}

/// A small file that unpacks to `start` and then a gibibyte of `filler`.
fn endless(start: &str, filler: &str) -> Result<Vec<u8>> {
    let pack = |text: &str| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes())?;
        encoder.finish()
    };
    Ok([pack(start)?, pack(&filler.repeat((1 << 20) / filler.len()))?.repeat(1024)].concat())
}

#[tokio::test]
async fn plan_reads_a_string_that_looks_like_a_number_as_kubectl_does() -> Result<()> {
    let directory = directory_with(&[("dump.yaml", NODE.as_bytes())])?;
    let plan = stdout_of(capped(256, directory.path(), "plan -o json -f dump.yaml -f config.yaml")).await?;
    let node = &serde_json::from_str::<Value>(&plan)?["nodes"][0];
    assert_eq!([&node["config"], &node["cpu"]["after"]], ["42e7310", "8"]);
    Ok(())
}

#[tokio::test]
async fn plan_keeps_only_the_fields_that_it_reads() -> Result<()> {
    let variables = Vec::from_iter((0..200).map(|index| json!({ "name": index.to_string(), "value": "x" })));
    let pod = |index: usize| {
        let container = json!({ "name": "main", "env": variables, "resources": { "requests": { "cpu": "1m" } } });
        let spec = json!({ "nodeName": "worker", "containers": [container] });
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": index.to_string() }, "spec": spec })
            .to_string()
    };
    let pods = format!(r#"{{"items": [{}], "kind": "List"}}"#, Vec::from_iter((0..4000).map(pod)).join(","));
    let directory = directory_with(&[("nodes.yaml", NODE.as_bytes()), ("pods.json", pods.as_bytes())])?;
    let line = "plan -o json -f nodes.yaml -f pods.json -f config.yaml";
    let plan: Value = serde_json::from_str(&stdout_of(capped(128, directory.path(), line)).await?)?;
    assert_eq!(plan["nodes"][0]["cpu"]["requested"], "4");
    Ok(())
}

#[tokio::test]
async fn a_file_past_a_limit_is_refused_by_that_limit_and_not_by_a_lack_of_memory() -> Result<()> {
    let labels: String = (0..20_000).map(|index| format!("    l{index}: *a\n")).collect();
    let aliases = format!("kind: Node\nx: &a {}\nmetadata:\n  labels:\n{labels}", "x".repeat(1 << 20));
    let header = "time,workload,cpu_request,cpu_usage\n";
    let series = r#"{"data": {"result": [{"metric": {"series": "cpu_usage", "pod": "a"}, "values": ["#;
    let directory = directory_with(&[
        ("aliases.yaml", aliases.as_bytes()),
        ("string.json", format!(r#"{{"kind": "Pod", "metadata": {{"name": "{}"#, "x".repeat(40 << 20)).as_bytes()),
        ("cell.csv.gz", &endless(&format!("{header}0,\""), "x")?),
        ("rows.csv.gz", &endless(header, "0,a,1,1\n")?),
        ("string.json.gz", &endless(&format!("{series}[0, \""), "1")?),
        ("values.json.gz", &endless(series, r#"[0,"1"],"#)?),
    ])?;
    for (line, limit) in [
        ("plan -f aliases.yaml", "aliases expand it past the limit of 64 MiB"),
        ("status --kubeconfig aliases.yaml", "aliases expand it past the limit of 64 MiB"),
        ("status --kubeconfig /dev/zero", "larger than the limit of 16 MiB"),
        ("plan -f string.json", "one object is larger than the limit of 16 MiB"),
        ("replay cell.csv.gz", "one row is larger than the limit of 1 MiB"),
        ("replay rows.csv.gz", "more samples than the limit of 2000000"),
        ("replay string.json.gz", "one series is larger than the limit of 16 MiB"),
        ("replay values.json.gz", "one series is larger than the limit of 16 MiB"),
    ] {
        let (code, said) = outcome(capped(256, directory.path(), line)).await?;
        assert!(
            code == 1 && said.contains(limit),
            "{line} ended with {code}: {}",
            &said[..said.floor_char_boundary(400)]
        );
    }
    Ok(())
}

#[tokio::test]
async fn plan_says_when_what_was_meant_as_a_dump_is_none() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    for (dump, lack) in
        [("", "is empty"), ("kind: List\nitems: []", "is empty"), ("kind: Pod\nmetadata: {}", "has no Node")]
    {
        let directory = directory_with(&[("dump.yaml", dump.as_bytes())])?;
        let mut command = capped(256, directory.path(), "plan -f dump.yaml -f config.yaml");
        command.env("KUBECONFIG", cluster.kubeconfig("admin"));
        assert_contains(
            &outcome(command).await?.1,
            &format!("{lack}, so it is no dump and the plan is for the live cluster"),
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_name_cannot_steer_the_terminal_in_any_format() -> Result<()> {
    let node = NODE.replace("name: worker", r#"name: "a\u202eb\u009bc""#);
    let directory = directory_with(&[("dump.yaml", node.as_bytes())])?;
    for format in ["table", "json", "yaml"] {
        let line = format!("plan -o {format} -f dump.yaml -f config.yaml");
        let said = stdout_of(capped(256, directory.path(), &line)).await?;
        assert!(said.to_lowercase().contains("202e") && !said.contains(['\u{202e}', '\u{9b}']), "{said:?}");
    }
    Ok(())
}

#[tokio::test]
async fn replay_names_what_an_export_is_instead_of_misreading_it() -> Result<()> {
    let reply = |metric: Value, values: [&str; 4]| {
        let values = Vec::from_iter(values.iter().enumerate().map(|(step, value)| json!([step * 300, value])));
        json!({ "data": { "result": [{ "metric": metric, "values": values }] } }).to_string()
    };
    let seconds = ["5000", "5030", "5060", "5090"];
    for (name, content, cause) in [
        (
            "cpu_usage.json",
            reply(json!({ "pod": "a", "__name__": "container_cpu_usage_seconds_total" }), seconds),
            "a counter",
        ),
        ("cpu_usage.json", reply(json!({ "pod": "a" }), seconds), "a counter"),
        ("cpu_usage.csv", "\"Time\",\"a\",\"b\"\n2026-03-01 14:00:00,0.2,0.3\n".into(), "a column for each series"),
    ] {
        let requests = reply(json!({ "pod": "a" }), ["1"; 4]);
        let directory = directory_with(&[(name, content.as_bytes()), ("cpu_request.json", requests.as_bytes())])?;
        let (code, said) = outcome(capped(256, directory.path(), &format!("replay cpu_request.json {name}"))).await?;
        assert!(code == 1 && said.contains(cause), "{said}");
    }
    Ok(())
}
