//! From a KubeletConfiguration to the few settings that matter here.

use std::collections::BTreeMap;

use plimsoll_core::placement::KubeletRules;
use plimsoll_core::relief::EvictionThresholds;
use plimsoll_core::topology::ManagerPolicy;
use plimsoll_input::yaml;
use serde::Deserialize;
use serde_json::Value;

pub(super) const KIND: &str = "KubeletConfiguration";
/// All else is dropped as soon as a file is read, since some settings hold credentials.
const FIELDS: [&str; 10] = [
    "kind",
    "topologyManagerPolicy",
    "topologyManagerScope",
    "topologyManagerPolicyOptions",
    "cpuManagerPolicyOptions",
    "featureGates",
    "memoryReservationPolicy",
    "tlsCertFile",
    "evictionHard",
    "evictionSoft",
];
/// Before this, the feature gate MemoryQoS alone protected requests.
const MINOR_WITH_RESERVATION_POLICY: u32 = 36;

/// The kubelet's settings that matter to Plimsoll.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KubeletSettings {
    pub(crate) policy: ManagerPolicy,
    /// `None` under a policy that is not stock Kubernetes'.
    pub(crate) rules: Option<KubeletRules>,
    /// Whether MemoryQoS has the kernel protect the memory that pods request.
    pub(crate) protects_memory: bool,
    pub(crate) eviction: EvictionThresholds,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    kind: Option<String>,
    topology_manager_policy: Option<String>,
    topology_manager_scope: Option<String>,
    topology_manager_policy_options: Option<BTreeMap<String, Value>>,
    cpu_manager_policy_options: Option<BTreeMap<String, Value>>,
    feature_gates: Option<BTreeMap<String, Option<bool>>>,
    memory_reservation_policy: Option<String>,
}

/// The fields that matter, of a file or of the reply of `/configz`.
pub(super) fn document(text: &str) -> Result<Value, String> {
    const REMEDY: &str = "it should be a KubeletConfiguration, in YAML or JSON";
    let documents: Vec<Value> = yaml::settings(text).map_err(|error| match error {
        yaml::Error::Limit(limit) => limit,
        // The file may be another one than was meant, such as a kubeconfig, so none of it is quoted.
        yaml::Error::Content { line, .. } => format!("line {} is malformed; {REMEDY}", line.unwrap_or(1)),
    })?;
    let mut document = documents.into_iter().next().unwrap_or_default();
    if let Some(wrapped) = document.get_mut("kubeletconfig") {
        document = wrapped.take();
    }
    // A file that is being rewritten is empty for a moment, and that must not read as the policy `none`.
    let fields = document.as_object_mut().filter(|fields| !fields.is_empty());
    fields.ok_or_else(|| format!("it holds no settings; {REMEDY}"))?.retain(|name, _| FIELDS.contains(&name.as_str()));
    Ok(document)
}

pub(super) fn settings(document: &Value, minor_version: Option<u32>) -> Result<KubeletSettings, String> {
    let fields = Fields::deserialize(document).map_err(|error| error.to_string())?;
    if let Some(kind) = fields.kind.filter(|kind| kind != KIND) {
        return Err(format!("its kind is {kind:?}, and should be {KIND}"));
    }
    let given = |value: Option<String>| value.filter(|value| !value.is_empty());
    let defaults = ManagerPolicy::default();
    let topology_options = fields.topology_manager_policy_options.unwrap_or_default();
    let max_numa_nodes = topology_options.get("max-allowable-numa-nodes");
    let policy = ManagerPolicy {
        policy: given(fields.topology_manager_policy).unwrap_or(defaults.policy),
        scope: given(fields.topology_manager_scope).unwrap_or(defaults.scope),
        max_numa_nodes: max_numa_nodes.and_then(|count| count.to_string().trim_matches('"').parse().ok()),
    };
    // The scheduler would take any other word for `none`, and say nothing.
    match (policy.policy.as_str(), policy.scope.as_str()) {
        ("none" | "best-effort" | "restricted" | "single-numa-node" | "numeric", "container" | "pod") => {}
        (policy, scope) => {
            return Err(format!("no kubelet knows the topology manager policy {policy:?} with the scope {scope:?}"));
        }
    }
    let gate = fields.feature_gates.and_then(|gates| *gates.get("MemoryQoS")?);
    let protects_memory = match given(fields.memory_reservation_policy) {
        Some(reservation) => reservation != "None" && gate != Some(false),
        None => gate == Some(true) && minor_version < Some(MINOR_WITH_RESERVATION_POLICY),
    };
    let rules = || {
        let cpu_options = fields.cpu_manager_policy_options.iter().flatten().filter(|(_, value)| is_true(value));
        Some(KubeletRules {
            policy: serde_json::from_value(policy.policy.as_str().into()).ok()?,
            scope: serde_json::from_value(policy.scope.as_str().into()).ok()?,
            cpu_options: cpu_options.map(|(name, _)| name.clone()).collect(),
            prefers_closest_zones: topology_options.get("prefer-closest-numa-nodes").is_some_and(is_true),
            minor_version,
        })
    };
    let threshold = |field: &str| document[field]["memory.available"].as_str()?.parse().ok();
    let eviction = EvictionThresholds { hard: threshold("evictionHard"), soft: threshold("evictionSoft") };
    Ok(KubeletSettings { rules: rules(), policy, protects_memory, eviction })
}

/// As Go's `ParseBool` reads a policy option.
fn is_true(value: &Value) -> bool {
    ["true", "t", "1"].contains(&value.to_string().trim_matches('"').to_lowercase().as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, minor_version: u32) -> Result<KubeletSettings, String> {
        settings(&document(text)?, Some(minor_version))
    }

    #[test]
    fn reads_a_file_or_the_reply_of_configz() {
        for (text, policy, scope, max_numa_nodes) in [
            ("kind: KubeletConfiguration\nproviderID: 42e7310\n", "none", "container", None),
            ("topologyManagerScope: container\ntopologyManagerScope: pod\n", "none", "pod", None),
            (
                "---\r\ntopologyManagerPolicy: restricted\r\ntopologyManagerScope: ''\r\n",
                "restricted",
                "container",
                None,
            ),
            (r#"{"kubeletconfig":{"topologyManagerPolicy":"best-effort"}}"#, "best-effort", "container", None),
            ("topologyManagerPolicyOptions: {max-allowable-numa-nodes: '16'}", "none", "container", Some(16)),
        ] {
            let want = ManagerPolicy { policy: policy.into(), scope: scope.into(), max_numa_nodes };
            assert_eq!(parse(text, 34).unwrap().policy, want, "{text}");
        }
    }

    #[test]
    fn only_the_options_that_are_on_count() {
        let text = "cpuManagerPolicyOptions: {full-pcpus-only: 'True', align-by-socket: 'false'}\n\
                    topologyManagerPolicyOptions: {prefer-closest-numa-nodes: true}";
        let rules = parse(text, 34).unwrap().rules.unwrap();
        assert_eq!((rules.cpu_options, rules.prefers_closest_zones), (["full-pcpus-only".into()].into(), true));
        assert_eq!(parse("topologyManagerPolicy: numeric", 34).unwrap().rules, None);
    }

    #[test]
    fn what_is_no_kubelet_configuration_does_not_read_as_the_defaults() {
        for text in [
            "",
            "# nothing",
            "Unauthorized",
            "kind: Config\nclusters: []",
            "topologyManagerPolicy: [none]",
            "topologyManagerPolicy: Restricted",
            "a: [\n",
        ] {
            assert!(parse(text, 34).is_err(), "{text:?}");
        }
    }

    #[test]
    fn memory_qos_protects_requests_by_its_gate_and_later_by_its_policy() {
        for (text, minor_version, want) in [
            ("featureGates: {MemoryQoS: true}", 35, true),
            ("featureGates: {MemoryQoS: true}", 36, false),
            ("{featureGates: {MemoryQoS: true}, memoryReservationPolicy: None}", 36, false),
            ("memoryReservationPolicy: TieredReservation", 37, true),
            ("{featureGates: {MemoryQoS: false}, memoryReservationPolicy: TieredReservation}", 37, false),
            ("featureGates: {Other: true}", 34, false),
        ] {
            assert_eq!(parse(text, minor_version).unwrap().protects_memory, want, "{text} on 1.{minor_version}");
        }
    }
}
