use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::config::Settings;

/// The timer for looking again when nothing has signalled a change.
#[derive(Clone)]
pub(crate) struct Rescan {
    interval: Interval,
    last: Instant,
}

#[derive(Clone)]
enum Interval {
    Never,
    Fixed(Duration),
    Live(watch::Receiver<Settings>),
}

impl Rescan {
    pub(crate) fn every(interval: Option<Duration>) -> Self {
        Self { interval: interval.map_or(Interval::Never, Interval::Fixed), last: Instant::now() }
    }

    pub(crate) fn following(settings: watch::Receiver<Settings>) -> Self {
        Self { interval: Interval::Live(settings), last: Instant::now() }
    }

    /// Cancelling this does not put the next time off.
    pub(crate) async fn due(&mut self) {
        match &mut self.interval {
            Interval::Never => std::future::pending().await,
            Interval::Fixed(interval) => tokio::time::sleep(interval.saturating_sub(self.last.elapsed())).await,
            Interval::Live(settings) => loop {
                let deadline = self.last + settings.borrow_and_update().rescan_interval;
                tokio::select! {
                    () = sleep_until(deadline) => break,
                    Ok(()) = settings.changed() => {}
                }
            },
        }
        self.last = Instant::now();
    }
}
