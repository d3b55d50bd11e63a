//! One namespace's pods. Finding a workload's costs as much as it has pods, however many others there are.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use super::{Pod, Tracked};
use crate::core::{selector::Selector, time::Moment};

#[derive(Default)]
pub struct Pods {
    /// Boxed, so that a list that has just doubled does not double the memory.
    slots: Vec<Option<Box<Tracked>>>,
    free: Vec<u32>,
    by_uid: HashMap<Arc<str>, u32>,
    /// For the hash of each label with its value, the slots that have it, in order.
    by_label: HashMap<u64, Vec<u32>>,
    hasher: RandomState,
}

impl Pods {
    pub fn is_empty(&self) -> bool {
        self.by_uid.is_empty()
    }

    pub fn uids(&self) -> impl Iterator<Item = &str> {
        self.by_uid.keys().map(|uid| &**uid)
    }

    fn get(&mut self, uid: &str) -> Option<(u32, &mut Tracked)> {
        let slot = *self.by_uid.get(uid)?;
        Some((slot, self.slots[slot as usize].as_deref_mut()?))
    }

    pub fn apply(&mut self, mut pod: Pod, now: Moment) {
        match self.get(&pod.uid) {
            Some((slot, tracked)) => {
                pod.uid = tracked.pod.uid.clone();
                let before = (tracked.pod.labels != pod.labels).then(|| (tracked.pod.clone(), pod.clone()));
                tracked.update(pod, now);
                if let Some((before, after)) = before {
                    self.unlist(slot, &before);
                    self.list(slot, &after);
                }
            }
            None => {
                let slot = self.free.pop().unwrap_or(self.slots.len() as u32);
                self.slots.resize_with(self.slots.len().max(slot as usize + 1), || None);
                self.by_uid.insert(pod.uid.clone(), slot);
                self.list(slot, &pod);
                self.slots[slot as usize] = Some(Box::new(Tracked::new(pod, now)));
            }
        }
    }

    /// It stays for as long as a window can reach back to it.
    pub fn leave(&mut self, uid: &str, now: Moment) {
        if let Some((_, tracked)) = self.get(uid) {
            tracked.leave(now);
        }
    }

    pub fn forget_before(&mut self, from: Moment) {
        for slot in 0..self.slots.len() as u32 {
            if let Some(tracked) = self.slots[slot as usize].take_if(|tracked| !tracked.matters_after(from)) {
                self.unlist(slot, &tracked.pod);
                self.by_uid.remove(&tracked.pod.uid);
                self.free.push(slot);
            }
        }
    }

    fn list(&mut self, slot: u32, pod: &Pod) {
        for label in pod.labels.iter() {
            let slots = self.by_label.entry(self.hasher.hash_one(label)).or_default();
            if let Err(place) = slots.binary_search(&slot) {
                slots.insert(place, slot);
            }
        }
    }

    fn unlist(&mut self, slot: u32, pod: &Pod) {
        for hash in pod.labels.iter().map(|label| self.hasher.hash_one(label)) {
            let slots = self.by_label.entry(hash).or_default();
            if let Ok(place) = slots.binary_search(&slot) {
                slots.remove(place);
            }
            if slots.is_empty() {
                self.by_label.remove(&hash);
            }
        }
    }

    /// Only a selector that asks for no particular value has to look at every pod.
    pub fn select<'a>(&'a self, selector: &'a Selector) -> impl Iterator<Item = &'a Tracked> {
        let having = |key: &str, value: &String| {
            self.by_label.get(&self.hasher.hash_one((key, value.as_str()))).into_iter().flatten()
        };
        let size =
            |(key, values): &(&str, &[String])| values.iter().map(|value| having(key, value).count()).sum::<usize>();
        let mut slots: Vec<u32> = match selector.required().min_by_key(size) {
            Some((key, values)) => values.iter().flat_map(|value| having(key, value)).copied().collect(),
            None => (0..self.slots.len() as u32).collect(),
        };
        slots.sort_unstable();
        slots.dedup();
        slots
            .into_iter()
            .filter_map(|slot| self.slots[slot as usize].as_deref())
            .filter(|tracked| selector.matches(&tracked.pod.labels))
    }
}
