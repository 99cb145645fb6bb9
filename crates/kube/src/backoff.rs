use std::time::Duration;

/// Delays that double up to a limit, spread a little so that a fleet does not retry in step.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
    failures: u32,
}

impl Backoff {
    pub const fn new(first: Duration, limit: Duration) -> Self {
        Self { first, limit, failures: 0 }
    }

    pub fn next_delay(&mut self) -> Duration {
        let delay = self.full_delay();
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(1.0 - fastrand::f64() / 4.0)
    }

    pub fn is_at_its_limit(&self) -> bool {
        self.full_delay() == self.limit
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }

    fn full_delay(&self) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(self.failures)).min(self.limit)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(100), Duration::from_secs(10))
    }
}
