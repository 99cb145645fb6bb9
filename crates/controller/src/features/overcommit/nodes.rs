//! Decides for one node, and writes the difference.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use plimsoll_api::config::{RawObject, kind_of};
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::annotations;
use plimsoll_core::config::ObjectKey;
use plimsoll_core::overcommit::Decision;
use plimsoll_core::{Amounts, Resource, Timestamp};
use plimsoll_kube::{ApiError, lock, now};

use super::patch::NodePatch;
use super::{Circumstances, NodeResult, Overcommit, decide_for};
use crate::access::{Event, Turn, Write};
use crate::admission::Enforcement;
use crate::guard::Guarding;
use crate::state::{Cluster, ListedPods, NodeEntry, PodView};

/// How often a node's pods are listed while the watch is behind them.
const BEHIND_THE_LIST: Duration = Duration::from_secs(5);

/// What to do next for a node.
enum Step {
    /// Something else will queue the node again.
    Wait,
    Forget,
    LeaveAlone,
    Act(Box<NodePlan>),
}

/// A decision, and what follows from it.
struct NodePlan {
    node: Arc<NodeEntry>,
    decision: Decision,
    patch: Option<NodePatch>,
    recheck_at: Option<Timestamp>,
    result: NodeResult,
    oversized_pods: Vec<(ObjectReference, Amounts)>,
}

impl Step {
    fn plan_to_write(&self) -> Option<&NodePlan> {
        if let Self::Act(plan) = self { Some(&**plan).filter(|plan| plan.patch.is_some()) } else { None }
    }
}

impl NodePlan {
    fn gives_up_room(&self) -> bool {
        self.decision.gives_up_room(&self.node.state)
    }
}

impl Overcommit<'_> {
    pub(super) async fn reconcile_node(&self, name: &str) -> Result<(), ApiError> {
        let mut step = self.next_step(&self.context.state.read(), name, None);
        let mut turn = None;
        if let Some(plan) = step.plan_to_write() {
            let gives_up_room = plan.gives_up_room();
            if gives_up_room {
                let pods_are_waiting = !self.context.state.read().pods.unbound("").is_empty();
                self.guard.confirm(pods_are_waiting).await;
            }
            // Pods come and go while a write waits its turn, and the resourceVersion does not guard against those.
            turn = Some(self.context.writer.turn().await);
            self.context.state.until_current().await;
            let listed = if gives_up_room { Some(ListedPods::read(&self.context.reader, name).await?) } else { None };
            step = self.commit_to_next_step(name, listed.as_ref());
        }
        match step {
            Step::Wait => {}
            Step::Forget => drop(self.record(name, None)),
            Step::LeaveAlone => drop(self.record(name, Some(NodeResult::default()))),
            Step::Act(plan) => self.carry_out(&plan, turn).await?,
        }
        Ok(())
    }

    /// Whether the state still shows the Node as it was before this feature last wrote it.
    fn awaits_own_write(&self, name: &str, node: Option<&NodeEntry>) -> bool {
        let mut overwritten = lock(&self.overwritten);
        let is_outdated = node.is_some_and(|node| overwritten.get(name) == Some(&node.version));
        if !is_outdated {
            overwritten.remove(name);
        }
        is_outdated
    }

    /// Decides for the last time, and notes the new amounts in the ledger before the guard can allow another binding.
    fn commit_to_next_step(&self, name: &str, listed: Option<&ListedPods>) -> Step {
        let mut cluster = self.context.state.lock();
        let step = self.next_step(&cluster, name, listed);
        if listed.is_some_and(|listed| listed.has_more_than(cluster.pods.on(name))) {
            self.node_queue.add_after(name, BEHIND_THE_LIST);
        }
        let Some(plan) = step.plan_to_write() else { return step };
        // A watch may have broken while the list was awaited.
        if plan.gives_up_room() && (listed.is_none() || !self.context.state.is_current()) {
            self.node_queue.add(name);
            return Step::Wait;
        }
        if plan.decision.allocatable() != plan.node.state.allocatable() {
            cluster.ledger.begin_write(name, plan.decision.allocatable(), now());
        }
        step
    }

    fn next_step(&self, cluster: &Cluster, name: &str, listed: Option<&ListedPods>) -> Step {
        let node = cluster.nodes.get(name);
        if self.awaits_own_write(name, node.map(Arc::as_ref)) {
            return Step::Wait;
        }
        let Some(node) = node else { return Step::Forget };
        let enforcement = self.admission.enforcement();
        let (guard, unguarded) = self.guard.for_decisions();
        let pods = PodView { listed, unguarded: Some(unguarded), ..PodView::default() };
        let circumstances = Circumstances { admission: enforcement.for_decisions(), guard, pods, now: now() };
        let Some(decision) = decide_for(cluster, node, self.options, circumstances) else {
            if let Some(version) = annotations::newer_version(&node.annotations) {
                tracing::warn!("not touching annotations of the later format {version}; upgrade this controller");
            }
            return Step::LeaveAlone;
        };
        if enforcement == Enforcement::Untested {
            self.admission.request_test(name);
            return Step::Wait;
        }
        if self.guard.guarding() == Guarding::Untested {
            return Step::Wait;
        }
        let oversized = cluster.pods.larger_than(name, decision.physical());
        let oversized_pods: Vec<_> = oversized.map(|pod| (pod.reference(), pod.requests())).collect();
        let oversized_uids = oversized_pods.iter().filter_map(|(pod, _)| pod.uid.clone()).collect();
        let evictions_count_until = evictions_count_until(cluster, node, circumstances.now);
        Step::Act(Box::new(NodePlan {
            patch: NodePatch::between(node, &decision, evictions_count_until.is_some()),
            recheck_at: decision.recheck_at.into_iter().chain(evictions_count_until).min(),
            result: NodeResult::new(&decision, enforcement.works(), oversized_uids),
            oversized_pods,
            node: node.clone(),
            decision,
        }))
    }

    async fn carry_out(&self, plan: &NodePlan, turn: Option<Turn<'_>>) -> Result<(), ApiError> {
        let NodePlan { node, patch, recheck_at, result, .. } = plan;
        if let Some(at) = recheck_at {
            self.node_queue.add_after(&node.name, at.since(now()));
        }
        if node.state.has_drifted() && self.admission.enforcement() != Enforcement::Assumed {
            self.metrics.admission_bypassed.inc();
            if node.state.was_undone() {
                self.admission.note_undone_amounts();
            }
            self.admission.request_test(&node.name);
        }
        if let Some((patch, turn)) = patch.as_ref().zip(turn)
            && let Err(error) = self.write(turn, plan, patch).await
        {
            // A conflict may be with an earlier write that was never answered. The watch settles that.
            if error.is_refusal() && !error.is_conflict() {
                self.context.state.lock().ledger.abandon_write(&node.name);
            }
            if !error.is_conflict() {
                self.record_failure(plan, &error);
            }
            return Err(error);
        }
        let previous = self.record(&node.name, Some(result.clone()));
        self.publish_events(plan, &previous.unwrap_or_else(|| NodeResult::found_on(node))).await;
        Ok(())
    }

    async fn write(&self, turn: Turn<'_>, plan: &NodePlan, patch: &NodePatch) -> Result<(), ApiError> {
        let NodePlan { node, decision, .. } = plan;
        let verb = if patch.to_status { Write::patch_status } else { Write::patch };
        let write = verb(&kind_of::<Node>(), ObjectKey::new("", &node.name), patch.body.clone());
        let amounts = describe(decision);
        let write = write
            .called(format!("update Node {}", node.name))
            .in_order_to(format!("advertise {amounts}"))
            .with_only_metadata_back();
        let Some(stored) = turn.send::<RawObject>(write).await? else { return Ok(()) };
        if stored.resource_version() != node.version {
            lock(&self.overwritten).insert(node.name.clone(), node.version.clone());
        }
        if patch.to_status {
            let cpu = decision.status.cpu.allocatable;
            let memory = decision.status.memory.allocatable;
            tracing::info!(node = %node.name, %cpu, %memory, "advertising {amounts}");
        }
        Ok(())
    }

    /// The node stays as it was, so what has been said of it stands, such as that it is held up.
    fn record_failure(&self, NodePlan { node, result, .. }: &NodePlan, error: &ApiError) {
        let previous = self.result(&node.name).unwrap_or_else(|| NodeResult::found_on(node));
        let failed = NodeResult {
            held_up: previous.held_up,
            oversized_pods: previous.oversized_pods,
            advertised: node.state.allocatable(),
            at_target: false,
            failure: Some(error.to_string()),
            ..result.clone()
        };
        self.record(&node.name, Some(failed));
    }

    /// Returns the previous result.
    fn record(&self, name: &str, result: Option<NodeResult>) -> Option<NodeResult> {
        let cluster = self.context.state.read();
        let mut results = lock(&self.results);
        let previous = results.set(name, result.clone());
        self.metrics.held_up_nodes.set(results.held_up_count());
        if previous != result {
            self.enqueue_configs_of(&cluster, name);
            for applied in previous.iter().chain(&result).filter_map(|result| result.applied_config.as_ref()) {
                self.enqueue_config(&applied.config);
            }
        }
        previous
    }

    async fn publish_events(&self, plan: &NodePlan, previous: &NodeResult) {
        let writer = &self.context.writer;
        if plan.result.held_up != previous.held_up {
            let about = &plan.node.reference();
            let note = &format!("Advertising {}", describe(&plan.decision));
            if plan.result.held_up {
                let note = &format!("{note}. The node is full, and steps down as its pods leave");
                writer.publish(Event { about, is_warning: true, reason: "HeldUpByPods", note }).await;
            } else {
                writer.publish(Event { about, is_warning: false, reason: "ReachedTarget", note }).await;
            }
        }
        let physical = plan.decision.physical();
        for (pod, requests) in &plan.oversized_pods {
            if pod.uid.as_ref().is_none_or(|uid| previous.oversized_pods.contains(uid)) {
                continue;
            }
            let note = &format!(
                "The pod requests cpu {} and memory {}, but node {} physically has cpu {} and memory {}. \
                 It can never get what it asks for here; lower its requests or move it to a larger node",
                requests.cpu, requests.memory, plan.node.name, physical.cpu, physical.memory,
            );
            writer.publish(Event { about: pod, is_warning: true, reason: "LargerThanNode", note }).await;
        }
    }
}

/// The limits on evictions hold across nodes. So they count those of a node that has left its pool, while any config is in force.
fn evictions_count_until(cluster: &Cluster, node: &NodeEntry, now: Timestamp) -> Option<Timestamp> {
    let until = node.relief.as_ref()?.as_of(now).counts_until().filter(|&until| now < until)?;
    cluster.configs.values().any(|config| !config.is_released).then_some(until)
}

/// Such as `cpu 50 (30 × 1.2 is 36, but pods request 50), memory 120Gi (120Gi × 1)`.
fn describe(decision: &Decision) -> String {
    let describe = |resource: Resource| {
        let why = &decision.why[resource];
        let mut steps = format!("{} × {}", why.physical.allocatable, why.ratio);
        if why.pinned > plimsoll_core::Quantity::ZERO {
            steps += &format!(" with {} pinned", why.pinned);
        }
        if why.is_held_up() {
            steps += &format!(" is {}, but pods request {}", why.target, why.floor);
        }
        format!("{} {} ({steps})", resource.name(), decision.status[resource].allocatable)
    };
    Resource::ALL.map(describe).join(", ")
}
