use proptest::prelude::*;

use super::*;
use crate::{Amounts, Pace, PerResource, PodTag, Timestamp};

const GI: f64 = 1_073_741_824.0;
const WORKLOADS: [&str; 4] = ["a", "b", "c", "d"];

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_millis(seconds * 1000)
}

fn memory(gibibytes: u32) -> PerResource<f64> {
    PerResource { cpu: 0.0, memory: f64::from(gibibytes) * GI }
}

/// A node of 100Gi, with its pods and what each uses.
#[derive(Clone)]
struct Scene {
    node: String,
    relief: Option<Relief>,
    pods: Vec<(Tenant<'static>, u32)>,
    /// The pods that the sample has and the API server does not.
    ghosts: u32,
    pool_size: PoolSize,
    evictions: Vec<Eviction>,
    sampled_at: i64,
    now: i64,
}

impl Scene {
    /// Each pod is its workload, request and use.
    fn new(pods: &[(&'static str, u32, u32)]) -> Self {
        let tenant = |(index, &(workload, request, used)): (usize, &(&'static str, u32, u32))| {
            let tag = PodTag::of(&index.to_string());
            (Tenant { tag, workload, requests: memory(request), ..Tenant::default() }, used)
        };
        Self {
            node: "node".into(),
            relief: Some(Relief::Memory),
            pods: pods.iter().enumerate().map(tenant).collect(),
            ghosts: 0,
            pool_size: PoolSize { nodes: 10, overloaded: 1 },
            evictions: Vec::new(),
            sampled_at: 1000,
            now: 1001,
        }
    }

    fn eviction(&self, tag: &str, workload: &str) -> Eviction {
        Eviction {
            at: at(self.now),
            pace: Pace::default(),
            sampled_at: at(self.sampled_at),
            resource: Resource::Memory,
            pod: format!("ns/name/{tag}"),
            workload: workload.into(),
            controller: String::new(),
            newest_sibling: at(0),
            requests: Amounts::default(),
            used: memory(0),
            pool: "pool".into(),
            from: self.node.clone(),
            to: None,
        }
    }

    fn has_evicted(&mut self, count: usize, node: &str, workload: &str) {
        let earlier = Eviction { from: node.into(), sampled_at: at(900), ..self.eviction("gone", workload) };
        self.evictions.extend(vec![earlier; count]);
    }

    fn relieve(&self) -> Result<Vec<usize>, Hindrance> {
        let mut used = Vec::from_iter(self.pods.iter().map(|(tenant, used)| (tenant.tag, memory(*used))));
        used.push((PodTag::of("ghost"), memory(self.ghosts)));
        let load = Load { used: used.iter().map(|(_, used)| used.memory).sum(), size: 100.0 * GI };
        let overloads = PerResource { cpu: None, memory: Some(Overload { since: at(0), load }) };
        let situation = Situation {
            node: &self.node,
            pool: "pool",
            relief: self.relief,
            report: &OverloadReport::new(at(self.sampled_at), Pace::default(), overloads, used).unwrap(),
            physical: memory(100),
            tenants: &Vec::from_iter(self.pods.iter().map(|(tenant, _)| *tenant)),
            pool_size: self.pool_size,
            evictions: &Vec::from_iter(&self.evictions),
            is_mid_round: false,
            now: at(self.now),
        };
        relieve(&situation, Resource::Memory)
    }
}

#[test]
fn a_pod_goes_only_if_everything_allows_it() {
    type Change = fn(&mut Scene);
    let cases: [(&str, Change, &str); 19] = [
        ("one pod is enough", |_| {}, "[1]"),
        ("the sample is old", |it| it.now = 1030, "stale"),
        ("the agent's clock is far ahead", |it| it.sampled_at = 2000, "stale"),
        ("the node is in no pool", |it| it.relief = None, "no_pool"),
        ("relief is off", |it| it.relief = Some(Relief::Off), "not_covered"),
        ("the pods request what is there", |it| it.pods[0].0.requests = memory(30), "not_overcommitted"),
        ("the first choice is exempt", |it| it.pods[1].0.exemption = Some(Exemption::OptedOut), "[0]"),
        ("its workload has had its share", |it| it.has_evicted(3, "other", "b"), "[0]"),
        ("enough is leaving", |it| it.pods[0].0.is_leaving = true, "under_way"),
        ("enough has left", |it| (it.pods[0].1, it.ghosts) = (50, 10), "under_way"),
        ("the watch lags behind an eviction", |it| it.evictions.push(it.eviction("1", "b")), "under_way"),
        ("no sample has come since the last", |it| it.evictions.push(it.eviction("gone", "x")), "under_way"),
        ("one has, and the overload goes on", |it| it.has_evicted(1, "node", "x"), "[1]"),
        ("the node has had its share", |it| it.has_evicted(5, "node", "x"), "node_limit"),
        ("the pool has had its share", |it| it.has_evicted(10, "other", "x"), "pool_limit"),
        (
            "that was long ago",
            |it| {
                it.has_evicted(10, "node", "b");
                (it.sampled_at, it.now) = (1300, 1301);
            },
            "[1]",
        ),
        (
            "much of the pool is overloaded",
            |it| {
                it.has_evicted(2, "other", "x");
                it.pool_size.overloaded = 4;
            },
            "pool_overloaded",
        ),
        (
            "a small pod can bring it back from the brink",
            |it| it.pods[..2].iter_mut().for_each(|pod| pod.0.exemption = Some(Exemption::DaemonSet)),
            "[2]",
        ),
        (
            "it would go for nothing",
            |it| {
                it.pods[..2].iter_mut().for_each(|pod| pod.0.exemption = Some(Exemption::DaemonSet));
                it.pods[0].1 += 3;
            },
            "no_victims",
        ),
    ];
    for (case, change, want) in cases {
        let mut scene = Scene::new(&[("a", 80, 60), ("b", 20, 36), ("c", 50, 2)]);
        change(&mut scene);
        let got = scene.relieve().map_or_else(|why| why.label().into(), |victims| format!("{victims:?}"));
        assert_eq!(got, want, "{case}");
    }
}

#[test]
fn small_pods_of_low_priority_do_not_use_up_the_limits_for_nothing() {
    for workloads in [["a"; 8], ["a", "b", "c", "d", "e", "f", "g", "h"]] {
        let mut pods = Vec::from_iter(workloads.map(|workload| (workload, 10, 1)));
        pods.push(("leak", 90, 95));
        let mut scene = Scene::new(&pods);
        scene.pods[8].0.priority = 1;
        assert_eq!(scene.relieve(), Ok(vec![8]));
    }
}

#[test]
fn evictions_stop_where_the_node_is_no_longer_overcommitted() {
    let mut scene = Scene::new(&[("a", 10, 8), ("b", 10, 8), ("c", 85, 92)]);
    scene.pods[2].0.exemption = Some(Exemption::Critical);
    assert_eq!(scene.relieve(), Ok(vec![0]));
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// Each step is a wait, a node, the age of its sample, how many nodes are overloaded, and its pods.
    #[test]
    fn the_limits_hold_and_no_stale_sample_evicts(steps in prop::collection::vec(
        (0..40i64, 0..4u8, -60..60i64, 1..6usize, prop::collection::vec((0..4usize, 5..20u32, 0..9u32, 0..5u8), 20..40)),
        1..25,
    )) {
        let mut evictions = Vec::<Eviction>::new();
        let mut now = 1000;
        for (step, (wait, node, age, overloaded, pods)) in steps.into_iter().enumerate() {
            now += wait;
            let sizes = Vec::from_iter(pods.iter().map(|&(workload, request, used, _)| (WORKLOADS[workload], request, used)));
            let pool_size = PoolSize { nodes: 10, overloaded };
            let mut scene = Scene { node: node.to_string(), pool_size, sampled_at: now - age, now, ..Scene::new(&sizes) };
            scene.evictions = evictions.clone();
            for ((tenant, _), &(.., lot)) in scene.pods.iter_mut().zip(&pods) {
                tenant.tag = PodTag::of(&format!("{step}-{}", tenant.tag));
                tenant.exemption = (lot == 0).then_some(Exemption::OptedOut);
            }
            for victim in scene.relieve().unwrap_or_default() {
                let tenant = scene.pods[victim].0;
                prop_assert!(age.abs() < 30 && tenant.exemption.is_none());
                prop_assert!(sizes.iter().map(|pod| pod.2).sum::<u32>() > 95);
                let same_sample = |it: &&Eviction| it.from == scene.node && it.sampled_at >= at(scene.sampled_at);
                prop_assert!(!scene.evictions.iter().filter(|it| it.is_recent(at(now))).any(|it| same_sample(&it)));
                evictions.push(scene.eviction(&tenant.tag.to_string(), tenant.workload));
                let recent = || evictions.iter().filter(|it| it.at > at(now - 300));
                prop_assert!(recent().filter(|it| it.from == scene.node).count() <= 5);
                prop_assert!(recent().filter(|it| it.workload == tenant.workload).count() <= 3);
                let of_pool = if overloaded > 3 { 2 } else { 10 };
                prop_assert!(recent().count() <= of_pool);
            }
        }
    }
}
