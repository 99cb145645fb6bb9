//! The flags of every NFD release since 0.17, and what they come to.

use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_input::go_flags::{FlagType, Flags};

use super::PROGRAM;

const FLAGS: [(&str, FlagType, &str); 15] = [
    (
        "api-auth-token-file",
        FlagType::Text,
        "the token for an https kubelet config URI (default: the service account's)",
    ),
    (
        "config",
        FlagType::Text,
        "a file with an excludeList (default /etc/kubernetes/node-feature-discovery/nfd-topology-updater.conf)",
    ),
    (
        "grpc-health",
        FlagType::Integer,
        "the port for gRPC health; 0 for none (default 8082, or none if -port is given)",
    ),
    ("kubeconfig", FlagType::Text, "the kubeconfig file (default: the pod's service account)"),
    (
        "kubelet-config-uri",
        FlagType::Text,
        "file:///PATH or https://HOST:PORT/configz (default https://$NODE_ADDRESS:10250/configz)",
    ),
    (
        "kubelet-state-dir",
        FlagType::Text,
        "the kubelet's directory, watched for changes; empty for none (default /host-var/lib/kubelet)",
    ),
    ("metrics", FlagType::Integer, "the port for /metrics; 0 for none (default 8081, or none if -port is given)"),
    ("no-publish", FlagType::Switch, "print the object instead of writing it"),
    ("oneshot", FlagType::Switch, "scan once and exit"),
    (
        "podresources-socket",
        FlagType::Text,
        "the kubelet's socket (default /host-var/lib/kubelet/pod-resources/kubelet.sock)",
    ),
    ("pods-fingerprint", FlagType::Switch, "publish the pod fingerprint (default true)"),
    ("port", FlagType::Integer, "the port for /healthz, /readyz and /metrics; 0 for none (default 8080)"),
    (
        "sleep-interval",
        FlagType::Duration,
        "how often to scan when nothing has signalled a change; 0 for never (default 60s)",
    ),
    ("version", FlagType::Switch, "print the version and exit"),
    ("watch-namespace", FlagType::Text, "subtract only this namespace's pods (default *, for all)"),
];

/// klog's flags, of which only `-v` has an effect.
const LOGGING: [(FlagType, &str); 3] = [
    (FlagType::Integer, "v log_file_max_size"),
    (FlagType::Text, "vmodule log_dir log_file log_backtrace_at stderrthreshold alsologtostderrthreshold"),
    (
        FlagType::Switch,
        "logtostderr alsologtostderr add_dir_header one_output skip_headers skip_log_headers \
         legacy_stderr_threshold_behavior",
    ),
];

pub(super) fn kind_of(name: &str) -> Option<FlagType> {
    let logging =
        || LOGGING.iter().find(|(_, names)| names.split(' ').any(|known| known == name)).map(|&(kind, _)| kind);
    FLAGS.iter().find(|(known, ..)| *known == name).map(|&(_, kind, _)| kind).or_else(logging)
}

pub(super) fn usage() -> String {
    let flags: String = FLAGS.iter().map(|(name, _, help)| format!("  -{name}\n        {help}\n")).collect();
    format!(
        "Usage of {PROGRAM}:\n{flags}  -v\n        from 2, log details; klog's other flags are accepted and ignored"
    )
}

/// The ports that the flags ask for.
#[derive(Debug, PartialEq)]
pub(super) struct Ports {
    pub(super) http: Option<i64>,
    pub(super) metrics: Option<i64>,
    pub(super) grpc_health: Option<i64>,
}

pub(super) trait NfdFlags {
    /// With no sign of which release the manifest was written for, the ports of both are opened.
    fn ports(&self) -> Ports;
    fn interval(&self) -> Option<Duration>;
    fn path(&self, name: &str, default: impl Into<PathBuf>) -> PathBuf;
}

impl NfdFlags for Flags {
    fn ports(&self) -> Ports {
        let older = |name, default| self.integer(name).or(self.integer("port").is_none().then_some(default));
        let open = |port: Option<i64>| port.filter(|&port| port > 0);
        let metrics = open(older("metrics", 8081));
        let grpc_health = open(older("grpc-health", 8082));
        Ports { http: open(self.integer("port").or(Some(8080))), metrics, grpc_health }
    }

    fn interval(&self) -> Option<Duration> {
        Some(self.duration("sleep-interval").unwrap_or(Duration::from_secs(60))).filter(|interval| !interval.is_zero())
    }

    fn path(&self, name: &str, default: impl Into<PathBuf>) -> PathBuf {
        self.text(name).map_or_else(|| default.into(), |path| path.strip_prefix("unix://").unwrap_or(path).into())
    }
}

/// NFD's manifests mount the host's `/sys` at `/host-sys`, and so on.
pub(super) fn host_directory(name: &str) -> PathBuf {
    let mounted = PathBuf::from(format!("/host-{name}"));
    if mounted.exists() { mounted } else { Path::new("/").join(name) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Flags {
        Flags::parse(&line.split_whitespace().map(String::from).collect::<Vec<_>>(), kind_of).unwrap()
    }

    #[test]
    fn giving_the_newer_port_turns_off_the_older_defaults() {
        for (line, http, metrics, grpc_health) in [
            ("", Some(8080), Some(8081), Some(8082)),
            ("-port=9000", Some(9000), None, None),
            ("-port=0", None, None, None),
            ("-port=-1 -metrics=9001", None, Some(9001), None),
            ("-metrics=0 -grpc-health=9002", Some(8080), None, Some(9002)),
        ] {
            assert_eq!(parse(line).ports(), Ports { http, metrics, grpc_health }, "{line}");
        }
    }

    #[test]
    fn takes_the_arguments_of_nfds_manifests() {
        let flags = parse(
            "-podresources-socket=unix:///run/k.sock -sleep-interval=-1s -v=4 -logtostderr -stderrthreshold ERROR",
        );
        assert_eq!((flags.path("podresources-socket", ""), flags.interval()), ("/run/k.sock".into(), None));
        assert_eq!(parse("").interval(), Some(Duration::from_secs(60)));
    }
}
