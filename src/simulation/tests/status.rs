//! What people are told of a workload on replicas that batch.

use super::batching::{LONG_ANSWERS, goal, requests, scenario};

#[test]
fn four_replicas_with_the_load_of_one_want_one_while_they_go_step_by_step() {
    for trigger in [goal(), requests()] {
        for minutes in 2..=4 {
            let run = scenario(4, minutes, &[0.7], &[LONG_ANSWERS]).play(trigger.clone());
            run.assert(|run| run.status.decision.as_ref().unwrap().wanted == Some(1));
        }
    }
}

#[test]
fn a_young_goal_names_the_time_that_it_has_counted() {
    let counted =
        |minutes| scenario(2, minutes, &[2.0], &[LONG_ANSWERS]).play(goal()).goal().latencies[0].counted_time();
    assert_eq!([2, 5].map(counted), ["the last 2m", "the last 5m"]);
}
