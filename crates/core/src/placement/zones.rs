//! Whether a pod may join those that are on their way to a kubelet.

use super::{KubeletFacts, KubeletState, PodShape, Prediction, Rejection, predict};

/// How many admissions are played through for one pod. Past that it is quicker to wait for the kubelet.
const MOST_PREDICTIONS: usize = 200;

/// A node's zones, and how far they lag behind its pods.
#[derive(Clone, Debug)]
pub struct Zones<'a> {
    pub facts: &'a KubeletFacts,
    /// The pods that are bound or being bound, and that the facts do not count yet.
    pub uncounted: Vec<&'a PodShape>,
    /// Whether the facts still count a pod that has left.
    pub counts_a_former_pod: bool,
}

/// Whether the kubelet will take a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum ZoneFit {
    /// Or nobody can know.
    Yes,
    /// It depends on the pods that are coming or going.
    Wait,
    No(Rejection),
}

impl Zones<'_> {
    /// The kubelet may take the pods that are on their way in any order, and none may fail because of this one.
    pub fn fit(&self, pod: &PodShape) -> ZoneFit {
        let KubeletFacts { rules, state, .. } = self.facts;
        if !state.concerns(pod) {
            return ZoneFit::Yes;
        }
        let mut pods = Vec::from_iter(self.uncounted.iter().copied().filter(|other| state.concerns(other)));
        if self.counts_a_former_pod {
            return ZoneFit::Wait;
        }
        if pods.is_empty() {
            return match predict(rules, state, pod) {
                Prediction::Rejected(rejection) => ZoneFit::No(rejection),
                Prediction::Admitted(_) | Prediction::Unknown => ZoneFit::Yes,
            };
        }
        pods.push(pod);
        if self.admits_in_every_order(state, &pods, &mut { MOST_PREDICTIONS }) { ZoneFit::Yes } else { ZoneFit::Wait }
    }

    /// How full the zones would be from which the pod takes CPUs, from 0 to 1.
    pub fn tightness(&self, pod: &PodShape) -> Option<f64> {
        let KubeletFacts { rules, state, .. } = self.facts;
        let after = |state: &KubeletState, pod| match predict(rules, state, pod) {
            Prediction::Admitted(after) => after,
            Prediction::Rejected(_) | Prediction::Unknown => None,
        };
        let before = self.uncounted.iter().try_fold(state.clone(), |state, other| after(&state, other))?;
        let after = after(&before, pod)?;
        let used = || before.zones.iter().zip(&after.zones).filter(|(old, new)| new.free_cpus() < old.free_cpus());
        let cpus: f64 = used().map(|(_, zone)| f64::from(zone.cpus)).sum();
        (cpus > 0.0).then(|| 1.0 - used().map(|(_, zone)| f64::from(zone.free_cpus())).sum::<f64>() / cpus)
    }

    fn admits_in_every_order(&self, state: &KubeletState, pods: &[&PodShape], budget: &mut usize) -> bool {
        // Replicas are alike, so it does not matter which of them is first.
        let distinct = (0..pods.len()).filter(|&index| !pods[..index].contains(&pods[index]));
        for first in distinct {
            let Some(left) = budget.checked_sub(1) else { return false };
            *budget = left;
            let rest = [&pods[..first], &pods[first + 1..]].concat();
            match predict(&self.facts.rules, state, pods[first]) {
                Prediction::Admitted(_) if rest.is_empty() => {}
                Prediction::Admitted(Some(after)) if self.admits_in_every_order(&after, &rest, budget) => {}
                _ => return false,
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::super::kubelet::tests::{machine, pod, rules};
    use super::*;

    fn facts() -> KubeletFacts {
        KubeletFacts::new(rules("single-numa-node"), machine(2)).unwrap()
    }

    #[test]
    fn a_pod_joins_a_burst_only_if_every_order_fits() {
        let facts = facts();
        for (case, on_their_way, candidate, want) in [
            ("alone", &[][..], "8/1", ZoneFit::Yes),
            ("alone and too large", &[], "9/1", ZoneFit::No(Rejection::NoSingleZone)),
            ("replicas", &["2/1"; 6], "2/1", ZoneFit::Yes),
            ("one replica too many", &["2/1"; 7], "2/1", ZoneFit::Wait),
            ("it fits last, but first it would take the other's zone", &["6/1", "4/1"], "4/1", ZoneFit::Wait),
            ("an init container may or may not have ended", &["init 1/4, 1/1"], "1/1", ZoneFit::Wait),
        ] {
            let shapes = Vec::from_iter(on_their_way.iter().map(|text| pod(text)));
            let zones = Zones { facts: &facts, uncounted: shapes.iter().collect(), counts_a_former_pod: false };
            assert_eq!(zones.fit(&pod(candidate)), want, "{case}");
        }
    }

    #[test]
    fn nothing_is_refused_on_zones_that_count_a_pod_which_has_left() {
        let zones = Zones { facts: &facts(), uncounted: Vec::new(), counts_a_former_pod: true };
        assert_eq!(zones.fit(&pod("9/1")), ZoneFit::Wait);
    }

    #[test]
    fn the_zone_that_is_left_fullest_is_the_tightest() {
        let zones = Zones { facts: &facts(), uncounted: Vec::new(), counts_a_former_pod: false };
        assert_eq!(["2/1", "6/1", "0/1"].map(|text| zones.tightness(&pod(text))), [Some(0.5), Some(1.0), None]);
    }
}
