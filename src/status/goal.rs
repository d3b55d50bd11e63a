//! The parts of a `TriggerStatus` that show a goal, and what has been learned about a workload's replicas.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    demand::{Demand, Fault, LimitSource, OutOfReach, Trial},
    model::{
        goal::{Goal, LatencyKind},
        observation::{Observation, ObservedPod, Replicas},
        pod::Phase,
        time::brief,
    },
};

/// Buckets are read less often than the rest of a page, so a shorter time without them proves nothing.
const TIME_FOR_BUCKETS: Duration = Duration::from_secs(60);
/// Until then a goal has mostly the replicas that it began with.
const TIME_FOR_SAVING: Duration = Duration::from_secs(600);

/// What has been learned about a workload's replicas.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BatchingStatus {
    pub confidence: Confidence,
    /// Of the present sizes, when it is full.
    pub requests_per_second_per_replica: Option<f64>,
    /// The most of them at which it would meet the goal.
    pub requests_per_second_within_goal: Option<f64>,
    pub idle_gap_seconds: Option<f64>,
    /// The most requests that a replica runs at once, unless that is only assumed, and how it is known.
    pub batch_limit: Option<f64>,
    pub limited_by: Option<LimitSource>,
    pub largest_batch: Option<f64>,
    /// How many requests of the present sizes fit into a pod's KV cache.
    pub kv_cache_requests: Option<f64>,
    /// The requests that arrive, with those that wait or are refused.
    pub requests_per_second: Option<f64>,
    /// The mean of the healthy replicas.
    pub full_percent: Option<f64>,
    /// For a goal on work that only reads prompts.
    pub prompt_tokens_per_second_per_replica: Option<f64>,
    pub hardly_decodes: bool,
    pub stuck_pods: Vec<StuckPodStatus>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct StuckPodStatus {
    pub name: String,
    pub fault: Fault,
    pub requests: f64,
}

/// What one headroom would have done in the backtest.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TrialStatus {
    pub full_percent: f64,
    pub mean_replicas: f64,
    /// Of the time that would have been met least.
    pub late_percent: f64,
}

/// Against the smallest fixed fleet that would have met the goal, over up to about a day.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SavingStatus {
    /// Negative where the goal has cost more.
    pub percent: f64,
    pub mean_replicas: f64,
    pub fixed_replicas: u32,
    pub seconds: f64,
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
    /// The backtest of that aim, between one of more headroom and one of less, and about how much traffic it has played.
    pub backtest: Vec<TrialStatus>,
    pub backtest_seconds: f64,
    pub saving: Option<SavingStatus>,
    /// Pods are Pending, or the workload is at its maximum.
    pub starved: bool,
    /// Requests are counted, but no `_bucket` series says how many were late.
    pub lacks_buckets: bool,
    pub mixes_unstreamed: bool,
}

impl LatencyStatus {
    /// `the last 5m`.
    pub fn counted_time(&self) -> String {
        lately(self.counted_seconds)
    }
}

/// A fading sum stands for less and less of each further minute, until it is full.
pub fn lately(seconds: f64) -> String {
    match (seconds / 60.0).round() {
        ..=0.0 => "the last minute".into(),
        minutes @ ..40.0 => format!("the last {minutes}m"),
        ..90.0 => "about the last hour".into(),
        minutes @ ..900.0 => format!("about the last {:.0}h", minutes / 60.0),
        _ => "about the last day".into(),
    }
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
    /// Cut requests count as late.
    #[serde(skip)]
    pub cut_percent: f64,
    /// What the buckets prove, and their bounds around the goal. The upper bound is absent beyond the last.
    pub met_percent_range: Option<[f64; 2]>,
    pub bound_below_seconds: Option<f64>,
    pub bound_above_seconds: Option<f64>,
    /// The traffic that the shares are of, up to an hour.
    pub counted_seconds: f64,
    /// It has traffic, and enough of that was late to be sure.
    pub being_missed: bool,
    /// Why no number of replicas would meet it.
    pub out_of_reach: Option<String>,
}

/// `None` unless some pod has latency histograms.
pub fn describe_batching(observation: &Observation, demand: &Demand) -> Option<BatchingStatus> {
    observation.pods.iter().find(|pod| pod.is_serving() && !pod.readings.batch.is_empty())?;
    let (replica, measured) = (&demand.replica, demand.measured.as_ref().filter(|own| own.is_current(observation.now)));
    let stuck = demand.stuck.iter().filter(|_| measured.is_some());
    Some(BatchingStatus {
        confidence: match replica.confidence {
            0.9.. => Confidence::Sure,
            0.5.. => Confidence::Rough,
            _ => Confidence::Learning,
        },
        requests_per_second_per_replica: replica.requests_per_second,
        requests_per_second_within_goal: replica.requests_per_second_within_goal,
        idle_gap_seconds: replica.idle_gap,
        batch_limit: (replica.limit.source != LimitSource::Assumed).then_some(replica.limit.requests.round()),
        limited_by: Some(replica.limit.source),
        largest_batch: Some(replica.largest_batch.round()),
        kv_cache_requests: replica.kv_cache_requests,
        requests_per_second: measured.map(|measured| measured.arrivals),
        full_percent: measured.and_then(|measured| Some(measured.fullness? * 100.0)),
        prompt_tokens_per_second_per_replica: replica.prompt_tokens_per_second.map(f64::round),
        hardly_decodes: replica.hardly_decodes,
        stuck_pods: stuck
            .map(|pod| StuckPodStatus { name: pod.name.to_string(), fault: pod.fault, requests: pod.requests })
            .collect(),
    })
}

pub fn describe_goal(goal: &Goal, observation: &Observation, demand: &Demand) -> GoalStatus {
    let busy = demand.measured.as_ref().filter(|own| own.is_current(observation.now) && own.arrivals > 0.0);
    let describe = |(kind, time): (LatencyKind, Duration)| {
        let attainment = demand.attainment(kind);
        let met = |late: f64| (attainment.total > 0.0).then(|| 100.0 - late / attainment.total * 100.0);
        LatencyStatus {
            key: kind.key().into(),
            goal_seconds: time.as_secs_f64(),
            met_percent: met(attainment.late),
            cut_percent: met(attainment.cut).map_or(0.0, |uncut| 100.0 - uncut),
            met_percent_range: met(attainment.possibly_late).zip(met(attainment.surely_late)).map(Into::into),
            bound_below_seconds: attainment.bounds.map(|bounds| bounds.below),
            bound_above_seconds: attainment.bounds.map(|bounds| bounds.above).filter(|bound| bound.is_finite()),
            counted_seconds: attainment.span().as_secs_f64().round(),
            being_missed: busy.is_some() && attainment.is_missed(goal.budget()),
            out_of_reach: demand.out_of_reach[kind as usize].map(|why| in_words(why, kind)),
        }
    };
    let trial = |trial: &Trial| TrialStatus {
        full_percent: (trial.headroom.fullness * 100.0).round(),
        mean_replicas: trial.mean_replicas,
        late_percent: trial.late[0].max(trial.late[1]) * 100.0,
    };
    let mut latest_pages = observation.pods.iter().filter_map(|pod| pod.readings.batch.last());
    GoalStatus {
        percentile: goal.percentile,
        latencies: goal.times().map(describe).collect(),
        aim_full_percent: (demand.headroom.fullness * 100.0).round(),
        backtest: demand.trials.iter().map(trial).collect(),
        backtest_seconds: demand.trials.first().map_or(0.0, |trial| trial.span.as_secs_f64().round()),
        saving: demand.saving.filter(|saving| saving.span >= TIME_FOR_SAVING).map(|saving| SavingStatus {
            percent: (100.0 - saving.mean_replicas / f64::from(saving.fixed_replicas) * 100.0).round() + 0.0,
            mean_replicas: saving.mean_replicas,
            fixed_replicas: saving.fixed_replicas,
            seconds: saving.span.as_secs_f64().round(),
        }),
        starved: cannot_grow(observation),
        lacks_buckets: busy
            .is_some_and(|own| own.history >= TIME_FOR_BUCKETS && demand.replica.requests_per_second.is_some())
            && goal.times().all(|(kind, _)| demand.attainment(kind).bounds.is_none()),
        mixes_unstreamed: goal.ttft.is_some() && latest_pages.any(|page| page.mixes_unstreamed),
    }
}

fn cannot_grow(observation: &Observation) -> bool {
    let is_pending =
        |pod: &ObservedPod| pod.phase == Phase::Live && pod.kubernetes().is_some_and(|own| own.node.is_none());
    let most = observation.hpa_settings.max_replicas.unwrap_or(u32::MAX);
    matches!(observation.replicas, Replicas::Scale { spec, .. } if spec >= most)
        || observation.all_pods().iter().any(is_pending)
}

fn in_words(why: OutOfReach, kind: LatencyKind) -> String {
    match (why, kind) {
        (OutOfReach::Unloaded(time), LatencyKind::Ttft) => {
            format!("even with no queue, the first token takes {} on average", brief(time))
        }
        (OutOfReach::Unloaded(time), LatencyKind::Itl) => {
            format!("even an idle replica takes {} between tokens", brief(time))
        }
        (OutOfReach::InBacktest(late), _) => {
            format!("even on nearly empty replicas, about {:.1}% would have been late", late * 100.0)
        }
    }
}
