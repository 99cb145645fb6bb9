//! Seeded runs of pods that come and go, judged by the kubelet's own checkpoints.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use plimsoll_core::{CpuSet, Quantity};
use plimsoll_lab::{Api, ClusterSetup, Machine, Node, Pod, Release, eventually, find, items};
use serde_json::{Value, json};

use super::{GPU, NODE, start_agent, until_hashed};
use crate::support::cluster_with_crds;

const STEPS: usize = 30;
const KINDS: usize = 9;
const EIGHT_ZONES: Machine =
    Machine { sockets: 2, zones_per_socket: 4, cores_per_zone: 4, kib_per_zone: 64 << 20, huge_pages_per_zone: 512 };

#[tokio::test]
async fn two_zones() -> Result<()> {
    run(Release::Current, Machine::default(), 1).await
}

#[tokio::test]
async fn eight_zones() -> Result<()> {
    run(Release::Current, EIGHT_ZONES, 2).await
}

#[tokio::test]
async fn two_zones_on_an_older_kubelet() -> Result<()> {
    run(Release::Older, Machine::default(), 3).await
}

#[tokio::test]
async fn eight_zones_on_an_older_kubelet() -> Result<()> {
    run(Release::Older, EIGHT_ZONES, 4).await
}

/// The first pods are one of each kind, so that every run has them all.
fn draw_pod(name: &str, kind: usize, random: &mut fastrand::Rng) -> Pod {
    let limits = |cpu: &str| json!({ "cpu": cpu, "memory": "1Gi" });
    let whole = random.u32(1..=3).to_string();
    let pod = match kind {
        0 => Pod::guaranteed(name, json!({ "cpu": whole, "memory": "70Gi" })),
        1 => Pod::guaranteed(name, limits("500m")),
        2 => Pod::guaranteed(name, limits(&whole)).with_container(limits("500m")),
        3 => Pod::guaranteed(name, limits(&whole)).with_sidecar(limits("1")),
        4 => Pod::guaranteed(name, json!({ "cpu": whole, "memory": "1Gi", "hugepages-2Mi": "128Mi" })),
        5 => Pod::guaranteed(name, json!({ "cpu": whole, "memory": "1Gi", GPU: "1" })),
        6 => Pod::burstable(name, limits(&whole)),
        7 => Pod::guaranteed(name, limits("1")).with_init_container(json!({ "cpu": "3", "memory": "2Gi" })),
        _ => Pod::guaranteed(name, limits(&whole)),
    };
    pod.on(NODE)
}

async fn run(release: Release, machine: Machine, seed: u64) -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup { release, ..ClusterSetup::default() }).await?;
    let mut node = Node::new(&cluster, NODE, machine)?;
    let api = &cluster.api;
    // Under single-numa-node no pod's memory could span zones.
    node.config["topologyManagerPolicy"] = json!("best-effort");
    node.start(&cluster).await?;
    let zones: Vec<_> = (0..machine.zones()).map(|zone| [i64::from(zone)]).collect();
    let _plugin = node.add_devices(GPU, &zones.iter().map(|zone| &zone[..]).collect::<Vec<_>>()).await?;
    let _agent = start_agent(&cluster, &node, &[])?;

    let mut random = fastrand::Rng::with_seed(seed);
    let mut kinds_that_ran = BTreeSet::new();
    let mut running = Vec::<String>::new();
    let mut finished = Vec::<String>::new();
    for step in 0..STEPS {
        let action = if step < KINDS { 0 } else { random.u8(..7) };
        let mut take = |names: &mut Vec<String>| names.swap_remove(random.usize(..names.len()));
        match action {
            3 | 4 if !running.is_empty() => {
                let name = take(&mut running);
                node.finish(&name).await?;
                finished.push(name);
            }
            5 if !running.is_empty() => api.delete_pod(&take(&mut running)).await?,
            6 if !finished.is_empty() => api.delete_pod(&take(&mut finished)).await?,
            _ => {
                let name = format!("pod-{step}");
                let kind = if step < KINDS { step } else { random.usize(..KINDS) };
                draw_pod(&name, kind, &mut random).create(api).await?;
                let phase = eventually("the kubelet has judged the pod", async || {
                    Some(api.pod(&name).await?["status"]["phase"].take())
                        .filter(|phase| phase != "Pending")
                        .context("Pending")
                });
                if phase.await? == "Running" {
                    kinds_that_ran.insert(kind);
                    running.push(name);
                } else {
                    finished.push(name);
                }
            }
        }
        eventually(&format!("step {step} shows"), async || compare(api, &node).await).await?;
        until_hashed(api, &running.iter().chain(&finished).map(String::as_str).collect::<Vec<_>>()).await?;
    }
    assert_eq!(kinds_that_ran.len(), KINDS, "{kinds_that_ran:?}");
    Ok(())
}

/// What running pods hold by the checkpoints, by resource and then by the zones that an allocation spans.
type Held = BTreeMap<String, BTreeMap<Vec<u32>, u64>>;

async fn held(api: &Api, node: &Node) -> Result<Held> {
    let checkpoint =
        |name| -> Result<Value> { Ok(serde_json::from_slice(&std::fs::read(node.state_dir().join(name))?)?) };
    let cpus = checkpoint("cpu_manager_state")?;
    let memory = checkpoint("memory_manager_state")?;
    let devices = checkpoint("device-plugins/kubelet_internal_checkpoint")?;
    let mut held = Held::new();
    let mut add = |resource: &str, zones, amount| {
        *held.entry(resource.to_owned()).or_default().entry(zones).or_default() += amount
    };
    // The kubelet clears a finished pod's entries only when it next needs the room.
    for pod in api.pods().await?.iter().filter(|pod| pod["status"]["phase"] == "Running") {
        let uid = pod["metadata"]["uid"].as_str().context("no UID")?;
        let containers = |entries: &Value| entries[uid].as_object().cloned().unwrap_or_default().into_values();
        // An app container reuses the CPUs of an init container.
        let mut pinned = CpuSet::default();
        for list in containers(&cpus["entries"]) {
            pinned.extend(list.as_str().context("no CPU list")?.parse::<CpuSet>()?.iter());
        }
        for cpu in pinned.iter() {
            add("cpu", vec![node.machine.zone_of(cpu)], 1);
        }
        for block in containers(&memory["entries"]).flat_map(|blocks| blocks.as_array().cloned().unwrap_or_default()) {
            let zones = serde_json::from_value(block["numaAffinity"].clone())?;
            add(block["type"].as_str().context("no type")?, zones, block["size"].as_u64().context("no size")?);
        }
        for entry in items(&devices["Data"]["PodDeviceEntries"]).filter(|entry| entry["PodUID"] == uid) {
            for (zone, ids) in entry["DeviceIDs"].as_object().into_iter().flatten() {
                add(GPU, vec![zone.parse()?], items(ids).count() as u64);
            }
        }
    }
    Ok(held)
}

/// Zones that share an allocation are compared in sum: its split between them depends on the order of past pods.
async fn compare(api: &Api, node: &Node) -> Result<()> {
    let held = held(api, node).await?;
    let topology = api.topology(NODE).await?;
    for resource in ["cpu", "memory", "hugepages-2Mi", GPU] {
        let allocations = held.get(resource).cloned().unwrap_or_default();
        for zone in 0..node.machine.zones() {
            let group = allocations
                .keys()
                .filter(|zones| zones.contains(&zone))
                .max_by_key(|zones| zones.len())
                .cloned()
                .unwrap_or(vec![zone]);
            let want: u64 = allocations
                .iter()
                .filter(|(zones, _)| zones.iter().all(|zone| group.contains(zone)))
                .map(|(_, amount)| amount)
                .sum();
            let mut taken = Quantity::ZERO;
            for &member in &group {
                let entry = find(&topology["zones"][member as usize]["resources"], "name", resource);
                let amount =
                    |field: &str| -> Result<Quantity> { Ok(entry[field].as_str().context("not listed")?.parse()?) };
                taken = taken + amount("allocatable")? - amount("available")?;
            }
            ensure!(
                taken == Quantity::from_units(want),
                "{resource} in {group:?}: {taken} shows as taken, but the kubelet holds {want}"
            );
        }
    }
    Ok(())
}
