use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use plimsoll_api::config::RawObject;
use plimsoll_api::overcommit::{NodeOvercommitConfigSpec, NodeOvercommitConfigStatus};
use plimsoll_core::Timestamp;
use plimsoll_core::overcommit::{Config, ConfigError, Ratio, Setting};
use serde::Deserialize;

/// What is kept of a NodeOvercommitConfig.
#[derive(Clone, Debug)]
pub(crate) struct ConfigEntry {
    pub(crate) config: Config,
    /// `plimsoll release` has suspended it.
    pub(crate) is_released: bool,
    pub(crate) reference: ObjectReference,
    pub(crate) generation: Option<i64>,
    pub(crate) status: NodeOvercommitConfigStatus,
}

impl ConfigEntry {
    /// Under a looser CRD a spec can hold anything. One that cannot be decoded is invalid, and harms no other.
    pub(crate) fn new(stored: &RawObject, max_ratio: Ratio) -> Self {
        let pool = stored.spec["nodeOvercommitSelectorVal"].as_str().unwrap_or_default();
        let spec = match &stored.damage {
            Some(damage) if stored.spec.is_null() => Err(damage.clone()),
            _ => Option::<NodeOvercommitConfigSpec>::deserialize(&stored.spec).map_err(|error| error.to_string()),
        };
        let setting = spec.map_err(ConfigError::Undecodable).map(Option::unwrap_or_default).and_then(|spec| {
            Setting::validate(pool, &spec.resource_overcommit_ratio, spec.enable_dynamic_overcommit, max_ratio)
        });
        let created = stored.creation_timestamp().map(|time| Timestamp::from(time.0)).unwrap_or_default();
        Self {
            config: Config { name: stored.name_any(), created, pool: pool.into(), setting },
            is_released: plimsoll_api::is_released(stored),
            reference: stored.reference.clone(),
            generation: stored.metadata.generation,
            status: NodeOvercommitConfigStatus::deserialize(&stored.status).unwrap_or_default(),
        }
    }
}
