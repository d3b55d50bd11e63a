//! What a simulated GPU reads.

use crate::model::metric::GpuMetric::{self, *};

/// At a utilization of `percent`. A server that `reserves` its memory takes 90% of it, whatever its load.
pub fn reading(metric: GpuMetric, percent: f64, reserves: bool) -> f64 {
    // What it reads when idle, and what each percent of use adds.
    let (idle, slope) = match metric {
        Utilization | SmActivity => (0.0, 1.0),
        TensorActivity => (0.0, 0.4),
        MemoryBandwidth => (0.0, 0.6),
        MemoryUsed if reserves => (90.0, 0.0),
        MemoryUsed => (50.0, 0.25),
        MemoryUsedMib => return reading(MemoryUsed, percent, reserves) * 819.2,
        Encoder | Decoder => (0.0, 0.1),
        PowerWatts => (70.0, 6.0),
        TemperatureCelsius => (32.0, 0.45),
        PcieMibps => (0.0, 20.0),
        NvlinkMibps => (0.0, 300.0),
    };
    idle + slope * percent
}
