//! Overloads and evictions, as the commands show them.

use plimsoll_controller::{NodeView, Overloaded, PodUse};
use plimsoll_core::{Quantity, Resource};
use serde::Serialize;

use super::finding::Finding;
use crate::output::{amount, printable, table};

/// Beside the victims, this many of a node's largest pods are listed.
const MAX_LISTED: usize = 10;

/// One resource of a node that is overloaded.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overload {
    node: String,
    resource: Resource,
    since: String,
    used: Quantity,
    size: Quantity,
    /// The largest first.
    pods: Vec<Pod>,
    /// The pods to evict now, unless their disruption budgets refuse.
    evict: Vec<String>,
    /// Why there are none.
    hindrance: Option<&'static str>,
    #[serde(skip)]
    summary: String,
    #[serde(skip)]
    outlook: String,
}

#[derive(Serialize)]
struct Pod {
    name: String,
    used: Quantity,
    request: Quantity,
    priority: i32,
    relief: String,
}

/// A pod that was evicted lately.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Evicted {
    at: String,
    pod: String,
    from: String,
    resource: Resource,
    used: Quantity,
    request: Quantity,
    reserved_on: Option<String>,
}

pub(super) fn overloads(nodes: &[NodeView]) -> Vec<Overload> {
    nodes.iter().flat_map(|node| &node.overloads).map(Overload::new).collect()
}

pub(super) fn evictions(nodes: &[NodeView]) -> Vec<Evicted> {
    let evicted = nodes.iter().flat_map(|node| &node.evictions).map(|eviction| Evicted {
        at: eviction.at.to_string(),
        pod: eviction.name().into(),
        from: eviction.from.clone(),
        resource: eviction.resource,
        used: eviction.resource.rounded(eviction.used[eviction.resource]),
        request: eviction.requests[eviction.resource],
        reserved_on: eviction.to.clone(),
    });
    evicted.collect()
}

impl Overload {
    fn new(overloaded: &Overloaded) -> Self {
        let resource = overloaded.resource;
        let evict = Vec::from_iter(overloaded.victims().map(|pod| pod.name().to_owned()));
        let is_victim = |pod: &PodUse| evict.iter().any(|name| name == pod.name());
        let listed = overloaded.pods.iter().enumerate().filter(|(rank, pod)| *rank < MAX_LISTED || is_victim(pod));
        let pods = listed.map(|(_, pod)| Pod {
            name: pod.name().into(),
            used: resource.rounded(pod.used[resource]),
            request: resource.rounded(pod.request(resource)),
            priority: pod.priority(),
            relief: match pod.exemption {
                _ if pod.is_leaving => "is leaving".into(),
                _ if is_victim(pod) => "is to be evicted".into(),
                Some(why) => format!("stays: {why}"),
                None => "may be evicted".into(),
            },
        });
        Self {
            node: overloaded.node.clone(),
            resource,
            since: overloaded.overload.since.to_string(),
            used: resource.rounded(overloaded.overload.load.used),
            size: resource.rounded(overloaded.overload.load.size),
            pods: pods.collect(),
            hindrance: overloaded.verdict.as_ref().err().map(|why| why.label()),
            summary: overloaded.to_string(),
            outlook: match &overloaded.verdict {
                Ok(_) => format!("Relief would evict {} now, if disruption budgets allow.", evict.join(", ")),
                Err(why) => format!("Nothing is evicted, since {why}."),
            },
            evict,
        }
    }

    pub(super) fn finding(&self) -> Finding {
        Finding { objects: vec![self.node.clone()], ..Finding::error("Overloaded", &self.summary, &self.outlook) }
    }

    /// What is overloaded, and what relief makes of it.
    pub(super) fn render(&self) -> String {
        format!("{}.\n{}", printable(&self.summary), printable(&self.outlook))
    }

    pub(super) fn render_pods(&self) -> String {
        let rows = self.pods.iter().map(|Pod { name, used, request, priority, relief }| {
            let [used, request] = [used, request].map(|it| amount(self.resource, *it));
            vec![name.clone(), used, request, priority.to_string(), relief.clone()]
        });
        let used = format!("{} USED", self.resource.name().to_uppercase());
        table(&["POD", &used, "REQUEST", "PRIORITY", "RELIEF"], &[1, 2, 3], rows)
    }
}

/// `None` if there are none.
pub(super) fn render_evictions(evictions: &[Evicted]) -> Option<String> {
    let rows = evictions.iter().map(|Evicted { at, pod, from, resource, used, request, reserved_on }| {
        let [used, request] = [used, request].map(|it| amount(*resource, *it));
        vec![
            pod.clone(),
            from.clone(),
            at.clone(),
            resource.name().into(),
            used,
            request,
            reserved_on.clone().unwrap_or_default(),
        ]
    });
    (!evictions.is_empty())
        .then(|| table(&["EVICTED", "FROM", "AT", "FOR", "USED", "REQUEST", "RESERVED ON"], &[4, 5], rows))
}
