use std::time::Duration;

use plimsoll_api::config::{EstimatorMethod, EstimatorSettings};
use plimsoll_core::estimate::{Method, PressureLimits, TargetLoad};
use plimsoll_core::{PerResource, Resource};
use plimsoll_kube::parse_duration;

use super::duration;

const SHORTEST_SAMPLE: Duration = Duration::from_secs(1);
const LONGEST_SAMPLE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, clap::Args)]
#[command(next_help_heading = "Estimator")]
pub struct EstimatorOptions {
    /// How the node's safe ratio is found
    #[arg(long, env = "PLIMSOLL_ESTIMATOR", value_enum, value_name = "METHOD", default_value = "peak")]
    estimator: EstimatorMethod,
    /// How long a new pod counts at its full request; below 5m, the estimator runs that much faster
    #[arg(long, env = "PLIMSOLL_WARM_UP", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = |text: &str| parse_duration(text, Duration::ZERO))]
    pub(crate) warm_up: Duration,
    /// How often usage is read; at least once a minute, and five times in a warm-up
    #[arg(long, env = "PLIMSOLL_SAMPLE_INTERVAL", value_name = "DURATION", default_value = "10s")]
    #[arg(value_parser = |text: &str| parse_duration(text, SHORTEST_SAMPLE))]
    sample_interval: Duration,
    /// Stop growth when a process is OOM-killed because the node ran out of memory
    #[arg(long, env = "PLIMSOLL_STOP_ON_OOM_KILL", value_name = "BOOL", default_value_t = true)]
    #[arg(action = clap::ArgAction::Set)]
    stop_on_oom_kill: bool,
    /// Stop growth while tasks stall for CPU more than this share of the time, and most of it is in use
    #[arg(long, env = "PLIMSOLL_CPU_STALL_LIMIT", value_name = "SHARE", default_value_t = 0.25, value_parser = share)]
    cpu_stall_limit: f64,
    /// The same for memory
    #[arg(long, env = "PLIMSOLL_MEMORY_STALL_LIMIT", value_name = "SHARE", default_value_t = 0.1, value_parser = share)]
    memory_stall_limit: f64,
    /// For target-load: the share of the CPUs that should be in use
    #[arg(long, env = "PLIMSOLL_CPU_TARGET_LOAD", value_name = "SHARE", value_parser = share)]
    #[arg(default_value_t = TargetLoad::katalysts(Resource::Cpu).target)]
    cpu_target_load: f64,
    /// The same for memory
    #[arg(long, env = "PLIMSOLL_MEMORY_TARGET_LOAD", value_name = "SHARE", value_parser = share)]
    #[arg(default_value_t = TargetLoad::katalysts(Resource::Memory).target)]
    memory_target_load: f64,
    /// For target-load: the share of its CPU request that a new pod is taken to use
    #[arg(long, env = "PLIMSOLL_CPU_ASSUMED_LOAD", value_name = "SHARE", value_parser = share)]
    #[arg(default_value_t = TargetLoad::katalysts(Resource::Cpu).assumed)]
    cpu_assumed_load: f64,
    /// The same for memory
    #[arg(long, env = "PLIMSOLL_MEMORY_ASSUMED_LOAD", value_name = "SHARE", value_parser = share)]
    #[arg(default_value_t = TargetLoad::katalysts(Resource::Memory).assumed)]
    memory_assumed_load: f64,
}

impl EstimatorOptions {
    pub(crate) fn overlaid(&self, wanted: EstimatorSettings) -> Result<Self, String> {
        let cpu = wanted.cpu.unwrap_or_default();
        let memory = wanted.memory.unwrap_or_default();
        let share = |field: &str, wish: Option<f64>, flag| {
            wish.map_or(Ok(flag), |wish| in_range(wish).map_err(|hint| format!("estimator.{field} is {wish}; {hint}")))
        };
        Ok(Self {
            estimator: wanted.method.unwrap_or(self.estimator),
            warm_up: duration("estimator.warmUp", wanted.warm_up, Duration::ZERO)?.unwrap_or(self.warm_up),
            sample_interval: duration("estimator.sampleInterval", wanted.sample_interval, SHORTEST_SAMPLE)?
                .unwrap_or(self.sample_interval),
            stop_on_oom_kill: wanted.stop_on_oom_kill.unwrap_or(self.stop_on_oom_kill),
            cpu_stall_limit: share("cpu.stallLimit", cpu.stall_limit, self.cpu_stall_limit)?,
            memory_stall_limit: share("memory.stallLimit", memory.stall_limit, self.memory_stall_limit)?,
            cpu_target_load: share("cpu.targetLoad", cpu.target_load, self.cpu_target_load)?,
            memory_target_load: share("memory.targetLoad", memory.target_load, self.memory_target_load)?,
            cpu_assumed_load: share("cpu.assumedLoad", cpu.assumed_load, self.cpu_assumed_load)?,
            memory_assumed_load: share("memory.assumedLoad", memory.assumed_load, self.memory_assumed_load)?,
        })
    }

    pub(crate) fn is_on(&self) -> bool {
        self.estimator != EstimatorMethod::Off
    }

    pub(crate) fn interval(&self) -> Duration {
        self.sample_interval.min(self.warm_up / 5).clamp(SHORTEST_SAMPLE, LONGEST_SAMPLE)
    }

    pub(crate) fn pressure_limits(&self) -> PressureLimits {
        let stalls = PerResource { cpu: self.cpu_stall_limit, memory: self.memory_stall_limit };
        PressureLimits { stalls, stop_on_oom_kill: self.stop_on_oom_kill }
    }

    /// With its name.
    pub(crate) fn method(&self, resource: Resource) -> (Method, &'static str) {
        let (target, assumed) = match resource {
            Resource::Cpu => (self.cpu_target_load, self.cpu_assumed_load),
            Resource::Memory => (self.memory_target_load, self.memory_assumed_load),
        };
        match self.estimator {
            EstimatorMethod::TargetLoad => (Method::TargetLoad(TargetLoad { target, assumed }), "target-load"),
            EstimatorMethod::Peak | EstimatorMethod::Off => (Method::Peak, "peak"),
        }
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    in_range(text.parse().unwrap_or(f64::NAN))
}

fn in_range(share: f64) -> Result<f64, &'static str> {
    (0.01..=1.0).contains(&share).then_some(share).ok_or("write a share from 0.01 to 1, such as 0.6 for 60%")
}
