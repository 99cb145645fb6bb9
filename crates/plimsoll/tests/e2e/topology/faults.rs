//! A scripted kubelet, for replies that the lab's real ones cannot be made to give.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use plimsoll_api::podresources::pod_resources_lister_server::{PodResourcesLister, PodResourcesListerServer};
use plimsoll_api::podresources::*;
use plimsoll_lab::{ClusterSetup, Machine, Node, put, serve_on_socket};
use serde_json::json;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use super::{GPU, NODE, start_agent, until_hashed};
use crate::support::{add_bare_node, cluster_with_crds};

/// Refuses its first calls as rate-limited.
#[derive(Default)]
struct Scripted {
    calls: AtomicUsize,
}

fn devices(ids: Vec<String>, zones: &[i64]) -> ContainerDevices {
    let topology = Some(TopologyInfo { nodes: zones.iter().map(|&id| NumaNode { id }).collect() });
    ContainerDevices { resource_name: GPU.into(), device_ids: ids, topology }
}

#[tonic::async_trait]
impl PodResourcesLister for Scripted {
    async fn list(&self, _: Request<ListPodResourcesRequest>) -> Result<Response<ListPodResourcesResponse>, Status> {
        if self.calls.fetch_add(1, Ordering::Relaxed) < 3 {
            return Err(Status::resource_exhausted("rejected by rate limit"));
        }
        let container = ContainerResources { devices: vec![devices(vec!["a".into()], &[0, 1])], ..Default::default() };
        let pod = PodResources {
            name: "unmirrored".into(),
            cpu_ids: vec![2, 3, 4, 5],
            containers: vec![container],
            ..Default::default()
        };
        Ok(Response::new(ListPodResourcesResponse { pod_resources: vec![pod] }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<AllocatableResourcesRequest>,
    ) -> Result<Response<AllocatableResourcesResponse>, Status> {
        let over_four_mebibytes = devices(vec!["x".repeat(5 << 20)], &[-1]);
        let devices = vec![devices(vec!["a".into(), "b".into()], &[0, 1, 77]), over_four_mebibytes];
        Ok(Response::new(AllocatableResourcesResponse { devices, cpu_ids: (-1..40).collect(), memory: Vec::new() }))
    }
}

#[tokio::test]
async fn a_rate_limit_a_large_reply_pod_level_cpus_and_a_refused_write_are_taken_in_stride() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::new(&cluster, NODE, Machine::default())?;
    let api = &cluster.api;
    node.machine.write(node.root())?;
    put(&node.config_file(), "kind: KubeletConfiguration\ntopologyManagerPolicy: restricted")?;
    add_bare_node(&cluster, NODE, None).await?;
    let _kubelet =
        serve_on_socket(&node.pod_resources_socket(), Routes::new(PodResourcesListerServer::new(Scripted::default())))?;

    // A webhook that cannot be reached makes the API server answer every write with a 500.
    let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
    let webhook = json!({
        "name": "away.example.com", "clientConfig": { "url": format!("https://127.0.0.1:{}", cluster.sandbox.port()?) },
        "rules": [
            { "apiGroups": ["topology.node.k8s.io"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"] },
        ],
        "sideEffects": "None", "admissionReviewVersions": ["v1"],
    });
    api.create(webhooks, json!({ "metadata": { "name": "away" }, "webhooks": [webhook] })).await?;
    let trial = json!({
        "apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology",
        "metadata": { "name": "trial" }, "zones": [],
    });
    let dry_run = format!("{}?dryRun=All", plimsoll_lab::TOPOLOGIES);
    let is_refused =
        async || Ok(format!("{:?}", api.create(&dry_run, trial.clone()).await).contains("calling webhook"));
    plimsoll_lab::until_equal("the webhook is in force", true, is_refused).await?;
    let agent = start_agent(&cluster, &node, &[])?;
    agent.until_unready("failed calling webhook").await?;
    api.delete(&format!("{webhooks}/away")).await?;

    api.until_available(NODE, "cpu", &["12", "16"]).await?;
    assert_eq!(api.available(NODE, GPU).await?, ["1", "1"]);
    until_hashed(api, &[]).await?;
    assert!(!agent.log().contains("rate limit"), "a passing refusal is no cause for a warning");
    Ok(())
}

/// Lists a device for each mebibyte of a GPU's memory, all of which pods hold.
struct ManyDevices;

const MANY: usize = 81_920;

fn one_entry_each(ids: std::ops::Range<usize>) -> Vec<ContainerDevices> {
    ids.map(|id| devices(vec![format!("GPU-8f6b2a1c-3d4e-5f60-7182-93a4b5c6d7e8-_-{id}")], &[0])).collect()
}

#[tonic::async_trait]
impl PodResourcesLister for ManyDevices {
    async fn list(&self, _: Request<ListPodResourcesRequest>) -> Result<Response<ListPodResourcesResponse>, Status> {
        let pod = |index: usize| PodResources {
            name: format!("pod-{index}"),
            containers: vec![ContainerResources {
                devices: one_entry_each(index * 8192..(index + 1) * 8192),
                ..Default::default()
            }],
            ..Default::default()
        };
        Ok(Response::new(ListPodResourcesResponse { pod_resources: (0..10).map(pod).collect() }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<AllocatableResourcesRequest>,
    ) -> Result<Response<AllocatableResourcesResponse>, Status> {
        Ok(Response::new(AllocatableResourcesResponse { devices: one_entry_each(0..MANY), ..Default::default() }))
    }
}

#[tokio::test]
async fn a_device_for_each_mebibyte_of_a_gpu_fits_well_within_the_charts_limit() -> Result<()> {
    let cluster = cluster_with_crds(ClusterSetup::default()).await?;
    let node = Node::new(&cluster, NODE, Machine::default())?;
    node.machine.write(node.root())?;
    put(&node.config_file(), "kind: KubeletConfiguration\ntopologyManagerPolicy: restricted")?;
    add_bare_node(&cluster, NODE, None).await?;
    let _kubelet =
        serve_on_socket(&node.pod_resources_socket(), Routes::new(PodResourcesListerServer::new(ManyDevices)))?;
    let agent =
        start_agent(&cluster, &node, &["--report=true", "--rescan-interval=1s", "--device-zones=example.com/gpu=GPU"])?;
    cluster.api.until_available(NODE, GPU, &["0", ""]).await?;
    agent.until_counted(super::SCANS, 10.0).await?;
    // The peak, less the program's own code, of which a test build has much. It varies by several MiB with the
    // allocator's luck and with the code that the kernel has paged out, so the bound is four fifths of the limit.
    const CHARTS_LIMIT: f64 = 128.0;
    let mebibytes = agent.mebibytes("VmHWM")? - agent.mebibytes("RssFile")?;
    println!("the peak is {mebibytes} MiB");
    assert!(mebibytes < CHARTS_LIMIT * 0.8, "{mebibytes} MiB");
    agent.logs("past the limit of 1024 devices").await
}
