//! Feeds the cache from watches, and says when it is complete.

use std::collections::BTreeMap;

use futures::StreamExt;
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use plimsoll_api::node::Node;
use plimsoll_api::pod::Pod;
use plimsoll_api::topology::NodeResourceTopology;
use plimsoll_kube::{ApiError, Change, Check, ThrottledWarning, now, watch};

use super::configs::StoredConfig;
use super::pod::PodEntry;
use super::reports::StoredReport;
use super::{Cache, ConfigEntry, Dirty, LIVE_PODS, NodeEntry, changes_from_list};
use crate::Limits;
use crate::context::Context;

const NODES: &str = "nodes";
const PODS: &str = "pods";
const CONFIGS: &str = "nodeovercommitconfigs";
const REPORTS: &str = "customnoderesources";
const TOPOLOGIES: &str = "noderesourcetopologies";
/// What decisions rest on.
const NEEDED: [&str; 4] = [NODES, PODS, CONFIGS, REPORTS];

pub(crate) async fn follow(context: &Context) {
    let client = || context.client.clone();
    let all = Config::default;
    let Limits { max_ratio, estimate_max_age: max_age } = context.options.limits;
    let live = all().fields(LIVE_PODS);
    let mut pods = watch(Api::<Pod>::all(client()), live, PODS, PodEntry::new);
    let mut nodes = watch(Api::<Node>::all(client()), all(), NODES, |node| (node.name_any(), NodeEntry::new(node)));
    let mut configs = watch(Api::<StoredConfig>::all(client()), all(), CONFIGS, move |config| {
        (config.name_any(), ConfigEntry::new(config, max_ratio))
    });
    let mut reports = watch(Api::<StoredReport>::all(client()), all(), REPORTS, move |report| {
        (report.name_any(), report.into_entry(max_age, now()))
    });
    let mut topologies =
        watch(Api::<PartialObjectMeta<NodeResourceTopology>>::all(client()), all(), TOPOLOGIES, |object| {
            (object.name_any(), object.uid().unwrap_or_default())
        });

    let mut views =
        Views { context, ready: context.health.readiness("caches"), was_complete: false, states: BTreeMap::new() };
    loop {
        tokio::select! {
            Some(change) = pods.next() => views.feed(PODS, change, feed_pods),
            Some(change) = nodes.next() => {
                views.feed(NODES, change, by_name(|cache| cache.nodes.keys().collect(), Cache::set_node));
            }
            Some(change) = configs.next() => {
                let change =
                    if context.options.overcommit { change } else { without_objects(empty_if_unknown(change)) };
                views.feed(CONFIGS, change, by_name(|cache| cache.configs.keys().collect(), Cache::set_config));
            }
            Some(change) = reports.next() => {
                context.update(|cache, dirty| note_report_crd(&change, cache, dirty));
                let apply = by_name(|cache| cache.reports.keys().collect(), Cache::set_report);
                views.feed(REPORTS, empty_if_unknown(change), apply);
            }
            Some(change) = topologies.next() => {
                let apply = by_name(|cache| cache.topologies.keys().collect(), Cache::set_topology);
                views.feed(TOPOLOGIES, empty_if_unknown(change), apply);
            }
        }
    }
}

/// A cluster that only overcommits need not have the agent's CRDs.
fn empty_if_unknown<T>(change: Change<T>) -> Change<T> {
    match change {
        Change::Lost(error) if error.is_kind_missing() => Change::Listed(Vec::new()),
        other => other,
    }
}

fn without_objects<T>(change: Change<T>) -> Change<T> {
    if let Change::Lost(error) = change { Change::Lost(error) } else { Change::Listed(Vec::new()) }
}

fn note_report_crd<T>(change: &Change<T>, cache: &mut Cache, dirty: &mut Dirty) {
    let is_served = !matches!(change, Change::Lost(_));
    if is_served && !cache.has_report_crd {
        dirty.reports.extend(cache.nodes.keys().cloned());
    }
    cache.has_report_crd = is_served;
}

fn feed_pods(change: Change<PodEntry>, cache: &mut Cache, dirty: &mut Dirty) {
    match change {
        Change::Listed(pods) => cache.pods.replace(pods, now(), dirty),
        Change::Applied(pod) => cache.pods.apply(pod, dirty),
        Change::Deleted(pod) => cache.pods.remove(&pod, now(), dirty),
        Change::Lost(_) => {}
    }
}

fn by_name<T>(
    known: fn(&Cache) -> Vec<&String>,
    set: fn(&mut Cache, &str, Option<T>, &mut Dirty),
) -> impl FnOnce(Change<(String, T)>, &mut Cache, &mut Dirty) {
    move |change, cache, dirty| {
        let changes = match change {
            Change::Listed(listed) => changes_from_list(known(cache).into_iter(), listed),
            Change::Applied((name, value)) => vec![(name, Some(value))],
            Change::Deleted((name, _)) => vec![(name, None)],
            Change::Lost(_) => Vec::new(),
        };
        changes.into_iter().for_each(|(name, value)| set(cache, &name, value, dirty));
    }
}

struct Views<'a> {
    context: &'a Context,
    ready: Check,
    was_complete: bool,
    /// For each resource that has been heard of, why its view is stale, if it is.
    states: BTreeMap<&'static str, (Option<ApiError>, ThrottledWarning)>,
}

impl Views<'_> {
    fn feed<T>(
        &mut self,
        resource: &'static str,
        change: Change<T>,
        apply: impl FnOnce(Change<T>, &mut Cache, &mut Dirty),
    ) {
        let news = match &change {
            Change::Listed(_) => Some(None),
            Change::Lost(error) => Some(Some(error.clone())),
            Change::Applied(_) | Change::Deleted(_) => None,
        };
        self.context.update(|cache, dirty| apply(change, cache, dirty));
        if let Some(fault) = news {
            self.set_fault(resource, fault);
        }
    }

    fn set_fault(&mut self, resource: &'static str, fault: Option<ApiError>) {
        self.context.metrics.watch_up.get_or_create(&[("resource", resource)]).set(fault.is_none().into());
        let (state, warning) = self.states.entry(resource).or_default();
        match &fault {
            Some(error) => warning.warn(error),
            None => warning.resolve(format_args!("watching {resource} again")),
        }
        *state = fault;
        let problem = NEEDED.into_iter().find_map(|resource| match self.states.get(resource) {
            Some((fault, _)) => fault.as_ref().map(ToString::to_string),
            None => Some(format!("listing {resource}")),
        });
        self.context.set_cache_is_complete(problem.is_none());
        self.was_complete |= problem.is_none();
        match problem {
            // The webhook needs no cache. Leaving its Service would only add a second outage to the API server's.
            Some(_) if self.was_complete && self.context.admission.is_serving() => {}
            Some(problem) => self.ready.fail(problem),
            None => self.ready.pass(),
        }
    }
}
