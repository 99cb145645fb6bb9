//! The memory manager's Static policy.
//!
//! A zone serves either requests that lie in it alone, or those of one group of zones, until it is empty again.

use std::collections::{BTreeMap, BTreeSet};

use super::Rejection;
use super::hints::{self, Affinity, Hint, Hints, members};
use crate::overcommit::ContainerRole;
use crate::placement::{ContainerShape, KubeletRules, KubeletState, Mask, MemoryAmounts};

/// Earlier kubelets follow an affinity of several zones even if that breaks up a group.
const MINOR_THAT_CHECKS_THE_AFFINITY: u32 = 32;

/// Bytes by `memory` or `hugepages-<size>`.
type Request = BTreeMap<String, u64>;

/// The manager, during one pod's admission.
pub(super) struct MemoryManager {
    checks_the_affinity: bool,
    /// What init containers hold, and later containers in the very same zones may use again.
    reusable: BTreeMap<(Mask, String), u64>,
    /// The zones of the containers that go on running.
    lasting: BTreeSet<Mask>,
}

impl MemoryManager {
    pub(super) fn new(rules: &KubeletRules) -> Self {
        let checks_the_affinity = rules.minor_version.is_none_or(|minor| minor >= MINOR_THAT_CHECKS_THE_AFFINITY);
        Self { checks_the_affinity, reusable: BTreeMap::new(), lasting: BTreeSet::new() }
    }

    /// One list for each kind of memory. The kubelet takes a request that fits nowhere for one that does not care, and
    /// fails it only when it allocates.
    pub(super) fn hints(&self, state: &KubeletState, request: &ContainerShape) -> Vec<Hints> {
        let hints = self.places(state, &request.memory);
        if !state.pins_memory || request.has_fractional_bytes || hints.is_empty() {
            return Vec::new();
        }
        vec![hints; request.memory.len()]
    }

    pub(super) fn allocate(
        &mut self,
        state: &mut KubeletState,
        container: &ContainerShape,
        affinity: Affinity,
    ) -> Result<(), Rejection> {
        let request = &container.memory;
        if !state.pins_memory || request.is_empty() {
            return Ok(());
        }
        if container.has_fractional_bytes {
            return Err(Rejection::FractionalBytes);
        }
        let zones = self.zones_for(state, request, affinity).ok_or(Rejection::NoMemory)?;
        for (kind, &bytes) in request {
            let reusable = self.reusable.entry((zones, kind.clone())).or_default();
            let mut needed = bytes.saturating_sub(*reusable);
            *reusable = if container.role == ContainerRole::Init {
                bytes.max(*reusable)
            } else {
                reusable.saturating_sub(bytes)
            };
            for zone in members(zones) {
                state.zones[zone].memory_group = Some(zones);
                if let Some(amounts) = state.zones[zone].memory.get_mut(kind) {
                    let taken = needed.min(amounts.free);
                    amounts.free -= taken;
                    needed -= taken;
                }
            }
        }
        if container.role != ContainerRole::Init {
            self.lasting.insert(zones);
        }
        Ok(())
    }

    /// Whether the end of the init containers will free anything. Nobody can say when that is.
    pub(super) fn will_change(&self) -> bool {
        self.reusable.iter().any(|((zones, _), &bytes)| bytes > 0 || !self.lasting.contains(zones))
    }

    fn zones_for(&self, state: &KubeletState, request: &Request, affinity: Affinity) -> Option<Mask> {
        let places = self.places(state, request);
        // A preferred affinity is never traded for one that is not.
        let best_around = |zones: Mask, must_be_preferred: bool| {
            let around = places.iter().filter(|hint| hint.zones & zones == zones);
            let best = around.min_by_key(|hint| (!hint.is_preferred, hint.zones.count_ones(), hint.zones));
            best.copied().filter(|best| best.is_preferred || !must_be_preferred)
        };
        let mut hint = match affinity.zones {
            Some(zones) => Hint { zones, is_preferred: affinity.is_preferred },
            None => best_around(0, affinity.is_preferred)?,
        };
        if request.iter().any(|(kind, &bytes)| total(state, hint.zones, kind, |it| it.free) < bytes) {
            hint = best_around(hint.zones, hint.is_preferred)?;
        }
        (!self.checks_the_affinity || hint.zones.count_ones() == 1 || keeps_the_groups(state, hint.zones))
            .then_some(hint.zones)
    }

    fn places(&self, state: &KubeletState, request: &Request) -> Hints {
        let could_fit =
            |zones| request.iter().all(|(kind, &bytes)| total(state, zones, kind, |it| it.allocatable) >= bytes);
        let has_room = |zones: Mask, kind: &String, bytes: u64| {
            let reusable = self.reusable.get(&(zones, kind.clone())).copied().unwrap_or(0);
            total(state, zones, kind, |it| it.free).saturating_add(reusable) >= bytes
        };
        let fits = |zones| {
            could_fit(zones)
                && keeps_the_groups(state, zones)
                && request.iter().all(|(kind, &bytes)| has_room(zones, kind, bytes))
        };
        hints::generate(hints::all_zones(state), could_fit, fits)
    }
}

fn keeps_the_groups(state: &KubeletState, zones: Mask) -> bool {
    members(zones).all(|zone| state.zones[zone].memory_group.is_none_or(|group| group == zones))
}

fn total(state: &KubeletState, zones: Mask, kind: &str, amount: fn(&MemoryAmounts) -> u64) -> u64 {
    members(zones).filter_map(|zone| state.zones[zone].memory.get(kind)).map(amount).fold(0, u64::saturating_add)
}
