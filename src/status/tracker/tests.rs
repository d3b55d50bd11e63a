//! Timelines of a workload in trouble, and of one that only looks so.

use serde_json::{Value, json};

use super::*;
use crate::{
    kube::cluster::kinds::{Kind, Pods},
    model::{
        pod::Pod,
        scaled_object::ScaledObject,
        time::{STEP, time_of_day},
        trigger::sources,
    },
    runtime::clock::Clock,
    scaler::tests::{TestScaler, World, request},
    status::{changes::Change, conditions::Condition, finding::Level, trigger::TriggerStatus},
};

/// One scaler replica, with its tracker.
pub struct Replica {
    pub pipeline: TestScaler,
    pub tracker: Arc<StatusTracker>,
}

impl Replica {
    pub fn start(world: &World) -> Self {
        let pipeline = world.start_scaler();
        let tracker = StatusTracker::new(pipeline.scaler.clone(), SharedSnapshots::default());
        Self { tracker: tracker.for_service(Some(ObjectName::new("keda", "gpu-scaler"))).into(), pipeline }
    }

    pub fn keda_asks(&self, namespace: &str, name: &str, entries: &Value) {
        let (scaler, request) = (&self.pipeline.scaler, request(namespace, name, entries));
        match scaler.subscribe(request.clone()) {
            Ok(own) => scaler.note_response(&own, &scaler.answer_now(&own)),
            Err(error) => scaler.note_refusal(request, error.into()),
        }
    }
}

/// A ScaledObject on the Deployment `chat`, for 1 to 8 replicas unless `spec` says otherwise.
pub fn declare(world: &World, namespace: &str, name: &str, entries: &Value, spec: Value) {
    let trigger = json!({"type": "external", "metadata": *request(namespace, name, entries).metadata});
    let mut object = json!({
        "metadata": {"uid": "uid"},
        "spec": {"scaleTargetRef": {"name": "chat"}, "minReplicaCount": 1, "maxReplicaCount": 8, "triggers": [trigger]},
    });
    object["spec"].as_object_mut().unwrap().extend(spec.as_object().cloned().unwrap_or_default());
    world
        .index
        .write()
        .namespace(namespace)
        .objects
        .insert(name.into(), ScaledObject::parse(&object, &sources::lenient()));
}

#[derive(Clone, Copy)]
pub enum PodIs {
    Ready,
    Loading,
    Crashing,
    Unschedulable,
    Draining,
}

/// As the API server sends them. Each asks for two GPUs.
pub fn set_pods(world: &World, namespace: &str, numbers: std::ops::Range<u32>, state: PodIs) {
    let condition = |kind, status| json!([{"type": kind, "status": status}]);
    let crashed = json!([{
        "restartCount": 4, "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137}},
    }]);
    let no_room = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu.\x1b[2J\n preemption: no victims";
    let status = match state {
        PodIs::Ready | PodIs::Draining => json!({"phase": "Running", "conditions": condition("Ready", "True")}),
        PodIs::Loading => json!({"phase": "Running", "conditions": condition("Ready", "False")}),
        PodIs::Crashing => json!({"conditions": condition("Ready", "False"), "containerStatuses": crashed}),
        PodIs::Unschedulable => {
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": no_room}]})
        }
    };
    for number in numbers {
        let node = if matches!(state, PodIs::Unschedulable) { String::new() } else { format!("node-{}", number % 2) };
        let pod = json!({
            "metadata": {
                "name": format!("p{number}"), "uid": format!("{namespace}/p{number}"), "labels": {"app": "chat"},
                "deletionTimestamp": matches!(state, PodIs::Draining).then_some("now"),
            },
            "spec": {"nodeName": node, "containers": [{"resources": {"limits": {"nvidia.com/gpu": "2", "cpu": "4"}}}]},
            "status": status,
        });
        Pods::apply(world.index.write().namespace(namespace), serde_json::from_value(pod).unwrap(), world.clock.now());
    }
}

pub struct Workload {
    pub world: World,
    pub replica: Replica,
    entries: Value,
}

impl Workload {
    pub fn new(replicas: u32, entries: Value, spec: Value) -> Self {
        let world = World::default();
        declare(&world, "ml", "chat", &entries, spec);
        world.scale("ml", replicas);
        set_pods(&world, "ml", 0..replicas, PodIs::Ready);
        Self { replica: Replica::start(&world), world, entries }
    }

    pub fn set(&self, numbers: std::ops::Range<u32>, state: PodIs) {
        set_pods(&self.world, "ml", numbers, state);
    }

    pub fn play(&self, seconds: u32, value: u64) {
        self.play_with(seconds, |_| Some(value));
    }

    fn play_with(&self, seconds: u32, value: impl Fn(&Pod) -> Option<u64>) {
        for _ in 0..seconds / 2 {
            self.world.run(&[&self.replica.pipeline], 2, |pod, _| value(pod));
            self.replica.keda_asks("ml", "chat", &self.entries);
            self.replica.tracker.update_all();
        }
    }

    pub fn status(&self) -> TriggerStatus {
        self.replica.tracker.statuses(&Filter { name: "chat".into(), ..Filter::default() }).remove(0)
    }

    /// Each as `Type/Reason since SECOND: message`.
    fn conditions(&self) -> Vec<String> {
        let (_, triggers) = self.replica.tracker.objects().remove(0);
        let conditions = triggers[0].lock().status.conditions.clone();
        let describe = |own: &Condition| {
            format!("{}/{} since {}: {}", own.r#type, own.reason, own.last_transition_time.as_second(), own.message)
        };
        conditions.iter().map(describe).collect()
    }

    #[track_caller]
    pub fn has_only(&self, parts: &[&str]) {
        let conditions = self.conditions();
        assert!(conditions.len() == 1 && parts.iter().all(|part| conditions[0].contains(part)), "{conditions:#?}");
    }

    fn has_ever_had_a_condition(&self) -> bool {
        self.status().changes.iter().any(|change| change.to == "True")
    }
}

fn usual(replicas: u32) -> Workload {
    let workload = Workload::new(replicas, json!({}), Value::Null);
    workload.play(20, 70);
    workload
}

#[test]
fn when_every_pod_crashes_nothing_is_serving_and_the_value_is_called_held() {
    let workload = usual(5);
    workload.set(0..5, PodIs::Crashing);
    workload.play(24, 0);
    workload.has_only(&[
        "NoReplicaServing/PodsFailing since 20",
        "0 of 5 replicas",
        "OOMKilled",
        "kubectl -n ml logs --previous p0",
    ]);
    let status = workload.status();
    assert_eq!(status.decision.unwrap().hold().unwrap(), "held at 350; no load is measured");
    assert!(status.last_told.unwrap().held && status.serving == Some(0));

    // A pod with no readiness probe is Ready for a moment at each restart.
    workload.set(0..1, PodIs::Ready);
    workload.play(4, 0);
    workload.set(0..1, PodIs::Crashing);
    workload.play(60, 0);
    workload.has_only(&["since 20"]);
    workload.set(0..5, PodIs::Ready);
    workload.play(40, 70);
    assert!(workload.conditions().is_empty() && workload.status().decision.unwrap().hold().is_none());
}

#[test]
fn pending_pods_are_a_shortage_with_its_start_and_its_size() {
    let workload = usual(4);
    workload.world.scale("ml", 6);
    workload.set(4..6, PodIs::Unschedulable);
    workload.play(64, 100);
    workload.has_only(&["ShortOfGPUs/PodsPending since 22", "short of 4 GPUs", "2 of 6 pods", r"gpu.\u{1b}[2J\n)"]);
    assert_eq!(workload.status().decision.unwrap().hold().unwrap(), "held at 420; the measured load is 400");
}

#[test]
fn pods_that_a_quota_keeps_from_existing_are_a_shortage_too() {
    let workload = usual(4);
    workload.world.scale("ml", 6);
    workload.play(64, 100);
    workload.has_only(&["ShortOfGPUs/PodsNotCreated", "2 of 6 pods", "quota"]);
}

#[test]
fn at_the_maximum_the_count_that_is_needed_is_named() {
    let workload = Workload::new(8, json!({"metric": "requests", "targetValue": "24"}), Value::Null);
    workload.play(60, 26);
    assert!(workload.conditions().is_empty(), "26 is within the HPA's tolerance");
    workload.play(30, 51);
    workload.has_only(&["AtMaximum", "needs 17 replicas, and maxReplicaCount is 8"]);
}

#[test]
fn silent_pods_are_named_with_their_node() {
    let workload = usual(4);
    let from_one_node = |pod: &Pod| (**pod.node().unwrap() == *"node-0").then_some(70);
    workload.play_with(20, from_one_node);
    assert!(workload.status().problems().any(|finding| finding.message.contains("on node-1")), "doctor warns at once");
    workload.play(60, 70);
    assert!(!workload.has_ever_had_a_condition(), "an agent was only replaced");
    workload.play_with(40, from_one_node);
    workload.has_only(&["PodsSilent", "2 of 4 Ready pods have no readings, on node-1. pod p1"]);
    assert_eq!(workload.status().problems().count(), 0, "a condition is not told twice");
}

#[test]
fn a_cold_start_and_a_roll_out_on_a_full_cluster_raise_no_alarm() {
    let workload = Workload::new(0, json!({"scaleToZero": "always"}), json!({"minReplicaCount": 0}));
    workload.play(120, 0);
    workload.world.scale("ml", 2);
    workload.set(0..2, PodIs::Unschedulable);
    workload.play(40, 0);
    workload.set(0..2, PodIs::Loading);
    workload.play(600, 0);
    assert_eq!(workload.status().problems().count(), 0);
    workload.set(0..2, PodIs::Ready);
    workload.play(60, 60);
    for old in 0..2 {
        let new = old + 2..old + 3;
        workload.set(old..old + 1, PodIs::Draining);
        workload.set(new.clone(), PodIs::Unschedulable);
        workload.play_with(300, |pod| pod.is_serving().then_some(60));
        workload.world.remove_pod("ml", &format!("p{old}"));
        workload.play(6, 60);
        workload.set(new.clone(), PodIs::Loading);
        workload.play(300, 60);
        workload.set(new, PodIs::Ready);
    }
    assert!(!workload.has_ever_had_a_condition());

    workload.world.scale("ml", 1);
    (2..4).for_each(|number| workload.world.remove_pod("ml", &format!("p{number}")));
    workload.set(9..10, PodIs::Loading);
    workload.play(910, 0);
    workload.has_only(&["NoReplicaServing/SlowStart", "pod p9"]);
}

#[test]
fn a_workload_that_nothing_can_wake_says_so_awake_or_asleep() {
    let workload = Workload::new(1, json!({}), json!({"minReplicaCount": 0}));
    workload.play(290, 0);
    assert!(workload.conditions().is_empty(), "it would not be asleep yet");
    workload.play(30, 0);
    workload.has_only(&["CannotWake/KeptAwake", "minReplicaCount: 1"]);
    workload.world.scale("ml", 0);
    workload.world.remove_pod("ml", "p0");
    workload.play(4, 0);
    workload.has_only(&["CannotWake/Asleep"]);
}

#[test]
fn a_refused_trigger_is_a_condition_that_shows_no_secret_and_ends_with_the_edit() {
    let mut workload = Workload::new(2, json!({"windowFromEnv": "hunter2"}), Value::Null);
    workload.play(2, 70);
    workload.has_only(&["InvalidTrigger/BadMetadata", "windowFromEnv (its value is not shown)"]);
    workload.entries = json!({});
    declare(&workload.world, "ml", "chat", &workload.entries, Value::Null);
    workload.play(2, 70);
    let subjects: Vec<_> = workload.status().changes.into_iter().map(|change| (change.subject, change.to)).collect();
    assert_eq!(subjects, [("InvalidTrigger".into(), "True".into()), ("InvalidTrigger".into(), "False".into())]);
}

#[test]
fn a_change_of_replicas_has_the_arithmetic_that_the_hpa_acted_on() {
    let workload = usual(4);
    workload.play(20, 100);
    workload.world.scale("ml", 6);
    workload.set(4..6, PodIs::Ready);
    workload.play(20, 60);
    workload.world.scale("ml", 7);
    workload.play(2, 60);
    let changes = workload.status().changes;
    let [Change { time, from, to, reasons, .. }, by_hand] = &changes[..] else { panic!("{} changes", changes.len()) };
    assert_eq!((time_of_day(*time), &**from, &**to), ("1970-01-01 00:00:42 UTC".into(), "4", "6"));
    assert_eq!(reasons.last().unwrap(), "the HPA proposes ceil(400 / 70) = 6");
    assert!(by_hand.reasons.last().unwrap().contains("asked for 6 replicas"), "{:?}", by_hand.reasons);
}

#[test]
fn gpu_time_ends_with_the_target() {
    let workload = usual(2);
    workload.world.index.write().namespace("ml").scales.clear();
    workload.play(1000, 70);
    assert_eq!(workload.status().gpu_usage.unwrap().allocated_seconds, 4.0 * 20.0);
}

#[test]
fn gpu_time_is_idle_only_where_a_reading_says_so() {
    let workload = Workload::new(3, json!({}), Value::Null);
    workload
        .play_with(1000, |pod| [("p0", 0), ("p1", 90)].iter().find(|(name, _)| **name == *pod.name).map(|own| own.1));
    let usage = workload.status().gpu_usage.unwrap();
    let seconds = (STEP * 998).as_secs_f64();
    assert_eq!(
        [usage.allocated_seconds, usage.measured_seconds, usage.idle_seconds],
        [6.0, 4.0, 2.0].map(|gpus| gpus * seconds)
    );
}

#[test]
fn a_crash_loop_beside_serving_pods_is_a_condition_and_one_crash_is_not() {
    let workload = usual(4);
    workload.set(3..4, PodIs::Crashing);
    workload.play(10, 70);
    workload.set(3..4, PodIs::Ready);
    workload.play(120, 70);
    assert!(!workload.has_ever_had_a_condition());
    workload.set(2..4, PodIs::Crashing);
    workload.play(64, 70);
    workload.has_only(&["PodsFailing", "2 pods cannot run", "OOMKilled", "kubectl -n ml logs --previous p2"]);
    workload.set(2..4, PodIs::Ready);
    workload.play(40, 70);
    assert!(workload.conditions().is_empty());
}

#[test]
fn the_maximum_that_is_advised_ends_the_condition_at_once() {
    let workload = Workload::new(8, json!({"metric": "requests", "targetValue": "24"}), Value::Null);
    workload.play(40, 51);
    let fix = workload.status().conditions.remove(0).fix;
    let maximum: u32 = fix.strip_prefix("raise maxReplicaCount to ").unwrap().parse().unwrap();
    declare(&workload.world, "ml", "chat", &workload.entries, json!({"maxReplicaCount": maximum}));
    workload.play(2, 51);
    assert!(workload.conditions().is_empty());
}

#[test]
fn pods_that_are_all_silent_are_one_failure_before_and_after_it_is_a_condition() {
    let workload = usual(2);
    for seconds in [20, 40] {
        workload.play_with(seconds, |_| None);
        let mut found = workload.status().without_consequences(jiff::Timestamp::UNIX_EPOCH);
        found.retain(|finding| finding.fix.is_some());
        assert!(found.len() == 1 && found[0].level == Level::Failure && found[0].message.contains("2 of 2 Ready pods"));
    }
}

#[test]
fn a_goal_on_a_server_with_no_metrics_page_is_invalid_and_the_advised_trigger_works() {
    let mut workload = Workload::new(1, json!({"ttft": "2s"}), Value::Null);
    let pod = json!({
        "metadata": {"name": "p0", "uid": "ml/p0", "labels": {"app": "chat"}},
        "spec": {"nodeName": "node-0", "containers": [{"image": "ollama/ollama"}]},
        "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    let now = workload.world.clock.now();
    Pods::apply(workload.world.index.write().namespace("ml"), serde_json::from_value(pod).unwrap(), now);
    workload.play_with(40, |_| None);
    workload.has_only(&[
        "InvalidTrigger/NotOffered",
        "Ollama, which has no metrics page",
        "use metric: gpu_utilization",
    ]);
    workload.entries = json!({"metric": "gpu_utilization"});
    declare(&workload.world, "ml", "chat", &workload.entries, Value::Null);
    workload.play(20, 50);
    assert!(workload.conditions().is_empty() && workload.status().problems().next().is_none());
}

#[test]
fn a_rule_that_holds_is_told_once() {
    let workload = usual(2);
    workload.set(0..2, PodIs::Crashing);
    workload.play(24, 0);
    let decision = workload.status().decision.unwrap();
    assert_eq!(decision.working().filter(|line| line.contains("no pod is serving")).count(), 1);
}
