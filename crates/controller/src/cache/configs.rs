use k8s_openapi::api::core::v1::ObjectReference;
use kube::{Resource, ResourceExt};
use plimsoll_api::overcommit::{NodeOvercommitConfig, NodeOvercommitConfigSpec, NodeOvercommitConfigStatus};
use plimsoll_core::Timestamp;
use plimsoll_core::overcommit::{Config, Ratio, Setting};
use serde::Deserialize;

/// A NodeOvercommitConfig as any CRD lets it be stored: the spec may be missing.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = NodeOvercommitConfig)]
pub(super) struct StoredConfig {
    #[serde(deserialize_with = "plimsoll_api::metadata::read")]
    metadata: kube::api::ObjectMeta,
    #[serde(default)]
    spec: NodeOvercommitConfigSpec,
    /// Left undecoded, so that one broken status cannot stop the whole watch.
    #[serde(default)]
    status: serde_json::Value,
}

#[derive(Clone, Debug)]
pub(crate) struct ConfigEntry {
    pub(crate) config: Config,
    pub(crate) is_released: bool,
    pub(crate) reference: ObjectReference,
    pub(crate) generation: Option<i64>,
    pub(crate) status: NodeOvercommitConfigStatus,
}

impl ConfigEntry {
    pub(super) fn new(stored: StoredConfig, max_ratio: Ratio) -> Self {
        let spec = &stored.spec;
        let pool = &stored.spec.node_overcommit_selector_val;
        let config = Config {
            name: stored.name_any(),
            created: stored.creation_timestamp().map(|time| Timestamp::from(time.0)).unwrap_or_default(),
            pool: pool.clone(),
            setting: Setting::validate(
                pool,
                &spec.resource_overcommit_ratio,
                spec.enable_dynamic_overcommit,
                max_ratio,
            ),
        };
        Self {
            config,
            is_released: plimsoll_api::is_released(&stored),
            reference: stored.object_ref(&()),
            generation: stored.metadata.generation,
            status: serde_json::from_value(stored.status).unwrap_or_default(),
        }
    }
}
