//! The device manager.

use std::collections::BTreeMap;

use super::Rejection;
use super::hints::{self, Affinity, Hints};
use crate::overcommit::ContainerRole;
use crate::placement::{ContainerShape, DeviceGroup, KubeletRules, KubeletState, Mask};

/// From this version on, hints name only the zones that have such a device.
const MINOR_WITH_NARROW_HINTS: u32 = 36;

/// The manager, during one pod's admission.
#[derive(Default)]
pub(super) struct DeviceManager {
    /// By resource and then like its groups, the devices that init containers hold and later containers use again.
    reusable: BTreeMap<String, Vec<u32>>,
    /// Among devices that suit equally well, the kubelet or the plugin chooses at will.
    pub(super) has_guessed: bool,
}

impl DeviceManager {
    pub(super) fn hints(&self, rules: &KubeletRules, state: &KubeletState, request: &ContainerShape) -> Vec<Hints> {
        let for_resource = |(resource, &count): (&String, &u32)| {
            let groups = state.devices.get(resource)?;
            let reusable = |group: usize| self.reusable.get(resource).map_or(0, |counts| counts[group]);
            let near = |zones: Mask| (0..groups.len()).filter(move |&group| groups[group].zones & zones != 0);
            let could_fit =
                |zones| near(zones).map(|group| u64::from(groups[group].total)).sum::<u64>() >= u64::from(count);
            let fits = |zones: Mask| {
                let has_all_reusable = (0..groups.len())
                    .all(|it| reusable(it) == 0 || groups[it].zones == 0 || groups[it].zones & zones != 0);
                let usable: u64 =
                    near(zones).map(|group| u64::from(groups[group].free) + u64::from(reusable(group))).sum();
                has_all_reusable && usable >= u64::from(count)
            };
            let mut zones = hints::all_zones(state);
            if rules.minor_version >= Some(MINOR_WITH_NARROW_HINTS) {
                zones &= groups.iter().fold(0, |mask, group| mask | group.zones);
            }
            Some(hints::generate(zones, could_fit, fits))
        };
        request.devices.iter().filter_map(for_resource).collect()
    }

    pub(super) fn allocate(
        &mut self,
        state: &mut KubeletState,
        container: &ContainerShape,
        affinity: Affinity,
    ) -> Result<(), Rejection> {
        for (resource, &count) in &container.devices {
            let Some(groups) = state.devices.get_mut(resource) else { continue };
            let reusable = self.reusable.entry(resource.clone()).or_insert_with(|| vec![0; groups.len()]);
            let mut needed = count;
            let mut choice = Choice { needed: &mut needed, has_guessed: &mut self.has_guessed };
            let reused = choice.take(reusable.iter().copied());
            let mut fresh = vec![0; groups.len()];
            for suitability in 0..3 {
                let suits = |group: &DeviceGroup| suitability_of(group, affinity) == suitability;
                let taken = choice.take(groups.iter().map(|group| if suits(group) { group.free } else { 0 }));
                fresh.iter_mut().zip(taken).for_each(|(total, taken)| *total += taken);
            }
            if needed > 0 {
                return Err(Rejection::TooFewDevices(resource.clone()));
            }
            for (index, group) in groups.iter_mut().enumerate() {
                group.free -= fresh[index];
                if container.role == ContainerRole::Init {
                    reusable[index] += fresh[index];
                } else {
                    reusable[index] -= reused[index];
                }
            }
        }
        Ok(())
    }
}

/// Lower is taken first: devices in the affinity's zones, then those in others, then those in none.
fn suitability_of(group: &DeviceGroup, affinity: Affinity) -> u8 {
    match affinity.zones {
        Some(_) if group.zones == 0 => 2,
        Some(zones) if group.zones & zones == 0 => 1,
        _ => 0,
    }
}

/// The devices that one container is being given.
struct Choice<'a> {
    needed: &'a mut u32,
    has_guessed: &'a mut bool,
}

impl Choice<'_> {
    /// Returns how many it takes of what each group has on offer.
    fn take(&mut self, offered: impl Iterator<Item = u32> + Clone) -> Vec<u32> {
        let total: u64 = offered.clone().map(u64::from).sum();
        let has_several_groups = offered.clone().filter(|&count| count > 0).count() > 1;
        *self.has_guessed |= has_several_groups && *self.needed > 0 && total > u64::from(*self.needed);
        let take_of = |count: u32| {
            let taken = count.min(*self.needed);
            *self.needed -= taken;
            taken
        };
        offered.map(take_of).collect()
    }
}
