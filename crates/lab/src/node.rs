//! A real kubelet that believes it runs on a described machine.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::runtime::Runtime;
use crate::usage::{self, Usage};
use crate::{Api, Binaries, Cluster, DevicePlugin, Machine, Process, Release, find, put, serve_on_socket, until_equal};

/// What the described machine hides of the real one, for processes inside it.
const MOUNTS: &str = "sys/devices/system/cpu sys/devices/system/node sys/bus/node sys/kernel/mm/hugepages \
                      proc/cpuinfo proc/meminfo proc/sys var/lib var/log";
const UNSHARE: [&str; 3] = ["--user", "--map-root-user", "--mount"];

pub struct Node {
    pub name: String,
    /// Takes effect at the next start of the kubelet, as does `config`.
    pub machine: Machine,
    /// The KubeletConfiguration.
    pub config: Value,
    /// Where it is written, as the node sees it.
    pub config_path: &'static str,
    /// Further flags for the kubelet.
    pub flags: Vec<String>,
    /// For a kubelet that is older than its cluster.
    pub release: Option<Release>,
    root: PathBuf,
    api: Api,
    kubelet: Option<Process>,
    runtime: Runtime,
    usages: watch::Sender<BTreeMap<String, Usage>>,
    _runtime_server: AbortOnDropHandle<()>,
    _meter: AbortOnDropHandle<Result<()>>,
}

impl Node {
    /// Describes a node with static CPU and memory managers and one reserved core, and does not start it yet.
    pub fn new(cluster: &Cluster, name: &str, machine: Machine) -> Result<Self> {
        let dir = cluster.sandbox.dir();
        let runtime = Runtime::default();
        let root = dir.join(name);
        fs::create_dir_all(root.join("var/lib/kubelet"))?;
        fs::create_dir_all(root.join("var/log"))?;
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "address": "127.0.0.1", "port": cluster.sandbox.port()?, "healthzPort": 0, "readOnlyPort": 0,
            "tlsCertFile": dir.join("tls.crt"), "tlsPrivateKeyFile": dir.join("tls.key"),
            "containerRuntimeEndpoint": format!("unix://{}/cri.sock", root.display()),
            "volumePluginDir": "/var/lib/kubelet/volumes", "resolvConf": "",
            // Everything that would touch the host is off.
            "featureGates": { "KubeletInUserNamespace": true }, "cgroupsPerQOS": false, "enforceNodeAllocatable": [],
            "failSwapOn": false, "makeIPTablesUtilChains": false, "localStorageCapacityIsolation": false,
            "imageGCHighThresholdPercent": 100, "maxPods": 250,
            // The first alone would also make an unchanged node report every second.
            "nodeStatusUpdateFrequency": "1s", "nodeStatusReportFrequency": "5m",
            "cpuManagerPolicy": "static", "reservedSystemCPUs": format!("0,{}", machine.cores()),
            "memoryManagerPolicy": "Static", "reservedMemory": [{ "numaNode": 0, "limits": { "memory": "1Gi" } }],
            "systemReserved": { "memory": "924Mi" }, "evictionHard": { "memory.available": "100Mi" },
            "topologyManagerPolicy": "single-numa-node",
        });
        let (usages, readings) = watch::channel(BTreeMap::new());
        Ok(Self {
            _runtime_server: serve_on_socket(&root.join("cri.sock"), runtime.routes())?,
            _meter: AbortOnDropHandle::new(tokio::spawn(usage::meter(
                runtime.clone(),
                readings,
                root.join("sys/fs/cgroup"),
            ))),
            name: name.to_owned(),
            api: cluster.api.clone(),
            kubelet: None,
            config_path: "/var/lib/kubelet/config.yaml",
            flags: Vec::new(),
            release: None,
            machine,
            config,
            root,
            runtime,
            usages,
        })
    }

    /// Starts a node of two sockets, with 30 of its 32 CPUs allocatable.
    pub async fn join(cluster: &Cluster, name: &str) -> Result<Self> {
        let mut node = Self::new(cluster, name, Machine::default())?;
        node.start(cluster).await?;
        Ok(node)
    }

    /// Sets the CPU and memory managers to the kubelet's defaults, which pin nothing.
    pub fn without_pinning(mut self) -> Self {
        self.config["cpuManagerPolicy"] = json!("none");
        self.config["memoryManagerPolicy"] = json!("None");
        self
    }

    /// Starts the kubelet, after killing it if it runs. The pods' containers stay as they are.
    pub async fn start(&mut self, cluster: &Cluster) -> Result<()> {
        self.start_unready(cluster).await?;
        let ready = async || {
            Ok(find(&self.api.node(&self.name).await?["status"]["conditions"], "type", "Ready")["status"].clone())
        };
        until_equal("whether the node is Ready", "True", ready).await
    }

    /// Waits only until the kubelet serves pod resources.
    pub async fn start_unready(&mut self, cluster: &Cluster) -> Result<()> {
        check_user_namespaces(Command::new("unshare"))?;
        self.stop();
        self.machine.write(&self.root)?;
        put(&self.config_file(), &self.config)?;
        let own_binaries = self.release.map(Binaries::find_or_install).transpose()?;
        let mut command = self.inside(own_binaries.as_ref().unwrap_or(&cluster.binaries).path("kubelet")?);
        command.args(&self.flags);
        command.arg("--config").arg(self.config_file()).args(["--hostname-override", &self.name]);
        command.arg("--kubeconfig").arg(cluster.kubeconfig(&format!("system:node:{}", self.name)));
        let mut kubelet = cluster.sandbox.spawn("kubelet", &mut command)?;
        let serves = async || Ok(tokio::net::UnixStream::connect(self.pod_resources_socket()).await.map(drop)?);
        kubelet.until("pod resources are served", serves).await?;
        self.kubelet = Some(kubelet);
        Ok(())
    }

    pub fn stop(&mut self) {
        self.kubelet = None;
    }

    /// A command that runs in its own user and mount namespaces, where the described machine hides the real one.
    pub fn inside(&self, program: impl AsRef<OsStr>) -> Command {
        let script = format!(r#"for path in {MOUNTS}; do mount -n --bind "$0/$path" "/$path"; done; exec "$@""#);
        let mut command = Command::new("unshare");
        command.args(UNSHARE).args(["sh", "-ec", &script]).arg(&self.root).arg(program);
        command
    }

    /// The directory with the node's `sys`, `proc` and `var`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn state_dir(&self) -> PathBuf {
        self.root.join("var/lib/kubelet")
    }

    pub fn config_file(&self) -> PathBuf {
        self.root.join(self.config_path.trim_start_matches('/'))
    }

    pub fn pod_resources_socket(&self) -> PathBuf {
        self.state_dir().join("pod-resources/kubelet.sock")
    }

    /// Offers one device for each entry of `zones`, which lists the NUMA zones that it is near.
    pub async fn add_devices(&self, resource: &str, zones: &[&[i64]]) -> Result<DevicePlugin> {
        let plugin = DevicePlugin::register(&self.state_dir().join("device-plugins"), resource, zones).await?;
        self.api.until_allocatable(&self.name, resource, &zones.len().to_string()).await?;
        Ok(plugin)
    }

    /// The names of the pods whose sandbox is up, sorted.
    pub fn running_pods(&self) -> Vec<String> {
        let mut names: Vec<_> = self.runtime.running_pods().into_iter().map(|pod| pod.name).collect();
        names.sort();
        names
    }

    /// Lets a pod's containers exit with 0, and waits until it has Succeeded.
    pub async fn finish(&self, pod: &str) -> Result<()> {
        self.runtime.finish(pod);
        self.api.until_phase(pod, "Succeeded").await
    }

    /// Makes a pod's cgroup show this usage from now on, and returns the cgroup's directory.
    pub async fn set_usage(&self, pod: &str, cores: f64, bytes: u64) -> Result<PathBuf> {
        let pod = self.api.pod(pod).await?;
        let uid = pod["metadata"]["uid"].as_str().context("the pod has no UID")?;
        let class = pod["status"]["qosClass"].as_str().filter(|&class| class != "Guaranteed");
        let usage = Usage { class: class.unwrap_or_default().to_lowercase(), cores, bytes };
        let cgroup = usage.cgroup(&self.root.join("sys/fs/cgroup/kubepods"), uid);
        self.usages.send_modify(|usages| drop(usages.insert(uid.to_owned(), usage)));
        Ok(cgroup)
    }

    /// The same for every pod that has no usage of its own, those that come later too.
    pub fn set_usage_of_all(&self, cores: f64, bytes: u64) {
        let usage = Usage { class: "burstable".into(), cores, bytes };
        self.usages.send_modify(|usages| drop(usages.insert(usage::ANY_POD.into(), usage)));
    }
}

fn check_user_namespaces(mut unshare: Command) -> Result<()> {
    let output = unshare.args(UNSHARE).arg("true").output().context("cannot run unshare; install util-linux")?;
    ensure!(
        output.status.success(),
        "the lab's kubelets need user namespaces, which are off here ({}). Turn them on with whichever of these \
         your kernel has:\n  \
         sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0\n  \
         sudo sysctl kernel.unprivileged_userns_clone=1\n  \
         sudo sysctl user.max_user_namespaces=15000\n\
         A container needs a seccomp profile that allows unshare and mount.",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn says_how_to_turn_user_namespaces_on() {
        let mut refusing = Command::new("sh");
        refusing.args(["-c", "echo Operation not permitted >&2; exit 1"]);
        let error = check_user_namespaces(refusing).unwrap_err().to_string();
        assert!(error.contains("Operation not permitted") && error.contains("sudo sysctl"), "{error}");
    }
}
