//! Tells a node that is short from a container that has only reached its own limit.
//!
//! The kernel shows the two alike: a throttled container stalls, one that thrashes under its memory limit stalls too,
//! and one that is killed there counts as an OOM kill of the machine.

use super::Pressure;
use crate::{PerResource, Resource};

/// The share of a resource in use from which stalls, and kills of unknown cause, are taken to be the node's.
const HIGH_USE: f64 = 0.75;

/// What one sample shows of a node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    /// The share of the time in which some task waited. `None` if the kernel does not say.
    pub stalls: PerResource<Option<f64>>,
    /// The share that is in use: for CPU, of the shared pool.
    pub in_use: PerResource<f64>,
    /// The same for memory at the sample before, since a kill frees memory.
    pub memory_in_use_before: f64,
    pub oom_kill: Option<OomKill>,
    /// The kubelet's condition.
    pub has_memory_pressure: bool,
}

/// From where on a sign counts as pressure.
#[derive(Clone, Copy, Debug)]
pub struct PressureLimits {
    pub stalls: PerResource<f64>,
    pub stop_on_oom_kill: bool,
}

/// Why something was OOM-killed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OomKill {
    /// A container, a pod or a service reached its own limit.
    OwnLimit,
    /// The machine, or the part of it that pods may use, ran out.
    NodeFull,
    /// The counters fit either.
    Unclear,
}

/// The kernel's counters. `None` is one that it does not keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OomCounters {
    /// Processes killed, for whatever cause.
    pub kills: Option<u64>,
    /// Those of them that were in pods.
    pub kills_in_pods: Option<u64>,
    /// How often all processes of a container were killed together, as Kubernetes has it. Linux counts that from 5.17.
    pub group_kills: Option<u64>,
    /// How often any cgroup ran out at its limit. Cgroup v1 does not count that.
    pub limit_hits: Option<u64>,
    /// How often the cgroup of all pods ran out at its own.
    pub pod_pool_hits: Option<u64>,
}

/// Follows the counters from one sample to the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct OomWatch {
    last: OomCounters,
    /// The kernel counts a limit's hit before its kill, and a sample can fall between the two.
    expects_a_kill: bool,
}

impl OomWatch {
    pub fn starting_from(last: OomCounters) -> Self {
        Self { last, expects_a_kill: false }
    }

    /// `kills_at_own_limits` is from the counters of pods and containers, which go when those do.
    pub fn advance(&mut self, now: OomCounters, kills_at_own_limits: u64) -> Option<OomKill> {
        let last = std::mem::replace(&mut self.last, now);
        let rise = |counter: fn(&OomCounters) -> Option<u64>| Some(counter(&now)?.saturating_sub(counter(&last)?));
        let kills = rise(|counters| counters.kills).max(rise(|counters| counters.kills_in_pods)).unwrap_or(0);
        let hits = rise(|counters| counters.limit_hits);
        let was_expected = std::mem::replace(&mut self.expects_a_kill, kills == 0 && hits > Some(0));
        if rise(|counters| counters.pod_pool_hits) > Some(0) {
            return Some(OomKill::NodeFull);
        }
        if kills == 0 {
            return None;
        }
        let Some(hits) = hits.map(|hits| hits + u64::from(was_expected)) else { return Some(OomKill::Unclear) };
        // One hit kills all of a container's processes.
        let group_kills = rise(|counters| counters.group_kills).filter(|count| (1..=hits).contains(count));
        let kills_in_groups = group_kills.and(rise(|counters| counters.kills_in_pods)).unwrap_or(0);
        Some(match hits.max(kills_at_own_limits).max(kills_in_groups) {
            0 => OomKill::NodeFull,
            explained if explained >= kills => OomKill::OwnLimit,
            _ => OomKill::Unclear,
        })
    }
}

impl Signs {
    /// What stops each resource from growing. Trouble with memory stops CPU too, since every pod brings its memory.
    pub fn pressure(&self, limits: PressureLimits) -> PerResource<Option<Pressure>> {
        let stalls = |resource: Resource| {
            self.stalls[resource] > Some(limits.stalls[resource]) && self.in_use[resource] >= HIGH_USE
        };
        let ran_out = match self.oom_kill {
            Some(OomKill::NodeFull) => true,
            Some(OomKill::Unclear) => self.in_use.memory.max(self.memory_in_use_before) >= HIGH_USE,
            Some(OomKill::OwnLimit) | None => false,
        };
        let memory = if ran_out && limits.stop_on_oom_kill {
            Some(Pressure::OomKill)
        } else if self.has_memory_pressure {
            Some(Pressure::MemoryPressure)
        } else {
            stalls(Resource::Memory).then_some(Pressure::MemoryStalls)
        };
        PerResource { cpu: memory.or(stalls(Resource::Cpu).then_some(Pressure::CpuStalls)), memory }
    }
}

#[cfg(test)]
mod tests {
    use OomKill::{NodeFull, OwnLimit, Unclear};
    use Pressure::{CpuStalls, MemoryStalls};

    use super::*;

    const LIMITS: PressureLimits =
        PressureLimits { stalls: PerResource { cpu: 0.25, memory: 0.1 }, stop_on_oom_kill: true };

    #[test]
    fn stalls_count_only_while_use_is_high() {
        for (case, stalls, in_use, want) in [
            ("a throttled container", [0.81, 0.0], [0.04, 0.9], None),
            ("a container that thrashes at its limit", [0.0, 0.6], [0.9, 0.2], None),
            ("a busy node that keeps up", [0.1, 0.0], [0.95, 0.9], None),
            ("a node that is short of CPU", [0.81, 0.0], [0.9, 0.1], Some(CpuStalls)),
            ("a node that is short of memory", [0.0, 0.2], [0.1, 0.9], Some(MemoryStalls)),
        ] {
            let signs = Signs {
                stalls: PerResource { cpu: Some(stalls[0]), memory: Some(stalls[1]) },
                in_use: PerResource { cpu: in_use[0], memory: in_use[1] },
                ..Signs::default()
            };
            assert_eq!(signs.pressure(LIMITS).cpu, want, "{case}");
        }
    }

    #[test]
    fn a_kill_counts_if_the_node_ran_out_or_may_have() {
        for (oom_kill, memory_in_use_before, counts) in
            [(OwnLimit, 0.9, false), (Unclear, 0.2, false), (Unclear, 0.9, true), (NodeFull, 0.2, true)]
        {
            let signs = Signs { oom_kill: Some(oom_kill), memory_in_use_before, ..Signs::default() };
            assert_eq!(signs.pressure(LIMITS).memory.is_some(), counts, "{oom_kill:?} at {memory_in_use_before}");
            assert_eq!(signs.pressure(PressureLimits { stop_on_oom_kill: false, ..LIMITS }).memory, None);
        }
    }

    #[test]
    fn the_counters_tell_whose_memory_ran_out() {
        let counters = |[kills, group_kills, limit_hits, pod_pool_hits]: [u64; 4]| OomCounters {
            kills: Some(kills),
            kills_in_pods: Some(kills),
            group_kills: Some(group_kills),
            limit_hits: Some(limit_hits),
            pod_pool_hits: Some(pod_pool_hits),
        };
        let mut watch = OomWatch::starting_from(counters([5, 0, 5, 0]));
        for (case, now, kills_at_own_limits, want) in [
            ("nothing happens", [5, 0, 5, 0], 0, None),
            ("a container is killed at its limit", [6, 0, 6, 0], 0, Some(OwnLimit)),
            ("the machine runs out", [7, 0, 6, 0], 0, Some(NodeFull)),
            ("a limit is hit", [7, 0, 7, 0], 0, None),
            ("its kill follows", [8, 0, 7, 0], 0, Some(OwnLimit)),
            ("the pods together run out", [9, 0, 8, 1], 0, Some(NodeFull)),
            ("only the container's own counter shows the hit", [10, 0, 8, 1], 1, Some(OwnLimit)),
            ("there are more kills than hits", [13, 0, 9, 1], 0, Some(Unclear)),
            ("the pod's own counter shows that they were all in it", [16, 0, 10, 1], 3, Some(OwnLimit)),
            ("the pod is gone, but its processes were killed as a group", [19, 1, 11, 1], 0, Some(OwnLimit)),
            ("the machine runs out and kills a group", [22, 2, 11, 1], 0, Some(NodeFull)),
            ("the machine has restarted", [0, 0, 0, 0], 0, None),
        ] {
            assert_eq!(watch.advance(counters(now), kills_at_own_limits), want, "{case}");
        }
        let on_cgroup_v1 = OomCounters { kills: Some(1), ..OomCounters::default() };
        assert_eq!(watch.advance(on_cgroup_v1, 0), Some(Unclear));
    }
}
