//! A kubelet with containerd, on this machine's own topology and cgroups. It needs root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::binaries::{on_path, run};
use crate::{Cluster, Machine, Process, find, image, network, put};

/// The first process of the node's namespaces, with which every container and mount goes. `$0` is the node's directory.
const BOOT: &str = r#"
mount -n -t tmpfs none /run
[ ! -d "$0/proc/sys/net" ] || mount -n --bind /proc/sys/net "$0/proc/sys/net"
for path in proc/sys var/lib var/log; do mount -n --rbind "$0/$path" "/$path"; done
mount -n --make-rshared /
containerd --config "$0/containerd.toml" &
until ctr --address "$0/containerd.sock" version >/dev/null 2>&1; do sleep 0.1; done
for image in "$0"/images/*; do ctr --address "$0/containerd.sock" -n k8s.io images import --snapshotter native "$image"; done
"$@" &
wait
"#;

pub struct RealNode {
    pub process: Process,
    /// It has the node's `sys`, `proc` and `var`, as an agent outside the node needs them.
    pub root: PathBuf,
}

impl RealNode {
    /// An image whose entry point sleeps, and that has `sh` as `/busybox sh`.
    pub const BUSYBOX: &str = "localhost/busybox:lab";

    /// What this machine lacks for one, if anything.
    pub fn obstacle() -> Option<String> {
        let missing =
            ["containerd", "ctr", "runc", "buildah", "busybox", "ip"].into_iter().find(|name| on_path(name).is_none());
        let missing = missing.or((!network::has_plugins()).then_some("the CNI plugins"));
        let no_root = (!rustix::process::geteuid().is_root()).then(|| "it needs root".to_owned());
        no_root.or(missing.map(|name| format!("it needs {name}")))
    }

    /// Unless the cluster has a pod network, every pod needs `hostNetwork`. `images` are archives, and `settings` are fields
    /// of the KubeletConfiguration.
    pub async fn start(cluster: &Cluster, name: &str, images: &[PathBuf], settings: Value) -> Result<Self> {
        let dir = cluster.sandbox.dir();
        let root = cluster.sandbox.dir().join(name);
        // Only for its kernel settings, which the kubelet would otherwise change on the host.
        Machine::default().write(&root)?;
        ["var/lib", "var/log", "images"].iter().try_for_each(|directory| fs::create_dir_all(root.join(directory)))?;
        for (index, archive) in images.iter().enumerate() {
            fs::copy(archive, root.join(format!("images/{index}.tar")))?;
        }
        build_busybox(&root)?;
        let mut plugin = json!({ "type": "loopback" });
        if cluster.has_pod_network {
            // The settings of that network are the lab's own, so the node gets the real ones.
            fs::create_dir_all(root.join("proc/sys/net"))?;
            plugin = network::cni_plugin();
        }
        put(&root.join("cni/lab.conflist"), json!({ "cniVersion": "0.4.0", "name": "lab", "plugins": [plugin] }))?;
        put(&root.join("containerd.toml"), containerd_config(&root))?;
        let cgroup = make_cgroups(dir)?;
        let mut config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "address": "127.0.0.1", "port": cluster.sandbox.port()?, "healthzPort": 0, "readOnlyPort": 0,
            "tlsCertFile": dir.join("tls.crt"), "tlsPrivateKeyFile": dir.join("tls.key"),
            "containerRuntimeEndpoint": format!("unix://{}/containerd.sock", root.display()),
            "cgroupRoot": cgroup, "volumePluginDir": "/var/lib/kubelet/volumes", "resolvConf": "",
            "featureGates": { "KubeletInUserNamespace": true }, "failSwapOn": false, "makeIPTablesUtilChains": false,
            "localStorageCapacityIsolation": false, "imageGCHighThresholdPercent": 100,
            "evictionHard": { "memory.available": "100Mi" },
            "nodeStatusUpdateFrequency": "1s", "nodeStatusReportFrequency": "5m",
        });
        for (field, value) in settings.as_object().into_iter().flatten() {
            config[field] = value.clone();
        }
        put(&root.join("var/lib/kubelet/config.yaml"), config)?;

        let mut command = Command::new("unshare");
        command.args(["--pid", "--kill-child", "--mount-proc", "sh", "-ec", BOOT]).arg(&root);
        command.arg(cluster.binaries.path("kubelet")?).args([
            "--config=/var/lib/kubelet/config.yaml",
            "--hostname-override",
            name,
        ]);
        command.args(cluster.has_pod_network.then(|| format!("--node-ip={}", network::HOST)));
        command.arg("--kubeconfig").arg(cluster.kubeconfig(&format!("system:node:{name}")));
        let mut process = cluster.sandbox.spawn("real-node", &mut command)?;
        let is_ready = async || {
            let ready = find(&cluster.api.node(name).await?["status"]["conditions"], "type", "Ready").clone();
            (ready["status"] == "True").then_some(()).with_context(|| ready.to_string())
        };
        process.until("the node is Ready", is_ready).await?;
        Ok(Self { process, root: view_from_outside(&root, &cgroup)? })
    }

    /// How many processes the kernel has killed in the containers that are there now.
    pub fn oom_kills(&self) -> Result<u64> {
        oom_kills_under(&self.root.join("sys/fs/cgroup"))
    }
}

/// In this cgroup and all below it. Cgroup v1 counts a kill only where it happened.
fn oom_kills_under(cgroup: &Path) -> Result<u64> {
    let counters = ["memory.events.local", "memory.oom_control"].map(|file| fs::read_to_string(cgroup.join(file)));
    let mut lines = counters.iter().flatten().flat_map(|text| text.lines());
    let own = lines.find_map(|line| line.strip_prefix("oom_kill ")).map_or(Ok(0), str::parse)?;
    let children = fs::read_dir(cgroup).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    Ok(own + children.map(|child| oom_kills_under(&child.path())).sum::<Result<u64>>()?)
}

/// Another lab's pods may have cgroups beside this one's, and are left out.
fn view_from_outside(root: &Path, cgroup: &str) -> Result<PathBuf> {
    let view = root.join("outside");
    let mount = Path::new("/sys/fs/cgroup");
    let own = cgroup.trim_start_matches('/');
    let mut links = vec![("var", root.join("var")), ("proc", "/proc".into()), ("sys/devices", "/sys/devices".into())];
    if mount.join("cgroup.controllers").exists() {
        links.push(("sys/fs/cgroup", mount.join(own)));
    } else {
        links.push(("sys/fs/cgroup/memory", mount.join("memory").join(own)));
        links.push(("sys/fs/cgroup/cpuacct", mount.join("cpuacct").join(own)));
    }
    for (name, target) in links {
        let link = view.join(name);
        fs::create_dir_all(link.parent().unwrap_or(&view))?;
        std::os::unix::fs::symlink(target, link)?;
    }
    Ok(view)
}

fn build_busybox(root: &Path) -> Result<()> {
    let context = root.join("busybox");
    let dockerfile = root.join("Dockerfile");
    put(&dockerfile, "FROM scratch\nCOPY . /\nENTRYPOINT [\"/busybox\", \"sleep\", \"86400\"]")?;
    fs::create_dir(&context)?;
    fs::copy(on_path("busybox").context("there is no busybox")?, context.join("busybox"))?;
    run(Command::new("chroot").arg(&context).args(["/busybox", "true"])).context("busybox must be a static one")?;
    image::build(&dockerfile, &context, RealNode::BUSYBOX, &root.join("images/busybox.tar"))
}

fn containerd_config(root: &Path) -> String {
    let root = root.display();
    let pause = RealNode::BUSYBOX;
    let plugins = network::PLUGINS;
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "{root}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
stream_server_address = "127.0.0.1"
containerd.snapshotter = "native"
cni.bin_dir = "{plugins}"
cni.conf_dir = "{root}/cni""#
    )
}

/// A cgroup in each hierarchy, named after the lab's directory, by which its janitor finds them.
fn make_cgroups(lab: &Path) -> Result<String> {
    let mount = Path::new("/sys/fs/cgroup");
    let name = lab.file_name().context("the lab has no name")?;
    let hierarchies = match mount.join("cgroup.controllers").exists() {
        true => vec![mount.to_owned()],
        false => fs::read_dir(mount)?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?,
    };
    for hierarchy in hierarchies {
        fs::create_dir_all(hierarchy.join(name))?;
    }
    Ok(format!("/{}", name.display()))
}
