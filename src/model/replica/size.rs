//! How many pods make one replica, where `podSelector` picks several for each.
//!
//! Too small a size would hide an overload, so a missing pod must never lower it.

use std::{sync::Arc, time::Duration};

use super::Replica;
use crate::model::{
    observation::Replicas,
    pod::{Phase, Pod},
    time::Moment,
};

/// A smaller size is believed once it has been steady for this long. Until then, pods are more likely missing.
const TIME_TO_SHRINK: Duration = Duration::from_secs(300);

/// A larger one is believed sooner, but not while the pods of a removed replica may only be slow to go.
const TIME_TO_GROW: Duration = Duration::from_secs(30);

/// What is remembered from when the workload was last steady.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicaSize {
    steady: Option<u32>,
    /// Another size, and since when it has been steady.
    candidate: Option<(u32, Moment)>,
}

impl ReplicaSize {
    pub fn update(&mut self, pods: &[Arc<Pod>], replicas: Replicas, now: Moment) {
        let Some(size) = steady_size(pods, replicas) else {
            self.candidate = None;
            return;
        };
        let since = self.candidate.filter(|(candidate, _)| *candidate == size).map_or(now, |(_, since)| since);
        self.candidate = Some((size, since));
        let time_needed =
            self.steady.map_or(Duration::ZERO, |known| if size < known { TIME_TO_SHRINK } else { TIME_TO_GROW });
        if now.since(since) >= time_needed {
            self.steady = Some(size);
        }
    }

    /// Labels tell best, then the memory. With neither, 7 pods for 4 replicas are taken for 2 each.
    pub fn pods_per_replica(&self, pods: &[Arc<Pod>], replicas: Replicas) -> u32 {
        let Replicas::Scale { spec, status } = replicas else { return 1 };
        let (live_pods, replicas) = (live(pods).count() as u32, spec.max(status).max(1));
        let at_least = match (largest_group(pods), self.steady) {
            // A replica can have several groups, as when the selector picks a prefill set and a decode set.
            (Some(largest), _) => largest.max(live_pods / replicas),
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
    let groups = Replica::all(live(pods), |pod| pod.group).into_iter().filter(|replica| replica.is_group);
    groups.map(|group| group.members.len() as u32).max()
}

/// A workload is steady when it is not changing, all its pods are Ready, and they divide evenly.
fn steady_size(pods: &[Arc<Pod>], replicas: Replicas) -> Option<u32> {
    let Replicas::Scale { spec, status } = replicas else { return None };
    let live_pods = live(pods).count() as u32;
    let is_steady =
        spec == status && live_pods > 0 && live_pods.is_multiple_of(spec) && live(pods).all(|pod| pod.ready.holds());
    is_steady.then(|| largest_group(pods).unwrap_or(1).max(live_pods / spec))
}
