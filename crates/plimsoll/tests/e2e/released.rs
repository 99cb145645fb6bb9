//! What earlier releases stored in a cluster, and what their commands printed for it.

use std::fs;

use anyhow::{Context, Result};
use plimsoll_lab::{Cluster, ClusterSetup, items, output_of, until_equal};
use serde_json::{Value, json};

use crate::support::{Daemon, as_admin, cluster_with_crds, plimsoll, project};

const FIXTURES: &str = "fixtures/v1";
const RECORD: &str = "overcommit.plimsoll.dev/record";
/// Keeps the stored estimates fresh.
const MAX_AGE: (&str, &str) = ("PLIMSOLL_ESTIMATE_MAX_AGE", "3650d");
/// Each command, by the name of the file with its output.
const COMMANDS: [(&str, &str); 10] = [
    ("status", "status"),
    ("explain", "explain node-a"),
    ("plan", "plan -f examples/batch.yaml"),
    ("doctor", "doctor"),
    ("release", "release --dry-run"),
    ("config-get", "config get --node node-a"),
    ("config-history", "config history agentconfigs/fleet"),
    ("topology", "topology node-a"),
    ("replay", "replay examples/synthetic-usage.csv --seed 0"),
    ("replay-one", "replay examples/synthetic-usage.csv --seed 0 --resource cpu --fleet small"),
];
/// Fields whose values depend on the clock or the cluster, or are sentences for people.
const VARYING: [&str; 8] = [
    "estimateAgeSeconds",
    "created",
    "creationTimestamp",
    "resourceVersion",
    "uid",
    "managedFields",
    "message",
    "remedy",
];

fn fixture(name: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(project(FIXTURES).join(name))?)?)
}

fn collection(object: &Value) -> Result<String> {
    let version = object["apiVersion"].as_str().context("no apiVersion")?;
    let kind = object["kind"].as_str().context("no kind")?.to_lowercase();
    let plural = kind.strip_suffix('y').map_or(format!("{kind}s"), |stem| format!("{stem}ies"));
    let root = if version.contains('/') { "apis" } else { "api" };
    Ok(match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{version}/{plural}"),
    })
}

/// Creates the stored objects in their order, as a restore from a backup would. Returns each with its path.
async fn restore(cluster: &Cluster) -> Result<Vec<(String, Value)>> {
    let mut new_uids = Vec::<(String, String)>::new();
    let mut restored = Vec::new();
    for stored in items(&fixture("cluster.json")?["items"]) {
        let text = new_uids.iter().fold(stored.to_string(), |text, (old, new)| text.replace(old, new));
        let object: Value = serde_json::from_str(&text)?;
        let collection = collection(&object)?;
        let path = format!("{collection}/{}", object["metadata"]["name"].as_str().context("no name")?);
        let mut created = cluster.api.create(&collection, object.clone()).await?;
        if object["status"].is_object() {
            created = cluster.api.patch(&format!("{path}/status"), json!({ "status": object["status"] })).await?;
        }
        let uid = |object: &Value| object["metadata"]["uid"].as_str().map(str::to_owned).context("no UID");
        new_uids.push((uid(&object)?, uid(&created)?));
        restored.push((path, created));
    }
    Ok(restored)
}

async fn output(cluster: &Cluster, line: &str) -> Result<Value> {
    let mut command = as_admin(cluster, &format!("{line} -o json"));
    command.current_dir(project("")).envs([MAX_AGE]);
    let output = output_of(command).await?;
    serde_json::from_slice(&output.stdout).with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// Whether `now` has all that `released` has. A later release may add fields, and items to lists. A replay's
/// figures follow the estimator, so for that `numbers_may_differ`.
fn keeps(now: &Value, released: &Value, numbers_may_differ: bool) -> bool {
    match released {
        Value::Object(fields) => fields.iter().all(|(name, value)| {
            now.get(name).is_some_and(|kept| VARYING.contains(&name.as_str()) || keeps(kept, value, numbers_may_differ))
        }),
        Value::Array(list) => {
            now.is_array() && list.iter().all(|item| items(now).any(|kept| keeps(kept, item, numbers_may_differ)))
        }
        Value::Number(_) if numbers_may_differ => now.is_number(),
        Value::Bool(_) if numbers_may_differ => now.is_boolean(),
        scalar => now == scalar,
    }
}

#[tokio::test]
async fn each_command_says_of_the_stored_objects_what_it_said_before() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    restore(&cluster).await?;
    for (name, line) in COMMANDS {
        let now = output(&cluster, line).await?;
        let released = fixture(&format!("commands/{name}.json"))?;
        assert!(keeps(&now, &released, name.starts_with("replay")), "{line} now gives {now:#}");
    }
    Ok(())
}

/// A Node as it should come through the upgrade: with its capacity physical, and with no taint.
fn upgraded(mut node: Value) -> Result<Value> {
    node["spec"] = json!({});
    let annotations = &mut node["metadata"]["annotations"];
    for resource in ["cpu", "memory"] {
        let [physical, amplified] =
            ["original", "overcommit"].map(|kind| format!("katalyst.kubewharf.io/{kind}_capacity_{resource}"));
        let field = |key: &str| format!(",capacity={},", annotations[key].as_str().unwrap_or_default());
        let key = format!("overcommit.plimsoll.dev/{resource}");
        let amounts = annotations[&key].as_str().context("no amounts")?.replace(&field(&amplified), &field(&physical));
        annotations[&key] = json!(amounts);
        annotations[&amplified] = annotations[&physical].clone();
    }
    open_record(&mut node)?;
    node["metadata"]["annotations"][RECORD].as_object_mut().context("no record")?.remove("taintedAt");
    Ok(node)
}

/// Makes a Node's record a part of its JSON.
fn open_record(node: &mut Value) -> Result<()> {
    let record = &mut node["metadata"]["annotations"][RECORD];
    *record = serde_json::from_str(record.as_str().context("no record")?)?;
    Ok(())
}

#[tokio::test]
async fn the_controller_carries_on_from_the_stored_objects() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let restored = restore(&cluster).await?;
    let mut command = plimsoll().controller(&cluster, cluster.sandbox.port()?);
    command.envs([MAX_AGE]);
    let controller = Daemon::start(&cluster, command)?;
    controller.until_ready().await?;
    let taints = async || Ok(cluster.api.node("node-a").await?["spec"]["taints"].take());
    until_equal("the taints", Value::Null, taints).await?;
    cluster.assert_at_rest().await?;
    for (path, mut before) in restored {
        let mut now = cluster.api.get(&path).await?;
        if before["kind"] == "Node" {
            before = upgraded(before)?;
            open_record(&mut now)?;
        }
        let mut lasting = json!({ "metadata": { "annotations": before["metadata"]["annotations"] } });
        lasting["metadata"].as_object_mut().context("no metadata")?.retain(|_, value| !value.is_null());
        for part in ["spec", "data", "content"].into_iter().filter(|part| before.get(part).is_some()) {
            lasting[part] = before[part].clone();
        }
        assert!(keeps(&now, &lasting, false), "{path} was {lasting:#}, and is {now:#}");
        assert_eq!(now["status"]["allocatable"], before["status"]["allocatable"], "{path}");
    }
    Ok(())
}
