//! NUMA nodes, from sysfs. A file that is missing or odd costs only the fact that it holds.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use plimsoll_core::CpuSet;
use plimsoll_core::topology::{Cores, Machine, NumaNode};

use super::Host;

const LOCAL_DISTANCE: u32 = 10;

#[derive(Debug, thiserror::Error)]
#[error("found no CPU under {0:?}; mount the host's /sys there, or point --host-root or --sys-root at it")]
pub struct SysfsError(PathBuf);

impl Host {
    /// A CPU whose core cannot be read is left out.
    pub(crate) fn read_cores(&self, machine: &Machine) -> Cores {
        let number = |cpu: u32, file: &str| {
            let text = read(&self.sys.join(format!("devices/system/cpu/cpu{cpu}/topology/{file}")))?;
            // Some kernels give -1 for a package that they do not know.
            Some(text.parse().unwrap_or(0))
        };
        let cpus = machine.nodes.values().flat_map(|node| node.cpus.iter());
        cpus.filter_map(|cpu| Some((cpu, (number(cpu, "physical_package_id")?, number(cpu, "core_id")?)))).collect()
    }

    pub fn read_machine(&self) -> Result<Machine, SysfsError> {
        let cpu_root = self.sys.join("devices/system/cpu");
        let node_root = self.sys.join("devices/system/node");
        let online = read_list(&cpu_root.join("online"));
        let only_online = |cpus: CpuSet, directory: &Path| -> CpuSet {
            let is_off = |cpu| {
                [directory, &cpu_root]
                    .iter()
                    .find_map(|base| read(&base.join(format!("cpu{cpu}/online"))))
                    .is_some_and(|state| state == "0")
            };
            cpus.iter()
                .filter(|&cpu| online.as_ref().is_none_or(|online| online.contains(cpu)) && !is_off(cpu))
                .collect()
        };
        let mut cpus_by_node = BTreeMap::new();
        for id in numbered(&node_root, "node").iter() {
            let directory = node_root.join(format!("node{id}"));
            let from_mask = || CpuSet::from_mask(&read(&directory.join("cpumap"))?).ok();
            let cpus =
                read_list(&directory.join("cpulist")).or_else(from_mask).unwrap_or_else(|| numbered(&directory, "cpu"));
            cpus_by_node.insert(id, only_online(cpus, &directory));
        }
        let all_online = only_online(online.clone().unwrap_or_default(), &cpu_root);
        let linked_node = |cpu| numbered(&cpu_root.join(format!("cpu{cpu}")), "node").iter().next();
        let warnings = place_each_cpu_once(&mut cpus_by_node, &all_online, linked_node);
        let ids = cpus_by_node.keys().copied().collect();
        let mut nodes = BTreeMap::new();
        for (id, cpus) in cpus_by_node {
            let directory = node_root.join(format!("node{id}"));
            let package = |cpu| read(&cpu_root.join(format!("cpu{cpu}/topology/physical_package_id")))?.parse().ok();
            let socket = cpus.iter().next().and_then(package);
            let node = NumaNode {
                cpus,
                socket,
                memory: total_memory(&directory.join("meminfo")),
                huge_pages: huge_pages(&directory.join("hugepages")),
                distances: distances(&node_root, id, &ids),
            };
            nodes.insert(id, node);
        }
        // A kernel without NUMA has no node directory, and the kubelet then sees one node too.
        if nodes.is_empty() {
            let node = NumaNode {
                cpus: only_online(online.clone().unwrap_or_else(|| numbered(&cpu_root, "cpu")), &cpu_root),
                memory: total_memory(&self.proc.join("meminfo")),
                huge_pages: huge_pages(&self.sys.join("kernel/mm/hugepages")),
                distances: [(0, LOCAL_DISTANCE)].into(),
                socket: None,
            };
            nodes.insert(0, node);
        }
        if nodes.values().all(|node| node.cpus.is_empty()) {
            return Err(SysfsError(self.sys.clone()));
        }
        Ok(Machine { nodes, cpu_kinds: cpu_kinds(&self.sys.join("devices")), warnings })
    }
}

/// Firmware can list a CPU in several nodes or in none. Such a CPU goes to the node that its own directory links to,
/// else to the first that lists it, else to the first id that is free. Returns a warning for each of the two faults.
fn place_each_cpu_once(
    cpus_by_node: &mut BTreeMap<u32, CpuSet>,
    online: &CpuSet,
    linked_node: impl Fn(u32) -> Option<u32>,
) -> Vec<String> {
    let mut listed = CpuSet::default();
    let mut repeated = CpuSet::default();
    for cpus in cpus_by_node.values() {
        repeated.extend(cpus.intersection(&listed).iter());
        listed.extend(cpus.iter());
    }
    // With no node at all the kernel has no NUMA, which is no fault.
    let unlisted = if cpus_by_node.is_empty() { CpuSet::default() } else { online.difference(&listed) };
    let free_id = (0..).find(|id| !cpus_by_node.contains_key(id)).unwrap_or_default();
    let home = |cpu| {
        let first_listing = cpus_by_node.iter().find(|(_, cpus)| cpus.contains(cpu)).map(|(&id, _)| id);
        (cpu, linked_node(cpu).or(first_listing).unwrap_or(free_id))
    };
    let homes: Vec<_> = repeated.iter().chain(unlisted.iter()).map(home).collect();
    for cpus in cpus_by_node.values_mut() {
        *cpus = cpus.difference(&repeated);
    }
    for (cpu, id) in homes {
        cpus_by_node.entry(id).or_default().extend([cpu]);
    }
    let faults = [(repeated, "several NUMA nodes"), (unlisted, "no NUMA node")];
    let warning = |(cpus, place): (CpuSet, &str)| {
        format!(
            "the kernel lists the CPUs {cpus} in {place}; each is counted once, but its zone may be wrong, so check the machine's firmware"
        )
    };
    faults.into_iter().filter(|(cpus, _)| !cpus.is_empty()).map(warning).collect()
}

/// A row has a column for each node in the order of their ids, but it can include nodes that have no directory.
fn distances(node_root: &Path, id: u32, ids: &CpuSet) -> BTreeMap<u32, u32> {
    let text = read(&node_root.join(format!("node{id}/distance"))).unwrap_or_default();
    let row: Vec<u32> = text.split_whitespace().map_while(|distance| distance.parse().ok()).collect();
    let listed = ["online", "possible"].into_iter().filter_map(|name| read_list(&node_root.join(name)));
    let mut candidates = [ids.clone()].into_iter().chain(listed).chain([(0..).take(row.len()).collect()]);
    let columns = candidates.find(|columns| columns.len() == row.len() && ids.difference(columns).is_empty());
    match columns {
        Some(columns) => columns.iter().zip(row).filter(|&(other, _)| ids.contains(other)).collect(),
        None => [(id, LOCAL_DISTANCE)].into(),
    }
}

pub(super) fn total_memory(meminfo: &Path) -> Option<u64> {
    let text = read(meminfo)?;
    text.split_once("MemTotal:")?.1.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}

fn huge_pages(directory: &Path) -> BTreeMap<u64, u64> {
    let pool = |name: String| {
        let kib: u64 = name.strip_prefix("hugepages-")?.strip_suffix("kB")?.parse().ok()?;
        Some((kib.checked_mul(1024)?, read(&directory.join(&name).join("nr_hugepages"))?.parse().ok()?))
    };
    names(directory).filter_map(pool).collect()
}

fn cpu_kinds(devices: &Path) -> BTreeMap<String, String> {
    let kinds = names(devices).filter(|name| name.starts_with("cpu_"));
    kinds.filter_map(|name| read(&devices.join(&name).join("cpus")).map(|cpus| (name, cpus))).collect()
}

/// The numbers in names such as `node3`.
fn numbered(directory: &Path, prefix: &str) -> CpuSet {
    names(directory).filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect()
}

pub(super) fn names(directory: &Path) -> impl Iterator<Item = String> {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

fn read_list(path: &Path) -> Option<CpuSet> {
    read(path)?.parse().ok()
}

/// Some kernels end a file with a NUL.
pub(super) fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).split('\0').next()?.trim().to_owned())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Writes a tree given as `path=content`, where `N/` and `C/` stand for the node and CPU directories.
    pub(crate) fn host_with(files: &[&str]) -> (tempfile::TempDir, Host) {
        let root = tempfile::tempdir().unwrap();
        for (path, content) in files.iter().map(|file| file.split_once('=').unwrap()) {
            let path = root
                .path()
                .join(path.replace("N/", "sys/devices/system/node/").replace("C/", "sys/devices/system/cpu/"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        }
        let sys = root.path().join("sys");
        let proc = root.path().join("proc");
        (root, Host { sys, proc, ..Host::default() })
    }

    fn machine(files: &[&str]) -> Result<Machine, SysfsError> {
        host_with(files).1.read_machine()
    }

    fn summary(files: &[&str]) -> String {
        let describe =
            |(id, node): (&u32, &NumaNode)| format!("{id}: [{}] {:?} {:?}", node.cpus, node.memory, node.distances);
        machine(files).unwrap().nodes.iter().map(describe).collect::<Vec<_>>().join("; ")
    }

    #[test]
    fn sparse_ids_name_the_columns_of_the_distances() {
        let files = [
            "N/node0/cpulist=0-1",
            "N/node0/distance=10 40",
            "N/node8/cpulist=",
            "N/node8/distance=40 10",
            "N/node8/meminfo=\nNode 8 MemTotal:   2 kB",
        ];
        assert_eq!(summary(&files), "0: [0-1] None {0: 10, 8: 40}; 8: [] Some(2048) {0: 40, 8: 10}");
    }

    #[test]
    fn a_column_for_a_node_without_a_directory_is_dropped() {
        assert_eq!(summary(&["N/node1/cpulist=1", "N/node1/distance=21 10"]), "1: [1] None {1: 10}");
        assert_eq!(summary(&["N/node4/cpulist=1", "N/node4/distance=21 10", "N/online=2,4"]), "4: [1] None {4: 10}");
    }

    #[test]
    fn cpus_come_from_the_list_the_mask_or_the_links_and_only_online_ones_count() {
        for files in [
            &["N/node0/cpulist=0-7", "C/online=1-2\n\0"][..],
            &["N/node0/cpumap=00000000,0000000e", "C/cpu3/online=0"],
            &["N/node0/cpu0/online=0", "N/node0/cpu1/online=1", "N/node0/cpu2/uevent="],
        ] {
            assert_eq!(summary(files), "0: [1-2] None {0: 10}", "{files:?}");
        }
    }

    #[test]
    fn a_zone_with_unreadable_files_stays_and_so_do_later_ones() {
        let files = [
            "N/node0/cpulist=0",
            "N/node0/meminfo/directory=",
            "N/node0/distance=?",
            "N/node1/cpulist=1",
            "N/node1/meminfo=Node 1 MemTotal: 1 kB",
        ];
        assert_eq!(summary(&files), "0: [0] None {0: 10}; 1: [1] Some(1024) {1: 10}");
    }

    #[test]
    fn each_cpu_is_in_one_zone_whatever_the_firmware_says() {
        let twice = ["C/online=0-3", "N/node0/cpulist=0-3", "N/node1/cpulist=0-3"];
        let never = ["C/online=0-3", "N/node1/cpulist=1,3", "N/node1/distance=21 10"];
        for (files, link, want, fault) in [
            (twice, "C/cpu0/uevent=", "0: [0-3] None {0: 10}; 1: [] None {1: 10}", "CPUs 0-3 in several"),
            (twice, "C/cpu3/node1/x=", "0: [0-2] None {0: 10}; 1: [3] None {1: 10}", "CPUs 0-3 in several"),
            (never, "C/cpu0/uevent=", "0: [0,2] None {0: 10}; 1: [1,3] None {0: 21, 1: 10}", "CPUs 0,2 in no"),
            (never, "C/cpu2/node1/x=", "0: [0] None {0: 10}; 1: [1-3] None {0: 21, 1: 10}", "CPUs 0,2 in no"),
        ] {
            let files = [&files[..], &[link]].concat();
            assert_eq!(summary(&files), want);
            assert!(machine(&files).unwrap().warnings.concat().contains(fault), "{files:?}");
        }
        assert_eq!(machine(&["C/online=0-1", "N/node0/cpulist=0-1"]).unwrap().warnings, [""; 0]);
    }

    #[test]
    fn no_node_directory_means_one_zone() {
        assert_eq!(summary(&["C/online=0-3", "proc/meminfo=MemTotal: 4 kB"]), "0: [0-3] Some(4096) {0: 10}");
        assert!(machine(&["proc/meminfo=MemTotal: 4 kB"]).is_err());
    }

    #[test]
    fn huge_pages_of_any_size_are_named_in_binary() {
        let pools =
            [64, 2048, 32768, 1_048_576].map(|kib| format!("N/node0/hugepages/hugepages-{kib}kB/nr_hugepages=2"));
        let files: Vec<_> = pools.iter().map(String::as_str).chain(["N/node0/cpulist=0"]).collect();
        let blocks = machine(&files).unwrap().everything().memory;
        let got: Vec<_> = blocks.iter().map(|block| (block.resource.as_str(), block.bytes >> 10)).collect();
        assert_eq!(
            got,
            [("hugepages-1Gi", 2_097_152), ("hugepages-2Mi", 4096), ("hugepages-32Mi", 65536), ("hugepages-64Ki", 128)]
        );
    }

    #[test]
    fn a_hybrid_processor_names_its_kinds_of_core() {
        let files = [
            "C/online=0-19",
            "sys/devices/cpu_core/cpus=0-11",
            "sys/devices/cpu_atom/cpus=12-19",
            "sys/devices/cpu/type=4",
        ];
        let want = [("cpu_atom".to_owned(), "12-19".to_owned()), ("cpu_core".to_owned(), "0-11".to_owned())];
        assert_eq!(machine(&files).unwrap().cpu_kinds, want.into());
    }
}
