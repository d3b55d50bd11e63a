//! Replicas behind a gateway that holds what they have no room for.

use super::{batching::*, *};
use crate::simulation::sleep::SleepSummary;

fn with_gateway(mut trigger: Value) -> Value {
    trigger["metadata"]["gateway"] = "epp".into();
    trigger
}

#[test]
fn a_backlog_at_the_gateway_asks_for_as_much_as_one_in_the_engines() {
    let surge = || scenario(2, 6, &[9.0], &[LONG_ANSWERS]);
    let behind_gateway = surge().with(|model| model.gateway_limit = Some(32));
    let after_two_minutes = |played: Played| f64::from(played.outcome.seconds[120].replicas);
    for trigger in [requests(), goal()] {
        let direct = after_two_minutes(surge().play(trigger.clone()));
        let seeing = after_two_minutes(behind_gateway.play(with_gateway(trigger.clone())));
        let blind = after_two_minutes(behind_gateway.play(trigger.clone()));
        assert!((seeing / direct - 1.0).abs() <= 0.2 && blind < 0.7 * direct, "{trigger}: {direct}, {seeing}, {blind}");
    }
}

#[test]
fn the_wait_at_the_gateway_counts_against_a_goal() {
    let mut capped = scenario(2, 6, &[6.0], &[LONG_ANSWERS]).with(|model| model.gateway_limit = Some(16));
    capped.max_replicas = 2;
    let met = |trigger| capped.play(trigger).goal().least_met_percent().unwrap();
    let (blind, seeing) = (met(goal()), met(with_gateway(goal())));
    assert!(blind > 95.0 && seeing < 20.0, "{blind} and {seeing}");
}

#[test]
fn a_gateway_wakes_a_workload_at_once_and_the_saving_is_counted() {
    let Scenario { load, model, .. } = scenario(0, 80, &[0.0, 1.0, 0.0, 0.0], &[LONG_ANSWERS]);
    let model = Model { gateway_limit: Some(32), ..model };
    let manifest = read(&[with_gateway(goal())], json!({"minReplicaCount": 0, "maxReplicaCount": 12})).unwrap();
    let outcome = run(&manifest, &load, &model, &|_| {});
    let (summary, sleep) =
        (outcome.summary(&model), SleepSummary::of(&outcome, &manifest, &load, &model, &|_| {}).unwrap());
    assert_eq!((sleep.wakings, summary.unserved_requests, outcome.seconds.last().unwrap().replicas), (1, 0, 0));
    assert!(
        (60.0..66.0).contains(&sleep.longest_first_wait_seconds.unwrap()),
        "{:?}",
        sleep.longest_first_wait_seconds
    );
    assert!(summary.most_replicas <= 4 && summary.gpu_hours < sleep.gpu_hours_if_awake - 0.5, "{summary:?}");
}
