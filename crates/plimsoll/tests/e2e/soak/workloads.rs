//! What runs in the cluster.

use anyhow::Result;
use plimsoll_lab::{DEPLOYMENTS, Pod, until_equal};
use serde_json::{Value, json};

use super::World;

pub(super) const GI: u64 = 1 << 30;
pub(super) const CALM_CORES: f64 = 0.1;
pub(super) const CALM_BYTES: u64 = 64 << 20;
pub(super) const DAEMON_SET: &str = "/apis/apps/v1/namespaces/default/daemonsets/logs";
/// Its disruption budget lets no pod go.
pub(super) const GUARDED: &str = "guarded";
/// Each Deployment, with the most replicas that it gets.
pub(super) const APPS: [(&str, usize); 4] = [("web", 14), ("api", 3), (GUARDED, 2), ("pinned", 3)];

impl World {
    pub(super) async fn deploy_workloads(&self) -> Result<()> {
        let api = &self.api;
        let high = json!({ "metadata": { "name": "high" }, "value": 1000 });
        api.create("/apis/scheduling.k8s.io/v1/priorityclasses", high).await?;
        for (app, most) in [("api", 1), (GUARDED, 0)] {
            let spec = json!({ "maxUnavailable": most, "selector": { "matchLabels": { "app": app } } });
            let budget = json!({ "metadata": { "name": app }, "spec": spec });
            api.create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", budget).await?;
        }
        let asking = |name, cpu: &str, memory: &str| Pod::burstable(name, json!({ "cpu": cpu, "memory": memory }));
        let pods = [
            asking("web", "4", "32Gi"),
            asking("api", "4", "16Gi").with("priorityClassName", json!("high")),
            asking(GUARDED, "2", "8Gi"),
            Pod::pinned("pinned", 3),
        ];
        for (pod, (_, replicas)) in pods.iter().zip(APPS) {
            pod.deploy(api, replicas).await?;
        }
        let logs = asking("logs", "500m", "1Gi").with("restartPolicy", json!("Always")).manifest["spec"].take();
        let labels = json!({ "app": "logs" });
        let template = json!({ "metadata": { "labels": labels }, "spec": logs });
        let spec = json!({ "selector": { "matchLabels": labels }, "template": template });
        let daemon_set = json!({ "metadata": { "name": "logs" }, "spec": spec });
        api.create("/apis/apps/v1/namespaces/default/daemonsets", daemon_set).await?;
        until_equal("the pods of web that run", APPS[0].1, async || Ok(api.replicas("web").await?.len())).await
    }

    pub(super) async fn scale(&self, app: &str, replicas: usize) -> Result<()> {
        self.api.patch(&format!("{DEPLOYMENTS}/{app}"), json!({ "spec": { "replicas": replicas } })).await.map(drop)
    }

    /// A pod of no workload, which does not exist yet.
    pub(super) fn bare_pod(&mut self, cpus: u32) -> Pod {
        self.pods_made += 1;
        Pod::burstable(&format!("bare-{}", self.pods_made), json!({ "cpu": cpus.to_string() }))
    }

    pub(super) async fn delete_bare_pods(&self) -> Result<()> {
        for pod in self.api.pods().await?.iter().filter(|pod| is_bare(pod)) {
            self.delete(pod).await;
        }
        Ok(())
    }

    pub(super) async fn delete(&self, pod: &Value) {
        // It may have finished leaving meanwhile.
        let _ = self.api.delete(&format!("/api/v1/namespaces/default/pods/{}", name_of(pod))).await;
    }
}

pub(super) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(super) fn is_bare(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"].is_null()
}
