//! One node, its kubelet, a scheduler and the controller, played through the pure decisions.

use std::time::Duration;

use super::selection::config;
use super::size::size;
use super::*;
use crate::{Amounts, PerResource, Quantity, Resource, Timestamp};

pub(super) struct World {
    pub(super) hardware: PerResource<Size>,
    pub(super) node: NodeState,
    pub(super) configs: Vec<Config>,
    pub(super) report: AgentReport,
    pub(super) load: PodDemand,
    pub(super) enforced: bool,
    pub(super) now: Timestamp,
    pub(super) writes: usize,
}

impl World {
    /// A node with 30 of 32 CPUs allocatable, in a pool that has no config yet.
    pub(super) fn new() -> Self {
        let hardware = PerResource { cpu: size("30/32"), memory: size("120Gi/128Gi") };
        Self {
            hardware,
            node: NodeState { pool: "pool".into(), status: hardware, ..NodeState::default() },
            configs: Vec::new(),
            report: AgentReport::default(),
            load: PodDemand::default(),
            enforced: true,
            now: Timestamp::from_millis(1_000_000),
            writes: 0,
        }
    }

    pub(super) fn configure(&mut self, ratios: &[(&str, &str)]) {
        self.configs = vec![config("config", 0, "pool", ratios)];
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
    }

    pub(super) fn decision(&self) -> Option<Decision> {
        let configs = self.configs.iter().collect::<Vec<_>>();
        let Self { node, report, load, .. } = self;
        decide(&NodeInputs {
            node,
            configs: &configs,
            report,
            expected: Default::default(),
            load,
            enforced: self.enforced,
            now: self.now,
        })
    }

    /// One write by the controller. As on a real API server, status and taints cannot change together.
    pub(super) fn step(&mut self) -> bool {
        let Some(decision) = self.decision() else { return false };
        let before = self.node.clone();
        if decision.status == self.node.status {
            self.node.tainted = decision.tainted;
        }
        self.node.status = decision.status;
        self.node.annotations = decision.annotations;
        self.label();
        self.writes += usize::from(self.node != before);
        self.node != before
    }

    pub(super) fn settle(&mut self) {
        assert!((0..4).any(|_| !self.step()), "the controller keeps writing");
    }

    /// A write to the status by anyone but the controller, through the admission step.
    pub(super) fn write_status(&mut self, incoming: PerResource<Size>, labelled: PerResource<Size>) {
        let stored = std::mem::replace(&mut self.node.status, incoming);
        let Some(annotations) = self.node.annotations.as_mut().filter(|_| self.enforced) else { return };
        for r in Resource::ALL {
            let write = StatusWrite {
                stored: stored[r],
                incoming: incoming[r],
                labelled_advertised: labelled[r],
                ..StatusWrite::default()
            };
            annotations.enforced[r] = annotations.enforced[r].admit(r, &write);
            self.node.status[r] = annotations.enforced[r].advertised;
        }
        self.label();
    }

    pub(super) fn heartbeat(&mut self) {
        self.write_status(self.hardware, self.labelled());
    }

    fn labelled(&self) -> PerResource<Size> {
        PerResource::from_fn(|r| self.node.katalyst[r].overcommit)
    }

    fn label(&mut self) {
        for r in Resource::ALL {
            let overcommit = if self.node.annotations.is_some() { self.node.status[r] } else { Size::default() };
            self.node.katalyst[r] = KatalystAnnotations { overcommit, ..KatalystAnnotations::default() };
        }
    }
}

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
            2 => self.world.node.pool = self.pick(&["pool", "pool", "other", ""]).into(),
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
        self.world.load.requested = self.pods.iter().copied().sum();
        self.world.load.admitted = self.world.load.requested;
    }

    /// The scheduler works from the node as it was before the controller's latest writes.
    fn bind(&mut self) {
        let memory = Quantity::from_bytes(self.random.u64(1..40) << 30);
        let pod = Amounts { cpu: Quantity::from_millis(self.random.i64(1..12_000)), memory };
        let view = if self.controller_up { &self.stale } else { &self.world.node };
        let total = self.world.load.requested + pod;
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
        let World { node, load, hardware, report, now, .. } = &self.world;
        for r in Resource::ALL {
            let shown = node.status[r].allocatable;
            let physical = hardware[r].allocatable;
            assert!(shown >= load.requested[r], "{r:?}: {shown} is advertised under {}", load.requested[r]);
            assert!(shown <= self.highest[r].max(physical.times(HIGHEST_RATIO)), "{r:?}: the ratio compounded");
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
        let in_no_pool = node.pool != "pool" || self.world.configs.is_empty();
        if in_no_pool && before.annotations.is_none() && !before.tainted {
            assert_eq!(node, before, "a node in no pool was touched");
        }
    }
}

#[test]
fn no_sequence_of_events_breaks_the_rules() {
    for seed in 0..500 {
        println!("seed {seed}");
        let world = World::new();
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
            run.world.load.waiting = Amounts::from_fn(|_| Quantity::from_units(run.pick(&[0, 100])));
            let before = run.world.node.clone();
            if run.controller_up {
                run.world.settle();
            }
            run.check(&before);
            run.stale = before;
        }

        run.world.configs.clear();
        run.world.load = PodDemand::default();
        for _ in 0..3 {
            run.world.settle();
            run.world.heartbeat();
            run.world.wait(5);
        }
        let plain = NodeState { pool: run.world.node.pool.clone(), status: run.world.hardware, ..NodeState::default() };
        assert_eq!(run.world.node, plain, "marks were left behind");
    }
}
