//! Finds the static pods that the API server does not have.

use std::collections::BTreeMap;

use super::Observation;
use crate::Amounts;
use crate::overcommit::UnmirroredPods;

impl Observation {
    /// `granted` is the kubelet's record of what it has granted to each pod, by UID. `None` if the pods are not known.
    pub fn unmirrored_pods(
        &self,
        node: &str,
        granted: impl FnOnce() -> Option<BTreeMap<String, Amounts>>,
    ) -> Option<UnmirroredPods> {
        let known = self.pods.as_ref()?;
        // The kubelet ends a static pod's name with the node's, and makes its UID from a hash that has no dashes.
        let suffix = format!("-{node}");
        let count = self.listed.keys().filter(|pod| pod.name.ends_with(&suffix) && !known.contains_key(pod)).count();
        if count == 0 {
            return Some(UnmirroredPods::default());
        }
        let Some(mut granted) = granted() else { return Some(UnmirroredPods { count, requests: None }) };
        granted.retain(|uid, _| !uid.contains('-') && known.values().all(|pod| pod.kubelet_uid() != uid));
        let requests = (!granted.is_empty()).then(|| granted.values().copied().sum());
        Some(UnmirroredPods { count: granted.len(), requests })
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Phase, PodFacts, PodKey};
    use super::*;
    use crate::quantity::q;

    #[test]
    fn only_a_static_pod_that_the_api_server_lacks_counts() {
        let cpus = |amount| Amounts { cpu: q(amount), memory: q("0") };
        let mirror = PodFacts {
            uid: "1-1".into(),
            static_uid: Some("aa".into()),
            requests: cpus("1"),
            phase: Phase::Running,
            ..PodFacts::default()
        };
        let ordinary = [("aa", "1"), ("2-2", "2")];
        for (case, unknown_pod, granted, count, requests) in [
            ("an ordinary pod that the watch has not brought", "web-1", None, 0, None),
            ("one that is named like a static pod", "debug-n", Some(&ordinary[..]), 0, None),
            ("a static pod", "proxy-n", Some(&[("aa", "1"), ("2-2", "2"), ("bb", "4")]), 1, Some("4")),
            ("the kubelet keeps no record", "proxy-n", None, 1, None),
        ] {
            let observation = Observation {
                listed: ["etcd-n", unknown_pod].map(|name| (PodKey::new("ns", name), Default::default())).into(),
                pods: Some([(PodKey::new("ns", "etcd-n"), mirror.clone())].into()),
                ..Observation::default()
            };
            let granted = || Some(granted?.iter().map(|&(uid, amount)| (uid.to_owned(), cpus(amount))).collect());
            let want = UnmirroredPods { count, requests: requests.map(cpus) };
            assert_eq!(observation.unmirrored_pods("n", granted), Some(want), "{case}");
        }
    }
}
