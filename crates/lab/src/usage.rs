//! What the pods of a node seem to use, shown in a cgroup v2 tree in the cgroupfs driver's layout.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;

use crate::put;
use crate::runtime::Runtime;

#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    /// The directory of the pod's QoS class; empty for Guaranteed.
    pub(crate) class: String,
    pub(crate) cores: f64,
    pub(crate) bytes: u64,
}

impl Usage {
    pub(crate) fn cgroup(&self, pods_root: &Path, uid: &str) -> PathBuf {
        pods_root.join(&self.class).join(format!("pod{uid}"))
    }
}

/// In place of a UID: every pod that has no usage of its own.
pub(crate) const ANY_POD: &str = "";

/// Keeps a cgroup for each running pod whose usage has been set, by the pod's UID.
pub(crate) async fn meter(
    runtime: Runtime,
    usages: watch::Receiver<BTreeMap<String, Usage>>,
    root: PathBuf,
) -> Result<()> {
    put(&root.join("cgroup.controllers"), "cpuset cpu memory hugetlb pids")?;
    let pods_root = root.join("kubepods");
    let mut last = Instant::now();
    let mut all_cpu = Duration::ZERO;
    let mut cpu_by_cgroup = BTreeMap::<PathBuf, Duration>::new();
    loop {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
        let mut earlier = std::mem::take(&mut cpu_by_cgroup);
        let mut all_bytes = 0;
        for pod in runtime.running_pods() {
            let Some(usage) = [&pod.uid, ANY_POD].into_iter().find_map(|uid| usages.borrow().get(uid).cloned()) else {
                continue;
            };
            let cgroup = usage.cgroup(&pods_root, &pod.uid);
            let used = elapsed.mul_f64(usage.cores);
            let cpu = earlier.remove(&cgroup).unwrap_or_default() + used;
            write_cgroup(&cgroup, cpu, usage.bytes)?;
            cpu_by_cgroup.insert(cgroup, cpu);
            all_cpu += used;
            all_bytes += usage.bytes;
        }
        write_cgroup(&pods_root, all_cpu, all_bytes)?;
        earlier.keys().try_for_each(fs::remove_dir_all)?;
    }
}

fn write_cgroup(cgroup: &Path, cpu: Duration, bytes: u64) -> Result<()> {
    put(&cgroup.join("cpu.stat"), format!("usage_usec {}", cpu.as_micros()))?;
    put(&cgroup.join("memory.stat"), format!("anon {bytes}\ninactive_file 0"))?;
    put(&cgroup.join("memory.current"), bytes)
}
