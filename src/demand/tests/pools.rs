//! Replicas that only read prompts, and a pool that the other holds up.

use super::*;

/// Prompt tokens a second, and those of a request.
const SPEED: f64 = 10_000.0;
const PROMPT: f64 = 1000.0;

/// A prefill pod that is busy for this share of the time, with the waits of requests that arrive evenly.
fn reading(number: usize, busy: f64) -> ReplicaBlock {
    let requests = busy * SPEED / PROMPT * 15.0;
    ReplicaBlock {
        first_tokens: histogram(requests, PROMPT / SPEED / (1.0 - busy.powi(4))),
        prompt_tokens: Some(requests * PROMPT),
        ..replica(number, 0.0, 1.0)
    }
}

/// One that computes this share of `SPEED` behind a queue.
fn queueing(number: usize, share: f64, waiting: Gauge) -> ReplicaBlock {
    let requests = share * SPEED / PROMPT * 15.0;
    ReplicaBlock { waiting, first_tokens: histogram(requests, 5.0), ..reading(number, share) }
}

fn growing(block: usize) -> Gauge {
    let first = 10.0 + 60.0 * block as f64;
    Gauge { last: first + 60.0, most: first + 60.0, mean: first + 30.0, ..level(first) }
}

fn only_decoding(block: &mut WorkloadBlock) {
    block.replicas.iter_mut().for_each(|own| own.prompt_tokens = Some(own.first_tokens.count));
}

impl Workload {
    fn of(&mut self, blocks: usize, replicas: usize, each: impl Fn(usize) -> ReplicaBlock) -> &Demand {
        self.run(blocks, replicas, 0.0, |block| block.replicas = (0..replicas).map(&each).collect())
    }

    /// Its traffic fills 2.4 replicas.
    fn prefill() -> Self {
        let mut workload = Self::new(95.0);
        workload.of(20, 8, |number| reading(number, 0.3));
        workload
    }
}

#[test]
fn the_same_prompts_are_the_same_demand_on_any_number_of_replicas() {
    let mut workload = Workload::prefill();
    for replicas in [12, 4, 3] {
        let demand = workload.of(20, replicas, |number| reading(number, 2.4 / replicas as f64));
        assert_near(amount(demand), 2.4, 0.02);
        assert!(!demand.replica.hardly_decodes);
    }
}

#[test]
fn prompts_that_come_from_the_cache_are_no_work() {
    let demand = Workload::prefill()
        .of(20, 8, |number| ReplicaBlock { first_tokens: histogram(45.0, 0.05), ..reading(number, 0.15) })
        .clone();
    assert_near(amount(&demand), 1.2, 0.02);
}

#[test]
fn a_standing_queue_shows_that_prompts_have_become_slower_to_read() {
    let mut workload = Workload::prefill();
    let demand = workload.of(8, 3, |number| queueing(number, 0.5, level(20.0)));
    assert_near(demand.replica.prompt_tokens_per_second.unwrap(), SPEED / 2.0, 0.02);
}

#[test]
fn a_prefill_pool_grows_for_its_own_queue_and_not_for_caches_that_are_not_fetched() {
    let after = |kv_cache| {
        let mut workload = Workload::prefill();
        for block in 0..8 {
            workload
                .of(1, 3, |number| ReplicaBlock { kv_cache: level(kv_cache), ..queueing(number, 0.4, growing(block)) });
        }
        workload.learner.demand().clone()
    };
    let (own, others) = (after(0.1), after(0.98));
    assert!(amount(&own) > 5.0 && amount(&others) < 2.4, "{own:?} {others:?}");
    assert_near(others.replica.prompt_tokens_per_second.unwrap(), SPEED, 0.02);
}

#[test]
fn first_tokens_that_wait_for_the_decode_pool_buy_no_prefill_headroom() {
    let fullness = |deferred| {
        let mut workload = Workload::prefill();
        let late = |number| ReplicaBlock { deferred: level(deferred), ..queueing(number, 0.6, level(0.0)) };
        workload.of(40, 4, late).headroom.fullness
    };
    assert!(fullness(25.0) >= 0.75 && fullness(0.0) < 0.6, "{} {}", fullness(25.0), fullness(0.0));
}

#[test]
fn a_decode_pool_does_not_grow_for_cache_that_waits_for_prompts() {
    let mut workload = Workload::new(95.0);
    let before = amount(workload.run(40, 4, 2.8 * CAPACITY, only_decoding));
    for number in 0..8 {
        workload.run(1, 4, 2.8 * CAPACITY, |block| {
            only_decoding(block);
            for own in &mut block.replicas {
                (own.deferred, own.kv_cache, own.waiting) = (level(100.0), level(0.98), growing(number));
            }
        });
    }
    assert_near(amount(workload.learner.demand()), before, 0.1);
}

#[test]
fn only_a_decode_pod_is_full_where_its_gaps_reach_the_goal() {
    let capacity = |itl_ms, change: fn(&mut WorkloadBlock)| {
        let mut workload = Workload::new(95.0);
        workload.settings.goal = Some(Goal { ttft: None, itl: Some(Duration::from_millis(itl_ms)), percentile: 95.0 });
        workload.run(80, 4, 2.4 * CAPACITY, change).replica.requests_per_second.unwrap()
    };
    // A batch of 16 has gaps of 54 ms, and one of 12 gets there by chance.
    assert_near(capacity(54, only_decoding), 12.0 / (IDLE_GAP + SLOPE * 12.0) / TOKENS, 0.1);
    let with_prompts = capacity(54, |block| block.replicas.iter_mut().for_each(|own| own.prompt_tokens = Some(9e3)));
    for unbounded in [with_prompts, capacity(54, |_| {}), capacity(20, only_decoding)] {
        assert_near(unbounded, CAPACITY, 0.1);
    }
}

#[test]
fn short_prompts_are_taken_to_share_steps_until_a_queue_has_stood() {
    // 100 requests a second of 64 tokens, each of which takes 20 ms.
    let short = |number| ReplicaBlock {
        first_tokens: histogram(1500.0, 0.02),
        prompt_tokens: Some(1500.0 * 64.0),
        ..replica(number, 0.0, 1.0)
    };
    let mut workload = Workload::new(95.0);
    let demand = workload.of(8, 8, short);
    assert!(amount(demand) < 2.0 && demand.measured.as_ref().unwrap().least_replicas > 6.0, "{demand:?}");
    workload.of(2, 8, |number| ReplicaBlock { waiting: level(20.0), ..short(number) });
    assert_near(amount(workload.of(20, 8, short)), 8.0, 0.05);
}

#[test]
fn without_gaps_or_prompt_tokens_the_work_is_not_known() {
    let untold = |number| ReplicaBlock { prompt_tokens: None, ..reading(number, 0.3) };
    let gaps_dropped = |number| ReplicaBlock {
        gaps: Histogram::default(),
        prompt_tokens: Some(20_000.0),
        ..replica(number, 0.7 * CAPACITY, 1.0)
    };
    assert!(Workload::new(95.0).of(8, 4, untold).replica.hardly_decodes);
    assert!(Workload::new(95.0).of(8, 4, gaps_dropped).replica.hardly_decodes);
}

#[test]
fn a_prefill_pod_that_is_hung_or_slow_is_stuck_and_teaches_nothing() {
    for (share, fault) in [(0.0, Fault::Hung), (0.1, Fault::Slow)] {
        let mut workload = Workload::prefill();
        let each = |number| if number == 0 { queueing(0, share, level(20.0)) } else { reading(number, 0.8) };
        let demand = workload.of(4, 4, each);
        assert_eq!(demand.stuck.iter().map(|pod| pod.fault).collect::<Vec<_>>(), [fault]);
        assert_near(demand.replica.prompt_tokens_per_second.unwrap(), SPEED, 0.02);
    }
}

#[test]
fn the_speed_of_reading_outlasts_a_restart_but_not_a_new_template() {
    let mut workload = Workload::prefill();
    let goal = workload.settings.goal;
    let stored = serde_json::to_value(workload.learner.to_stored(goal.as_ref(), None)).unwrap();
    workload.learner = Learner::default();
    workload.learner.restore(&serde_json::from_value(stored).unwrap(), goal.as_ref());
    assert_near(amount(workload.of(1, 3, |number| reading(number, 0.8))), 2.4, 0.02);

    let slower =
        |number| ReplicaBlock { template: "new".into(), first_tokens: histogram(45.0, 0.2), ..reading(number, 0.3) };
    assert_near(amount(workload.of(20, 8, slower)), 4.8, 0.02);
}
