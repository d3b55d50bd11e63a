//! What triggers want from one node. Only that is kept for long, and only that is worth a costly reading.

use std::time::Duration;

use crate::model::{
    metric::{GpuMetric, MetricSet},
    time::{FRESH, Moment},
    trigger::DEFAULT_WINDOW,
};

const LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuSubscription {
    pub metrics: MetricSet,
    pub history: Duration,
}

impl GpuSubscription {
    /// What the default trigger needs is always there.
    pub const DEFAULT: Self =
        Self { metrics: MetricSet::of(GpuMetric::Utilization), history: DEFAULT_WINDOW.saturating_add(FRESH) };

    pub fn of(metric: GpuMetric, window: Duration) -> Self {
        Self { metrics: MetricSet::of(metric), history: window + FRESH }
    }

    pub fn exceeds(self, other: Self) -> bool {
        self.history > other.history || self.metrics & other.metrics != self.metrics
    }
}

/// What a receiver asks of a sender.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Terms {
    pub subscription: GpuSubscription,
    /// How long snapshots that bring no news may be held back.
    pub hold: Duration,
    /// Other metrics are of use only in the latest snapshot.
    pub keeps_only_wanted: bool,
}

/// What has been subscribed to lately. It outlasts a short outage of the API server, after which every agent would
/// otherwise send its history again.
#[derive(Default)]
pub struct RecentSubscriptions {
    /// Until when each is wanted.
    metrics: [Option<Moment>; GpuMetric::ALL.len()],
    history: Option<(Duration, Moment)>,
}

impl RecentSubscriptions {
    pub fn add(&mut self, subscription: GpuSubscription, now: Moment) {
        let until = now + LIFETIME;
        subscription.metrics.iter().for_each(|metric| self.metrics[metric as usize] = Some(until));
        if subscription.history >= self.current(now).history {
            self.history = Some((subscription.history, until));
        }
    }

    pub fn current(&self, now: Moment) -> GpuSubscription {
        let default = GpuSubscription::DEFAULT;
        let wanted = GpuMetric::ALL.into_iter().filter(|metric| self.metrics[*metric as usize] > Some(now));
        let history = self.history.filter(|(_, until)| *until > now).map_or(default.history, |(history, _)| history);
        GpuSubscription { metrics: wanted.chain(default.metrics.iter()).collect(), history }
    }
}
