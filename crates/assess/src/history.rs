//! A cluster's past, on one clock. Amounts are in millicores and mebibytes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;

use plimsoll_core::{DAY_SECONDS, PerResource, Quantity, Resource};
use serde::{Deserialize, Serialize};

/// A millicore in cores, and a mebibyte in bytes.
pub(crate) const UNIT: PerResource<f64> = PerResource { cpu: 0.001, memory: 1_048_576.0 };
/// The kubelet's default.
pub(crate) const DEFAULT_MAX_PODS: u32 = 110;

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub step_seconds: u64,
    /// When each step was, in seconds since 1970. Times at which nothing has a sample are left out.
    pub times: Vec<i64>,
    /// Empty if the data has none.
    pub nodes: Vec<Node>,
    /// What is missing or doubtful.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub pods: Vec<Pod>,
}

/// One node that the cluster had.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// As kube-state-metrics spells them, without `label_`.
    pub labels: BTreeMap<String, String>,
    pub size: NodeSize,
    /// The steps in which it was there.
    pub steps: Vec<Range<usize>>,
}

/// A node's allocatable. Zero is an amount that is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSize {
    #[serde(flatten)]
    pub amounts: PerResource<u32>,
    pub pods: u32,
}

/// One pod, for as long as it ran without a break and with the same requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pod {
    /// Only where the data has several.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cluster: String,
    /// With its namespace. A pod that has none is a workload by itself.
    pub workload: String,
    pub role: Role,
    /// It is Guaranteed and a container asks for whole CPUs, which a static CPU manager would pin.
    pub may_be_pinned: bool,
    /// A place in the nodes.
    pub node: Option<usize>,
    pub steps: Range<usize>,
    pub requests: PerResource<u32>,
    /// One for each step. Empty if it was not measured.
    pub usage: PerResource<Vec<u32>>,
}

/// How a pod is placed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    #[default]
    Replica,
    /// Relief would not evict it: it has no owner, or it is critical.
    Lasting,
    /// A DaemonSet's or a static pod, which every node has.
    Daemon,
}

impl Pod {
    /// In cores or bytes.
    pub(crate) fn request(&self, resource: Resource) -> f64 {
        f64::from(self.requests[resource]) * UNIT[resource]
    }

    pub(crate) fn units(&self, resource: Resource, step: usize) -> Option<u32> {
        self.usage[resource].get(step.checked_sub(self.steps.start)?).copied()
    }

    /// What was not measured counts at its request.
    pub(crate) fn used(&self, resource: Resource, step: usize) -> f64 {
        f64::from(self.units(resource, step).unwrap_or(self.requests[resource])) * UNIT[resource]
    }
}

impl History {
    pub fn days(&self) -> f64 {
        self.times.len() as f64 * self.step_seconds as f64 / DAY_SECONDS as f64
    }

    /// Whether a saved one can have come from this code.
    pub(crate) fn is_sound(&self) -> bool {
        let is_within = |steps: &Range<usize>| steps.start < steps.end && steps.end <= self.times.len();
        let is_sound = |pod: &Pod| {
            is_within(&pod.steps)
                && pod.node.is_none_or(|node| node < self.nodes.len())
                && !pod.usage.any(|usage| ![0, pod.steps.len()].contains(&usage.len()))
        };
        (1..=DAY_SECONDS * 366).contains(&self.step_seconds)
            && self.nodes.iter().all(|node| node.steps.iter().all(is_within) && node.size.pods > 0)
            && self.pods.iter().all(is_sound)
    }
}

impl NodeSize {
    /// In cores or bytes.
    pub(crate) fn of(self, resource: Resource) -> f64 {
        f64::from(self.amounts[resource]) * UNIT[resource]
    }
}

/// Such as `cpu=16,memory=64Gi`.
impl FromStr for NodeSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write the allocatable as cpu=16,memory=64Gi, and if you like pods=110";
        let mut size = Self { pods: DEFAULT_MAX_PODS, ..Self::default() };
        for part in text.split(',') {
            let (name, value) = part.split_once('=').ok_or(FORM)?;
            let amount = value
                .trim()
                .parse::<Quantity>()
                .map_err(|_| format!("{value:?} is no quantity; {FORM}"))?
                .approximate();
            let (field, units, least) = match name.trim() {
                "cpu" => (&mut size.amounts.cpu, amount / UNIT.cpu, 100.0),
                "memory" => (&mut size.amounts.memory, amount / UNIT.memory, 64.0),
                "pods" => (&mut size.pods, amount, 1.0),
                _ => return Err(format!("{name:?} is not known; {FORM}")),
            };
            if !(least..f64::from(u32::MAX)).contains(&units) {
                return Err(format!("no node has {part}; {FORM}"));
            }
            *field = units.round() as u32;
        }
        Ok(size)
    }
}
