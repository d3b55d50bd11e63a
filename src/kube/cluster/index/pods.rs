//! One namespace's pods. Finding a workload's costs as much as it has pods, however many others there are.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use crate::model::{
    pairs::Pairs,
    pod::{KubernetesPod, Phase, Pod, PodGroup, PodOrigin},
    replica,
    selector::Selector,
    time::Moment,
};

/// What the API server says of a pod at one time.
#[derive(Clone, Default)]
pub struct PodUpdate {
    pub name: Box<str>,
    pub uid: Arc<str>,
    pub details: KubernetesPod,
    /// Running and Ready.
    pub ready: bool,
    /// When the pod says that it last became Ready, or ceased to be.
    pub ready_changed: Option<Moment>,
    /// From its creation until then, if it is Ready and no container has restarted.
    pub start_up: Option<Duration>,
    pub terminating: bool,
}

#[derive(Default)]
pub struct PodIndex {
    slots: Vec<Option<Arc<Pod>>>,
    free: Vec<u32>,
    by_uid: HashMap<Arc<str>, u32>,
    /// For the hash of each label with its value, the slots that have it, in order.
    by_label: HashMap<u64, Vec<u32>>,
    hasher: RandomState,
}

impl PodIndex {
    pub fn is_empty(&self) -> bool {
        self.by_uid.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.slots.iter().flatten()
    }

    pub fn uids(&self) -> impl Iterator<Item = &str> {
        self.by_uid.keys().map(|uid| &**uid)
    }

    pub fn apply(&mut self, mut update: PodUpdate, now: Moment) {
        self.share_with_sibling(&mut update.details);
        let (uid, slot) = self.slot_for(update.uid);
        let before = self.slots[slot as usize].take();
        let mut ready = before.as_ref().map(|before| before.ready.clone()).unwrap_or_default();
        // A change that we witness is dated by our own clock, which no node's clock can skew. A pod that is already
        // Ready is believed about since when, so that an agent's history counts.
        let changed = update.ready_changed.filter(|_| before.is_none()).map_or(now, |at| at.min(now));
        ready.set(update.ready, changed);

        // Only a deletion that we witness has a known time.
        update.details.deleted_at = match before.as_deref() {
            Some(before) if before.phase == Phase::Live => update.details.deleted_at,
            before => before.and_then(|before| before.kubernetes()?.deleted_at),
        };
        let labels = &update.details.labels;
        let labels_before = before.as_deref().and_then(labels_of);
        if labels_before != Some(labels) {
            labels_before.inspect(|before| self.unlist(slot, before));
            self.list(slot, labels);
        }
        let group = replica::labels::group(labels).map(|group| PodGroup(self.hasher.hash_one(group)));
        self.slots[slot as usize] = Some(Arc::new(Pod {
            id: uid,
            name: update.name,
            phase: if update.terminating { Phase::Terminating } else { Phase::Live },
            ready,
            // A later spell of being unready is no part of its start.
            start_up: before.and_then(|before| before.start_up).or(update.start_up),
            group,
            origin: PodOrigin::Kubernetes(update.details),
        }));
    }

    /// Pods of one template have the same labels and ports, which are then stored once.
    fn share_with_sibling(&self, details: &mut KubernetesPod) {
        let lists = details.labels.iter().filter_map(|label| self.by_label.get(&self.hasher.hash_one(label)));
        let slot = lists.min_by_key(|slots| slots.len()).and_then(|slots| slots.last());
        let Some(sibling) = slot.and_then(|slot| self.slots[*slot as usize].as_ref()?.kubernetes()) else { return };
        if sibling.labels == details.labels {
            details.labels = sibling.labels.clone();
        }
        if sibling.shutdown == details.shutdown {
            details.shutdown = sibling.shutdown.clone();
        }
        if sibling.network.ports == details.network.ports {
            details.network.ports = sibling.network.ports.clone();
        }
    }

    /// Returns the UID as it is stored, so that it is stored only once.
    fn slot_for(&mut self, uid: Arc<str>) -> (Arc<str>, u32) {
        if let Some((known, slot)) = self.by_uid.get_key_value(&uid) {
            return (known.clone(), *slot);
        }
        let slot = self.free.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.by_uid.insert(uid.clone(), slot);
        (uid, slot)
    }

    /// It stays for as long as a window can reach back to it.
    pub fn leave(&mut self, uid: &str, now: Moment) {
        if let Some(pod) = self.by_uid.get(uid).and_then(|slot| self.slots[*slot as usize].as_mut()) {
            let pod = Arc::make_mut(pod);
            pod.ready.set(false, now);
            pod.phase = Phase::Gone;
            if let PodOrigin::Kubernetes(details) = &mut pod.origin {
                details.ended_at.get_or_insert(now);
            }
        }
    }

    pub fn forget_before(&mut self, from: Moment) {
        for slot in 0..self.slots.len() as u32 {
            if let Some(pod) = self.slots[slot as usize].take_if(|pod| !pod.matters_after(from)) {
                labels_of(&pod).inspect(|labels| self.unlist(slot, labels));
                self.by_uid.remove(&pod.id);
                self.free.push(slot);
            }
        }
    }

    fn list(&mut self, slot: u32, labels: &Pairs) {
        for label in labels.iter() {
            let slots = self.by_label.entry(self.hasher.hash_one(label)).or_default();
            if let Err(place) = slots.binary_search(&slot) {
                slots.insert(place, slot);
            }
        }
    }

    fn unlist(&mut self, slot: u32, labels: &Pairs) {
        for hash in labels.iter().map(|label| self.hasher.hash_one(label)) {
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
    pub fn select<'a>(&'a self, selector: &'a Selector) -> impl Iterator<Item = &'a Arc<Pod>> {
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
            .filter_map(|slot| self.slots[slot as usize].as_ref())
            .filter(|pod| labels_of(pod).is_some_and(|labels| selector.matches(labels)))
    }
}

fn labels_of(pod: &Pod) -> Option<&Pairs> {
    Some(&pod.kubernetes()?.labels)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::STEP;

    const NOW: Moment = Moment(60_000);

    fn pod(uid: &str, app: &str) -> PodUpdate {
        let details =
            KubernetesPod { labels: [("app", app), ("team", "ml")].into_iter().collect(), ..KubernetesPod::default() };
        PodUpdate { uid: uid.into(), details, ready: true, ..PodUpdate::default() }
    }

    #[test]
    fn a_departed_pod_is_forgotten_once_no_window_reaches_it() {
        let mut pods = PodIndex::default();
        pods.apply(pod("a", "chat"), Moment(0));
        pods.leave("a", NOW);
        pods.forget_before(NOW - STEP);
        assert_eq!(pods.uids().count(), 1);
        pods.forget_before(NOW);
        assert!(pods.is_empty());
    }

    #[test]
    fn selection_follows_changes_of_labels_and_reused_slots() {
        let mut pods = PodIndex::default();
        [("a", "chat"), ("b", "chat"), ("c", "render"), ("a", "render")]
            .into_iter()
            .for_each(|(uid, app)| pods.apply(pod(uid, app), NOW));
        pods.leave("b", NOW);
        pods.forget_before(NOW);
        pods.apply(pod("d", "embed"), NOW);
        for (selector, expected) in [
            ("app=chat", ""),
            ("team=ml,app=render", "ac"),
            ("app in (embed,embed,x)", "d"),
            ("app!=render", "d"),
            ("team", "adc"),
        ] {
            assert_eq!(
                pods.select(&selector.parse().unwrap()).map(|pod| &*pod.id).collect::<String>(),
                expected,
                "{selector}"
            );
        }
    }
}
