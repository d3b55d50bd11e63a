//! Seeded runs in which engines' pages reset, stall and lie.

use std::{collections::VecDeque, sync::Arc};

use fastrand::Rng;

use crate::{
    collect::engines::timeline::PageQuery,
    demand::{Learner, Settings},
    model::{
        block::{BlockCutter, PAGES_NEEDED},
        histogram::{Bucket, Histogram},
        observation::{Observation, ObservedPod, Replicas},
        page::{EngineMetrics, LatencyHistograms, Page},
        pod::Pod,
        time::{Moment, Spans},
        trigger::{Trigger, sources},
        units::Milli,
    },
    policy::{Decision, decide},
};

const SEEDS: u64 = 60;
const PODS: u32 = 4;
const ABSURD: [f64; 6] = [f64::NAN, f64::INFINITY, 0.0, 1e-300, 1e7, 1e300];

/// What a pod truly does in one second.
#[derive(Clone, Copy)]
struct Work {
    running: f64,
    waiting: f64,
}

#[derive(Default)]
struct FaultyEngine {
    first_tokens: f64,
    gaps: f64,
    gap_seconds: f64,
    stalled_for: u32,
    pages: VecDeque<(Moment, Page)>,
}

impl FaultyEngine {
    fn serve(&mut self, work: Work, now: Moment, random: &mut Rng) {
        self.stalled_for = if random.u32(..200) == 0 { random.u32(..60) } else { self.stalled_for.saturating_sub(1) };
        if random.u32(..150) == 0 {
            (self.first_tokens, self.gaps, self.gap_seconds) = (0.0, 0.0, 0.0);
        }
        if self.stalled_for == 0 {
            let gaps = work.running / (0.03 + 0.002 * work.running);
            (self.first_tokens, self.gaps) = (self.first_tokens + gaps / 100.0, self.gaps + gaps);
            self.gap_seconds += work.running;
        }
        let mut histogram = |seconds: f64, count: f64| {
            let mut shown =
                |truth: f64| if random.u32(..40) == 0 { ABSURD[random.usize(..ABSURD.len())] } else { truth };
            let buckets = [(0.05, 0.5), (1.0, 0.99), (2.5, 0.999), (f64::INFINITY, 1.0)]
                .map(|(bound, share)| Bucket { bound, count: shown(count * share) });
            let (seconds, count) = (shown(seconds), shown(count));
            let kept = buckets.into_iter().filter(|_| random.u32(..20) > 0).collect();
            Histogram { seconds, count, buckets: random.bool().then_some(kept) }
        };
        let (first_token, between_tokens) =
            (histogram(self.first_tokens * 0.2, self.first_tokens), histogram(self.gap_seconds, self.gaps));
        let metrics = EngineMetrics {
            engine: "vLLM".into(),
            running: Some(if random.u32(..100) == 0 { [f64::NAN, 1e300][random.usize(..2)] } else { work.running }),
            waiting: Some(work.waiting),
            kv_cache: Some(if random.u32(..20) == 0 { ABSURD[random.usize(..ABSURD.len())] } else { work.running }),
            prompt_tokens: match random.u32(..40) {
                0 => Some(ABSURD[random.usize(..ABSURD.len())]),
                1 => None,
                _ => Some(self.first_tokens * 500.0),
            },
            latency: Some(LatencyHistograms { first_token, between_tokens, ..LatencyHistograms::default() }),
            ..EngineMetrics::default()
        };
        self.pages.push_back((now, Ok(metrics)));
        while self.pages.pop_front_if(|(at, _)| now.since(*at) > PAGES_NEEDED).is_some() {}
    }
}

/// Ten minutes of a varying load, and then ten in which `later` says what each pod does. Gives the decisions of those.
fn decisions(metadata: &[(&str, &str)], seed: u64, later: fn(f64) -> Work) -> Vec<Decision> {
    let metadata = metadata.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let trigger = Trigger::parse(&metadata, &sources::built_in()).unwrap();
    let (query, mut random, mut learner) = (PageQuery::of(&trigger).unwrap(), Rng::with_seed(seed), Learner::default());
    let mut engines: Vec<FaultyEngine> = (0..PODS).map(|_| FaultyEngine::default()).collect();
    let mut ready = Spans::default();
    ready.set(true, Moment(0));
    // Half of the runs are cold when the later work begins.
    let first_second = if seed.is_multiple_of(2) { 0 } else { 600 };

    let (mut cutter, mut decisions) = (BlockCutter::default(), Vec::new());
    for second in first_second..1200_u32 {
        let now = Moment(i64::from(second) * 1000);
        let earlier = Work { running: (8.0 + 6.0 * (f64::from(second) / 40.0).sin()).round(), waiting: 0.0 };
        let work = second.checked_sub(600).map_or(earlier, |since| later(since.into()));
        engines.iter_mut().for_each(|engine| engine.serve(work, now, &mut random));
        if !second.is_multiple_of(15) {
            continue;
        }
        let observe = |(number, engine): (usize, &FaultyEngine)| ObservedPod {
            record: Arc::new(Pod {
                id: number.to_string().into(),
                name: number.to_string().into(),
                ready: ready.clone(),
                ..Pod::default()
            }),
            readings: query.readings(&engine.pages, now),
        };
        let pods = engines.iter().enumerate().map(observe).collect();
        let observation =
            Observation { pods, ..Observation::of_nothing(now, Replicas::Scale { spec: PODS, status: PODS }) };
        let goal = trigger.signal.goal().copied();
        let settings = Settings { goal, most_running: goal.is_none().then_some(24.0), ..Settings::default() };
        cutter.cut(&observation).inspect(|block| learner.learn(block, &settings));
        decisions.extend(decide(&trigger, &observation, Some(learner.demand())).ok().filter(|_| second > 600));
    }
    assert!(decisions.len() > 30);
    decisions
}

/// Nearly every decision has one.
fn proposals(decisions: &[Decision]) -> Vec<u32> {
    let proposals: Vec<_> = decisions.iter().filter_map(|decision| decision.proposal).collect();
    assert!(proposals.len() > decisions.len() * 9 / 10, "{decisions:?}");
    proposals
}

const GOALS: [&[(&str, &str)]; 2] = [&[("ttft", "2s")], &[("ttft", "1s"), ("itl", "50ms"), ("percentile", "99")]];

#[test]
fn a_goal_never_shrinks_a_workload_whose_queue_is_growing() {
    let growing = |seconds: f64| Work { running: 2.0, waiting: (3.0 + seconds / 20.0).floor() };
    for seed in 0..SEEDS {
        let proposals = proposals(&decisions(GOALS[seed as usize / 2 % 2], seed, growing));
        assert!(proposals.iter().all(|replicas| *replicas >= PODS), "seed {seed}: {proposals:?}");
    }
}

#[test]
fn a_goal_never_grows_an_idle_workload_and_ends_by_shrinking_it() {
    for seed in 0..SEEDS {
        let decisions = decisions(GOALS[seed as usize / 2 % 2], seed, |_| Work { running: 0.0, waiting: 0.0 });
        // The earlier load is in the mean for the first minutes.
        let proposals = proposals(&decisions[12..]);
        assert!(
            proposals.iter().all(|replicas| *replicas <= PODS) && proposals.iter().any(|replicas| *replicas <= 1),
            "seed {seed}: {proposals:?}"
        );
    }
}

#[test]
fn corrected_requests_stay_between_the_plain_sum_and_the_present_replicas() {
    let swinging =
        |seconds: f64| Work { running: (seconds % 97.0 / 3.0).floor(), waiting: (seconds % 211.0 - 150.0).max(0.0) };
    for seed in 0..SEEDS {
        for decision in decisions(&[("metric", "requests"), ("targetValue", "24")], seed, swinging) {
            let (plain, hold) = (decision.load.unwrap(), Milli::whole(24) * PODS);
            assert!((plain.min(hold)..=plain.max(hold)).contains(&decision.total), "seed {seed}: {decision:?}");
        }
    }
}
