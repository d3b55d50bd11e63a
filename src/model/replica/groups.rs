//! Replicas that span several pods, as a LeaderWorkerSet's do, when no `podSelector` says how to count them.
//!
//! A group counts like one pod that has all of the group's GPUs and pages. So a target means the same for a replica of
//! any size. A group is Ready while all of its pods are.

use std::sync::Arc;

use super::Replica;
use crate::model::{
    metric::EngineMetric,
    observation::{NoSampleReason, ObservedPod, PodReadings},
    pod::{Phase, Pod},
    time::{Moment, Spans},
    trigger::{Aggregation, Signal},
};

pub const SET_LABEL: &str = "leaderworkerset.sigs.k8s.io/name";
pub const GROUP_LABEL: &str = "leaderworkerset.sigs.k8s.io/group-index";
pub const WORKER_LABEL: &str = "leaderworkerset.sigs.k8s.io/worker-index";
pub const REVISION_LABEL: &str = "leaderworkerset.sigs.k8s.io/template-revision-hash";

/// The pods as they are, for people. A decision sees what `combine` makes of them.
#[derive(Clone, Debug)]
pub struct Groups {
    pub pods: Vec<ObservedPod>,
    pub size: u32,
    /// No worker has shown a metrics page, as under tensor or pipeline parallelism.
    are_workers_headless: bool,
}

pub fn is_worker(pod: &Pod) -> bool {
    pod.kubernetes().is_some_and(|details| super::labels::is_worker(&details.labels))
}

fn size_of(pod: &Pod) -> usize {
    pod.kubernetes().map_or(1, |details| details.group_size.max(1).into())
}

fn has_page(pod: &ObservedPod) -> bool {
    pod.readings.has_had_page || pod.readings.samples.iter().any(|(_, value)| value.is_ok())
}

impl Groups {
    pub fn new(pods: Vec<ObservedPod>, signal: &Signal) -> Self {
        let live = pods.iter().filter(|pod| pod.phase == Phase::Live);
        let size = live.map(|pod| size_of(pod)).max().unwrap_or(1) as u32;
        let are_workers_headless = signal.is_from_pages() && !pods.iter().any(|pod| is_worker(pod) && has_page(pod));
        Self { pods, size, are_workers_headless }
    }

    /// Whether it is a worker with no requests to show. Workers share one template, so one with a page shows that the
    /// others should answer too, though not all ranks have gauges.
    pub fn is_headless(&self, pod: &ObservedPod) -> bool {
        is_worker(pod)
            && match pod.readings.samples.last() {
                Some((_, Err(NoSampleReason::Unreachable(_)))) => false,
                Some((_, Err(NoSampleReason::NoSeries(_)))) => !has_page(pod),
                _ => self.are_workers_headless,
            }
    }

    /// The pods that a decision counts, and how many of them make a replica.
    pub fn combine(&self, signal: &Signal, aggregation: Aggregation) -> (Vec<ObservedPod>, u32) {
        // Workers that take requests themselves each have a batch of their own, which the learner has to see apart.
        let has_server = |pod: &ObservedPod| is_worker(pod) && has_page(pod);
        let keeps_workers = signal.is_learned()
            && self.pods.iter().any(has_server)
            && !self.pods.iter().any(|pod| pod.readings.is_follower);
        let how = match signal {
            Signal::Gpu(_) => aggregation,
            Signal::Engine(EngineMetric::KvCacheUsed | EngineMetric::QueueWaitMs) => Aggregation::Avg,
            _ => Aggregation::Sum,
        };
        let mut combined = Vec::new();
        for Replica { members, .. } in &Replica::all(&self.pods, |pod| pod.group) {
            // A leader that only routes has no GPU, and that is no silence.
            let some_request_gpus = members.iter().any(|member| member.requested_gpus() > 0);
            let is_counted = |member: &&ObservedPod| match signal {
                Signal::Gpu(_) => !some_request_gpus || member.requested_gpus() > 0,
                _ => !self.is_headless(member),
            };
            let counted: Vec<&ObservedPod> = members.iter().copied().filter(is_counted).collect();
            for pod in members.iter().filter(|pod| keeps_workers || !is_worker(pod)) {
                let readings = match keeps_workers || counted.iter().all(|member| member.id == pod.id) {
                    true => pod.readings.clone(),
                    false => with_workers(first_counted(pod, &counted), &counted, how),
                };
                combined.push(ObservedPod { record: as_part_of_group(pod, members), readings });
            }
        }
        (combined, if keeps_workers { self.size } else { 1 })
    }
}

/// `members` has the pods of every group that has had this index, such as the old and the new one in a restart.
fn as_part_of_group(pod: &Pod, members: &[&ObservedPod]) -> Arc<Pod> {
    let mut changes: Vec<Moment> = members.iter().flat_map(|member| member.ready.changes()).collect();
    changes.sort();
    let mut ready = Spans::default();
    for at in changes {
        let ready_members = members.iter().filter(|member| member.ready.contains(at)).count();
        ready.set(pod.ready.contains(at) && ready_members >= size_of(pod), at);
    }
    let live = members.iter().filter(|member| member.phase == Phase::Live);
    let start_up = live.map(|member| member.start_up).max().flatten().filter(|_| ready.holds());
    Arc::new(Pod { ready, start_up, ..pod.clone() })
}

/// The leader, or else a worker that has ended or not, as the leader has.
fn first_counted<'a>(leader: &'a ObservedPod, counted: &[&'a ObservedPod]) -> &'a ObservedPod {
    let has_ended = |pod: &ObservedPod| pod.phase == Phase::Gone;
    let best = counted.iter().min_by_key(|pod| (pod.id != leader.id, has_ended(pod) != has_ended(leader)));
    best.copied().unwrap_or(leader)
}

/// Each of `first`'s samples, with the other workers' of the same time. Without one of those, the group is silent.
fn with_workers(first: &ObservedPod, members: &[&ObservedPod], how: Aggregation) -> PodReadings {
    let workers = |at: Moment| {
        members.iter().filter(move |member| is_worker(member) && member.id != first.id && member.ready.contains(at))
    };
    let mut readings = first.readings.clone();
    for (at, value) in &mut readings.samples {
        let Ok(own) = *value else { continue };
        let of_worker = |worker: &&ObservedPod| worker.readings.value_at(*at).ok_or_else(|| why_silent(worker, *at));
        let values: Result<Vec<_>, _> = workers(*at).map(of_worker).collect();
        *value = values.map(|values| how.apply(values.into_iter().chain([own])).unwrap_or(own));
    }
    readings.batch.retain_mut(|sample| {
        let at = sample.at;
        (1..).zip(workers(at)).all(|(pods, worker)| {
            let own = worker.readings.batch.iter().min_by_key(|own| own.at.0.abs_diff(at.0));
            let own = own.filter(|own| at.since(own.at).max(own.at.since(at)) <= worker.readings.fresh);
            own.map(|own| sample.add_follower(own, pods)).is_some()
        })
    });
    readings
}

fn why_silent(worker: &ObservedPod, at: Moment) -> NoSampleReason {
    let latest = worker.readings.latest_at(at).and_then(|value| value.as_ref().err());
    match latest.unwrap_or(&worker.readings.silence_reason) {
        passing @ (NoSampleReason::Pending | NoSampleReason::Settling) => passing.clone(),
        lasting if lasting.is_lasting() => lasting.clone(),
        why => NoSampleReason::Fault(format!("its worker {}: {why}", worker.name).into()),
    }
}
