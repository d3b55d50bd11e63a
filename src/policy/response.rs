//! Finds out whether more replicas lower a metric such as memory, which a server may reserve whatever its load.
//!
//! If 2 replicas read 180 in all and 3 read 270, each new one brings 90 of its own. No number of them reaches a target of 70.

use std::{sync::Arc, time::Duration};

use super::pod_counts::PodCounts;
use crate::model::{
    hpa::Tolerance,
    metric::GpuMetric,
    observation::{Observation, ObservedPod},
    replica::work::{Level, Response},
    time::{FRESH, Moment},
    trigger::{Signal, Trigger},
    units::Milli,
    window,
};

/// New replicas that have read below the target for this long are not merely loading their model.
const TRIAL_TIME: Duration = Duration::from_secs(600);
/// A metric that has been higher for this long than in any trial does follow something, and gets another.
const RISE_TIME: Duration = Duration::from_secs(60);
/// For this long after a pod has shown that the target can be met, a metric that does not fall is an overload.
const PROOF_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct ResponseTracker {
    response: Response,
    template: Option<Arc<str>>,
    /// When there were first more replicas than at the trial's start.
    grown: Option<Moment>,
    proven: Option<Moment>,
    /// The most that a replica read in any trial that failed, and since when it has been well above that.
    highest: Milli,
    risen: Option<Moment>,
}

impl ResponseTracker {
    pub fn update(&mut self, trigger: &Trigger, observation: &Observation) -> Response {
        let (now, serving) = (observation.now, || observation.pods.iter().filter(|pod| pod.is_serving()));
        let template = |pod: &ObservedPod| pod.revision().map(Arc::<str>::from);
        let Some(first) = serving().next() else { return self.response };
        if serving().all(|pod| template(pod) != self.template) {
            *self = Self { template: template(first), ..Self::default() };
        }
        if serving().any(|pod| shows_target_can_be_met(pod, trigger, observation)) {
            self.proven = Some(now);
        }
        let means = window::summarize(&observation.pods, now, trigger.window, None).pods;
        let counts = PodCounts::take(observation, &means);
        if self.proven.is_some_and(|at| now.since(at) < PROOF_LIFETIME) {
            self.response = Response::NotInDoubt;
        } else if counts.measured > 0 {
            let level = Level { replicas: observation.serving_replicas().max(1), mean: counts.mean_per_replica };
            self.response = self.next(level, trigger, now);
        }
        self.response
    }

    fn next(&mut self, level: Level, trigger: &Trigger, now: Moment) -> Response {
        let is_above = level.mean > trigger.target;
        let anew = if is_above { Response::OnTrial(level) } else { Response::NotInDoubt };
        let (grown, risen) = (self.grown.take(), self.risen.take());
        match self.response {
            Response::OnTrial(before) if level.replicas > before.replicas => {
                let since = now.since(*self.grown.insert(grown.unwrap_or(now)));
                if since < trigger.window || !is_above && since < TRIAL_TIME {
                    return self.response;
                }
                self.grown = None;
                let added = level.mean * level.replicas - before.mean * before.replicas;
                let is_flat = is_above && added / (level.replicas - before.replicas) >= trigger.target;
                if is_flat { Response::Flat { before, after: level } } else { anew }
            }
            Response::Flat { before, after } if is_above => {
                self.highest = self.highest.max(before.mean).max(after.mean);
                if level.mean > *Tolerance::default().around(self.highest).end() {
                    self.risen = risen.or(Some(now));
                }
                if self.risen.is_some_and(|since| now.since(since) >= RISE_TIME) { anew } else { self.response }
            }
            _ => anew,
        }
    }
}

/// Memory and temperature are low on a pod that starts, so they must have come down. Power is low whenever a GPU rests.
fn shows_target_can_be_met(pod: &ObservedPod, trigger: &Trigger, observation: &Observation) -> bool {
    let target = trigger.target / observation.pods_per_replica;
    // A server that has crashed frees its memory a moment before its pod is unready.
    let settled = pod.readings.samples.iter().filter(|(at, _)| observation.now.since(*at) >= FRESH);
    let mut values = settled.filter_map(|(at, value)| Some((*at, *value.as_ref().ok()?)));
    if trigger.signal == Signal::Gpu(GpuMetric::PowerWatts) {
        return values.any(|(_, value)| value <= target);
    }
    let ready_since = pod.ready.changes().last().unwrap_or_default();
    values.any(|(at, value)| at >= ready_since && value > target) && values.any(|(_, value)| value <= target)
}
