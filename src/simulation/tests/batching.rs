//! `requests` and a goal on replicas that batch, with the sizes and timings of NVIDIA's mock engine.

use super::*;
use crate::{
    model::time::Moment,
    simulation::{
        engines::timings::Timings,
        fleet::Fleet,
        keda::SimulatedKeda,
        load::{Pattern, SizeMix, Tokens},
        outcome::Outcome,
        run::{Autoscaler, first_fleet, play},
    },
    status::{goal::GoalStatus, trigger::TriggerStatus},
};

const LONG_PROMPTS: (u32, u32) = (4000, 30);
pub const LONG_ANSWERS: (u32, u32) = (1000, 200);

pub fn requests() -> Value {
    ours(json!({"metric": "requests", "targetValue": "24"}))
}

pub fn goal() -> Value {
    ours(json!({"ttft": "2s"}))
}

fn plain_sum() -> Value {
    prometheus("sum(vllm:num_requests_running + vllm:num_requests_waiting)", 24)
}

pub struct Scenario {
    pub load: Load,
    pub model: Model,
    pub min_replicas: u32,
    pub max_replicas: u32,
}

/// The rates, and the sizes, each share the run in equal parts.
pub fn scenario(replicas: u32, minutes: u32, rates: &[f64], sizes: &[(u32, u32)]) -> Scenario {
    let end = f64::from(minutes * 60);
    let each = rates.iter().enumerate().map(|(stage, rate)| (end * stage as f64 / rates.len() as f64, *rate)).collect();
    let mut load = Pattern::Rates { each, end }.play(1.0, None, 1).unwrap();
    let mixes: Vec<_> =
        sizes.iter().map(|(input, output)| SizeMix::Around(Tokens { input: *input, output: *output })).collect();
    load.draw_sizes(&mixes, 1);
    let batching = BatchingModel::new(Timings::Mock);
    let model = Model { replicas: Some(replicas), ..Model::with_batching(batching, 32, &load) };
    Scenario { load, model, min_replicas: 1, max_replicas: 12 }
}

impl Scenario {
    pub fn with(mut self, change: impl FnOnce(&mut Model)) -> Self {
        change(&mut self.model);
        self
    }

    pub fn with_engine(self, change: impl FnOnce(&mut BatchingModel)) -> Self {
        self.with(|model| change(model.batching.as_mut().unwrap()))
    }

    pub fn play(&self, trigger: Value) -> Played {
        self.play_with(trigger, |_, _| {})
    }

    /// `fault` is called each second.
    pub fn play_with(&self, trigger: Value, fault: fn(&mut Fleet<'_>, u64)) -> Played {
        let manifest =
            read(&[trigger], json!({"minReplicaCount": self.min_replicas, "maxReplicaCount": self.max_replicas}))
                .unwrap();
        let fleet = first_fleet(&self.load, &self.model, 1..=self.max_replicas);
        let mut faulty = Faulty(SimulatedKeda::new(&manifest, &self.model, &fleet), fault);
        let (outcome, keda) = (play(&mut faulty, fleet, &|_| {}), faulty.0);
        Played { outcome: Outcome { failed_reads: keda.failed_reads, ..outcome }, status: keda.status().unwrap() }
    }
}

struct Faulty<'a>(SimulatedKeda<'a>, fn(&mut Fleet<'_>, u64));

impl Autoscaler for Faulty<'_> {
    fn act(&mut self, fleet: &mut Fleet<'_>, now: Moment) {
        self.1(fleet, now.since(Moment(0)).as_secs());
        self.0.act(fleet, now);
    }
}

pub struct Played {
    pub outcome: Outcome,
    pub status: TriggerStatus,
}

impl Played {
    /// The fewest and the most, from this minute on.
    pub fn replicas_from(&self, minute: usize) -> (u32, u32) {
        let replicas = || self.outcome.seconds[minute * 60..].iter().map(|second| second.replicas);
        (replicas().min().unwrap(), replicas().max().unwrap())
    }

    pub fn last_replicas(&self) -> u32 {
        self.outcome.seconds.last().unwrap().replicas
    }

    pub fn late_percent_from(&self, minute: usize) -> f64 {
        let waits = self.outcome.waits_in(minute * 60..self.outcome.seconds.len());
        waits.iter().filter(|wait| **wait > 2000).count() as f64 * 100.0 / waits.len() as f64
    }

    pub fn goal(&self) -> &GoalStatus {
        self.status.goal.as_ref().unwrap()
    }

    fn arithmetic(&self) -> String {
        self.status.decision.as_ref().unwrap().arithmetic.join("\n")
    }

    #[track_caller]
    pub fn assert(&self, holds: impl Fn(&Self) -> bool) {
        let events: Vec<_> = self.outcome.events().map(|event| (event.second, event.to)).collect();
        assert!(
            holds(self),
            "{:.1}% late; seconds and replicas: {events:?}\n{}",
            self.late_percent_from(0),
            self.arithmetic()
        );
    }
}

#[test]
fn a_replica_finishes_as_many_requests_as_the_mock_engine() {
    for (sizes, measured) in [(LONG_ANSWERS, 1.9), (LONG_PROMPTS, 2.2)] {
        let flooded = Scenario { max_replicas: 1, ..scenario(1, 10, &[3.0], &[sizes]) }.play(requests());
        let waits = flooded.outcome.latencies.waits;
        let rate = waits.len() as f64 / (600.0 + f64::from(*waits.last().unwrap()) / 1000.0);
        assert!((rate / measured - 1.0).abs() < 0.1, "{sizes:?}: {rate}");
    }
}

#[test]
fn long_prompts_swing_the_plain_sum_but_not_requests() {
    let steady = scenario(4, 15, &[6.0], &[LONG_PROMPTS]);
    steady
        .play(plain_sum())
        .assert(|run| run.replicas_from(0).0 <= 2 && run.replicas_from(0).1 >= 7 && run.late_percent_from(0) > 10.0);
    for policy in ["plain", "forecast"] {
        let run = steady.play(ours(json!({"metric": "requests", "targetValue": "24", "policy": policy})));
        run.assert(|run| run.replicas_from(0).0 >= 3 && run.replicas_from(0).1 <= 5);
        run.assert(|run| run.arithmetic().contains("corrected for batching; the plain sum is"));
    }
}

#[test]
fn too_many_replicas_come_down_without_a_swing() {
    let run = scenario(10, 15, &[6.0], &[LONG_ANSWERS]).play(requests());
    run.assert(|run| (4..=5).contains(&run.last_replicas()) && run.late_percent_from(0) < 1.0);
}

#[test]
fn a_goal_finds_the_replicas_from_a_cold_start() {
    for (replicas, sizes) in [(4, LONG_PROMPTS), (10, LONG_ANSWERS)] {
        let run = scenario(replicas, 30, &[6.0], &[sizes]).play(goal());
        run.assert(|run| run.last_replicas() <= 5 && run.late_percent_from(0) < 5.0);
        let capacity = run.status.batching.unwrap().requests_per_second_per_replica.unwrap();
        assert!((1.5..2.4).contains(&capacity), "{capacity}");
    }
}

#[test]
fn a_goal_follows_longer_answers() {
    let sizes = [[(1000, 100); 3].as_slice(), &[(1000, 400); 4]].concat();
    let run = scenario(2, 35, &[3.0], &sizes).play(goal());
    run.assert(|run| run.last_replicas() >= 4 && run.late_percent_from(20) < 5.0);
}

#[test]
fn a_goal_that_an_idle_replica_misses_buys_nothing_and_is_reported() {
    let steady = scenario(4, 120, &[5.0], &[LONG_ANSWERS]);
    let (reachable, run) = (steady.play(goal()), steady.play(ours(json!({"ttft": "100ms"}))));
    run.assert(|run| run.replicas_from(0).1 <= reachable.replicas_from(0).1);
    let reason = run.goal().latencies[0].out_of_reach.clone().unwrap();
    assert!(reason.contains("even with no queue, the first token takes 2"), "{reason}");

    let run = steady.play(ours(json!({"itl": "10ms"})));
    run.assert(|run| run.replicas_from(0).1 <= reachable.replicas_from(0).1);
    assert!(run.goal().latencies[0].out_of_reach.as_ref().unwrap().contains("even an idle replica takes 2"));
}

#[test]
fn a_goal_that_needs_emptier_replicas_gets_them() {
    let run = scenario(5, 240, &[5.0], &[(3000, 100)]).play(ours(json!({"ttft": "500ms"})));
    run.assert(|run| run.last_replicas() >= 7 && run.goal().latencies[0].out_of_reach.is_none());
}

#[test]
fn an_itl_goal_is_met_on_large_batches_within_minutes() {
    let large = scenario(3, 30, &[20.0], &[(300, 500)])
        .with(|model| (model.concurrency, model.warm_up) = (256, Duration::from_secs(600)));
    let run = large
        .with_engine(|engine| engine.kv_cache_tokens = 1_000_000)
        .play(ours(json!({"itl": "50ms", "percentile": "90"})));
    run.assert(|run| run.outcome.gap_percentile(0.9).unwrap() <= 0.05);
}

#[test]
fn an_itl_goal_near_the_idle_gap_buys_under_two_replicas_for_each_request() {
    let run = scenario(2, 120, &[1.0], &[LONG_ANSWERS]).play(ours(json!({"itl": "25ms"})));
    // One request a second, of 5 s each.
    let replica_seconds: u32 = run.outcome.seconds.iter().map(|second| second.replicas).sum();
    run.assert(|run| f64::from(replica_seconds) / (run.outcome.seconds.len() as f64) < 2.0 * 5.0);
}

#[test]
fn work_that_hardly_decodes_does_not_pin_an_idle_fleet() {
    scenario(10, 40, &[2.0, 0.0], &[(2000, 2)]).play(goal()).assert(|run| run.last_replicas() == 1);
}

#[test]
fn a_surge_of_many_times_the_capacity_is_met_in_one_start_up() {
    for trigger in [requests(), goal()] {
        let run = scenario(1, 10, &[1.0, 20.0], &[LONG_ANSWERS]).play(trigger);
        run.assert(|run| run.outcome.seconds[6 * 60 + 15].replicas >= 10);
    }
}

#[test]
fn lateness_while_pods_are_pending_or_at_the_maximum_teaches_nothing() {
    let rates = [3.0, 5.0, 5.0, 3.0];
    let pending = scenario(2, 120, &rates, &[LONG_ANSWERS])
        .with(|model| model.gpu_shortage = Duration::from_secs(1)..Duration::from_secs(5100));
    let capped = Scenario { max_replicas: 2, ..scenario(2, 120, &rates, &[LONG_ANSWERS]) };
    let unhindered = scenario(2, 120, &rates, &[LONG_ANSWERS]).play(goal()).goal().aim_full_percent;
    for run in [pending.play(goal()), capped.play(goal())] {
        run.assert(|run| run.late_percent_from(0) > 30.0 && (run.goal().aim_full_percent - unhindered).abs() <= 6.0);
    }
}

#[test]
fn a_trickle_from_a_cold_start_comes_down_to_one() {
    scenario(6, 30, &[1.0 / 60.0], &[LONG_ANSWERS]).play(goal()).assert(|run| run.last_replicas() == 1);
}

#[test]
fn an_idle_hour_unlearns_nothing() {
    let mut idle = scenario(4, 240, &[6.0, 6.0, 6.0, 0.0], &[LONG_ANSWERS]);
    let after = idle.play(goal());
    idle.load.seconds = 181 * 60;
    let before = idle.play(goal());
    after.assert(|run| run.last_replicas() == 1);
    assert!((after.goal().aim_full_percent - before.goal().aim_full_percent).abs() < 0.1);
    let idle_gap = |run: &Played| run.status.batching.as_ref().unwrap().idle_gap_seconds.unwrap();
    assert!((idle_gap(&after) / idle_gap(&before) - 1.0).abs() < 0.01);
}

#[test]
fn a_model_half_as_fast_is_learned_anew() {
    let run =
        scenario(3, 120, &[4.0], &[LONG_ANSWERS]).with_engine(|engine| engine.speeds = vec![0.25, 0.125]).play(goal());
    run.assert(|run| run.late_percent_from(65) < 5.0 && (5..=7).contains(&run.last_replicas()));
    let capacity = run.status.batching.unwrap().requests_per_second_per_replica.unwrap();
    assert!((capacity / 0.95 - 1.0).abs() < 0.15, "{capacity}");
}

#[test]
fn long_prompts_on_too_many_replicas_never_go_below_three() {
    let run = scenario(10, 15, &[6.0], &[LONG_PROMPTS]).play(requests());
    run.assert(|run| run.replicas_from(0).0 >= 3 && run.last_replicas() <= 5 && run.late_percent_from(0) < 2.0);
}

#[test]
fn an_overload_asks_for_enough_within_a_minute() {
    for trigger in [requests(), goal()] {
        scenario(2, 15, &[9.0], &[LONG_PROMPTS]).play(trigger).assert(|run| run.outcome.seconds[59].replicas >= 5);
    }
}

#[test]
fn without_decoding_requests_is_the_plain_sum() {
    scenario(6, 15, &[8.0], &[(4000, 1)]).play(requests()).assert(|run| !run.arithmetic().contains("corrected"));
}

#[test]
fn a_prefill_pool_keeps_ttft_on_few_replicas_from_any_start() {
    // The traffic fills 2.7 replicas.
    for replicas in [2, 12] {
        let run = scenario(replicas, 30, &[8.0], &[(4000, 1)]).play(goal());
        run.assert(|run| run.late_percent_from(10) < 5.0 && run.replicas_from(15).1 <= 5);
    }
}

#[test]
fn a_prefill_pool_follows_the_length_of_its_prompts() {
    let run = scenario(2, 45, &[8.0], &[(1000, 1), (4000, 1), (1000, 1)]).play(goal());
    run.assert(|run| run.outcome.seconds[16 * 60].replicas >= 4 && run.last_replicas() <= 2);
}

#[test]
fn requests_is_no_worse_than_the_plain_sum_where_the_model_is_strained() {
    let b1 = || scenario(4, 60, &[6.0], &[LONG_PROMPTS]);
    let slow_scrapes = b1().with(|model| model.scrape_interval = Duration::from_secs(30));
    let fixed_clients = b1().with(|model| model.clients = Some(40));
    let two_speeds = b1().with_engine(|engine| engine.replica_speeds = vec![1.3, 0.7]);
    for (strained, source) in [(slow_scrapes, "prometheus"), (fixed_clients, "pods"), (two_speeds, "pods")] {
        let plain = strained.play(plain_sum());
        let corrected = strained.play(ours(json!({"metric": "requests", "targetValue": "24", "source": source})));
        corrected.assert(|run| run.late_percent_from(0) <= plain.late_percent_from(0).max(1.0));
        corrected.assert(|run| run.replicas_from(0).1 <= plain.replicas_from(0).1);
    }
}

#[test]
fn a_goal_holds_on_engines_that_break_its_assumptions() {
    let changing = || scenario(4, 60, &[6.0], &[LONG_PROMPTS, (200, 400)]);
    let concave = changing().with_engine(|engine| (engine.timings, engine.speeds) = (Timings::Moe, vec![0.4]));
    let speculative = changing().with_engine(|engine| engine.tokens_per_step = 3);
    let small_cache = changing().with_engine(|engine| engine.kv_cache_tokens = 40_000);
    for strained in [changing(), concave, speculative, small_cache] {
        strained.play(goal()).assert(|run| run.late_percent_from(0) < 5.0 && run.replicas_from(0).1 < 12);
    }
}

#[test]
fn a_goal_works_from_a_slow_prometheus() {
    let rising = scenario(4, 60, &[4.0, 6.0, 8.0], &[LONG_ANSWERS])
        .with(|model| model.scrape_interval = Duration::from_secs(30));
    rising
        .play(ours(json!({"ttft": "2s", "source": "prometheus"})))
        .assert(|run| run.late_percent_from(0) < 5.0 && run.last_replicas() <= 7);
}

#[test]
fn an_itl_goal_buys_smaller_batches() {
    let steady = Scenario {
        max_replicas: 30,
        ..scenario(4, 180, &[7.0], &[LONG_ANSWERS]).with(|model| model.warm_up = Duration::from_secs(3600))
    };
    assert!(steady.play(goal()).outcome.gap_percentile(0.9).unwrap() > 0.05);
    let run = steady.play(ours(json!({"itl": "50ms", "percentile": "90"})));
    run.assert(|run| run.outcome.gap_percentile(0.9).unwrap() <= 0.05 && run.last_replicas() < 12);
}

#[test]
fn an_outage_of_the_readings_holds_the_replicas() {
    let blind = scenario(5, 40, &[6.0], &[LONG_ANSWERS])
        .with(|model| model.outage = Duration::from_secs(900)..Duration::from_secs(1500));
    blind.play(goal()).assert(|run| {
        run.outcome.failed_reads > 30 && run.outcome.events().all(|event| !(920..1500).contains(&event.second))
    });
}
