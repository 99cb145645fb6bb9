//! Pinned pods through a real scheduler, for tests and the benchmark alike.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::{Api, Cluster, Pod, eventually};

pub const GUARD_WEBHOOKS: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/guard.plimsoll.dev";
const MANUAL: &str = include_str!("../../../docs/placement.md");

impl Pod {
    /// A pod of one container that pins this many CPUs.
    pub fn pinned(name: &str, cpus: u32) -> Self {
        Self::guaranteed(name, json!({ "cpu": cpus.to_string(), "memory": "1Gi" }))
    }
}

impl Api {
    /// What the agent of `node` says of its kubelet's admission.
    pub async fn kubelet_facts(&self, node: &str) -> Result<String> {
        let topology = self.topology(node).await?;
        let facts = topology["metadata"]["annotations"]["placement.plimsoll.dev/kubelet"].as_str();
        Ok(facts.context("the agent has published no facts")?.into())
    }

    /// Waits until the guard refuses a pod that no zone of `node` could hold.
    pub async fn until_guarded(&self, node: &str) -> Result<()> {
        let probe = Pod::pinned("probe", 1000).with("schedulerName", json!("none"));
        probe.create(self).await?;
        let binding = json!({ "metadata": { "name": "probe" }, "target": { "name": node } });
        let is_refused = async || {
            let outcome =
                self.create("/api/v1/namespaces/default/pods/probe/binding?dryRun=All", binding.clone()).await;
            ensure!(outcome.is_err_and(|error| format!("{error:#}").contains("denied the request")), "it is allowed");
            Ok(())
        };
        eventually(&format!("the guard watches over {node}"), is_refused).await?;
        self.force_delete_pod("probe").await
    }
}

impl Cluster {
    /// The scheduler configuration in the manual, with the address and the authority of a controller on loopback.
    pub async fn extender_config(&self, webhook_port: u16) -> Result<Value> {
        let mut blocks = MANUAL.split("```yaml\n").filter_map(|rest| rest.split("```").next());
        let block = blocks.find(|block| block.starts_with("apiVersion: kubescheduler"));
        let mut config: Value = serde_saphyr::from_str(block.context("the manual has no scheduler configuration")?)?;
        let template = "--output=go-template={{(index .webhooks 0).clientConfig.caBundle | base64decode}}";
        let authority = self.sandbox.dir().join("plimsoll-ca.crt");
        eventually("the guard is registered", async || self.api.get(GUARD_WEBHOOKS).await).await?;
        std::fs::write(
            &authority,
            self.kubectl(&["get", "validatingwebhookconfiguration/guard.plimsoll.dev", template], "").await?,
        )?;
        let extender = &mut config["extenders"][0];
        let path = extender["urlPrefix"].as_str().and_then(|url| url.splitn(4, '/').last()).context("no URL")?;
        extender["urlPrefix"] = json!(format!("https://127.0.0.1:{webhook_port}/{path}"));
        extender["tlsConfig"]["caFile"] = json!(authority);
        extender["tlsConfig"]["serverName"] = json!("127.0.0.1");
        Ok(config)
    }
}
