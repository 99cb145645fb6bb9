//! A scheduler with a backlog, the guard and the reconciler, each with its own late view, and requests that take time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::World;
use crate::overcommit::*;
use crate::{Amounts, Quantity, Timestamp};

const NODE: &str = "node";
const RATIOS: [&str; 4] = ["1", "1.2", "2", "3"];
const SEEDS: u64 = 300;

/// The safeguards, so that a test can show that each is needed.
#[derive(Clone, Copy)]
struct Safeguards {
    ledger: bool,
    fresh_list: bool,
    nominations: bool,
    victims: bool,
}

const ALL: Safeguards = Safeguards { ledger: true, fresh_list: true, nominations: true, victims: true };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Pending,
    Nominated,
    Bound,
}

#[derive(Clone, Copy, Debug)]
struct Pod {
    cpus: Quantity,
    place: Place,
}

type Pods = BTreeMap<String, Pod>;

struct Run {
    safeguards: Safeguards,
    random: fastrand::Rng,
    /// Its `node` is the controller's copy.
    controller: World,
    ledger: Ledger<Quantity>,
    watched_pods: Pods,
    /// What the pod watch has yet to bring.
    pod_events: VecDeque<(String, Option<Pod>)>,
    pod_watch_is_stalled: bool,
    caught_up_at: Timestamp,
    victim_left_at: Option<Timestamp>,
    /// Its `node` is the stored one.
    api: World,
    pods: Pods,
    created: usize,
    /// The allocatable as the scheduler last saw it.
    schedulers_view: Quantity,
    /// The pods that the scheduler has chosen the node for. With each, whether the guard has allowed it.
    assumed: BTreeMap<String, bool>,
    /// A decision on its way to the API server, with the Node that it is conditional on.
    write: Option<(NodeState, Decision)>,
}

fn cpus(amount: Quantity) -> Amounts {
    Amounts { cpu: amount, memory: Quantity::ZERO }
}

impl Run {
    fn new(seed: u64, safeguards: Safeguards) -> Self {
        Self {
            safeguards,
            random: fastrand::Rng::with_seed(seed),
            controller: World::new(),
            ledger: Ledger::default(),
            watched_pods: Pods::new(),
            pod_events: VecDeque::new(),
            pod_watch_is_stalled: false,
            caught_up_at: Timestamp::default(),
            victim_left_at: None,
            api: World::new(),
            pods: Pods::new(),
            created: 0,
            schedulers_view: Quantity::ZERO,
            assumed: BTreeMap::new(),
            write: None,
        }
    }

    fn act(&mut self) -> Result<(), String> {
        match self.random.u8(..40) {
            0 => self.controller.configure(&[("cpu", RATIOS[self.random.usize(..RATIOS.len())])]),
            1 => self.pod_watch_is_stalled = self.random.u8(..4) == 0,
            2..=5 => self.create(),
            6..=7 => self.finish(),
            8 => self.preempt(),
            9..=11 => self.schedulers_view = self.api.node.status.cpu.allocatable,
            12..=17 => self.schedule(),
            18..=22 => self.review()?,
            23..=25 => self.land_binding(),
            26..=28 => self.watch_pods(),
            29..=31 => self.watch_node(),
            32..=35 => self.reconcile(),
            36..=38 => self.land_write(),
            _ => self.pass_time(),
        }
        let allocatable = self.api.node.status.cpu.allocatable;
        let bound = self.total(Place::Bound);
        if bound > allocatable { Err(format!("{bound} CPUs are bound under {allocatable}")) } else { Ok(()) }
    }

    fn total(&self, place: Place) -> Quantity {
        self.pods.values().filter(|pod| pod.place == place).map(|pod| pod.cpus).sum()
    }

    fn any(&mut self, test: impl Fn(&Self, &String, &Pod) -> bool) -> Option<String> {
        let names = Vec::from_iter(self.pods.iter().filter(|(name, pod)| test(self, name, pod)).map(|it| it.0.clone()));
        self.random.choice(names)
    }

    fn store(&mut self, name: &str, pod: Option<Pod>) {
        match pod {
            Some(pod) => self.pods.insert(name.into(), pod),
            None => self.pods.remove(name),
        };
        self.pod_events.push_back((name.into(), pod));
    }

    fn create(&mut self) {
        self.created += 1;
        let pod = Pod { cpus: Quantity::from_units(self.random.u8(1..12)), place: Place::Pending };
        self.store(&self.created.to_string(), Some(pod));
    }

    fn finish(&mut self) {
        if let Some(name) = self.any(|_, _, pod| pod.place == Place::Bound) {
            self.store(&name, None);
        }
    }

    /// The scheduler frees just enough of a node that is at rest, and nominates the pod.
    fn preempt(&mut self) {
        self.controller_catches_up();
        let allocatable = self.api.node.status.cpu.allocatable;
        let is_quiet = self.assumed.is_empty() && self.total(Place::Nominated) == Quantity::ZERO;
        let Some(name) = self.any(|_, _, pod| is_quiet && pod.place == Place::Pending) else { return };
        let pod = Pod { place: Place::Nominated, ..self.pods[&name] };
        while self.total(Place::Bound) + pod.cpus > allocatable {
            self.finish();
            self.victim_left_at = self.safeguards.victims.then_some(self.controller.now);
        }
        // The controller sees the victims go before it sees what for.
        self.controller_catches_up();
        self.store(&name, Some(pod));
        self.controller_catches_up();
    }

    fn schedule(&mut self) {
        let is_taken = |name: &String, pod: &Pod| pod.place != Place::Pending || self.assumed.contains_key(name);
        let taken: Quantity = self.pods.iter().filter(|(name, pod)| is_taken(name, pod)).map(|it| it.1.cpus).sum();
        let chosen = self.any(|run, name, pod| match pod.place {
            _ if run.assumed.contains_key(name) => false,
            Place::Pending => taken + pod.cpus <= run.schedulers_view,
            Place::Nominated => taken <= run.schedulers_view,
            Place::Bound => false,
        });
        self.assumed.extend(chosen.map(|name| (name, false)));
    }

    /// What the controller makes of `pods`, and of its ledger.
    fn demand(&self, pods: &Pods) -> PodDemand {
        let now = self.controller.now;
        let mut demand = PodDemand { victim_left_at: self.victim_left_at, ..PodDemand::default() };
        for (name, pod) in pods.iter().filter(|(name, _)| !self.ledger.is_being_bound(name, now)) {
            let requests = cpus(pod.cpus);
            match pod.place {
                Place::Bound => {
                    demand.add(PodSize { requested: requests, granted: requests, is_deferred: false }, true)
                }
                Place::Nominated if self.safeguards.nominations => {
                    let claim = Claim::Nominated { priority: 0 };
                    demand.incoming.push(Reservation { holder: name.clone(), requests, claim, tolerant: false });
                }
                Place::Nominated | Place::Pending => {}
            }
        }
        for entry in self.ledger.in_flight(NODE, now) {
            demand.add(PodSize { requested: cpus(entry.pod), granted: cpus(entry.pod), is_deferred: false }, false);
        }
        demand
    }

    fn review(&mut self) -> Result<(), String> {
        let Some(name) = self.any(|run, name, _| run.assumed.get(name) == Some(&false)) else { return Ok(()) };
        let pod = self.pods[&name];
        let now = self.controller.now;
        let candidate = Candidate { holder: name.clone(), requests: cpus(pod.cpus), ..Candidate::default() };
        let movement = self.ledger.movement(NODE, now);
        let judge = |node, pods| fit(node, &self.demand(pods), &movement, None, &candidate, now);
        // A refusal rests on what the API server says, and so does any verdict while the watch may have stalled.
        let is_in_doubt = !self.watched_pods.contains_key(&name) || self.ledger.is_in_doubt(NODE, now);
        let verdict = match judge(&self.controller.node, &self.watched_pods) {
            Fit::No(_) => judge(&self.api.node, &self.pods),
            _ if is_in_doubt => judge(&self.api.node, &self.pods),
            verdict => verdict,
        };
        match verdict {
            Fit::Wait => {}
            Fit::No(refusal) if pod.place == Place::Nominated => return Err(format!("a preemptor lost: {refusal}")),
            Fit::No(_) => drop(self.assumed.remove(&name)),
            Fit::Yes => {
                if self.safeguards.ledger {
                    self.ledger.allow_binding(&name, pod.cpus, NODE, now);
                }
                self.assumed.insert(name, true);
            }
        }
        Ok(())
    }

    fn land_binding(&mut self) {
        if let Some(name) = self.any(|run, name, _| run.assumed.get(name) == Some(&true)) {
            self.assumed.remove(&name);
            self.store(&name, Some(Pod { place: Place::Bound, ..self.pods[&name] }));
        }
    }

    fn watch_pods(&mut self) {
        let count = if self.pod_watch_is_stalled { 0 } else { self.random.usize(..=self.pod_events.len()) };
        for (name, pod) in self.pod_events.drain(..count) {
            if let Some(pod) = pod {
                self.ledger.pod_seen(&name, pod.place == Place::Bound);
                self.watched_pods.insert(name, pod);
            } else {
                self.ledger.pod_gone(&name);
                self.watched_pods.remove(&name);
            }
        }
    }

    fn watch_node(&mut self) {
        if self.controller.node != self.api.node {
            let before = std::mem::replace(&mut self.controller.node, self.api.node.clone()).allocatable();
            self.ledger.node_changed(NODE, before, self.api.node.allocatable(), self.controller.now);
        }
    }

    fn reconcile(&mut self) {
        if self.write.is_some() || self.controller.node != self.api.node {
            return;
        }
        self.controller.pods = self.demand(&self.watched_pods);
        let gives_up_room = self.controller.decision().is_some_and(|it| it.gives_up_room(&self.controller.node));
        if gives_up_room && self.safeguards.fresh_list {
            // A fresh list has the node's own pods, and not those that are nominated for it.
            let mut pods = self.watched_pods.clone();
            pods.extend(self.pods.clone().into_iter().filter(|(_, pod)| pod.place == Place::Bound));
            self.controller.pods = self.demand(&pods);
        }
        let Some(decision) = self.controller.decision() else { return };
        if decision.status != self.controller.node.status && self.safeguards.ledger {
            self.ledger.begin_write(NODE, decision.allocatable(), self.controller.now);
        }
        self.write = Some((self.controller.node.clone(), decision));
    }

    fn land_write(&mut self) {
        if let Some((_, decision)) = self.write.take().filter(|(before, _)| *before == self.api.node) {
            self.api.write(decision);
        }
    }

    /// No request outlives a minute, and no stall goes unnoticed for more than five.
    fn pass_time(&mut self) {
        if self.write.is_some() || self.assumed.values().any(|&is_allowed| is_allowed) {
            return;
        }
        self.controller.wait(if self.random.bool() { 70 } else { 1 });
        if self.controller.now.since(self.caught_up_at) > Duration::from_secs(300) {
            self.controller_catches_up();
        }
    }

    fn controller_catches_up(&mut self) {
        self.caught_up_at = self.controller.now;
        self.pod_watch_is_stalled = false;
        while !self.pod_events.is_empty() {
            self.watch_pods();
        }
        for _ in 0..3 {
            self.land_write();
            self.watch_node();
            self.reconcile();
        }
        self.land_write();
        self.watch_node();
    }

    /// With a backlog that wants every CPU that comes free.
    fn drain_to_target(&mut self) -> Result<(), String> {
        self.controller.configure(&[("cpu", "1.2")]);
        for _ in 0..60 {
            self.controller_catches_up();
            self.controller.wait(2);
            self.finish();
            self.create();
            for _ in 0..5 {
                self.schedulers_view = self.api.node.status.cpu.allocatable;
                self.schedule();
                self.review()?;
                self.land_binding();
            }
        }
        self.controller_catches_up();
        let allocatable = self.api.node.status.cpu.allocatable;
        if allocatable == Quantity::from_units(36) { Ok(()) } else { Err(format!("it stays at {allocatable}")) }
    }
}

/// What went wrong under each seed.
fn failures(safeguards: Safeguards) -> Vec<String> {
    let play = |seed| {
        let mut run = Run::new(seed, safeguards);
        (0..1500).try_for_each(|_| run.act()).and_then(|()| run.drain_to_target())
    };
    (0..SEEDS).filter_map(|seed| Some(format!("seed {seed}: {}", play(seed).err()?))).collect()
}

#[test]
fn no_pod_is_lost_no_preemptor_loses_its_room_and_the_target_is_reached() {
    assert_eq!(failures(ALL), [""; 0]);
}

#[test]
fn each_safeguard_is_needed() {
    for (without, safeguards, harm) in [
        ("the ledger", Safeguards { ledger: false, ..ALL }, "CPUs are bound under"),
        ("a fresh list", Safeguards { fresh_list: false, ..ALL }, "CPUs are bound under"),
        ("reservations", Safeguards { nominations: false, ..ALL }, "a preemptor lost"),
        ("the wait after a victim", Safeguards { victims: false, ..ALL }, "a preemptor lost"),
    ] {
        assert!(failures(safeguards).iter().any(|failure| failure.contains(harm)), "nothing needs {without}");
    }
}
