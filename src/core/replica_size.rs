//! How many pods make one replica, where `podSelector` picks several for each.
//!
//! Too small a size would hide an overload, so a missing pod must never lower it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    observation::Replicas,
    pod::{Phase, Pod, PodGroup},
    time::Moment,
};

/// A smaller size is believed once it has been steady for this long. Until then, pods are more likely missing.
const TIME_TO_SHRINK: Duration = Duration::from_secs(300);

/// What is remembered from when the workload was last steady.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicaSize {
    steady: Option<u32>,
    smaller_since: Option<Moment>,
}

impl ReplicaSize {
    pub fn update(&mut self, pods: &[Arc<Pod>], replicas: Replicas, now: Moment) {
        let Some(size) = steady_size(pods, replicas) else {
            self.smaller_since = None;
            return;
        };
        let is_smaller = self.steady.is_some_and(|known| size < known);
        if !is_smaller || now.since(*self.smaller_since.get_or_insert(now)) >= TIME_TO_SHRINK {
            *self = Self { steady: Some(size), smaller_since: None };
        }
    }

    /// Labels tell best, then the memory. With neither, 7 pods for 4 replicas are taken for 2 each.
    pub fn pods_per_replica(&self, pods: &[Arc<Pod>], replicas: Replicas) -> u32 {
        let Replicas::Scale { spec, status } = replicas else { return 1 };
        let (live_pods, replicas) = (live(pods).count() as u32, spec.max(status).max(1));
        let at_least = match (largest_group(pods), self.steady) {
            (Some(largest), _) => largest,
            (None, Some(_)) => live_pods / replicas,
            (None, None) => live_pods.div_ceil(replicas),
        };
        at_least.max(self.steady.unwrap_or(1))
    }
}

fn live(pods: &[Arc<Pod>]) -> impl Iterator<Item = &Arc<Pod>> {
    pods.iter().filter(|pod| pod.phase == Phase::Live)
}

fn largest_group(pods: &[Arc<Pod>]) -> Option<u32> {
    let mut sizes: BTreeMap<PodGroup, u32> = BTreeMap::new();
    for group in live(pods).filter_map(|pod| pod.group) {
        *sizes.entry(group).or_default() += 1;
    }
    sizes.into_values().max()
}

/// A workload is steady when it is not changing, all its pods are Ready, and they divide evenly.
fn steady_size(pods: &[Arc<Pod>], replicas: Replicas) -> Option<u32> {
    let Replicas::Scale { spec, status } = replicas else { return None };
    let live_pods = live(pods).count() as u32;
    let is_steady =
        spec == status && live_pods > 0 && live_pods.is_multiple_of(spec) && live(pods).all(|pod| pod.ready.holds());
    is_steady.then(|| largest_group(pods).unwrap_or(live_pods / spec))
}
