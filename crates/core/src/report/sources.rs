//! The last report of each source, and how long it outlives the source.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Contribution, Merged, RawField, merge};
use crate::Timestamp;

/// This is part of a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sources(BTreeMap<String, Source>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    report: Contribution,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gone_since: Option<Timestamp>,
}

impl Sources {
    /// Takes a source's whole report, and returns why any of it was refused.
    pub fn report(&mut self, name: &str, fields: &[RawField]) -> Vec<String> {
        let source = self.0.entry(name.to_owned()).or_default();
        let (report, refusals) = source.report.replaced_by(fields);
        *source = Source { report, gone_since: None };
        refusals
    }

    pub fn set_gone(&mut self, name: &str, now: Timestamp) {
        if let Some(source) = self.0.get_mut(name) {
            source.gone_since.get_or_insert(now);
        }
    }

    /// After a restart. No source is there yet, and none was seen after `last_seen`.
    pub fn restored(mut self, last_seen: Timestamp) -> Self {
        for source in self.0.values_mut() {
            let gone_since = Some(source.gone_since.map_or(last_seen, |since| since.min(last_seen)));
            *source = Source { report: source.report.validated(), gone_since };
        }
        self
    }

    /// Drops the sources that have been gone for `grace`, and says when the next one will have been.
    pub fn expire(&mut self, grace: Duration, now: Timestamp) -> Option<Timestamp> {
        self.0.retain(|_, source| source.gone_since.is_none_or(|since| now < since + grace));
        self.0.values().filter_map(|source| Some(source.gone_since? + grace)).min()
    }

    /// Each source, and whether it is there.
    pub fn presence(&self) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().map(|(name, source)| (name.as_str(), source.gone_since.is_none()))
    }

    pub fn merged(&self) -> Merged {
        merge(self.0.iter().map(|(name, source)| (name.as_str(), &source.report)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_do_not_prolong_the_grace_of_a_source_that_is_gone() {
        let grace = Duration::from_millis(300);
        let mut sources = Sources::default();
        for name in ["gone", "returns"] {
            sources.report(name, &[]);
            sources.set_gone(name, Timestamp::from_millis(100));
        }
        for restart in [200, 300] {
            sources = sources.restored(Timestamp::from_millis(restart));
            assert_eq!(sources.expire(grace, Timestamp::from_millis(restart)), Some(Timestamp::from_millis(400)));
        }
        sources.report("returns", &[]);
        assert_eq!(sources.expire(grace, Timestamp::from_millis(400)), None);
        assert!(sources.presence().eq([("returns", true)]));
    }
}
