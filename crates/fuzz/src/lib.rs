//! What must hold for any input to each of Plimsoll's parsers. The tests and libFuzzer run the same checks.

mod requests;

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use plimsoll_assess::{Assessment, History, page};
use plimsoll_core::config::{Content, Selector};
use plimsoll_core::estimate::{
    self, Caution, Estimator, HourReport, Lesson, Method, Outlook, PodHistory, PodReport, Replicas, Shard, SharedPool,
    Testimony, Tick,
};
use plimsoll_core::overcommit::{ContainerRole, PersistedState, Ratio};
use plimsoll_core::placement::{ContainerShape, KubeletFacts, PodShape, Prediction, TopologyPolicy, predict};
use plimsoll_core::relief::{OverloadReport, PoolSize, Record, Relief, Situation, Tenant, relieve};
use plimsoll_core::report::{RawField, ReportPatch, Sources, plan};
use plimsoll_core::{CpuSet, DEFAULT_WARM_UP, PerResource, PodTag, Quantity, Resource, Timestamp, go_duration};
use plimsoll_input::go_flags::{FlagType, Flags};
use plimsoll_replay::{Case, Fleet, Samples, Spec};
use serde_json::json;

pub struct Target {
    pub name: &'static str,
    /// Panics on a fault, and returns `None` if the input is refused.
    pub check: fn(&[u8]) -> Option<()>,
    /// Inputs that are accepted.
    pub seeds: &'static [&'static str],
}

pub const TARGETS: [Target; 16] = [
    Target {
        name: "quantity",
        check: reads_back::<Quantity>,
        seeds: &["1500m", "-1.5Gi", "12e-3", "9223372036854775807"],
    },
    Target { name: "ratio", check: reads_back::<Ratio>, seeds: &["1.15", "+2e1", "100.000000000"] },
    Target { name: "cpu-list", check: reads_back::<CpuSet>, seeds: &["0-7,16-23", "5"] },
    Target { name: "selector", check: selector, seeds: &["a=b,!c,x.io/d in (e,f)", "a>1,a<9,a notin (2,)"] },
    Target { name: "duration", check: duration, seeds: &["1h30m", "-1.5µs", "2562047h"] },
    Target { name: "go-flags", check: flags, seeds: &["-s --t=a -i 0x1f -d 1m30s --"] },
    Target {
        name: "plugin-report",
        check: plugin_report,
        seeds: &[
            r#"status TopologyZone [{"type":"Socket","name":"0","children":[{"type":"Numa","name":"1","resources":{"capacity":{"cpu":"4"}}}]}]"#,
            r#"status Resources {"capacity":{"example.com/gpu":2}}"#,
            r#"status Conditions [{"type":"Ready","status":"True","lastHeartbeatTime":"2026-01-01T00:00:00Z"}]"#,
            r#"spec NodeResourceProperties [{"propertyName":"numa","propertyQuantity":"2"}]"#,
            r#"metadata Labels {"example.com/tier":"gold"}"#,
        ],
    },
    Target {
        name: "checkpoint",
        check: checkpoint,
        seeds: &[
            r#"[{"node":{"load":{"lately":0.1,"highest":0.2},"surge":{"lately":0,"highest":0.1},"observed":9},"governor":{"allowed":1.52,"ratio":150}},[{"request":4,"mean":1,"peak":2,"observed":600}]]"#,
            r#"{"gpu":{"report":{"Labels":{"a":"b"}},"goneSince":5}}"#,
            r#"{"config":{"a":[1.5e-7,"<"]}}"#,
            r#"{"grant":{"config":"a","pool":"b","ratios":{"cpu":"2","memory":"1"}},"taintedAt":7}"#,
        ],
    },
    Target {
        name: "kubelet-facts",
        check: kubelet_facts,
        seeds: &[include_str!("../../core/src/placement/facts-v1.json")],
    },
    Target {
        name: "relief",
        check: relief,
        seeds: &[
            include_str!("../../core/src/relief/overload-v1.json"),
            include_str!("../../core/src/relief/record-v1.json"),
        ],
    },
    Target {
        name: "profiles",
        check: profiles,
        seeds: &[
            include_str!("../../core/src/estimate/hour-v1.json"),
            include_str!("../../core/src/estimate/pods-v1.json"),
            include_str!("../../core/src/estimate/shard-v1.json"),
        ],
    },
    Target { name: "guard", check: requests::guard, seeds: requests::OF_THE_GUARD },
    Target { name: "pool", check: requests::pool, seeds: requests::POOLS },
    Target { name: "prometheus", check: requests::prometheus, seeds: requests::REPLIES },
    Target { name: "history", check: history, seeds: &[include_str!("../../assess/src/history-v1.jsonl")] },
    Target {
        name: "trace",
        check: trace,
        seeds: &[
            "time;pod;cpu_request;cpu_usage\r\n2026-03-01 14:00;a;2;0,5\r\n2026-03-01 14:05;a;2;900m\r\n",
            "time,workload,cpu_request,cpu_usage,memory_request,memory_usage\n0,a,4,1,1Gi,\n600,a,4,2,,1e9\n",
            r#"[{"metric":{"pod":"a","series":"cpu_usage"},"values":[[0,"1"],[300,"2"]]},{"metric":{"pod":"a","series":"cpu_request"},"values":[[0,"4"]]}]"#,
        ],
    },
];

/// Whatever an agent reports and a Node records, only pods that are there are chosen, and each once.
fn relief(bytes: &[u8]) -> Option<()> {
    let text = str::from_utf8(bytes).ok()?;
    let record = Record::read(text)?;
    let report =
        OverloadReport::read(text).or(OverloadReport::read(include_str!("../../core/src/relief/overload-v1.json")))?;
    let requests = PerResource { cpu: 9.0, memory: 9.0 };
    let tenants =
        ["0b1c2d3e4f50", "a1b2c3d4e5f6"].map(|uid| Tenant { tag: PodTag::of(uid), requests, ..Tenant::default() });
    let situation = Situation {
        node: "node-a",
        pool: "batch",
        relief: Some(Relief::All),
        report: &report,
        physical: PerResource::default(),
        tenants: &tenants,
        pool_size: PoolSize::default(),
        evictions: &Vec::from_iter(&record.evictions),
        is_mid_round: false,
        now: report.sampled_at,
    };
    for victims in Resource::ALL.into_iter().filter_map(|resource| relieve(&situation, resource).ok()) {
        assert!([&[][..], &[0], &[1], &[0, 1], &[1, 0]].contains(&victims.as_slice()));
    }
    Some(())
}

/// Whatever agents report and a shard holds, what is learnt can be read back, and predicts no less than is in use.
fn profiles(bytes: &[u8]) -> Option<()> {
    let text = str::from_utf8(bytes).ok()?;
    let mut shard = Shard::read(text)?;
    if let Some(HourReport { hour, workloads, .. }) = HourReport::read(text, |name| name) {
        for (name, cpu, memory) in workloads {
            let testimonies = vec![Testimony { hour, usage: PerResource { cpu, memory }, has_a_pod: true }];
            shard.learn(&name, &Lesson { testimonies, ..Lesson::default() }, hour.reported_by());
        }
        shard.expire(hour.reported_by());
    }
    assert_eq!(Shard::read(&json!(shard).to_string())?.workloads.len(), shard.workloads.len());
    let report = PodReport::read(text).or(PodReport::read(include_str!("../../core/src/estimate/pods-v1.json")))?;
    let mut replicas = Replicas::default();
    replicas.add(Resource::Cpu, &report.history(PodTag::of("a1b2c3d4e5f6"), Resource::Cpu, 2.0), report.tick());
    let profile = shard.workloads.values().find_map(|profile| profile.cpu.as_ref());
    let workloads = [Outlook::new(Resource::Cpu, &replicas, profile)];
    let prediction = estimate::predict(Resource::Cpu, workloads.into_iter(), Caution::default());
    assert!(prediction.peak >= prediction.used, "{prediction:?}");
    Some(())
}

fn reads_back<T: FromStr + Display + PartialEq + Debug>(bytes: &[u8]) -> Option<()> {
    let value: T = str::from_utf8(bytes).ok()?.parse().ok()?;
    assert_eq!(value.to_string().parse().ok(), Some(value));
    Some(())
}

fn selector(bytes: &[u8]) -> Option<()> {
    let selector: Selector = str::from_utf8(bytes).ok()?.parse().ok()?;
    let labels = |value: &str| selector.keys().map(|key| (key.to_owned(), value.to_owned())).collect();
    let is_matched =
        ["", "b", "5"].into_iter().map(labels).chain([Default::default()]).any(|labels| selector.matches(&labels));
    assert!(selector.overlaps(&selector) || !is_matched);
    Some(())
}

fn duration(bytes: &[u8]) -> Option<()> {
    let span = go_duration(str::from_utf8(bytes).ok()?)?;
    assert_eq!(go_duration(&format!("{}ns", span.as_nanos())), Some(span));
    Some(())
}

fn flags(bytes: &[u8]) -> Option<()> {
    let kinds = [("s", FlagType::Switch), ("t", FlagType::Text), ("i", FlagType::Integer), ("d", FlagType::Duration)];
    let parse = |words: &[String]| {
        Flags::parse(words, |name| kinds.iter().find(|(known, _)| *known == name).map(|&(_, kind)| kind))
    };
    let words = Vec::from_iter(str::from_utf8(bytes).ok()?.split(' ').map(str::to_owned));
    let flags = parse(&words).ok()?;
    // The last of a repeated flag counts.
    let again = parse(&[&["-i=7".to_owned()], &words[..]].concat()).ok().and_then(|again| again.integer("i"));
    assert_eq!(again, flags.integer("i").or(Some(7)));
    Some(())
}

/// `PART FIELD JSON`.
fn plugin_report(bytes: &[u8]) -> Option<()> {
    let mut words = bytes.splitn(3, |&byte| byte == b' ');
    let given = words.next()?;
    let part = ["metadata", "spec", "status"].into_iter().find(|part| part.as_bytes() == given)?;
    let fields = [RawField { part, name: str::from_utf8(words.next()?).ok()?.into(), json: words.next()?.into() }];
    let mut sources = Sources::default();
    let refusals = sources.report("one", &fields);
    sources.report("another", &fields);
    assert_eq!(serde_json::from_value(json!(sources)).ok().as_ref(), Some(&sources));
    let _: ReportPatch = plan(&json!({}), &sources.merged());
    refusals.is_empty().then_some(())
}

/// The parts of the three checkpoints, and the record on a Node.
fn checkpoint(bytes: &[u8]) -> Option<()> {
    let usage = serde_json::from_slice(bytes).ok().map(|(mut node, mut pods): (Estimator, Vec<PodHistory>)| {
        if node.is_sound() && pods.iter().all(PodHistory::is_sound) {
            let tick = Tick::new(Duration::from_secs(10), DEFAULT_WARM_UP);
            pods.iter_mut().for_each(|pod| pod.record(Resource::Cpu, Some(1.0), tick));
            let pool =
                SharedPool { resource: Resource::Cpu, allocatable: 8.0, is_blind: false, is_under_pressure: false };
            let workloads = pods.iter().map(|pod| Outlook::alone(Resource::Cpu, pod, tick));
            let prediction = estimate::predict(Resource::Cpu, workloads, Caution::default());
            let ratio = node.step(Method::Peak, pool, &prediction, tick).value();
            assert!((1.0..=10.0).contains(&ratio) && node.is_sound(), "{ratio} {node:?}");
        }
    });
    let report = serde_json::from_slice(bytes).ok().map(|sources: Sources| {
        let mut sources = sources.restored(Timestamp::from_millis(9));
        sources.expire(Duration::from_secs(300), Timestamp::from_millis(10));
        plan(&json!({}), &sources.merged());
    });
    let config = serde_json::from_slice(bytes).ok().map(|content: Content| assert!(content.has_hash(&content.hash())));
    let record = serde_json::from_slice(bytes).ok().map(|record: PersistedState| {
        assert_eq!(serde_json::from_value(json!(record)).ok(), Some(record));
    });
    usage.or(report).or(config).or(record)
}

/// Whatever an agent says, a pod that the model admits leaves no more CPUs free than there were.
fn kubelet_facts(bytes: &[u8]) -> Option<()> {
    let KubeletFacts { mut rules, state, .. } = KubeletFacts::read(str::from_utf8(bytes).ok()?)?;
    let container = |role, cpus| ContainerShape {
        role,
        cpus,
        memory: [("memory".into(), 512)].into(),
        has_fractional_bytes: false,
        devices: [("example.com/gpu".into(), 1)].into(),
    };
    let containers = vec![container(ContainerRole::Init, 2), container(ContainerRole::App, 4)];
    let pod = PodShape { containers, has_pod_level_resources: false };
    for policy in [rules.policy, TopologyPolicy::None, TopologyPolicy::BestEffort] {
        rules.policy = policy;
        if let Prediction::Admitted(Some(after)) = predict(&rules, &state, &pod) {
            assert!(after.zones.iter().zip(&state.zones).all(|(new, old)| new.free_cpus() <= old.free_cpus()));
        }
    }
    Some(())
}

fn trace(bytes: &[u8]) -> Option<()> {
    let mut samples = Samples::default();
    samples.read("", bytes).ok()?;
    let trace = &samples.into_trace().ok()?;
    let outcome =
        Case { relief: Relief::All, ..Case::new(trace, Resource::Cpu, Fleet::Large) }.run(Spec::Peak, 10.0, 0);
    assert!((0.0..=10.01).contains(&outcome.gain) && (0.0..=1.0).contains(&outcome.overload), "{outcome:?}");
    Some(())
}

fn history(bytes: &[u8]) -> Option<()> {
    let assessment = Assessment::of(&History::load(bytes, bytes).ok()?, &Default::default(), &drop).ok()?;
    assert!(assessment.nodes_bolder <= assessment.nodes_after && !page(&assessment).contains("NaN"), "{assessment:?}");
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mutated(seeds: &[&str], random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = seeds[random.usize(..seeds.len())].as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=bytes.len());
            let donor = seeds[random.usize(..seeds.len())].as_bytes();
            let graft = match random.u8(..4) {
                0 => vec![random.u8(..)],
                1 => vec![b'9'; random.usize(..25)],
                _ => donor.iter().skip(random.usize(..donor.len())).take(random.usize(..6)).copied().collect(),
            };
            bytes.splice(at..bytes.len().min(at + random.usize(..3)), graft);
        }
        bytes
    }

    #[test]
    fn every_check_holds_for_mutations_of_its_seeds() {
        for Target { name, check, seeds } in TARGETS {
            seeds.iter().for_each(|seed| assert!(check(seed.as_bytes()).is_some(), "{name} refuses {seed}"));
            let mut random = fastrand::Rng::with_seed(9);
            let accepted = (0..5000).filter_map(|_| check(&mutated(seeds, &mut random))).count();
            assert!((50..4950).contains(&accepted), "{name} accepted {accepted}, so one side is hardly tested");
        }
    }
}
