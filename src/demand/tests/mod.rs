//! Blocks that are made by hand, of replicas whose time between tokens is `idle_gap + SLOPE x batch`.

mod pools;

use std::sync::Arc;

use super::*;
use crate::model::{
    block::{GatewayBlock, Gauge, ReplicaBlock, WorkloadBlock},
    goal::Goal,
    histogram::{Bucket, Histogram},
};

const IDLE_GAP: f64 = 0.03;
const SLOPE: f64 = 0.0015;
const TOKENS: f64 = 200.0;
const LIMIT: f64 = 32.0;
/// Requests a second.
pub(super) const CAPACITY: f64 = LIMIT / (IDLE_GAP + SLOPE * LIMIT) / TOKENS;

fn level(value: f64) -> Gauge {
    Gauge { first: value, last: value, least: value, mean: value, most: value }
}

fn histogram(count: f64, each: f64) -> Histogram {
    let buckets = [2.0, f64::INFINITY].map(|bound| Bucket { bound, count: if each <= bound { count } else { 0.0 } });
    Histogram { seconds: count * each, count, buckets: Some(buckets.into()) }
}

/// One that finishes this many requests a second, and is `slowness` times as slow as usual.
fn replica(number: usize, rate: f64, slowness: f64) -> ReplicaBlock {
    let tokens = rate * TOKENS;
    let gap = IDLE_GAP * slowness / (1.0 - SLOPE * slowness * tokens);
    let batch = tokens * gap;
    ReplicaBlock {
        pod: format!("pod-{number}").into(),
        template: format!("{slowness}").into(),
        share: 1.0,
        seconds: 15.0,
        running: Gauge {
            least: (batch - batch.sqrt()).max(0.0),
            most: (batch + batch.sqrt()).min(LIMIT),
            ..level(batch)
        },
        declared_batch_limit: Some(LIMIT),
        first_tokens: histogram(rate * 15.0, gap),
        gaps: histogram(tokens * 15.0, gap),
        ..ReplicaBlock::default()
    }
}

pub(super) struct Workload {
    pub learner: Learner,
    pub preview: Option<preview::Preview>,
    pub settings: Settings,
    pub now: Moment,
    random: fastrand::Rng,
    /// At each replica.
    queue: f64,
}

impl Workload {
    pub fn new(percentile: f64) -> Self {
        let goal = Goal { ttft: Some(Duration::from_secs(2)), itl: None, percentile };
        let settings = Settings { goal: Some(goal), ..Settings::default() };
        Self {
            learner: Learner::default(),
            preview: None,
            settings,
            now: Moment(0),
            random: fastrand::Rng::with_seed(1),
            queue: 0.0,
        }
    }

    /// Four replicas at 70% of their capacity, for ten minutes.
    fn warm() -> Self {
        let mut workload = Self::new(95.0);
        workload.run(40, 4, 2.8 * CAPACITY, |_| {});
        workload
    }

    pub fn run(&mut self, blocks: usize, replicas: usize, rate: f64, change: impl Fn(&mut WorkloadBlock)) -> &Demand {
        for _ in 0..blocks {
            let offered = rate / replicas as f64;
            let before = self.queue;
            self.queue = (before + (offered - CAPACITY) * 15.0).max(0.0);
            let mut serve = |number| match before + self.queue > 0.0 {
                true => ReplicaBlock {
                    waiting: Gauge {
                        last: self.queue,
                        least: before.min(self.queue),
                        most: before.max(self.queue),
                        ..level(before)
                    },
                    first_tokens: histogram(CAPACITY * 15.0, 5.0),
                    ..replica(number, CAPACITY, 1.0)
                },
                false => replica(
                    number,
                    (offered + (offered / 15.0).sqrt() * (self.random.f64() - 0.5) * 2.0).clamp(0.0, CAPACITY),
                    1.0,
                ),
            };
            self.now = self.now + BLOCK;
            let mut block = WorkloadBlock {
                end: self.now,
                replicas: (0..replicas).map(&mut serve).collect(),
                unread_replicas: 0.0,
                gateway: GatewayBlock::default(),
                start_up_seconds: 180.0,
            };
            change(&mut block);
            self.learner.learn(&block, &self.settings);
            self.preview.iter_mut().for_each(|own| own.add(&self.learner, &block, &self.settings, true));
        }
        self.learner.demand()
    }
}

/// With its backlog, in full replicas.
fn amount(demand: &Demand) -> f64 {
    demand.measured.as_ref().map(|own| own.forecast.level + own.backlog).unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64, share: f64) {
    assert!((value / expected - 1.0).abs() <= share, "{value} is not within {share} of {expected}");
}

#[test]
fn recorded_blocks_give_the_same_demand_again() {
    let (mut live, recorded) = (Workload::new(95.0), std::cell::RefCell::new(Vec::new()));
    live.run(20, 3, 4.0, |block| recorded.borrow_mut().push(serde_json::to_string(block).unwrap()));
    let mut replayed = Learner::default();
    recorded.borrow().iter().for_each(|line| replayed.learn(&serde_json::from_str(line).unwrap(), &live.settings));
    assert_near(amount(replayed.demand()), amount(live.learner.demand()), 1e-6);
    assert_eq!(replayed.demand().attainment[0].late, 0.0);
}

#[test]
fn bursts_buy_no_day_of_replicas() {
    for (percentile, burst) in [(99.0, 4.0), (99.9, 30.0)] {
        let mut workload = Workload::new(percentile);
        workload.run(240, 1, 1.0, |_| {});
        for _ in 0..2 {
            workload.run(12, 1, burst, |_| {});
            workload.queue = 0.0;
            workload.run(28, (burst / CAPACITY / 0.8).ceil() as usize, burst, |_| {});
            workload.run(200, 1, 1.0, |_| {});
        }
        let demand = workload.run(27 * 240, 4, 6.0, |_| {});
        let replicas = amount(demand) / demand.headroom.fullness;
        assert!((3.0..=5.0).contains(&replicas), "p{percentile}: {replicas}");
    }
}

#[test]
fn one_burst_buys_no_replica_for_the_hours_after_it() {
    let replicas_after = |burst: f64| {
        let mut workload = Workload::new(99.0);
        workload.run(24 * 240, 4, 6.0, |_| {});
        workload.run(12, 4, burst, |_| {});
        workload.queue = 0.0;
        workload.run(28, (burst / CAPACITY / 0.8).ceil() as usize, burst, |_| {});
        let demand = workload.run(2 * 240, 4, 6.0, |_| {});
        (amount(demand) / demand.headroom.fullness).ceil()
    };
    assert_eq!(replicas_after(24.0), replicas_after(6.0));
}

#[test]
fn a_rise_is_still_followed_when_a_batch_limit_is_found() {
    let mut workload = Workload::new(95.0);
    let undeclared = |block: &mut WorkloadBlock| block.replicas[0].declared_batch_limit = None;
    for step in 0..20 {
        workload.run(1, 1, (0.35 + 0.03 * f64::from(step)) * CAPACITY, undeclared);
    }
    let demand = workload.run(1, 1, 0.95 * CAPACITY, |block| {
        undeclared(block);
        (block.replicas[0].was_at_batch_limit, block.replicas[0].running.most) = (true, LIMIT);
    });
    assert_eq!(demand.replica.limit.source, LimitSource::Queue);
    assert!(demand.measured.as_ref().unwrap().forecast.rise > 0.1, "{:?}", demand.measured);
}

#[test]
fn a_pause_in_which_every_request_is_late_leaves_the_headroom_as_it_would_have_been() {
    let fullness_after = |replicas| {
        let mut workload = Workload::warm();
        workload.run(120, replicas, 2.8 * CAPACITY, |_| {});
        workload.queue = 0.0;
        let demand = workload.run(40, 4, 2.8 * CAPACITY, |_| {});
        (demand.headroom.fullness, demand.attainment[0].is_missed(0.05))
    };
    let ((paused, is_missed), (usual, is_usually_missed)) = (fullness_after(2), fullness_after(4));
    assert!(is_missed && !is_usually_missed);
    // Chance in the demand decides between two neighbours that take the same replicas.
    assert_near(paused, usual, 0.05);
}

#[test]
fn a_gateways_queue_in_front_of_replicas_with_room_is_no_demand() {
    for (replicas, rate, held) in [(16, 0.0, 100.0), (4, 2.0 * CAPACITY, 60.0)] {
        let [mut workload, mut twin] = [(); 2].map(|()| Workload::warm());
        for number in 0..120 {
            let demand =
                workload.run(1, replicas, rate, |block| block.gateway.held = if number < 40 { 0.0 } else { held });
            let usual = twin.run(1, replicas, rate, |_| {});
            assert_eq!(
                (&demand.measured, &demand.replica, demand.headroom),
                (&usual.measured, &usual.replica, usual.headroom)
            );
        }
    }
}

#[test]
fn refused_requests_are_demand_and_are_not_on_time() {
    for refused in [1.0, 0.8] {
        let (mut workload, rate) = (Workload::warm(), 2.8 * CAPACITY);
        let before = amount(workload.learner.demand());
        let demand =
            workload.run(60, 4, rate * (1.0 - refused), |block| block.gateway.refused_per_second = rate * refused);
        assert_near(amount(demand), before, 0.15);
        assert!(demand.attainment[0].late > 0.4 * demand.attainment[0].total);
    }
}

#[test]
fn a_short_pause_of_the_traffic_or_of_the_readings_moves_nothing_that_was_learned() {
    let mut workload = Workload::warm();
    let before = workload.learner.demand().replica.clone();
    workload.run(1, 4, 2.8 * CAPACITY, |block| {
        for replica in &mut block.replicas {
            (replica.running.least, replica.running.mean) = (0.0, replica.running.mean / 3.0);
            for counted in [&mut replica.gaps, &mut replica.first_tokens] {
                *counted = histogram(counted.count / 3.0, counted.seconds / counted.count);
            }
        }
    });
    workload.now = workload.now + BLOCK * 2;
    let after = &workload.run(2, 4, 2.8 * CAPACITY, |_| {}).replica;
    assert_near(after.idle_gap.unwrap(), before.idle_gap.unwrap(), 0.1);
    assert_near(after.requests_per_second.unwrap(), before.requests_per_second.unwrap(), 0.1);
}

#[test]
fn a_slower_model_counts_from_its_first_block() {
    let mut workload = Workload::warm();
    let demand = workload.run(1, 4, 2.0 * CAPACITY, |block| block.replicas[3] = replica(4, 0.5 * CAPACITY, 1.35));
    // The old model's fixed part is too short for it, which errs towards more replicas.
    let share = demand.replica.requests_per_second.unwrap() / (CAPACITY / 1.35);
    assert!((0.75..=1.05).contains(&share), "{:?}", demand.replica);
}

#[test]
fn a_queue_with_the_cache_full_is_put_down_to_the_cache() {
    let demand = Workload::new(95.0)
        .run(20, 1, 3.0 * CAPACITY, |block| {
            (block.replicas[0].kv_cache, block.replicas[0].declared_batch_limit) = (level(0.99), None);
        })
        .clone();
    assert_eq!(demand.replica.limit.source, LimitSource::KvCache);
    assert_near(demand.replica.requests_per_second.unwrap(), CAPACITY, 0.02);
}

#[test]
fn gauges_that_lag_behind_a_gateway_teach_no_batch_limit() {
    let mut workload = Workload::warm();
    for held in [20.0, 60.0, 100.0] {
        let demand = workload.run(1, 4, 2.8 * CAPACITY, |block| {
            block.gateway.held = held;
            block.replicas.iter_mut().for_each(|replica| replica.running = level(7.0));
        });
        assert!(demand.replica.limit.requests > 15.0, "{:?}", demand.replica);
    }
}

#[test]
fn what_is_stored_is_small_and_gives_the_same_headroom() {
    let mut workload = Workload::warm();
    workload.settings.goal.as_mut().unwrap().itl = Some(Duration::from_secs(1));
    for step in 0..600 {
        workload.run(10, 20, (10.0 + 8.0 * f64::from(step).sin()) * CAPACITY, |_| {});
    }
    let goal = workload.settings.goal;
    let json = serde_json::to_value(workload.learner.to_stored(goal.as_ref(), None)).unwrap();
    assert!(json.to_string().len() < 12 << 10, "{}", json.to_string().len());

    let before = workload.run(1, 20, 10.0 * CAPACITY, |_| {}).clone();
    workload.learner = Learner::default();
    workload.learner.restore(&serde_json::from_value(json).unwrap(), goal.as_ref());
    let after = workload.run(1, 20, 10.0 * CAPACITY, |_| {});
    assert_eq!(after.headroom, before.headroom);
    assert_near(after.trials[1].mean_replicas, before.trials[1].mean_replicas, 0.01);
}

#[test]
fn a_model_of_the_last_release_is_taken_up() {
    let stored = serde_json::json!({
        "podTemplates": ["1"],
        "replica": {"idleGapSeconds": 0.024, "evidence": 1.5, "fullBatch": 32, "largestBatch": 32},
        "goal": {"ttftSeconds": 2, "percentile": 95, "fullness": 0.6, "slowdown": 0.5, "value": 310,
            "firstTokens": {"blocks": 239, "total": 30000, "late": 2700, "surelyLate": 2400, "possiblyLate": 3600, "light": 400}},
    });
    let mut workload = Workload::new(95.0);
    workload.learner.restore(&serde_json::from_value(stored).unwrap(), workload.settings.goal.as_ref());
    let demand =
        workload.run(1, 4, CAPACITY, |block| block.replicas.iter_mut().for_each(|own| own.template = Arc::from("1")));
    assert_eq!((demand.replica.idle_gap, demand.replica.limit.source), (Some(0.024), LimitSource::Queue));
    assert!(demand.headroom.fullness <= 0.61 && demand.attainment[0].late > 2600.0);
}

#[test]
fn a_new_templates_pod_that_serves_nothing_leaves_the_demand_as_it_is() {
    let idle = ReplicaBlock { template: "new".into(), ..replica(9, 0.0, 1.0) };
    for newcomer in [idle.clone(), ReplicaBlock { running: level(5.0), ..idle }] {
        let mut workload = Workload::warm();
        let before = amount(workload.learner.demand());
        assert_near(
            amount(workload.run(20, 4, 2.8 * CAPACITY, |block| block.replicas.push(newcomer.clone()))),
            before,
            0.15,
        );
    }
}

#[test]
fn pods_that_freeze_are_unread_until_they_are_called_stuck() {
    let mut workload = Workload::warm();
    for _ in 0..5 {
        let demand =
            workload.run(1, 4, 0.0, |block| block.replicas.iter_mut().for_each(|own| own.running = level(16.0)));
        assert_eq!(demand.measured.as_ref().unwrap().unread_replicas + demand.stuck.len() as f64, 4.0);
    }
}

#[test]
fn requests_that_are_all_refused_after_a_restart_are_not_taken_for_no_demand() {
    let demand = Workload::new(95.0).run(20, 4, 0.0, |block| block.gateway.refused_per_second = 5.0).clone();
    assert_eq!(demand.measured.unwrap().history, BLOCK);
}

#[test]
fn a_gateways_limit_that_is_lowered_is_learned() {
    let demand = Workload::warm()
        .run(3, 4, CAPACITY, |block| {
            block.gateway.held = block.end.0 as f64 / 1000.0;
            block.replicas =
                (0..4).map(|number| ReplicaBlock { running: level(4.0), ..replica(number, 0.55, 1.0) }).collect();
        })
        .clone();
    assert!(demand.replica.limit.requests == 4.0 && demand.measured.unwrap().queue > 600.0);
}
