//! Workloads whose pods do not get their GPUs. Each pod asks for two.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    checks::{self, Evidence},
    goal::{GoalStatus, LatencyStatus},
    tracker::tests::{PodIs, Workload},
    trigger::TriggerStatus,
};
use crate::{
    kube::cluster::kinds::{Kind, Pods},
    runtime::clock::Clock,
};

/// Four pods serve, and two more are as `add` makes them.
fn short(spec: Value, load: u64, add: impl Fn(&Workload)) -> Workload {
    let workload = Workload::new(4, json!({}), spec);
    workload.play(20, load);
    workload.world.scale("ml", 6);
    add(&workload);
    workload.play(64, load);
    workload
}

fn unschedulable(workload: &Workload) {
    workload.set(4..6, PodIs::Unschedulable);
}

fn gated(gates: &[&str]) -> impl Fn(&Workload) {
    move |workload| {
        for name in ["p4", "p5"] {
            let gates: Vec<_> = gates.iter().map(|name| json!({"name": name})).collect();
            let pod = json!({
                "metadata": {"name": name, "uid": name, "labels": {"app": "chat", "kueue.x-k8s.io/queue-name": "serving"}},
                "spec": {"schedulingGates": gates, "containers": [{"resources": {"limits": {"nvidia.com/gpu": "2"}}}]},
                "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]},
            });
            let world = &workload.world;
            Pods::apply(world.index.write().namespace("ml"), serde_json::from_value(pod).unwrap(), world.clock.now());
        }
    }
}

#[test]
fn a_pod_that_kueue_gates_waits_for_quota_in_its_queue() {
    let workload = short(Value::Null, 100, gated(&["kueue.x-k8s.io/topology", "kueue.x-k8s.io/admission"]));
    workload.has_only(&["ShortOfGPUs/PodsQueued", "short of 4 GPUs", "waiting for quota in Kueue's queue serving"]);
    let status = workload.status();
    assert!(status.conditions[0].fix.contains("kubectl -n ml describe workloads.kueue.x-k8s.io"));
    assert!(!status.conditions[0].message.contains("node"));
    assert_eq!(status.pods[5].state, "queued");
}

#[test]
fn another_controllers_gate_is_named_and_not_taken_for_kueues() {
    let workload = short(Value::Null, 100, gated(&["example.com/gang"]));
    workload.has_only(&["ShortOfGPUs/PodsQueued", "scheduling gate example.com/gang", "controller that sets"]);
}

#[test]
fn a_workload_wants_the_gpus_of_its_load_within_its_bounds() {
    for (spec, load, gpus) in [
        (Value::Null, 100, 12),
        (Value::Null, 35, 4),
        (json!({"maxReplicaCount": 5}), 100, 10),
        (json!({"minReplicaCount": 3}), 5, 6),
    ] {
        assert_eq!(short(spec.clone(), load, unschedulable).status().wanted_gpus, Some(gpus), "{spec} at {load}");
    }
}

#[test]
fn a_nearly_idle_workload_is_not_told_to_add_nodes() {
    for (spec, fix) in [(json!({"minReplicaCount": 6}), "lower minReplicaCount to 4"), (Value::Null, "the HPA should")]
    {
        let workload = short(spec, 5, unschedulable);
        workload.has_only(&["ShortOfGPUs", "load needs 1 replica, with 4 serving", fix]);
        assert!(!workload.status().conditions[0].fix.contains("nodes"));
    }
}

#[test]
fn a_higher_maximum_is_not_advised_while_pods_find_no_node() {
    let workload = Workload::new(6, json!({"metric": "requests", "targetValue": "24"}), json!({"maxReplicaCount": 6}));
    unschedulable(&workload);
    workload.play(70, 100);
    let conditions = workload.status().conditions;
    assert_eq!(Vec::from_iter(conditions.iter().map(|own| &*own.r#type)), ["ShortOfGPUs", "AtMaximum"]);
    assert_eq!(conditions[0].fix, conditions[1].fix);
    let shown = workload.status().without_consequences(jiff::Timestamp::UNIX_EPOCH);
    assert_eq!(shown.iter().filter(|finding| finding.fix.is_some()).count(), 1);
}

#[test]
fn a_shortage_and_the_goal_that_it_spoils_have_one_fix() {
    let workload = short(Value::Null, 100, unschedulable);
    let missed = LatencyStatus { met_percent: Some(40.0), being_missed: true, ..LatencyStatus::default() };
    let goal = GoalStatus { percentile: 95.0, latencies: vec![missed], starved: true, ..GoalStatus::default() };
    let status = TriggerStatus { goal: Some(goal), ..workload.status() };
    let scaler = &workload.replica.pipeline.scaler;
    let subscription = &scaler.subscriptions()[0];
    let observation = scaler.observe(subscription, Duration::from_secs(15)).unwrap();
    let observed = Some((&subscription.trigger, &observation));
    let evidence = Evidence { status: &status, error: None, observed, target: None, longest_start_up: Duration::ZERO };
    let fixes: Vec<_> = checks::run(&evidence).into_iter().filter_map(|finding| finding.fix).collect();
    assert_eq!(fixes, ["add GPU nodes, or free some of the GPUs held by the workloads that `gpu-scaler top` lists"; 2]);
}
