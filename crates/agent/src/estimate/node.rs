//! What the estimator needs of the Node.

use futures::StreamExt;
use kube::{Api, Client, ResourceExt};
use plimsoll_api::node::Node;
use plimsoll_api::overcommit::katalyst;
use plimsoll_core::Quantity;
use plimsoll_core::overcommit::{Amounts, Field, Resource};
use plimsoll_kube::{Change, Complaint, named, publish, watch};
use tokio::sync::watch::Sender;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct NodeFacts {
    /// The kubelet's allocatable.
    pub(super) physical: Amounts,
    pub(super) has_memory_pressure: bool,
    /// The watch is down, so pressure would go unseen.
    pub(super) is_stale: bool,
}

pub(super) async fn follow(client: Client, name: &str, facts: &Sender<Option<NodeFacts>>) {
    let (mut changes, mut complaint) =
        (watch(Api::<Node>::all(client), named(name), "nodes", read), Complaint::default());
    while let Some(change) = changes.next().await {
        match change {
            Change::Listed(mut found) => {
                complaint.settle("the estimator follows the Node again");
                publish(facts, found.pop());
            }
            Change::Applied(node) => drop(publish(facts, Some(node))),
            Change::Deleted(_) => drop(publish(facts, None)),
            Change::Lost(error) => {
                complaint.raise(format_args!("the estimate does not rise while the Node cannot be followed: {error}"));
                facts.send_modify(|facts| facts.iter_mut().for_each(|facts| facts.is_stale = true));
            }
        }
    }
}

fn read(node: Node) -> NodeFacts {
    let status = node.status.as_ref();
    let physical = |resource: Resource| {
        let original = node.annotations().get(&katalyst::original(Field::Allocatable.name(), resource.name()));
        let shown = status.and_then(|status| Some(&status.allocatable.as_ref()?.get(resource.name())?.0));
        // The status is amplified while there is an original, unless the node has just shrunk.
        original.into_iter().chain(shown).filter_map(|text| text.parse::<Quantity>().ok()).min().unwrap_or_default()
    };
    let mut conditions = status.into_iter().flat_map(|status| status.conditions.iter().flatten());
    NodeFacts {
        physical: Amounts::from_fn(physical),
        is_stale: false,
        has_memory_pressure: conditions
            .any(|condition| condition.type_ == "MemoryPressure" && condition.status == "True"),
    }
}
