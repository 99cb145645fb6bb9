//! Clusters whose true answer is known.

use std::ops::Range;

use plimsoll_core::{PerResource, Resource};
use plimsoll_replay::Samples;
use proptest::prelude::*;

use super::*;

const STEPS: usize = 2 * 288;

/// Its amounts are in cores and gibibytes.
fn pod(workload: &str, requests: [f64; 2], usage: impl Fn(usize) -> [f64; 2]) -> Pod {
    let units = |[cpu, memory]: [f64; 2]| PerResource { cpu: (cpu * 1000.0) as u32, memory: (memory * 1024.0) as u32 };
    let usage = PerResource::from_fn(|resource| (0..STEPS).map(|step| units(usage(step))[resource]).collect());
    Pod { workload: workload.into(), steps: 0..STEPS, requests: units(requests), usage, ..Pod::default() }
}

/// Forty workloads of one pod each. By their requests of 4 CPUs and 8Gi they fill ten nodes.
fn forty(usage: impl Fn(usize) -> [f64; 2]) -> Vec<Pod> {
    (0..40).map(|number| pod(&number.to_string(), [4.0, 8.0], &usage)).collect()
}

fn history(pods: Vec<Pod>) -> History {
    History { step_seconds: 300, times: (0..STEPS as i64).map(|step| step * 300).collect(), pods, ..History::default() }
}

fn assess_on(size: &str, history: &History) -> Result<Assessment, Error> {
    let options =
        Options { node_size: size.parse().ok(), pins_cpus: true, prices: vec![(None, 1.0)], ..Options::default() };
    Assessment::of(history, &options, &drop)
}

fn assess(pods: Vec<Pod>) -> Assessment {
    assess_on("cpu=16,memory=64Gi", &history(pods)).unwrap()
}

#[test]
fn the_answer_lies_between_what_the_peak_needs_and_what_the_requests_do() {
    let pinned = |pod| Pod { may_be_pinned: true, ..pod };
    let daemon = Pod { role: Role::Daemon, ..pod("logs", [4.0, 1.0], |_| [4.0, 1.0]) };
    let heavy = |pod: Pod| Pod { requests: PerResource { memory: 16 << 10, ..pod.requests }, ..pod };
    for (case, pods, now, after, limit) in [
        ("idle", forty(|_| [0.4, 1.0]), 10, 4..=6, "CPU"),
        ("busy", forty(|_| [3.9, 1.0]), 10, 10..=10, "CPU"),
        ("all busy for an hour a day", forty(|step| [if step % 288 < 12 { 3.2 } else { 0.2 }, 1.0]), 10, 8..=10, "CPU"),
        ("all busy once, without warning", forty(|step| [if step == 500 { 3.2 } else { 0.2 }, 1.0]), 10, 8..=10, "CPU"),
        ("full of memory", forty(|_| [0.2, 12.0]).into_iter().map(heavy).collect(), 10, 8..=10, "memory"),
        ("above their requests", forty(|_| [6.0, 1.0]), 10, 20..=20, "CPU"),
        ("pinned", forty(|_| [0.4, 1.0]).into_iter().map(pinned).collect(), 10, 10..=10, "CPU"),
        ("with a DaemonSet", [forty(|_| [3.9, 1.0]), vec![daemon]].concat(), 14, 14..=14, "CPU"),
        (
            "not measured",
            forty(|_| [0.0; 2]).into_iter().map(|it| Pod { usage: PerResource::default(), ..it }).collect(),
            10,
            10..=10,
            "CPU",
        ),
    ] {
        let Assessment { nodes_now, nodes_after, pools, verdict, configs, .. } = assess(pods);
        assert!(
            nodes_now == now && after.contains(&nodes_after) && pools[0].limit() == limit,
            "{case}: {:#?}",
            pools[0]
        );
        let gains = nodes_after < nodes_now;
        assert_eq!((verdict.contains("nothing to gain"), configs.is_empty()), (!gains, !gains), "{case}: {verdict}");
    }
}

#[test]
fn the_limit_on_pods_holds() {
    let assessment = assess_on("cpu=16,memory=64Gi,pods=5", &history(forty(|_| [0.1, 0.1]))).unwrap();
    assert_eq!((assessment.nodes_bolder, assessment.pools[0].limit()), (8, "the limit on pods"));
}

fn nodes(count: usize, pool: &str, steps: Range<usize>) -> Vec<Node> {
    let labels = [("karpenter_sh_nodepool".into(), pool.into())].into();
    vec![Node { name: String::new(), labels, size: "cpu=16,memory=64Gi".parse().unwrap(), steps: vec![steps] }; count]
}

/// In turn, and for those steps.
fn spread(pods: Vec<Pod>, over: Range<usize>, steps: Range<usize>) -> Vec<Pod> {
    let place = |(pod, node): (Pod, usize)| {
        let usage = PerResource::from_fn(|resource| pod.usage[resource][steps.clone()].to_vec());
        Pod { node: Some(node), steps: steps.clone(), usage, ..pod }
    };
    pods.into_iter().zip(over.cycle()).map(place).collect()
}

fn assess_placed(nodes: &[Vec<Node>], pods: &[Vec<Pod>]) -> Assessment {
    assess_on("", &History { nodes: nodes.concat(), ..history(pods.concat()) }).unwrap()
}

#[test]
fn ten_nodes_that_are_needed_are_not_saved_whatever_else_the_history_has() {
    let ten = nodes(10, "a", 0..STEPS);
    let busy = |over, steps| spread(forty(|_| [3.9, 1.0]), over, steps);
    let greedy = vec![pod("db", [1.0, 4.0], |_| [0.5, 40.0]); 10];
    let api_servers = vec![Pod { role: Role::Daemon, ..pod("api", [1.0, 1.0], |_| [9.0, 40.0]) }; 3];
    for (case, nodes, pods) in [
        ("usage far above requests", vec![ten.clone()], vec![spread(greedy, 0..10, 0..STEPS)]),
        (
            "an upgrade",
            vec![nodes(10, "a", 0..110), nodes(10, "a", 100..STEPS)],
            vec![busy(0..10, 0..105), busy(10..20, 105..STEPS)],
        ),
        (
            "a new pool",
            vec![nodes(10, "a", 0..110), nodes(10, "b", 100..STEPS)],
            vec![busy(0..10, 0..105), busy(10..20, 105..STEPS)],
        ),
        (
            "a control plane",
            vec![ten, nodes(3, "a", 0..STEPS)],
            vec![busy(0..10, 0..STEPS), spread(api_servers, 10..13, 0..STEPS)],
        ),
    ] {
        let assessment = assess_placed(&nodes, &pods);
        assert_eq!([assessment.nodes_now, assessment.nodes_packed, assessment.nodes_bolder], [10; 3], "{case}");
        assert!(assessment.pools.iter().all(|pool| pool.careful.risk == 0.0), "{case}: {:?}", assessment.pools);
    }
}

#[test]
fn nodes_that_share_a_label_get_only_a_config_that_all_their_sizes_bear() {
    let larger = |node: Node| Node { size: "cpu=20,memory=80Gi".parse().unwrap(), ..node };
    let nodes = [nodes(10, "a", 0..STEPS), nodes(8, "a", 0..STEPS).into_iter().map(larger).collect()];
    let waking = spread(forty(|step| [if (400..460).contains(&step) { 4.0 } else { 0.1 }, 1.0]), 10..18, 0..STEPS);
    let assessment = assess_placed(&nodes, &[spread(forty(|_| [0.4, 1.0]), 0..10, 0..STEPS), waking]);
    assert!(assessment.pools[0].tried.iter().any(|choice| choice.nodes < 10 && choice.risk == 0.0));
    assert_eq!((assessment.nodes_after, assessment.configs.as_str()), (18, ""));
}

#[test]
fn a_config_leaves_out_the_nodes_that_have_its_label_and_are_in_another_pool() {
    let mut apart = nodes(10, "a", 0..STEPS);
    for node in &mut apart {
        node.labels.insert("katalyst_kubewharf_io_overcommit_node_pool".into(), "db".into());
    }
    let idle = |over| spread(forty(|_| [0.4, 1.0]), over, 0..STEPS);
    let configs = assess_placed(&[nodes(10, "a", 0..STEPS), apart], &[idle(0..10), idle(10..20)]).configs;
    assert!(
        configs.contains(r#"{key: "katalyst.kubewharf.io/overcommit_node_pool", operator: DoesNotExist}"#),
        "{configs}"
    );
    assert!(configs.contains(r#"nodeOvercommitSelectorVal: "db""#), "{configs}");
}

#[test]
fn pods_with_no_requests_are_pointed_out() {
    let unrequested = vec![pod("unscraped", [0.0; 2], |_| [0.1, 1.0]); 10];
    let notes = assess([forty(|_| [0.4, 1.0]), unrequested].concat()).notes;
    assert!(notes[1].starts_with("20% of the memory was used by 10 pods with no requests"), "{notes:?}");
}

#[test]
fn packing_and_overcommit_are_kept_apart_for_each_pool() {
    let assessment = assess_placed(
        &[nodes(14, "idle", 0..STEPS), nodes(10, "busy", 0..STEPS)],
        &[spread(forty(|_| [0.4, 1.0]), 0..10, 0..STEPS), spread(forty(|_| [3.9, 1.0]), 14..24, 0..STEPS)],
    );
    let [idle, busy] = &assessment.pools[..] else { unreachable!("{assessment:?}") };
    assert_eq!((idle.nodes_now, idle.nodes_packed, busy.nodes_now, busy.nodes_after), (14, 10, 10, 10));
    assert_eq!(assessment.saving_per_month, Some((14 - idle.nodes_after) as f64 * 730.0));
    assert!(assessment.verdict.contains("tighter packing alone would save 4"), "{}", assessment.verdict);
    assert!(assessment.configs.contains(r#""karpenter.sh/nodepool": "idle""#) && !assessment.configs.contains("busy"));
    assert!(assessment.notes[0].contains("less than a week"));
}

#[test]
fn the_wasteful_and_the_risky_are_named() {
    let mut pods = forty(|_| [2.0, 4.0]);
    pods.push(pod("hoarder", [12.0, 8.0], |_| [0.1, 4.0]));
    pods.push(pod("leak", [1.0, 2.0], |step| [0.5, (step % 288) as f64 / 10.0]));
    let pool = &assess(pods).pools[0];
    assert_eq!((pool.wasteful[0].workload.as_str(), pool.risky.len()), ("hoarder", 1));
    assert_eq!(pool.risky[0].why, "uses up to 28.6Gi where it requests 2Gi");
}

#[test]
fn a_file_gives_each_pod_its_lives_and_the_sum_of_its_containers() {
    let mut text = "time,pod,container,cpu_request,cpu_usage\n".to_owned();
    for step in 0..30 {
        text += &format!("{},db-0,db,{},1\n", step * 300, if step < 20 { 2 } else { 3 });
        if [0, 2, 25].contains(&step) {
            text +=
                &format!("{0},web-7d4b9c8f6d-x2k4z,app,1,0.5\n{0},web-7d4b9c8f6d-x2k4z,proxy,0.5,0.1\n", step * 300);
        }
    }
    let mut samples = Samples::default();
    samples.read("", text.as_bytes()).unwrap();
    let history = from_samples(samples).unwrap();
    let lives = history
        .pods
        .iter()
        .map(|pod| format!("{} {:?} {} {}", pod.workload, pod.steps, pod.requests.cpu, pod.usage.cpu[0]));
    assert_eq!(
        Vec::from_iter(lives),
        ["db-0 0..20 2000 1000", "db-0 20..30 3000 1000", "web 0..3 1500 600", "web 25..26 1500 600"]
    );
    assert!(assess_on("cpu=2", &history).unwrap_err().to_string().contains("give a larger --node-size"));
    assert!(assess_on("", &history).unwrap_err().to_string().contains("pass --node-size"));
}

#[test]
fn hours_with_a_thousands_point_are_not_taken_for_seconds() {
    let mut samples = Samples::default();
    samples.read("", "time;pod;cpu_request;cpu_usage\n0;a;2;1\n3.600;a;2;1\n604.800;a;2;1\n".as_bytes()).unwrap();
    assert!(from_samples(samples).unwrap_err().to_string().contains("thousands separator"));
}

#[test]
fn a_saved_history_reads_back_and_one_that_was_cut_off_does_not() {
    let first = include_bytes!("history-v1.jsonl");
    let history = History::load(first, &first[..]).unwrap();
    let mut saved = Vec::new();
    history.save(&mut saved).unwrap();
    assert!(is_saved(&saved) && is_saved(first) && !is_saved(b"time,pod"));
    let mut unpacked = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(&saved[..]), &mut unpacked).unwrap();
    assert_eq!(str::from_utf8(&unpacked), str::from_utf8(first.trim_ascii_end()));
    let first_line = first.split(|&byte| byte == b'\n').next().unwrap();
    for cut in [&saved[..saved.len() - 9], first_line] {
        assert!(History::load(cut, cut).unwrap_err().to_string().contains("damaged"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(1876), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each pod is its workload, its CPU request, its life, and when and for how long it is busy.
    #[test]
    fn no_choice_has_fewer_nodes_than_the_peak_needs(
        shapes in prop::collection::vec((0..9u8, 1..9u8, 0..STEPS, 1..STEPS, 0..STEPS, 0..50usize), 1..60),
    ) {
        let pods = Vec::from_iter(shapes.into_iter().map(|(workload, request, start, length, busy_from, busy_for)| {
            let request = f64::from(request);
            let share = |step: usize| if (busy_from..busy_from + busy_for).contains(&step) { 1.0 } else { 0.1 };
            let mut pod = pod(&workload.to_string(), [request, 4.0 * request], |step| [request * share(step), 3.0 * request * share(step)]);
            pod.steps = start..STEPS.min(start + length);
            Resource::ALL.into_iter().for_each(|resource| pod.usage[resource].truncate(pod.steps.len()));
            pod
        }));
        let running = |step| pods.iter().filter(move |pod| pod.steps.contains(&step));
        let peak = (0..STEPS).map(|step| running(step).map(|pod| pod.used(Resource::Cpu, step)).sum::<f64>()).fold(0.0, f64::max);
        let assessment = assess(pods.clone());
        prop_assert!(assessment.nodes_bolder as f64 * 16.0 >= peak - 1e-6);
        prop_assert!(assessment.nodes_bolder <= assessment.nodes_after && assessment.nodes_after <= assessment.nodes_now);
    }
}
