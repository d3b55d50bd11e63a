//! What going to zero saves, and what it costs the first requests.

use serde::Serialize;

use super::{
    Model,
    load::Load,
    manifest::Manifest,
    outcome::{Outcome, percentiles},
    run,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SleepSummary {
    pub asleep_percent: f64,
    /// Of the same run with a `minReplicaCount` of at least 1, and no `idleReplicaCount`.
    pub gpu_hours_if_awake: f64,
    pub late_percent_if_awake: f64,
    pub wakings: usize,
    /// Of the first request of each time at zero. `None` if there was none, or if it was never served.
    pub median_first_wait_seconds: Option<f64>,
    pub longest_first_wait_seconds: Option<f64>,
}

impl SleepSummary {
    /// `None` for a run that was never at zero. Otherwise it plays the load again, for comparison.
    pub fn of(
        outcome: &Outcome,
        manifest: &Manifest,
        load: &Load,
        model: &Model,
        progress: &dyn Fn(f64),
    ) -> Option<Self> {
        let from = (model.warm_up.as_secs() as usize).min(outcome.seconds.len());
        let asleep = outcome.seconds[from..].iter().filter(|second| second.replicas == 0).count();
        if asleep == 0 {
            return None;
        }
        let mut awake = manifest.clone();
        (awake.object.min_replicas, awake.object.idle_replicas) = (manifest.object.min_replicas.max(1), None);
        let if_awake = run(&awake, load, model, progress).summary(model);

        // A request can arrive in the very second in which the workload wakes.
        let (mut first_waits, mut asleep_since) = (Vec::new(), 0);
        for event in outcome.events() {
            if event.to == 0 {
                asleep_since = event.second;
            } else if event.from == 0 && event.second > from {
                first_waits.extend(outcome.waits_in(asleep_since..event.second).first());
            }
        }
        let [median_first_wait_seconds, longest_first_wait_seconds] = percentiles(&first_waits, [0.5, 1.0]);
        Some(Self {
            asleep_percent: asleep as f64 * 100.0 / (outcome.seconds.len() - from) as f64,
            gpu_hours_if_awake: if_awake.gpu_hours,
            late_percent_if_awake: if_awake.late_percent,
            wakings: first_waits.len(),
            median_first_wait_seconds,
            longest_first_wait_seconds,
        })
    }
}
