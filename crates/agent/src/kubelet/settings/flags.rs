//! The kubelet's flags, which overrule its files, as a patch of its configuration.

use serde_json::{Value, json};

/// Members of the patch that say where the kubelet's files are. No KubeletConfiguration has them.
pub(super) const CONFIG: &str = "--config";
pub(super) const CONFIG_DIR: &str = "--config-dir";
pub(super) const CERT_DIR: &str = "--cert-dir";
/// Set where the flags are all that the kubelet may have been given.
pub(super) const STAND_ALONE: &str = "--";

/// From a systemd unit or a file of variables. Variables are not expanded: each one's flags are found where it is set.
pub(super) fn from_unit_or_variables(text: &str) -> Value {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let words = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "\"'\\".contains(c)));
    // As in `KUBELET_FLAGS=--config=…`.
    let words =
        words.map(|word| word.find("=--").filter(|_| !word.starts_with('-')).map_or(word, |at| &word[at + 1..]));
    let mut patch = from_words(words.filter(|word| !word.is_empty()));
    // AKS has no file of settings unless the node pool has a custom configuration.
    if text.lines().any(|line| line.starts_with("KUBELET_FLAGS=")) {
        patch[STAND_ALONE] = json!(true);
    }
    patch
}

/// From the values of the option `kubelet-arg` of k3s and RKE2, which may leave out the dashes.
pub(super) fn from_kubelet_args<'a>(values: impl Iterator<Item = &'a str>) -> Value {
    let flags: Vec<_> = values.map(|value| format!("--{}", value.trim_start_matches('-'))).collect();
    from_words(flags.iter().map(String::as_str))
}

/// From the whole command line of k3s or RKE2, which before 1.32 gave the kubelet nothing but flags.
pub(super) fn from_k3s_arguments(arguments: &[String]) -> Value {
    let values = arguments.array_windows().filter(|[option, _]| option == "--kubelet-arg");
    let mut patch = from_kubelet_args(values.map(|[_, value]| value.as_str()));
    patch[STAND_ALONE] = json!(true);
    patch
}

fn from_words<'a>(words: impl Iterator<Item = &'a str>) -> Value {
    let mut words = words.peekable();
    let mut patch = json!({});
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--") else { continue };
        let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
        // The value is the next word, also where a quote has cut it off.
        let value = if value.is_empty() { words.next_if(|next| !next.starts_with('-')) } else { Some(value) };
        let Some(value) = value.filter(|value| !value.contains('$')) else { continue };
        let pairs = value.split(',').filter_map(|pair| pair.split_once('='));
        match name.replace('_', "-").as_str() {
            "config" => patch[CONFIG] = json!(value),
            "config-dir" => patch[CONFIG_DIR] = json!(value),
            "cert-dir" => patch[CERT_DIR] = json!(value),
            "tls-cert-file" => patch["tlsCertFile"] = json!(value),
            "topology-manager-policy" => patch["topologyManagerPolicy"] = json!(value),
            "topology-manager-scope" => patch["topologyManagerScope"] = json!(value),
            "topology-manager-policy-options" => {
                for (option, setting) in pairs {
                    patch["topologyManagerPolicyOptions"][option] = json!(setting);
                }
            }
            "cpu-manager-policy-options" => {
                for (option, setting) in pairs {
                    patch["cpuManagerPolicyOptions"][option] = json!(setting);
                }
            }
            flag @ ("eviction-hard" | "eviction-soft") => {
                let field = if flag == "eviction-hard" { "evictionHard" } else { "evictionSoft" };
                let threshold = value.split(',').find_map(|signal| signal.strip_prefix("memory.available<"));
                patch[field]["memory.available"] = json!(threshold.unwrap_or("0"));
            }
            "feature-gates" => {
                for (gate, setting) in pairs {
                    patch["featureGates"][gate] = json!(setting.eq_ignore_ascii_case("true"));
                }
            }
            _ => {}
        }
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_found_however_a_unit_or_a_variable_holds_them() {
        let want = json!({ CONFIG: "/a.json", "topologyManagerPolicy": "restricted" });
        for text in [
            "ARGS=--config=/a.json --node-labels=a=b --topology-manager-policy=restricted",
            "ARGS=\"--topology_manager_policy restricted --fail-swap-on --config=/a.json\"\r\n",
            "[Service]\nEnvironment='ARGS=--config /a.json'\nEnvironment=\"B=--topology-manager-policy='restricted'\"",
            "ExecStart=/usr/bin/kubelet \\\n  --config /a.json \\\n  --topology-manager-policy=restricted $MORE",
            "# --config=/old\nA=--topology-manager-policy=none --config=/a.json --config=${B}\nB=--topology-manager-policy=restricted",
        ] {
            assert_eq!(from_unit_or_variables(text), want, "{text}");
        }
    }
}
