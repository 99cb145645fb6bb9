//! The objects of one watch, with the controller's own writes showing before the watch brings them.

use std::collections::{BTreeMap, BTreeSet};

use kube::{Resource, ResourceExt};
use plimsoll_kube::{ApiError, Change};

/// What is kept of an object.
pub(super) struct Versioned<K, T> {
    key: K,
    version: u64,
    value: T,
}

impl<K, T> Versioned<K, T> {
    pub(super) fn new<R: Resource>(object: R, key: K, digest: impl FnOnce(R) -> T) -> Self {
        let version = object.resource_version().and_then(|text| text.parse().ok()).unwrap_or_default();
        Self { key, version, value: digest(object) }
    }
}

pub(super) struct Store<K, T> {
    objects: BTreeMap<K, (u64, T)>,
    /// The latest version that the watch has brought.
    seen: u64,
    /// `None` until the watch has said something.
    view: Option<Result<(), ApiError>>,
}

impl<K, T> Default for Store<K, T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), seen: 0, view: None }
    }
}

impl<K: Ord + Clone, T> Store<K, T> {
    pub(super) fn is_complete(&self) -> bool {
        self.view == Some(Ok(()))
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.view.is_none()
    }

    pub(super) fn fault(&self) -> Option<&ApiError> {
        self.view.as_ref()?.as_ref().err()
    }

    /// The cluster has no such kind, or keeps it from the controller. Waiting will not help.
    pub(super) fn is_out_of_reach(&self) -> bool {
        self.fault().is_some_and(|fault| fault.is_kind_missing() || fault.is_forbidden())
    }

    pub(super) fn get(&self, key: &K) -> Option<&T> {
        self.objects.get(key).map(|(_, value)| value)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&K, &T)> {
        self.objects.iter().map(|(key, (_, value))| (key, value))
    }

    /// All objects, or `only` some.
    pub(super) fn select<'a>(&'a self, only: Option<&'a BTreeSet<K>>) -> Vec<(&'a K, &'a T)> {
        match only {
            Some(keys) => keys.iter().filter_map(|key| Some((key, self.get(key)?))).collect(),
            None => self.iter().collect(),
        }
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, value)| value)
    }

    /// Returns the keys that may have changed.
    pub(super) fn apply(&mut self, change: Change<Versioned<K, T>>) -> Vec<K> {
        let (Versioned { key, version, value }, is_deleted) = match change {
            Change::Applied(object) => (object, false),
            Change::Deleted(object) => (object, true),
            Change::Lost(error) => {
                self.view = Some(Err(error));
                return Vec::new();
            }
            Change::Listed(objects) => {
                self.seen = objects.iter().map(|object| object.version).max().unwrap_or(0);
                self.view = Some(Ok(()));
                let listed = objects.into_iter().map(|object| (object.key, (object.version, object.value)));
                let earlier = std::mem::replace(&mut self.objects, listed.collect());
                return earlier.into_keys().chain(self.objects.keys().cloned()).collect();
            }
        };
        self.seen = version;
        match self.objects.get(&key) {
            Some((held, _)) if *held > version => return Vec::new(),
            _ if is_deleted => self.objects.remove(&key),
            _ => self.objects.insert(key.clone(), (version, value)),
        };
        vec![key]
    }

    /// Takes in the reply to a write, unless the watch was faster.
    pub(super) fn remember(&mut self, Versioned { key, version, value }: Versioned<K, T>) {
        if version > self.seen {
            self.objects.insert(key, (version, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(version: u64) -> Versioned<(), u64> {
        Versioned { key: (), version, value: version }
    }

    #[test]
    fn neither_a_late_event_nor_a_late_reply_turns_time_back() {
        let mut store = Store::default();
        store.apply(Change::Listed(vec![at(1)]));
        store.remember(at(3));
        store.apply(Change::Applied(at(2)));
        assert_eq!(store.get(&()), Some(&3));
        store.apply(Change::Deleted(at(5)));
        store.remember(at(4));
        assert_eq!(store.get(&()), None);
    }
}
