//! The series that name workloads, under `--workload-metrics`. Their labels are names that the API server has accepted.

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    model::{fair_share, gpu::counts::GpuCounts},
    status::{
        tracker::{SharedTrigger, StatusTracker, TrackedTrigger, metered},
        trigger::State,
    },
};

/// A trigger has 21 series at most.
const MAX_TRIGGERS: usize = 2500;

type Labels = Vec<(&'static str, String)>;
type TriggerGauge = (&'static str, &'static str, fn(&TrackedTrigger) -> Option<f64>);
type UsageCounter = (&'static str, &'static str, fn(GpuCounts) -> f64);

/// What is not known has no series, and is never 0.
const GAUGES: [TriggerGauge; 8] = [
    ("load", "The measured load, in the units of the target", |trigger| trigger.status.decision.as_ref()?.load),
    ("value", "The value for the HPA", |trigger| trigger.status.decision.as_ref()?.value),
    ("target", "The target for one replica", |trigger| Some(trigger.status.target).filter(|target| *target > 0.0)),
    ("held", "1 while the value is held or missing", |trigger| {
        Some(matches!(trigger.status.state, State::Held | State::Failing).into())
    }),
    ("replicas", "The target's replicas", |trigger| trigger.status.replicas.map(f64::from)),
    ("serving_replicas", "Replicas whose pods are all Ready", |trigger| trigger.status.serving.map(f64::from)),
    ("wanted_replicas", "Replicas that the load calls for", |trigger| {
        trigger.status.decision.as_ref()?.wanted.map(f64::from)
    }),
    ("goal_met_ratio", "The share that met the goal in about the last hour", |trigger| {
        Some(trigger.status.goal.as_ref()?.least_met_percent()? / 100.0)
    }),
];
const USAGE: [UsageCounter; 3] = [
    ("gpu_allocated_seconds", "GPU time allocated to the workload", |seconds| seconds.allocated),
    ("gpu_measured_seconds", "The part of it that is known to be busy or idle", |seconds| seconds.measured),
    ("gpu_idle_seconds", "The part of it that was idle", |seconds| seconds.idle),
];

pub fn register(registry: &mut Registry, tracker: &StatusTracker) {
    let gauges = GAUGES.map(|_| Family::<Labels, Gauge<f64, AtomicU64>>::default());
    let counters = USAGE.map(|_| Family::<Labels, Counter<f64, AtomicU64>>::default());
    let (conditions, omitted) = (Family::<Labels, Gauge>::default(), Gauge::<i64>::default());
    let cut_requests = Family::<Labels, Counter>::default();
    let (shown, left_out) = within_limit(tracker);
    omitted.set(left_out as i64);
    for (of_workload, triggers) in shown {
        let seconds = metered(&triggers).map(|trigger| trigger.lock().meter.total()).unwrap_or_default();
        for (family, (.., part)) in counters.iter().zip(USAGE) {
            family.get_or_create(&of_workload).inc_by(part(seconds));
        }
        for trigger in triggers.iter().map(|trigger| trigger.lock()) {
            let labels =
                [of_workload.clone(), vec![("trigger", trigger.position.unwrap_or_default().to_string())]].concat();
            for (family, (.., read)) in gauges.iter().zip(GAUGES) {
                read(&trigger).inspect(|value| _ = family.get_or_create(&labels).set(*value));
            }
            if let Some(own) = trigger.subscription.as_ref().filter(|own| own.trigger.signal.is_from_pages()) {
                cut_requests.get_or_create(&labels).inc_by(own.drain_history().cuts.seen_by_this_process);
            }
            for condition in &trigger.status.conditions {
                conditions
                    .get_or_create(&[labels.clone(), vec![("condition", condition.r#type.clone())]].concat())
                    .set(1);
            }
        }
    }

    registry.register("workloads_omitted", "Workloads that have no series of their own, because of the limit", omitted);
    let registry = registry.sub_registry_with_prefix("workload");
    gauges.into_iter().zip(GAUGES).for_each(|(family, (name, help, _))| registry.register(name, help, family));
    counters.into_iter().zip(USAGE).for_each(|(family, (name, help, _))| registry.register(name, help, family));
    registry.register("cut_requests", "Requests that were in flight when their pod ended", cut_requests);
    registry.register("condition", "1 while the condition holds", conditions);
}

/// The declared triggers that KEDA has asked about, and the number of workloads that are left out. Namespaces take
/// turns, so that one with many workloads takes no other's series.
fn within_limit(tracker: &StatusTracker) -> (Vec<(Labels, Vec<SharedTrigger>)>, usize) {
    let mut objects = tracker.objects();
    objects.retain_mut(|(_, triggers)| {
        triggers.retain(|trigger| Some(trigger.lock()).is_some_and(|own| own.is_asked && own.position.is_some()));
        !triggers.is_empty()
    });
    let (total, mut room) = (objects.len(), MAX_TRIGGERS);
    let in_turns = fair_share::in_turns(objects, |(object, _)| object.namespace.clone());
    let fitting = in_turns.into_iter().map_while(|(object, triggers)| {
        room = room.checked_sub(triggers.len())?;
        Some((vec![("workload_namespace", object.namespace), ("workload", object.name)], triggers))
    });
    let shown: Vec<_> = fitting.collect();
    let left_out = total - shown.len();
    (shown, left_out)
}
