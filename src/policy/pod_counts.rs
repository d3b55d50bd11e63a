//! Counts a workload's pods by what is known of them, and adds them up into replicas.

use crate::model::{
    error::SilentPod,
    observation::{NoSampleReason, Observation, ObservedPod},
    pod::{Phase, Pod},
    replica::Replica,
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

impl PodCounts {
    /// `means` has each pod's own mean, in the order of the observation's pods.
    pub fn take(observation: &Observation, means: &[Result<Milli, NoSampleReason>]) -> Self {
        let (pods, pods_per_replica) = (&observation.pods, observation.pods_per_replica);
        let ready = || pods.iter().zip(means).filter(|(pod, _)| pod.phase != Phase::Gone && pod.ready.holds());
        let measured =
            |(pod, mean): &(&ObservedPod, &Result<Milli, _>)| mean.as_ref().ok().copied().filter(|_| pod.is_serving());
        let mut counts = Self {
            live: pods.iter().filter(|pod| pod.phase == Phase::Live).count() as u32,
            ready: ready().count() as u32,
            serving: pods.iter().filter(|pod| pod.is_serving()).count() as u32,
            measured: ready().filter_map(|pod| measured(&pod)).count() as u32,
            sum: ready().filter_map(|pod| measured(&pod)).sum(),
            ..Self::default()
        };
        ready()
            .filter_map(|(pod, mean)| Some((pod, mean.as_ref().err()?)))
            .for_each(|(pod, why)| counts.add_silent(pod, why));

        let replicas = Replica::all(ready(), |(pod, _)| pod.group);
        // A leader and its workers can carry very different loads, so whole groups tell best.
        let groups =
            replicas.iter().filter(|replica| replica.is_group).map(|group| group.members.iter().filter_map(measured));
        let whole_groups = groups.filter(|means| means.clone().count() as u32 >= pods_per_replica);
        counts.mean_per_replica =
            Milli::mean(whole_groups.map(Iterator::sum)).unwrap_or(counts.sum * pods_per_replica / counts.measured);
        let silent = replicas.iter().filter(|replica| replica.members.iter().any(|(_, mean)| mean.is_err()));
        counts.silent_replicas = Replica::count(silent, pods_per_replica);
        counts
    }

    /// For a total that takes the place of the pods' own readings, and is known only for the workload as a whole.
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
}
