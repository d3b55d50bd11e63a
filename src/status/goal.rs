//! The parts of a `TriggerStatus` that show a goal, and what has been learned about a workload's replicas.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    demand::{Learned, attainment::OutOfReach},
    model::{
        goal::{Goal, LatencyKind},
        observation::Observation,
        time::brief,
    },
};

/// With less of the cache in use, its share for each request is mostly rounding.
const MIN_KV_SHARE: f64 = 0.05;
/// Buckets are read less often than the rest of a page, so a few blocks without them prove nothing.
const BLOCKS_FOR_BUCKETS: usize = 4;

/// What has been learned about a workload's replicas.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BatchingStatus {
    pub confidence: Confidence,
    /// Of the present sizes, when it is full.
    pub requests_per_second_per_replica: Option<f64>,
    pub idle_gap_seconds: Option<f64>,
    /// The batch at which a queue has stood.
    pub batch_limit: Option<f64>,
    /// How many requests of the present sizes fit into a pod's KV cache.
    pub kv_cache_requests: Option<f64>,
    /// The mean of the serving replicas.
    pub full_percent: Option<f64>,
    pub hardly_decodes: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Confidence {
    Rough,
    Sure,
    #[default]
    Learning,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GoalStatus {
    pub percentile: f64,
    pub latencies: Vec<LatencyStatus>,
    /// How full the replicas are meant to be.
    pub aim_full_percent: f64,
    /// Pods are Pending or the workload is at its maximum, so lateness teaches nothing.
    pub starved: bool,
    /// Requests are counted, but no `_bucket` series says how many were late.
    pub lacks_buckets: bool,
    pub mixes_unstreamed: bool,
}

impl GoalStatus {
    /// Of the time that is met least.
    pub fn least_met_percent(&self) -> Option<f64> {
        self.latencies.iter().filter_map(|latency| latency.met_percent).reduce(f64::min)
    }
}

/// One time of a goal, and how well it was met over about the last hour of traffic.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LatencyStatus {
    /// `ttft` or `itl`.
    pub key: String,
    pub goal_seconds: f64,
    pub met_percent: Option<f64>,
    /// What the buckets prove, and their bounds around the goal. The upper bound is absent beyond the last.
    pub met_percent_range: Option<[f64; 2]>,
    pub bound_below_seconds: Option<f64>,
    pub bound_above_seconds: Option<f64>,
    /// The last hour has missed it, and so has the last minute.
    pub being_missed: bool,
    /// Why no number of replicas would meet it.
    pub out_of_reach: Option<String>,
}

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
    let has_traffic = learned.latest(observation.now).is_some_and(|block| block.admissions > 0.0);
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
            being_missed: has_traffic && attainment.is_being_missed(goal.budget()),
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
