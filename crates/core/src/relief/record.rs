//! What relief has done on one node. It is kept on the Node, so that a restart or a new leader resets no limit.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Exemption, Mover};
use crate::{Amounts, Pace, PerResource, PodTag, Resource, Timestamp};

const VERSION: u32 = 1;
/// The limits count the evictions of this long.
const LIMIT_WINDOW: Duration = Duration::from_secs(300);
/// The node takes no pod beyond its physical size for this long, and the replacement is kept away from it and
/// may have room reserved elsewhere.
const REST: Duration = Duration::from_secs(600);
/// No pace makes those two shorter than this.
const SHORTEST_WAIT: Duration = Duration::from_secs(30);
/// The scheduler takes reserved room for free, so it must not stand for long while there is no pod to fill it.
const RESERVED_AHEAD: Duration = Duration::from_secs(60);

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// Each is written before it is asked for.
    #[serde(default)]
    pub evictions: Vec<Eviction>,
    /// The pods that turned out not to be evictable, while the overload lasts.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refusals: BTreeMap<PodTag, Exemption>,
}

/// One pod that relief has evicted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub at: Timestamp,
    pub pace: Pace,
    /// The date of the sample that it rested on, by the agent's clock.
    pub sampled_at: Timestamp,
    pub resource: Resource,
    /// `namespace/name/uid`.
    pub pod: String,
    /// `namespace/Kind/name`.
    pub workload: String,
    /// The UID of the object that replaces the pod.
    pub controller: String,
    /// When that object's newest pod was created. A later one is the replacement, whatever the clocks say.
    pub newest_sibling: Timestamp,
    pub requests: Amounts,
    pub used: PerResource<f64>,
    pub pool: String,
    pub from: String,
    /// The node on which the replacement has its reservation.
    pub to: Option<String>,
}

impl Default for Record {
    fn default() -> Self {
        Self { version: VERSION, evictions: Vec::new(), refusals: BTreeMap::new() }
    }
}

impl Record {
    pub fn read(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|record: &Self| record.version == VERSION)
    }

    /// Without the evictions that no longer matter, or that a wrong clock has dated far ahead.
    pub fn as_of(&self, now: Timestamp) -> Self {
        let mut record = self.clone();
        record.evictions.retain(|eviction| now < eviction.forgotten_at() && eviction.at < now + REST);
        record
    }

    /// Until when any of its evictions counts towards the limits.
    pub fn counts_until(&self) -> Option<Timestamp> {
        self.evictions.iter().map(Eviction::counts_until).max()
    }

    /// Until when the node is not overcommitted in each resource.
    pub fn rests_until(&self) -> PerResource<Option<Timestamp>> {
        let end = |eviction: &Eviction| eviction.at + eviction.paced(REST);
        PerResource::from_fn(|resource| self.evictions.iter().filter(|it| it.resource == resource).map(end).max())
    }
}

impl Eviction {
    /// It is remembered, and its replacement is not evicted, for this long.
    pub const REMEMBERED: Duration = Duration::from_secs(3600);

    /// `namespace/name`.
    pub fn name(&self) -> &str {
        self.pod.rsplit_once('/').map_or("", |(name, _)| name)
    }

    pub fn mover(&self) -> Mover {
        Mover { requests: self.requests.approximate(), used: self.used }
    }

    /// Whether it counts towards the limits.
    pub fn is_recent(&self, now: Timestamp) -> bool {
        now < self.counts_until()
    }

    pub fn bars_return(&self, now: Timestamp) -> bool {
        now < self.at + REST
    }

    pub fn reserved_until(&self, has_replacement: bool) -> Timestamp {
        self.at + if has_replacement { REST } else { RESERVED_AHEAD }
    }

    pub fn forgotten_at(&self) -> Timestamp {
        self.at + self.paced(Self::REMEMBERED).max(REST)
    }

    fn counts_until(&self) -> Timestamp {
        self.at + self.paced(LIMIT_WINDOW)
    }

    fn paced(&self, span: Duration) -> Duration {
        self.pace.quicken(span).max(SHORTEST_WAIT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_format_is_read_whole_and_lapses() {
        let stored = include_str!("record-v1.json").trim();
        let record = Record::read(stored).unwrap();
        assert_eq!(serde_json::to_string(&record).unwrap(), stored);
        let left_after = |seconds: i64| record.as_of(Timestamp::from_millis(1_790_000_005_000 + seconds * 1000));
        assert_eq!([-3600, 0, 3599, 3600].map(|seconds| left_after(seconds).evictions.len()), [0, 1, 1, 0]);
    }
}
