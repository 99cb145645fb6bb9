use crate::Resource;

/// The settings of Katalyst's formula, each above 0 and at most 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TargetLoad {
    /// The share of the node that should be in use.
    pub target: f64,
    /// The share of its request that a new pod is taken to use, at the least.
    pub assumed: f64,
}

impl TargetLoad {
    pub const fn katalysts(resource: Resource) -> Self {
        match resource {
            Resource::Cpu => Self { target: 0.6, assumed: 0.4 },
            Resource::Memory => Self { target: 0.8, assumed: 0.8 },
        }
    }

    pub fn ratio(self, allocatable: f64, requested: f64, used: f64) -> f64 {
        if requested <= 0.0 || allocatable <= 0.0 {
            return 1.0;
        }
        let load = (used / requested).min(1.0).max(self.assumed);
        (((allocatable * self.target - used) / load + requested) / allocatable).max(1.0)
    }
}
