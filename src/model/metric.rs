//! What a trigger can scale on.

use std::fmt;

use crate::model::gpu::snapshot::{Missing, Reading};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GpuMetric {
    Utilization,
    SmActivity,
    TensorActivity,
    MemoryBandwidth,
    MemoryUsed,
    Encoder,
    Decoder,
    MemoryUsedMib,
    PowerWatts,
    TemperatureCelsius,
    PcieMibps,
    NvlinkMibps,
}

impl GpuMetric {
    /// In the order of the agent protocol's numbers, which start at 1.
    pub const ALL: [Self; 12] = [
        Self::Utilization,
        Self::SmActivity,
        Self::TensorActivity,
        Self::MemoryBandwidth,
        Self::MemoryUsed,
        Self::Encoder,
        Self::Decoder,
        Self::MemoryUsedMib,
        Self::PowerWatts,
        Self::TemperatureCelsius,
        Self::PcieMibps,
        Self::NvlinkMibps,
    ];

    /// No GPU reads more than this.
    pub fn most(self) -> f64 {
        match self {
            Self::PowerWatts => 10_000.0,
            Self::TemperatureCelsius => 200.0,
            _ if Metric::Gpu(self).is_percent() => 100.0,
            _ => f64::from(u32::MAX / 1000),
        }
    }

    /// Drivers and exporters do give impossible figures. They are dropped, since clamping would make them look real.
    pub fn reading(self, value: impl Into<f64>) -> Reading {
        let value = value.into();
        if (0.0..=self.most()).contains(&value) { Ok((value * 1000.0).round() as u32) } else { Err(Missing::Failed) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetricSet(u16);

impl MetricSet {
    pub const EMPTY: Self = Self(0);
    pub const ALL: Self = Self((1 << GpuMetric::ALL.len()) - 1);

    pub const fn of(metric: GpuMetric) -> Self {
        Self(1 << metric as u16)
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn contains(self, metric: GpuMetric) -> bool {
        self.0 & Self::of(metric).0 != 0
    }

    pub fn count_before(self, metric: GpuMetric) -> usize {
        Self(self.0 & (Self::of(metric).0 - 1)).len()
    }

    pub fn iter(self) -> impl Iterator<Item = GpuMetric> {
        GpuMetric::ALL.into_iter().filter(move |metric| self.contains(*metric))
    }
}

impl std::ops::BitAnd for MetricSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl std::ops::BitOr for MetricSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<GpuMetric> for MetricSet {
    fn from_iter<I: IntoIterator<Item = GpuMetric>>(metrics: I) -> Self {
        Self(metrics.into_iter().fold(0, |bits, metric| bits | Self::of(metric).0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineMetric {
    Requests,
    RequestsWaiting,
    RequestRate,
    QueueWaitMs,
    KvCacheUsed,
}

impl EngineMetric {
    pub const ALL: [Self; 5] =
        [Self::Requests, Self::RequestsWaiting, Self::RequestRate, Self::QueueWaitMs, Self::KvCacheUsed];

    /// Whether it rests on an engine's counter of requests, and not on a gauge.
    pub fn counts_requests_served(self) -> bool {
        matches!(self, Self::RequestRate | Self::QueueWaitMs)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Gpu(GpuMetric),
    Engine(EngineMetric),
}

impl Metric {
    pub fn all() -> impl Iterator<Item = Self> {
        GpuMetric::ALL.into_iter().map(Self::Gpu).chain(EngineMetric::ALL.map(Self::Engine))
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn is_percent(self) -> bool {
        self.row().1
    }

    fn row(self) -> (&'static str, bool) {
        use EngineMetric::*;
        use GpuMetric::*;
        match self {
            Self::Gpu(Utilization) => ("gpu_utilization", true),
            Self::Gpu(SmActivity) => ("gpu_sm_activity", true),
            Self::Gpu(TensorActivity) => ("gpu_tensor_activity", true),
            Self::Gpu(MemoryBandwidth) => ("gpu_memory_bandwidth", true),
            Self::Gpu(MemoryUsed) => ("gpu_memory_used", true),
            Self::Gpu(Encoder) => ("gpu_encoder", true),
            Self::Gpu(Decoder) => ("gpu_decoder", true),
            Self::Gpu(MemoryUsedMib) => ("gpu_memory_used_mib", false),
            Self::Gpu(PowerWatts) => ("gpu_power_watts", false),
            Self::Gpu(TemperatureCelsius) => ("gpu_temperature_celsius", false),
            Self::Gpu(PcieMibps) => ("gpu_pcie_mibps", false),
            Self::Gpu(NvlinkMibps) => ("gpu_nvlink_mibps", false),
            Self::Engine(Requests) => ("requests", false),
            Self::Engine(RequestsWaiting) => ("requests_waiting", false),
            Self::Engine(RequestRate) => ("request_rate", false),
            Self::Engine(QueueWaitMs) => ("queue_wait_ms", false),
            Self::Engine(KvCacheUsed) => ("kv_cache_used", true),
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Display for GpuMetric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Metric::Gpu(*self).fmt(f)
    }
}
