use super::*;
use crate::simulation::{outcome::Outcome, sweep};

fn play(triggers: &[Value], spec: Value, load: &load::Load, model: &Model) -> Outcome {
    run(&read(triggers, spec).unwrap(), load, model, &|_| {})
}

fn at(outcome: &Outcome, minute: usize) -> u32 {
    outcome.seconds[minute * 60 - 1].replicas
}

fn fixed(replicas: u32) -> Value {
    json!({"minReplicaCount": replicas, "maxReplicaCount": replicas})
}

/// By Pollaczek and Khinchine, one server with a fixed service time has a mean wait of ρ / (2μ(1 − ρ)).
#[test]
fn one_replica_queues_as_theory_says() {
    let model = Model { concurrency: 1, ..model() };
    let outcome = play(&[ours(json!({}))], fixed(1), &load("steps:8", 240), &model);
    let mean =
        outcome.latencies.waits.iter().map(|wait| f64::from(*wait)).sum::<f64>() / outcome.latencies.waits.len() as f64;
    assert!((185.0..215.0).contains(&mean), "{mean} ms");
    assert_eq!(outcome.summary(&model).gpu_hours, 4.0);
}

#[test]
fn every_right_trigger_finds_the_same_replicas_and_a_bare_average_does_not() {
    let (load, model) = (load("steps:14,45,45", 30), Model { start_up: Duration::from_secs(20), ..model() });
    let mut per_pod = prometheus("avg(DCGM_FI_DEV_GPU_UTIL)", 70);
    assert_eq!(at(&play(&[per_pod.clone()], json!({}), &load, &model), 30), 2);
    per_pod["metricType"] = "Value".into();
    for trigger in [
        ours(json!({"window": "1m"})),
        ours(json!({"source": "prometheus"})),
        ours(json!({"metric": "requests", "targetValue": "14", "window": "1m"})),
        ours(json!({"metric": "requests", "targetValue": "14", "policy": "forecast"})),
        ours(json!({"metric": "requests", "targetValue": "14", "policy": "forecast", "source": "prometheus"})),
        ours(json!({"metric": "request_rate", "targetValue": "7", "window": "1m"})),
        prometheus("avg_over_time(sum(DCGM_FI_DEV_GPU_UTIL)[2m:])", 70),
        prometheus("avg_over_time(sum(vllm:num_requests_running + vllm:num_requests_waiting)[1m:])", 14),
        per_pod,
    ] {
        let replicas = at(&play(std::slice::from_ref(&trigger), json!({}), &load, &model), 30);
        assert!((6..=8).contains(&replicas), "{trigger}: {replicas}");
    }
}

#[test]
fn a_seed_repeats_its_run() {
    let (load, trigger) = (load("bursts:5,30", 15), [prometheus("sum(DCGM_FI_DEV_GPU_UTIL)", 60)]);
    let [one, again, other] = [1, 1, 2].map(|seed| play(&trigger, json!({}), &load, &Model { seed, ..model() }));
    assert!(one == again && one != other);
}

#[test]
fn an_outage_holds_the_replicas_unless_a_static_fallback_cuts_them() {
    let (load, outage) = (load("steps:45", 20), Duration::from_secs(120)..Duration::from_secs(900));
    let model = Model { outage, ..model() };
    for (fallback, cut) in [
        (Value::Null, false),
        (json!({"failureThreshold": 3, "replicas": 2, "behavior": "currentReplicasIfHigher"}), false),
        (json!({"failureThreshold": 3, "replicas": 2}), true),
    ] {
        let outcome = play(&[ours(json!({}))], json!({"fallback": fallback}), &load, &model);
        assert_eq!(at(&outcome, 14), if cut { 2 } else { at(&outcome, 2) });
        assert!(outcome.failed_reads > 0);
    }
}

#[test]
fn a_workload_at_zero_needs_something_to_wake_it() {
    let (load, model) = (load("steps:3,0,0,3", 40), model());
    for (metadata, asleep, wakes) in [
        (json!({}), false, true),
        (json!({"scaleToZero": "always"}), true, false),
        (json!({"activationQuery": "sum(waiting)"}), true, true),
    ] {
        let outcome = play(&[ours(metadata)], json!({}), &load, &model);
        let figures = outcome.summary(&model);
        assert_eq!((at(&outcome, 29) == 0, figures.unserved_requests == 0), (asleep, wakes));
        assert_eq!((figures.latency_seconds.max.is_some(), figures.late_requests > 0), (wakes, asleep));
    }
}

#[test]
fn a_forecast_is_calm_on_waking_and_keeps_up_under_a_target_beyond_a_replicas_slots() {
    let trigger = |target: u32| {
        ours(json!({"metric": "requests", "targetValue": target, "policy": "forecast", "activationQuery": "up"}))
    };
    let woken = play(&[trigger(14)], json!({}), &load("steps:0,15,15", 30), &model());
    assert!(at(&woken, 9) == 0 && woken.summary(&model()).most_replicas <= 8, "{:?}", woken.summary(&model()));

    let queued = play(&[trigger(40)], json!({}), &load("steps:14,55,55", 30), &model());
    assert!(at(&queued, 14) >= 6 && queued.summary(&model()).most_replicas <= 12, "{:?}", queued.summary(&model()));
}

#[test]
fn a_workload_below_its_minimum_is_raised_to_it() {
    let outcome = play(&[ours(json!({}))], fixed(3), &load("steps:1", 2), &Model { replicas: Some(0), ..model() });
    assert_eq!(at(&outcome, 1), 3);
}

#[test]
fn a_forecast_does_not_buy_a_replica_for_every_queued_request() {
    let (load, model) = (load("steps:14,35,35", 30), Model { start_up: Duration::from_secs(120), ..model() });
    let [plain, forecast] = ["plain", "forecast"].map(|policy| {
        play(&[ours(json!({"metric": "requests", "targetValue": "14", "policy": policy}))], json!({}), &load, &model)
            .summary(&model)
    });
    assert!(plain.most_replicas > 30 && forecast.most_replicas < 12, "{plain:?} {forecast:?}");
    assert!(
        forecast.gpu_hours < plain.gpu_hours / 2.0 && forecast.late_percent < plain.late_percent * 1.3,
        "{plain:?} {forecast:?}"
    );
}

#[test]
fn a_sweep_recommends_the_cheapest_target_that_keeps_the_allowance() {
    let (load, model) = (load("ramp:5,25", 15), model());
    let manifest = read(&[ours(json!({"targetValue": "72"}))], json!({"maxReplicaCount": 10})).unwrap();
    let mut points = sweep::sweep(&manifest, &load, &model, &sweep::targets(&manifest, &model), &|_, _| {});
    assert!(points.iter().any(|point| point.target == 72.0));
    let best = sweep::recommend(&points, 1.0).unwrap().clone();
    assert!((50.0..=95.0).contains(&best.target) && best.figures.late_percent <= 1.0, "{best:?}");

    points.last_mut().unwrap().figures.late_percent = 0.0;
    points.iter_mut().filter(|point| point.target == 90.0).for_each(|point| point.figures.late_percent = 9.0);
    assert_ne!(sweep::recommend(&points, 1.0).unwrap().target, 95.0);
}
