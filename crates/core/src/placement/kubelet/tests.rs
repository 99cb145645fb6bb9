use super::*;
use crate::placement::{DeviceGroup, MemoryAmounts, ZoneState};

const GPU: &str = "example.com/gpu";

/// Zones of 4 cores with 2 threads, 8 bytes and one GPU each, on a socket each. The first core is reserved.
pub(in crate::placement) fn machine(zones: usize) -> KubeletState {
    let zone = |id: usize| ZoneState {
        id: id as u32,
        socket: id as u32,
        cpus: 8,
        free_threads: vec![if id == 0 { 0 } else { 2 }, 2, 2, 2],
        reserved_cores: (id == 0).then_some(0).into_iter().collect(),
        memory: [("memory".into(), MemoryAmounts { allocatable: 8, free: 8 })].into(),
        ..ZoneState::default()
    };
    KubeletState {
        pins_cpus: true,
        pins_memory: true,
        threads_per_core: 2,
        sockets: zones as u32,
        zones: (0..zones).map(zone).collect(),
        devices: [(GPU.into(), (0..zones).map(|zone| DeviceGroup { zones: 1 << zone, total: 1, free: 1 }).collect())]
            .into(),
        pods: BTreeSet::new(),
    }
}

/// Reads containers such as `init 4/1, 2/1/1`, each with its CPUs, its bytes, and its GPUs if it has any.
pub(in crate::placement) fn pod(text: &str) -> PodShape {
    let container = |text: &str| {
        let (role, amounts) = match text.split_once(' ') {
            Some(("init", amounts)) => (ContainerRole::Init, amounts),
            Some((_, amounts)) => (ContainerRole::Sidecar, amounts),
            None => (ContainerRole::App, text),
        };
        let amounts = Vec::from_iter(amounts.split('/').map(|amount| amount.parse::<u32>().unwrap()));
        ContainerShape {
            role,
            cpus: amounts[0],
            memory: [("memory".into(), amounts[1].into())].into(),
            has_fractional_bytes: false,
            devices: amounts.get(2).map(|&count| (GPU.into(), count)).into_iter().collect(),
        }
    };
    PodShape { containers: text.split(", ").map(container).collect(), has_pod_level_resources: false }
}

/// Reads words such as `restricted pod full-pcpus-only`.
pub(in crate::placement) fn rules(text: &str) -> KubeletRules {
    let mut words = text.split(' ');
    let policy = serde_json::from_value(words.next().into()).unwrap();
    let scope = serde_json::from_value(words.next().unwrap_or("container").into()).unwrap();
    KubeletRules { policy, scope, cpu_options: words.map(Into::into).collect(), ..KubeletRules::default() }
}

/// The free CPUs of each zone after these pods, or what became of the last.
fn outcome(rules: &KubeletRules, pods: &[&str]) -> String {
    let mut state = machine(2);
    for text in pods {
        match predict(rules, &state, &pod(text)) {
            Prediction::Admitted(Some(after)) => state = after,
            Prediction::Admitted(None) => return "admitted".into(),
            Prediction::Rejected(rejection) => return format!("{rejection:?}"),
            Prediction::Unknown => return "unknown".into(),
        }
    }
    Vec::from_iter(state.zones.iter().map(|zone| zone.free_cpus().to_string())).join(" ")
}

#[test]
fn admits_as_the_kubelet_does() {
    for (case, kubelet, pods, want) in [
        ("the lowest zone that fits", "single-numa-node", &["4/1", "4/1"][..], "2 4"),
        ("the node has room and no zone has", "single-numa-node", &["4/1", "6/1", "4/1"], "NoSingleZone"),
        ("memory decides the zone", "single-numa-node", &["1/8", "1/1"], "5 7"),
        ("and so does a device", "single-numa-node", &["1/1/1", "1/1/1"], "5 7"),
        ("containers go their own ways", "single-numa-node", &["6/1, 6/1"], "0 2"),
        ("but not under the pod scope", "single-numa-node pod", &["6/1, 6/1"], "NoSingleZone"),
        ("an init container keeps its CPUs", "single-numa-node", &["init 4/1, 2/1"], "2 8"),
        ("and ties the app to its zone", "single-numa-node", &["init 2/1, 8/1"], "NoSingleZone"),
        ("an app completes the core that it has begun", "single-numa-node", &["init 1/1, 2/1"], "4 8"),
        ("a sidecar shares nothing", "single-numa-node", &["sidecar 4/1, 4/1"], "2 4"),
        ("an init container's memory comes back", "single-numa-node", &["init 1/4, 1/1"], "admitted"),
        ("memory that fits nowhere", "single-numa-node", &["0/5", "0/5", "0/5"], "NoMemory"),
        ("both resources need both zones", "restricted", &["10/10"], "4 0"),
        ("only the CPUs do", "restricted", &["10/1"], "NoPreferredZones"),
        ("which best-effort accepts", "best-effort", &["10/1"], "4 0"),
        ("a zone in use joins no group", "none", &["0/1", "0/10"], "NoMemory"),
        ("with no affinity the fuller zone is drained", "none", &["4/1", "4/1"], "0 6"),
        ("all is pinned", "none", &["14/1", "1/1"], "TooFewCpus"),
        ("any GPU may be taken", "none", &["1/1/1"], "admitted"),
        ("half a core", "none container full-pcpus-only", &["3/1"], "PartOfACore(2)"),
        ("whichever GPU it gets", "best-effort container full-pcpus-only", &["0/1/1, 3/1"], "PartOfACore(2)"),
        ("that check overlooks reuse", "none container full-pcpus-only", &["init 8/1, 8/1"], "TooFewWholeCores"),
        ("another order within one zone", "single-numa-node container distribute-cpus-across-cores", &["4/1"], "2 8"),
        (
            "another order and reuse",
            "single-numa-node container distribute-cpus-across-cores",
            &["init 2/1, 8/1"],
            "unknown",
        ),
    ] {
        assert_eq!(outcome(&rules(kubelet), pods), want, "{case}");
    }
}

#[test]
fn the_closest_zones_win_only_if_that_option_is_on() {
    let mut state = machine(3);
    for (zone, distances) in state.zones.iter_mut().zip([[10, 30, 20], [30, 10, 30], [20, 30, 10]]) {
        zone.distances = distances.into();
    }
    for (prefers_closest_zones, group) in [(false, 0b011), (true, 0b101)] {
        let rules = KubeletRules { prefers_closest_zones, ..rules("restricted") };
        let Prediction::Admitted(Some(after)) = predict(&rules, &state, &pod("10/10")) else { panic!("not admitted") };
        assert_eq!(after.zones[0].memory_group, Some(group));
    }
}

#[test]
fn only_an_older_kubelet_spreads_memory_over_a_zone_that_is_in_use_alone() {
    for (minor, want) in [(31, "4 0"), (32, "NoMemory")] {
        let rules = KubeletRules { minor_version: Some(minor), ..rules("best-effort") };
        assert_eq!(outcome(&rules, &["0/1", "10/10"]), want);
    }
}
