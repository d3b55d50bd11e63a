//! NVML. Its calls block and can hang for ever, so they run on threads that nothing ever waits for.

mod card;
mod gpm;
mod processes;
mod raw;
mod reader;
mod sweep;
mod watchdog;

use nvml_wrapper::error::NvmlError;

pub use self::watchdog::{HUNG, Monitor, Options};
use crate::model::{
    gpu::snapshot::{Missing, Reading},
    metric::GpuMetric,
};

const MIB: f64 = 1024.0 * 1024.0;

fn missing(error: NvmlError) -> Missing {
    /// NVML_ERROR_DEPRECATED, which the wrapper has no name for.
    const DEPRECATED: u32 = 26;
    match error {
        NvmlError::NotSupported
        | NvmlError::FunctionNotFound
        | NvmlError::FailedToLoadSymbol(_)
        | NvmlError::UnexpectedVariant(DEPRECATED) => Missing::Unsupported,
        NvmlError::NoPermission => Missing::NoPermission,
        NvmlError::GpuLost | NvmlError::ResetRequired => Missing::Lost,
        _ => Missing::Failed,
    }
}

fn percent(value: impl Into<f64>) -> Reading {
    GpuMetric::Utilization.reading(value)
}

fn amount(value: impl Into<f64>) -> Reading {
    GpuMetric::MemoryUsedMib.reading(value)
}
