//! A pod's record, with the memory of when it was Ready.

use std::{sync::Arc, time::Duration};

use super::TriggerRequest;
use crate::{
    core::{
        metric::GpuMetric,
        observation::{NoSampleReason, ObservedPod, Phase, PodReadings},
        pairs::Pairs,
        time::{Moment, Spans},
        window,
    },
    gpu::{
        share::{Container, Holder},
        subscription::GpuSubscription,
    },
    sources::{agents::store::SnapshotStore, pods::endpoints::PodNetwork},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub name: Box<str>,
    pub uid: Arc<str>,
    /// Empty until it is scheduled.
    pub node: Arc<str>,
    pub labels: Pairs,
    /// Running and Ready.
    pub ready: bool,
    /// When the pod says that it last became Ready, or ceased to be.
    pub ready_changed: Option<Moment>,
    /// From its creation until then, if it is Ready and no container has restarted.
    pub start_up_seconds: Option<u16>,
    pub terminating: bool,
    /// Container names with the runtime's ids for them.
    pub containers: Pairs,
    pub network: PodNetwork,
}

pub struct Tracked {
    pub pod: Pod,
    pub ready: Spans,
    gone: bool,
}

impl Tracked {
    /// A pod that is already Ready is believed about since when, so that an agent's history counts.
    pub fn new(pod: Pod, now: Moment) -> Self {
        let mut ready = Spans::default();
        ready.set(pod.ready, pod.ready_changed.map_or(now, |at| at.min(now)));
        Self { pod, ready, gone: false }
    }

    /// A change that we witness is dated by our own clock, which no node's clock can skew.
    pub fn update(&mut self, pod: Pod, now: Moment) {
        self.ready.set(pod.ready, now);
        // A later spell of being unready is no part of its start.
        let start_up_seconds = self.pod.start_up_seconds.or(pod.start_up_seconds);
        (self.pod, self.gone) = (Pod { start_up_seconds, ..pod }, false);
    }

    pub fn leave(&mut self, now: Moment) {
        self.ready.set(false, now);
        self.gone = true;
    }

    pub fn matters_after(&self, from: Moment) -> bool {
        !self.gone || self.ready.held_after(from)
    }

    /// Only its own node's reports are looked at, so no node can speak for a pod elsewhere.
    pub fn gpu_track(
        &self,
        ask: &TriggerRequest,
        metric: GpuMetric,
        snapshots: &SnapshotStore,
        now: Moment,
    ) -> PodReadings {
        let pod = &self.pod;
        let container = ask.trigger.container.as_deref().map(|name| {
            let ids = pod.containers.iter().filter(|(known, _)| *known == name).map(|(_, id)| id);
            Container { name, ids: ids.collect() }
        });
        let holder = Holder { namespace: &ask.object.namespace, name: &pod.name, uid: &pod.uid, container };
        let from = window::horizon(now, ask.trigger.history());
        let samples = snapshots.of(&pod.node).map_or_else(Vec::new, |history| {
            history.subscriptions.add(GpuSubscription::of(metric, ask.trigger.history()), now);
            holder.samples(history.since(from), metric, ask.trigger.aggregation)
        });
        PodReadings { samples, silence_reason: NoSampleReason::NoAgent(pod.node.clone()), ..PodReadings::default() }
    }

    pub fn series(&self, readings: PodReadings) -> ObservedPod {
        let phase = match (self.gone, self.pod.terminating) {
            (true, _) => Phase::Gone,
            (false, true) => Phase::Terminating,
            (false, false) => Phase::Live,
        };
        ObservedPod {
            name: ["pod ", &self.pod.name].concat(),
            uid: self.pod.uid.clone(),
            node: self.pod.node.clone(),
            phase,
            ready: self.ready.clone(),
            start_up: self.pod.start_up_seconds.map(|seconds| Duration::from_secs(seconds.into())),
            readings,
        }
    }
}
