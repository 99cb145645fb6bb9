//! CPU and memory, and a value for each.

use std::iter::Sum;
use std::ops::{Add, Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::Quantity;

/// A resource that can be overcommitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }

    /// Cores or bytes, to a millicore or a mebibyte.
    pub fn rounded(self, amount: f64) -> Quantity {
        match self {
            Self::Cpu => Quantity::from_millis((amount * 1000.0).round() as i64),
            Self::Memory => Quantity::from_bytes(amount as u64 >> 20 << 20),
        }
    }

    /// Cores or bytes as people read them, such as `2.5` or `1.2Gi`. A size is rounded down, so that nothing seems to fit
    /// that does not.
    pub fn show(self, amount: f64) -> String {
        if self == Self::Cpu {
            return ((amount * 1000.0).round() / 1000.0).to_string();
        }
        let bytes = amount as u64;
        let scales = [(40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")];
        let Some((shift, suffix)) = scales.into_iter().find(|(shift, _)| bytes >> shift > 0) else {
            return bytes.to_string();
        };
        match (bytes >> shift, (bytes % (1 << shift) * 10) >> shift) {
            (whole, 0) => format!("{whole}{suffix}"),
            (whole, tenth) => format!("{whole}.{tenth}{suffix}"),
        }
    }

    /// The step in which the scheduler and the kubelet count: a millicore or a byte.
    pub(crate) fn unit(self) -> Quantity {
        match self {
            Self::Cpu => Quantity::from_millis(1),
            Self::Memory => Quantity::from_units(1),
        }
    }

    /// In millicores or bytes, rounded up.
    pub fn count(self, amount: Quantity) -> i64 {
        amount.steps_of(self.unit()).clamp(0, i64::MAX.into()) as i64
    }

    pub(crate) fn round_up(self, amount: Quantity) -> Quantity {
        self.unit().times(amount.steps_of(self.unit())).written_like(amount)
    }
}

/// One value for CPU and one for memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PerResource<T> {
    pub cpu: T,
    pub memory: T,
}

impl<T> PerResource<T> {
    pub fn from_fn(mut value: impl FnMut(Resource) -> T) -> Self {
        Self { cpu: value(Resource::Cpu), memory: value(Resource::Memory) }
    }

    pub fn try_from_fn(mut value: impl FnMut(Resource) -> Option<T>) -> Option<Self> {
        Some(Self { cpu: value(Resource::Cpu)?, memory: value(Resource::Memory)? })
    }

    pub fn any(&self, test: impl Fn(&T) -> bool) -> bool {
        test(&self.cpu) || test(&self.memory)
    }
}

impl<T> Index<Resource> for PerResource<T> {
    type Output = T;

    fn index(&self, resource: Resource) -> &T {
        match resource {
            Resource::Cpu => &self.cpu,
            Resource::Memory => &self.memory,
        }
    }
}

impl<T> IndexMut<Resource> for PerResource<T> {
    fn index_mut(&mut self, resource: Resource) -> &mut T {
        match resource {
            Resource::Cpu => &mut self.cpu,
            Resource::Memory => &mut self.memory,
        }
    }
}

/// An amount of CPU and one of memory.
pub type Amounts = PerResource<Quantity>;

impl Amounts {
    /// In cores and bytes.
    pub fn approximate(self) -> PerResource<f64> {
        PerResource::from_fn(|resource| self[resource].approximate())
    }

    /// Whether it is more than `other` in any resource.
    pub fn exceeds(self, other: Self) -> bool {
        Resource::ALL.into_iter().any(|resource| self[resource] > other[resource])
    }

    /// The lower of the two in each resource.
    pub fn lowest(self, other: Self) -> Self {
        Self::from_fn(|resource| self[resource].min(other[resource]))
    }

    /// The higher of the two in each resource.
    pub fn highest(self, other: Self) -> Self {
        Self::from_fn(|resource| self[resource].max(other[resource]))
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_fn(|resource| self[resource] + other[resource])
    }
}

impl Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::default(), Add::add)
    }
}
