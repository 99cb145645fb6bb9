//! Feeds the state from watches, and says when it is current.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use futures::{StreamExt, stream};
use kube::{Resource, ResourceExt};
use plimsoll_api::config::{RawObject, kind_of};
use plimsoll_api::overcommit::NodeOvercommitConfig;
use plimsoll_core::overcommit::BlindSpell;
use plimsoll_kube::{ApiError, Change, Freshness, Health, ThrottledWarning, now};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;

use super::report::StoredReport;
use super::{
    Cluster, ClusterChange, ClusterState, ConfigEntry, LIVE_PODS, NodeEntry, PodEntry, ShardEntry, Staleness, Store,
    TopologyEntry, Versioned,
};
use crate::access::Reader;
use crate::options::DecisionOptions;

const NODES: &str = "nodes";
const PODS: &str = "pods";
const CONFIGS: &str = "nodeovercommitconfigs";
const REPORTS: &str = "customnoderesources";
const PROFILES: &str = "profileshards";
const TOPOLOGIES: &str = "noderesourcetopologies";

/// Runs for ever. `show_readiness` hears what keeps the replica from being ready, whenever that may have changed.
pub(crate) async fn follow(
    state: &ClusterState,
    reader: &Reader,
    options: &DecisionOptions,
    health: &Health,
    show_readiness: impl FnMut(Option<String>),
) {
    let max_age = options.estimate_max_age;
    let known = state.clone();
    let mut pods = reader.watch(LIVE_PODS, move |pod| {
        let pod = PodEntry::new(pod);
        known.read().pods.shared(pod)
    });
    let mut nodes = reader.watch("", unless_known(state, |cluster| &cluster.nodes, NodeEntry::versioned));
    let read_report = move |report: StoredReport| report.into_versioned(max_age, now());
    let mut reports = reader.watch("", unless_known(state, |cluster| &cluster.reports, read_report));
    let mut topologies = reader.watch("", unless_known(state, |cluster| &cluster.topologies, TopologyEntry::versioned));
    let mut configs = if options.overcommit {
        let options = options.clone();
        reader.watch_raw(&kind_of::<NodeOvercommitConfig>(), move |config: RawObject| {
            let name = config.name_any();
            Versioned::new(config, name, |config| Arc::new(ConfigEntry::new(&config, &options)))
        })
    } else {
        stream::iter([Change::Listed(Vec::new())]).boxed()
    };
    let mut profiles = match options.overcommit {
        true => reader.watch("", ShardEntry::versioned),
        false => stream::iter([Change::Listed(Vec::new())]).boxed(),
    };
    let mut feeder = Feeder {
        state,
        started: Instant::now(),
        log: WatchLog::default(),
        is_up: health.metric("plimsoll_watch_up", "1 while the view of a resource is complete"),
        blind_until: health.metric(
            "plimsoll_blind_until_timestamp_seconds",
            "Until when no node falls and new room stays empty, since the API server was away",
        ),
        show_readiness,
    };
    loop {
        tokio::select! {
            Some(change) = pods.next() => feeder.feed(PODS, change, |cluster, it| cluster.apply_pods(it, now())),
            Some(change) = nodes.next() => feeder.feed(NODES, change, |cluster, it| cluster.apply_nodes(it, now())),
            Some(change) = configs.next() => feeder.feed(CONFIGS, change, Cluster::apply_configs),
            Some(change) = reports.next() => feeder.feed(REPORTS, change, Cluster::apply_reports),
            Some(change) = profiles.next() => feeder.feed(PROFILES, change, Cluster::apply_profiles),
            Some(change) = topologies.next() => feeder.feed(TOPOLOGIES, change, |cluster, it| cluster.apply_topologies(it, now())),
        }
    }
}

/// A list repeats most objects as they are. To hold each twice until the list ends would add a third to the peak of memory.
fn unless_known<K: Resource, T, F: Fn(K) -> Versioned<String, Arc<T>>>(
    state: &ClusterState,
    store: fn(&Cluster) -> &Store<String, Arc<T>>,
    digest: F,
) -> impl Fn(K) -> Versioned<String, Arc<T>> + use<K, T, F> {
    let state = state.clone();
    move |object| {
        let known = store(&state.read()).unchanged(&object);
        known.unwrap_or_else(|| digest(object))
    }
}

/// Applies what the watches say to the state.
struct Feeder<'a, F> {
    state: &'a ClusterState,
    started: Instant,
    log: WatchLog,
    is_up: Family<[(&'static str, &'static str); 1], Gauge>,
    blind_until: Gauge,
    show_readiness: F,
}

impl<F: FnMut(Option<String>)> Feeder<'_, F> {
    fn feed<T>(
        &mut self,
        resource: &'static str,
        change: Change<T>,
        apply: impl FnOnce(&mut Cluster, Change<T>) -> Vec<ClusterChange>,
    ) {
        self.log.note(resource, &change);
        let is_up = match &change {
            Change::Listed(_) | Change::Resumed => Some(true),
            Change::Stale(error) => Some(error.is_kind_missing()),
            Change::ListedLate(_) | Change::Applied(_) | Change::Deleted(_) => None,
        };
        self.state.update(|cluster| apply(cluster, change));
        if let Some(is_up) = is_up {
            self.is_up.get_or_create(&[("resource", resource)]).set(is_up.into());
            self.publish_freshness();
        }
        if resource == NODES && is_up == Some(true) {
            self.announce_blind_spell();
        }
    }

    fn announce_blind_spell(&self) {
        let Some(BlindSpell { until, .. }) = self.state.read().ledger.outages.blind_spell(now()) else { return };
        self.blind_until.set(until.seconds() + 1);
        tracing::info!("the scheduler and kubelets may see old Nodes until {until}, so none falls or fills new room");
    }

    fn publish_freshness(&mut self) {
        let cluster = self.state.read();
        let needed = [
            (NODES, cluster.nodes.freshness()),
            (PODS, cluster.pods.freshness()),
            (CONFIGS, cluster.configs.freshness()),
            (REPORTS, cluster.reports.freshness()),
            (PROFILES, cluster.profiles.freshness()),
        ];
        let stale = needed.into_iter().filter_map(|(resource, freshness)| match freshness {
            Freshness::Current => None,
            Freshness::Awaited => Some(Staleness { since: self.started, cause: format!("listing {resource}") }),
            Freshness::Stale { .. } if resource == PROFILES && cluster.profiles.will_do() => None,
            // Without its CRD a kind has no objects. So nodes step down when the configs' CRD is deleted.
            Freshness::Stale { error, .. } if error.is_kind_missing() && ![NODES, PODS].contains(&resource) => None,
            Freshness::Stale { since, error } => Some(Staleness { since: *since, cause: error.to_string() }),
        });
        let staleness = stale.min_by_key(|staleness| staleness.since);
        // An installation that lacks that CRD has to show it, unless nodes need this replica's webhook to step down.
        let is_needed = || cluster.nodes.values().any(|node| node.is_managed());
        let missing_crd = cluster.configs.freshness().error().filter(|_| !is_needed()).map(ApiError::to_string);
        (self.show_readiness)(staleness.as_ref().map(|staleness| staleness.cause.clone()).or(missing_crd));
        self.state.set_staleness(staleness);
    }
}

/// Logs the failures and recoveries of watches.
#[derive(Default)]
pub(crate) struct WatchLog(HashMap<String, ThrottledWarning>);

impl WatchLog {
    /// A missing kind is no fault, since its feature may be unused. Only overcommit cannot do without its own.
    pub(crate) fn note<T>(&mut self, resource: &str, change: &Change<T>) {
        match change {
            Change::Stale(error) if error.is_kind_missing() && resource != CONFIGS => {}
            Change::Stale(error) => self.0.entry(resource.into()).or_default().warn(error),
            Change::Listed(_) | Change::Resumed => {
                self.0.remove(resource).unwrap_or_default().resolve(format_args!("watching {resource} again"));
            }
            Change::ListedLate(_) | Change::Applied(_) | Change::Deleted(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_api::overcommit::keys::MANAGED;
    use serde_json::{from_value, json};

    use super::*;
    use crate::testing::{context, node, pod};

    #[tokio::test]
    async fn a_list_shares_the_memory_of_what_has_not_changed_and_of_nothing_else() {
        let (context, _api) = context();
        context.put_node(node("a", "batch"));
        let digest = unless_known(&context.state, |cluster| &cluster.nodes, NodeEntry::versioned);
        for (version, is_shared) in [("1", true), ("2", false)] {
            let held = context.state.read().nodes.get("a").cloned().unwrap();
            let mut listed = node("a", "batch");
            listed["metadata"]["resourceVersion"] = json!(version);
            listed["metadata"]["labels"][MANAGED] = json!("true");
            let listed = Change::Listed(vec![digest(from_value(listed).unwrap())]);
            context.state.update(|cluster| cluster.apply_nodes(listed, now()));
            let after = context.state.read().nodes.get("a").cloned().unwrap();
            assert_eq!((Arc::ptr_eq(&held, &after), after.label(MANAGED).is_none()), (is_shared, is_shared));
            assert_eq!(after.labels, held.labels);
        }

        context.put_pod("a", "web", "1");
        let pods = &context.state.read().pods;
        for (cpus, is_shared) in [("1", true), ("2", false)] {
            let listed = pods.shared(PodEntry::new(from_value(pod("a", "web", cpus)).unwrap()));
            assert_eq!(std::ptr::eq(&*listed, &**pods.on("a").next().unwrap()), is_shared);
        }
    }
}
