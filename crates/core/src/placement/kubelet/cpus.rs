//! The CPU manager's static policy.

use std::collections::BTreeSet;

use super::Rejection;
use super::hints::{self, Affinity, Hints, mask_of, members};
use crate::overcommit::ContainerRole;
use crate::placement::{ContainerShape, KubeletRules, KubeletState, Mask};

const FULL_CORES: &str = "full-pcpus-only";
const ALIGN_BY_SOCKET: &str = "align-by-socket";
/// Any other option changes which CPUs are taken, in ways that this does not follow.
const MODELLED_OPTIONS: [&str; 3] = [FULL_CORES, ALIGN_BY_SOCKET, "strict-cpu-reservation"];

/// Threads by zone and core.
type Threads = Vec<Vec<u8>>;

/// The manager, during one pod's admission.
pub(super) struct CpuManager<'a> {
    options: &'a BTreeSet<String>,
    /// What init containers hold, and later containers may use again.
    reusable: Threads,
    /// Whether the CPUs that it takes from a pool are the ones that the kubelet would.
    knows_the_order: bool,
    pub(super) has_guessed: bool,
}

impl<'a> CpuManager<'a> {
    pub(super) fn new(rules: &'a KubeletRules, state: &KubeletState) -> Self {
        let has_plain_options = rules.cpu_options.iter().all(|option| MODELLED_OPTIONS.contains(&option.as_str()));
        let zones_nest_in_sockets = sockets(state, with_cpus(state)).len() == state.sockets as usize;
        Self {
            options: &rules.cpu_options,
            reusable: state.zones.iter().map(|zone| vec![0; zone.free_threads.len()]).collect(),
            knows_the_order: has_plain_options && zones_nest_in_sockets,
            has_guessed: false,
        }
    }

    pub(super) fn hints(&self, state: &KubeletState, count: u32) -> Option<Hints> {
        if !state.pins_cpus || count == 0 {
            return None;
        }
        let pool = self.pool(state);
        let with_reusable = mask_of((0..state.zones.len()).filter(|&zone| sum(&self.reusable[zone]) > 0));
        let could_fit =
            |zones| members(zones).map(|zone| u64::from(state.zones[zone].cpus)).sum::<u64>() >= u64::from(count);
        let fits = |zones: Mask| with_reusable & !zones == 0 && sum_in(&pool, zones) >= count;
        let mut hints = hints::generate(with_cpus(state), could_fit, fits);
        if self.options.contains(ALIGN_BY_SOCKET) {
            let on_an_empty_node = hints::generate(with_cpus(state), could_fit, could_fit);
            let fewest = on_an_empty_node.iter().map(|hint| hint.zones.count_ones()).min().unwrap_or(0);
            let zones_per_socket = (with_cpus(state).count_ones() / state.sockets).max(1);
            for hint in &mut hints {
                hint.is_preferred |= sockets(state, hint.zones).len() == fewest.div_ceil(zones_per_socket) as usize;
            }
        }
        Some(hints)
    }

    pub(super) fn allocate(
        &mut self,
        state: &mut KubeletState,
        container: &ContainerShape,
        affinity: Affinity,
    ) -> Result<(), Rejection> {
        let count = container.cpus;
        if !state.pins_cpus || count == 0 {
            return Ok(());
        }
        if self.options.contains(FULL_CORES) {
            check_whole_cores(state, count)?;
        }
        let before = self.pool(state);
        let everywhere = hints::all_zones(state);
        if sum_in(&before, everywhere) < count {
            return Err(Rejection::TooFewCpus);
        }
        let aligned = affinity.zones.map_or(0, |zones| self.widened(state, zones));
        let from_aligned = count.min(sum_in(&before, aligned));
        let mut pool = before.clone();
        take(state, &mut pool, aligned, from_aligned);
        take(state, &mut pool, everywhere, count - from_aligned);

        let source = if from_aligned == count { aligned } else { everywhere };
        let has_one_source = members(source).filter(|&zone| sum(&before[zone]) > 0).count() == 1;
        let involves_reuse = container.role == ContainerRole::Init || sum_in(&self.reusable, everywhere) > 0;
        self.has_guessed |= !self.knows_the_order && (!has_one_source || involves_reuse);
        self.record(state, &before, &pool, container.role);
        Ok(())
    }

    /// Within a core the lowest CPU goes first, which is the one that an init container took.
    fn record(&mut self, state: &mut KubeletState, before: &Threads, after: &Threads, role: ContainerRole) {
        for (zone, cores) in before.iter().enumerate() {
            for (core, threads) in cores.iter().enumerate() {
                let taken = threads - after[zone][core];
                let reusable = &mut self.reusable[zone][core];
                let reused = taken.min(*reusable);
                state.zones[zone].free_threads[core] -= taken - reused;
                *reusable = if role == ContainerRole::Init { *reusable + (taken - reused) } else { *reusable - reused };
            }
        }
    }

    fn pool(&self, state: &KubeletState) -> Threads {
        let of_zone = |(index, reusable): (usize, &Vec<u8>)| {
            state.zones[index].free_threads.iter().zip(reusable).map(|(free, reusable)| free + reusable).collect()
        };
        self.reusable.iter().enumerate().map(of_zone).collect()
    }

    fn widened(&self, state: &KubeletState, zones: Mask) -> Mask {
        if !self.options.contains(ALIGN_BY_SOCKET) {
            return zones;
        }
        sockets(state, zones & with_cpus(state)).into_iter().fold(0, |mask, socket| mask | zones_of(state, socket))
    }
}

/// This check does not count reusable CPUs, nor the zones in which the cores are.
fn check_whole_cores(state: &KubeletState, count: u32) -> Result<(), Rejection> {
    if !count.is_multiple_of(state.threads_per_core.into()) {
        return Err(Rejection::PartOfACore(state.threads_per_core));
    }
    let cores = state
        .zones
        .iter()
        .flat_map(|zone| zone.free_threads.iter().enumerate().filter(|(core, _)| !zone.reserved_cores.contains(core)));
    let free: u32 = cores.map(|(_, &threads)| u32::from(threads)).sum();
    if count > free { Err(Rejection::TooFewWholeCores) } else { Ok(()) }
}

/// Takes `count` threads of the zones `within`: whole sockets and zones, then whole cores, then single threads, and each
/// time first from where the fewest are left.
fn take(state: &KubeletState, pool: &mut Threads, within: Mask, mut count: u32) {
    let cpus_per_socket = state.zones.iter().fold(0, |sum: u32, zone| sum.saturating_add(zone.cpus)) / state.sockets;
    let mut take_whole = |pool: &mut Threads, zones: Mask, size: u32| {
        if sum_in(pool, zones & within) == size && size <= count {
            members(zones & within).for_each(|zone| pool[zone].fill(0));
            count -= size;
        }
    };
    for socket in sockets_in_order(state, pool, within) {
        take_whole(pool, zones_of(state, socket), cpus_per_socket);
    }
    for zone in zones_in_order(state, pool, within) {
        take_whole(pool, 1 << zone, state.zones[zone].cpus);
    }
    for zone in zones_in_order(state, pool, within) {
        for threads in pool[zone].iter_mut().filter(|threads| **threads == state.threads_per_core) {
            if count >= u32::from(*threads) {
                count -= u32::from(std::mem::take(threads));
            }
        }
    }
    for zone in zones_in_order(state, pool, within) {
        let mut cores = Vec::from_iter(&mut pool[zone]);
        cores.sort_by_key(|threads| **threads);
        for threads in cores {
            let taken = (*threads).min(count.try_into().unwrap_or(u8::MAX));
            *threads -= taken;
            count -= u32::from(taken);
        }
    }
}

fn sockets_in_order(state: &KubeletState, pool: &Threads, within: Mask) -> Vec<u32> {
    let mut sockets = Vec::from_iter(sockets(state, within & with_cpus(state)));
    sockets.sort_by_key(|&socket| sum_in(pool, zones_of(state, socket) & within));
    sockets
}

fn zones_in_order(state: &KubeletState, pool: &Threads, within: Mask) -> Vec<usize> {
    let sockets = sockets_in_order(state, pool, within);
    let has_shared_sockets = with_cpus(state).count_ones() > state.sockets;
    let rank_of_socket = |zone: usize| sockets.iter().position(|&socket| socket == state.zones[zone].socket);
    let mut zones = Vec::from_iter(members(within & with_cpus(state)));
    zones.sort_by_key(|&zone| (rank_of_socket(zone).filter(|_| has_shared_sockets), sum(&pool[zone])));
    zones
}

fn with_cpus(state: &KubeletState) -> Mask {
    mask_of((0..state.zones.len()).filter(|&zone| state.zones[zone].cpus > 0))
}

fn sockets(state: &KubeletState, zones: Mask) -> BTreeSet<u32> {
    members(zones).map(|zone| state.zones[zone].socket).collect()
}

fn zones_of(state: &KubeletState, socket: u32) -> Mask {
    mask_of(members(with_cpus(state)).filter(|&zone| state.zones[zone].socket == socket))
}

fn sum(cores: &[u8]) -> u32 {
    cores.iter().copied().map(u32::from).sum()
}

fn sum_in(threads: &Threads, zones: Mask) -> u32 {
    members(zones).map(|zone| sum(&threads[zone])).sum()
}
