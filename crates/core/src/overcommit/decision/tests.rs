use super::super::simulation::World;
use super::super::size::size;
use super::*;
use crate::overcommit::{BlindSpell, Blindness, DAEMON_GRACE, Daemon, KatalystAnnotations};
use crate::quantity::q;

impl World {
    /// The node at twice its 30 CPUs, with running pods that request `cpus`.
    pub(in crate::overcommit) fn doubled(cpus: &str) -> Self {
        let mut world = Self::new();
        world.set_ratio("2");
        world.run(cpus);
        world
    }

    pub(in crate::overcommit) fn set_ratio(&mut self, cpu: &str) {
        self.configure(&[("cpu", cpu)]);
        self.settle();
    }

    /// The pods that are bound come to `cpus`, and the kubelet has accepted no more than before.
    fn bind(&mut self, cpus: &str) {
        self.pods.requested.cpu = q(cpus);
        self.pods.granted.cpu = q(cpus);
        self.settle();
    }

    pub(in crate::overcommit) fn run(&mut self, cpus: &str) {
        self.pods.accepted.cpu = q(cpus);
        self.bind(cpus);
    }

    pub(in crate::overcommit) fn set_daemon(&mut self, tolerant: bool, present: bool) {
        let share = Amounts { cpu: q("500m"), memory: q("0") };
        self.pods.daemons.insert("cni".into(), Daemon { share, tolerant, left_at: (!present).then_some(self.now) });
    }

    pub(in crate::overcommit) fn expect(&mut self, holder: &str, cpus: &str, claim: Claim) {
        let requests = Amounts { cpu: q(cpus), memory: q("0") };
        self.pods.incoming.push(Reservation { holder: holder.into(), requests, claim, tolerant: false });
        self.settle();
    }

    fn blind_for(&mut self, seconds: u64, cpus_before_fall: &str) {
        let before_fall = Amounts { cpu: q(cpus_before_fall), memory: q("0") };
        let spell = BlindSpell { from: self.now, until: self.now + std::time::Duration::from_secs(seconds) };
        self.pods.blindness = Some(Blindness { spell, before_fall });
        self.settle();
    }

    fn settle_after(&mut self, seconds: u64) {
        self.wait(seconds);
        self.settle();
    }

    #[track_caller]
    fn shows(&self, cpus: &str, tainted: bool) {
        assert_eq!((self.node.status.cpu.allocatable, self.node.tainted), (q(cpus), tainted));
    }
}

#[test]
fn a_ratio_change_that_endangers_nothing_is_one_write() {
    let mut world = World::doubled("10");
    assert_eq!((world.node.status.cpu, world.node.status.memory), (size("60/32"), world.hardware.memory));
    world.set_ratio("1.2");
    world.wait(3600);
    world.heartbeat();
    world.settle();
    assert_eq!((world.node.status.cpu, world.writes), (size("36/32"), 2));
}

#[test]
fn a_node_steps_down_with_its_pods_and_is_tainted_only_while_the_guard_is_silent() {
    let mut world = World::doubled("50");
    world.set_ratio("1.2");
    world.shows("50", false);
    for (guard, pods, want, tainted) in
        [(Guard::Silent, "45", "45", true), (Guard::Answers, "40", "40", false), (Guard::Silent, "30", "36", false)]
    {
        world.guard = guard;
        world.run(pods);
        world.shows(want, tainted);
    }
}

#[test]
fn a_replacement_raises_its_node_past_the_estimate_up_to_the_ceiling() {
    for (case, estimate_lasts, guard, cpus, want) in [
        ("it fits as it is", 60, Guard::Answers, "2", "36"),
        ("it needs more", 60, Guard::Answers, "10", "44"),
        ("more than the ceiling", 60, Guard::Answers, "28", "60"),
        ("another pod could take its room", 60, Guard::Silent, "10", "36"),
        ("the estimate has expired", 1, Guard::Answers, "10", "34"),
    ] {
        let mut world = World { guard, ..World::doubled("34") };
        world.report.estimates.cpu = "1.2".parse().ok();
        world.report.expires = Some(world.now + std::time::Duration::from_secs(estimate_lasts));
        world.settle();
        world.settle_after(2);
        world.expect("replacement/ns/web", cpus, Claim::Replacement { until: world.now + DAEMON_GRACE });
        assert_eq!(world.node.status.cpu.allocatable, q(want), "{case}");
    }
}

#[test]
fn a_node_that_was_relieved_takes_no_pod_into_the_freed_room_until_it_has_rested() {
    let mut world = World::doubled("50");
    world.node.rests_until.cpu = Some(world.now + std::time::Duration::from_secs(600));
    world.run("40");
    world.shows("40", false);
    assert_eq!(world.decision().unwrap().recheck_at, world.node.rests_until.cpu);
    world.settle_after(600);
    world.shows("60", false);
}

#[test]
fn a_fall_waits_for_the_bindings_that_the_guard_does_not_see() {
    for guard in [Guard::Answers, Guard::Silent] {
        let mut world = World { guard, ..World::doubled("10") };
        world.pods.unguarded.cpu = q("40");
        world.set_ratio("1.2");
        world.shows("60", guard == Guard::Silent);
        assert_eq!(world.decision().unwrap().recheck_at, Some(world.now + std::time::Duration::from_secs(2)));
        world.settle_after(2);
        world.shows("36", false);
    }
}

#[test]
fn a_pod_bound_as_the_amount_fell_is_covered_up_to_what_was_advertised() {
    let mut world = World::doubled("30");
    world.set_ratio("1.2");
    for (bound, want) in [("40", "40"), ("75", "60")] {
        world.bind(bound);
        world.shows(want, false);
    }
}

#[test]
fn long_after_a_fall_only_pods_that_the_kubelet_accepted_lift_the_node() {
    let mut world = World::doubled("30");
    world.set_ratio("1.2");
    world.wait(61);
    world.bind("55");
    world.shows("36", false);
    world.run("55");
    world.shows("55", false);
}

#[test]
fn pods_that_the_kubelet_accepted_count_after_the_annotations_were_lost() {
    for status in ["30/32", "50/32"] {
        let mut world = World::doubled("50");
        world.set_ratio("1.2");
        world.node = World::new().node;
        world.node.status.cpu = size(status);
        world.settle();
        world.shows("50", false);
        world.heartbeat();
        world.run("10");
        world.shows("36", false);
    }
}

#[test]
fn asking_for_a_resize_raises_nothing() {
    let mut world = World::doubled("30");
    world.set_ratio("1");
    world.pods.requested.cpu = q("60");
    for seconds in [0, 61] {
        world.settle_after(seconds);
        world.shows("30", false);
    }
}

#[test]
fn a_deferred_resize_counts_only_while_a_pod_has_to_fit_beside_it() {
    for (claim, want) in
        [(None, "42"), (Some(Claim::Nominated { priority: 0 }), "50"), (Some(Claim::DaemonPending), "53")]
    {
        let mut world = World::doubled("50");
        world.set_ratio("1");
        world.pods.deferred.cpu = q("8");
        if let Some(claim) = claim {
            world.pods.requested.cpu = q("42");
            world.expect("new", "3", claim);
        }
        world.run("42");
        world.shows(want, false);
    }
}

#[test]
fn the_room_of_a_victim_is_kept_for_the_pod_that_preempted_it() {
    let mut world = World::doubled("50");
    world.set_ratio("1");
    world.pods.victim_left_at = Some(world.now);
    world.run("46");
    world.shows("50", false);
    world.expect("critical", "3", Claim::Nominated { priority: 0 });
    world.settle_after(3);
    world.shows("49", false);
}

#[test]
fn after_an_outage_a_node_rises_at_once_and_falls_only_when_the_scheduler_can_see_it() {
    let mut world = World::doubled("40");
    world.blind_for(20, "0");
    world.set_ratio("3");
    world.run("40");
    world.shows("90", false);
    world.set_ratio("1");
    world.settle_after(19);
    world.shows("90", false);
    world.settle_after(1);
    world.shows("40", false);
}

#[test]
fn a_fall_that_the_scheduler_may_have_missed_is_taken_back_unless_hardware_was_lost() {
    let mut world = World::doubled("50");
    world.set_ratio("1");
    world.run("40");
    world.blind_for(20, "50");
    world.shows("50", false);
    world.settle_after(20);
    world.shows("40", false);

    let mut shrunk = World::doubled("10");
    shrunk.hardware.cpu = size("14/16");
    shrunk.heartbeat();
    shrunk.blind_for(20, "60");
    shrunk.shows("28", false);
}

#[test]
fn in_a_blind_spell_the_taint_still_lets_a_daemon_set_replace_its_pod() {
    let mut world = World { guard: Guard::Silent, ..World::doubled("50") };
    world.set_ratio("1");
    world.blind_for(100, "0");
    world.run("40");
    world.shows("50", true);
    world.set_daemon(false, false);
    world.settle();
    world.shows("50", false);
}

#[test]
fn only_a_daemon_sets_pod_raises_a_node_and_only_one_that_is_held_up() {
    for (case, ratio, claim, cpus, want) in [
        ("a new DaemonSet", "1", Claim::DaemonPending, "1", "61"),
        ("the node is merely full", "2", Claim::DaemonPending, "1", "60"),
        ("the pod could never run", "1", Claim::DaemonPending, "31", "60"),
        ("a nominated pod", "1", Claim::Nominated { priority: 0 }, "1", "60"),
    ] {
        let mut world = World::doubled("60");
        world.set_ratio(ratio);
        world.expect("new", cpus, claim);
        assert_eq!(world.node.status.cpu.allocatable, q(want), "{case}");
    }
}

#[test]
fn a_daemon_keeps_its_share_for_a_minute_and_a_larger_replacement_gets_the_rest() {
    let departed = || {
        let mut world = World::doubled("50500m");
        world.set_daemon(true, true);
        world.set_ratio("1");
        world.set_daemon(true, false);
        world.run("50");
        world
    };
    let mut world = departed();
    assert_eq!(world.decision().unwrap().recheck_at, Some(world.now + DAEMON_GRACE));
    for (seconds, want) in [(59, "50500m"), (1, "50")] {
        world.settle_after(seconds);
        world.shows(want, false);
    }
    let mut world = departed();
    world.expect("cni", "2", Claim::DaemonPending);
    world.shows("52", false);
}

#[test]
fn a_daemon_that_left_while_the_controller_was_down_keeps_its_share() {
    let mut world = World::doubled("50500m");
    world.set_daemon(true, true);
    world.set_ratio("1");
    world.pods.daemons.clear();
    world.run("50");
    world.shows("50500m", false);
    world.settle_after(60);
    world.shows("50", false);
}

#[test]
fn the_taint_lifts_for_a_daemon_that_does_not_tolerate_it() {
    let mut world = World { guard: Guard::Silent, ..World::doubled("50500m") };
    world.set_ratio("1");
    world.set_daemon(false, false);
    world.run("50");
    world.shows("50500m", false);
    world.set_daemon(false, true);
    world.run("50500m");
    world.shows("50500m", true);
}

#[test]
fn static_pods_with_no_mirror_count_even_after_the_report_is_lost() {
    for (requests, want, tainted) in [(Some(Amounts { cpu: q("4"), memory: q("0") }), "44", false), (None, "55", true)]
    {
        let mut world = World::doubled("40");
        world.report.unmirrored = Some(UnmirroredPods { count: 1, requests });
        world.settle();
        world.report.unmirrored = None;
        world.set_ratio("1");
        world.shows(want, tainted);
        world.report.unmirrored = Some(UnmirroredPods::default());
        world.settle();
        world.shows("40", false);
    }
}

#[test]
fn the_marks_leave_once_an_unselected_node_is_back_at_its_physical_size() {
    let mut world = World::doubled("50");
    world.configs.clear();
    world.settle();
    world.shows("50", false);
    world.run("30");
    assert!(world.node.annotations.is_some());
    world.wait(5);
    world.settle();
    assert_eq!(world.node, World::new().node);
    assert_eq!(world.decision(), None);
}

#[test]
fn a_larger_reservation_keeps_the_floor_and_lost_hardware_does_not() {
    for (hardware, want) in [("28/32", "58"), ("14/16", "28")] {
        let mut world = World::doubled("58");
        world.hardware.cpu = size(hardware);
        world.heartbeat();
        world.settle_after(3600);
        world.shows(want, false);
    }
}

#[test]
fn growth_to_exactly_the_advertised_size_is_found() {
    for (before, after, want) in [("30/32", "62/64", "124/64"), ("32/32", "64/64", "128/64")] {
        let mut world = World::new();
        world.hardware.cpu = size(before);
        world.node.status.cpu = size(before);
        world.set_ratio("2");
        world.hardware.cpu = size(after);
        for _ in 0..2 {
            world.heartbeat();
            world.settle();
        }
        assert_eq!(world.node.status.cpu, size(want));
    }
}

#[test]
fn without_an_admission_step_nothing_grows_but_the_floor_is_restored() {
    let mut world = World { admission: AdmissionStep::Unproven, ..World::doubled("50") };
    world.set_ratio("3");
    world.shows("60", false);
    world.heartbeat();
    assert!(world.node.has_drifted() && world.node.was_undone());
    world.settle();
    world.shows("50", false);
    world.admission = AdmissionStep::Works;
    world.settle();
    world.shows("90", false);
}

#[test]
fn when_the_admission_step_stays_away_nodes_step_down() {
    for (pods, want) in [("50", "50"), ("10", "30")] {
        let mut world = World { admission: AdmissionStep::Lost, ..World::doubled(pods) };
        world.settle();
        world.shows(want, false);
    }
}

#[test]
fn a_node_that_katalyst_amplified_keeps_its_amount_or_steps_down_safely() {
    for (configured, want) in [(true, "60/32"), (false, "50/32")] {
        let mut world = World::new();
        world.node.status.cpu = size("60/64");
        world.node.katalyst.cpu = KatalystAnnotations {
            original: size("30/32"),
            overcommit: size("60/64"),
            ..KatalystAnnotations::default()
        };
        if configured {
            world.configure(&[("cpu", "2")]);
        }
        world.run("50");
        assert_eq!(world.node.status.cpu, size(want));
    }
}

#[test]
fn a_node_that_has_not_stated_its_size_is_left_alone() {
    let mut world = World::new();
    world.node.status = PerResource::default();
    world.configure(&[("cpu", "2")]);
    assert_eq!(world.decision(), None);
}
