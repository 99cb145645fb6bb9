use std::fmt;
use std::time::{Duration, Instant};

const BETWEEN_WARNINGS: Duration = Duration::from_secs(1);
const REPEAT_AFTER: Duration = Duration::from_secs(300);

/// Logs a lasting fault when it starts and now and then, rather than at every retry.
#[derive(Debug, Default)]
pub struct ThrottledWarning {
    last: Option<(String, Instant)>,
}

impl ThrottledWarning {
    pub fn warn(&mut self, problem: impl fmt::Display) {
        let problem = problem.to_string();
        let pause = |last: &String| if *last == problem { REPEAT_AFTER } else { BETWEEN_WARNINGS };
        if self.last.as_ref().is_none_or(|(last, at)| at.elapsed() >= pause(last)) {
            tracing::warn!("{problem}");
            self.last = Some((problem, Instant::now()));
        }
    }

    /// Logs the recovery, if there was a fault.
    pub fn resolve(&mut self, recovery: impl fmt::Display) {
        if self.last.take().is_some() {
            tracing::info!("{recovery}");
        }
    }
}
