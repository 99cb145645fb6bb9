//! This node's pods on the API server.

mod facts;
mod lookup;

use futures::StreamExt;
use kube::api::ListParams;
use kube::{Api, Client};
pub(super) use lookup::Lookup;
use plimsoll_api::pod::Pod;
use plimsoll_core::topology::NodePods;
use plimsoll_kube::{ApiCall, ApiError, Change, Freshness, watch};

use super::{Role, Sensor, SensorSetup};

/// A node's pods, read once.
pub async fn read_pods(client: Client, node: &str) -> Result<NodePods, ApiError> {
    let on_this_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    Ok(Api::<Pod>::all(client).list(&on_this_node).in_order_to("list pods").await?.iter().map(facts::read).collect())
}

pub(super) async fn follow(client: Option<&Client>, setup: &SensorSetup, mut sensor: Sensor<NodePods>) {
    let Some(client) = client else { return };
    let on_this_node = format!("spec.nodeName={}", setup.node);
    let mut changes = watch(Api::<Pod>::all(client.clone()), &on_this_node, "pods", |pod| facts::read(&pod));
    let mut pods = NodePods::new();
    let mut freshness = Freshness::default();
    while let Some(change) = changes.next().await {
        freshness.observe(&change);
        match change {
            Change::Listed(listed) | Change::ListedLate(listed) => pods = listed.into_iter().collect(),
            Change::Applied((key, pod)) if pods.get(&key) == Some(&pod) => continue,
            Change::Applied((key, pod)) => drop(pods.insert(key, pod)),
            Change::Deleted((key, _)) => drop(pods.remove(&key)),
            Change::Resumed => {}
            Change::Stale(error) => {
                // Under NFD's older role that is expected, and each pod is then read by itself.
                if error.is_forbidden() && setup.role == Role::Nfd {
                    sensor.send(None, Some(error.into()));
                } else {
                    sensor.fail(error);
                }
                continue;
            }
        }
        if freshness.is_current() {
            sensor.publish_change(pods.clone());
        }
    }
}
