//! What has been learned, described for `explain`, `doctor` and `top`.

use std::time::Duration;

use crate::{
    demand::{Learned, attainment::OutOfReach},
    model::{
        goal::{Goal, LatencyKind},
        observation::Observation,
        time::brief,
    },
    status::live::{BatchingStatus, Confidence, GoalStatus, LatencyStatus},
};

/// With less of the cache in use, its share for each request is mostly rounding.
const MIN_KV_SHARE: f64 = 0.05;
/// Buckets are read less often than the rest of a page, so a few blocks without them prove nothing.
const BLOCKS_FOR_BUCKETS: usize = 4;

/// `None` unless some pod has latency histograms.
pub fn describe_batching(observation: &Observation, learned: &Learned) -> Option<BatchingStatus> {
    let serving = || observation.pods.iter().filter(|pod| pod.is_serving());
    serving().find(|pod| !pod.readings.batch.is_empty())?;
    let model = &learned.model;
    let replicas = serving().count() as f64 / f64::from(observation.pods_per_replica);
    let latest = learned.latest(observation.now).filter(|_| model.idle_gap().is_some());
    let telling = serving().flat_map(|pod| &pod.readings.batch).filter(|sample| sample.kv_share >= MIN_KV_SHARE);
    let (running, kv_share) =
        telling.fold((0.0, 0.0), |sums, sample| (sums.0 + sample.running, sums.1 + sample.kv_share));
    Some(BatchingStatus {
        confidence: match model.idle_gap() {
            None => Confidence::Learning,
            Some(_) if model.is_sure() => Confidence::Sure,
            Some(_) => Confidence::Rough,
        },
        requests_per_second_per_replica: learned.capacity(),
        idle_gap_seconds: model.idle_gap(),
        batch_limit: model.seen_limit(),
        kv_cache_requests: (running > 0.0).then(|| running / kv_share),
        full_percent: latest.map(|block| block.carried / replicas * 100.0),
        hardly_decodes: model.hardly_decodes(),
    })
}

pub fn describe_goal(goal: &Goal, observation: &Observation, learned: &Learned) -> GoalStatus {
    let describe = |(kind, time): (LatencyKind, Duration)| {
        let attainment = learned.attainment(kind);
        let met = attainment.share_met();
        LatencyStatus {
            key: kind.key().into(),
            goal_seconds: time.as_secs_f64(),
            met_percent: met.as_ref().map(|met| met.estimate * 100.0),
            met_percent_range: met.map(|met| [met.at_least * 100.0, met.at_most * 100.0]),
            bound_below_seconds: attainment.bounds.map(|bounds| bounds.below),
            bound_above_seconds: attainment.bounds.map(|bounds| bounds.above).filter(|bound| bound.is_finite()),
            out_of_reach: why_out_of_reach(kind, time.as_secs_f64(), goal, learned),
        }
    };
    let mut latest_pages = observation.pods.iter().filter_map(|pod| pod.readings.batch.last());
    let blocks_with_requests = learned.blocks.iter().filter(|block| block.admissions > 0.0).count();
    GoalStatus {
        percentile: goal.percentile,
        latencies: goal.times().map(describe).collect(),
        aim_full_percent: learned.fullness.share * 100.0,
        starved: learned.is_starved,
        lacks_buckets: blocks_with_requests >= BLOCKS_FOR_BUCKETS
            && goal.times().all(|(kind, _)| learned.attainment(kind).bounds.is_none()),
        mixes_unstreamed: goal.ttft.is_some() && latest_pages.any(|page| page.mixes_unstreamed),
    }
}

fn why_out_of_reach(kind: LatencyKind, time: f64, goal: &Goal, learned: &Learned) -> Option<String> {
    match kind {
        LatencyKind::Ttft => Some(match learned.ttft.out_of_reach(time, goal.budget())? {
            OutOfReach::WithNoQueue { mean, late_share } => format!(
                "even with no queue, the first token takes {} on average, and about {:.0}% of requests are late",
                brief(mean),
                late_share * 100.0
            ),
            OutOfReach::WhenNearlyEmpty { late_share } => {
                format!("even on nearly empty replicas, about {:.1}% of requests are late", late_share * 100.0)
            }
        }),
        LatencyKind::Itl => {
            let idle_gap = learned.model.idle_gap()?;
            let is_missed = learned.itl.share_met().is_some_and(|met| met.estimate < 1.0 - goal.budget());
            if idle_gap >= time {
                return Some(format!("even an idle replica takes {} between tokens", brief(idle_gap)));
            }
            (is_missed && learned.slowdown.is_at_floor()).then(|| "even small batches have too many late gaps".into())
        }
    }
}
