use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::runtime::SHORT_LIVED;
use crate::{Api, eventually, find, until_equal};

const PODS: &str = "/api/v1/namespaces/default/pods";
pub const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";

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

    /// Creates a Deployment of such pods, which have their name as the label `app`.
    pub async fn deploy(&self, api: &Api, replicas: usize) -> Result<()> {
        let mut template = self.clone().with("restartPolicy", json!("Always")).manifest;
        let name = template["metadata"]["name"].take();
        template["metadata"]["labels"]["app"] = name.clone();
        let spec =
            json!({ "replicas": replicas, "selector": { "matchLabels": { "app": name } }, "template": template });
        api.create(DEPLOYMENTS, json!({ "metadata": { "name": name }, "spec": spec })).await.map(drop)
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

    /// The name and the node of each pod of a Deployment that runs and is not leaving.
    pub async fn replicas(&self, app: &str) -> Result<Vec<(String, String)>> {
        let pods = self.list(&format!("{PODS}?labelSelector=app={app}&fieldSelector=status.phase=Running")).await?;
        let staying = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Ok(staying.map(|pod| (text(&pod["metadata"]["name"]), text(&pod["spec"]["nodeName"]))).collect())
    }

    /// Waits until a Deployment runs on just these nodes, which are sorted. Returns its pods' names in that order.
    pub async fn until_replicas_on(&self, app: &str, nodes: &[&str]) -> Result<Vec<String>> {
        eventually(&format!("{app} runs on {nodes:?}"), async || {
            let mut replicas = self.replicas(app).await?;
            replicas.sort_by(|a, b| a.1.cmp(&b.1));
            ensure!(replicas.iter().map(|(_, node)| node).eq(nodes), "{replicas:?}");
            Ok(replicas.into_iter().map(|(name, _)| name).collect())
        })
        .await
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
