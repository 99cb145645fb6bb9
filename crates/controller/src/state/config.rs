use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use plimsoll_api::config::RawObject;
use plimsoll_api::overcommit::{
    CanarySpec, NodeOvercommitConfigSpec, NodeOvercommitConfigStatus, pool_name, read_selector,
};
use plimsoll_core::overcommit::{Canary, Config, ConfigError, Setting, Share, read_ratios};
use plimsoll_core::relief::Relief;
use plimsoll_core::{PerResource, Timestamp};
use serde::Deserialize;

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
        let selector = read_selector(&stored.spec);
        let spec = match &stored.damage {
            Some(damage) if stored.spec.is_null() => Err(damage.clone()),
            _ => Option::<NodeOvercommitConfigSpec>::deserialize(&stored.spec).map_err(|error| error.to_string()),
        };
        let spec = selector.clone().and(spec.map_err(ConfigError::Undecodable));
        let validated = spec.and_then(|spec| validate(&spec.unwrap_or_default(), options));
        let created = stored.creation_timestamp().map(|time| Timestamp::from(time.0)).unwrap_or_default();
        Self {
            config: Config {
                name: stored.name_any(),
                created,
                pool: pool_name(&stored.name_any(), &stored.spec).into(),
                selector: selector.unwrap_or_default(),
                canary: validated.as_ref().ok().and_then(|(_, canary)| canary.clone()),
                setting: validated.map(|(setting, _)| setting),
            },
            is_released: plimsoll_api::is_released(stored),
            reference: stored.reference.clone(),
            generation: stored.metadata.generation,
            status: NodeOvercommitConfigStatus::deserialize(&stored.status).unwrap_or_default(),
        }
    }
}

fn validate(
    spec: &NodeOvercommitConfigSpec,
    options: &DecisionOptions,
) -> Result<(Setting, Option<Canary>), ConfigError> {
    let ratios = read_ratios("spec", &spec.resource_overcommit_ratio, &PerResource::default(), options.max_ratio)?;
    let read_canary = |canary: &CanarySpec| {
        Ok(Canary {
            nodes: Share::read(&canary.nodes)?,
            ratios: read_ratios("spec.canary", &canary.resource_overcommit_ratio, &ratios, options.max_ratio)?,
        })
    };
    let canary = spec.canary.as_ref().map(read_canary).transpose()?;
    let relief = spec.relief().map(|relief| if options.relief { relief } else { Relief::Off })?;
    Ok((Setting { ratios, dynamic: spec.enable_dynamic_overcommit, relief }, canary))
}
