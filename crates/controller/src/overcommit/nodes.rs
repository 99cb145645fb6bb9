//! Decides for one node, and writes the difference.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::{PartialObjectMeta, Patch};
use plimsoll_api::node::Node;
use plimsoll_core::overcommit::Decision;
use plimsoll_core::{Amounts, Resource};
use plimsoll_kube::{ApiCall, ApiError, now};

use super::patch::NodePatch;
use super::{Outcome, annotations};
use crate::admission::Enforcement;
use crate::cache::NodeEntry;
use crate::context::{Context, patch_params};

const CONCURRENCY: usize = 16;

pub(crate) async fn reconcile_nodes(context: &Context) {
    context.node_queue.run(CONCURRENCY, |name| reconcile(context, name)).await;
}

enum Step {
    /// Something else will queue the node again.
    Wait,
    Gone,
    LeaveAlone,
    Act(Box<Plan>),
}

struct Plan {
    node: Box<NodeEntry>,
    decision: Decision,
    patch: Option<NodePatch>,
    outcome: Outcome,
    oversized_pods: Vec<(ObjectReference, Amounts)>,
}

async fn reconcile(context: &Context, name: String) -> Result<(), ApiError> {
    context.until_cache_is_complete().await;
    let mut step = next_step(context, &name);
    if matches!(&step, Step::Act(plan) if plan.patch.is_some()) && !context.options.dry_run {
        // Pods come and go while a write waits its turn, and the resourceVersion does not guard against those.
        context.pacer.wait().await;
        context.until_cache_is_complete().await;
        step = next_step(context, &name);
    }
    match step {
        Step::Wait => {}
        Step::Gone => drop(record(context, &name, None)),
        Step::LeaveAlone => drop(record(context, &name, Some(Outcome::default()))),
        Step::Act(plan) => carry_out(context, &plan).await?,
    }
    Ok(())
}

fn next_step(context: &Context, name: &str) -> Step {
    let enforcement = context.admission.enforcement();
    let cache = &mut *context.cache();
    let Some(node) = cache.nodes.get(name) else { return Step::Gone };
    if node.superseded {
        return Step::Wait;
    }
    if let Some(version) = annotations::newer_version(&node.annotations) {
        tracing::warn!(node = %name, "not touching marks of the later format {version}; upgrade this controller");
        return Step::LeaveAlone;
    }
    // With overcommit off, a node that another program has amplified is that one's.
    if !context.options.overcommit && !node.is_managed() {
        return Step::LeaveAlone;
    }
    let load = cache.pods.load(name);
    let installed = context.options.expected_from(&node.labels);
    let Some(decision) = cache.decide(node, &load, installed, enforcement.works(), now()) else {
        return Step::LeaveAlone;
    };
    if enforcement == Enforcement::Untested {
        context.admission.request_test(name);
        return Step::Wait;
    }
    let oversized: Vec<_> = cache.pods.larger_than(name, decision.physical()).collect();
    Step::Act(Box::new(Plan {
        patch: NodePatch::between(node, &decision),
        outcome: Outcome::new(
            &decision,
            enforcement.works(),
            oversized.iter().filter_map(|pod| pod.reference().uid).collect(),
        ),
        oversized_pods: oversized.iter().map(|pod| (pod.reference(), pod.requests())).collect(),
        node: node.clone(),
        decision,
    }))
}

async fn carry_out(context: &Context, plan: &Plan) -> Result<(), ApiError> {
    let Plan { node, decision, patch, outcome, .. } = plan;
    if let Some(at) = decision.recheck_at {
        context.node_queue.add_after(&node.name, at.since(now()));
    }
    if context.options.dry_run {
        if record(context, &node.name, Some(outcome.clone())).as_ref() != Some(outcome) && patch.is_some() {
            tracing::info!(node = %node.name, "would advertise {}", describe(decision));
        }
        return Ok(());
    }
    if node.state.has_drifted() {
        context.metrics.admission_bypassed.inc();
        context.admission.request_test(&node.name);
    }
    if let Some(patch) = patch {
        if let Err(error) = write(context, node, patch).await {
            if !error.is_conflict() {
                let advertised = Amounts::from_fn(|resource| node.state.status[resource].allocatable);
                let failure = Some(error.to_string());
                let failed = Outcome {
                    applied_config: outcome.applied_config.clone(),
                    physical: outcome.physical,
                    advertised,
                    failure,
                    ..Outcome::default()
                };
                record(context, &node.name, Some(failed));
            }
            return Err(error);
        }
        if patch.to_status {
            tracing::info!(node = %node.name, "advertising {}", describe(decision));
        }
    }
    let earlier = record(context, &node.name, Some(outcome.clone()));
    announce(context, plan, earlier).await;
    Ok(())
}

async fn write(context: &Context, node: &NodeEntry, patch: &NodePatch) -> Result<(), ApiError> {
    let nodes = Api::<PartialObjectMeta<Node>>::all(context.client.clone());
    let params = patch_params();
    let body = Patch::Merge(&patch.body);
    let action = format!("update Node {}", node.name);
    let result = match patch.to_status {
        true => nodes.patch_status(&node.name, &params, &body).in_order_to(action).await,
        false => nodes.patch(&node.name, &params, &body).in_order_to(action).await,
    };
    let outcome = match &result {
        Ok(_) => "written",
        Err(error) if error.is_conflict() => "conflict",
        Err(_) => "failed",
    };
    context.metrics.node_writes.get_or_create(&[("outcome", outcome)]).inc();
    let changed = result?.metadata.resource_version != node.version;
    if let Some(cached) = context.cache().nodes.get_mut(&node.name).filter(|cached| cached.version == node.version) {
        cached.superseded = changed;
    }
    Ok(())
}

/// Returns the earlier outcome.
fn record(context: &Context, name: &str, outcome: Option<Outcome>) -> Option<Outcome> {
    let is_held_up = |outcome: &Option<Outcome>| i64::from(outcome.as_ref().is_some_and(|outcome| outcome.held_up));
    let held_up = is_held_up(&outcome);
    let mut earlier = None;
    context.update(|cache, dirty| earlier = cache.set_outcome(name, outcome, dirty));
    context.metrics.held_up_nodes.inc_by(held_up - is_held_up(&earlier));
    earlier
}

async fn announce(context: &Context, plan: &Plan, earlier: Option<Outcome>) {
    let earlier = earlier.unwrap_or_else(|| Outcome { held_up: plan.node.state.tainted, ..Outcome::default() });
    if plan.outcome.held_up != earlier.held_up {
        let about = plan.node.reference();
        let amounts = describe(&plan.decision);
        context.pacer.wait().await;
        if plan.outcome.held_up {
            let note = format!("Advertising {amounts}. The node takes no new pods and steps down as its pods leave");
            context.events.warning(&about, "HeldUpByPods", &note).await;
        } else {
            context.events.normal(&about, "ReachedTarget", &format!("Advertising {amounts}")).await;
        }
    }
    let is_new = |pod: &ObjectReference| pod.uid.as_ref().is_some_and(|uid| !earlier.oversized_pods.contains(uid));
    for (pod, requests) in plan.oversized_pods.iter().filter(|(pod, _)| is_new(pod)) {
        let [cpu, memory] = Resource::ALL.map(|resource| plan.decision.why[resource].physical.allocatable);
        let note = format!(
            "The pod requests cpu {} and memory {}, but node {} physically has cpu {cpu} and memory {memory}. \
             It can never get what it asks for here; lower its requests or move it to a larger node",
            requests.cpu, requests.memory, plan.node.name,
        );
        context.pacer.wait().await;
        context.events.warning(pod, "LargerThanNode", &note).await;
    }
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
            steps += &format!(" is {}, but pods request {}", why.target.allocatable, why.floor);
        }
        format!("{} {} ({steps})", resource.name(), decision.status[resource].allocatable)
    };
    Resource::ALL.map(describe).join(", ")
}
