use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const DEFAULT_WARM_UP: Duration = Duration::from_secs(300);
const FASTEST: f64 = 300.0;

/// How much faster than the clock an agent's waits pass. A short warm-up sets it, so that a trial takes seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "f64")]
pub struct Pace(f64);

impl Pace {
    pub fn of(warm_up: Duration) -> Self {
        DEFAULT_WARM_UP.div_duration_f64(warm_up).into()
    }

    pub fn factor(self) -> f64 {
        self.0
    }

    /// How long `span` takes at this pace.
    pub fn quicken(self, span: Duration) -> Duration {
        span.div_f64(self.0)
    }
}

impl Default for Pace {
    fn default() -> Self {
        Self(1.0)
    }
}

impl From<f64> for Pace {
    fn from(factor: f64) -> Self {
        if factor.is_nan() { Self::default() } else { Self(factor.clamp(1.0, FASTEST)) }
    }
}
