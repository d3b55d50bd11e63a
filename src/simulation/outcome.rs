//! What happened in one run, and the figures that sum it up.

use std::ops::Range;

use serde::Serialize;

use super::{
    Model,
    engines::{Latencies, UNSERVED},
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Second {
    /// Requests from the start until its end.
    pub arrived: usize,
    pub replicas: u32,
    pub serving: u32,
    /// Pods that hold a GPU: starting and draining ones too.
    pub holding: u32,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub seconds: Vec<Second>,
    pub latencies: Latencies,
    /// At some time, replicas stayed only because they could not drain.
    pub has_kept_busy_replicas: bool,
    pub failed_reads: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunSummary {
    pub requests: usize,
    /// Those that were cut, or never served, are in it.
    pub late_requests: usize,
    pub late_percent: f64,
    pub unserved_requests: usize,
    pub cut_requests: usize,
    pub has_kept_busy_replicas: bool,
    /// `None` where the request at that rank was never served.
    pub latency_seconds: Percentiles,
    /// Only for replicas that batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_between_tokens_seconds: Option<Percentiles>,
    pub gpu_hours: f64,
    pub mean_replicas: f64,
    pub most_replicas: u32,
    pub scale_ups: usize,
    pub scale_downs: usize,
    pub failed_reads: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Percentiles {
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Event {
    pub second: usize,
    pub from: u32,
    pub to: u32,
}

impl Outcome {
    pub fn events(&self) -> impl Iterator<Item = Event> {
        let steps = self.seconds.windows(2).zip(2..);
        let events = steps.map(|(pair, second)| Event { second, from: pair[0].replicas, to: pair[1].replicas });
        events.filter(|event| event.from != event.to)
    }

    /// Of the requests that arrived in these seconds.
    pub fn waits_in(&self, seconds: Range<usize>) -> &[u32] {
        let before = |second: usize| self.seconds[..second].last().map_or(0, |last| last.arrived);
        &self.latencies.waits[before(seconds.start)..before(seconds.end)]
    }

    /// The time that this share of all gaps between tokens kept to, in seconds.
    pub fn gap_percentile(&self, share: f64) -> Option<f64> {
        let rank = (self.latencies.gaps.iter().sum::<u64>() as f64 * share).ceil().max(1.0) as u64;
        let mut so_far = 0;
        let reaches_rank = |count: &u64| {
            so_far += count;
            so_far >= rank
        };
        self.latencies.gaps.iter().position(reaches_rank).map(|milliseconds| milliseconds as f64 / 1000.0)
    }

    fn gap_percentiles(&self) -> Option<Percentiles> {
        let [p50, p95, p99, max] = [0.5, 0.95, 0.99, 1.0].map(|share| self.gap_percentile(share));
        max.is_some().then_some(Percentiles { p50, p95, p99, max })
    }

    pub fn summary(&self, model: &Model) -> RunSummary {
        let from = (model.warm_up.as_secs() as usize).min(self.seconds.len());
        let (seconds, waits) = (&self.seconds[from..], self.waits_in(from..self.seconds.len()));
        let is_late = |wait: &&u32| **wait == UNSERVED || u128::from(**wait) > model.latency_goal.as_millis();
        let first = self.seconds[..from].last().map_or(0, |last| last.arrived);
        let cut = || self.latencies.cut.iter().filter_map(|position| waits.get(position.checked_sub(first)?));
        let late_requests = waits.iter().filter(is_late).count() + cut().filter(|wait| !is_late(wait)).count();
        let held: f64 = seconds.iter().map(|second| f64::from(second.holding)).sum();
        let events = || self.events().filter(|event| event.second > from);
        let [p50, p95, p99, max] = percentiles(waits, [0.5, 0.95, 0.99, 1.0]);
        RunSummary {
            requests: waits.len(),
            late_requests,
            late_percent: late_requests as f64 * 100.0 / waits.len().max(1) as f64,
            unserved_requests: waits.iter().filter(|wait| **wait == UNSERVED).count()
                - cut().filter(|wait| **wait == UNSERVED).count(),
            cut_requests: cut().count(),
            latency_seconds: Percentiles { p50, p95, p99, max },
            time_between_tokens_seconds: self.gap_percentiles(),
            has_kept_busy_replicas: self.has_kept_busy_replicas,
            gpu_hours: held / 3600.0,
            mean_replicas: held / seconds.len().max(1) as f64,
            most_replicas: seconds.iter().map(|second| second.replicas).max().unwrap_or(0),
            scale_ups: events().filter(|event| event.to > event.from).count(),
            scale_downs: events().filter(|event| event.to < event.from).count(),
            failed_reads: self.failed_reads,
        }
    }
}

/// In seconds, by nearest rank.
pub fn percentiles<const N: usize>(waits: &[u32], shares: [f64; N]) -> [Option<f64>; N] {
    let mut waits = waits.to_vec();
    shares.map(|share| {
        let rank = ((waits.len() as f64 * share).ceil() as usize).checked_sub(1)?;
        let wait = *waits.select_nth_unstable(rank).1;
        (wait != UNSERVED).then(|| f64::from(wait) / 1000.0)
    })
}
