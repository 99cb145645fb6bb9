//! Watches that resume after an error, and say when they can be trusted.
//!
//! kube's own watcher resumes too, but it gives no sign of having caught up, and it starts a list afresh when one page
//! fails.

#[cfg(test)]
mod tests;
mod watcher;

use std::fmt::Debug;
use std::future::ready;
use std::time::Instant;

use futures::stream::{self, BoxStream, StreamExt};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use watcher::Watcher;

use crate::ApiError;

/// What a watch reports.
#[derive(Debug)]
pub enum Change<T> {
    /// Everything that exists. The view is current from here on.
    Listed(Vec<T>),
    /// Everything that existed when a list began that was then interrupted. The view is stale until `Resumed`.
    ListedLate(Vec<T>),
    Applied(T),
    Deleted(T),
    /// The view may miss changes until the next `Listed` or `Resumed`.
    Stale(ApiError),
    /// The changes that were missed have been delivered, so the view is current again.
    Resumed,
}

/// How far the view from one watch can be trusted.
#[derive(Clone, Debug, Default)]
pub enum Freshness {
    /// The watch has said nothing yet.
    #[default]
    Awaited,
    Current,
    Stale {
        /// The first of the failures that have followed each other.
        since: Instant,
        /// The last of them.
        error: ApiError,
    },
}

impl Freshness {
    pub fn observe<T>(&mut self, change: &Change<T>) {
        match change {
            Change::Listed(_) | Change::Resumed => *self = Self::Current,
            Change::Stale(error) => {
                let since = match self {
                    // While its kind is missing, a view is known to be empty.
                    Self::Stale { since, error } if !error.is_kind_missing() => *since,
                    _ => Instant::now(),
                };
                *self = Self::Stale { since, error: error.clone() };
            }
            Change::ListedLate(_) | Change::Applied(_) | Change::Deleted(_) => {}
        }
    }

    pub fn is_current(&self) -> bool {
        matches!(self, Self::Current)
    }

    pub fn error(&self) -> Option<&ApiError> {
        if let Self::Stale { error, .. } = self { Some(error) } else { None }
    }
}

/// Follows the objects that a field selector matches, for ever, and keeps only the `digest` of each.
///
/// One object that does not decode as `K` makes the whole view stale, since leaving out a pod would be worse. For a
/// kind whose schema users can loosen, choose a `K` that takes any content.
pub fn watch<K, T>(
    api: Api<K>,
    field_selector: &str,
    what: &str,
    digest: impl Fn(K) -> T + Send + Sync + 'static,
) -> BoxStream<'static, Change<T>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Send + 'static,
{
    let watcher = Watcher::new(api, field_selector, what, Box::new(digest));
    stream::unfold(watcher, |mut watcher| async move { Some((watcher.next().await, watcher)) }).boxed()
}

/// Follows the one object called `name`. Each item is its current state, `None` if it does not exist, or why that is
/// not known.
pub fn watch_one<K, T>(
    api: Api<K>,
    name: &str,
    what: &str,
    digest: impl Fn(K) -> T + Send + Sync + 'static,
) -> BoxStream<'static, Result<Option<T>, ApiError>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    T: Clone + Send + 'static,
{
    let mut freshness = Freshness::default();
    let mut latest = None;
    let current_state = move |change: Change<T>| {
        freshness.observe(&change);
        match change {
            Change::Listed(mut found) | Change::ListedLate(mut found) => latest = found.pop(),
            Change::Applied(object) => latest = Some(object),
            Change::Deleted(_) => latest = None,
            Change::Resumed => {}
            Change::Stale(error) => return ready(Some(Err(error))),
        }
        ready(freshness.is_current().then(|| Ok(latest.clone())))
    };
    watch(api, &format!("metadata.name={name}"), what, digest).filter_map(current_state).boxed()
}
