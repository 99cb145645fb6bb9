//! The kubelet's pod resources service.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_api::podresources::pod_resources_lister_client::PodResourcesListerClient;
use plimsoll_api::podresources::{
    AllocatableResourcesRequest, ContainerDevices, ContainerMemory, ListPodResourcesRequest, PodResources, TopologyInfo,
};
use plimsoll_core::topology::{Allocations, Device, MemoryBlock, PodAllocations, PodKey};
use tonic::{Code, Status};

use crate::host::Host;

const TIMEOUT: Duration = Duration::from_secs(10);
/// A node with many devices exceeds gRPC's usual 4 MiB.
const MAX_REPLY_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ResourcesError {
    #[error(
        "cannot reach the kubelet at {socket:?}: {cause}; check that it runs and that this user may use the \
         socket's directory, or set {flag}"
    )]
    Unreachable { socket: PathBuf, cause: String, flag: &'static str },
    #[error("the kubelet's rate limit on pod resources is used up by its other clients")]
    RateLimited,
    #[error("the kubelet did not list its pod resources: {0}")]
    Failed(String),
}

impl From<Status> for ResourcesError {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::ResourceExhausted => Self::RateLimited,
            code => Self::Failed(format!("{code:?}: {}", status.message())),
        }
    }
}

impl Host {
    /// What the kubelet can hand out, and what each pod holds.
    ///
    /// It connects anew each time, since a kubelet that restarts makes a new socket.
    pub async fn read_allocations(&self) -> Result<(Allocations, BTreeMap<PodKey, PodAllocations>), ResourcesError> {
        let read = async {
            let channel = crate::socket::connect(&self.pod_resources_socket).await.map_err(|cause| {
                ResourcesError::Unreachable { socket: self.pod_resources_socket.clone(), cause, flag: self.socket_flag }
            })?;
            let mut client = PodResourcesListerClient::new(channel).max_decoding_message_size(MAX_REPLY_BYTES);
            let all = client.get_allocatable_resources(AllocatableResourcesRequest {}).await?.into_inner();
            // Before the next reply comes, since a reply takes several times the memory of what is kept of it.
            let allocatable = holdings(all.cpu_ids, all.memory, all.devices);
            let listed = client.list(ListPodResourcesRequest {}).await?.into_inner();
            Ok((allocatable, by_pod(listed.pod_resources)))
        };
        tokio::time::timeout(TIMEOUT, read)
            .await
            .unwrap_or_else(|_| Err(ResourcesError::Failed(format!("no reply within {TIMEOUT:?}"))))
    }
}

fn by_pod(listed: Vec<PodResources>) -> BTreeMap<PodKey, PodAllocations> {
    let mut pods = BTreeMap::<PodKey, PodAllocations>::new();
    for pod in listed {
        // A pod that replaces one of the same name can be listed beside it, and both hold what they hold.
        let known = pods.entry(PodKey::new(pod.namespace, pod.name)).or_default();
        known.pod_level.include(holdings(pod.cpu_ids, pod.memory, Vec::new()));
        for container in pod.containers {
            known.containers.entry(container.name).or_default().include(holdings(
                container.cpu_ids,
                container.memory,
                container.devices,
            ));
        }
    }
    pods
}

fn holdings(cpus: Vec<i64>, memory: Vec<ContainerMemory>, devices: Vec<ContainerDevices>) -> Allocations {
    let block = |block: ContainerMemory| MemoryBlock {
        resource: block.memory_type,
        bytes: block.size,
        zones: zones(block.topology),
    };
    let mut holdings = Allocations::default();
    holdings.include(Allocations {
        cpus: cpus.into_iter().filter_map(|cpu| cpu.try_into().ok()).collect(),
        memory: memory.into_iter().map(block).collect(),
        devices: device_entries(devices),
    });
    holdings
}

fn device_entries(listed: Vec<ContainerDevices>) -> Vec<Device> {
    let mut entries = Vec::with_capacity(listed.len());
    let mut resource = Arc::<str>::default();
    for devices in listed {
        if *resource != devices.resource_name {
            resource = devices.resource_name.into();
        }
        let mut zones: Vec<_> = zones(devices.topology).into_iter().map(Some).collect();
        if zones.is_empty() {
            zones.push(None);
        }
        for id in devices.device_ids.into_iter().map(Arc::<str>::from) {
            entries.extend(zones.iter().map(|&zone| Device { resource: resource.clone(), id: id.clone(), zone }));
        }
    }
    entries
}

/// An id of -1 means no affinity.
fn zones(topology: Option<TopologyInfo>) -> BTreeSet<u32> {
    topology.unwrap_or_default().nodes.into_iter().filter_map(|node| node.id.try_into().ok()).collect()
}
