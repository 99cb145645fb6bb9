//! A context with no cluster behind it, for the tests of reconcilers.

use std::time::Duration;

use plimsoll_api::overcommit::katalyst::POOL_LABEL;
use plimsoll_kube::{Change, Health, now};
use plimsoll_lab::{Reply, ScriptedApi};
use serde_json::{Value, from_value, json};

use crate::access::{Reader, Writer};
use crate::context::Context;
use crate::options::{AgentOutput, DEFAULT_QPS, DecisionOptions};
use crate::state::{ClusterState, ConfigEntry, NodeEntry, PodEntry, StoredReport, Versioned};

/// Its state is current and empty.
pub(crate) fn context() -> (Context, ScriptedApi) {
    let (client, api) = ScriptedApi::new();
    let health = Health::default();
    let writer = Writer::new(client.clone(), DEFAULT_QPS, &health);
    let state = ClusterState::default();
    state.update(|cluster| cluster.apply_reports(Change::Listed(Vec::new())));
    state.set_staleness(None);
    (Context { state, reader: Reader::new(client), writer, health }, api)
}

pub(crate) fn options() -> DecisionOptions {
    DecisionOptions {
        overcommit: true,
        relief: true,
        max_ratio: "10".parse().unwrap(),
        estimate_max_age: Duration::from_secs(300),
        expect_from_agents: AgentOutput::Nothing,
        agent_node_selector: None,
    }
}

/// The reply to a write that has led to this resourceVersion.
pub(crate) fn stored(version: &str) -> Reply {
    Reply::ok(json!({ "metadata": { "resourceVersion": version } }))
}

/// A Node with 30 of 32 CPUs.
pub(crate) fn node(name: &str, pool: &str) -> Value {
    json!({
        "metadata": { "name": name, "uid": name, "resourceVersion": "1", "labels": { POOL_LABEL: pool } },
        "status": { "allocatable": { "cpu": "30", "memory": "8Gi" }, "capacity": { "cpu": "32", "memory": "8Gi" } },
    })
}

/// The Node `a`, which advertises 50 CPUs under a target of 36.
pub(crate) fn held_up_node() -> Value {
    let mut node = node("a", "batch");
    node["status"]["allocatable"]["cpu"] = json!("50");
    node["metadata"]["annotations"] = json!({
        "overcommit.plimsoll.dev/cpu":
            "allocatable=50,capacity=32,physicalAllocatable=30,physicalCapacity=32,basis=32,ratio=1.2,pinned=0",
        "overcommit.plimsoll.dev/memory":
            "allocatable=8Gi,capacity=8Gi,physicalAllocatable=8Gi,physicalCapacity=8Gi,basis=8Gi,ratio=1,pinned=0",
    });
    node
}

/// A Pod in the namespace `ns`, which its kubelet has accepted. An empty `node` leaves it unbound.
pub(crate) fn pod(node: &str, name: &str, cpus: &str) -> Value {
    let containers = json!([{ "name": "main", "resources": { "requests": { "cpu": cpus } } }]);
    json!({
        "metadata": { "namespace": "ns", "name": name, "uid": name },
        "spec": { "nodeName": node, "containers": containers },
        "status": { "startTime": (!node.is_empty()).then_some("2026-01-01T00:00:00Z") },
    })
}

pub(crate) fn pod_list(pods: &[Value]) -> Reply {
    Reply::ok(json!({ "metadata": {}, "items": pods }))
}

/// Each of these changes the state as a watch would.
impl Context {
    pub(crate) fn put_node(&self, node: Value) {
        let node = NodeEntry::versioned(from_value(node).unwrap());
        self.state.update(|cluster| cluster.apply_nodes(Change::Applied(node), now()));
    }

    pub(crate) fn put_config(&self, name: &str, pool: &str, cpu_ratio: Value) {
        self.put_spec(
            name,
            json!({ "nodeOvercommitSelectorVal": pool, "resourceOvercommitRatio": { "cpu": cpu_ratio } }),
        );
    }

    pub(crate) fn put_spec(&self, name: &str, spec: Value) {
        let config = from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap();
        let entry = ConfigEntry::new(&config, &options());
        self.state.update(|cluster| cluster.apply_configs(Change::Applied(Versioned::latest(name, entry))));
    }

    pub(crate) fn put_pod(&self, node: &str, name: &str, cpus: &str) {
        let pod = PodEntry::new(from_value(pod(node, name, cpus)).unwrap());
        self.state.update(|cluster| cluster.apply_pods(Change::Applied(pod), now()));
    }

    pub(crate) fn put_report(&self, metadata: Value) {
        let report: StoredReport = from_value(json!({ "metadata": metadata })).unwrap();
        let report = report.into_versioned(options().estimate_max_age, now());
        self.state.update(|cluster| cluster.apply_reports(Change::Applied(report)));
    }
}
