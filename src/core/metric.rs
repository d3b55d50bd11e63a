//! What a trigger can scale on.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineMetric {
    Requests,
    RequestsWaiting,
    RequestRate,
    QueueWaitMs,
    KvCacheUsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Gpu(GpuMetric),
    Engine(EngineMetric),
}

impl Metric {
    pub fn all() -> impl Iterator<Item = Self> {
        use EngineMetric::*;
        let engine = [Requests, RequestsWaiting, RequestRate, QueueWaitMs, KvCacheUsed];
        GpuMetric::ALL.into_iter().map(Self::Gpu).chain(engine.map(Self::Engine))
    }

    pub fn name(self) -> &'static str {
        self.row().0
    }

    pub fn is_percent(self) -> bool {
        self.row().1
    }

    fn row(self) -> (&'static str, bool) {
        use {EngineMetric::*, GpuMetric::*};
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
