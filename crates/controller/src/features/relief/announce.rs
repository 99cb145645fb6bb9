//! The Events, metrics and log lines of relief.

use std::collections::HashMap;
use std::sync::Mutex;

use k8s_openapi::api::core::v1::ObjectReference;
use plimsoll_core::relief::{Eviction, Hindrance};
use plimsoll_kube::lock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;

use crate::access::Event;
use crate::context::Context;
use crate::metrics::{Gauges, show};
use crate::state::{NodeEntry, Overloaded, PodEntry};

/// Says what has changed about each node's overloads.
pub(super) struct Announcer<'a> {
    context: &'a Context,
    /// By node.
    shown: Mutex<HashMap<String, Vec<Shown>>>,
    since: Gauges,
    pod_usage: Gauges,
    blocked: Gauges,
    evictions: Family<[(&'static str, String); 2], Counter>,
}

/// One overload, as the metrics have it.
struct Shown {
    overloaded: Overloaded,
    pool: String,
    /// The labels of the hindrances that have had their Event.
    announced: Vec<&'static str>,
}

impl<'a> Announcer<'a> {
    pub(super) fn new(context: &'a Context) -> Self {
        let health = &context.health;
        Self {
            context,
            shown: Mutex::default(),
            since: health
                .metric("plimsoll_relief_overloaded_since_timestamp_seconds", "Since when a node is overloaded"),
            pod_usage: health.metric("plimsoll_relief_pod_usage", "The cores or bytes that its three largest pods use"),
            blocked: health.metric("plimsoll_relief_blocked", "1 for the reason that nothing is evicted from it"),
            evictions: health.metric("plimsoll_relief_evictions_total", "Pods evicted, by pool and resource"),
        }
    }

    /// `node` is `None` if it is gone, or under no config.
    pub(super) async fn update(&self, name: &str, node: Option<&NodeEntry>, overloads: Vec<Overloaded>) {
        let mut earlier = lock(&self.shown).remove(name).unwrap_or_default();
        for shown in &earlier {
            self.measure(shown, false);
        }
        let Some(node) = node else { return };
        let pool = self.context.state.read().pool_of(name).to_owned();
        let mut events = Vec::new();
        for overloaded in overloads {
            let known = earlier.extract_if(.., |it| it.overloaded.resource == overloaded.resource).next();
            if known.is_none() && overloaded.is_fresh() {
                events.push((true, "Overloaded", overloaded.to_string()));
            }
            let mut announced = known.map(|it| it.announced).unwrap_or_default();
            if let Some(why) = hindrance(&overloaded).filter(|why| !announced.contains(&why.label())) {
                announced.push(why.label());
                events.push((
                    true,
                    "ReliefBlocked",
                    format!("Nothing is evicted for {}, since {why}", overloaded.resource.name()),
                ));
            }
            let shown = Shown { overloaded, pool: pool.clone(), announced };
            self.measure(&shown, true);
            lock(&self.shown).entry(name.into()).or_default().push(shown);
        }
        for Shown { overloaded, .. } in earlier {
            events.push((
                false,
                "OverloadEnded",
                format!("{name} is no longer overloaded in {}", overloaded.resource.name()),
            ));
        }
        for (is_warning, reason, note) in &events {
            tracing::info!(node = %name, %reason, "{note}");
            self.context
                .writer
                .publish(Event { about: &node.reference(), is_warning: *is_warning, reason, note })
                .await;
        }
    }

    pub(super) async fn evicted(
        &self,
        overloaded: &Overloaded,
        eviction: &Eviction,
        pod: &PodEntry,
        workload: &ObjectReference,
    ) {
        let resource = eviction.resource;
        self.evictions.get_or_create(&[("pool", eviction.pool.clone()), ("resource", resource.name().into())]).inc();
        let [used, request] =
            [eviction.used, eviction.requests.approximate()].map(|amounts| resource.show(amounts[resource]));
        let room = match &eviction.to {
            Some(node) => format!("Room for its replacement is reserved on {node}"),
            None => "No other node is known to bear its replacement, so none has room reserved".into(),
        };
        let note = &format!(
            "Evicted {}, which has priority {} and used {used} of {} on a request of {request}. {room}. {overloaded}",
            pod.name(),
            pod.priority,
            resource.name(),
        );
        tracing::warn!(node = %eviction.from, pod = %pod.name(), "{note}");
        for about in [&pod.reference(), workload] {
            self.context.writer.publish(Event { about, is_warning: true, reason: "EvictedForOverload", note }).await;
        }
    }

    /// Sets the overload's series, or removes them.
    fn measure(&self, Shown { overloaded, pool, .. }: &Shown, is_shown: bool) {
        let resource = overloaded.resource;
        let of_node = [("pool", pool.as_str()), ("node", &overloaded.node), ("resource", resource.name())];
        let if_fresh = |value: f64| (is_shown && overloaded.is_fresh()).then_some(value);
        show(&self.since, &of_node, if_fresh(overloaded.overload.since.seconds() as f64));
        for pod in overloaded.largest_pods() {
            // Prometheus gives the labels `namespace` and `pod` to whatever it scrapes.
            show(&self.pod_usage, &[&of_node[..], &[("name", pod.name())]].concat(), if_fresh(pod.used[resource]));
        }
        if let Some(why) = hindrance(overloaded) {
            show(&self.blocked, &[&of_node[..], &[("reason", why.label())]].concat(), is_shown.then_some(1.0));
        }
    }
}

fn hindrance(overloaded: &Overloaded) -> Option<&Hindrance> {
    overloaded.verdict.as_ref().err().filter(|why| **why != Hindrance::UnderWay)
}
