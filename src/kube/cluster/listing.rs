//! Merges a list with the watch that runs beside it.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use super::{
    index::Index,
    kinds::{Item, Kind},
};
use crate::model::time::Moment;

/// The objects that the list or the watch has brought so far. Only their hashes are kept, as there may be 150,000.
#[derive(Default)]
pub struct Listing {
    seen: HashSet<u64>,
    hasher: RandomState,
}

impl Listing {
    pub fn note_watched<K: Kind>(&mut self, object: &Item<K>) {
        self.seen.insert(self.hash(&object.metadata.namespace, K::key(object)));
    }

    /// False if the watch has already spoken of the object, since a page may be older than that.
    pub fn admit_listed<K: Kind>(&mut self, object: &Item<K>) -> bool {
        self.seen.insert(self.hash(&object.metadata.namespace, K::key(object)))
    }

    /// Removes what has gone since the last list. An empty `scope` is every namespace.
    pub fn remove_missing<K: Kind>(&self, index: &mut Index, scope: &str, now: Moment) {
        for (name, namespace) in index.namespaces().filter(|(name, _)| scope.is_empty() || *name == scope) {
            for key in K::keys(namespace).iter().filter(|key| !self.seen.contains(&self.hash(name, key))) {
                K::remove(namespace, key, now);
            }
        }
    }

    fn hash(&self, namespace: &str, key: &str) -> u64 {
        self.hasher.hash_one((namespace, key))
    }
}
