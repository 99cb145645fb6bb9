//! The objects of one watch, with the controller's own writes showing before the watch brings them.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::{Resource, ResourceExt};
use plimsoll_kube::{Change, Freshness};

/// What is kept of an object.
pub(crate) struct Versioned<K, T> {
    key: K,
    version: u64,
    value: T,
}

impl<K, T> Versioned<K, T> {
    pub(crate) fn new<R: Resource>(object: R, key: K, digest: impl FnOnce(R) -> T) -> Self {
        Self { key, version: version_of(&object).unwrap_or_default(), value: digest(object) }
    }
}

impl<T> Versioned<String, Arc<T>> {
    /// For an object that comes from no watch. It replaces any other of its name.
    pub(crate) fn latest(name: &str, value: impl Into<Arc<T>>) -> Self {
        Self { key: name.into(), version: u64::MAX, value: value.into() }
    }
}

fn version_of(object: &impl Resource) -> Option<u64> {
    object.resource_version()?.parse().ok()
}

/// The objects of one kind, by key.
pub(crate) struct Store<K, T> {
    objects: BTreeMap<K, (u64, T)>,
    /// The latest version that the watch has brought.
    seen: u64,
    freshness: Freshness,
}

impl<K, T> Default for Store<K, T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), seen: 0, freshness: Freshness::Awaited }
    }
}

impl<T> Store<String, Arc<T>> {
    /// What is held of `object`, if that is of this very version.
    pub(super) fn unchanged(&self, object: &impl Resource) -> Option<Versioned<String, Arc<T>>> {
        let (key, (version, value)) = self.objects.get_key_value(object.meta().name.as_ref()?)?;
        (version_of(object) == Some(*version)).then(|| Versioned {
            key: key.clone(),
            version: *version,
            value: value.clone(),
        })
    }
}

impl<K: Ord + Clone, T> Store<K, T> {
    pub(crate) fn freshness(&self) -> &Freshness {
        &self.freshness
    }

    pub(crate) fn is_current(&self) -> bool {
        self.freshness.is_current()
    }

    /// The cluster has no such kind, or keeps it from the controller. Waiting will not help.
    pub(crate) fn is_out_of_reach(&self) -> bool {
        self.freshness.error().is_some_and(|error| error.is_kind_missing() || error.is_forbidden())
    }

    pub(crate) fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&T>
    where
        K: Borrow<Q>,
    {
        self.objects.get(key).map(|(_, value)| value)
    }

    pub(super) fn get_mut(&mut self, key: &K) -> Option<&mut T> {
        self.objects.get_mut(key).map(|(_, value)| value)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &K> {
        self.objects.keys()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &T)> {
        self.objects.iter().map(|(key, (_, value))| (key, value))
    }

    /// All objects, or `only` some.
    pub(crate) fn select<'a>(&'a self, only: Option<&'a BTreeSet<K>>) -> Vec<(&'a K, &'a T)> {
        match only {
            Some(keys) => keys.iter().filter_map(|key| Some((key, self.get(key)?))).collect(),
            None => self.iter().collect(),
        }
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.iter().map(|(_, value)| value)
    }

    /// Returns each key that may have changed, with the value that it had.
    pub(crate) fn apply(&mut self, change: Change<Versioned<K, T>>) -> Vec<(K, Option<T>)> {
        self.freshness.observe(&change);
        let (Versioned { key, version, value }, is_deleted) = match change {
            Change::Applied(object) => (object, false),
            Change::Deleted(object) => (object, true),
            Change::Listed(objects) | Change::ListedLate(objects) => return self.replace(objects),
            Change::Stale(_) | Change::Resumed => return Vec::new(),
        };
        self.seen = version;
        let old = match self.objects.get(&key) {
            Some((held, _)) if *held > version => return Vec::new(),
            _ if is_deleted => self.objects.remove(&key),
            _ => self.objects.insert(key.clone(), (version, value)),
        };
        vec![(key, old.map(|(_, value)| value))]
    }

    fn replace(&mut self, listed: Vec<Versioned<K, T>>) -> Vec<(K, Option<T>)> {
        self.seen = listed.iter().map(|object| object.version).max().unwrap_or(0);
        let mut earlier = std::mem::take(&mut self.objects);
        let mut changed = Vec::new();
        for Versioned { key, version, value } in listed {
            changed.push((key.clone(), earlier.remove(&key).map(|(_, old)| old)));
            self.objects.insert(key, (version, value));
        }
        changed.extend(earlier.into_iter().map(|(key, (_, gone))| (key, Some(gone))));
        changed
    }

    /// Takes in the reply to a write, unless the watch was faster.
    pub(crate) fn remember(&mut self, Versioned { key, version, value }: Versioned<K, T>) {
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
    fn a_deletion_that_only_a_fresh_list_shows_is_not_missed() {
        let mut store = Store::default();
        store.apply(Change::Listed(vec![at(1)]));
        assert_eq!(store.apply(Change::Listed(Vec::new())), [((), Some(1))]);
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
