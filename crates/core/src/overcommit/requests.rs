//! What a pod takes from its node's allocatable, by the rule of the scheduler and the kubelet.

use super::PodSize;
use crate::{Amounts, PerResource, Quantity, Resource};

/// A request, which differs between spec and status while it is being resized in place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requests {
    pub desired: PerResource<Option<Quantity>>,
    /// What the kubelet has set aside.
    pub allocated: PerResource<Option<Quantity>>,
    /// What the runtime has applied.
    pub actual: PerResource<Option<Quantity>>,
}

/// When a container runs, which decides how its requests count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContainerRole {
    Init,
    Sidecar,
    App,
}

/// One container's part of a pod's requests.
#[derive(Clone, Copy, Debug)]
pub struct ContainerRequests {
    pub role: ContainerRole,
    pub requests: Requests,
}

/// All that goes into what a pod takes from its node.
#[derive(Clone, Debug, Default)]
pub struct PodRequests {
    /// Init containers and sidecars are in the order in which they start.
    pub containers: Vec<ContainerRequests>,
    pub pod_level: Requests,
    pub overhead: Amounts,
    pub resize: Resize,
}

/// What the kubelet has made of the requests in the spec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resize {
    /// It has granted them, or may do so at any moment.
    #[default]
    Unopposed,
    /// It grants them when the node has room.
    Deferred,
    Infeasible,
}

impl PodRequests {
    pub fn size(&self) -> PodSize {
        let granted = Amounts::from_fn(|resource| self.total(resource, Requests::granted));
        let requested = Amounts::from_fn(|resource| {
            let by_spec = match self.resize {
                Resize::Unopposed | Resize::Deferred => self.total(resource, Requests::largest),
                Resize::Infeasible => granted[resource],
            };
            // From 1.37 the pod's own status counts for every pod. It includes the overhead, which is added again.
            let by_status = self.pod_level.in_status(resource).map(|amount| amount + self.overhead[resource]);
            by_spec.max(resource.round_up(by_status.unwrap_or_default()))
        });
        PodSize { requested, granted, is_deferred: self.resize == Resize::Deferred }
    }

    fn total(&self, resource: Resource, pick: fn(&Requests, Resource) -> Quantity) -> Quantity {
        let without_overhead = match self.pod_level.desired[resource] {
            Some(_) => pick(&self.pod_level, resource),
            None => self.containers_at_peak(|requests| pick(requests, resource)),
        };
        resource.round_up(without_overhead + self.overhead[resource])
    }

    fn containers_at_peak(&self, amount_of: impl Fn(&Requests) -> Quantity) -> Quantity {
        let mut sidecars = Quantity::ZERO;
        let mut apps = Quantity::ZERO;
        let mut start_up = Quantity::ZERO;
        for container in &self.containers {
            let amount = amount_of(&container.requests);
            match container.role {
                ContainerRole::Init => start_up = start_up.max(sidecars + amount),
                ContainerRole::Sidecar => sidecars = sidecars + amount,
                ContainerRole::App => apps = apps + amount,
            }
        }
        start_up.max(sidecars + apps)
    }
}

impl Requests {
    fn in_status(&self, resource: Resource) -> Option<Quantity> {
        self.allocated[resource].max(self.actual[resource])
    }

    /// What a kubelet that restarts would admit it with.
    fn granted(&self, resource: Resource) -> Quantity {
        self.in_status(resource).or(self.desired[resource]).unwrap_or_default()
    }

    /// Taking the largest per container, as Kubernetes up to 1.36 does, is never less than the largest of the sums.
    fn largest(&self, resource: Resource) -> Quantity {
        self.in_status(resource).max(self.desired[resource]).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::ContainerRole::{App, Init, Sidecar};
    use super::*;
    use crate::quantity::q;

    /// Reads `"desired"` or `"desired allocated actual"`, all of CPU.
    fn cpu(text: &str) -> Requests {
        let mut amounts = text.split_whitespace().map(q);
        let mut next = || PerResource { cpu: amounts.next(), memory: None };
        Requests { desired: next(), allocated: next(), actual: next() }
    }

    fn pod(containers: &[(ContainerRole, &str)]) -> PodRequests {
        let containers = containers.iter().map(|&(role, text)| ContainerRequests { role, requests: cpu(text) });
        PodRequests { containers: containers.collect(), ..PodRequests::default() }
    }

    #[test]
    fn counts_as_kubernetes_does() {
        let overhead = Amounts { cpu: q("250m"), memory: q("0") };
        for (case, pod, want) in [
            ("apps add up", pod(&[(App, "1"), (App, "500m"), (App, "")]), "1500m"),
            ("a larger init container", pod(&[(Init, "900m"), (Init, "300m"), (App, "100m")]), "900m"),
            ("sidecars run beside the apps", pod(&[(Sidecar, "1"), (App, "2")]), "3"),
            ("and beside later init containers", pod(&[(Sidecar, "1"), (Init, "4"), (App, "2")]), "5"),
            ("but not earlier ones", pod(&[(Init, "4"), (Sidecar, "1"), (App, "2")]), "4"),
            ("overhead", PodRequests { overhead, ..pod(&[(App, "1")]) }, "1250m"),
            ("pod-level requests", PodRequests { pod_level: cpu("4"), overhead, ..pod(&[(App, "1")]) }, "4250m"),
            ("a pod-level resize under way", PodRequests { pod_level: cpu("2 2 4"), ..pod(&[]) }, "4"),
            ("shrinking", pod(&[(App, "1 1 2")]), "2"),
            ("a refused resize", PodRequests { resize: Resize::Infeasible, ..pod(&[(App, "99 2 2")]) }, "2"),
            ("less than a millicore", pod(&[(App, "1u")]), "1m"),
        ] {
            let want = Amounts { cpu: q(want), memory: Quantity::ZERO };
            assert_eq!(pod.size(), PodSize { requested: want, granted: want, is_deferred: false }, "{case}");
        }
    }

    #[test]
    fn what_only_some_count_is_requested_and_not_granted() {
        let overhead = Amounts { cpu: q("250m"), memory: q("0") };
        let status = Requests { desired: PerResource::default(), ..cpu("0 1250m 1250m") };
        let sandboxed = PodRequests { pod_level: status, overhead, ..pod(&[(App, "1 1 1")]) };
        for (case, pod, want) in [
            ("a resize that the kubelet has not answered", pod(&[(App, "4 2 2")]), ["4", "2"]),
            ("overhead as 1.37 counts it", sandboxed, ["1500m", "1250m"]),
        ] {
            assert_eq!([pod.size().requested.cpu, pod.size().granted.cpu], want.map(q), "{case}");
        }
    }
}
