//! Which NodeOvercommitConfig governs a node.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Canary, Ratio, RatioError, WrittenRatio};
use crate::config::{Labels, Selector};
use crate::relief::Relief;
use crate::{PerResource, Resource, Timestamp};

/// Katalyst's label, whose value is the name of a pool.
pub const POOL_LABEL: &str = "katalyst.kubewharf.io/overcommit_node_pool";

/// A NodeOvercommitConfig.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub name: String,
    pub created: Timestamp,
    /// What its nodes are called together: the label's value or, if it has a nodeSelector, its own name.
    pub pool: String,
    /// Both of its ways to select, in one. It is empty if either is not usable.
    pub selector: Selector,
    pub setting: Result<Setting, ConfigError>,
    pub canary: Option<Canary>,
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
    /// The ratios are those of the config's canary.
    #[serde(default, rename = "canary", skip_serializing_if = "super::report::is_default")]
    pub is_canary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error(
        "spec.nodeOvercommitSelectorVal: {0:?} is not a label value; use up to 63 letters, digits, '-', '_' and '.'"
    )]
    Selector(String),
    #[error("spec.nodeSelector: {0}")]
    NodeSelector(String),
    #[error("{0}.resourceOvercommitRatio: {1:?} cannot be overcommitted; use the keys cpu and memory")]
    Key(&'static str, String),
    #[error("{0}.resourceOvercommitRatio.{1}: {2}")]
    Ratio(&'static str, &'static str, RatioError),
    #[error("spec.canary.nodes: {0} is not usable; write a count such as 2, or a percentage such as \"10%\"")]
    CanaryNodes(String),
    #[error("spec.relief: {0} is not known; write Memory, All or Off")]
    Relief(String),
    #[error("spec cannot be decoded: {0}; write each ratio in quotes, and enableDynamicOvercommit as true or false")]
    Undecodable(String),
}

/// Reads the `resourceOvercommitRatio` under `parent`. A missing key has its ratio from `defaults`.
pub fn read_ratios(
    parent: &'static str,
    written: &BTreeMap<String, String>,
    defaults: &PerResource<WrittenRatio>,
    max: Ratio,
) -> Result<PerResource<WrittenRatio>, ConfigError> {
    let mut ratios = defaults.clone();
    for (key, text) in written {
        let resource = Resource::ALL.into_iter().find(|resource| resource.name() == key);
        let resource = resource.ok_or_else(|| ConfigError::Key(parent, key.clone()))?;
        ratios[resource] =
            WrittenRatio::parse_up_to(text, max).map_err(|error| ConfigError::Ratio(parent, resource.name(), error))?;
    }
    Ok(ratios)
}

impl Config {
    /// Of two that select one node, the greater wins: the newest, and among equals the first by name.
    pub fn precedence(&self) -> impl Ord {
        (self.created, Reverse(&self.name))
    }

    /// Unlike elsewhere in Kubernetes, an empty selector selects nothing. It is more often a slip than a wish.
    pub fn selects(&self, labels: &Labels) -> bool {
        !self.selector.is_empty() && self.selector.matches(labels)
    }

    /// What it gives a node, if it is valid.
    pub fn grant(&self, is_canary: bool) -> Option<AppliedConfig> {
        let mut setting = self.setting.clone().ok()?;
        if is_canary {
            setting.ratios = self.canary.as_ref()?.ratios.clone();
        }
        Some(AppliedConfig { config: self.name.clone(), pool: self.pool.clone(), setting, is_canary })
    }

    fn applied_config(&self, labels: &Labels, earlier: Option<&AppliedConfig>) -> Option<AppliedConfig> {
        let Err(error) = &self.setting else { return self.selects(labels).then(|| self.grant(false)).flatten() };
        let is_still_meant = |earlier: &&AppliedConfig| match error {
            ConfigError::Selector(_) => labels.get(POOL_LABEL) == Some(&earlier.pool) || earlier.pool == self.pool,
            ConfigError::NodeSelector(_) => true,
            // A pool that is called after its config may have had another name before this edit.
            _ => self.selects(labels) && [&earlier.pool, &self.name].contains(&&self.pool),
        };
        earlier.filter(|earlier| earlier.config == self.name).filter(is_still_meant).cloned()
    }
}

/// Picks the config for a node with these labels, canaries aside. A bad config goes on granting what it last granted to
/// this node, and otherwise counts as absent.
pub fn select<'a>(
    labels: &Labels,
    configs: impl IntoIterator<Item = &'a Config>,
    earlier: Option<&AppliedConfig>,
) -> Option<AppliedConfig> {
    let grant = |config: &'a Config| Some((config.precedence(), config.applied_config(labels, earlier)?));
    configs.into_iter().filter_map(grant).max_by(|a, b| a.0.cmp(&b.0)).map(|(_, applied_config)| applied_config)
}

#[cfg(test)]
pub(super) fn config(name: &str, created: i64, pool: &str, ratios: &[(&str, &str)]) -> Config {
    let written = ratios.iter().map(|&(key, text)| (key.to_owned(), text.to_owned())).collect();
    let ratios = read_ratios("spec", &written, &PerResource::default(), "10".parse().unwrap());
    Config {
        name: name.into(),
        created: Timestamp::from_millis(created),
        pool: pool.into(),
        selector: format!("{POOL_LABEL}={pool}").parse().unwrap(),
        setting: ratios.map(|ratios| Setting { ratios, ..Setting::default() }),
        canary: None,
    }
}

#[cfg(test)]
pub(super) fn in_pool(pool: &str) -> Labels {
    [(POOL_LABEL.into(), pool.into())].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_usable_config_wins_whole() {
        let cpu = |name, created, pool, ratio| config(name, created, pool, &[("cpu", ratio)]);
        let by = |name, created, selector: &str| Config {
            selector: selector.parse().unwrap(),
            ..cpu(name, created, name, "5")
        };
        let broken = |error| Config { selector: Selector::default(), setting: Err(error), ..cpu("a", 1, "x", "3") };
        let earlier = select(&in_pool("p"), &[cpu("a", 1, "p", "2")], None);
        for (case, pool, configs, want) in [
            ("newest", "p", vec![cpu("a", 1, "p", "2"), cpu("b", 2, "p", "3")], Some("b 3")),
            ("a tie goes by name", "p", vec![cpu("c", 1, "p", "4"), cpu("b", 1, "p", "3")], Some("b 3")),
            ("no merging", "p", vec![cpu("a", 1, "p", "2"), config("b", 2, "p", &[("memory", "2")])], Some("b 1")),
            ("another pool", "p", vec![cpu("a", 1, "q", "2")], None),
            ("a newer nodeSelector", "p", vec![cpu("a", 1, "p", "2"), by("b", 2, "!gpu")], Some("b 5")),
            ("an older one", "p", vec![cpu("a", 2, "p", "2"), by("b", 1, "!gpu")], Some("a 2")),
            ("one that does not match", "p", vec![cpu("a", 1, "p", "2"), by("b", 2, "gpu")], Some("a 2")),
            ("an empty one", "p", vec![by("b", 2, "")], None),
            ("a bad ratio keeps the last good one", "p", vec![cpu("a", 1, "p", "2,5")], Some("a 2")),
            ("so does a bad key", "p", vec![config("a", 1, "p", &[("CPU", "3")])], Some("a 2")),
            ("and a bad label value", "p", vec![broken(ConfigError::Selector("p q".into()))], Some("a 2")),
            ("and a bad nodeSelector", "p", vec![broken(ConfigError::NodeSelector(String::new()))], Some("a 2")),
            (
                "and one that comes with a nodeSelector",
                "p",
                vec![Config { pool: "a".into(), ..cpu("a", 1, "p", "25") }],
                Some("a 2"),
            ),
            ("but not in another pool", "q", vec![cpu("a", 1, "q", "NaN")], None),
            ("nor for a node that has left", "q", vec![broken(ConfigError::Selector("p q".into()))], None),
            ("a bad newcomer changes nothing", "p", vec![cpu("a", 1, "p", "2"), cpu("b", 2, "p", "25")], Some("a 2")),
        ] {
            for configs in [configs.iter().collect::<Vec<_>>(), configs.iter().rev().collect()] {
                let applied_config = select(&in_pool(pool), configs, earlier.as_ref());
                let got = applied_config.map(|it| format!("{} {}", it.config, it.setting.ratios.cpu));
                assert_eq!(got.as_deref(), want, "{case}");
            }
        }
    }
}
