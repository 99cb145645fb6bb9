use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use plimsoll_api::config::RawObject;
use plimsoll_api::overcommit::{NodeOvercommitConfigSpec, NodeOvercommitConfigStatus};
use plimsoll_core::Timestamp;
use plimsoll_core::overcommit::{AppliedConfig, Config, ConfigError, Setting, select};
use plimsoll_core::relief::Relief;
use serde::Deserialize;

use super::{Cluster, NodeEntry};
use crate::options::DecisionOptions;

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
    pub(crate) fn new(stored: &RawObject, options: &DecisionOptions) -> Self {
        let pool = stored.spec["nodeOvercommitSelectorVal"].as_str().unwrap_or_default();
        let spec = match &stored.damage {
            Some(damage) if stored.spec.is_null() => Err(damage.clone()),
            _ => Option::<NodeOvercommitConfigSpec>::deserialize(&stored.spec).map_err(|error| error.to_string()),
        };
        let setting = spec.map_err(ConfigError::Undecodable).map(Option::unwrap_or_default).and_then(|spec| {
            let ratios = &spec.resource_overcommit_ratio;
            let setting = Setting::validate(pool, ratios, spec.enable_dynamic_overcommit, options.max_ratio)?;
            let relief = spec.relief()?;
            Ok(Setting { relief: if options.relief { relief } else { Relief::Off }, ..setting })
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

impl Cluster {
    /// Those of the node's pool, and the one that it has applied.
    pub(crate) fn configs_for(&self, node: &NodeEntry) -> Vec<&Config> {
        let applied = node.applied_config();
        let may_govern = |config: &&Config| {
            config.pool == node.state.pool || applied.is_some_and(|applied| applied.config == config.name)
        };
        self.configs.values().filter(|entry| !entry.is_released).map(|entry| &entry.config).filter(may_govern).collect()
    }

    /// What governs the node now, whether or not its Node says so yet.
    pub(crate) fn config_of(&self, node: &NodeEntry) -> Option<AppliedConfig> {
        select(&node.state.pool, &self.configs_for(node), node.applied_config())
    }
}
