//! The machine that the agent runs on.

pub(crate) mod cgroups;
mod properties;
mod sysfs;

use std::path::PathBuf;

pub use sysfs::SysfsError;

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Host")]
pub struct HostOptions {
    /// Where the host's sys, proc, etc and var/lib are found [default: /]
    #[arg(long, env = "PLIMSOLL_HOST_ROOT", value_name = "DIR")]
    pub host_root: Option<PathBuf>,
    /// The host's /sys [default: under the host root]
    #[arg(long, env = "PLIMSOLL_SYS_ROOT", value_name = "DIR")]
    pub sys_root: Option<PathBuf>,
    /// The host's /proc [default: under the host root]
    #[arg(long, env = "PLIMSOLL_PROC_ROOT", value_name = "DIR")]
    pub proc_root: Option<PathBuf>,
    /// Where the host's cgroups are mounted [default: fs/cgroup in its /sys]
    #[arg(long, env = "PLIMSOLL_CGROUP_ROOT", value_name = "DIR")]
    pub cgroup_root: Option<PathBuf>,
    /// The kubelet's --root-dir [default: var/lib/kubelet under the host root]
    #[arg(long, env = "PLIMSOLL_KUBELET_ROOT", value_name = "DIR")]
    pub kubelet_root: Option<PathBuf>,
    /// The kubelet's pod resources socket [default: pod-resources/kubelet.sock in its directory]
    #[arg(long, env = "PLIMSOLL_POD_RESOURCES_SOCKET", value_name = "FILE")]
    pub pod_resources_socket: Option<PathBuf>,
}

/// Where the host's files and the kubelet's socket are, as this process sees them.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// Where the rest of the host's files are.
    pub root: PathBuf,
    pub sys: PathBuf,
    pub proc: PathBuf,
    pub cgroups: PathBuf,
    pub kubelet_root: PathBuf,
    pub pod_resources_socket: PathBuf,
    /// How a user of this command names another socket.
    pub socket_flag: &'static str,
}

impl HostOptions {
    /// The `given` directory, or else `path` under the host root.
    pub(crate) fn or_under_root(&self, given: Option<&PathBuf>, path: &str) -> PathBuf {
        given.cloned().unwrap_or_else(|| self.host_root.clone().unwrap_or_else(|| "/".into()).join(path))
    }

    pub fn resolve(&self) -> Host {
        let or_under_root = |given: &Option<PathBuf>, path| self.or_under_root(given.as_ref(), path);
        let kubelet_root = or_under_root(&self.kubelet_root, "var/lib/kubelet");
        let sys = or_under_root(&self.sys_root, "sys");
        Host {
            root: or_under_root(&None, ""),
            cgroups: self.cgroup_root.clone().unwrap_or_else(|| sys.join("fs/cgroup")),
            sys,
            proc: or_under_root(&self.proc_root, "proc"),
            pod_resources_socket: self
                .pod_resources_socket
                .clone()
                .unwrap_or_else(|| kubelet_root.join("pod-resources/kubelet.sock")),
            socket_flag: "--kubelet-root or --pod-resources-socket",
            kubelet_root,
        }
    }
}
