//! Fills a cluster with nodes, the pods of many workloads, and what agents would say of both.

use std::ops::Range;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use plimsoll_core::estimate::Hour;
use plimsoll_core::{Pace, PodTag, Timestamp};
use plimsoll_lab::{Api, TOPOLOGIES};
use serde_json::{Value, json};

use super::fleet::{self, CONCURRENCY, PODS, node_name, send_all};

const REPORTS: &str = "/apis/node.katalyst.kubewharf.io/v1alpha1/customnoderesources";
/// So 10,000 workloads have 150,000 pods.
pub(super) const REPLICAS: usize = 15;

/// What has been made so far.
pub(super) struct Population {
    pods_per_node: usize,
    /// By node, the workload and the tag of each pod.
    tenants: Vec<Vec<(usize, PodTag)>>,
}

impl Population {
    pub(super) fn new(pods_per_node: usize) -> Self {
        Self { pods_per_node, tenants: Vec::new() }
    }

    pub(super) fn nodes(&self) -> usize {
        self.tenants.len()
    }

    pub(super) fn pods(&self) -> usize {
        self.nodes() * self.pods_per_node
    }

    pub(super) async fn grow_to(&mut self, api: &Api, size: usize) -> Result<()> {
        let nodes = self.nodes()..size;
        let pods = self.pods()..size * self.pods_per_node;
        self.tenants.resize(size, Vec::new());
        let create = |path: &str, object: Value| (path.to_owned(), object.to_string());
        send_all(api, Method::POST, nodes.clone(), |node| create("/api/v1/nodes", fleet::node(node))).await?;
        self.add_pods(api, pods, &nodes).await?;
        send_all(api, Method::POST, nodes.clone(), |node| create(TOPOLOGIES, topology(node))).await?;
        send_all(api, Method::POST, nodes, |node| create(REPORTS, self.report(node))).await
    }

    /// What the agent of that node sends once a minute.
    pub(super) async fn renew_report(&self, api: &Api, node: usize) -> Result<()> {
        let path = format!("{REPORTS}/{}", node_name(node));
        api.send_text(Method::PATCH, &path, self.report(node).to_string()).await.map(drop)
    }

    async fn add_pods(&mut self, api: &Api, pods: Range<usize>, nodes: &Range<usize>) -> Result<()> {
        // By replacing text, and with no reply decoded, since this program is not optimized.
        let mut template = fleet::pod(0, 0);
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "WORKLOAD-7d4b9c8f6d", "uid": "WORKLOAD", "controller": true,
        });
        template["metadata"]["ownerReferences"] = json!([owner]);
        let template = &template.to_string();
        let create = async |pod: usize| {
            let node = nodes.start + pod % nodes.len();
            let named = template.replace(&fleet::pod_name(0), &fleet::pod_name(pod));
            let body = named.replace(&node_name(0), &node_name(node)).replace("WORKLOAD", &workload(pod / REPLICAS));
            let reply = api.send_text(Method::POST, PODS, body).await?;
            let uid = reply.split(r#""uid":""#).nth(1).and_then(|rest| rest.split('"').next());
            anyhow::Ok((node, pod / REPLICAS, PodTag::of(uid.context("the pod has no UID")?)))
        };
        let mut created = stream::iter(pods).map(create).buffer_unordered(CONCURRENCY);
        while let Some((node, workload, tag)) = created.try_next().await? {
            self.tenants[node].push((workload, tag));
        }
        Ok(())
    }

    fn report(&self, node: usize) -> Value {
        let now = Timestamp::from_millis(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64);
        let mut tenants = self.tenants[node].clone();
        tenants.sort_by_key(|&(_, tag)| tag);
        let history = |&(_, tag): &(usize, PodTag)| json!([tag, [60, 50, 120, 86_400], [300, 280, 350, 86_400]]);
        let pods = json!({
            "version": 1, "warmUpMillis": 300_000, "isBlind": false, "strays": [],
            "pods": Vec::from_iter(tenants.iter().map(history)),
        });
        let hour = Hour::at(now, Pace::default());
        let used = |&(number, _): &(usize, PodTag)| {
            json!([format!("default/Deployment/{}", workload(number)), [0.12, 0.05, 0.5], [3.6e8, 2.9e8, 1.07e9]])
        };
        let hour = json!({
            "version": 1, "hour": Hour { number: hour.number - 1, ..hour }, "overloadedSteps": { "cpu": 0, "memory": 0 },
            "workloads": Vec::from_iter(tenants.iter().map(used)),
        });
        let figures = |used: &str, peak: &str| json!({ "used": used, "load": 7, "peak": peak, "unmeasured": 0 });
        let usage =
            json!({ "version": 1, "estimator": "peak", "cpu": figures("2", "4"), "memory": figures("9Gi", "11Gi") });
        let agent = json!({ "version": 1, "estimates": true, "protectedMemory": false, "missing": [] });
        let annotations = json!({
            "katalyst.kubewharf.io/cpu_overcommit_ratio": "3.00", "katalyst.kubewharf.io/memory_overcommit_ratio": "2.00",
            "katalyst.kubewharf.io/overcommit_cpu_manager": "static", "katalyst.kubewharf.io/guaranteed_cpus": "0",
            "katalyst.kubewharf.io/overcommit_memory_manager": "None",
            "overcommit.plimsoll.dev/reported-at": now.to_string(), "overcommit.plimsoll.dev/usage": usage.to_string(),
            "overcommit.plimsoll.dev/agent": agent.to_string(),
            "estimate.plimsoll.dev/pods": pods.to_string(), "estimate.plimsoll.dev/hour": hour.to_string(),
        });
        json!({
            "apiVersion": "node.katalyst.kubewharf.io/v1alpha1", "kind": "CustomNodeResource",
            "metadata": { "name": node_name(node), "annotations": annotations },
        })
    }
}

fn workload(number: usize) -> String {
    format!("checkout-service-{number:05}")
}

fn topology(node: usize) -> Value {
    let facts = include_str!("../../../core/src/placement/facts-v1.json").replace(r#""pods":["a"]"#, r#""pods":[]"#);
    json!({
        "apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology", "zones": [],
        "metadata": { "name": node_name(node), "annotations": { "placement.plimsoll.dev/kubelet": facts } },
    })
}
