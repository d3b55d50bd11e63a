//! Which of four workers goes. Each runs one job at a time, and is scaled on its GPU's utilization.

use serde_json::{Value, json};

use super::tests::{Replica, declare};
use crate::{
    kube::cluster::{
        index::Scale,
        kinds::{Kind, Pods},
    },
    model::replica::groups::{GROUP_LABEL, SET_LABEL, WORKER_LABEL},
    runtime::clock::Clock,
    scaler::tests::World,
    status::trigger::TriggerStatus,
};

struct Workers {
    world: World,
    replica: Replica,
    pods: Vec<Value>,
    /// Whether the planned costs reach the pods.
    may_patch: bool,
    writes: usize,
}

fn of_deployment(_: usize) -> Value {
    json!({"pod-template-hash": "a"})
}

fn of_stateful_set(number: usize) -> Value {
    json!({"statefulset.kubernetes.io/pod-name": format!("chat-{number}")})
}

impl Workers {
    fn new(labels: fn(usize) -> Value, grace: u32) -> Self {
        let world = World::default();
        declare(&world, "ml", "chat", &json!({"targetValue": "99"}), json!({}));
        world.scale("ml", 4);
        let pod = |number: usize| {
            let mut labels = labels(number);
            labels["app"] = "chat".into();
            json!({
                "metadata": {"name": number.to_string(), "uid": number.to_string(), "labels": labels, "annotations": {}},
                "spec": {"terminationGracePeriodSeconds": grace, "containers": [{"name": "worker"}]},
                "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
            })
        };
        Self { replica: Replica::start(&world), world, pods: (0..4).map(pod).collect(), may_patch: true, writes: 0 }
    }

    fn run(&mut self, seconds: u32, utilization: [u64; 4]) -> TriggerStatus {
        let trigger = || self.replica.tracker.objects()[0].1[0].clone();
        for _ in 0..seconds {
            for pod in &self.pods {
                let pod = serde_json::from_value(pod.clone()).unwrap();
                Pods::apply(self.world.index.write().namespace("ml"), pod, self.world.clock.now());
            }
            self.world
                .run(&[&self.replica.pipeline], 1, |pod, _| Some(utilization[pod.name.parse::<usize>().unwrap()]));
            self.replica.tracker.update_all();
            for change in trigger().lock().cost_changes.iter().filter(|_| self.may_patch) {
                self.pods[change.pod.name.parse::<usize>().unwrap()]["metadata"]["annotations"] = json!({
                    "controller.kubernetes.io/pod-deletion-cost": change.cost.map(|cost| cost.to_string()),
                    "gpu-scaler.dev/deletion-cost": change.cost.map(|cost| format!("{cost} for chat")),
                });
                self.writes += 1;
            }
        }
        trigger().lock().status.clone()
    }

    fn proposal(&mut self, seconds: u32, utilization: [u64; 4]) -> u32 {
        self.run(seconds, utilization).decision.unwrap().proposal.unwrap()
    }

    fn marked(&self) -> Vec<usize> {
        (0..4)
            .filter(|at| self.pods[*at]["metadata"]["annotations"]["gpu-scaler.dev/deletion-cost"].is_string())
            .collect()
    }
}

#[test]
fn idle_workers_go_first_and_lose_their_cost_with_their_next_job() {
    let mut workers = Workers::new(of_deployment, 30);
    assert_eq!((workers.proposal(400, [99; 4]), workers.writes), (4, 0));
    assert_eq!((workers.proposal(90, [0, 0, 99, 99]), workers.marked()), (2, vec![0, 1]));
    // The window's mean still calls for fewer.
    assert_eq!(workers.proposal(1, [99, 0, 99, 99]), 4);
    assert_eq!((workers.proposal(15, [99, 0, 99, 99]), workers.marked()), (3, vec![1]));
    assert_eq!((workers.proposal(30, [99; 4]), workers.marked(), workers.writes), (4, vec![], 4));
}

#[test]
fn the_least_busy_pod_gets_its_cost_shortly_before_the_hpa_acts() {
    let mut workers = Workers::new(of_deployment, 30);
    assert_eq!((workers.proposal(200, [70, 20, 90, 80]), workers.marked()), (3, vec![]));
    assert_eq!((workers.proposal(90, [70, 20, 90, 80]), workers.marked()), (3, vec![1]));
    assert_eq!((workers.proposal(60, [20, 70, 90, 80]), workers.writes), (3, 1));
}

#[test]
fn a_cost_of_someone_elses_is_kept_and_reckoned_with() {
    let mut workers = Workers::new(of_deployment, 30);
    workers.pods[0]["metadata"]["annotations"] = json!({"controller.kubernetes.io/pod-deletion-cost": "5"});
    assert_eq!((workers.proposal(90, [0, 0, 99, 99]), workers.marked()), (3, vec![1]));
}

#[test]
fn without_costs_a_deployment_waits_until_all_its_pods_are_idle() {
    let mut workers = Workers { may_patch: false, ..Workers::new(of_deployment, 0) };
    assert_eq!(workers.proposal(90, [0, 0, 99, 99]), 4);
    assert_eq!(workers.proposal(30, [0; 4]), 4);
    assert_eq!(workers.proposal(40, [0; 4]), 0);
}

#[test]
fn no_second_patch_is_advised_while_the_first_rolls_out() {
    let mut workers = Workers::new(of_deployment, 0);
    let advises_patch = |workers: &mut Workers| {
        let status = workers.run(40, [99; 4]);
        assert!(status.has_condition("CannotDrain"));
        serde_json::to_string(&status).unwrap().contains("patch deployment")
    };
    assert!(advises_patch(&mut workers));
    workers.pods[0]["metadata"]["labels"]["pod-template-hash"] = "b".into();
    workers.pods[0]["spec"]["terminationGracePeriodSeconds"] = 3600.into();
    assert!(!advises_patch(&mut workers));
}

#[test]
fn a_stateful_sets_last_worker_goes_when_it_is_idle_or_can_drain() {
    let mut workers = Workers::new(of_stateful_set, 30);
    workers.run(40, [99; 4]);
    // However short the HPA's stabilization window is.
    assert!((0..60).all(|_| workers.proposal(1, [0, 0, 99, 99]) == 4));
    let status = workers.run(30, [0, 0, 99, 99]);
    assert!(status.has_condition("CannotDrain"));
    assert_eq!((status.decision.unwrap().proposal, status.scale_in.unwrap().kept_replicas), (Some(4), 2));
    assert_eq!((workers.proposal(70, [0, 0, 99, 0]), workers.writes), (3, 0));
    assert_eq!(Workers::new(of_stateful_set, 3600).proposal(120, [0, 0, 99, 99]), 2);
}

#[test]
fn a_group_has_no_more_time_than_its_workers_and_goes_when_all_its_pods_are_idle() {
    let mut groups = Workers::new(
        |number| json!({GROUP_LABEL: (number / 2).to_string(), WORKER_LABEL: (number % 2).to_string(), SET_LABEL: "a"}),
        3600,
    );
    let selector = format!("app=chat,{WORKER_LABEL}=0").parse().ok();
    let mut index = groups.world.index.write();
    index
        .namespace("ml")
        .scales
        .values_mut()
        .for_each(|own| *own = Scale { spec: 2, status: 2, selector: selector.clone() });
    drop(index);
    assert_eq!(groups.proposal(90, [0, 0, 0, 100]), 1);
    groups.pods[3]["spec"]["terminationGracePeriodSeconds"] = 30.into();
    assert_eq!(groups.proposal(1, [0, 0, 0, 100]), 2);
    assert_eq!((groups.proposal(90, [100, 0, 0, 0]), groups.writes), (1, 0));
}
