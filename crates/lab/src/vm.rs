//! A real Linux kernel with cgroup v2, pressure stall information and an OOM killer, under QEMU with no network.
//!
//! The machine has one CPU and 384 MiB, and holds busybox and a copy of the test program that starts it.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::binaries::cached;
use crate::{Sandbox, require, run};

/// An empty disk of 64 MiB.
pub const DISK: &str = "/dev/nvme0n1";
const INSIDE: &str = "PLIMSOLL_LAB_IN_VM";
const KERNEL: &str = "PLIMSOLL_LAB_KERNEL";
const PASSED: &str = "test result: ok. 1 passed";
/// In seconds. Only a failing test takes this long.
const PATIENCE: &str = "900";

/// Whether this process runs in the machine.
pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Runs the test called `name` of the present test program again, as root inside the machine.
pub fn run_this_test(name: &str) -> Result<()> {
    let qemu = require("qemu-system-x86_64")?;
    let busybox = require("busybox")?;
    let sandbox = Sandbox::new()?;
    let initramfs = sandbox.dir().join("initramfs");
    pack(&sandbox.dir().join("root"), &busybox, name, &initramfs)?;
    let disk = sandbox.dir().join("disk");
    File::create(&disk)?.set_len(64 << 20)?;

    let mut machine = Command::new("timeout");
    machine.arg(PATIENCE).arg(qemu).args(["-accel", "tcg", "-nic", "none", "-m", "384", "-nographic", "-no-reboot"]);
    machine.arg("-kernel").arg(kernel()?).arg("-initrd").arg(initramfs);
    machine.args(["-append", "console=ttyS0 loglevel=1 panic=-1 psi=1"]);
    machine.args(["-drive", &format!("file={},if=none,format=raw,id=disk", disk.display())]);
    let console = run(machine.args(["-device", "nvme,serial=disk,drive=disk"]))?;
    ensure!(console.contains(PASSED), "the test failed in the machine:\n{console}");
    Ok(())
}

fn pack(root: &Path, busybox: &Path, test: &str, archive: &Path) -> Result<()> {
    let program = env::current_exe()?;
    for directory in ["bin", "dev", "proc", "sys"] {
        fs::create_dir_all(root.join(directory))?;
    }
    fs::copy(busybox, root.join("bin/busybox"))?;
    run(Command::new("strip").arg("-o").arg(root.join("test")).arg(&program))?;
    for binary in [&program, busybox] {
        // It fails for a static program, which needs no library.
        let libraries = run(Command::new("ldd").arg(binary)).unwrap_or_default();
        for library in libraries.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
            fs::create_dir_all(root.join(library).parent().context("a library has no directory")?)?;
            fs::copy(Path::new("/").join(library), root.join(library))?;
        }
    }
    let init = format!(
        "#!/bin/busybox sh
        /bin/busybox --install -s /bin
        mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
        mkdir /dev/shm; mount -t tmpfs shm /dev/shm; mount -t cgroup2 cgroup /sys/fs/cgroup
        PATH=/bin {INSIDE}=1 /test --nocapture {test}
        reboot -f"
    );
    fs::write(root.join("init"), init)?;
    fs::set_permissions(root.join("init"), fs::Permissions::from_mode(0o755))?;
    let script = r#"find . | "$0" cpio -o -H newc > "$1""#;
    run(Command::new("sh").args(["-c", script]).arg(busybox).arg(archive).current_dir(root)).map(drop)
}

/// The file that the variable names, or else Debian's cloud kernel, which is unpacked and not installed.
fn kernel() -> Result<PathBuf> {
    if let Some(path) = env::var_os(KERNEL) {
        return Ok(path.into());
    }
    let unpack = |prefix: &Path| {
        let script = r#"apt-get download "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ {print $2; exit}')"
            dpkg -x ./*.deb package && mv package/boot/vmlinuz-* vmlinuz && rm -r package ./*.deb"#;
        fs::create_dir_all(prefix)?;
        run(Command::new("sh").args(["-ec", script]).current_dir(prefix)).map(drop)
    };
    let prefix = cached("kernel", |prefix| prefix.join("vmlinuz").exists(), unpack);
    Ok(prefix
        .with_context(|| format!("cannot get Debian's kernel; set {KERNEL} to a kernel for x86-64"))?
        .join("vmlinuz"))
}
