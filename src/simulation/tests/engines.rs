//! A goal on the engines of the vLLM bench, and behind blind balancers.

use super::{batching::*, *};
use crate::simulation::{
    engines::{batching::BatchingModel, timings::Timings},
    fleet::Balancer,
};

const REASONING: (u32, u32) = (250, 1500);

fn on(timings: Timings, replicas: u32, minutes: u32, rates: &[f64], sizes: (u32, u32)) -> Scenario {
    let usual = scenario(replicas, minutes, rates, &[sizes]);
    let model = Model::with_batching(BatchingModel::new(timings), timings.defaults().batch_limit, &usual.load);
    let model = Model { replicas: Some(replicas), start_up: Duration::from_secs(120), ..model };
    Scenario { model, max_replicas: 20, ..usual }
}

fn capacity(run: &Played) -> f64 {
    run.status.batching.as_ref().unwrap().requests_per_second_per_replica.unwrap()
}

#[test]
fn a_flooded_replica_finishes_about_as_much_as_in_the_vllm_bench() {
    for (timings, sizes, measured) in
        [(Timings::Dense, LONG_ANSWERS, 26.3), (Timings::Dense, REASONING, 6.4), (Timings::Moe, LONG_ANSWERS, 16.5)]
    {
        let flooded = Scenario { max_replicas: 1, ..on(timings, 1, 8, &[measured * 1.5], sizes) }.play(goal());
        let waits = &flooded.outcome.latencies.waits;
        let rate = waits.len() as f64 / (480.0 + f64::from(*waits.last().unwrap()) / 1000.0);
        assert!((rate / measured - 1.0).abs() < 0.15, "{timings:?} {sizes:?}: {rate}");
    }
}

#[test]
fn the_same_traffic_is_the_same_demand_on_any_number_of_replicas() {
    let fixed = |replicas: u32, mut scenario: Scenario| {
        scenario.model.replicas = Some(replicas);
        capacity(&Scenario { min_replicas: replicas, max_replicas: replicas, ..scenario }.play(goal()))
    };
    let scenarios: [(u32, fn() -> Scenario); 2] =
        [(2, || on(Timings::Dense, 1, 10, &[45.0], LONG_ANSWERS)), (4, || scenario(1, 10, &[6.0], &[LONG_ANSWERS]))];
    for (needed, scenario) in scenarios {
        let capacities = [1, 2, 4].map(|times| fixed(needed * times, scenario()));
        assert!(capacities.iter().all(|own| (own / capacities[0] - 1.0).abs() < 0.15), "{capacities:?}");
    }
}

#[test]
fn a_dense_model_ends_at_the_smallest_fleet_from_any_start() {
    for (rate, sizes, start, ends) in [
        (45.0, LONG_ANSWERS, 1, 2..=2),
        (45.0, LONG_ANSWERS, 4, 2..=2),
        (10.0, REASONING, 4, 2..=2),
        (120.0, LONG_ANSWERS, 12, 5..=6),
    ] {
        let run = on(Timings::Dense, start, 30, &[rate], sizes).play(goal());
        run.assert(|run| ends.contains(&run.last_replicas()) && run.late_percent_from(5) < 1.0);
    }
}

#[test]
fn a_mixture_of_experts_comes_down_past_the_steep_part_of_its_step_time() {
    for (rate, start, most) in [(20.0, 4, 3), (60.0, 9, 5), (60.0, 12, 5)] {
        let run = on(Timings::Moe, start, 30, &[rate], LONG_ANSWERS).play(goal());
        run.assert(|run| run.last_replicas() <= most && run.late_percent_from(0) < 1.0);
    }
}

#[test]
fn a_ramp_is_met_from_a_cold_start() {
    let rates: Vec<f64> = (0..90).map(|step| 5.0 + 55.0 * f64::from(step) / 90.0).collect();
    on(Timings::Dense, 1, 15, &rates, LONG_ANSWERS).play(goal()).assert(|run| run.late_percent_from(0) < 5.0);
}

#[test]
fn one_replica_with_a_large_batch_gives_a_usable_figure_in_five_minutes() {
    let run = Scenario { max_replicas: 1, ..on(Timings::Dense, 1, 5, &[23.5], LONG_ANSWERS) }.play(goal());
    assert!((capacity(&run) / 26.3 - 1.0).abs() < 0.15, "{}", capacity(&run));
}

#[test]
fn a_load_that_falls_takes_its_replicas_away_in_one_stabilization_window() {
    let run = scenario(7, 30, &[10.0, 10.0, 0.9], &[LONG_ANSWERS]).play(goal());
    run.assert(|run| run.outcome.seconds[20 * 60].replicas >= 6 && run.replicas_from(27).1 == 1);
}

#[test]
fn an_unknown_batch_limit_is_found_before_too_many_replicas_go() {
    for balancer in [Balancer::RoundRobin, Balancer::Random, Balancer::LeastLoaded] {
        let steady = Scenario { max_replicas: 20, ..scenario(16, 30, &[16.0], &[LONG_ANSWERS]) };
        let run = steady.with(|model| model.balancer = balancer).play(goal());
        // An even spread shows no queue until every replica is full, which can be one step too late.
        let least = if matches!(balancer, Balancer::Random) { 9 } else { 8 };
        run.assert(|run| {
            run.replicas_from(0).0 >= least && run.last_replicas() <= 12 && run.late_percent_from(0) < 5.0
        });
        assert!((capacity(&run) / 1.9 - 1.0).abs() < 0.15, "{balancer:?}: {}", capacity(&run));
    }
}

#[test]
fn few_long_answers_cause_no_churn() {
    let run = scenario(1, 360, &[0.02], &[(2000, 4000)]).play(goal());
    run.assert(|run| run.outcome.events().count() <= 8 && run.replicas_from(60).1 <= 2);
}

#[test]
fn what_full_replicas_did_is_remembered_on_emptier_ones() {
    let run = on(Timings::Moe, 1, 30, &[20.0], LONG_ANSWERS).play(goal());
    run.assert(|run| run.last_replicas() == 2 && (capacity(run) / 16.5 - 1.0).abs() < 0.15);
}
