//! A preview's totals, in GPU-hours and percent.

use serde::{Deserialize, Serialize};

use crate::demand::preview::{PreviewTotals, Projected};

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Figures {
    /// The time that was looked at, and the share of it that could be read. The other figures are of that share.
    pub seconds: f64,
    pub read_percent: f64,
    pub gpus_per_replica: u32,
    pub actual_gpu_hours: f64,
    /// `None` where no bucket tells.
    pub actual_late_percent: Option<f64>,
    pub gpu_hours: Range,
    pub late_percent: f64,
    /// The fullest that the replicas have been.
    pub fullest_percent: f64,
    /// In rising order, with the goal's own.
    pub percentiles: Vec<AtPercentile>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Range {
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AtPercentile {
    pub percentile: f64,
    pub gpu_hours: Range,
    pub late_percent: f64,
}

fn rounded(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}

impl Figures {
    /// `seconds` is the time that was asked for, if that is longer than the totals'.
    pub fn of(totals: &PreviewTotals, gpus_per_replica: u32, seconds: f64) -> Self {
        let gpu_hours = |replica_seconds: f64| rounded(replica_seconds * f64::from(gpus_per_replica) / 3600.0);
        let at = |own: &Projected| {
            // Each end has its own backtest, so they can cross where they are close.
            let [one, other] = own.replica_seconds.map(gpu_hours);
            AtPercentile {
                percentile: own.percentile,
                gpu_hours: Range { low: one.min(other), high: one.max(other) },
                late_percent: rounded(
                    own.late_requests[0].max(own.late_requests[1]) / totals.requests.max(1.0) * 100.0,
                ),
            }
        };
        let mut percentiles: Vec<_> = totals.projected.iter().map(at).collect();
        let own = percentiles.first().cloned().unwrap_or_default();
        percentiles.sort_by(|a, b| a.percentile.total_cmp(&b.percentile));
        let seconds = seconds.max(totals.seconds).max(totals.read_seconds);
        let read_pods = 1.0 - totals.unread_replica_seconds / totals.replica_seconds.max(1.0);
        let counted = totals.late.iter().filter(|[_, all]| *all > 0.0);
        Self {
            seconds: seconds.round(),
            read_percent: rounded(totals.read_seconds / seconds.max(1.0) * read_pods * 100.0),
            gpus_per_replica,
            actual_gpu_hours: gpu_hours(totals.replica_seconds),
            actual_late_percent: counted.map(|[late, all]| rounded(late / all * 100.0)).reduce(f64::max),
            gpu_hours: own.gpu_hours,
            late_percent: own.late_percent,
            fullest_percent: (totals.fullest * 100.0).round(),
            percentiles,
        }
    }

    /// In whole percent of the actual GPU-hours. It is negative where a goal would cost more.
    pub fn saving(&self, gpu_hours: Range) -> Range {
        let saved = |hours: f64| (100.0 - hours / self.actual_gpu_hours.max(0.01) * 100.0).round() + 0.0;
        Range { low: saved(gpu_hours.high), high: saved(gpu_hours.low) }
    }
}

impl Range {
    /// `3 to 5`, or `3` where both ends read the same.
    pub fn in_words(self, number: impl Fn(f64) -> String) -> String {
        let [low, high] = [self.low, self.high].map(number);
        if low == high { low } else { format!("{low} to {high}") }
    }
}
