//! What the guard and the extender make of a request, with no server and no cluster. It is for the fuzzer.

use plimsoll_core::overcommit::{Fit, Movement};
use plimsoll_core::{Amounts, Timestamp};
use plimsoll_kube::Change;
use serde_json::{Value, from_value};

use super::request::{Binding, Creation, Question};
use crate::state::{Cluster, NodeEntry, PodView, TopologyEntry};

/// Reads `body` as each kind of request in turn, and judges its pod for a Node with this NodeResourceTopology.
///
/// Returns the pod's requests and the verdict. A binding holds no pod, and so asks for nothing.
pub fn rehearse(body: &[u8], node: Value, topology: Value) -> Option<(Amounts, Fit)> {
    let pod = match (Question::read(body), Creation::read(body)) {
        (Ok(Question { pod, .. }), _) | (_, Ok((Creation { pod, .. }, _))) => pod,
        _ => return Binding::read(body).ok().map(|_| (Amounts::default(), Fit::Yes)),
    };
    let now = Timestamp::default();
    let mut cluster = Cluster::default();
    cluster.apply_nodes(Change::Applied(NodeEntry::versioned(from_value(node).ok()?)), now);
    cluster.apply_topologies(Change::Listed(vec![TopologyEntry::versioned(from_value(topology).ok()?)]), now);
    cluster.apply_pods(Change::Applied(pod.clone()), now);
    let node = cluster.nodes.values().next()?;
    cluster.score(node, &pod, PodView::default(), now);
    Some((pod.requests(), cluster.fit(node, &pod, PodView::default(), &Movement::default(), now)))
}
