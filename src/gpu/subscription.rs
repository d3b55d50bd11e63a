//! What triggers want from one node. Only that is kept for long, and only that is worth a costly reading.

use std::{
    sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use crate::core::{
    metric::{GpuMetric, MetricSet},
    time::{FRESH, Moment},
    trigger::DEFAULT_WINDOW,
};

/// For how long after a trigger's last look its wish stands.
const LIFE: Duration = Duration::from_secs(60);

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

/// Atomic, because wishes are made by readers. One that is lost in a race is made again at the next look.
#[derive(Default)]
pub struct RecentSubscriptions {
    /// Until when each is wanted.
    metrics: [AtomicI64; GpuMetric::ALL.len()],
    history_until: AtomicI64,
    history_ms: AtomicU64,
}

impl RecentSubscriptions {
    pub fn add(&self, subscription: GpuSubscription, now: Moment) {
        if subscription.exceeds(GpuSubscription::DEFAULT) {
            let until = (now + LIFE).0;
            subscription.metrics.iter().for_each(|metric| self.metrics[metric as usize].store(until, Relaxed));
            if subscription.history >= self.current(now).history {
                self.history_ms.store(subscription.history.as_millis() as u64, Relaxed);
                self.history_until.store(until, Relaxed);
            }
        }
    }

    pub fn current(&self, now: Moment) -> GpuSubscription {
        let stands = |until: &AtomicI64| until.load(Relaxed) > now.0.max(0);
        let wanted = GpuMetric::ALL.into_iter().filter(|metric| stands(&self.metrics[*metric as usize]));
        let history = if stands(&self.history_until) {
            Duration::from_millis(self.history_ms.load(Relaxed))
        } else {
            Duration::ZERO
        };
        GpuSubscription {
            metrics: wanted.chain(GpuSubscription::DEFAULT.metrics.iter()).collect(),
            history: history.max(GpuSubscription::DEFAULT.history),
        }
    }
}
