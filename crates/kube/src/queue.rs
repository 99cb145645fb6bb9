//! Names that need attention: each once however often it is added, and never two runs of one name at a time.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use crate::{ApiError, Backoff, ThrottledWarning, lock};

/// Names that wait for a reconciler, each with the time at which it is due.
#[derive(Debug)]
pub struct WorkQueue {
    /// What the names are names of. It is a field of every line that their work logs.
    kind: &'static str,
    schedule: Mutex<Schedule>,
    added: Notify,
}

#[derive(Debug, Default)]
struct Schedule {
    by_time: BTreeSet<(Instant, String)>,
    by_name: HashMap<String, Instant>,
}

impl Schedule {
    /// The earlier of two times for one name stands.
    fn add(&mut self, name: &str, at: Instant) {
        if self.by_name.get(name).is_some_and(|&planned| planned <= at) {
            return;
        }
        if let Some(planned) = self.by_name.insert(name.to_owned(), at) {
            self.by_time.remove(&(planned, name.to_owned()));
        }
        self.by_time.insert((at, name.to_owned()));
    }

    /// Takes a name that is due and not `running`, or says when there will be one.
    fn take(&mut self, running: &HashSet<String>, now: Instant) -> Result<String, Option<Instant>> {
        let next = self.by_time.iter().find(|(_, name)| !running.contains(name)).cloned().ok_or(None)?;
        if next.0 > now {
            return Err(Some(next.0));
        }
        self.by_time.remove(&next);
        self.by_name.remove(&next.1);
        Ok(next.1)
    }
}

impl WorkQueue {
    pub fn new(kind: &'static str) -> Self {
        Self { kind, schedule: Mutex::default(), added: Notify::new() }
    }

    pub fn add(&self, name: &str) {
        self.add_after(name, Duration::ZERO);
    }

    pub fn add_after(&self, name: &str, delay: Duration) {
        lock(&self.schedule).add(name, Instant::now() + delay);
        self.added.notify_one();
    }

    /// The names that are waiting, due or not, in order.
    pub fn waiting(&self) -> BTreeSet<String> {
        lock(&self.schedule).by_name.keys().cloned().collect()
    }

    /// Works through the queue for ever. A name whose work fails comes back after a backoff of its own.
    pub async fn run<F>(&self, concurrency: usize, work: impl Fn(String) -> F)
    where
        F: Future<Output = Result<(), ApiError>>,
    {
        let mut tasks = FuturesUnordered::new();
        let mut running = HashSet::new();
        let mut failing = HashMap::<String, (Backoff, ThrottledWarning)>::new();
        loop {
            let mut wake_at = None;
            while running.len() < concurrency {
                let next = lock(&self.schedule).take(&running, Instant::now());
                let Ok(name) = next.map_err(|at| wake_at = at) else { break };
                running.insert(name.clone());
                let task = work(name.clone()).instrument(self.span(&name));
                tasks.push(async move { (name, task.await) });
            }
            tokio::select! {
                Some((name, result)) = tasks.next() => {
                    running.remove(&name);
                    let Err(error) = result else {
                        failing.remove(&name);
                        continue;
                    };
                    let (backoff, warning) = failing.entry(name.clone()).or_default();
                    self.add_after(&name, backoff.next_delay().max(error.retry_after().unwrap_or_default()));
                    if !error.is_conflict() {
                        self.span(&name).in_scope(|| warning.warn(error));
                    }
                }
                () = self.added.notified() => {}
                () = tokio::time::sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => {}
            }
        }
    }

    fn span(&self, name: &str) -> Span {
        tracing::warn_span!("reconcile", kind = %self.kind, key = %name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_handed_out_once_at_its_earliest_time_and_not_while_it_runs() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut schedule = Schedule::default();
        for (name, seconds) in [("a", 5), ("a", 1), ("a", 9), ("b", 2)] {
            schedule.add(name, at(seconds));
        }
        let idle = HashSet::new();
        let busy = HashSet::from(["a".to_owned()]);
        assert_eq!(schedule.take(&idle, at(0)), Err(Some(at(1))));
        assert_eq!(schedule.take(&busy, at(9)), Ok("b".into()));
        assert_eq!(schedule.take(&busy, at(9)), Err(None));
        assert_eq!(schedule.take(&idle, at(9)), Ok("a".into()));
        assert_eq!(schedule.take(&idle, at(9)), Err(None));
    }
}
