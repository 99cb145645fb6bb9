use super::super::{ContainerFacts, Device, MemoryBlock, NumaNode};
use super::*;

const GIB: u64 = 1 << 30;
const GPU: &str = "example.com/gpu";

/// Two zones of four CPUs and 8 GiB, with the given ids. CPU 0 is reserved.
fn node(ids: [u32; 2]) -> Observation {
    let numa = |cpus: &str| NumaNode { cpus: cpus.parse().unwrap(), memory: Some(8 * GIB), ..NumaNode::default() };
    let machine = Machine { nodes: ids.into_iter().zip([numa("0-3"), numa("4-7")]).collect(), ..Machine::default() };
    Observation {
        allocatable: Allocations { cpus: "1-7".parse().unwrap(), ..machine.everything() },
        machine,
        pods: Some(BTreeMap::new()),
        ..Observation::default()
    }
}

fn cpus(list: &str) -> Allocations {
    Allocations { cpus: list.parse().unwrap(), ..Allocations::default() }
}

fn memory(gib: u64, zones: &[u32]) -> Allocations {
    let block = MemoryBlock { resource: "memory".into(), bytes: gib * GIB, zones: zones.iter().copied().collect() };
    Allocations { memory: vec![block], ..Allocations::default() }
}

fn gpu(id: &str, zones: &[u32]) -> Device {
    Device { resource: GPU.into(), id: id.into(), zone: zones.first().copied() }
}

fn pinned() -> ContainerFacts {
    ContainerFacts { name: "main".into(), may_be_pinned: true, ..ContainerFacts::default() }
}

impl Observation {
    fn aligned(&self, settings: &Settings) -> Topology {
        self.topology(Some(&ManagerPolicy { policy: "single-numa-node".into(), ..ManagerPolicy::default() }), settings)
    }

    fn listing(mut self, name: &str, holdings: Allocations) -> Self {
        let pod = PodAllocations { containers: [("main".into(), holdings)].into(), ..PodAllocations::default() };
        self.listed.insert(PodKey::new("ns", name), pod);
        self
    }

    fn knowing(mut self, name: &str, phase: Phase, container: ContainerFacts) -> Self {
        self.pods.get_or_insert_default().insert(
            PodKey::new("ns", name),
            PodFacts { uid: String::new(), phase, containers: vec![container], ..PodFacts::default() },
        );
        self
    }

    fn available(&self, resource: &str) -> Vec<u64> {
        self.aligned(&Settings::default()).zones.values().map(|zone| zone.resources[resource].available).collect()
    }

    fn hashed(&self, how: FingerprintSettings) -> String {
        let topology = self.aligned(&Settings { fingerprint: Some(how), ..Settings::default() });
        assert!(topology.attributes.contains(&(attribute::FINGERPRINT.into(), fingerprint(&topology.hashed_pods))));
        topology.hashed_pods.iter().map(|pod| pod.name.as_str()).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn zones_keep_the_kernels_sparse_ids() {
    let seen = node([0, 8]).listing("a", cpus("4-5")).listing("b", memory(3, &[8]));
    assert!(seen.aligned(&Settings::default()).zones.keys().eq(&[0, 8]));
    assert_eq!((seen.available("cpu"), seen.available("memory")), (vec![3, 2], vec![8 * GIB, 5 * GIB]));
}

#[test]
fn an_excluded_resource_is_in_no_zone_even_while_a_pod_holds_it() {
    let settings = Settings { excluded_resources: ["cpu".into()].into(), ..Settings::default() };
    let topology = node([0, 1]).listing("a", cpus("1")).aligned(&settings);
    assert!(topology.zones.values().all(|zone| zone.resources.keys().eq(["memory"])));
}

#[test]
fn a_device_near_two_zones_is_taken_from_each_once() {
    let mut seen = node([0, 1]);
    seen.allocatable.devices = vec![gpu("both", &[0]), gpu("both", &[1]), gpu("anywhere", &[]), gpu("unknown", &[7])];
    assert_eq!(seen.available(GPU), [1, 1]);
    let devices = vec![gpu("both", &[0]), gpu("both", &[1]), gpu("unhealthy", &[0])];
    assert_eq!(seen.listing("a", Allocations { devices, ..Allocations::default() }).available(GPU), [0, 0]);
}

#[test]
fn a_pod_that_only_the_kubelet_knows_is_subtracted() {
    assert_eq!(node([0, 1]).listing("static", cpus("1-2")).available("cpu"), [1, 4]);
}

#[test]
fn a_finished_pod_that_an_old_kubelet_still_lists_holds_nothing() {
    let seen = node([0, 1]).listing("job", cpus("1-3")).listing("next", cpus("1"));
    assert_eq!(seen.available("cpu"), [0, 4], "a CPU that is listed twice counts once");
    assert_eq!(seen.knowing("job", Phase::Finished, pinned()).available("cpu"), [2, 4]);
}

#[test]
fn a_zone_whose_cpus_are_all_reserved_still_lists_cpu() {
    let mut seen = node([0, 1]);
    seen.allocatable.cpus = "4-7".parse().unwrap();
    let cpu = seen.aligned(&Settings::default()).zones[&0].resources["cpu"];
    assert_eq!((cpu.capacity, cpu.allocatable, cpu.available), (4, 0, 0));
}

#[test]
fn memory_that_spans_zones_fills_the_lowest_first() {
    assert_eq!(node([0, 1]).listing("a", memory(10, &[0, 1])).available("memory"), [0, 6 * GIB]);
    let mixed = node([0, 1]).listing("a", memory(10, &[0, 1])).listing("b", memory(2, &[0]));
    assert_eq!(mixed.available("memory"), [0, 4 * GIB]);
}

#[test]
fn a_pod_level_allocation_includes_its_containers() {
    let mut seen = node([0, 1]).listing("a", Allocations { memory: memory(1, &[0]).memory, ..cpus("2") });
    seen.listed
        .values_mut()
        .for_each(|pod| pod.pod_level = Allocations { memory: memory(3, &[0]).memory, ..cpus("2-5") });
    assert_eq!((seen.available("cpu"), seen.available("memory")), (vec![1, 2], vec![5 * GIB, 8 * GIB]));
}

#[test]
fn watching_one_namespace_narrows_the_count_but_not_the_fingerprint() {
    let fingerprint = Some(FingerprintSettings::default());
    let settings = Settings { counted_namespace: Some("other".into()), fingerprint, ..Settings::default() };
    let topology = node([0, 1]).listing("a", cpus("1")).knowing("a", Phase::Running, pinned()).aligned(&settings);
    assert_eq!((topology.zones[&0].resources["cpu"].available, topology.hashed_pods.len()), (3, 1));
}

#[test]
fn hashes_the_pods_that_the_scheduler_hashes() {
    let mut seen = node([0, 1]);
    for (name, phase, listed) in [
        ("running", Some(Phase::Running), true),
        ("starting", Some(Phase::Pending), true),
        ("not-yet-listed", Some(Phase::Running), false),
        ("done-new-kubelet", Some(Phase::Finished), false),
        ("done-old-kubelet", Some(Phase::Finished), true),
        ("no-mirror", None, true),
    ] {
        seen = if listed { seen.listing(name, Allocations::default()) } else { seen };
        seen = if let Some(phase) = phase { seen.knowing(name, phase, pinned()) } else { seen };
    }
    assert_eq!(seen.hashed(FingerprintSettings::default()), "done-new-kubelet done-old-kubelet running");
    assert_eq!(seen.hashed(FingerprintSettings { informer: Informer::Shared, ..Default::default() }), "running");
    assert!(seen.misses_a_running_pod() && !seen.is_consistent());
    seen.pods = None;
    assert_eq!(seen.hashed(FingerprintSettings::default()), "done-old-kubelet no-mirror running starting");
}

#[test]
fn exclusive_means_what_the_scheduler_reads_from_the_spec() {
    let requesting = |name: &str| ContainerFacts { extended_resources: vec![name.into()], ..ContainerFacts::default() };
    let mut seen = node([0, 1]);
    seen.allocatable.devices = vec![gpu("0", &[0])];
    for (name, container) in [
        ("burstable", ContainerFacts::default()),
        ("fractional", pinned()),
        ("gpu", requesting(GPU)),
        ("init-gpu", ContainerFacts { runs_to_completion: true, ..requesting(GPU) }),
        ("licence", requesting("example.com/licence")),
    ] {
        seen = seen.listing(name, Allocations::default()).knowing(name, Phase::Running, container);
    }
    for (exclusive_rule, want) in
        [(ExclusiveRule::Broad, "fractional gpu init-gpu licence"), (ExclusiveRule::Narrow, "fractional gpu")]
    {
        let how = FingerprintSettings { method: Method::WithExclusiveResources, exclusive_rule, ..Default::default() };
        assert_eq!(seen.hashed(how), want);
    }
}

#[test]
fn warns_of_managers_that_are_off_only_where_the_scheduler_filters() {
    let seen = Observation { allocatable: Allocations::default(), ..node([0, 1]) };
    assert_eq!(seen.aligned(&Settings::default()).warnings, Warning::ALL);
    assert_eq!(seen.topology(Some(&ManagerPolicy::default()), &Settings::default()).warnings, []);
    assert_eq!(node([0, 1]).aligned(&Settings::default()).warnings, []);
}

#[test]
fn names_the_policy_in_both_the_old_and_the_new_way() {
    for (policy, scope, legacy) in [
        ("single-numa-node", "container", "SingleNUMANodeContainerLevel"),
        ("restricted", "pod", "RestrictedPodLevel"),
        ("best-effort", "container", "BestEffortContainerLevel"),
        ("none", "pod", "None"),
    ] {
        let policy = ManagerPolicy { policy: policy.into(), scope: scope.into(), max_numa_nodes: Some(16) };
        let want = [policy.policy.as_str(), scope, "16"];
        let topology = node([0, 1]).topology(Some(&policy), &Settings::default());
        assert_eq!(topology.legacy_policy.as_deref(), Some(legacy));
        assert!(topology.attributes.iter().map(|(_, value)| value).eq(want));
    }
}

#[test]
fn placement_counts_the_schedulers_containers_or_is_withheld() {
    let settings = Settings { placement: true, ..Settings::default() };
    let metadata = |topology: &Topology| {
        topology
            .attributes
            .iter()
            .find(|(name, _)| name == attribute::PLACEMENT_METADATA)
            .map(|(_, value)| value.clone())
    };
    let mut seen = node([0, 8]).knowing("job", Phase::Finished, pinned());
    for (name, cpu) in [("a", "1"), ("b", "4"), ("c", "5"), ("d", "6")] {
        seen = seen.listing(name, cpus(cpu)).knowing(name, Phase::Running, pinned());
    }
    let topology = seen.aligned(&settings);
    assert_eq!(metadata(&topology).unwrap(), "npv0v001::ve=leb89::cc=5::nn=9::bn=8");
    assert_eq!(topology.zones[&0].attributes, [(attribute::PLACEMENT_VECTOR.into(), "$#".into())]);
    assert_eq!(topology.zones[&8].attributes, []);

    let nowhere = seen.listing("e", Allocations::default()).knowing("e", Phase::Running, pinned());
    assert_eq!(metadata(&nowhere.aligned(&settings)), None);
}
