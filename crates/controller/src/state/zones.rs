//! What the agents say of their kubelets' zones, and how far that lags behind the pods.

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::PartialObjectMeta;
use plimsoll_api::placement::KUBELET_FACTS;
use plimsoll_api::topology::NodeResourceTopology;
use plimsoll_core::Timestamp;
use plimsoll_core::overcommit::{Fit, Movement, fit};
use plimsoll_core::placement::{KubeletFacts, Zones};

use super::{Cluster, NodeEntry, PodEntry, PodView, Versioned};

/// Facts that lag for longer are those of an agent or a kubelet that has stopped, and refuse nobody.
const LONGEST_LAG: Duration = Duration::from_secs(20);

/// What is kept of a NodeResourceTopology.
pub(crate) struct TopologyEntry {
    pub(crate) uid: String,
    facts: Option<KubeletFacts>,
}

impl TopologyEntry {
    pub(crate) fn versioned(object: PartialObjectMeta<NodeResourceTopology>) -> Versioned<String, Arc<Self>> {
        let name = object.name_any();
        Versioned::new(object, name, |object| {
            let facts = object.annotations().get(KUBELET_FACTS).and_then(|text| KubeletFacts::read(text));
            Arc::new(Self { uid: object.uid().unwrap_or_default(), facts })
        })
    }
}

impl Cluster {
    /// The guard's verdict. The extender, steering and the commands come through here too, so they agree with it.
    pub(crate) fn fit(
        &self,
        node: &NodeEntry,
        pod: &PodEntry,
        view: PodView<'_>,
        movement: &Movement,
        now: Timestamp,
    ) -> Fit {
        if let Some(refusal) = self.refusal_of_move(node, pod, now) {
            return Fit::No(refusal);
        }
        if !movement.concerns(&node.state) && !self.zones_concern(&node.name, pod) {
            return Fit::Yes;
        }
        let view = PodView { without: Some(pod.identity()), ..view };
        let mut pods = self.demand(&node.name, view, now);
        pods.incoming.extend(self.reservation(pod, &node.name, now));
        let zones = pod.shape().and_then(|_| self.zones(&node.name, view, now));
        fit(&node.state, &pods, movement, zones.as_ref(), &self.candidate(pod, &node.name, now), now)
    }

    /// Whether the node's kubelet would pin anything for the pod.
    pub(crate) fn zones_concern(&self, node: &str, pod: &PodEntry) -> bool {
        pod.shape().is_some_and(|shape| self.facts(node).is_some_and(|facts| facts.state.concerns(shape)))
    }

    pub(crate) fn facts(&self, node: &str) -> Option<&KubeletFacts> {
        self.topologies.get(node).filter(|_| self.topologies.is_current())?.facts.as_ref()
    }

    /// `None` where nothing is known, or what is known is stale.
    pub(crate) fn zones<'a>(&'a self, node: &str, view: PodView<'a>, now: Timestamp) -> Option<Zones<'a>> {
        let facts = self.facts(node)?;
        if self.zones_lag_since.get(node).is_some_and(|&since| now > since + LONGEST_LAG) {
            return None;
        }
        let bound = self.bound_pods(node, view, now);
        let is_uncounted =
            |pod: &&&PodEntry| !facts.state.pods.contains(pod.uid()) && Some(pod.identity()) != view.without;
        Some(Zones {
            facts,
            uncounted: bound.values().filter(is_uncounted).filter_map(|pod| pod.shape()).collect(),
            counts_a_former_pod: facts.state.pods.iter().any(|uid| bound.values().all(|pod| pod.uid() != uid)),
        })
    }

    /// To be called when the node's pods or its facts have changed.
    pub(super) fn time_the_lag_of_zones(&mut self, node: &str, now: Timestamp) {
        let facts = self.topologies.get(node).and_then(|entry| entry.facts.as_ref());
        let lags = facts.is_some_and(|KubeletFacts { state, .. }| {
            let pods = || self.pods.on(node).filter(|pod| pod.shape().is_some());
            pods().count() != state.pods.len() || pods().any(|pod| !state.pods.contains(pod.uid()))
        });
        if lags {
            self.zones_lag_since.entry(node.into()).or_insert(now);
        } else {
            self.zones_lag_since.remove(node);
        }
    }

    /// Whether `earlier` had other facts than the node has now.
    pub(super) fn has_new_facts(&self, node: &str, earlier: Option<&TopologyEntry>) -> bool {
        self.topologies.get(node).and_then(|entry| entry.facts.as_ref())
            != earlier.and_then(|entry| entry.facts.as_ref())
    }
}
