//! What a pod takes from its node's allocatable, by the rule of the scheduler and the kubelet.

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The kubelet has refused the resize that the spec asks for.
    pub resize_infeasible: bool,
}

impl PodRequests {
    pub fn total(&self) -> Amounts {
        Amounts::from_fn(|resource| {
            let pod_level = self.pod_level.desired[resource].and_then(|_| self.effective(&self.pod_level, resource));
            resource.round_up(pod_level.unwrap_or_else(|| self.containers_at_peak(resource)) + self.overhead[resource])
        })
    }

    fn containers_at_peak(&self, resource: Resource) -> Quantity {
        let mut sidecars = Quantity::ZERO;
        let mut apps = Quantity::ZERO;
        let mut start_up = Quantity::ZERO;
        for container in &self.containers {
            let amount = self.effective(&container.requests, resource).unwrap_or_default();
            match container.role {
                ContainerRole::Init => start_up = start_up.max(sidecars + amount),
                ContainerRole::Sidecar => sidecars = sidecars + amount,
                ContainerRole::App => apps = apps + amount,
            }
        }
        start_up.max(sidecars + apps)
    }

    /// Taking the largest per container, as Kubernetes up to 1.34 does, is never less than what later ones count.
    fn effective(&self, requests: &Requests, resource: Resource) -> Option<Quantity> {
        let granted = requests.allocated[resource].max(requests.actual[resource]);
        if self.resize_infeasible && granted.is_some() { granted } else { granted.max(requests.desired[resource]) }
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
            ("growing", pod(&[(App, "4 2 2")]), "4"),
            ("shrinking", pod(&[(App, "1 1 2")]), "2"),
            ("a refused resize", PodRequests { resize_infeasible: true, ..pod(&[(App, "99 2 2")]) }, "2"),
            ("less than a millicore", pod(&[(App, "1u")]), "1m"),
        ] {
            assert_eq!(pod.total(), Amounts { cpu: q(want), memory: Quantity::ZERO }, "{case}");
        }
    }
}
