use std::num::NonZeroU32;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::lock;

const BURST: Duration = Duration::from_secs(1);

/// Spaces requests to a steady rate, after a burst of up to one second's worth.
#[derive(Debug)]
pub struct RateLimiter {
    interval: Duration,
    /// When the requests let through so far will have been paid for.
    paid_until: Mutex<Instant>,
}

impl RateLimiter {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { interval: Duration::from_secs(1) / per_second.get(), paid_until: Mutex::new(Instant::now()) }
    }

    pub async fn wait(&self) {
        let delay = self.reserve(Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
    }

    /// Lets no further request through for this long, and no burst after it.
    pub fn hold_back(&self, pause: Duration) {
        let mut paid_until = lock(&self.paid_until);
        *paid_until = (*paid_until).max(Instant::now() + BURST + pause);
    }

    fn reserve(&self, now: Instant) -> Duration {
        let mut paid_until = lock(&self.paid_until);
        *paid_until = (*paid_until).max(now) + self.interval;
        paid_until.saturating_duration_since(now + BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lets_a_seconds_worth_through_and_spaces_the_rest() {
        let limiter = RateLimiter::new(NonZeroU32::new(4).unwrap());
        let later = Instant::now() + Duration::from_secs(3600);
        let delays: Vec<_> = (0..6).map(|_| limiter.reserve(later).as_millis()).collect();
        assert_eq!(delays, [0, 0, 0, 0, 250, 500]);
    }
}
