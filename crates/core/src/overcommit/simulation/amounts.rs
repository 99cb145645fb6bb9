//! Whatever happens to configs, reports, hardware and the Node, and with no guard to help.

use std::time::Duration;

use super::World;
use crate::overcommit::size::size;
use crate::overcommit::*;
use crate::{Amounts, PerResource, Quantity, Resource};

/// A world, and what an observer needs to judge it.
struct Run {
    world: World,
    random: fastrand::Rng,
    pods: Vec<Amounts>,
    /// The node as a scheduler or another client last read it.
    stale: NodeState,
    highest: Amounts,
    controller_up: bool,
    /// Whether the controller has seen an estimate since it last took the node on.
    has_reported: bool,
}

const RATIOS: [&str; 7] = ["1", "1.15", "1.5", "2", "3", "2,5", "NaN"];
const HIGHEST_RATIO: i128 = 3;
/// The node as built, with a small change, and resized.
const CPUS: [&str; 4] = ["30/32", "29/32", "13/17", "47/49"];
const MEMORY: [&str; 3] = ["120Gi/128Gi", "125829116Ki/134217724Ki", "59Gi/67Gi"];

impl Run {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn act(&mut self) {
        match self.random.u8(..17) {
            0 | 1 => {
                let ratios = [("cpu", self.pick(&RATIOS)), ("memory", self.pick(&RATIOS))];
                self.world.configure(&ratios);
            }
            2 if self.random.bool() => self.world.configs.clear(),
            2 => self.world.pool = self.pick(&["pool", "pool", "other", ""]),
            3..=6 => self.bind(),
            7 if !self.pods.is_empty() => drop(self.pods.swap_remove(self.random.usize(..self.pods.len()))),
            8 => self.world.write_status(self.world.node.status, self.world.labelled()),
            9 if self.stale.annotations.is_some() && self.world.node.annotations.is_some() => {
                self.world.write_status(self.stale.status, self.stale.status);
            }
            10 => self.resize(),
            11 => self.controller_up = self.random.u8(..4) > 0,
            12 => self.report(),
            13 => self.world.wait(self.random.u64(..40)),
            14 if self.controller_up && self.stale.annotations.is_some() && self.world.node.annotations.is_some() => {
                self.turn_terms_back()
            }
            _ => self.world.heartbeat(),
        }
        self.world.pods.requested = self.pods.iter().copied().sum();
        self.world.pods.granted = self.world.pods.requested;
    }

    /// The scheduler works from the node as it was before the controller's latest writes.
    fn bind(&mut self) {
        let memory = Quantity::from_bytes(self.random.u64(1..40) << 30);
        let pod = Amounts { cpu: Quantity::from_millis(self.random.i64(1..12_000)), memory };
        let view = if self.controller_up { &self.stale } else { &self.world.node };
        let total = self.world.pods.requested + pod;
        if !view.tainted && Resource::ALL.iter().all(|&r| total[r] <= view.status[r].allocatable) {
            self.pods.push(pod);
        }
    }

    /// Someone applies an old copy of the annotations, which no admission step sees.
    fn turn_terms_back(&mut self) {
        if let (Some(annotations), Some(stale)) = (&mut self.world.node.annotations, &self.stale.annotations) {
            annotations.enforced = stale.enforced;
        }
    }

    fn resize(&mut self) {
        let before = self.world.hardware;
        self.world.hardware.cpu = size(self.pick(&CPUS));
        self.world.hardware.memory = size(self.pick(&MEMORY));
        let after = self.world.hardware;
        let unmanaged = self.world.node.annotations.is_none();
        let lost = |r: Resource| after[r].capacity.times(10) < before[r].capacity.times(9);
        if unmanaged || Resource::ALL.into_iter().any(lost) {
            // Lost hardware, or a kubelet left to itself, ends every promise.
            self.pods.clear();
        }
        self.world.heartbeat();
        self.stale = self.world.node.clone();
    }

    fn report(&mut self) {
        let estimate = self.pick(&[None, Some("1.00"), Some("1.74"), Some("2.40")]);
        self.world.report = estimate.map_or_else(AgentReport::default, |estimate| AgentReport {
            estimates: PerResource::from_fn(|_| estimate.parse().ok()),
            expires: Some(self.world.now + Duration::from_secs(60)),
            pinned_cpus: Some(self.random.u32(..8)),
            ..AgentReport::default()
        });
    }

    fn check(&mut self, before: &NodeState) {
        let World { node, pods, hardware, report, now, .. } = &self.world;
        for r in Resource::ALL {
            let shown = node.status[r].allocatable;
            let physical = hardware[r].allocatable;
            assert!(shown >= pods.requested[r], "{r:?}: {shown} is advertised under {}", pods.requested[r]);
            assert!(shown <= self.highest[r].max(physical.times(HIGHEST_RATIO)), "{r:?}: the ratio compounded");
            assert_eq!(node.status[r].capacity, hardware[r].capacity, "{r:?}: the capacity is not physical");
            self.highest[r] = self.highest[r].max(shown);
            let believed =
                node.annotations.as_ref().map_or(node.status[r], |annotations| annotations.enforced[r].physical);
            let is_real = |field| CPUS.iter().chain(&MEMORY).any(|real| size(real)[field] == believed[field]);
            assert!(StatusField::ALL.into_iter().all(is_real), "{r:?}: {believed:?} passes for physical");
            let Some(annotations) = &node.annotations else { continue };
            let report_is_stale = report.expires.is_none_or(|expires| *now >= expires);
            if self.controller_up && self.has_reported && report_is_stale {
                assert_eq!(annotations.enforced[r].ratio, Ratio::ONE, "{r:?}: a stale report still amplifies");
            }
        }
        self.has_reported =
            node.annotations.is_some() && (self.has_reported || (self.controller_up && report.expires.is_some()));
        let in_no_pool = self.world.pool != "pool" || self.world.configs.is_empty();
        if in_no_pool && before.annotations.is_none() && !before.tainted {
            assert_eq!(node, before, "a node in no pool was touched");
        }
    }
}

#[test]
fn no_sequence_of_events_breaks_the_rules() {
    for seed in 0..500 {
        println!("seed {seed}");
        let world = World { guard: Guard::Silent, ..World::new() };
        let stale = world.node.clone();
        let random = fastrand::Rng::with_seed(seed);
        let mut run = Run {
            world,
            random,
            pods: Vec::new(),
            stale,
            highest: Amounts::default(),
            controller_up: true,
            has_reported: false,
        };
        for _ in 0..200 {
            run.act();
            run.world.pods.unguarded = Amounts::from_fn(|_| Quantity::from_units(run.pick(&[0, 100])));
            let before = run.world.node.clone();
            if run.controller_up {
                run.world.settle();
            }
            run.check(&before);
            run.stale = before;
        }

        run.world.configs.clear();
        run.world.pods = PodDemand::default();
        for _ in 0..3 {
            run.world.settle();
            run.world.heartbeat();
            run.world.wait(5);
        }
        let plain = NodeState { status: run.world.hardware, ..NodeState::default() };
        assert_eq!(run.world.node, plain, "marks were left behind");
    }
}
