use super::super::simulation::World;
use super::super::size::size;
use super::*;
use crate::quantity::q;

impl World {
    /// The node at twice its 30 CPUs, with running pods that request `cpus`.
    fn doubled(cpus: &str) -> Self {
        let mut world = Self::new();
        world.set_ratio("2");
        world.run(cpus);
        world
    }

    fn set_ratio(&mut self, cpu: &str) {
        self.configure(&[("cpu", cpu)]);
        self.settle();
    }

    fn run(&mut self, cpus: &str) {
        self.load.requested.cpu = q(cpus);
        self.load.admitted.cpu = q(cpus);
        self.settle();
    }

    fn set_daemon(&mut self, tolerant: bool, present: bool) {
        let share = Amounts { cpu: q("500m"), memory: q("0") };
        self.load.daemons.insert("cni".into(), Daemon { share, tolerant, left_at: (!present).then_some(self.now) });
    }

    #[track_caller]
    fn shows(&self, cpus: &str, tainted: bool) {
        assert_eq!((self.node.status.cpu.allocatable, self.node.tainted), (q(cpus), tainted));
    }
}

#[test]
fn a_ratio_change_that_endangers_nothing_is_one_write() {
    let mut world = World::doubled("10");
    assert_eq!((world.node.status.cpu, world.node.status.memory), (size("60/64"), world.hardware.memory));
    world.set_ratio("1.2");
    world.wait(3600);
    world.heartbeat();
    world.settle();
    assert_eq!((world.node.status.cpu, world.writes), (size("36/38400m"), 2));
}

#[test]
fn a_node_steps_down_with_its_pods() {
    let mut world = World::doubled("50");
    world.set_ratio("1.2");
    world.shows("50", true);
    world.run("40");
    world.shows("40", true);
    world.run("30");
    world.shows("36", false);
}

#[test]
fn the_taint_goes_up_before_room_is_taken_from_waiting_pods() {
    let mut world = World::doubled("10");
    world.load.waiting.cpu = q("40");
    world.set_ratio("1.2");
    world.shows("60", true);
    assert_eq!(world.decision().unwrap().recheck_at, Some(world.now + FENCE));
    world.wait(2);
    world.settle();
    world.shows("36", false);
}

#[test]
fn a_pod_bound_as_the_amount_fell_is_covered_up_to_what_was_advertised() {
    let mut world = World::doubled("30");
    world.set_ratio("1.2");
    for (requested, want) in [("40", "40"), ("75", "60")] {
        world.load.requested.cpu = q(requested);
        world.settle();
        world.shows(want, true);
    }
}

#[test]
fn long_after_a_fall_only_pods_that_the_kubelet_accepted_lift_the_node() {
    let mut world = World::doubled("30");
    world.set_ratio("1.2");
    world.wait(61);
    world.load.requested.cpu = q("55");
    world.settle();
    world.shows("36", false);
    world.run("55");
    world.shows("55", true);
}

#[test]
fn a_daemon_keeps_its_share_for_ten_minutes() {
    let mut world = World::doubled("50500m");
    world.set_daemon(true, true);
    world.set_ratio("1");
    world.set_daemon(true, false);
    world.run("50");
    assert_eq!(world.decision().unwrap().recheck_at, Some(world.now + DAEMON_GRACE));
    for (seconds, want) in [(599, "50500m"), (1, "50")] {
        world.wait(seconds);
        world.settle();
        world.shows(want, true);
    }
}

#[test]
fn a_daemon_that_left_while_the_controller_was_down_keeps_its_share() {
    let mut world = World::doubled("50500m");
    world.set_daemon(true, true);
    world.set_ratio("1");
    world.load.daemons.clear();
    world.run("50");
    world.shows("50500m", true);
    world.wait(600);
    world.settle();
    world.shows("50", true);
}

#[test]
fn the_taint_lifts_for_a_daemon_that_does_not_tolerate_it() {
    let mut world = World::doubled("50500m");
    world.set_ratio("1");
    world.set_daemon(false, false);
    world.run("50");
    world.shows("50500m", false);
    world.set_daemon(false, true);
    world.run("50500m");
    world.shows("50500m", true);
}

#[test]
fn the_marks_leave_once_an_unselected_node_is_back_at_its_physical_size() {
    let mut world = World::doubled("50");
    world.configs.clear();
    world.settle();
    world.shows("50", true);
    world.run("30");
    assert!(world.node.annotations.is_some());
    world.wait(5);
    world.settle();
    assert_eq!(world.node, World::new().node);
    assert_eq!(world.decision(), None);
}

#[test]
fn a_larger_reservation_keeps_the_floor_and_lost_hardware_does_not() {
    for (hardware, want, tainted) in [("28/32", "58", true), ("14/16", "28", false)] {
        let mut world = World::doubled("58");
        world.hardware.cpu = size(hardware);
        world.heartbeat();
        world.settle();
        world.shows(want, tainted);
    }
}

#[test]
fn growth_to_exactly_the_advertised_size_is_found() {
    for (before, after, machine, want) in [("30/32", "62/64", "0", "124/128"), ("32/32", "64/64", "64", "128/128")] {
        let mut world = World::new();
        world.hardware.cpu = size(before);
        world.node.status.cpu = size(before);
        world.set_ratio("2");
        world.hardware.cpu = size(after);
        world.report.machine.cpu = q(machine);
        for _ in 0..2 {
            world.heartbeat();
            world.settle();
        }
        assert_eq!(world.node.status.cpu, size(want));
    }
}

#[test]
fn a_stale_report_of_a_larger_machine_raises_nothing() {
    let mut world = World::doubled("0");
    world.report.machine.cpu = q("64");
    world.settle();
    world.heartbeat();
    world.settle();
    world.shows("59999m", false);
}

#[test]
fn without_an_admission_step_nothing_grows_but_the_floor_is_restored() {
    let mut world = World::doubled("50");
    world.enforced = false;
    world.set_ratio("3");
    world.shows("60", false);
    world.heartbeat();
    assert!(world.node.has_drifted());
    world.settle();
    assert_eq!(world.node.status.cpu.allocatable, q("50"));
    world.enforced = true;
    world.settle();
    world.shows("90", false);
}

#[test]
fn a_node_that_katalyst_amplified_keeps_its_amount_or_steps_down_safely() {
    for (configured, want, tainted) in [(true, "60", false), (false, "50", true)] {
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
        world.shows(want, tainted);
    }
}

#[test]
fn a_node_that_has_not_stated_its_size_is_left_alone() {
    let mut world = World::new();
    world.node.status = PerResource::default();
    world.configure(&[("cpu", "2")]);
    assert_eq!(world.decision(), None);
}
