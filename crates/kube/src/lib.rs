//! What both daemons need, and no feature of either.
//!
//! This crate is a part of the `plimsoll` binary and has no stable API of its own.

mod backoff;
mod client;
mod disk;
mod error;
mod health;
mod lease;
mod list;
mod queue;
mod rate_limiter;
mod server;
mod warning;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use backoff::Backoff;
pub use client::{ClusterOptions, ConnectError, Connection, client_verifying_with, split_user};
pub use disk::{Checkpoint, replace_file};
pub use error::{ApiCall, ApiError, causes};
pub use health::{Check, Health};
pub use lease::{Election, Leader, Leadership};
pub use list::for_each;
use plimsoll_core::Timestamp;
pub use queue::WorkQueue;
pub use rate_limiter::RateLimiter;
pub use server::{ListenError, Listener};
pub use warning::ThrottledWarning;
pub use watch::{Change, Freshness, watch, watch_one};

/// The wall clock.
pub fn now() -> Timestamp {
    k8s_openapi::jiff::Timestamp::now().into()
}

/// Locks `mutex`. Poisoning is ignored: a task that panicked must not take the others down with it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Stores `value`, and wakes the receivers only if it has changed.
pub fn publish<T: PartialEq>(channel: &tokio::sync::watch::Sender<T>, value: T) -> bool {
    channel.send_if_modified(|held| {
        let changed = *held != value;
        *held = value;
        changed
    })
}

/// Reads a flag such as `90s` or `1h30m`. The upper bound keeps arithmetic on clocks from overflowing.
pub fn parse_duration(text: &str, least: Duration) -> Result<Duration, String> {
    let allowed = least..=Duration::from_secs(3650 * 86_400);
    let duration = humantime::parse_duration(text).ok().filter(|duration| allowed.contains(duration));
    duration.ok_or_else(|| format!("write a duration from {least:?} to 3650d, such as 90s or 1h30m"))
}

/// Reads the name of an object, which goes into URLs and selectors as it is.
pub fn parse_name(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    let is_name =
        (1..=253).contains(&text.len()) && text.chars().all(is_allowed) && text.trim_matches(['-', '.']) == text;
    is_name
        .then(|| text.to_owned())
        .ok_or_else(|| "write a name as kubectl shows it: lower-case letters, digits, '-' and '.'".into())
}
