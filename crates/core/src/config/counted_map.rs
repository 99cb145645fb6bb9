//! A value for each node, kept so that totals take no pass over the nodes.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// A fleet has few distinct values, and each is held once.
#[derive(Clone, Debug, PartialEq)]
pub struct CountedMap<T> {
    by_node: HashMap<String, Arc<T>>,
    counts: BTreeMap<Arc<T>, usize>,
}

impl<T> Default for CountedMap<T> {
    fn default() -> Self {
        Self { by_node: HashMap::new(), counts: BTreeMap::new() }
    }
}

impl<T: Ord> CountedMap<T> {
    pub fn get(&self, node: &str) -> Option<&T> {
        self.by_node.get(node).map(Arc::as_ref)
    }

    /// Each distinct value, in order, with the number of nodes that have it.
    pub fn counts(&self) -> impl Iterator<Item = (&T, usize)> + Clone {
        self.counts.iter().map(|(value, &count)| (value.as_ref(), count))
    }

    pub fn insert(&mut self, node: &str, value: T) {
        self.remove(node);
        let entry = self.counts.entry(Arc::new(value));
        self.by_node.insert(node.to_owned(), Arc::clone(entry.key()));
        *entry.or_default() += 1;
    }

    pub fn remove(&mut self, node: &str) {
        let Some(value) = self.by_node.remove(node) else { return };
        match self.counts.get_mut(&value) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.counts.remove(&value)),
        }
    }
}
