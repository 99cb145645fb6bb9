//! The directory, processes and ports of one lab. All go when it is dropped or its owner dies, however that happens.

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

/// Waits for its input to close, which the kernel does for an owner that was killed. A dying process can still add
/// a file, hence the retries. A node with real containers has cgroups that are named after the directory.
const JANITOR: &str = r#"read -r _; kill -s KILL -- "-$1"
for _ in 1 2 3 4 5 6 7 8 9 10; do
  left=
  for cgroup in /sys/fs/cgroup/"${2##*/}" /sys/fs/cgroup/*/"${2##*/}"; do
    [ ! -d "$cgroup" ] || find "$cgroup" -depth -type d -delete || left=1
  done
  rm -rf "$2" && [ -z "$left" ] && break
  sleep 1
done"#;

pub struct Sandbox {
    dir: PathBuf,
    /// Leads the process group that every process of the lab joins.
    anchor: Child,
    janitor: Child,
    port_claims: Mutex<Vec<UdpSocket>>,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        // Not under TMPDIR: the path of a socket must fit in 108 bytes.
        let dir = tempfile::Builder::new()
            .prefix("plimsoll-lab-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in("/tmp")?;
        let detached = |command: &mut Command| {
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        let anchor = detached(&mut Command::new("cat"))?;
        let janitor =
            detached(Command::new("sh").args(["-c", JANITOR, "janitor", &anchor.id().to_string()]).arg(dir.path()))?;
        Ok(Self { dir: dir.keep(), anchor, janitor, port_claims: Mutex::default() })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// A loopback port that no other lab will be given, from below the range of outgoing connections.
    pub fn port(&self) -> Result<u16> {
        let claim = |port: u16| {
            // It is held until the lab ends, and is in the way of no server.
            let claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok().map(|_| (port, claim))
        };
        let (port, claim) = (0..1000).find_map(|_| claim(fastrand::u16(20_000..30_000))).context("no free port")?;
        self.port_claims.lock().map_err(|error| anyhow!("{error}"))?.push(claim);
        Ok(port)
    }

    /// Starts `command` with a log of its own.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Process> {
        let directory = tempfile::Builder::new().prefix(&format!("{name}-")).tempdir_in(&self.dir)?.keep();
        // A kubelet deletes files in its working directory if its runtime gives it no log path, so that stays empty.
        let workdir = directory.join("cwd");
        let log = directory.join("log");
        fs::create_dir(&workdir)?;
        let output = File::create(&log)?;
        command.current_dir(workdir).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.process_group(self.anchor.id().try_into()?).spawn();
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Process { name: name.to_owned(), child, log })
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // Waiting closes a child's input first.
        let _ = self.janitor.wait();
        let _ = self.anchor.wait();
    }
}

/// A process that is killed when this is dropped.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub async fn logs(&self, text: &str) -> Result<()> {
        eventually(&format!("{} logs {text:?}", self.name), async || {
            ensure!(self.log().contains(text), "its log ends:\n{}", self.log_tail());
            Ok(())
        })
        .await
    }

    /// `VmRSS` is the resident memory, and `VmHWM` its peak.
    pub fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let value =
            status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.trim().strip_suffix(" kB"));
        Ok(value.with_context(|| format!("{} has no {field}", self.name))?.parse::<f64>()? / 1024.0)
    }

    /// Of all its threads, those that have ended too, in the kernel's steps of 10 ms.
    pub fn cpu_time(&self) -> Result<std::time::Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let ticks =
            stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2).map(str::parse::<u64>);
        Ok(std::time::Duration::from_millis(10 * ticks.sum::<Result<u64, _>>()?))
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Waits until `ready` succeeds, and gives up at once if the process ends.
    pub async fn until(&mut self, what: &str, mut ready: impl AsyncFnMut() -> Result<()>) -> Result<()> {
        let outcome =
            eventually(
                what,
                async || if self.is_running() { ready().await.map(Ok) } else { Ok(Err(anyhow!("it has ended"))) },
            );
        outcome
            .await
            .flatten()
            .with_context(|| format!("{} did not start; its log ends:\n{}", self.name, self.log_tail()))
    }

    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Asks the process to end, as a kubelet would, and waits for that.
    pub async fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.exit().await
    }

    pub async fn exit(&mut self) -> Result<ExitStatus> {
        eventually(&format!("{} exits", self.name), async || self.child.try_wait()?.context("it still runs")).await
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWNER: &str = "PLIMSOLL_LAB_TEST_OWNER";

    /// Runs twice: as the test, and as its child, which owns a sandbox until it is killed.
    #[tokio::test]
    async fn nothing_outlives_an_owner_that_is_killed() -> Result<()> {
        let sandbox = Sandbox::new()?;
        if std::env::var_os(OWNER).is_some() {
            let mut process = sandbox.spawn("sleeper", Command::new("sleep").arg("600"))?;
            println!("\nowns {} {}", sandbox.dir().display(), process.id());
            return process.exit().await.map(drop);
        }
        let mut command = Command::new(std::env::current_exe()?);
        let mut owner = sandbox.spawn("owner", command.env(OWNER, "1").args(["--nocapture", "nothing_outlives"]))?;
        let owned = eventually("the owner has started a process", async || {
            let log = owner.log();
            let line = log.split_inclusive('\n').find_map(|line| line.strip_prefix("owns ")?.strip_suffix('\n'));
            let (dir, id) = line.and_then(|line| line.split_once(' ')).context("not yet")?;
            // Unlike its directory in /proc, this link goes as soon as the process is dead.
            Ok([PathBuf::from(dir), PathBuf::from(format!("/proc/{id}/exe"))])
        })
        .await?;
        assert!(owned.iter().all(|path| path.exists()));
        owner.kill();
        crate::until_equal("all is gone", [false; 2], async || Ok(owned.each_ref().map(|path| path.exists()))).await
    }
}
