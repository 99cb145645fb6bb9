//! Usage, stalls and OOM kills, from cgroup v2 or v1 and from `/proc`.

mod layout;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use layout::{children, find_roots, pod_cgroups};
use plimsoll_core::estimate::OomCounters;
use plimsoll_core::{PerResource, Resource};

/// The unit of `/proc/stat`, on every architecture that Kubernetes runs on.
const CLOCK_TICK_MILLIS: u64 = 10;

/// What cannot be read, as when a pod goes in the middle, is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    /// By the UID that the kubelet knows. `None` if there is no cgroup for pods at all.
    pub(crate) pods: Option<BTreeMap<String, PodReading>>,
    /// How many of their bytes are swapped out.
    pub(crate) swapped: u64,
    pub(crate) machine: MachineReading,
    /// The share of the last ten seconds in which some task waited.
    pub(crate) stalls: PerResource<Option<f64>>,
    pub(crate) oom: OomCounters,
}

/// One pod's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PodReading {
    pub(crate) cpu_time: Option<Duration>,
    /// In bytes: the working set, by which the kubelet evicts, and what has been swapped out.
    pub(crate) memory: Option<u64>,
}

/// The whole machine's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct MachineReading {
    pub(crate) cpu_time: Option<Duration>,
    /// The share that is in use, of all memory but the huge pages.
    pub(crate) memory_share: Option<f64>,
}

pub(crate) fn read(mount: &Path, proc: &Path) -> Reading {
    // The kills come first: the kernel counts a limit's hit before its kill, and no kill must be seen without it.
    let mut oom = OomCounters { kills: field(&read_file(&proc.join("vmstat")), "oom_kill"), ..OomCounters::default() };
    let swapped;
    let (cpu_times, memory, roots) = if is_v2(mount) {
        let roots = find_roots(mount);
        swapped = roots
            .iter()
            .map(|root| swap_in_v2(root, &read_file(&root.join("memory.stat"))))
            .fold(0, u64::saturating_add);
        oom.kills_in_pods = Some(count_events(&roots, "memory.events", "oom_kill"));
        oom.group_kills = Some(count_events(&roots, "memory.events", "oom_group_kill"));
        oom.limit_hits = Some(count_events(&paths(children(mount)), "memory.events", "oom"));
        oom.pod_pool_hits = Some(count_events(&shared_cgroups(&roots), "memory.events.local", "oom"));
        let cpu_time = |cgroup: &Path| field(&read_file(&cgroup.join("cpu.stat")), "usage_usec")?.checked_mul(1000);
        (per_pod(&roots, cpu_time), per_pod(&roots, memory_in_v2), roots)
    } else {
        let mut candidates =
            ["cpuacct", "cpu,cpuacct", "cpuacct,cpu"].into_iter().map(|name| find_roots(&mount.join(name)));
        let cpu_roots = candidates.find(|roots| !roots.is_empty()).unwrap_or_default();
        let memory_roots = find_roots(&mount.join("memory"));
        swapped = count_events(&memory_roots, "memory.stat", "total_swap");
        let cpu_times = per_pod(&cpu_roots, |cgroup| number(&cgroup.join("cpuacct.usage")));
        (cpu_times, per_pod(&memory_roots, memory_in_v1), [cpu_roots, memory_roots].concat())
    };
    let mut pods = BTreeMap::<_, PodReading>::new();
    for (uid, nanos) in cpu_times {
        pods.entry(uid).or_default().cpu_time = nanos.map(Duration::from_nanos);
    }
    for (uid, bytes) in memory {
        pods.entry(uid).or_default().memory = bytes;
    }
    let stalls = |resource: Resource| {
        let of_pods = roots.iter().map(|root| root.join(format!("{}.pressure", resource.name())));
        let files = of_pods.chain([proc.join("pressure").join(resource.name())]);
        files.filter_map(|file| stall_share(&file)).reduce(f64::max)
    };
    Reading {
        pods: (!roots.is_empty()).then_some(pods),
        swapped,
        machine: MachineReading { cpu_time: machine_cpu_time(proc), memory_share: machine_memory_share(proc) },
        stalls: PerResource::from_fn(stalls),
        oom,
    }
}

/// What has happened inside one pod.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PodOomEvents {
    /// How often the pod or one of its containers ran out at its own limit.
    pub(crate) limit_hits: u64,
    pub(crate) kills: u64,
}

/// By UID, for the pods that have had any.
pub(crate) fn pod_oom_events(mount: &Path) -> BTreeMap<String, PodOomEvents> {
    let roots = if is_v2(mount) { find_roots(mount) } else { Vec::new() };
    let events = |(uid, pod): (String, PathBuf)| {
        // A pod counts for its containers too, unless the cgroups are mounted with `memory_localevents`.
        let count = |event| {
            let in_containers = count_events(&paths(children(&pod)), "memory.events.local", event);
            in_containers.max(count_events(std::slice::from_ref(&pod), "memory.events", event))
        };
        let events = PodOomEvents { limit_hits: count("oom"), kills: count("oom_kill") };
        (events != PodOomEvents::default()).then_some((uid, events))
    };
    pod_cgroups(&roots).filter_map(events).collect()
}

/// Whether the kernel must leave the pods some memory, as the kubelet's MemoryQoS has it do for all that they request.
pub(crate) fn protects_memory(mount: &Path) -> bool {
    let is_protected =
        |root: &PathBuf| ["memory.min", "memory.low"].iter().any(|file| number(&root.join(file)) > Some(0));
    is_v2(mount) && find_roots(mount).iter().any(is_protected)
}

fn is_v2(mount: &Path) -> bool {
    mount.join("cgroup.controllers").exists()
}

/// The cgroups whose limit many pods share: those of all pods, and of each QoS class.
fn shared_cgroups(roots: &[PathBuf]) -> Vec<PathBuf> {
    let classes = roots.iter().flat_map(|root| children(root)).filter(|(name, _)| layout::uid(name).is_none());
    classes.map(|(_, path)| path).chain(roots.iter().cloned()).collect()
}

fn paths(children: Vec<(String, PathBuf)>) -> Vec<PathBuf> {
    children.into_iter().map(|(_, path)| path).collect()
}

fn count_events(cgroups: &[PathBuf], file: &str, event: &str) -> u64 {
    cgroups.iter().filter_map(|cgroup| field(&read_file(&cgroup.join(file)), event)).fold(0, u64::saturating_add)
}

/// A pod that has a cgroup under two roots may be at work in either.
fn per_pod(roots: &[PathBuf], read: impl Fn(&Path) -> Option<u64>) -> BTreeMap<String, Option<u64>> {
    let mut sums = BTreeMap::new();
    for (uid, cgroup) in pod_cgroups(roots) {
        let sum = sums.entry(uid).or_insert(Some(0u64));
        *sum = sum.and_then(|sum| sum.checked_add(read(&cgroup)?));
    }
    sums
}

fn memory_in_v2(cgroup: &Path) -> Option<u64> {
    let stat = read_file(&cgroup.join("memory.stat"));
    let working_set = number(&cgroup.join("memory.current"))?.saturating_sub(field(&stat, "inactive_file")?);
    working_set.checked_add(swap_in_v2(cgroup, &stat))
}

/// A page in the swap cache is in the working set too, and is left out.
fn swap_in_v2(cgroup: &Path, stat: &str) -> u64 {
    number(&cgroup.join("memory.swap.current")).unwrap_or(0).saturating_sub(field(stat, "swapcached").unwrap_or(0))
}

fn memory_in_v1(cgroup: &Path) -> Option<u64> {
    let stat = read_file(&cgroup.join("memory.stat"));
    let working_set =
        number(&cgroup.join("memory.usage_in_bytes"))?.saturating_sub(field(&stat, "total_inactive_file")?);
    working_set.checked_add(field(&stat, "total_swap").unwrap_or(0))
}

fn machine_cpu_time(proc: &Path) -> Option<Duration> {
    let stat = read_file(&proc.join("stat"));
    let ticks: Vec<u64> = stat.lines().next()?.split_whitespace().filter_map(|count| count.parse().ok()).collect();
    let &[user, nice, system, _idle, _waiting, interrupts, soft_interrupts, stolen, ..] = &ticks[..] else {
        return None;
    };
    let busy = [user, nice, system, interrupts, soft_interrupts, stolen].into_iter().try_fold(0, u64::checked_add)?;
    Some(Duration::from_millis(busy.checked_mul(CLOCK_TICK_MILLIS)?))
}

fn machine_memory_share(proc: &Path) -> Option<f64> {
    let meminfo = read_file(&proc.join("meminfo"));
    let total = field(&meminfo, "MemTotal:")?.checked_sub(field(&meminfo, "Hugetlb:").unwrap_or(0))?;
    let used = total.saturating_sub(field(&meminfo, "MemAvailable:")?);
    (total > 0).then(|| used as f64 / total as f64)
}

fn stall_share(file: &Path) -> Option<f64> {
    let text = read_file(file);
    let percent: f64 =
        text.lines().find_map(|line| line.strip_prefix("some avg10=")?.split(' ').next()?.parse().ok())?;
    Some(percent / 100.0)
}

/// Empty if it cannot be read.
fn read_file(file: &Path) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

fn number(file: &Path) -> Option<u64> {
    read_file(file).trim().parse().ok()
}

/// The number after `key` on one of the lines.
fn field(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok())
}
