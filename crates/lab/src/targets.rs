//! The objects of dynamic configuration.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{Api, items};

pub const NODE_CONFIGS: &str = "/apis/config.katalyst.kubewharf.io/v1alpha1/customnodeconfigs";

/// A namespaced kind. An object's name is `namespace/name`, or only `name` in the default namespace.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub group: &'static str,
    pub version: &'static str,
    pub resource: &'static str,
    pub kind: &'static str,
}

impl Kind {
    pub const AGENT_CONFIG: Self =
        Self { group: "config.plimsoll.dev", version: "v1alpha1", resource: "agentconfigs", kind: "AgentConfig" };
    pub const REGISTRATION: Self = Self {
        group: "config.katalyst.kubewharf.io",
        version: "v1alpha1",
        resource: "katalystcustomconfigs",
        kind: "KatalystCustomConfig",
    };

    pub fn path(self, name: &str) -> String {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        format!("/apis/{}/{}/namespaces/{namespace}/{}/{name}", self.group, self.version, self.resource)
    }

    pub fn reference(self) -> Value {
        json!({ "group": self.group, "version": self.version, "resource": self.resource })
    }
}

impl Api {
    /// Creates an object, or merges `spec` into it.
    pub async fn put(&self, kind: Kind, name: &str, spec: Value) -> Result<Value> {
        let path = kind.path(name);
        let Some((all, name)) = path.rsplit_once('/') else { anyhow::bail!("{path} is no path") };
        if self.exists(&path).await? {
            return self.patch(&path, json!({ "spec": spec })).await;
        }
        let version = format!("{}/{}", kind.group, kind.version);
        let object = json!({ "apiVersion": version, "kind": kind.kind, "metadata": { "name": name }, "spec": spec });
        self.create(all, object).await
    }

    /// Allows the labels `pool` and `tier` at the priorities 0 and 1.
    pub async fn register(&self, name: &str, kind: Kind) -> Result<()> {
        let keys = [0, 1].map(|priority| json!({ "priority": priority, "keyList": ["pool", "tier"] }));
        let spec = json!({ "targetType": kind.reference(), "nodeLabelSelectorAllowedKeyList": keys });
        self.put(Kind::REGISTRATION, name, spec).await.map(drop)
    }

    /// The item of `kind` in a node's CustomNodeConfig, or null.
    pub async fn entry(&self, node: &str, kind: Kind) -> Result<Value> {
        let object = self.get(&format!("{NODE_CONFIGS}/{node}")).await?;
        let mut listed = items(&object["status"]["katalystCustomConfigList"]);
        Ok(listed.find(|item| item["configType"] == kind.reference()).cloned().unwrap_or_default())
    }
}
