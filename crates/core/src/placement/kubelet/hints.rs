//! The topology manager: from each resource's hints to one affinity.

use std::collections::BTreeSet;

use super::Rejection;
use crate::placement::{KubeletRules, KubeletState, Mask, TopologyPolicy};

/// A set of zones in which a request fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hint {
    pub(super) zones: Mask,
    /// It is as small as an empty node would need.
    pub(super) is_preferred: bool,
}

/// All the hints for one resource. With none, it fits nowhere. A resource that does not care has no list.
pub(super) type Hints = Vec<Hint>;

/// Where a container should go.
#[derive(Clone, Copy, Debug)]
pub(super) struct Affinity {
    /// `None` leaves it to each manager.
    pub(super) zones: Option<Mask>,
    pub(super) is_preferred: bool,
}

impl Affinity {
    pub(super) const NONE: Self = Self { zones: None, is_preferred: false };
}

pub(super) fn all_zones(state: &KubeletState) -> Mask {
    mask_of(0..state.zones.len())
}

pub(super) fn mask_of(indexes: impl Iterator<Item = usize>) -> Mask {
    indexes.fold(0, |mask, index| mask | 1 << index)
}

/// The indexes of the zones in `mask`, ascending.
pub(super) fn members(mask: Mask) -> impl Iterator<Item = usize> + Clone {
    (0..Mask::BITS as usize).filter(move |index| mask & 1 << index != 0)
}

/// The hints among the subsets of `zones`: those that `fit` now, preferred if no smaller one `could_fit` on an empty node.
pub(super) fn generate(zones: Mask, could_fit: impl Fn(Mask) -> bool, fits: impl Fn(Mask) -> bool) -> Hints {
    let subsets = || (1..=zones).filter(|mask| mask & !zones == 0);
    let fewest = subsets().filter(|&mask| could_fit(mask)).map(Mask::count_ones).min().unwrap_or(zones.count_ones());
    subsets()
        .filter(|&mask| fits(mask))
        .map(|zones| Hint { zones, is_preferred: zones.count_ones() == fewest })
        .collect()
}

pub(super) fn decide(rules: &KubeletRules, state: &KubeletState, lists: Vec<Hints>) -> Result<Affinity, Rejection> {
    let all = all_zones(state);
    let preferred = preferred_by_all(all, &lists);
    if rules.policy == TopologyPolicy::SingleNumaNode {
        let zone = preferred.into_iter().find(|zones| lists.is_empty() || zones.count_ones() == 1);
        let zone = zone.ok_or(Rejection::NoSingleZone)?;
        return Ok(Affinity { zones: Some(zone).filter(|&zone| zone != all), is_preferred: true });
    }
    let spread = |zones: Mask| if rules.prefers_closest_zones { total_distance(state, zones) } else { 0 };
    if let Some(zones) = preferred.into_iter().min_by_key(|&zones| (zones.count_ones(), spread(zones), zones)) {
        return Ok(Affinity { zones: Some(zones), is_preferred: true });
    }
    if rules.policy == TopologyPolicy::Restricted {
        return Err(Rejection::NoPreferredZones);
    }
    // The best is the widest that is no wider than the neediest resource asks, and failing that the narrowest.
    let narrowest = |hints: &Hints| hints.iter().map(|hint| hint.zones.count_ones()).min();
    let needed = lists.iter().filter_map(narrowest).max().unwrap_or(0);
    let rank = |zones: Mask| (zones.count_ones() > needed, zones.count_ones().abs_diff(needed), spread(zones), zones);
    let zones = intersections(all, &lists).into_iter().min_by_key(|&zones| rank(zones)).unwrap_or(all);
    Ok(Affinity { zones: Some(zones), is_preferred: false })
}

/// Ascending. Every resource has to prefer the very same zones.
fn preferred_by_all(all: Mask, lists: &[Hints]) -> Vec<Mask> {
    if lists.is_empty() {
        return vec![all];
    }
    (1..=all).filter(|&zones| lists.iter().all(|hints| hints.contains(&Hint { zones, is_preferred: true }))).collect()
}

/// What one hint from each list can have in common. A resource that fits nowhere constrains nothing.
fn intersections(all: Mask, lists: &[Hints]) -> BTreeSet<Mask> {
    lists.iter().filter(|hints| !hints.is_empty()).fold([all].into(), |so_far: BTreeSet<Mask>, hints| {
        let pairs = so_far.iter().flat_map(|&zones| hints.iter().map(move |hint| zones & hint.zones));
        pairs.filter(|&zones| zones != 0).collect()
    })
}

/// The kubelet compares means, but only between sets of one size.
fn total_distance(state: &KubeletState, zones: Mask) -> u64 {
    let between = |from: usize, to: usize| state.zones[from].distances.get(to).copied().unwrap_or(0);
    members(zones).flat_map(|from| members(zones).map(move |to| u64::from(between(from, to)))).sum()
}
