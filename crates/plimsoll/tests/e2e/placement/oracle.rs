//! Generated pods go to real kubelets, and each verdict is compared with the model's on what the agent has published.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::repeat_with;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use plimsoll_core::overcommit::ContainerRole;
use plimsoll_core::placement::{KubeletFacts, KubeletState, PodShape, Prediction, TopologyPolicy, ZoneState, predict};
use plimsoll_lab::{Api, Cluster, ClusterSetup, Machine, Node, Pod, Release, eventually};
use serde_json::{Value, json};

use super::{NODES, facts};
use crate::support::{cluster_with_crds, plimsoll};

const GPU: &str = "example.com/gpu";
const MOST_GPUS_PER_POD: u64 = 6;
const GIB_PER_ZONE: u32 = 16;
/// The first two tests send this many to each of eight kubelets.
const PODS: usize = 64;

/// The policy, the scope, the machine as sockets, zones in each and cores in each of those, and what else is set.
type Kubelet = (&'static str, &'static str, [u32; 3], &'static str);

#[tokio::test]
async fn the_strict_policies() -> Result<()> {
    let kubelets = [
        ("single-numa-node", "container", [2, 1, 8], ""),
        ("single-numa-node", "pod", [2, 2, 4], "full-pcpus-only"),
        ("restricted", "container", [2, 2, 4], "prefer-closest-numa-nodes"),
        ("restricted", "pod", [3, 1, 5], "no memory manager"),
    ];
    run(Release::Current, kubelets, PODS, 10).await
}

#[tokio::test]
async fn the_lenient_policies() -> Result<()> {
    let kubelets = [
        ("best-effort", "container", [2, 4, 2], ""),
        ("best-effort", "pod", [1, 2, 6], ""),
        ("none", "container", [2, 2, 3], "full-pcpus-only"),
        ("none", "pod", [2, 1, 8], ""),
    ];
    run(Release::Current, kubelets, PODS, 20).await
}

#[tokio::test]
async fn an_older_kubelet() -> Result<()> {
    let kubelets = [
        ("single-numa-node", "container", [2, 2, 4], ""),
        ("restricted", "pod", [2, 1, 8], ""),
        ("best-effort", "container", [2, 2, 4], "full-pcpus-only"),
        ("none", "container", [1, 1, 12], ""),
    ];
    run(Release::Older, kubelets, PODS / 2, 30).await
}

async fn run(release: Release, kubelets: [Kubelet; 4], pods: usize, seed: u64) -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup { release, ..ClusterSetup::default() }).await?;
    let trials = (seed..).zip(NODES).zip(kubelets).map(async |((seed, name), kubelet)| {
        try_kubelet(&cluster, name, kubelet, pods, seed).await.with_context(|| format!("{kubelet:?}, seed {seed}"))
    });
    let verdicts = try_join_all(trials).await?.concat();
    let count = |wanted: &str| verdicts.iter().filter(|verdict| **verdict == wanted).count();
    println!("{:?}", BTreeMap::from_iter(verdicts.iter().map(|&verdict| (verdict, count(verdict)))));
    let rejected = verdicts.len() - count("admitted") - count("unknown");
    assert!(count("admitted") > verdicts.len() / 4 && rejected > verdicts.len() / 8, "one side is hardly tested");
    assert!(count("unknown") <= verdicts.len() / 20, "the model knows too little");
    Ok(())
}

/// Returns the model's verdict on each pod.
async fn try_kubelet(
    cluster: &Cluster,
    name: &str,
    kubelet: Kubelet,
    pods: usize,
    seed: u64,
) -> Result<Vec<&'static str>> {
    let api = &cluster.api;
    let mut node = configured(cluster, name, kubelet)?;
    node.start(cluster).await?;
    let near = Vec::from_iter((0..node.machine.zones()).flat_map(|zone| [[i64::from(zone)]; 2]).skip(1));
    let _plugin = node.add_devices(GPU, &Vec::from_iter(near.iter().map(|zones| &zones[..]))).await?;
    let _agent = plimsoll().start_agent(cluster, &node)?;

    let mut random = fastrand::Rng::with_seed(seed);
    let mut running = Vec::<Running>::new();
    let mut expected = None;
    let mut verdicts = Vec::new();
    let mut rejections = 0;
    for step in 0..pods {
        if rejections >= 3 {
            random.shuffle(&mut running);
            let leaving = running.split_off(running.len() / 3);
            try_join_all(leaving.iter().map(|pod| api.delete_pod(&pod.name))).await?;
            expected = None;
            rejections = 0;
        }
        let KubeletFacts { rules, state, .. } = settled_facts(api, name, &running, expected.as_ref()).await?;
        let pod = format!("{name}-{step}");
        // Devices that are not aligned are the scheduler's to count, so no pod here asks for one too many.
        let taken: u64 = running.iter().filter_map(|pod| pod.shape.as_ref()).map(|shape| shape.devices(GPU)).sum();
        let is_possible = |pod: &Pod| {
            !state.devices.is_empty()
                || taken + MOST_GPUS_PER_POD <= near.len() as u64
                || !pod.manifest.to_string().contains(GPU)
        };
        let drawn = repeat_with(|| draw_pod(&pod, node.machine.cores_per_zone * 2, &mut random)).find(is_possible);
        drawn.context("no pod")?.on(name).create(api).await?;
        let judged = until_judged(api, &pod).await?;
        let shape = plimsoll_api::pod::shape(&serde_json::from_value(judged.clone())?);
        let prediction = predict(&rules, &state, &shape.clone().unwrap_or_default());
        // The node's totals are checked after the managers have had their say, and are the scheduler's business.
        let reason = judged["status"]["reason"].as_str().filter(|reason| !reason.starts_with("OutOf"));
        let verdict = match &prediction {
            Prediction::Admitted(_) => "admitted",
            Prediction::Rejected(rejection) => rejection.kubelets_reason(),
            Prediction::Unknown => "unknown",
        };
        // Which device an earlier container gets can decide where a hopeless pod fails.
        let has_a_choice = shape.as_ref().is_some_and(|shape| shape.containers.len() > 1 && shape.devices(GPU) > 0);
        let both_reject = reason.is_some() && matches!(prediction, Prediction::Rejected(_));
        ensure!(
            ["unknown", reason.unwrap_or("admitted")].contains(&verdict) || (both_reject && has_a_choice),
            "{pod}: {verdict}, but the kubelet says {}\n{shape:?}\n{}",
            judged["status"]["message"],
            json!(state)
        );
        verdicts.push(verdict);
        if judged["status"]["phase"] == "Running" {
            expected = if let Prediction::Admitted(after) = prediction { after } else { None };
            running.push(Running {
                name: pod,
                uid: judged["metadata"]["uid"].as_str().context("no UID")?.into(),
                shape,
            });
        } else {
            expected = None;
            rejections += 1;
        }
    }
    Ok(verdicts)
}

struct Running {
    name: String,
    uid: String,
    shape: Option<PodShape>,
}

fn configured(cluster: &Cluster, name: &str, (policy, scope, shape, option): Kubelet) -> Result<Node> {
    let [sockets, zones_per_socket, cores_per_zone] = shape;
    let kib_per_zone = u64::from(GIB_PER_ZONE) << 20;
    let mut node = Node::new(
        cluster,
        name,
        Machine { sockets, zones_per_socket, cores_per_zone, kib_per_zone, ..Machine::default() },
    )?;
    node.config["topologyManagerPolicy"] = json!(policy);
    node.config["topologyManagerScope"] = json!(scope);
    match option {
        "" => {}
        "no memory manager" => node.config["memoryManagerPolicy"] = json!("None"),
        "full-pcpus-only" => node.config["cpuManagerPolicyOptions"] = json!({ option: "true" }),
        _ => node.config["topologyManagerPolicyOptions"] = json!({ option: "true" }),
    }
    Ok(node)
}

fn draw_pod(name: &str, cpus_per_zone: u32, random: &mut fastrand::Rng) -> Pod {
    let mut pod = Pod::guaranteed(name, draw_limits(cpus_per_zone, random));
    if random.u8(..4) == 0 {
        pod = pod.with_container(draw_limits(cpus_per_zone, random));
    }
    match random.u8(..16) {
        0..3 => pod.with_init_container(draw_limits(cpus_per_zone, random)),
        3..5 => pod.with_sidecar(draw_limits(cpus_per_zone / 2, random)),
        5 => Pod::guaranteed(name, json!({ GPU: "1" })),
        6 => {
            let limits = json!({ "cpu": "3", "memory": "1Gi" });
            Pod::guaranteed(name, limits.clone()).with("resources", json!({ "requests": limits, "limits": limits }))
        }
        _ => pod,
    }
}

/// Most fit in a zone, and some need two.
fn draw_limits(cpus_per_zone: u32, random: &mut fastrand::Rng) -> Value {
    let is_wide = random.u8(..8) == 0;
    let cpus = match random.u8(..10) {
        0 => "500m".to_owned(),
        _ if is_wide => (cpus_per_zone + 2).to_string(),
        1..4 => random.u32(1..=cpus_per_zone / 2).to_string(),
        _ => (2 * random.u32(1..=cpus_per_zone.div_ceil(4))).to_string(),
    };
    let gibibytes = if is_wide && random.bool() { GIB_PER_ZONE + 2 } else { random.u32(1..=GIB_PER_ZONE / 3) };
    let mut limits = json!({ "cpu": cpus, "memory": format!("{gibibytes}Gi") });
    match random.u8(..24) {
        0..4 => limits["hugepages-2Mi"] = json!(format!("{}Mi", 256 * random.u32(1..=5))),
        4..8 => limits[GPU] = json!(random.u32(1..=2)),
        8 => limits["memory"] = json!("1.1Gi"),
        _ => {}
    }
    limits
}

async fn until_judged(api: &Api, pod: &str) -> Result<Value> {
    let judged =
        async || Some(api.pod(pod).await?).filter(|pod| pod["status"]["phase"] != "Pending").context("Pending");
    eventually("the kubelet has judged the pod", judged).await
}

/// Waits until the facts count the running pods and no init container's memory, and are what the model said they would be.
async fn settled_facts(
    api: &Api,
    node: &str,
    running: &[Running],
    expected: Option<&KubeletState>,
) -> Result<KubeletFacts> {
    let uids = BTreeSet::from_iter(running.iter().filter(|pod| pod.shape.is_some()).map(|pod| pod.uid.clone()));
    let containers = running.iter().filter_map(|pod| pod.shape.as_ref()).flat_map(|shape| &shape.containers);
    let bytes: u64 = containers.filter(|it| it.role != ContainerRole::Init).flat_map(|it| it.memory.values()).sum();
    eventually("the facts have settled", async || {
        let facts = facts(api, node).await?;
        let state = &facts.state;
        let held: u64 =
            state.zones.iter().flat_map(|zone| zone.memory.values()).map(|it| it.allocatable - it.free).sum();
        ensure!(state.pods == uids, "they count {:?}, not {uids:?}", state.pods);
        ensure!(facts.rules.policy == TopologyPolicy::None || !state.devices.is_empty(), "they have no devices");
        ensure!(!state.pins_memory || held == bytes, "they count {held} bytes, not {bytes}");
        if let Some(expected) = expected {
            let is_as_predicted =
                with_memory_by_group(state) == with_memory_by_group(expected) && state.devices == expected.devices;
            ensure!(
                is_as_predicted,
                "after {:?}\nthey are {}\nand not  {}",
                running.last().map(|it| &it.shape),
                json!(state),
                json!(expected)
            );
        }
        Ok(facts)
    })
    .await
}

/// Moves the free memory of each group to its first zone. The split changes whenever the kubelet gives any back.
fn with_memory_by_group(state: &KubeletState) -> Vec<ZoneState> {
    let mut zones = state.zones.clone();
    for (index, zone) in state.zones.iter().enumerate() {
        let first = zone.memory_group.map_or(index, |group| group.trailing_zeros() as usize);
        for (kind, amounts) in &zone.memory {
            zones[index].memory.entry(kind.clone()).or_default().free -= amounts.free;
            zones[first].memory.entry(kind.clone()).or_default().free += amounts.free;
        }
    }
    zones
}
