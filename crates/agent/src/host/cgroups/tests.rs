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
    let want = PodReading { cpu_time: Some(Duration::from_secs(2)), memory: Some(700) };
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
    let files =
        [("cgroup.controllers", ""), ("kubepods/poda/cpu.stat", "usage_usec"), ("kubepods/poda/memory.current", "5")];
    let files = files.map(|(path, text)| (path.to_owned(), text));
    assert_eq!(read_tree(&files).pods, Some([("a".into(), PodReading::default())].into()));
    let empty = read_tree(&files[..1]);
    assert_eq!((empty.pods, empty.stalls, empty.oom.kills), (None, PerResource::default(), None));
}

#[test]
fn reads_stalls_and_kills_of_the_machine_and_of_the_pods() {
    let files = [
        ("cgroup.controllers", ""),
        ("kubepods/cpu.pressure", "some avg10=50.00 avg60=1.00 avg300=0.00 total=7\nfull avg10=99.00"),
        ("kubepods/memory.events", "oom 9\noom_kill 2\noom_group_kill 1\n"),
        ("kubepods/memory.events.local", "oom 4\noom_kill 0\n"),
        ("kubepods/poda/memory.events.local", "oom 5\noom_kill 2\n"),
        ("system.slice/memory.events", "oom 1\noom_kill 1\n"),
        ("proc/stat", "cpu  100 100 100 9000 9000 100 100 100 0 0\ncpu0 1"),
        ("proc/meminfo", "MemTotal:  1000 kB\nMemAvailable:   200 kB\nHugetlb:   200 kB"),
        ("proc/pressure/cpu", "some avg10=10.00 avg60=0.00"),
        ("proc/pressure/memory", "some avg10=25.00 avg60=0.00"),
        ("proc/vmstat", "pgfault 1\noom_kill 3\n"),
    ];
    let reading = read_tree(&files.map(|(path, text)| (path.to_owned(), text)));
    assert_eq!(reading.stalls, PerResource { cpu: Some(0.5), memory: Some(0.25) });
    let oom = OomCounters {
        kills: Some(3),
        kills_in_pods: Some(2),
        group_kills: Some(1),
        limit_hits: Some(10),
        pod_pool_hits: Some(4),
    };
    assert_eq!(reading.oom, oom);
    assert_eq!(reading.machine, MachineReading { cpu_time: Some(Duration::from_secs(6)), memory_share: Some(0.75) });
}

#[test]
fn what_is_swapped_out_still_counts() {
    let v2 = [
        ("cgroup.controllers", ""),
        ("kubepods/poda/memory.current", "300"),
        ("kubepods/poda/memory.swap.current", "750"),
        ("kubepods/poda/memory.stat", "swapcached 50\ninactive_file 0"),
    ];
    let v1 = [
        ("memory/kubepods/poda/memory.usage_in_bytes", "300"),
        ("memory/kubepods/poda/memory.stat", "total_swap 700\ntotal_inactive_file 0"),
    ];
    for files in [&v2[..], &v1] {
        let files = Vec::from_iter(files.iter().map(|&(path, text)| (path.to_owned(), text)));
        assert_eq!(read_tree(&files).pods.unwrap()["a"].memory, Some(1000));
    }
}

/// Links stand in for a pod's directories, so that the kernel's own files are read and nothing on the host changes.
#[test]
fn sees_this_process_at_work_in_its_real_cgroups() {
    let real = Path::new("/sys/fs/cgroup");
    let root = tempfile::tempdir().unwrap();
    let is_v2 = real.join("cgroup.controllers").exists();
    for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let pods = root.path().join(controllers).join("kubepods");
        let mount = real.join(controllers);
        let own = Some(mount.join(path.trim_start_matches('/'))).filter(|own| own.exists()).unwrap_or(mount);
        fs::create_dir_all(&pods).unwrap();
        std::os::unix::fs::symlink(own, pods.join("podself")).unwrap();
    }
    if is_v2 {
        fs::write(root.path().join("cgroup.controllers"), "").unwrap();
    }
    let own = || read(root.path(), Path::new("/proc")).pods.unwrap()["self"];
    let before = own();
    let ballast = black_box(vec![1u8; 64 << 20]);
    let after = own();
    assert!(after.cpu_time.unwrap() > before.cpu_time.unwrap(), "{before:?} {after:?}");
    assert!(after.memory.unwrap() >= black_box(ballast).len() as u64, "{after:?}");
}
