//! From two readings of the cgroups to usage and signs of pressure.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_core::estimate::Pressure;
use plimsoll_core::overcommit::{PerResource, Resource};

use super::EstimatorOptions;
use crate::host::cgroups::Reading;

/// Cores and bytes, by the UID that the kubelet knows.
pub(super) type Usage = BTreeMap<String, PerResource<Option<f64>>>;

/// A counter that has gone back belongs to a cgroup that was made again, and says nothing this time.
pub(super) fn usage(before: &Reading, after: &Reading, elapsed: Duration) -> Usage {
    let pods = after.pods.iter().flatten().map(|(uid, pod)| {
        let spent = || pod.cpu_time?.checked_sub(before.pods.as_ref()?.get(uid)?.cpu_time?);
        let cpu = spent().map(|spent| spent.div_duration_f64(elapsed));
        (uid.clone(), PerResource { cpu, memory: pod.working_set.map(|bytes| bytes as f64) })
    });
    pods.collect()
}

/// Trouble with memory stops CPU too, since every further pod brings its memory.
pub(super) fn pressure(
    earlier_kills: [Option<u64>; 2],
    after: &Reading,
    has_memory_pressure: bool,
    options: &EstimatorOptions,
) -> PerResource<Option<Pressure>> {
    let stalls = |resource: Resource| after.stalls[resource] > options.stall_limits()[resource];
    let has_killed = earlier_kills.iter().zip(after.oom_kills).any(|(&was, is)| was.is_some() && is > was);
    let signs = [
        (has_killed && options.stop_on_oom_kill, Pressure::OomKill),
        (has_memory_pressure, Pressure::MemoryPressure),
        (stalls(Resource::Memory), Pressure::MemoryStalls),
    ];
    let memory = signs.into_iter().find_map(|(is_there, sign)| is_there.then_some(sign));
    PerResource { cpu: memory.or(stalls(Resource::Cpu).then_some(Pressure::CpuStalls)), memory }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::cgroups::PodReading;

    #[test]
    fn a_rate_needs_two_readings_of_one_counter() {
        let reading = |seconds: Option<u64>| {
            let pod = PodReading { cpu_time: seconds.map(Duration::from_secs), working_set: Some(1) };
            Reading { pods: Some([("a".into(), pod)].into()), ..Reading::default() }
        };
        for (before, after, want) in
            [(Some(5), Some(25), Some(2.0)), (Some(25), Some(5), None), (None, Some(5), None), (Some(5), None, None)]
        {
            assert_eq!(usage(&reading(before), &reading(after), Duration::from_secs(10))["a"].cpu, want);
        }
    }
}
