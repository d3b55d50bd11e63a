//! `/metrics`. It is open to the network, so it names no workload unless the operator has asked for that.

use prometheus_client::{
    encoding::text,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{http::StatusProvider, workload_metrics};
use crate::{
    runtime::{
        clock,
        counters::{COUNTERS, Labels},
    },
    status::{checks::condition_types, tracker::StatusTracker},
};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

fn gauges(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    values: impl IntoIterator<Item = (&'static str, usize)>,
) {
    let family = Family::<Labels<1>, Gauge>::default();
    for (value, count) in values {
        family.get_or_create(&[(label, value)]).set(count as i64);
    }
    registry.register(name, help, family);
}

pub fn page(checks: Vec<(&'static str, bool)>, status_provider: Option<&StatusProvider>) -> String {
    let mut registry = Registry::with_prefix("gpu_scaler");
    let tasks: Gauge = Gauge::default();
    tasks.set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as i64);
    registry.register("tasks", "Asynchronous tasks alive", tasks);
    registry.register("task_restarts", "Tasks restarted after a panic", COUNTERS.task_restarts.clone());
    let checks = checks.into_iter().map(|(name, passing)| (name, passing.into()));
    gauges(&mut registry, "check", "1 while a named health or readiness check passes", "name", checks);
    if let Some(status_provider) = status_provider {
        registry.register("calls", "Calls to KEDA's service", COUNTERS.calls.clone());
        registry.register("call_seconds", "Time until the reply began", COUNTERS.call_seconds.clone());
        registry.register("heals", "HPAs annotated because they lacked the metric", COUNTERS.heals.clone());
        registry.register("report_writes", "ScalingReports written", COUNTERS.report_writes.clone());
        registry.register("events_dropped", "Events over the limit, or refused", COUNTERS.events_dropped.clone());
        count_states(&mut registry, status_provider);
        count_conditions(&mut registry, &status_provider.tracker);
        if status_provider.workload_metrics {
            workload_metrics::register(&mut registry, &status_provider.tracker);
        }
    }
    let mut page = String::new();
    // Writing to a string cannot fail.
    let _ = text::encode(&mut page, &registry);
    page
}

fn count_conditions(registry: &mut Registry, tracker: &StatusTracker) {
    let mut holding = Vec::new();
    for trigger in tracker.objects().iter().flat_map(|(_, triggers)| triggers).map(|trigger| trigger.lock()) {
        holding.extend(trigger.status.conditions.iter().filter(|_| trigger.is_asked).map(|own| own.r#type.clone()));
    }
    let count = |kind| (kind, holding.iter().filter(|own| *own == kind).count());
    gauges(registry, "conditions", "Triggers that have the condition", "condition", condition_types().map(count));
}

fn count_states(registry: &mut Registry, StatusProvider { tracker, snapshots, .. }: &StatusProvider) {
    let scaler = &tracker.scaler;
    let (mut answered, mut holding, mut failing, mut measured, mut silent) = (0, 0, 0, 0, 0);
    for subscription in scaler.asked_lately() {
        match scaler.answer_now(&subscription) {
            Ok(decision) => {
                *(if decision.is_held { &mut holding } else { &mut answered }) += 1;
                (measured, silent) = (measured + decision.measured as usize, silent + decision.silent as usize);
            }
            Err(error) if error.is_unknown_object() => {}
            Err(_) => failing += 1,
        }
    }
    let triggers = [("answered", answered), ("holding", holding), ("failing", failing)];
    gauges(registry, "triggers", "Triggers that KEDA has asked this replica about lately", "state", triggers);
    gauges(registry, "pods", "Ready pods of those triggers", "state", [("measured", measured), ("silent", silent)]);

    let (mut reading, mut faulty, mut silent, now) = (0, 0, 0, clock::now());
    for (_, history) in snapshots.read().iter().filter(|(_, history)| !history.has_left()) {
        match history.fresh(now) {
            Some(snapshot) if snapshot.shape.devices.is_ok() => reading += 1,
            Some(_) => faulty += 1,
            None => silent += 1,
        }
    }
    let nodes = [("reading", reading), ("faulty", faulty), ("silent", silent)];
    gauges(registry, "nodes", "Nodes or siblings that have reported in the last 5 minutes", "state", nodes);
}
