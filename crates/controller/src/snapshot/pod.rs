//! Why a pod fits on each node or does not, and the pods that kubelets have refused.

use kube::api::ListParams;
use kube::{Client, ResourceExt};
use plimsoll_api::pod::Pod;
use plimsoll_core::config::ObjectKey;
use plimsoll_kube::{ApiError, Change};

use super::{ClusterSnapshot, NodeFilter};
use crate::access::Reader;
use crate::options::DecisionOptions;
use crate::state::{PodEntry, PodView, TopologyEntry};
use crate::survey::{Constraints, Standing};

/// How every node stands for one pod.
pub struct PodSurvey {
    /// The node that it is bound to.
    pub node: Option<String>,
    /// The reason for which that node's kubelet has failed it.
    pub rejection: Option<String>,
    pub nominated_node: Option<String>,
    /// By name. A node on which the pod runs is left out.
    pub nodes: Vec<NodeStanding>,
}

/// One node of a [`PodSurvey`].
pub struct NodeStanding {
    pub name: String,
    pub standing: Standing,
    /// The CPUs that each zone has left to pin. It is empty where the kubelet pins none, or that is not known.
    pub free_cpus: Vec<u32>,
}

impl PodSurvey {
    /// `None` if there is no such pod.
    pub async fn read(client: &Client, key: &ObjectKey, options: &DecisionOptions) -> Result<Option<Self>, ApiError> {
        let reader = Reader::new(client.clone());
        let Some(pod) = reader.pod(key).await? else { return Ok(None) };
        let ClusterSnapshot { mut cluster, now, .. } =
            ClusterSnapshot::read(client, NodeFilter::Selected(""), options).await?;
        let mut topologies = Vec::new();
        reader.for_each(ListParams::default(), |object| topologies.push(TopologyEntry::versioned(object))).await?;
        cluster.apply_topologies(Change::Listed(topologies), now);

        let constraints = Constraints::of(&pod);
        let entry = PodEntry::new(pod.clone());
        let others = cluster
            .nodes
            .values()
            .filter(|node| cluster.pods.on(&node.name).all(|it| it.identity() != entry.identity()));
        let nodes = others.map(|node| {
            let state = cluster.facts(&node.name).map(|facts| &facts.state).filter(|state| state.pins_cpus);
            NodeStanding {
                name: node.name.clone(),
                standing: cluster.standing(node, &entry, &constraints, PodView::default(), now),
                free_cpus: state.into_iter().flat_map(|state| &state.zones).map(|zone| zone.free_cpus()).collect(),
            }
        });
        Ok(Some(Self {
            nodes: nodes.collect(),
            rejection: pod.rejection().map(Into::into),
            nominated_node: pod.status.and_then(|status| status.nominated_node_name),
            node: pod.spec.and_then(|spec| spec.node_name),
        }))
    }
}

impl ClusterSnapshot {
    pub(super) async fn read_rejected_pods(&mut self, reader: &Reader, on_the_node: &str) -> Result<(), ApiError> {
        let take = |pod: Pod| {
            let node = pod.spec.as_ref().and_then(|spec| spec.node_name.clone());
            if let Some((node, reason)) = node.zip(pod.rejection()) {
                let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
                self.rejected_pods.entry(node).or_default().push((name, reason.into()));
            }
        };
        reader.for_each(ListParams::default().fields(&format!("status.phase=Failed{on_the_node}")), take).await
    }
}
