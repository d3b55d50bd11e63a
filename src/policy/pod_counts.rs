//! Counts a workload's pods by what is known of them, and adds them up into replicas.

use std::collections::BTreeMap;

use crate::model::{
    error::SilentPod,
    observation::{NoSampleReason, Observation},
    pod::{Phase, Pod, PodGroup},
    units::Milli,
};

#[derive(Default)]
pub struct PodCounts {
    /// Not terminating, whether Ready or not.
    pub live: u32,
    /// Ready, terminating ones too: the pods that the HPA counts.
    pub ready: u32,
    /// Ready and not terminating.
    pub serving: u32,
    /// Serving, with fresh data.
    pub measured: u32,
    /// The measured pods' own means, added up.
    pub sum: Milli,
    /// What a measured replica carries on average.
    pub mean_per_replica: Milli,
    /// Ready, with no fresh data. A draining pod counts, as it may still carry a share of the load.
    pub silent: u32,
    /// The replicas that the silent pods keep. A pod with no group keeps its share of one.
    pub silent_replicas: Milli,
    /// Serving, but for too short a time for the source to tell its load from its start.
    pub settling: u32,
    pub example: Option<SilentPod>,
    pub unsupported: Option<SilentPod>,
}

/// The pods of one labelled replica.
#[derive(Default)]
struct GroupCounts {
    measured: u32,
    sum: Milli,
    silent: u32,
}

impl PodCounts {
    /// `means` has each pod's own mean, in the order of the observation's pods.
    pub fn take(observation: &Observation, means: &[Result<Milli, NoSampleReason>]) -> Self {
        let mut counts = Self::default();
        let mut groups: BTreeMap<PodGroup, GroupCounts> = BTreeMap::new();
        for (pod, mean) in observation.pods.iter().zip(means) {
            let live = pod.phase == Phase::Live;
            counts.live += u32::from(live);
            if pod.phase == Phase::Gone || !pod.ready.holds() {
                continue;
            }
            counts.ready += 1;
            counts.serving += u32::from(live);
            let mut no_group = GroupCounts::default();
            let group = pod.group.map_or(&mut no_group, |group| groups.entry(group).or_default());
            match mean {
                Ok(mean) if live => {
                    (counts.measured, counts.sum) = (counts.measured + 1, counts.sum + *mean);
                    (group.measured, group.sum) = (group.measured + 1, group.sum + *mean);
                }
                Ok(_) => {}
                Err(reason) => {
                    group.silent += 1;
                    counts.add_silent(pod, reason);
                }
            }
        }
        counts.add_up_replicas(&groups, observation.pods_per_replica);
        counts
    }

    /// A goal's pods report requests, but its total is in other units, and is known only for the workload as a whole.
    pub fn share_evenly(&mut self, total: Milli, pods_per_replica: u32) {
        self.sum = Milli::ZERO;
        self.mean_per_replica = total * pods_per_replica / self.serving;
    }

    fn add_silent(&mut self, pod: &Pod, reason: &NoSampleReason) {
        let live = pod.phase == Phase::Live;
        self.silent += 1;
        self.settling += u32::from(live && *reason == NoSampleReason::Settling);
        let silent = || SilentPod { name: pod.to_string(), why: reason.clone() };
        self.example.get_or_insert_with(silent);
        if live && reason.is_lasting() {
            self.unsupported.get_or_insert_with(silent);
        }
    }

    fn add_up_replicas(&mut self, groups: &BTreeMap<PodGroup, GroupCounts>, pods_per_replica: u32) {
        // A leader and its workers can carry very different loads, so whole groups tell best.
        let whole_groups = groups.values().filter(|group| group.measured >= pods_per_replica);
        let from_single_pods = self.sum * pods_per_replica / self.measured;
        self.mean_per_replica = Milli::mean(whole_groups.map(|group| group.sum)).unwrap_or(from_single_pods);

        let silent_groups = groups.values().filter(|group| group.silent > 0).count() as u64;
        let silent_without_group = self.silent - groups.values().map(|group| group.silent).sum::<u32>();
        self.silent_replicas =
            Milli::whole(silent_groups) + Milli::whole(silent_without_group.into()) / pods_per_replica;
    }
}
