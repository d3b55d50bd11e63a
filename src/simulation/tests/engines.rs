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
    // Each with what a flooded replica finishes, if only its cache limits the batch.
    let dense: fn() -> Scenario = || on(Timings::Dense, 1, 10, &[45.0], LONG_ANSWERS);
    for (needed, flooded, scenario) in [(2, 26.8, dense), (4, 3.2, || scenario(1, 10, &[6.0], &[LONG_ANSWERS]))] {
        let capacities = [1, 2, 4].map(|times| fixed(needed * times, scenario()));
        assert!(capacities.iter().all(|own| (own / flooded - 1.0).abs() < 0.15), "{capacities:?}");
    }
}

#[test]
fn a_dense_model_ends_at_the_smallest_fleet_from_any_start() {
    for (rate, sizes, start, ends) in [
        (45.0, LONG_ANSWERS, 1, 2..=2),
        (45.0, LONG_ANSWERS, 4, 2..=2),
        (10.0, REASONING, 4, 2..=2),
        (10.0, REASONING, 1, 2..=2),
        (45.0, LONG_ANSWERS, 12, 2..=2),
        (120.0, LONG_ANSWERS, 12, 5..=6),
    ] {
        let run = on(Timings::Dense, start, 30, &[rate], sizes).play(goal());
        run.assert(|run| ends.contains(&run.last_replicas()) && run.late_percent_from(5) < 1.0);
    }
}

#[test]
fn a_mixture_of_experts_comes_down_past_the_steep_part_of_its_step_time() {
    // From 12, the fleet stops three times for a batch limit that is not there.
    for (rate, start, minutes, most) in [(20.0, 4, 30, 2), (60.0, 9, 30, 5), (60.0, 12, 35, 5)] {
        let run = on(Timings::Moe, start, minutes, &[rate], LONG_ANSWERS).play(goal());
        run.assert(|run| run.last_replicas() <= most && run.late_percent_from(0) < 1.0);
    }
}

#[test]
fn a_ramp_is_met_from_a_cold_start() {
    let rates: Vec<f64> = (0..90).map(|step| 5.0 + 55.0 * f64::from(step) / 90.0).collect();
    on(Timings::Dense, 1, 15, &rates, LONG_ANSWERS).play(goal()).assert(|run| run.late_percent_from(0) < 5.0);
}

#[test]
fn a_slow_ramp_of_few_requests_is_met_with_starts_of_five_minutes() {
    let rates: Vec<f64> = (0..180).map(|step| 2.0 + f64::from(step) / 10.0).collect();
    let ramp = on(Timings::Dense, 2, 30, &rates, (8000, 300)).with(|model| model.start_up = Duration::from_secs(300));
    ramp.play(goal()).assert(|run| run.late_percent_from(0) < 5.0);
}

#[test]
fn a_half_empty_replica_whose_prompts_take_most_of_its_time_is_taken_for_what_it_can_do() {
    let fixed = |replicas| Scenario {
        min_replicas: replicas,
        max_replicas: replicas,
        ..on(Timings::Dense, replicas, 15, &[16.0], (4000, 400))
    };
    let [flooded, half_empty] = [2, 4].map(|replicas| capacity(&fixed(replicas).play(goal())));
    assert!((half_empty / flooded - 1.0).abs() < 0.1, "{half_empty} and {flooded}");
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
    // A load test with 5% late finds these rates.
    for (balancer, load_test) in [(Balancer::RoundRobin, 1.75), (Balancer::Random, 1.55), (Balancer::LeastLoaded, 1.8)]
    {
        let steady = Scenario { max_replicas: 20, ..scenario(16, 30, &[16.0], &[LONG_ANSWERS]) };
        let run = steady.with(|model| model.balancer = balancer).play(goal());
        run.assert(|run| run.replicas_from(0).0 >= 9 && run.last_replicas() <= 12 && run.late_percent_from(0) < 5.0);
        let within_goal = run.status.batching.as_ref().unwrap().requests_per_second_within_goal.unwrap();
        let errors = [capacity(&run) / 1.9, within_goal / load_test].map(|ratio| (ratio - 1.0).abs());
        assert!(errors.iter().all(|error| *error < 0.15), "{balancer:?}: {} and {within_goal}", capacity(&run));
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

#[test]
fn a_mixture_of_experts_that_has_run_large_batches_comes_down_after_the_load_falls() {
    let run = on(Timings::Moe, 5, 30, &[60.0, 20.0, 20.0], LONG_ANSWERS).play(goal());
    run.assert(|run| run.replicas_from(20).1 <= 3 && run.late_percent_from(0) < 1.0);
}

#[test]
fn a_small_model_with_a_large_cache_is_not_taken_for_a_faster_one_twice() {
    // Its full batch decodes about 11 times as slowly as one request, and one replica finishes 9 requests a second.
    let steep = on(Timings::Dense, 2, 45, &[11.0], REASONING).with_engine(|engine| engine.kv_cache_tokens *= 3);
    steep.play(goal()).assert(|run| run.last_replicas() == 2 && run.replicas_from(25).0 == 2);
}

#[test]
fn a_full_cache_does_not_pass_for_a_step_time_that_flattens() {
    let flood_then_quiet = on(Timings::Dense, 1, 30, &[9.5, 9.5, 5.0], REASONING);
    let run = Scenario { max_replicas: 1, ..flood_then_quiet }.play(goal());
    let flooded = Scenario { max_replicas: 1, ..on(Timings::Dense, 1, 15, &[9.5], REASONING) }.play(goal());
    assert!(capacity(&run) < 1.15 * capacity(&flooded), "{} and {}", capacity(&run), capacity(&flooded));
}
