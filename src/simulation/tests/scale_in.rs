//! Removing replicas whose template is in the manifest.

use std::sync::Arc;

use super::*;
use crate::{
    kube::cluster::kinds::shutdown_of_template,
    model::{drain::Shutdown, pod::Phase, time::Moment},
    simulation::{
        fleet::Fleet,
        keda::SimulatedKeda,
        outcome::Outcome,
        run::{Autoscaler, first_fleet, play},
    },
    status::trigger::TriggerStatus,
};

const MINUTES: u64 = 40;

fn vllm() -> Value {
    json!({"containers": [{"command": ["vllm", "serve"]}]})
}

fn sglang(grace: u32) -> Value {
    json!({"terminationGracePeriodSeconds": grace, "containers": [{"command": ["sglang", "serve"]}]})
}

fn shutdown(pod_spec: &Value) -> Option<Arc<Shutdown>> {
    shutdown_of_template(&json!({"spec": pod_spec})).map(Arc::new)
}

fn requests(scale_in: &str) -> Value {
    json!({"metric": "requests", "targetValue": "20", "scaleIn": scale_in})
}

struct Watched<'a> {
    keda: SimulatedKeda<'a>,
    roll_out_at: Option<Moment>,
    cost_writes: usize,
    costs: Vec<Option<i32>>,
}

impl Autoscaler for Watched<'_> {
    fn act(&mut self, fleet: &mut Fleet<'_>, now: Moment) {
        if self.roll_out_at == Some(now) {
            let size = fleet.size();
            fleet.resize(0, now, Duration::ZERO);
            fleet.resize(size, now, Duration::ZERO);
        }
        self.keda.act(fleet, now);
        self.costs.resize(fleet.replicas.len(), None);
        for (seen, replica) in self.costs.iter_mut().zip(&fleet.replicas).filter(|(_, own)| own.phase == Phase::Live) {
            self.cost_writes += usize::from(std::mem::replace(seen, replica.deletion_cost) != *seen);
        }
    }
}

struct Run {
    outcome: Outcome,
    status: TriggerStatus,
    cost_writes: usize,
}

impl Run {
    /// Requests take a minute on average, and 4 replicas suit one a second.
    fn of(pod_spec: Value, trigger: Value, shape: &str, roll_out_at: Option<Moment>) -> Self {
        let workload =
            json!({"kind": "Deployment", "metadata": {"name": "chat"}, "spec": {"template": {"spec": pod_spec}}});
        let spec = json!({"scaleTargetRef": {"name": "chat"}, "triggers": [ours(trigger)]});
        let object = json!({"kind": "ScaledObject", "metadata": {"name": "chat"}, "spec": spec});
        let manifest = Manifest::pick(&[workload, object]).unwrap();
        let model = Model { replicas: Some(4), balancer: Balancer::Random, ..Model::with_slots(1.0, 60) };
        let load = load(shape, MINUTES);
        let mut fleet = first_fleet(&load, &model, 0..=8);
        fleet.shutdown = manifest.shutdown.clone();
        let keda = SimulatedKeda::new(&manifest, &model, &fleet);
        let mut watched = Watched { keda, roll_out_at, cost_writes: 0, costs: Vec::new() };
        let outcome = play(&mut watched, fleet, &|_| {});
        Self { outcome, status: watched.keda.status().unwrap(), cost_writes: watched.cost_writes }
    }

    fn falling(pod_spec: Value, scale_in: &str) -> Self {
        Self::of(pod_spec, requests(scale_in), "steps:1.15,0.5", None)
    }

    fn cut(&self) -> u64 {
        self.outcome.latencies.cut.len() as u64
    }

    fn counted(&self) -> u64 {
        self.status.scale_in.as_ref().unwrap().cut_requests
    }

    fn replicas(&self) -> u32 {
        self.outcome.seconds.last().unwrap().replicas
    }

    fn advice(&self) -> Option<String> {
        let finding = self.status.problems().find(|finding| finding.check == "scale-in")?;
        Some(format!("{}; {}", finding.message, finding.fix.as_ref()?))
    }
}

#[test]
fn replicas_stay_while_requests_outlast_the_grace_period() {
    let run = Run::falling(sglang(30), "auto");
    assert!(run.cut() == 0 && run.replicas() >= 4, "{} cut, {} replicas", run.cut(), run.replicas());
    let advice = run.advice().unwrap();
    assert!(advice.contains("take longer than the 30s") && advice.contains("more than needed"), "{advice}");

    let grace = advice.split(r#"terminationGracePeriodSeconds","value":"#).nth(1).unwrap().split('}').next().unwrap();
    let [patched, always] = ["auto", "always"].map(|scale_in| Run::falling(sglang(grace.parse().unwrap()), scale_in));
    assert_eq!((patched.cut(), patched.counted(), patched.advice(), patched.replicas()), (0, 0, None, 2));
    assert!(patched.outcome.events().eq(always.outcome.events()));
}

#[test]
fn a_server_that_aborts_keeps_its_busy_replicas_unless_told_otherwise() {
    let run = Run::falling(vllm(), "auto");
    assert!(run.cut() == 0 && run.replicas() >= 4);
    assert!(run.advice().unwrap().contains("--shutdown-timeout="));

    let always = Run::falling(vllm(), "always");
    assert_eq!((always.replicas(), always.advice()), (2, None));
    assert!(
        always.cut() > 5 && always.counted().abs_diff(always.cut()) <= 1,
        "{} of {}",
        always.counted(),
        always.cut()
    );
}

#[test]
fn a_workload_that_cannot_drain_sleeps_once_its_requests_have_ended() {
    let trigger = json!({"metric": "requests_waiting", "targetValue": "5", "scaleToZero": "always"});
    let run = Run::of(vllm(), trigger, "steps:1,0", None);
    assert_eq!((run.cut(), run.replicas()), (0, 0));
}

#[test]
fn requests_that_a_roll_out_cuts_are_counted() {
    for pod_spec in [vllm(), sglang(30)] {
        let run = Run::of(pod_spec, requests("auto"), "steps:1.15", Some(Moment(600_000)));
        assert!(run.cut() > 20 && run.counted().abs_diff(run.cut()) <= 4, "{} of {}", run.counted(), run.cut());
        assert_eq!(run.outcome.summary(&model()).late_requests as u64, run.cut());
    }
}

#[test]
fn a_goal_counts_cut_requests_as_late() {
    let mut manifest =
        read(&[ours(json!({"ttft": "20s", "percentile": "p99.9"}))], json!({"minReplicaCount": 4})).unwrap();
    manifest.shutdown = shutdown(&vllm());
    let mut load = load("steps:2", 10);
    load.draw_sizes(&[load::SizeMix::parse("500/500").unwrap().unwrap()], 1);
    let model = Model::with_batching(BatchingModel::new(Default::default()), 32, &load);
    let mut fleet = first_fleet(&load, &model, 4..=8);
    fleet.shutdown = manifest.shutdown.clone();
    let keda = SimulatedKeda::new(&manifest, &model, &fleet);
    let mut watched = Watched { keda, roll_out_at: Some(Moment(500_000)), cost_writes: 0, costs: Vec::new() };
    let late = play(&mut watched, fleet, &|_| {}).summary(&model).late_percent;
    let status = watched.keda.status().unwrap();
    let fix_for = |check: &str| status.problems().find(|finding| finding.check == check).unwrap().fix.clone();
    assert_eq!(fix_for("goal"), fix_for("scale-in"));
    let met = status.goal.unwrap().least_met_percent().unwrap();
    assert!(late > 0.5 && (100.0 - met - late).abs() < 0.5, "{met}% met, {late}% late");
}

#[test]
fn a_cut_shows_what_a_script_hides() {
    let mut spec = vllm();
    spec["terminationGracePeriodSeconds"] = 0.into();
    let mut manifest = read(&[ours(requests("auto"))], json!({})).unwrap();
    manifest.shutdown =
        shutdown(&json!({"terminationGracePeriodSeconds": 3000, "containers": [{"command": ["/run"]}]}));

    /// The scaler sees one template, and the replicas behave as another.
    struct Hidden<'a>(SimulatedKeda<'a>, [Option<Arc<Shutdown>>; 2]);
    impl Autoscaler for Hidden<'_> {
        fn act(&mut self, fleet: &mut Fleet<'_>, now: Moment) {
            fleet.shutdown = self.1[0].clone();
            self.0.act(fleet, now);
            fleet.shutdown = self.1[1].clone();
        }
    }
    let (load, model) = (load("steps:1.5,0.5", MINUTES), Model { replicas: Some(8), ..Model::with_slots(1.0, 60) });
    let mut fleet = first_fleet(&load, &model, 1..=8);
    fleet.shutdown = manifest.shutdown.clone();
    let mut hidden =
        Hidden(SimulatedKeda::new(&manifest, &model, &fleet), [manifest.shutdown.clone(), shutdown(&spec)]);
    let outcome = play(&mut hidden, fleet, &|_| {});
    assert_eq!(outcome.summary(&model).scale_downs, 1);
    assert!(hidden.0.status().unwrap().problems().any(|own| own.message.contains("has ended with requests in flight")));
}

#[test]
fn only_pods_that_go_are_annotated() {
    assert_eq!(Run::of(sglang(3000), requests("auto"), "steps:1.15", None).cost_writes, 0);
    let run = Run::falling(sglang(3000), "auto");
    let removed: u32 = run.outcome.events().map(|event| event.from.saturating_sub(event.to)).sum();
    assert!((1..=2 * removed as usize).contains(&run.cost_writes), "{} for {removed}", run.cost_writes);
}
