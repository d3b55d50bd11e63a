//! A LeaderWorkerSet with no `podSelector`, with the labels that its controller sets.

use super::*;
use crate::kube::cluster::kinds::{Kind, Pods};

const PREFIX: &str = "leaderworkerset.sigs.k8s.io";

struct Set {
    world: World,
    scaler: TestScaler,
    entries: Value,
    only_workers_have_gpus: bool,
}

impl Set {
    /// Three groups of a leader and two workers.
    fn new(entries: Value) -> Self {
        let world = World::default();
        world.declare("ml", "chat", &entries, Value::Null);
        let set = Self { scaler: world.start_scaler(), world, entries, only_workers_have_gpus: false };
        set.scale(3, 3);
        (0..9).for_each(|number| set.pod("old", number / 3, number % 3, true));
        set
    }

    fn scale(&self, spec: u32, status: u32) {
        let selector = format!("{PREFIX}/name=chat,{PREFIX}/worker-index=0").parse().ok();
        self.world
            .index
            .write()
            .namespace("ml")
            .scales
            .insert(ScaleTarget::apps("Deployment", "chat"), Scale { spec, status, selector });
    }

    fn pod(&self, revision: &str, group: u32, worker: u32, is_ready: bool) {
        let name = if worker == 0 { format!("chat-{group}") } else { format!("chat-{group}-{worker}") };
        let labels = json!({
            format!("{PREFIX}/name"): "chat", format!("{PREFIX}/group-index"): group.to_string(),
            format!("{PREFIX}/worker-index"): worker.to_string(), format!("{PREFIX}/template-revision-hash"): revision,
        });
        let gpus = u32::from(worker > 0 || !self.only_workers_have_gpus).to_string();
        let pod = json!({
            "spec": {"containers": [{"name": "server", "resources": {"limits": {"nvidia.com/gpu": gpus}}}]},
            "metadata": {"name": name, "uid": format!("ml/{revision}{group}{worker}"), "labels": labels, "annotations": {format!("{PREFIX}/size"): "3"}},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]},
        });
        Pods::apply(
            self.world.index.write().namespace("ml"),
            serde_json::from_value(pod).unwrap(),
            self.world.clock.now(),
        );
    }

    /// The decision after a while in which each leader and each worker has read this.
    fn after(&self, leader: Option<u64>, worker: impl Fn(&Pod) -> Option<u64>) -> Decision {
        self.world.run(&[&self.scaler], 30, |pod, _| if pod.name.len() == 6 { leader } else { worker(pod) });
        self.scaler.ask(request("ml", "chat", &self.entries)).unwrap()
    }
}

/// Whether it is held, and the total.
fn outcome(decision: Decision) -> (bool, f64) {
    (decision.is_held, decision.total.to_f64())
}

#[test]
fn a_groups_gpus_count_like_one_pods() {
    for (aggregation, total) in [("avg", 150.0), ("max", 180.0), ("sum", 450.0)] {
        let set = Set::new(
            json!({"aggregation": aggregation, "targetValue": if aggregation == "sum" { "200" } else { "70" }}),
        );
        assert_eq!(outcome(set.after(Some(30), |_| Some(60))), (false, total), "{aggregation}");
    }
}

#[test]
fn a_worker_with_no_gpu_reading_silences_its_group() {
    let decision = Set::new(json!({})).after(Some(30), |pod| (*pod.name != *"chat-1-2").then_some(30));
    assert_eq!(outcome(decision), (true, 130.0));
}

#[test]
fn a_leader_that_requests_no_gpu_is_left_out_of_a_gpu_metric() {
    let set = Set { only_workers_have_gpus: true, ..Set::new(json!({})) };
    (0..9).for_each(|number| set.pod("old", number / 3, number % 3, true));
    assert_eq!(outcome(set.after(None, |pod| Some(if pod.name.ends_with('1') { 40 } else { 60 }))), (false, 150.0));
}

#[test]
fn a_headless_worker_is_not_silent_and_one_with_a_page_is_counted() {
    let set = Set::new(json!({"metric": "requests", "targetValue": "24"}));
    assert_eq!(outcome(set.after(Some(5), |_| None)), (false, 15.0));
    let scaler = &set.scaler.scaler;
    let observation = scaler.observe(&scaler.subscriptions()[0], Duration::from_secs(15)).unwrap();
    let groups = observation.groups.unwrap();
    assert_eq!(groups.pods.iter().filter(|pod| groups.is_headless(pod)).count(), 6);

    assert_eq!(outcome(set.after(Some(5), |_| Some(2))), (false, 27.0));
    assert_eq!(outcome(set.after(Some(5), |pod| (*pod.name != *"chat-1-2").then_some(2))), (true, 49.0));
}

#[test]
fn a_group_that_misses_a_worker_or_restarts_is_not_serving_and_an_overload_still_holds() {
    let set = Set::new(json!({}));
    set.world.remove_pod("ml", "old22");
    assert_eq!(outcome(set.after(Some(90), |_| Some(90))), (true, 210.0));

    // The controller makes the whole group anew. Its leader is Ready before its workers have loaded the model.
    ["old20", "old21"].iter().for_each(|pod| set.world.remove_pod("ml", pod));
    (0..3).for_each(|worker| set.pod("new", 2, worker, worker == 0));
    assert_eq!(outcome(set.after(Some(40), |_| Some(40))), (false, 80.0));
    (1..3).for_each(|worker| set.pod("new", 2, worker, true));
    assert_eq!(outcome(set.after(Some(40), |_| Some(40))), (false, 120.0));
}

#[test]
fn a_roll_out_with_a_surge_group_does_not_climb() {
    let set = Set::new(json!({}));
    set.scale(3, 4);
    (0..3).for_each(|worker| set.pod("new", 3, worker, false));
    assert_eq!(set.after(Some(69), |_| Some(69)).proposal, Some(3));
    (0..3).for_each(|worker| set.pod("new", 3, worker, true));
    for group in (0..3).rev() {
        for worker in 0..3 {
            set.world.remove_pod("ml", &format!("old{group}{worker}"));
            set.pod("new", group, worker, false);
        }
        assert_eq!(set.after(Some(69), |_| Some(69)).proposal, Some(3));
        (0..3).for_each(|worker| set.pod("new", group, worker, true));
        assert_eq!(set.after(Some(52), |_| Some(52)).proposal, Some(3));
    }
}
