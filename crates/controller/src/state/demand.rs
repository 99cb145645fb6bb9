//! What pods ask of one node: those that the watch shows, those in the ledger, and those of a fresh list.

use std::collections::BTreeMap;

use kube::api::ListParams;
use plimsoll_core::Timestamp;
use plimsoll_core::overcommit::{Candidate, PodDemand, Reservation, Stage};
use plimsoll_kube::ApiError;

use super::{Cluster, LIVE_PODS, PodEntry};
use crate::access::Reader;

/// The pods whose bindings the guard does not see.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Unguarded<'a> {
    All,
    In(&'a [String]),
}

/// Which pods count for a node, besides those that the state shows.
#[derive(Clone, Copy, Default)]
pub(crate) struct PodView<'a> {
    pub(crate) listed: Option<&'a ListedPods>,
    pub(crate) unguarded: Option<Unguarded<'a>>,
    /// The identity of a pod that is left out.
    pub(crate) without: Option<&'a str>,
    /// Pods that count as if they were being bound.
    pub(crate) with: &'a [&'a PodEntry],
}

/// A node's pods as the API server has just listed them. A watch can stall and give no sign of that.
#[derive(Default)]
pub(crate) struct ListedPods {
    pods: Vec<PodEntry>,
    /// The identities of the pods that the watch still shows, and that are known to have left.
    gone: Vec<String>,
}

impl ListedPods {
    /// The list is consistent. From Kubernetes 1.31, with a recent etcd, the API server answers it from an index.
    pub(crate) async fn read(reader: &Reader, node: &str) -> Result<Self, ApiError> {
        let mut pods = Vec::new();
        let on_the_node = ListParams::default().fields(&format!("{LIVE_PODS},spec.nodeName={node}"));
        reader.for_each(on_the_node, |pod| pods.push(PodEntry::new(pod))).await?;
        Ok(Self { pods, gone: Vec::new() })
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, PodEntry> {
        self.pods.iter()
    }

    /// Whether it has a pod that is not among the `watched` ones, or not as they have it.
    pub(crate) fn has_more_than<'a>(&self, watched: impl Iterator<Item = &'a PodEntry>) -> bool {
        let watched = Vec::from_iter(watched);
        self.pods.iter().any(|pod| !watched.contains(&pod))
    }

    /// Also drops those of `known_before` that the list lacks. A pod that the watch brought later may be newer than it.
    pub(crate) fn superseding(self, mut known_before: Vec<String>) -> Self {
        known_before.retain(|identity| self.pods.iter().all(|pod| pod.identity() != identity));
        Self { gone: known_before, ..self }
    }
}

impl Cluster {
    pub(crate) fn candidate<'a>(&self, pod: &'a PodEntry, node: &str, now: Timestamp) -> Candidate<'a> {
        let candidate = pod.as_candidate(self.has_preempted(pod, node, now));
        match self.moves.of(pod).filter(|_| self.has_room_as_a_replacement(pod, node, now)) {
            Some(its_move) => Candidate { holder: its_move.holder(), ..candidate },
            None => candidate,
        }
    }

    fn has_room_as_a_replacement(&self, pod: &PodEntry, node: &str, now: Timestamp) -> bool {
        self.moves.of(pod).is_some_and(|its| self.reserved_for_moves(node, now).any(|it| it.holder == its.holder()))
    }

    /// A pod that is nominated only while it waits for a volume gets none on a held-up node. The scheduler nominates it the
    /// moment that another pod leaves, so a backlog of such pods would keep the node up for ever.
    pub(crate) fn reservation(&self, pod: &PodEntry, node: &str, now: Timestamp) -> Option<Reservation> {
        if self.has_room_as_a_replacement(pod, node, now) {
            return None;
        }
        if self.ledger.holds(pod.identity(), node, now) {
            return Some(pod.as_nominee());
        }
        let is_held_up = self.nodes.get(node).is_some_and(|node| node.state.is_held_up());
        let only_awaits_a_claim = pod.may_await_a_claim() && !self.has_preempted(pod, node, now);
        pod.reservation_on(node).filter(|_| !(is_held_up && only_awaits_a_claim))
    }

    fn has_preempted(&self, pod: &PodEntry, node: &str, now: Timestamp) -> bool {
        let has_victims = pod.may_have_preempted_on(node) && self.pods.has_had_a_victim(node, now);
        has_victims || self.ledger.holds(pod.identity(), node, now)
    }

    /// The pods that are bound to `node` or about to be, by identity. Of several versions of one pod, the last counts.
    pub(crate) fn bound_pods<'a>(
        &'a self,
        node: &str,
        view: PodView<'a>,
        now: Timestamp,
    ) -> BTreeMap<&'a str, &'a PodEntry> {
        let in_flight = self.ledger.in_flight(node, now).filter(|entry| entry.stage == Stage::Binding);
        let listed = view.listed.into_iter().flat_map(|listed| &listed.pods);
        let pods =
            view.with.iter().copied().chain(in_flight.map(|entry| &entry.pod)).chain(self.pods.on(node)).chain(listed);
        let mut bound: BTreeMap<_, _> = pods.map(|pod| (pod.identity(), pod)).collect();
        for identity in view.listed.into_iter().flat_map(|listed| &listed.gone) {
            bound.remove(identity.as_str());
        }
        bound
    }

    pub(crate) fn demand(&self, node: &str, view: PodView<'_>, now: Timestamp) -> PodDemand {
        let counts = |pod: &&PodEntry| Some(pod.identity()) != view.without;
        let departures = self.pods.departures(node);
        let mut demand = PodDemand {
            daemons: departures.daemons,
            victim_left_at: departures.victim_left_at,
            blindness: self.ledger.blindness(node, now),
            ..PodDemand::default()
        };

        let mut incoming = Vec::from_iter(self.pods.incoming(node));
        for entry in self.ledger.in_flight(node, now) {
            demand.expires = Some(demand.expires.map_or(entry.until, |first| first.min(entry.until)));
            incoming.push(&entry.pod);
        }
        let bound = self.bound_pods(node, view, now);
        if self.reports.get(node).is_some_and(|entry| entry.report.pins_cpus) {
            // The spec may ask for more in a resize that the kubelet will never grant.
            let pinned_by =
                |pod: &PodEntry| Some(pod.shape()?.pinned_cpus().min(pod.size().granted.cpu.approximate() as u32));
            demand.pinned_cpus =
                Some(bound.values().copied().filter(counts).filter_map(pinned_by).fold(0, u32::saturating_add));
        }
        for pod in bound.values().copied().filter(counts) {
            demand.add(pod.size(), pod.is_accepted);
            demand.daemons.extend(pod.daemon(None));
        }
        let is_unbound =
            |pod: &&PodEntry| !bound.contains_key(pod.identity()) && !self.ledger.is_being_bound(pod.identity(), now);
        let incoming = incoming.into_iter().filter(counts).filter(is_unbound);
        demand.incoming = incoming.filter_map(|pod| self.reservation(pod, node, now)).collect();
        demand.incoming.extend(self.reserved_for_moves(node, now));
        demand.unguarded = match view.unguarded {
            None => Default::default(),
            Some(Unguarded::All) => self.pods.waiting(),
            Some(Unguarded::In(namespaces)) => {
                let waiting = namespaces.iter().flat_map(|namespace| self.pods.unbound(&format!("{namespace}/")));
                // One that is meant for a node has its reservation there, and goes nowhere else.
                waiting.filter(|pod| pod.destination().is_none()).map(PodEntry::requests).sum()
            }
        };
        demand
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::pod::MIRROR_ANNOTATION;
    use plimsoll_core::Resource;
    use plimsoll_kube::Change;
    use serde_json::{Value, json};

    use super::*;
    use crate::state::pod::tests::{container, pod};

    const NOW: fn() -> Timestamp = || Timestamp::from_millis(7);

    fn worker(name: &str, node: &str, cpus: &str, status: Value) -> PodEntry {
        let spec = json!({ "nodeName": node, "containers": [container("app", cpus)] });
        pod(json!({ "namespace": "ns", "name": name, "uid": "1" }), spec, status)
    }

    /// The CPUs that are requested on the node `n`, and those that are reserved there.
    fn cpus(cluster: &Cluster, view: PodView<'_>) -> String {
        let demand = cluster.demand("n", view, NOW());
        let reserved: plimsoll_core::Quantity = demand.incoming.iter().map(|it| it.requests[Resource::Cpu]).sum();
        format!("{} {reserved}", demand.requested.cpu)
    }

    #[test]
    fn a_pod_counts_once_on_its_way_from_a_nomination_through_the_ledger_to_its_node() {
        let nominated = worker("a", "", "4", json!({ "nominatedNodeName": "n" }));
        let mut cluster = Cluster::default();
        assert_eq!(cluster.apply_pods(Change::Applied(nominated.clone()), NOW()).len(), 1);
        assert_eq!(cpus(&cluster, PodView::default()), "0 4");
        cluster.ledger.allow_binding("ns/a/1", nominated, "n", NOW());
        assert_eq!(cpus(&cluster, PodView::default()), "4 0");
        assert_eq!(cpus(&cluster, PodView { without: Some("ns/a/1"), ..PodView::default() }), "0 0");
        let bound = worker("a", "n", "4", json!({}));
        cluster.apply_pods(Change::Applied(bound.clone()), NOW());
        assert_eq!(cpus(&cluster, PodView::default()), "4 0");
        cluster.apply_pods(Change::Deleted(bound), NOW());
        assert_eq!(cpus(&cluster, PodView::default()), "0 0");
    }

    #[tokio::test]
    async fn a_pod_that_waits_for_a_volume_keeps_no_node_held_up_unless_it_has_preempted() {
        let spec = json!({ "containers": [container("app", "4")], "volumes": [{ "ephemeral": {} }] });
        let unschedulable = json!([{ "type": "PodScheduled", "reason": "Unschedulable" }]);
        let nominated =
            pod(json!({ "name": "a" }), spec, json!({ "nominatedNodeName": "a", "conditions": unschedulable }));
        let preempted = json!([{ "type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler" }]);
        let (context, _api) = crate::testing::context();
        let has_reservation = || context.state.read().reservation(&nominated, "a", NOW()).is_some();
        context.put_node(crate::testing::node("a", "batch"));
        assert!(has_reservation());
        context.put_node(crate::testing::held_up_node());
        assert!(!has_reservation());
        let victim = worker("victim", "a", "4", json!({ "conditions": preempted }));
        context.state.update(|cluster| cluster.apply_pods(Change::Applied(victim), NOW()));
        assert!(has_reservation());
    }

    #[test]
    fn a_fresh_list_adds_what_the_watch_has_missed_and_drops_only_what_is_known_to_be_gone() {
        let on_the_node = |name, cpus| worker(name, "n", cpus, json!({}));
        let mut cluster = Cluster::default();
        let watched = vec![on_the_node("left", "1"), on_the_node("stays", "2"), on_the_node("newer", "4")];
        cluster.apply_pods(Change::Listed(watched), NOW());
        let listed = ListedPods { pods: vec![on_the_node("stays", "2"), on_the_node("missed", "8")], gone: Vec::new() };
        assert_eq!(cpus(&cluster, PodView { listed: Some(&listed), ..PodView::default() }), "15 0");
        let listed = listed.superseding(vec!["ns/left/1".into(), "ns/stays/1".into()]);
        assert_eq!(cpus(&cluster, PodView { listed: Some(&listed), ..PodView::default() }), "14 0");
    }

    #[test]
    fn absurd_requests_leave_no_trace_in_what_is_waiting() {
        let waiting = |namespace: &str, memory: &str| {
            let containers = json!([{ "name": "app", "resources": { "requests": { "memory": memory } } }]);
            pod(json!({ "namespace": namespace, "name": "a" }), json!({ "containers": containers }), json!({}))
        };
        let mut cluster = Cluster::default();
        cluster.apply_pods(Change::Listed(vec![waiting("a", "5Ei"), waiting("b", "5Ei")]), NOW());
        cluster.apply_pods(Change::Listed(vec![waiting("c", "1Gi"), waiting("cc", "2Gi")]), NOW());
        for (unguarded, want) in [(Unguarded::All, "3Gi"), (Unguarded::In(&["c".into()]), "1Gi")] {
            let view = PodView { unguarded: Some(unguarded), ..PodView::default() };
            assert_eq!(cluster.demand("n", view, NOW()).unguarded.memory, want.parse().unwrap());
        }
    }

    #[test]
    fn follows_a_static_pod_through_a_missed_deletion_to_its_return() {
        let mirror = |uid: &str| {
            let metadata =
                json!({ "namespace": "ns", "name": "etcd", "uid": uid, "annotations": { MIRROR_ANNOTATION: "x" } });
            pod(metadata, json!({ "nodeName": "n", "containers": [container("app", "2")] }), json!({}))
        };
        let mut cluster = Cluster::default();
        for (pods, left_at) in [(vec![mirror("1")], None), (vec![], Some(NOW())), (vec![mirror("2")], None)] {
            cluster.apply_pods(Change::Listed(pods), NOW());
            assert_eq!(cluster.demand("n", PodView::default(), NOW()).daemons["pod/ns/etcd"].left_at, left_at);
        }
    }
}
