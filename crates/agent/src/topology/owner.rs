//! Whose deletion takes the NodeResourceTopology with it.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::PartialObjectMeta;
use kube::{Api, Client, Resource};
use plimsoll_api::node::Node;
use plimsoll_kube::{ApiCall, ThrottledWarning};
use tokio::time::Instant;

use super::PublishError;

const RETRY_AFTER: Duration = Duration::from_secs(10);

/// Which object is to own the NodeResourceTopology.
#[derive(Clone, Debug)]
pub enum Owner {
    Node,
    /// As NFD has it: uninstalling removes every object.
    Namespace(String),
    Nobody,
}

/// Finds that object's UID, and remembers it.
pub(super) struct OwnerLookup {
    owner: Owner,
    found: Option<OwnerReference>,
    retry_at: Instant,
    warning: ThrottledWarning,
}

impl OwnerLookup {
    pub(super) fn new(owner: Owner) -> Self {
        Self { owner, found: None, retry_at: Instant::now(), warning: ThrottledWarning::default() }
    }

    /// An owner that cannot be read does not hold up publishing. It is read `afresh` for a new object, since the
    /// old one may have gone with its owner. An object that went for want of a Node is not brought back.
    pub(super) async fn reference(
        &mut self,
        client: &Client,
        node: &str,
        afresh: bool,
        has_published: bool,
    ) -> Result<Option<OwnerReference>, PublishError> {
        if !afresh && (self.found.is_some() || Instant::now() < self.retry_at) {
            return Ok(self.found.clone());
        }
        let action = "read the owner for the NodeResourceTopology";
        let read = match &self.owner {
            Owner::Node => Api::<PartialObjectMeta<Node>>::all(client.clone())
                .get(node)
                .in_order_to(action)
                .await
                .map(|node| node.owner_ref(&())),
            Owner::Namespace(name) => Api::<Namespace>::all(client.clone())
                .get(name)
                .in_order_to(action)
                .await
                .map(|found| found.owner_ref(&())),
            Owner::Nobody => Ok(None),
        };
        match read {
            Err(error) if error.is_not_found() && afresh && has_published && matches!(self.owner, Owner::Node) => {
                return Err(PublishError::NodeGone);
            }
            Err(error) => {
                self.warning.warn(format_args!("publishing without an owner for now: {error}"));
                self.found = None;
                self.retry_at = Instant::now() + RETRY_AFTER;
            }
            Ok(reference) => self.found = reference,
        }
        Ok(self.found.clone())
    }
}

/// Adds `ours` to the `stored` references, in place of one to an earlier object of the same name.
pub(super) fn including(stored: &[OwnerReference], ours: Option<OwnerReference>) -> Vec<OwnerReference> {
    let Some(ours) = ours.filter(|ours| stored.iter().all(|stored| stored.uid != ours.uid)) else {
        return stored.to_vec();
    };
    let mut references: Vec<_> =
        stored.iter().filter(|stored| (&stored.kind, &stored.name) != (&ours.kind, &ours.name)).cloned().collect();
    references.push(ours);
    references
}
