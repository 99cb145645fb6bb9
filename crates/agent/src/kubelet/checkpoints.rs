//! The checkpoints of the kubelet's CPU, memory and device managers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use plimsoll_core::CpuSet;
use plimsoll_core::placement::MemoryAmounts;
use plimsoll_core::topology::{Allocations, Checkpoints, Device, MemoryBlock, MemoryState, MemoryZone, PodAllocations};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::host::Host;

pub(super) const CPU_CHECKPOINT: &str = "cpu_manager_state";
pub(super) const MEMORY_CHECKPOINT: &str = "memory_manager_state";
pub(super) const DEVICE_PLUGINS: &str = "device-plugins";
pub(super) const DEVICE_CHECKPOINT: &str = "kubelet_internal_checkpoint";

/// The CPU manager's or the memory manager's. `T` is what one container holds.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManagerState<T> {
    policy_name: Option<String>,
    /// By pod and container.
    entries: Option<BTreeMap<String, BTreeMap<String, T>>>,
    /// With pod-level resource managers.
    pod_entries: Option<BTreeMap<String, PodEntry>>,
    /// The memory manager's zones.
    machine_state: Option<BTreeMap<u32, NumaState>>,
    /// From Kubernetes 1.37, the whole state once more as JSON, and with more fields.
    data: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NumaState {
    number_of_assignments: u32,
    memory_map: BTreeMap<String, MemoryAmounts>,
    cells: BTreeSet<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodEntry {
    cpu_set: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Block {
    numa_affinity: BTreeSet<u32>,
    r#type: String,
    size: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DeviceState {
    data: DeviceData,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DeviceData {
    pod_device_entries: Option<Vec<DeviceEntry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DeviceEntry {
    #[serde(rename = "PodUID")]
    pod_uid: String,
    container_name: String,
    resource_name: Arc<str>,
    /// By zone, where -1 is none.
    #[serde(rename = "DeviceIDs")]
    device_ids: BTreeMap<i64, Vec<Arc<str>>>,
}

type ByPod = BTreeMap<String, PodAllocations>;

impl Host {
    /// Each of the three that is missing or damaged is unknown by itself.
    pub fn read_checkpoints(&self) -> Checkpoints {
        let mut pods = ByPod::new();
        let pins_cpus = read_cpus(&self.kubelet_root.join(CPU_CHECKPOINT), &mut pods);
        let mut memory = MemoryState::default();
        let pins_memory = read_memory(&self.kubelet_root.join(MEMORY_CHECKPOINT), &mut pods, &mut memory);
        read_devices(&self.kubelet_root.join(DEVICE_PLUGINS).join(DEVICE_CHECKPOINT), &mut pods);
        Checkpoints { pins_cpus, pins_memory, pods, memory }
    }
}

/// Returns whether the manager pins.
fn read_cpus(path: &Path, pods: &mut ByPod) -> Option<bool> {
    let state = read_state::<String>(path)?;
    for (uid, containers) in state.entries.into_iter().flatten() {
        for (name, cpus) in containers {
            container(pods, &uid, name).cpus = cpus.parse::<CpuSet>().ok()?;
        }
    }
    for (uid, entry) in state.pod_entries.into_iter().flatten() {
        pods.entry(uid).or_default().pod_level.cpus = entry.cpu_set.unwrap_or_default().parse().ok()?;
    }
    pins(state.policy_name)
}

/// Returns whether the manager pins.
fn read_memory(path: &Path, pods: &mut ByPod, whole: &mut MemoryState) -> Option<bool> {
    let state = read_state::<Option<Vec<Block>>>(path)?;
    for (id, zone) in state.machine_state.into_iter().flatten() {
        whole
            .zones
            .insert(id, MemoryZone { amounts: zone.memory_map, blocks: zone.number_of_assignments, group: zone.cells });
    }
    let block = |block: Block| MemoryBlock { resource: block.r#type, bytes: block.size, zones: block.numa_affinity };
    for (uid, containers) in state.entries.into_iter().flatten() {
        for (name, blocks) in containers {
            let mut memory = Vec::from_iter(blocks.into_iter().flatten().map(block));
            whole.blocks.entry(uid.clone()).or_default().extend(memory.clone());
            // An init container's block shrinks by what the others reuse of it.
            memory.retain(|block| block.bytes > 0);
            container(pods, &uid, name).include(Allocations { memory, ..Allocations::default() });
        }
    }
    pins(state.policy_name)
}

fn read_devices(path: &Path, pods: &mut ByPod) {
    let entries = read_json::<DeviceState>(path).and_then(|state| state.data.pod_device_entries);
    for entry in entries.into_iter().flatten() {
        let mut devices = Vec::new();
        for (zone, ids) in entry.device_ids {
            let zone = zone.try_into().ok();
            devices.extend(ids.into_iter().map(|id| Device { resource: entry.resource_name.clone(), id, zone }));
        }
        container(pods, &entry.pod_uid, entry.container_name)
            .include(Allocations { devices, ..Allocations::default() });
    }
}

/// Any policy but `none` is taken to pin.
fn pins(policy: Option<String>) -> Option<bool> {
    policy.filter(|name| !name.is_empty()).map(|name| !name.eq_ignore_ascii_case("none"))
}

fn container<'a>(pods: &'a mut ByPod, uid: &str, name: String) -> &'a mut Allocations {
    pods.entry(uid.to_owned()).or_default().containers.entry(name).or_default()
}

fn read_state<T: DeserializeOwned>(path: &Path) -> Option<ManagerState<T>> {
    let state: ManagerState<T> = read_json(path)?;
    match &state.data {
        Some(data) => serde_json::from_str(data).ok(),
        None => Some(state),
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_reader(BufReader::new(File::open(path).ok()?)).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(name: &str, content: impl ToString) -> Checkpoints {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join(name), content.to_string()).unwrap();
        Host { kubelet_root: root.path().into(), ..Host::default() }.read_checkpoints()
    }

    #[test]
    fn reads_the_cpu_managers_state_of_every_version() {
        let entries = json!({ "a": { "init": "1-4", "app": "1-2" } });
        let flat = json!({ "policyName": "static", "defaultCpuSet": "0,5-7", "entries": entries, "checksum": 1 });
        let mut with_pod_level = flat.clone();
        with_pod_level["podEntries"] = json!({ "a": { "cpuSet": "1-6" } });
        let mut wrapped = flat.clone();
        wrapped["data"] = json!(with_pod_level.to_string());
        for (state, want) in [(flat, "1-4"), (with_pod_level, "1-6"), (wrapped, "1-6")] {
            let read = read(CPU_CHECKPOINT, state);
            assert_eq!((read.pins_cpus, read.pods["a"].cpus().to_string().as_str()), (Some(true), want));
        }
    }

    #[test]
    fn a_damaged_checkpoint_is_unknown_and_not_off() {
        for (content, want) in [
            (r#"{"policyName":"none","defaultCpuSet":""}"#, Some(false)),
            (r#"{"policyName":"None","machineState":{}}"#, Some(false)),
            (r#"{"policyName":"Static","entries":null}"#, Some(true)),
            (r#"{"policyName":"static","entries":{"a":{"b":"x"}}}"#, None),
            (r#"{"policyName":"none""#, None),
            ("{}", None),
            ("", None),
        ] {
            assert_eq!(read(CPU_CHECKPOINT, content).pins_cpus, want, "{content}");
            assert_eq!(read(MEMORY_CHECKPOINT, content).pins_memory, want, "{content}");
        }
    }
}
