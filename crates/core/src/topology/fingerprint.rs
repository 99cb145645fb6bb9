//! The pod fingerprint, by which a scheduler tells whether the zones already account for the pods that it placed.

use twox_hash::XxHash64;

use super::PodKey;

pub fn fingerprint<'a>(pods: impl IntoIterator<Item = &'a PodKey>) -> String {
    let hash = |pod: &PodKey| XxHash64::oneshot(XxHash64::oneshot(0, pod.namespace.as_bytes()), pod.name.as_bytes());
    let mut hashes: Vec<u64> = pods.into_iter().map(hash).collect();
    hashes.sort_unstable();
    let bytes: Vec<u8> = hashes.into_iter().flat_map(u64::to_le_bytes).collect();
    format!("pfp0v001{:016x}", XxHash64::oneshot(0, &bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_schedulers_library() {
        for (pods, want) in [
            ("", "pfp0v001ef46db3751d8e999"),
            ("ns1/n1", "pfp0v001bb89419dce9a8948"),
            ("default/test-pod-0", "pfp0v001fe53c4dbd2c5f4a0"),
            ("ns3/n2 ns1/n1 ns2/n1 ns1/n2 ns3/n1", "pfp0v001b92008c14168b3a6"),
        ] {
            let pods = pods.split_whitespace().filter_map(|pod| pod.split_once('/'));
            let keys: Vec<_> = pods.map(|(namespace, name)| PodKey::new(namespace, name)).collect();
            assert_eq!(fingerprint(&keys), want);
        }
    }
}
