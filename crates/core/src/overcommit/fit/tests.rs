use super::super::simulation::World;
use super::*;
use crate::quantity::q;

fn cpus(amount: &str) -> Amounts {
    Amounts { cpu: q(amount), memory: q("1Gi") }
}

fn pod(amount: &str) -> Candidate<'static> {
    Candidate { holder: "pod".into(), requests: cpus(amount), ..Candidate::default() }
}

/// A node that advertises 50 under a target of 36, and whose pods have just gone down to `cpus`.
fn stepping_down(cpus: &str) -> World {
    let mut world = World::doubled("50");
    world.set_ratio("1.2");
    world.pods.granted.cpu = q(cpus);
    world
}

fn verdict(world: &World, movement: Movement, pod: &Candidate<'_>) -> &'static str {
    match fit(&world.node, &world.pods, &movement, None, pod, world.now) {
        Fit::Yes => "yes",
        Fit::Wait => "wait",
        Fit::No(refusal) => Refusal::LABELS.into_iter().find(|&it| it == refusal.label()).unwrap(),
    }
}

#[test]
fn a_pod_must_fit_under_the_target_and_on_the_machine() {
    for (case, world, pod, want) in [
        ("there is room", World::doubled("50"), pod("10"), "yes"),
        ("the scheduler saw an earlier amount", World::doubled("50"), pod("11"), "full"),
        ("the room that a pod has left", stepping_down("40"), pod("1"), "held_up"),
        ("it asks for none of what is short", stepping_down("50"), pod("0"), "yes"),
        ("the last step, which fits", stepping_down("30"), pod("6"), "yes"),
        ("the last step, which does not", stepping_down("30"), pod("7"), "full"),
        ("as large as the machine", World::doubled("0"), pod("30"), "yes"),
        ("larger than the machine", World::doubled("0"), pod("40"), "larger_than_node"),
        ("a node in no pool", World::new(), pod("40"), "yes"),
    ] {
        assert_eq!(verdict(&world, Movement::default(), &pod), want, "{case}");
    }
}

#[test]
fn reserved_room_is_its_holders_alone() {
    let nominated = Claim::Nominated { priority: 5 };
    let urgent = Candidate { priority: 6, ..pod("8") };
    for (case, ratio, holder, reserved, claim, pod, want) in [
        ("its holder, on a held-up node", "1", "pod", "4", nominated, pod("4"), "yes"),
        ("but not beyond the allocatable", "1", "pod", "4", nominated, pod("5"), "full"),
        ("another pod, on a held-up node", "1", "other", "4", nominated, pod("4"), "held_up"),
        ("beside it", "2", "other", "4", nominated, pod("6"), "yes"),
        ("in it", "2", "other", "4", nominated, pod("8"), "reserved"),
        ("in it, with a higher priority", "2", "other", "4", nominated, urgent, "yes"),
        ("in a DaemonSet's", "2", "other", "4", Claim::DaemonPending, pod("8"), "reserved"),
        ("a DaemonSet that does not fit has none", "2", "other", "11", Claim::DaemonPending, pod("8"), "yes"),
    ] {
        let mut world = World::doubled("50");
        world.expect(holder, reserved, claim);
        world.set_ratio(ratio);
        assert_eq!(verdict(&world, Movement::default(), &pod), want, "{case}");
    }
}

#[test]
fn a_daemon_that_has_left_keeps_others_out() {
    let mut world = World::doubled("59500m");
    world.set_daemon(true, false);
    let Fit::No(refusal) = fit(&world.node, &world.pods, &Movement::default(), None, &pod("100m"), world.now) else {
        panic!("it fits");
    };
    assert_eq!(
        refusal.to_string(),
        "the pod requests cpu 100m, and the room that is left is reserved: 500m of it for cni"
    );
    assert_eq!(verdict(&world, Movement::default(), &Candidate { holder: "cni".into(), ..pod("500m") }), "yes");
}

#[test]
fn a_pod_waits_while_the_room_that_it_needs_is_changing() {
    let allocatable = |cpus| Some(Amounts { cpu: q(cpus), memory: q("120Gi") });
    let still = Movement::default();
    let blind = Movement { is_in_a_blind_spell: true, ..still };
    for (case, movement, cpus, want) in [
        ("a fall that leaves it room", Movement { writing: allocatable("55"), ..still }, "5", "yes"),
        ("a fall that does not", Movement { writing: allocatable("55"), ..still }, "6", "wait"),
        ("a rise that the scheduler saw first", Movement { writing: allocatable("90"), ..still }, "20", "wait"),
        (
            "a rise that the kubelet may not have seen",
            Movement { before_rise: allocatable("55"), ..still },
            "6",
            "wait",
        ),
        ("the pod does not need that rise", Movement { before_rise: allocatable("55"), ..still }, "5", "yes"),
        ("a rise after an outage", Movement { before_rise: allocatable("55"), ..blind }, "6", "unsettled"),
        ("the pod does not need that one", Movement { before_rise: allocatable("55"), ..blind }, "5", "yes"),
        ("a fall as one begins", Movement { writing: allocatable("55"), ..blind }, "6", "wait"),
    ] {
        assert_eq!(verdict(&World::doubled("50"), movement, &pod(cpus)), want, "{case}");
    }
}

#[test]
fn a_node_that_has_just_been_let_go_is_still_guarded() {
    let mut world = World::new();
    world.pods.granted.cpu = q("25");
    assert_eq!(verdict(&world, Movement { fell_lately: true, ..Movement::default() }, &pod("10")), "full");
}

#[test]
fn a_daemon_set_awaits_a_raise_only_on_a_held_up_node() {
    let mut raised_for_another = stepping_down("50");
    raised_for_another.expect("other", "1", Claim::DaemonPending);
    let mut out_of_memory = stepping_down("50");
    out_of_memory.pods.granted.memory = q("120Gi");
    for (case, world, requests, want) in [
        ("the room is another DaemonSet's", raised_for_another, "1", true),
        ("no raise gives it memory", out_of_memory, "1", false),
        ("held up", stepping_down("50"), "1", true),
        ("its predecessor has left", stepping_down("49"), "1", false),
        ("merely full", World::doubled("60"), "1", false),
        ("it could never run", stepping_down("50"), "31", false),
    ] {
        assert_eq!(
            awaits_raise(&world.node, &world.pods, &Movement::default(), &pod(requests), world.now),
            want,
            "{case}"
        );
    }
}

#[test]
fn a_pinned_pod_may_not_push_the_shared_pool_past_its_ratio() {
    let container = crate::placement::ContainerShape {
        role: crate::overcommit::ContainerRole::App,
        cpus: 7,
        memory: Default::default(),
        has_fractional_bytes: false,
        devices: Default::default(),
    };
    let shape = PodShape { containers: vec![container], has_pod_level_resources: false };
    let pinned = Candidate { shape: Some(&shape), ..pod("7") };
    for (case, pinned_cpus, taken, pod, want) in [
        ("the first leaves 23 CPUs for 32", Some(0), "32", pinned.clone(), "yes"),
        ("the second leaves 16 for 32", Some(7), "39", pinned.clone(), "yes"),
        ("a third in a smaller pool", Some(7), "40", pinned.clone(), "shared_pool"),
        ("but it has preempted", Some(7), "40", Candidate { has_preempted: true, ..pinned.clone() }, "yes"),
        ("the kubelet pins nothing", None, "46", pinned.clone(), "yes"),
        ("a shared pod, before the report has the pinned ones", Some(14), "46", pod("1"), "full"),
    ] {
        let mut world = World::doubled(taken);
        world.pods.pinned_cpus = pinned_cpus;
        assert_eq!(verdict(&world, Movement::default(), &pod), want, "{case}");
    }
}
