//! Finds the node on which a replacement gets its reservation, and another if the scheduler turns that down.

use std::time::Duration;

use kube::ResourceExt;
use plimsoll_api::pod::Pod;
use plimsoll_core::Resource;
use plimsoll_core::config::{GroupVersionResource, ObjectKey};
use plimsoll_core::relief::{Eviction, Mover, destination};
use plimsoll_kube::{ApiError, lock, now};
use serde::Deserialize;
use tokio::time::Instant;

use super::Reliever;
use crate::state::PodEntry;
use crate::survey::Constraints;

/// How long the scheduler has to bind a replacement where its room is. It backs off for up to ten seconds.
const PATIENCE: Duration = Duration::from_secs(20);
const NODES_PER_SLICE: usize = 32;

/// Where a waiting replacement has had its reservation.
pub(super) struct Route {
    since: Instant,
    tried: Vec<String>,
}

/// What a node must offer a pod like this one.
pub(super) struct Needs {
    pub(super) pod: PodEntry,
    pub(super) constraints: Constraints,
}

impl Reliever<'_> {
    /// A volume is in one zone, or on one node.
    pub(super) async fn needs_of(&self, pod: Pod) -> Result<Needs, ApiError> {
        let reader = &self.context.reader;
        let kind = |resource: &str| GroupVersionResource {
            group: String::new(),
            version: "v1".into(),
            resource: resource.into(),
        };
        let mut constraints = Constraints::of(&pod);
        for name in pod.claim_names() {
            let key = ObjectKey::new(pod.namespace().unwrap_or_default(), name);
            let claim = reader.get(&kind("persistentvolumeclaims"), &key).await?;
            let Some(volume) = claim.as_ref().and_then(|claim| claim.spec["volumeName"].as_str()) else { continue };
            let volume = reader.get(&kind("persistentvolumes"), &ObjectKey::new("", volume)).await?;
            if let Some(affinity) =
                volume.and_then(|it| Deserialize::deserialize(&it.spec["nodeAffinity"]["required"]).ok())
            {
                constraints.require(affinity);
            }
        }
        Ok(Needs { pod: PodEntry::new(pod), constraints })
    }

    /// Goes through the nodes in slices, since the watches and the Lease share this thread, and the guard this lock.
    pub(super) async fn destination(
        &self,
        needs: &Needs,
        mover: Mover,
        short: Resource,
        ruled_out: &[String],
    ) -> Option<String> {
        let nodes = Vec::from_iter(self.context.state.read().nodes.values().cloned());
        let mut havens = Vec::new();
        for slice in nodes.chunks(NODES_PER_SLICE) {
            tokio::task::yield_now().await;
            let cluster = self.context.state.read();
            for node in slice.iter().filter(|node| !ruled_out.contains(&node.name)) {
                havens.extend(
                    cluster.haven_for(node, &needs.pod, &needs.constraints, now()).map(|haven| (&node.name, haven)),
                );
            }
        }
        destination(havens.into_iter(), mover, short).cloned()
    }

    /// Moves the reservation of a replacement that has waited too long. The scheduler may turn a node down for what only it
    /// knows, such as anti-affinity, and a node that could not bear the pod may have cooled.
    pub(super) async fn reroute(&self, eviction: &mut Eviction) -> Result<(), ApiError> {
        let (key, mut ruled_out) = {
            let cluster = self.context.state.read();
            let mut routes = lock(&self.routes);
            let waiting_moves = || cluster.moves.iter().filter(|it| it.waiting_pod().is_some());
            routes.retain(|pod, _| waiting_moves().any(|it| it.eviction.pod == *pod));
            let Some(it) = waiting_moves().find(|it| it.eviction.pod == eviction.pod) else { return Ok(()) };
            let route =
                routes.entry(eviction.pod.clone()).or_insert(Route { since: Instant::now(), tried: Vec::new() });
            let waiting = it.waiting_pod().and_then(|pod| cluster.pods.unbound(pod).first());
            let Some(waiting) = waiting.filter(|_| route.since.elapsed() >= PATIENCE) else { return Ok(()) };
            route.since = Instant::now();
            route.tried.extend(eviction.to.clone());
            (waiting.key(), route.tried.clone())
        };
        if let Some(pod) = self.context.reader.pod(&key).await? {
            ruled_out.push(eviction.from.clone());
            eviction.to =
                self.destination(&self.needs_of(pod).await?, eviction.mover(), eviction.resource, &ruled_out).await;
        }
        Ok(())
    }
}
