//! The pods' cgroups: v2 or v1, as the systemd or the cgroupfs driver names them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_core::overcommit::{PerResource, Resource};

/// How far below the mount a kubelet's `cgroupRoot` is looked for.
const MAX_DEPTH: usize = 3;

/// What cannot be read, as when a pod goes in the middle, is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Reading {
    /// By the UID that the kubelet knows. `None` if there is no cgroup for pods at all.
    pub(crate) pods: Option<BTreeMap<String, PodReading>>,
    /// The share of the last ten seconds in which some task waited.
    pub(crate) stalls: PerResource<f64>,
    /// Counters of the machine and of the pods.
    pub(crate) oom_kills: [Option<u64>; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PodReading {
    pub(crate) cpu_time: Option<Duration>,
    /// What the kubelet evicts by: all memory but the inactive page cache.
    pub(crate) working_set: Option<u64>,
}

pub(crate) fn read(mount: &Path, proc: &Path) -> Reading {
    let (cpu_times, working_sets, roots) = if mount.join("cgroup.controllers").exists() {
        let roots = find_roots(mount);
        (
            per_pod(&roots, |cgroup| field(&cgroup.join("cpu.stat"), "usage_usec")?.checked_mul(1000)),
            per_pod(&roots, |cgroup| working_set(cgroup, "memory.current", "inactive_file")),
            roots,
        )
    } else {
        let mut cpu = ["cpuacct", "cpu,cpuacct", "cpuacct,cpu"].into_iter().map(|name| find_roots(&mount.join(name)));
        let (cpu, memory) =
            (cpu.find(|roots| !roots.is_empty()).unwrap_or_default(), find_roots(&mount.join("memory")));
        (
            per_pod(&cpu, |cgroup| number(&cgroup.join("cpuacct.usage"))),
            per_pod(&memory, |cgroup| working_set(cgroup, "memory.usage_in_bytes", "total_inactive_file")),
            [cpu, memory].concat(),
        )
    };
    let mut pods = BTreeMap::<_, PodReading>::new();
    for (uid, nanos) in cpu_times {
        pods.entry(uid).or_default().cpu_time = nanos.map(Duration::from_nanos);
    }
    for (uid, bytes) in working_sets {
        pods.entry(uid).or_default().working_set = bytes;
    }
    let stalls = |resource: Resource| {
        let of_pods = roots.iter().map(|root| root.join(format!("{}.pressure", resource.name())));
        let files = of_pods.chain([proc.join("pressure").join(resource.name())]);
        files.filter_map(|file| stall_share(&file)).fold(0.0, f64::max)
    };
    let kills_in_pods = roots.iter().filter_map(|root| field(&root.join("memory.events"), "oom_kill")).max();
    Reading {
        pods: (!roots.is_empty()).then_some(pods),
        stalls: PerResource::from_fn(stalls),
        oom_kills: [field(&proc.join("vmstat"), "oom_kill"), kills_in_pods],
    }
}

/// The `kubepods` nearest to the mount. There are two after a change of driver, and deeper ones are another cluster's.
fn find_roots(mount: &Path) -> Vec<PathBuf> {
    let mut level = vec![mount.to_owned()];
    for _ in 0..MAX_DEPTH {
        let children = level.iter().flat_map(|folder| children(folder));
        let (roots, others): (Vec<_>, Vec<_>) =
            children.partition(|(name, _)| name == "kubepods" || name.ends_with("kubepods.slice"));
        if !roots.is_empty() {
            return roots.into_iter().map(|(_, path)| path).collect();
        }
        level = others.into_iter().map(|(_, path)| path).collect();
    }
    Vec::new()
}

/// A pod that has a cgroup under two roots may be at work in either.
fn per_pod(roots: &[PathBuf], read: impl Fn(&Path) -> Option<u64>) -> BTreeMap<String, Option<u64>> {
    let mut sums = BTreeMap::new();
    for (uid, cgroup) in pod_cgroups(roots) {
        let sum = sums.entry(uid).or_insert(Some(0u64));
        *sum = sum.and_then(|sum| sum.checked_add(read(&cgroup)?));
    }
    sums
}

/// Guaranteed pods are directly in the root, and the others in a folder for their class.
fn pod_cgroups(roots: &[PathBuf]) -> impl Iterator<Item = (String, PathBuf)> {
    let all = roots.iter().flat_map(|root| children(root));
    let all = all.flat_map(|(name, path)| if uid(&name).is_some() { vec![(name, path)] } else { children(&path) });
    all.filter_map(|(name, path)| Some((uid(&name)?, path)))
}

fn uid(cgroup: &str) -> Option<String> {
    match cgroup.strip_suffix(".slice") {
        Some(unit) => Some(unit.rsplit_once('-')?.1.strip_prefix("pod")?.replace('_', "-")),
        None => Some(cgroup.strip_prefix("pod")?.to_owned()),
    }
}

fn children(folder: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()));
    folders.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect()
}

fn working_set(cgroup: &Path, total: &str, inactive: &str) -> Option<u64> {
    Some(number(&cgroup.join(total))?.saturating_sub(field(&cgroup.join("memory.stat"), inactive)?))
}

fn number(file: &Path) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn field(file: &Path, key: &str) -> Option<u64> {
    fs::read_to_string(file)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.trim().parse().ok())
}

fn stall_share(file: &Path) -> Option<f64> {
    let text = fs::read_to_string(file).ok()?;
    let percent =
        text.lines().find_map(|line| line.strip_prefix("some avg10=")?.split(' ').next()?.parse::<f64>().ok());
    Some(percent? / 100.0)
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    fn read_tree(files: &[(String, &str)]) -> Reading {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read(root.path(), &root.path().join("proc"))
    }

    #[test]
    fn finds_a_pod_in_every_layout() {
        let want = PodReading { cpu_time: Some(Duration::from_secs(2)), working_set: Some(700) };
        let stat = "anon 1\ninactive_file 300\n";
        for pod in [
            "kubepods/poda-1",
            "kubepods/besteffort/poda-1",
            "kubelet/kubepods/burstable/poda-1",
            "kubepods.slice/kubepods-poda_1.slice",
            "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_1.slice",
            "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_1.slice",
        ] {
            let v2 = [
                ("cgroup.controllers".into(), "cpu memory"),
                (format!("{pod}/cpu.stat"), "usage_usec 2000000\nuser_usec 5\n"),
                (format!("{pod}/memory.current"), "1000\n"),
                (format!("{pod}/memory.stat"), stat),
                (format!("{pod}/podman/cpu.stat"), "usage_usec 1\n"),
            ];
            let v1 = [
                (format!("cpu,cpuacct/{pod}/cpuacct.usage"), "2000000000\n"),
                (format!("memory/{pod}/memory.usage_in_bytes"), "1000\n"),
                (format!("memory/{pod}/memory.stat"), "inactive_file 0\ntotal_inactive_file 300\n"),
            ];
            for files in [&v2[..], &v1] {
                assert_eq!(read_tree(files).pods, Some([("a-1".into(), want)].into()), "{files:?}");
            }
        }
    }

    #[test]
    fn an_idle_cgroup_of_an_earlier_driver_does_not_hide_the_busy_one() {
        for [old, new] in [["usage_usec 1", "usage_usec 9"], ["usage_usec 9", "usage_usec 1"]] {
            let files = [
                ("cgroup.controllers".into(), ""),
                ("kubepods/poda/cpu.stat".into(), old),
                ("kubepods.slice/kubepods-poda.slice/cpu.stat".into(), new),
            ];
            assert_eq!(read_tree(&files).pods.unwrap()["a"].cpu_time, Some(Duration::from_micros(10)));
        }
    }

    #[test]
    fn what_has_gone_or_is_garbled_is_missing_and_never_zero() {
        let files = [
            ("cgroup.controllers", ""),
            ("kubepods/poda/cpu.stat", "usage_usec"),
            ("kubepods/poda/memory.current", "5"),
        ];
        let files = files.map(|(path, text)| (path.to_owned(), text));
        assert_eq!(read_tree(&files).pods, Some([("a".into(), PodReading::default())].into()));
        assert_eq!(read_tree(&files[..1]), Reading::default());
    }

    #[test]
    fn reads_stalls_and_kills_of_the_machine_and_of_the_pods() {
        let files = [
            ("cgroup.controllers", ""),
            ("kubepods/cpu.pressure", "some avg10=50.00 avg60=1.00 avg300=0.00 total=7\nfull avg10=99.00"),
            ("kubepods/memory.events", "oom 9\noom_kill 2\noom_group_kill 1\n"),
            ("proc/pressure/cpu", "some avg10=10.00 avg60=0.00"),
            ("proc/pressure/memory", "some avg10=25.00 avg60=0.00"),
            ("proc/vmstat", "pgfault 1\noom_kill 3\n"),
        ];
        let reading = read_tree(&files.map(|(path, text)| (path.to_owned(), text)));
        assert_eq!((reading.stalls, reading.oom_kills), (PerResource { cpu: 0.5, memory: 0.25 }, [Some(3), Some(2)]));
    }

    /// Links stand in for a pod's folders, so that the kernel's own files are read and nothing on the host changes.
    #[test]
    fn sees_this_process_at_work_in_its_real_cgroups() {
        let (real, root) = (Path::new("/sys/fs/cgroup"), tempfile::tempdir().unwrap());
        let is_v2 = real.join("cgroup.controllers").exists();
        for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
            let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let (pods, mount) = (root.path().join(controllers).join("kubepods"), real.join(controllers));
            let own = Some(mount.join(path.trim_start_matches('/'))).filter(|own| own.exists()).unwrap_or(mount);
            fs::create_dir_all(&pods).unwrap();
            std::os::unix::fs::symlink(own, pods.join("podself")).unwrap();
        }
        if is_v2 {
            fs::write(root.path().join("cgroup.controllers"), "").unwrap();
        }
        let own = || read(root.path(), Path::new("/proc")).pods.unwrap()["self"];
        let (before, ballast) = (own(), black_box(vec![1u8; 64 << 20]));
        let after = own();
        assert!(after.cpu_time.unwrap() > before.cpu_time.unwrap(), "{before:?} {after:?}");
        assert!(after.working_set.unwrap() >= black_box(ballast).len() as u64, "{after:?}");
    }
}
