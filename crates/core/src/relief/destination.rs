//! Where an evicted pod's replacement gets its reservation.

use super::Load;
use crate::{PerResource, Resource};

/// A node that could take the replacement.
#[derive(Clone, Copy, Debug, Default)]
pub struct Haven {
    /// With the pods that are being moved there. `None` without a fresh measurement.
    pub load: Option<PerResource<Load>>,
    pub physical: PerResource<f64>,
    /// By its pods and its reservations.
    pub requested: PerResource<f64>,
    /// The most that it may advertise.
    pub ceiling: PerResource<f64>,
}

/// The pod that was evicted, which its replacement is taken to be like.
#[derive(Clone, Copy, Debug)]
pub struct Mover {
    pub requests: PerResource<f64>,
    pub used: PerResource<f64>,
}

impl Haven {
    /// Whether the pod would overload it, by what is measured or, failing that, by what is requested.
    pub fn can_bear(&self, pod: Mover) -> bool {
        Resource::ALL.into_iter().all(|resource| {
            let requested = self.requested[resource] + pod.requests[resource];
            let is_overcommitted = requested > self.physical[resource];
            let stays_cool = self.load.map_or(!is_overcommitted, |load| {
                let load = load[resource];
                let mark = if is_overcommitted { load.bearable(resource) } else { load.overloaded_from(resource) };
                load.used + pod.used[resource] <= mark
            });
            stays_cool && (pod.requests[resource] == 0.0 || requested <= self.ceiling[resource])
        })
    }

    fn fullness(&self, resource: Resource) -> f64 {
        self.load.map_or(self.requested[resource] / self.physical[resource], |load| load[resource].share())
    }
}

/// Of the nodes that can bear the pod, the one that uses least of the resource that was short.
pub fn destination<T>(havens: impl Iterator<Item = (T, Haven)>, pod: Mover, short: Resource) -> Option<T> {
    let able = havens.filter(|(_, haven)| haven.can_bear(pod));
    able.min_by(|(_, a), (_, b)| a.fullness(short).total_cmp(&b.fullness(short))).map(|(node, _)| node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_coolest_node_that_can_bear_the_pod_gets_it() {
        let cpus = |cpu: f64| PerResource { cpu, memory: 0.0 };
        let haven = |(used, requested): (Option<f64>, f64)| Haven {
            load: used.map(|used| PerResource { cpu: Load { used, size: 100.0 }, memory: Load::default() }),
            physical: cpus(100.0),
            requested: cpus(requested),
            ceiling: cpus(200.0),
        };
        for (case, nodes, want) in [
            ("the cooler", [(Some(50.0), 150.0), (Some(20.0), 180.0)], Some(1)),
            ("not past its ceiling", [(Some(50.0), 150.0), (Some(20.0), 195.0)], Some(0)),
            ("neither stays cool", [(Some(65.0), 150.0), (Some(80.0), 50.0)], None),
            ("one that is not overcommitted may get warmer", [(Some(62.0), 150.0), (Some(65.0), 50.0)], Some(1)),
            ("one that is not measured is not overcommitted for it", [(None, 95.0), (None, 90.0)], Some(1)),
        ] {
            let pod = Mover { requests: cpus(10.0), used: cpus(30.0) };
            assert_eq!(destination(nodes.map(haven).into_iter().enumerate(), pod, Resource::Cpu), want, "{case}");
        }
    }
}
