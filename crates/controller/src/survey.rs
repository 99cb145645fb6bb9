//! How each node stands for one pod: first by those of the scheduler's filters that need no other pod, then by the guard.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Taint, Toleration};
use plimsoll_api::pod::Pod;
use plimsoll_core::overcommit::Fit;
use plimsoll_core::placement::{ZoneFit, score};
use plimsoll_core::relief::Haven;
use plimsoll_core::{Quantity, Resource, Timestamp};

use crate::state::{Cluster, NodeEntry, PodEntry, PodView, tolerates};

const HOSTNAME: &str = "kubernetes.io/hostname";

/// What a pod asks of a node's labels and taints.
#[derive(Clone, Debug, Default)]
pub(crate) struct Constraints {
    labels: BTreeMap<String, String>,
    affinities: Vec<NodeSelector>,
    tolerations: Vec<Toleration>,
}

/// How one node stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// The scheduler itself would pass the node over, for this reason.
    Filtered(String),
    Judged(Fit),
}

impl Constraints {
    pub(crate) fn of(pod: &Pod) -> Self {
        let spec = pod.spec.as_ref();
        Self {
            labels: spec.and_then(|spec| spec.node_selector.clone()).unwrap_or_default(),
            affinities: Vec::from_iter(pod.required_affinity().cloned()),
            tolerations: spec.and_then(|spec| spec.tolerations.clone()).unwrap_or_default(),
        }
    }

    /// Whether they name one node, as by its host name.
    pub(crate) fn name_one_node(&self) -> bool {
        let names_it = |it: &NodeSelectorRequirement| {
            [HOSTNAME, "metadata.name"].contains(&it.key.as_str())
                && it.operator == "In"
                && it.values.as_ref().is_some_and(|it| it.len() == 1)
        };
        let is_tied =
            |term: &NodeSelectorTerm| term.match_expressions.iter().chain(&term.match_fields).flatten().any(names_it);
        self.labels.contains_key(HOSTNAME)
            || self.affinities.iter().any(|it| it.node_selector_terms.len() == 1 && is_tied(&it.node_selector_terms[0]))
    }

    /// Adds what one of the pod's volumes asks.
    pub(crate) fn require(&mut self, affinity: NodeSelector) {
        self.affinities.push(affinity);
    }

    fn obstacle_on(&self, node: &NodeEntry) -> Option<String> {
        let is_tolerated = |taint: &Taint| self.tolerations.iter().any(|toleration| tolerates(toleration, taint));
        let cordon =
            Taint { key: "node.kubernetes.io/unschedulable".into(), effect: "NoSchedule".into(), ..Taint::default() };
        let has_labels = self.labels.iter().all(|(key, value)| node.label(key) == Some(value));
        let has_affinity =
            self.affinities.iter().all(|it| it.node_selector_terms.iter().any(|term| matches(term, node)));
        if node.is_cordoned && !is_tolerated(&cordon) {
            return Some("the node is cordoned".into());
        }
        if let Some(taint) = node.taints.iter().find(|taint| taint.effect != "PreferNoSchedule" && !is_tolerated(taint))
        {
            return Some(format!("the pod does not tolerate the taint {}", taint.key));
        }
        (!has_labels || !has_affinity).then(|| "the node does not match the pod's node selector or affinity".into())
    }
}

/// A term with no requirement matches nothing.
fn matches(term: &NodeSelectorTerm, node: &NodeEntry) -> bool {
    let labels = term.match_expressions.iter().flatten().map(|it| is_met(it, node.label(&it.key)));
    let mut outcomes =
        labels.chain(term.match_fields.iter().flatten().map(|it| is_met(it, Some(node.name.as_str())))).peekable();
    outcomes.peek().is_some() && outcomes.all(|is_met| is_met)
}

fn is_met(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first().map(String::as_str)));
    let is_listed = values.iter().any(|listed| Some(listed.as_str()) == value);
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

impl Cluster {
    pub(crate) fn standing(
        &self,
        node: &NodeEntry,
        pod: &PodEntry,
        constraints: &Constraints,
        view: PodView<'_>,
        now: Timestamp,
    ) -> Standing {
        match constraints.obstacle_on(node).or_else(|| self.shortage_on(node, pod, view, now)) {
            Some(reason) => Standing::Filtered(reason),
            None => Standing::Judged(self.fit(node, pod, view, &self.ledger.movement(&node.name, now), now)),
        }
    }

    /// The node as a destination for a replacement, unless it could never take that.
    pub(crate) fn haven_for(
        &self,
        node: &NodeEntry,
        pod: &PodEntry,
        constraints: &Constraints,
        now: Timestamp,
    ) -> Option<Haven> {
        let view = PodView::default();
        let zones = || pod.shape().and_then(|shape| Some(self.zones(&node.name, view, now)?.fit(shape)));
        let is_eligible = constraints.obstacle_on(node).is_none()
            && !pod.requests().exceeds(node.state.physical())
            && self.lacking_device(node, pod, &self.pods_with(node, pod, view, now)).is_none()
            && !matches!(zones(), Some(ZoneFit::No(_)));
        is_eligible.then(|| self.haven(node, now))
    }

    /// From 0 to 10, for a node that fits.
    pub(crate) fn score(&self, node: &NodeEntry, pod: &PodEntry, view: PodView<'_>, now: Timestamp) -> u8 {
        let view = PodView { without: Some(pod.identity()), ..view };
        let tightness = pod.shape().and_then(|shape| self.zones(&node.name, view, now)?.tightness(shape));
        score(tightness, self.load(node, now))
    }

    fn shortage_on(&self, node: &NodeEntry, pod: &PodEntry, view: PodView<'_>, now: Timestamp) -> Option<String> {
        let pods = self.pods_with(node, pod, view, now);
        let allocatable = node.state.allocatable();
        let lacks_amount = |resource: &Resource| {
            let requested: Quantity = pods.iter().map(|pod| pod.size().granted[*resource]).sum();
            pod.requests()[*resource] > Quantity::ZERO && requested > allocatable[*resource]
        };
        let lacking = Resource::ALL.into_iter().find(lacks_amount).map(Resource::name);
        Some(format!("the node has too little {} left", lacking.or(self.lacking_device(node, pod, &pods))?))
    }

    fn pods_with<'a>(
        &'a self,
        node: &NodeEntry,
        pod: &'a PodEntry,
        view: PodView<'a>,
        now: Timestamp,
    ) -> Vec<&'a PodEntry> {
        let mut pods = self.bound_pods(&node.name, view, now);
        pods.insert(pod.identity(), pod);
        pods.into_values().collect()
    }

    /// A device of `pod` of which the node has too few for all those `pods`.
    fn lacking_device<'a>(&self, node: &NodeEntry, pod: &'a PodEntry, pods: &[&PodEntry]) -> Option<&'a str> {
        let is_lacking = |resource: &&str| {
            let requested: u64 = pods.iter().filter_map(|pod| pod.shape()).map(|shape| shape.devices(resource)).sum();
            let allocatable = node.devices.get(*resource).and_then(|count| count.parse().ok());
            Quantity::from_units(requested) > allocatable.unwrap_or_default()
        };
        let containers = pod.shape().into_iter().flat_map(|shape| &shape.containers);
        let devices = containers.flat_map(|container| &container.devices).filter(|(_, count)| **count > 0);
        devices.map(|(name, _)| name.as_str()).find(is_lacking)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn knows_a_pod_that_can_run_on_one_node_alone() {
        let on = |key: &str, values: &[&str]| json!({ "matchExpressions": [{ "key": key, "operator": "In", "values": values }] });
        for (terms, want) in [
            (json!([on(HOSTNAME, &["a"])]), true),
            (json!([on(HOSTNAME, &["a", "b"])]), false),
            (json!([on(HOSTNAME, &["a"]), on(HOSTNAME, &["b"])]), false),
            (json!([on("zone", &["a"])]), false),
        ] {
            let mut constraints = Constraints::default();
            constraints.require(from_value(json!({ "nodeSelectorTerms": terms })).unwrap());
            assert_eq!(constraints.name_one_node(), want, "{terms}");
        }
    }

    #[test]
    fn passes_over_the_nodes_that_the_scheduler_would() {
        let node = json!({
            "metadata": { "name": "a", "labels": { "zone": "x", "size": "8" } },
            "spec": { "taints": [{ "key": "soft", "effect": "PreferNoSchedule" }, { "key": "gpu", "value": "1", "effect": "NoSchedule" }] },
        });
        let node = NodeEntry::new(from_value(node).unwrap());
        let requires = |field: &str, key: &str, operator: &str, values: &[&str]| {
            let terms = json!([{}, { field: [{ "key": key, "operator": operator, "values": values }] }]);
            json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } } } })
        };
        for (spec, is_eligible) in [
            (json!({}), true),
            (json!({ "tolerations": [{ "key": "gpu", "value": "2" }] }), false),
            (json!({ "nodeSelector": { "zone": "y" } }), false),
            (requires("matchExpressions", "zone", "In", &["x", "y"]), true),
            (requires("matchExpressions", "zone", "NotIn", &["x"]), false),
            (requires("matchExpressions", "rack", "NotIn", &["x"]), true),
            (requires("matchExpressions", "rack", "Exists", &[]), false),
            (requires("matchExpressions", "size", "Gt", &["4"]), true),
            (requires("matchExpressions", "zone", "Lt", &["4"]), false),
            (requires("matchFields", "metadata.name", "In", &["b"]), false),
        ] {
            let mut pod =
                json!({ "metadata": {}, "spec": { "tolerations": [{ "key": "gpu", "operator": "Exists" }] } });
            json_patch::merge(&mut pod["spec"], &spec);
            assert_eq!(Constraints::of(&from_value(pod).unwrap()).obstacle_on(&node).is_none(), is_eligible, "{spec}");
        }
    }
}
