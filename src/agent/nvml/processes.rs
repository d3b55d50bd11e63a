//! What each process does on a GPU.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use nvml_wrapper::{Device, enums::device::UsedGpuMemory, error::NvmlError};

use super::{MIB, amount, missing, percent};
use crate::{
    agent::inventory::Process,
    core::metric::{GpuMetric, GpuMetric::*},
    gpu::snapshot::{Missing, Reading, Readings},
};

/// The driver samples up to a second apart, so a shorter look back would often find nothing.
const LOOK_BACK: Duration = Duration::from_secs(2);
const SAMPLED: [GpuMetric; 4] = [Utilization, MemoryBandwidth, Encoder, Decoder];

pub fn list(device: &Device<'_>, total_memory: Option<u64>) -> Option<Vec<Process>> {
    let mps_clients = device.mps_running_compute_processes().unwrap_or_default();
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(LOOK_BACK);
    let mut samples = match device.process_utilization_stats(since.as_micros() as u64) {
        // The MPS server does its clients' work, and they would seem idle.
        _ if !mps_clients.is_empty() => Err(Missing::Unsupported),
        Err(NvmlError::NotFound) => Ok(Vec::new()),
        other => other.map_err(missing),
    };

    // Only processes that did something have a sample.
    let mut idle = Readings::all(Missing::Unsupported);
    let zero: Reading = samples.as_ref().map(|_| 0).map_err(|why| *why);
    SAMPLED.into_iter().for_each(|metric| idle[metric] = zero);

    let mut processes = BTreeMap::new();
    let graphics = device.running_graphics_processes().unwrap_or_default();
    for process in device.running_compute_processes().ok()?.into_iter().chain(graphics).chain(mps_clients) {
        let readings = processes.entry(process.pid).or_insert(idle);
        if let UsedGpuMemory::Used(bytes) = process.used_gpu_memory {
            readings[MemoryUsedMib] = amount(bytes as f64 / MIB);
            if let Some(total) = total_memory {
                readings[MemoryUsed] = percent(bytes as f64 * 100.0 / total as f64);
            }
        }
    }
    if let Ok(samples) = &mut samples {
        samples.sort_by_key(|sample| sample.timestamp);
        for sample in samples.iter().filter(|sample| sample.pid != 0) {
            let readings = processes.entry(sample.pid).or_insert_with(|| {
                let mut ended = idle;
                (ended[MemoryUsed], ended[MemoryUsedMib]) = (Ok(0), Ok(0));
                ended
            });
            let figures = [sample.sm_util, sample.mem_util, sample.enc_util, sample.dec_util];
            SAMPLED.into_iter().zip(figures).for_each(|(metric, figure)| readings[metric] = percent(figure));
        }
    }
    Some(processes.into_iter().map(|(pid, readings)| Process { pid, readings }).collect())
}
