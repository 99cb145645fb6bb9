//! A described machine, written out as the sysfs and procfs files that a kubelet reads.

use std::fmt::{Display, Write};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result};

/// A kubelet sets the first six unless they already hold, so it gets its own copies.
const KERNEL_SETTINGS: [(&str, &str); 10] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
    ("kernel/osrelease", "6.12.0"),
    ("kernel/pid_max", "4194304"),
    ("kernel/threads-max", "1000000"),
    ("kernel/random/boot_id", "00000000-0000-4000-8000-000000001876"),
];

/// Each core has two threads, numbered as on x86: all first threads, then all second ones.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub sockets: u32,
    pub zones_per_socket: u32,
    pub cores_per_zone: u32,
    pub kib_per_zone: u64,
    /// Of 2 MiB each.
    pub huge_pages_per_zone: u64,
}

impl Default for Machine {
    fn default() -> Self {
        Self { sockets: 2, zones_per_socket: 1, cores_per_zone: 8, kib_per_zone: 64 << 20, huge_pages_per_zone: 512 }
    }
}

impl Machine {
    pub fn zones(&self) -> u32 {
        self.sockets * self.zones_per_socket
    }

    pub fn cores(&self) -> u32 {
        self.zones() * self.cores_per_zone
    }

    pub fn zone_of(&self, cpu: u32) -> u32 {
        cpu % self.cores() / self.cores_per_zone
    }

    /// Writes `sys` and `proc` under `root`, in place of any earlier description.
    pub fn write(&self, root: &Path) -> Result<()> {
        for stale in ["sys/devices", "sys/bus"].map(|path| root.join(path)).iter().filter(|path| path.exists()) {
            fs::remove_dir_all(stale)?;
        }
        self.write_zones(root)?;
        self.write_cpus(root)?;
        let kib = self.kib_per_zone * u64::from(self.zones());
        let pages = self.huge_pages_per_zone * u64::from(self.zones());
        put(&root.join("sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages"), pages)?;
        let memory = [("MemTotal", kib), ("MemFree", kib), ("MemAvailable", kib), ("SwapTotal", 0), ("SwapFree", 0)];
        let sizes = memory.into_iter().chain([("Hugepagesize", 2048), ("Hugetlb", pages * 2048)]);
        let lines = Vec::from_iter(sizes.map(|(name, kib)| format!("{name}: {kib} kB")));
        put(&root.join("proc/meminfo"), lines.join("\n"))?;
        for resource in ["cpu", "memory"] {
            put(&root.join("proc/pressure").join(resource), "some avg10=0.00 avg60=0.00 avg300=0.00 total=0")?;
        }
        KERNEL_SETTINGS.iter().try_for_each(|(name, value)| put(&root.join("proc/sys").join(name), value))
    }

    fn write_zones(&self, root: &Path) -> Result<()> {
        let base = root.join("sys/devices/system/node");
        let aliases = root.join("sys/bus/node/devices");
        fs::create_dir_all(&aliases)?;
        put(&base.join("online"), format!("0-{}", self.zones() - 1))?;
        for zone in 0..self.zones() {
            let name = format!("node{zone}");
            let kib = self.kib_per_zone;
            let directory = base.join(&name);
            let cpus = (0..self.cores() * 2).filter(|&cpu| self.zone_of(cpu) == zone);
            put(&directory.join("cpulist"), joined(cpus, ","))?;
            put(&directory.join("distance"), joined((0..self.zones()).map(|other| self.distance(zone, other)), " "))?;
            put(&directory.join("meminfo"), format!("Node {zone} MemTotal: {kib} kB\nNode {zone} MemFree: {kib} kB"))?;
            put(&directory.join("hugepages/hugepages-2048kB/nr_hugepages"), self.huge_pages_per_zone)?;
            symlink(format!("../../../devices/system/node/{name}"), aliases.join(name))?;
        }
        Ok(())
    }

    fn write_cpus(&self, root: &Path) -> Result<()> {
        let base = root.join("sys/devices/system");
        let mut cpuinfo = String::new();
        for name in ["online", "possible", "present"] {
            put(&base.join("cpu").join(name), format!("0-{}", self.cores() * 2 - 1))?;
        }
        let cores_per_socket = self.cores() / self.sockets;
        for cpu in 0..self.cores() * 2 {
            let directory = base.join(format!("cpu/cpu{cpu}"));
            let zone = self.zone_of(cpu);
            let core = cpu % self.cores();
            let socket = core / cores_per_socket;
            let core_id = core % cores_per_socket;
            put(&directory.join("online"), 1)?;
            put(&directory.join("topology/core_id"), core_id)?;
            put(&directory.join("topology/physical_package_id"), socket)?;
            fs::create_dir(directory.join("cache"))?;
            symlink(format!("../../cpu/cpu{cpu}"), base.join(format!("node/node{zone}/cpu{cpu}")))?;
            writeln!(
                cpuinfo,
                "processor\t: {cpu}\ncpu MHz\t\t: 2000.000\nphysical id\t: {socket}\ncore id\t\t: {core_id}\n"
            )?;
        }
        put(&root.join("proc/cpuinfo"), cpuinfo)
    }

    fn distance(&self, from: u32, to: u32) -> u32 {
        match (from == to, from / self.zones_per_socket == to / self.zones_per_socket) {
            (true, _) => 10,
            (false, true) => 12,
            (false, false) => 32,
        }
    }
}

fn joined(numbers: impl Iterator<Item = u32>, separator: &str) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(separator)
}

/// Writes a line to a file in one step, so that no reader sees half of it, and makes its directory if need be.
pub fn put(path: &Path, content: impl Display) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file needs a directory")?)?;
    let draft = path.with_added_extension("draft");
    fs::write(&draft, format!("{content}\n"))?;
    Ok(fs::rename(draft, path)?)
}
