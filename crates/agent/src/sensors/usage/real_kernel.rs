//! The cgroup, stall and OOM readers against a real kernel with cgroup v2, which the lab boots under QEMU.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use plimsoll_core::estimate::{OomKill, Pressure, PressureLimits, Signs};
use plimsoll_core::topology::PinnedCpus;
use plimsoll_core::{Amounts, PerResource};
use plimsoll_lab::vm;

use super::{Meter, Usage};
use crate::estimate::SignWatch;
use crate::host::cgroups;

const MOUNT: &str = "/sys/fs/cgroup";
const BUSY: &str = "while :; do :; done";
const GREEDY: &str = "exec tail /dev/zero";
const LIMITS: PressureLimits =
    PressureLimits { stalls: PerResource { cpu: 0.25, memory: 0.1 }, stop_on_oom_kill: true };
const MEBIBYTE: f64 = 1_048_576.0;

/// The agent's readers, and what it makes of them.
struct Observer {
    meter: Meter,
    watch: SignWatch,
}

impl Observer {
    async fn start() -> Self {
        let meter = Meter::start(MOUNT.into(), "/proc".into()).await;
        Self { watch: SignWatch::starting_from(meter.last.oom), meter }
    }

    async fn sample(&mut self) -> (Usage, Signs) {
        // Long enough for a rate over ten periods of the CPU quota.
        tokio::time::sleep(Duration::from_secs(1)).await;
        let usage = self.meter.sample().await;
        let physical = Amounts { cpu: "1".parse().unwrap(), memory: "300Mi".parse().unwrap() };
        let signs = self.watch.signs(&usage, physical, &PinnedCpus::default());
        (usage, signs)
    }

    async fn until(&mut self, what: &str, is_wanted: impl Fn(&Usage, &Signs) -> bool) -> Result<(Usage, Signs)> {
        let start = Instant::now();
        loop {
            let (usage, signs) = self.sample().await;
            if is_wanted(&usage, &signs) {
                return Ok((usage, signs));
            }
            ensure!(start.elapsed() < Duration::from_secs(180), "never seen: {what}; last {usage:?} {signs:?}");
        }
    }
}

/// A pod of one container, laid out as the kubelet's cgroupfs driver does. Dropping it ends its processes.
struct Pod {
    container: PathBuf,
    processes: Vec<Child>,
}

impl Pod {
    fn new(uid: &str, limits: &[(&str, &str)]) -> Result<Self> {
        let mut cgroup = PathBuf::from(MOUNT);
        for name in ["kubepods", "burstable", &format!("pod{uid}"), "container"] {
            fs::write(cgroup.join("cgroup.subtree_control"), "+cpu +memory")?;
            cgroup.push(name);
            fs::create_dir_all(&cgroup)?;
        }
        for (file, value) in limits {
            fs::write(cgroup.join(file), value)?;
        }
        Ok(Self { container: cgroup, processes: Vec::new() })
    }

    fn run(mut self, script: &str) -> Result<Self> {
        let enter = format!("echo $$ > {}/cgroup.procs; {script}", self.container.display());
        self.processes.push(Command::new("sh").args(["-c", &enter]).spawn()?);
        Ok(self)
    }

    /// Waits for its processes, and removes its cgroups as a runtime would.
    fn end(mut self) -> Result<()> {
        for process in &mut self.processes {
            process.wait()?;
        }
        Ok(fs::remove_dir(&self.container)?)
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

async fn a_throttled_container_is_no_pressure(observer: &mut Observer) -> Result<()> {
    let _pod = Pod::new("throttled", &[("cpu.max", "10000 100000")])?.run(BUSY)?;
    let (usage, signs) = observer.until("stalls", |_, signs| signs.stalls.cpu > Some(0.5)).await?;
    assert!(usage.pods["throttled"].cpu.is_some_and(|cores| (0.02..0.3).contains(&cores)), "{usage:?}");
    assert_eq!(signs.pressure(LIMITS).cpu, None, "{signs:?}");
    Ok(())
}

async fn a_kill_at_a_containers_limit_is_no_pressure(observer: &mut Observer) -> Result<()> {
    // In the second the container's cgroup is gone before the agent looks, as after a quick restart.
    for is_removed in [false, true] {
        let several_processes = format!("sleep 600 & sleep 600 & {GREEDY}");
        let mut pod =
            Pod::new("limited", &[("memory.max", "16M"), ("memory.oom.group", "1")])?.run(&several_processes)?;
        pod.processes[0].wait()?;
        if is_removed {
            let procs = pod.container.join("cgroup.procs");
            plimsoll_lab::until_equal("the processes", "", async || Ok(fs::read_to_string(&procs)?)).await?;
            pod.end()?;
        }
        let (_, signs) = observer.sample().await;
        assert_eq!(signs.oom_kill, Some(OomKill::OwnLimit), "{signs:?}");
        assert_eq!(signs.pressure(LIMITS).memory, None, "{signs:?}");
    }
    Ok(())
}

async fn running_out_is_pressure(observer: &mut Observer) -> Result<()> {
    for limit_of_all_pods in ["64M", "max"] {
        fs::write(Path::new(MOUNT).join("kubepods/memory.max"), limit_of_all_pods)?;
        Pod::new("greedy", &[])?.run(&format!("echo 1000 > /proc/self/oom_score_adj; {GREEDY}"))?.end()?;
        let (_, signs) = observer.sample().await;
        assert_eq!(signs.pressure(LIMITS).memory, Some(Pressure::OomKill), "at {limit_of_all_pods}: {signs:?}");
    }
    let _pod = Pod::new("busy", &[])?.run(BUSY)?.run(BUSY)?.run(BUSY)?;
    observer.until("CPU pressure", |_, signs| signs.pressure(LIMITS).cpu == Some(Pressure::CpuStalls)).await.map(drop)
}

async fn swapping_is_no_fall_in_use(observer: &mut Observer) -> Result<()> {
    for program in ["mkswap", "swapon"] {
        plimsoll_lab::run(Command::new(program).arg(vm::DISK))?;
    }
    let mut pod = Pod::new("swapped", &[])?.run("exec dd if=/dev/zero of=/dev/shm/data bs=1M count=40")?;
    pod.processes[0].wait()?;
    let before = observer.sample().await.0.pods["swapped"].memory.unwrap() / MEBIBYTE;
    fs::write(pod.container.join("memory.high"), "8M")?;
    let swapped = || anyhow::Ok(fs::read_to_string(pod.container.join("memory.swap.current"))?.trim().parse::<f64>()?);
    let (usage, _) = observer.until("swap in use", |_, _| swapped().is_ok_and(|bytes| bytes > 30.0 * MEBIBYTE)).await?;
    let after = usage.pods["swapped"].memory.unwrap() / MEBIBYTE;
    assert!((39.0..45.0).contains(&before) && (39.0..45.0).contains(&after), "{before} MiB, then {after}");
    assert!(usage.swapped > 25.0 * MEBIBYTE, "{usage:?}");
    Ok(())
}

/// Runs twice: as the test, and inside the machine that this starts.
#[tokio::test]
async fn only_a_node_that_is_short_is_under_pressure() -> Result<()> {
    if !vm::is_inside() {
        return vm::run_this_test("only_a_node_that_is_short_is_under_pressure");
    }
    let observer = &mut Observer::start().await;
    a_throttled_container_is_no_pressure(observer).await?;
    a_kill_at_a_containers_limit_is_no_pressure(observer).await?;
    running_out_is_pressure(observer).await?;
    swapping_is_no_fall_in_use(observer).await?;

    assert!(!cgroups::protects_memory(Path::new(MOUNT)));
    fs::write(Path::new(MOUNT).join("kubepods/memory.min"), "64M")?;
    assert!(cgroups::protects_memory(Path::new(MOUNT)));
    Ok(())
}
