//! Replicas that are Ready, but hung or slow.

use super::batching::*;
use crate::{
    model::scaled_object::ScaleTarget,
    simulation::fleet::{Balancer, Fleet},
    status::checks::{self, Evidence},
};

fn hang_first(fleet: &mut Fleet<'_>, second: u64) {
    fleet.replicas[0].speed = if second < 600 { 1.0 } else { 1e-6 };
}

/// The conditions that it would have, each with its fix.
fn symptoms(run: &Played) -> Vec<(&'static str, String)> {
    let target = ScaleTarget::apps("Deployment", "chat");
    let evidence = Evidence {
        status: &run.status,
        error: None,
        observed: None,
        target: Some(("ml", &target)),
        longest_start_up: Default::default(),
    };
    checks::run(&evidence).into_iter().filter_map(|finding| Some((finding.symptom?.condition, finding.fix?))).collect()
}

fn names_first_pod(run: &Played) -> bool {
    let command = "kubectl -n ml delete pod replica-0";
    symptoms(run).iter().any(|(condition, fix)| *condition == "PodStuck" && fix.ends_with(command))
}

#[test]
fn a_hung_replica_is_replaced_and_named() {
    for balancer in [Balancer::LeastLoaded, Balancer::RoundRobin] {
        let run = scenario(1, 40, &[1.3], &[LONG_ANSWERS])
            .with(|model| model.balancer = balancer)
            .play_with(goal(), hang_first);
        run.assert(|run| run.replicas_from(12).0 >= 2 && run.replicas_from(0).1 <= 4 && names_first_pod(run));
    }
}

#[test]
fn a_hung_replicas_queue_keeps_no_idle_replica() {
    let ending =
        scenario(10, 33, &[14.0, 0.0, 0.0], &[LONG_ANSWERS]).with(|model| model.balancer = Balancer::RoundRobin);
    ending.play_with(goal(), hang_first).assert(|run| run.last_replicas() == 2 && names_first_pod(run));
}

#[test]
fn a_slow_replica_teaches_nothing_and_the_goal_is_called_missed() {
    let steady = || scenario(4, 40, &[5.5], &[LONG_ANSWERS]).with(|model| model.balancer = Balancer::RoundRobin);
    let run =
        steady().play_with(goal(), |fleet, second| fleet.replicas[0].speed = if second < 600 { 1.0 } else { 0.1 });
    run.assert(|run| run.replicas_from(0).1 <= 8 && names_first_pod(run));
    let capacity = run.status.batching.as_ref().unwrap().requests_per_second_per_replica.unwrap();
    assert!((capacity / 1.9 - 1.0).abs() < 0.15, "{capacity}");
    assert!(symptoms(&run).iter().any(|(condition, _)| *condition == "GoalMissed"), "{:?}", symptoms(&run));
    assert_eq!(symptoms(&steady().play(goal())), []);
}

#[test]
fn replicas_that_all_hang_do_not_climb_to_the_maximum() {
    let hang_all = |fleet: &mut Fleet<'_>, second| {
        fleet.replicas.iter_mut().for_each(|replica| replica.speed = if second < 600 { 1.0 } else { 1e-6 });
    };
    let run = scenario(2, 40, &[2.5], &[LONG_ANSWERS]).play_with(goal(), hang_all);
    run.assert(|run| run.replicas_from(10).0 >= 2 && run.replicas_from(0).1 <= 6 && names_first_pod(run));
}

#[test]
fn a_goal_that_was_missed_in_the_last_hour_is_called_so_although_none_is_late_now() {
    let run = scenario(2, 30, &[1.0, 12.0, 12.0], &[LONG_ANSWERS]).play(goal());
    run.assert(|run| run.late_percent_from(0) > 5.0 && run.late_percent_from(25) < 5.0);
    assert!(symptoms(&run).iter().any(|(condition, _)| *condition == "GoalMissed"), "{:?}", symptoms(&run));
}
