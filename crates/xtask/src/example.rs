//! A made-up cluster on which to try `plimsoll assess`: a week of a shop, and of its data team.

use std::f64::consts::TAU;
use std::fs::File;
use std::path::Path;

use anyhow::Result;
use plimsoll_assess::{History, Node, Pod, Role};
use plimsoll_core::PerResource;

const STEPS_A_DAY: usize = 96;
const STEPS: usize = 7 * STEPS_A_DAY;
const MONDAY: i64 = 1_790_553_600;
/// Each pool's name, number of nodes and size.
const POOLS: [(&str, usize, &str); 2] = [("general", 34, "cpu=16,memory=64Gi"), ("data", 8, "cpu=32,memory=128Gi")];

/// How the share of its CPU request that a workload uses goes with the time.
#[derive(Clone, Copy)]
enum Shape {
    Steady(f64),
    /// The night's share, and the afternoon's.
    Daily(f64, f64),
    /// It is busy for two hours from that one.
    Nightly(usize),
    /// Its memory grows until it restarts.
    Leaking,
}

/// A workload's pool, name and replicas, their requests in CPUs and gibibytes, their use of CPU, and their share of memory.
type Workload = (usize, &'static str, usize, [f64; 2], Shape, f64);

const WORKLOADS: [Workload; 13] = [
    (0, "shop/frontend", 36, [2.0, 4.0], Shape::Daily(0.08, 0.4), 0.45),
    (0, "shop/checkout", 16, [4.0, 8.0], Shape::Daily(0.05, 0.25), 0.5),
    (0, "shop/catalog", 24, [2.0, 6.0], Shape::Daily(0.15, 0.5), 0.6),
    (0, "shop/search", 10, [4.0, 16.0], Shape::Daily(0.2, 0.55), 0.7),
    (0, "shop/recommendations", 12, [4.0, 8.0], Shape::Steady(0.12), 0.4),
    (0, "shop/thumbnails", 8, [1.0, 2.0], Shape::Leaking, 0.5),
    (0, "staging/frontend", 18, [2.0, 4.0], Shape::Steady(0.02), 0.2),
    (0, "staging/checkout", 12, [4.0, 8.0], Shape::Steady(0.015), 0.2),
    (0, "billing/invoices", 12, [4.0, 8.0], Shape::Nightly(2), 0.3),
    (0, "tools/ci-runner", 20, [2.0, 4.0], Shape::Daily(0.03, 0.35), 0.3),
    (1, "data/kafka", 6, [8.0, 48.0], Shape::Daily(0.3, 0.5), 0.9),
    (1, "data/warehouse", 8, [12.0, 56.0], Shape::Nightly(1), 0.85),
    (1, "data/notebooks", 10, [4.0, 16.0], Shape::Daily(0.02, 0.2), 0.6),
];

pub(crate) fn write(path: &Path) -> Result<()> {
    let mut history = History {
        step_seconds: 900,
        times: (0..STEPS as i64).map(|step| MONDAY + step * 900).collect(),
        notes: vec!["This cluster is made up, and is no evidence of anything".into()],
        ..History::default()
    };
    let mut random = fastrand::Rng::with_seed(1876);
    for (number, (pool, count, size)) in POOLS.into_iter().enumerate() {
        let first = history.nodes.len();
        for node in first..first + count {
            let labels = [("karpenter_sh_nodepool".into(), pool.into())].into();
            let size = size.parse().map_err(anyhow::Error::msg)?;
            history.nodes.push(Node {
                name: format!("node-{node:02}"),
                labels,
                size,
                steps: std::iter::once(0..STEPS).collect(),
            });
            let agent = pod((0, "kube-system/log-agent", 1, [0.25, 0.5], Shape::Steady(0.4), 0.5), node, &mut random);
            history.pods.push(Pod { role: Role::Daemon, ..agent });
        }
        for workload in WORKLOADS.into_iter().filter(|workload| workload.0 == number) {
            for _ in 0..workload.2 {
                history.pods.push(pod(workload, first + history.pods.len() % count, &mut random));
            }
        }
    }
    Ok(history.save(File::create(path)?)?)
}

fn pod((_, name, _, [cpus, gibibytes], shape, memory_share): Workload, node: usize, random: &mut fastrand::Rng) -> Pod {
    let requests = PerResource { cpu: (cpus * 1000.0) as u32, memory: (gibibytes * 1024.0) as u32 };
    let phase = random.usize(..STEPS_A_DAY);
    let mut usage = PerResource::<Vec<u32>>::default();
    for step in 0..STEPS {
        let hour = step % STEPS_A_DAY / 4;
        let weekday = if step / STEPS_A_DAY < 5 { 1.0 } else { 0.6 };
        let daylight = weekday * (0.5 - 0.5 * ((step % STEPS_A_DAY) as f64 / STEPS_A_DAY as f64 * TAU - 0.5).cos());
        let (cpu, memory) = match shape {
            Shape::Steady(share) => (share, memory_share),
            Shape::Daily(low, high) => (low + (high - low) * daylight, memory_share * (0.9 + 0.1 * daylight)),
            Shape::Nightly(from) => (if (from..from + 2).contains(&hour) { 0.85 } else { 0.04 }, memory_share),
            Shape::Leaking => (0.3, memory_share + 2.5 * ((step + phase) % STEPS_A_DAY) as f64 / STEPS_A_DAY as f64),
        };
        // In steps of ten, which keeps the file small.
        let noisy = f64::from(requests.cpu) * cpu * (0.85 + 0.3 * random.f64());
        usage.cpu.push((noisy / 10.0).round() as u32 * 10);
        usage.memory.push((f64::from(requests.memory) * memory) as u32);
    }
    Pod { workload: name.into(), node: Some(node), steps: 0..STEPS, requests, usage, ..Pod::default() }
}
