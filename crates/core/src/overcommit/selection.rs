//! Which NodeOvercommitConfig governs a node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Ratio, RatioError, WrittenRatio};
use crate::names::is_label_value;
use crate::relief::Relief;
use crate::{PerResource, Resource, Timestamp};

/// A NodeOvercommitConfig.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub name: String,
    pub created: Timestamp,
    /// The value of the pool label that it selects. Empty selects nothing.
    pub pool: String,
    pub setting: Result<Setting, ConfigError>,
}

/// A valid config's ceilings, whether estimates count, and what pods may be evicted for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting {
    pub ratios: PerResource<WrittenRatio>,
    /// Whether nodes must (`true`), must not (`false`) or may follow their agent's estimate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dynamic: Option<bool>,
    #[serde(default, skip_serializing_if = "super::report::is_default")]
    pub relief: Relief,
}

/// A setting that was given to a node. The node keeps it, so that it outlives a bad edit of the config.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedConfig {
    pub config: String,
    pub pool: String,
    #[serde(flatten)]
    pub setting: Setting,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error(
        "spec.nodeOvercommitSelectorVal: {0:?} is not a label value; use up to 63 letters, digits, '-', '_' and '.'"
    )]
    Selector(String),
    #[error("spec.resourceOvercommitRatio: {0:?} cannot be overcommitted; use the keys cpu and memory")]
    Key(String),
    #[error("spec.resourceOvercommitRatio.{0}: {1}")]
    Ratio(&'static str, RatioError),
    #[error("spec.relief: {0} is not known; write Memory, All or Off")]
    Relief(String),
    #[error("spec cannot be decoded: {0}; write each ratio in quotes, and enableDynamicOvercommit as true or false")]
    Undecodable(String),
}

impl Setting {
    pub fn validate(
        pool: &str,
        ratios: &BTreeMap<String, String>,
        dynamic: Option<bool>,
        max: Ratio,
    ) -> Result<Self, ConfigError> {
        if !is_label_value(pool) {
            return Err(ConfigError::Selector(pool.to_owned()));
        }
        let mut setting = Self { dynamic, ..Self::default() };
        for (key, text) in ratios {
            let resource = Resource::ALL.into_iter().find(|resource| resource.name() == key);
            let resource = resource.ok_or_else(|| ConfigError::Key(key.clone()))?;
            setting.ratios[resource] =
                WrittenRatio::parse_up_to(text, max).map_err(|error| ConfigError::Ratio(resource.name(), error))?;
        }
        Ok(setting)
    }
}

impl Config {
    /// The greatest wins its pool: the newest, and among equals the first by name.
    pub fn precedence(&self) -> impl Ord {
        (self.created, Reverse(&self.name))
    }

    /// The valid config that governs `pool`. An invalid one can outrank it only on the nodes that it governed before.
    pub fn winner<'a>(pool: &str, configs: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        let rivals = configs.into_iter().filter(|config| config.pool == pool && config.setting.is_ok());
        rivals.max_by_key(|config| config.precedence())
    }

    fn applied_config(&self, pool: &str, earlier: Option<&AppliedConfig>) -> Option<AppliedConfig> {
        match &self.setting {
            Ok(setting) => (self.pool == pool).then(|| AppliedConfig {
                config: self.name.clone(),
                pool: pool.to_owned(),
                setting: setting.clone(),
            }),
            Err(error) => {
                let still_aimed_here = self.pool == pool || matches!(error, ConfigError::Selector(_));
                earlier
                    .filter(|applied_config| {
                        still_aimed_here && applied_config.config == self.name && applied_config.pool == pool
                    })
                    .cloned()
            }
        }
    }
}

/// Picks the setting for a node in `pool`. A bad config goes on granting what it last granted to this node, and
/// otherwise counts as absent.
pub fn select(pool: &str, configs: &[&Config], earlier: Option<&AppliedConfig>) -> Option<AppliedConfig> {
    let grants = configs.iter().filter_map(|config| Some((config.precedence(), config.applied_config(pool, earlier)?)));
    grants.max_by(|a, b| a.0.cmp(&b.0)).map(|(_, applied_config)| applied_config).filter(|_| !pool.is_empty())
}

#[cfg(test)]
pub(super) fn config(name: &str, created: i64, pool: &str, ratios: &[(&str, &str)]) -> Config {
    let ratios = ratios.iter().map(|&(key, text)| (key.to_owned(), text.to_owned())).collect();
    let setting = Setting::validate(pool, &ratios, None, "10".parse().unwrap());
    Config { name: name.into(), created: Timestamp::from_millis(created), pool: pool.into(), setting }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_usable_config_wins_whole() {
        let cpu = |name, created, pool, ratio| config(name, created, pool, &[("cpu", ratio)]);
        let earlier = select("p", &[&cpu("a", 1, "p", "2")], None);
        for (case, pool, configs, want) in [
            ("newest", "p", vec![cpu("a", 1, "p", "2"), cpu("b", 2, "p", "3")], Some("b 3")),
            ("a tie goes by name", "p", vec![cpu("c", 1, "p", "4"), cpu("b", 1, "p", "3")], Some("b 3")),
            ("no merging", "p", vec![cpu("a", 1, "p", "2"), config("b", 2, "p", &[("memory", "2")])], Some("b 1")),
            ("another pool", "p", vec![cpu("a", 1, "q", "2")], None),
            ("an empty selector", "", vec![cpu("a", 1, "", "2")], None),
            ("a bad ratio keeps the last good one", "p", vec![cpu("a", 1, "p", "2,5")], Some("a 2")),
            ("so does a bad key", "p", vec![config("a", 1, "p", &[("CPU", "3")])], Some("a 2")),
            ("and a bad selector", "p", vec![cpu("a", 1, "p q", "3")], Some("a 2")),
            ("but not in another pool", "q", vec![cpu("a", 1, "q", "NaN")], None),
            ("a bad newcomer changes nothing", "p", vec![cpu("a", 1, "p", "2"), cpu("b", 2, "p", "25")], Some("a 2")),
        ] {
            for configs in [configs.iter().collect::<Vec<_>>(), configs.iter().rev().collect()] {
                let applied_config = select(pool, &configs, earlier.as_ref());
                let got = applied_config
                    .map(|applied_config| format!("{} {}", applied_config.config, applied_config.setting.ratios.cpu));
                assert_eq!(got.as_deref(), want, "{case}");
            }
        }
    }

    #[test]
    fn a_selector_is_a_label_value() {
        for (pool, valid) in [("a.b_c-1", true), ("a b", false), ("-a", false), ("é", false), (&"a".repeat(64), false)]
        {
            assert_eq!(config("a", 0, pool, &[]).setting.is_ok(), valid, "{pool}");
        }
    }
}
