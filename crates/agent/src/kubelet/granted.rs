//! The kubelet's record of the requests that it has granted, which it keeps for in-place resizes from Kubernetes 1.33.

use std::collections::BTreeMap;

use plimsoll_core::{Amounts, Quantity};
use serde::Deserialize;

use super::checkpoints::read_json;
use crate::host::Host;

pub(super) const GRANTED_CHECKPOINT: &str = "allocated_pods_state";

#[derive(Deserialize)]
struct Checkpoint {
    /// A [`State`] as JSON.
    data: String,
}

#[derive(Deserialize)]
struct State {
    /// By UID.
    entries: BTreeMap<String, PodEntry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct PodEntry {
    container_resources: BTreeMap<String, Resources>,
    pod_level_resources: Option<Resources>,
}

#[derive(Deserialize)]
struct Resources {
    #[serde(default)]
    requests: BTreeMap<String, Quantity>,
}

impl Host {
    /// By UID. The record does not tell init containers from others, so they are added up.
    pub(crate) fn read_granted(&self) -> Option<BTreeMap<String, Amounts>> {
        let checkpoint: Checkpoint = read_json(&self.kubelet_root.join(GRANTED_CHECKPOINT))?;
        let state: State = serde_json::from_str(&checkpoint.data).ok()?;
        Some(state.entries.into_iter().map(|(uid, pod)| (uid, pod.total())).collect())
    }
}

impl PodEntry {
    fn total(&self) -> Amounts {
        let containers: Amounts = self.container_resources.values().map(Resources::amounts).sum();
        containers.highest(self.pod_level_resources.as_ref().map(Resources::amounts).unwrap_or_default())
    }
}

impl Resources {
    fn amounts(&self) -> Amounts {
        Amounts::from_fn(|resource| self.requests.get(resource.name()).copied().unwrap_or_default())
    }
}
