//! A goal across a restart of the scaler, with what its report has kept.

use super::{batching::*, *};
use crate::{
    demand::StoredModel,
    model::time::Moment,
    simulation::{
        fleet::Fleet,
        keda::SimulatedKeda,
        outcome::Outcome,
        run::{Autoscaler, first_fleet, play},
    },
    status::trigger::TriggerStatus,
};

struct Restarting<'a> {
    keda: SimulatedKeda<'a>,
    manifest: &'a Manifest,
    model: &'a Model,
    restart: Moment,
    tamper: &'a dyn Fn(&mut Value),
    /// From just before the restart on, every 15 s.
    statuses: Vec<TriggerStatus>,
}

impl Autoscaler for Restarting<'_> {
    fn act(&mut self, fleet: &mut Fleet<'_>, now: Moment) {
        if now == self.restart {
            let last = self.keda.status().unwrap();
            let stored = self.keda.scaler().subscriptions()[0].stored_model(value_of(&last).into());
            let mut json = serde_json::to_value(stored).unwrap();
            (self.tamper)(&mut json);
            self.statuses.push(last);
            self.keda = SimulatedKeda::new(self.manifest, self.model, fleet);
            self.keda.scaler().subscriptions()[0].restore(Some(&serde_json::from_value::<StoredModel>(json).unwrap()));
        }
        self.keda.act(fleet, now);
        if now > self.restart && now.since(self.restart).as_secs() % 15 == 2 {
            self.statuses.extend(self.keda.status());
        }
    }
}

fn value_of(status: &TriggerStatus) -> f64 {
    status.decision.as_ref().unwrap().value.unwrap()
}

fn restart_at(minute: i64, scenario: &Scenario, tamper: &dyn Fn(&mut Value)) -> (Outcome, Vec<TriggerStatus>) {
    let manifest = read(&[goal()], json!({"minReplicaCount": 1, "maxReplicaCount": 12})).unwrap();
    let (model, fleet) = (&scenario.model, first_fleet(&scenario.load, &scenario.model, 1..=12));
    let (keda, restart) = (SimulatedKeda::new(&manifest, model, &fleet), Moment(minute * 60_000));
    let mut restarting = Restarting { keda, manifest: &manifest, model, restart, tamper, statuses: Vec::new() };
    (play(&mut restarting, fleet, &|_| {}), restarting.statuses)
}

#[test]
fn after_a_restart_the_next_value_is_within_a_tenth_of_the_last_and_nothing_is_unlearned() {
    let (_, statuses) = restart_at(60, &scenario(4, 63, &[6.0], &[LONG_ANSWERS]), &|_| {});
    let (last, next, first_measured) = (&statuses[0], &statuses[1], &statuses[6]);
    assert!(!first_measured.decision.as_ref().unwrap().held);
    for status in [next, first_measured] {
        assert!((value_of(status) / value_of(last) - 1.0).abs() < 0.1, "{} after {}", value_of(status), value_of(last));
    }
    let learned = |status: &TriggerStatus| {
        let goal = status.goal.as_ref().unwrap();
        (status.batching.as_ref().unwrap().idle_gap_seconds, goal.aim_full_percent, goal.least_met_percent())
    };
    assert_eq!(format!("{:.6?}", learned(next)), format!("{:.6?}", learned(last)));
}

#[test]
fn an_absurd_model_never_shrinks_an_overloaded_workload_and_is_soon_corrected() {
    let absurdities = [
        json!({"idleGapSeconds": 9.0, "fullBatch": 16_000, "largestBatch": 16_000}),
        json!({"idleGapSeconds": 0.0002, "fullBatch": 1, "largestBatch": 1}),
        json!({"idleGapSeconds": -1, "fullBatch": 1e300}),
    ];
    // The load doubles a minute before the restart.
    let overloaded = scenario(2, 40, &[3.0, 7.0, 7.0, 7.0], &[LONG_ANSWERS]);
    let (_, untouched) = restart_at(11, &overloaded, &|_| {});
    let capacity =
        |statuses: &[TriggerStatus]| statuses[60].batching.as_ref().unwrap().requests_per_second_per_replica.unwrap();
    for replica in absurdities {
        let (outcome, statuses) = restart_at(11, &overloaded, &|stored| {
            stored["replica"] = replica.clone();
            stored["replica"]["evidence"] = 1e9.into();
            (stored["goal"]["value"], stored["goal"]["fullness"]) = (0.into(), 1.into());
        });
        let replicas: Vec<_> = outcome.seconds[11 * 60..].iter().step_by(15).map(|second| second.replicas).collect();
        assert!(replicas[..12].is_sorted(), "{replica}: {replicas:?}");
        assert!((4..=6).contains(replicas.last().unwrap()), "{replica}: {replicas:?}");
        let ratio = capacity(&statuses) / capacity(&untouched);
        assert!(
            (0.75..1.25).contains(&ratio),
            "{replica}: after 15 minutes, the capacity is {ratio} times the true one"
        );
    }
}
