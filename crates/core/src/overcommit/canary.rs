//! Which nodes of a pool try other ratios first.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{ConfigError, WrittenRatio};
use crate::PerResource;

/// A config's `spec.canary`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Canary {
    pub nodes: Share,
    pub ratios: PerResource<WrittenRatio>,
}

/// Some of a pool's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Count(usize),
    Percent(usize),
}

impl Share {
    pub fn read(value: &Value) -> Result<Self, ConfigError> {
        let count = || value.as_u64()?.try_into().ok();
        let percent = || value.as_str()?.strip_suffix('%')?.parse().ok().filter(|&percent| percent <= 100);
        count().map(Self::Count).or(percent().map(Self::Percent)).ok_or(ConfigError::CanaryNodes(value.to_string()))
    }

    /// Rounds up, so that a small pool has a canary too.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Count(count) => count.min(nodes),
            Self::Percent(percent) => (percent * nodes).div_ceil(100),
        }
    }
}

/// The nodes that one config governs, in the order in which they become canaries. One node's change costs the same in a
/// pool of any size.
#[derive(Debug, Default)]
pub struct Canaries {
    chosen: BTreeSet<Rank>,
    rest: BTreeSet<Rank>,
}

/// A canary stays one, whoever joins. The others go by a hash, since names that sort together tend to share a zone.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_new: bool,
    hash: u64,
    node: String,
}

impl Rank {
    fn new(node: &str, is_new: bool) -> Self {
        Self { is_new, hash: twox_hash::XxHash64::oneshot(0, node.as_bytes()), node: node.into() }
    }

    fn either(node: &str) -> [Self; 2] {
        [false, true].map(|is_new| Self::new(node, is_new))
    }
}

impl Canaries {
    /// `is_canary` is what its Node says, so that every replica and command comes to the same choice.
    pub fn insert(&mut self, node: &str, is_canary: bool) {
        self.remove(node);
        self.rest.insert(Rank::new(node, !is_canary));
    }

    pub fn remove(&mut self, node: &str) {
        for rank in Rank::either(node) {
            self.chosen.remove(&rank);
            self.rest.remove(&rank);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.chosen.is_empty() && self.rest.is_empty()
    }

    /// As of the last call of [`Self::choose`].
    pub fn has_chosen(&self, node: &str) -> bool {
        Rank::either(node).iter().any(|rank| self.chosen.contains(rank))
    }

    /// Returns the nodes that have changed sides.
    pub fn choose(&mut self, share: Share) -> Vec<String> {
        let wanted = share.of(self.chosen.len() + self.rest.len());
        let mut moved = Vec::new();
        loop {
            let is_out_of_order = self.chosen.last().zip(self.rest.first()).is_some_and(|(last, next)| next < last);
            let (rank, side) = if self.chosen.len() < wanted {
                (self.rest.pop_first(), &mut self.chosen)
            } else if self.chosen.len() > wanted || is_out_of_order {
                (self.chosen.pop_last(), &mut self.rest)
            } else {
                return moved;
            };
            moved.extend(rank.as_ref().map(|rank| rank.node.clone()));
            side.extend(rank);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_share_is_a_count_or_a_percentage_that_rounds_up() {
        for (written, of_12) in [
            (json!(0), Some(0)),
            (json!(2), Some(2)),
            (json!(50), Some(12)),
            (json!("0%"), Some(0)),
            (json!("1%"), Some(1)),
            (json!("25%"), Some(3)),
            (json!("100%"), Some(12)),
            (json!("101%"), None),
            (json!("2"), None),
            (json!(-1), None),
            (json!(0.5), None),
            (json!(null), None),
        ] {
            assert_eq!(Share::read(&written).ok().map(|share| share.of(12)), of_12, "{written}");
        }
    }

    fn chosen(canaries: &Canaries) -> BTreeSet<String> {
        canaries.chosen.iter().map(|rank| rank.node.clone()).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_canary_is_swapped_for_another_and_a_fresh_start_agrees(
            events in prop::collection::vec((0..12u8, prop::option::weighted(0.2, 0..=100usize)), 1..40),
        ) {
            let mut canaries = Canaries::default();
            let mut nodes = BTreeSet::new();
            let mut share = Share::Percent(30);
            for (number, percent) in events {
                let node = format!("node-{number}");
                if let Some(percent) = percent {
                    share = Share::Percent(percent);
                } else if nodes.insert(node.clone()) {
                    canaries.insert(&node, false);
                } else {
                    nodes.remove(&node);
                    canaries.remove(&node);
                }
                let before = chosen(&canaries);
                let moved = BTreeSet::from_iter(canaries.choose(share));
                let after = chosen(&canaries);
                prop_assert_eq!(after.len(), share.of(nodes.len()));
                prop_assert!(before.is_subset(&after) || after.is_subset(&before));
                prop_assert!((&before ^ &after).is_subset(&moved));

                let mut fresh = Canaries::default();
                for node in &nodes {
                    fresh.insert(node, before.contains(node));
                    // The Nodes come to say what was chosen.
                    canaries.insert(node, after.contains(node));
                }
                for canaries in [&mut fresh, &mut canaries] {
                    canaries.choose(share);
                    prop_assert_eq!(&chosen(canaries), &after);
                }
            }
        }
    }
}
