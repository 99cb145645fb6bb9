//! From a sample of usage to the signs by which the core judges whether the node is short.

use plimsoll_core::estimate::{OomCounters, OomWatch, Signs};
use plimsoll_core::topology::PinnedCpus;
use plimsoll_core::{Amounts, PerResource};

use crate::sensors::Usage;

/// Turns samples of usage into signs of pressure.
#[derive(Default)]
pub(crate) struct SignWatch {
    oom: OomWatch,
    memory_in_use: f64,
}

impl SignWatch {
    pub(crate) fn starting_from(counters: OomCounters) -> Self {
        Self { oom: OomWatch::starting_from(counters), memory_in_use: 0.0 }
    }

    /// Use is that of the pods or of the whole machine, whichever is higher: the host's own services can fill it too.
    pub(crate) fn signs(&mut self, usage: &Usage, physical: Amounts, pinned: &PinnedCpus) -> Signs {
        let cpus = usage.shared_cpus(physical.cpu, pinned);
        let in_use = PerResource {
            cpu: if cpus.size > 0.0 { cpus.share() } else { 0.0 },
            memory: (usage.memory_of_pods() / physical.memory.approximate())
                .max(usage.machine_memory_share.unwrap_or(0.0)),
        };
        Signs {
            stalls: usage.stalls,
            in_use,
            memory_in_use_before: std::mem::replace(&mut self.memory_in_use, in_use.memory),
            oom_kill: self.oom.advance(usage.oom, usage.kills_at_own_limits),
            has_memory_pressure: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_in_use_is_that_of_the_shared_pool() {
        let physical = Amounts::from_fn(|_| "30".parse().unwrap());
        let pinned = PinnedCpus { is_static: true, total: 20, by_pod: [("pinned".into(), 20)].into() };
        for (case, on_pinned, on_shared, machine_cores, want) in [
            ("busy pinned pods", 20.0, 1.0, Some(21.0), 0.1),
            ("a full shared pool", 0.0, 10.0, None, 1.0),
            ("a busy service of the host", 5.0, 1.0, Some(14.0), 0.9),
        ] {
            let cores = |cores| PerResource { cpu: Some(cores), memory: None };
            let pods = [("pinned".into(), cores(on_pinned)), ("shared".into(), cores(on_shared))].into();
            let usage = Usage { pods, machine_cores, ..Usage::default() };
            assert_eq!(SignWatch::default().signs(&usage, physical, &pinned).in_use.cpu, want, "{case}");
        }
    }
}
