use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::runtime::SHORT_LIVED;
use crate::{Api, find, until_equal};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// A pod for the default namespace. It does not restart, so it ends as a Job's would.
#[derive(Clone, Debug)]
pub struct Pod {
    pub manifest: Value,
}

impl Pod {
    /// A pod for the shared pool, of one container with these requests.
    pub fn burstable(name: &str, requests: Value) -> Self {
        Self::new(name, json!({ "requests": requests }))
    }

    /// A pod that the kubelet pins, of one container with these limits.
    pub fn guaranteed(name: &str, limits: Value) -> Self {
        Self::new(name, json!({ "limits": limits }))
    }

    fn new(name: &str, resources: Value) -> Self {
        let spec = json!({
            "containers": [container("main", resources)],
            "restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
            "dnsPolicy": "Default", "enableServiceLinks": false,
        });
        Self { manifest: json!({ "metadata": { "name": name }, "spec": spec }) }
    }

    /// Binds the pod without the scheduler.
    pub fn on(self, node: &str) -> Self {
        self.with("nodeName", json!(node))
    }

    /// Sets a field of the spec.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.manifest["spec"][field] = value;
        self
    }

    pub fn with_container(mut self, limits: Value) -> Self {
        let first = self.manifest["spec"]["containers"][0].take();
        self.with("containers", json!([first, container("second", json!({ "limits": limits }))]))
    }

    pub fn with_sidecar(self, limits: Value) -> Self {
        let mut sidecar = container("sidecar", json!({ "limits": limits }));
        sidecar["restartPolicy"] = json!("Always");
        self.with("initContainers", json!([sidecar]))
    }

    pub fn with_init_container(self, limits: Value) -> Self {
        self.with("initContainers", json!([container(SHORT_LIVED, json!({ "limits": limits }))]))
    }

    pub async fn create(&self, api: &Api) -> Result<()> {
        api.create(PODS, self.manifest.clone()).await.map(drop)
    }

    /// Creates the pod and waits until it runs.
    pub async fn run(&self, api: &Api) -> Result<()> {
        self.create(api).await?;
        api.until_phase(self.manifest["metadata"]["name"].as_str().context("the pod has no name")?, "Running").await
    }
}

fn container(name: &str, resources: Value) -> Value {
    json!({ "name": name, "image": "stub:1", "resources": resources })
}

impl Api {
    pub async fn pod(&self, name: &str) -> Result<Value> {
        self.get(&format!("{PODS}/{name}")).await
    }

    pub async fn pods(&self) -> Result<Vec<Value>> {
        self.list(PODS).await
    }

    pub async fn until_phase(&self, name: &str, phase: &str) -> Result<()> {
        until_equal(
            &format!("the phase of {name}"),
            phase,
            async || Ok(self.pod(name).await?["status"]["phase"].take()),
        )
        .await
    }

    /// Waits until the scheduler has found no room for the pod.
    pub async fn until_unschedulable(&self, name: &str) -> Result<()> {
        let reason =
            async || Ok(find(&self.pod(name).await?["status"]["conditions"], "type", "PodScheduled")["reason"].clone());
        until_equal(&format!("why {name} is Pending"), "Unschedulable", reason).await
    }

    /// Binds a pod as a scheduler would.
    pub async fn bind(&self, name: &str, node: &str) -> Result<()> {
        let binding = json!({ "metadata": { "name": name }, "target": { "name": node } });
        self.create(&format!("{PODS}/{name}/binding"), binding).await.map(drop)
    }

    /// Deletes a pod and waits until its kubelet has let it go.
    pub async fn delete_pod(&self, name: &str) -> Result<()> {
        let path = format!("{PODS}/{name}");
        self.delete(&path).await?;
        until_equal(&format!("whether {name} exists"), false, async || self.exists(&path).await).await
    }

    /// Deletes a pod without waiting for any kubelet.
    pub async fn force_delete_pod(&self, name: &str) -> Result<()> {
        self.delete(&format!("{PODS}/{name}?gracePeriodSeconds=0")).await
    }
}
