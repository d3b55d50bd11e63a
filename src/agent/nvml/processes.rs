//! What each process does on a GPU.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use nvml_wrapper::{Device, error::NvmlError};

use super::{
    MIB, amount, missing, percent, raw,
    raw::{ProcessKind, ProcessSample},
};
use crate::{
    agent::inventory::{Process, SAMPLED_METRICS},
    model::{
        gpu::snapshot::{Missing, Readings},
        metric::GpuMetric::{MemoryUsed, MemoryUsedMib},
    },
};

/// The driver samples up to a second apart, so a shorter look back would often find nothing.
const LOOK_BACK: Duration = Duration::from_secs(2);

/// A process with no sample has `Missing::Pending` for its activity. It may be idle, or the driver passed it over.
pub fn list(device: &Device<'_>, total_memory: Option<u64>) -> Option<Vec<Process>> {
    let compute = raw::processes(device, ProcessKind::Compute).ok()?;
    let [graphics, mps_clients] =
        [ProcessKind::Graphics, ProcessKind::MpsClient].map(|kind| raw::processes(device, kind).unwrap_or_default());
    // The MPS server does its clients' work, and they would seem idle.
    let samples = if mps_clients.is_empty() { samples(device) } else { Err(Missing::Unsupported) };

    let mut unsampled = Readings::all(Missing::Unsupported);
    let why = samples.as_ref().err().copied().unwrap_or(Missing::Pending);
    SAMPLED_METRICS.into_iter().for_each(|metric| unsampled[metric] = Err(why));

    let mut processes = BTreeMap::new();
    for (pid, bytes) in compute.into_iter().chain(graphics).chain(mps_clients) {
        let readings = processes.entry(pid).or_insert(unsampled);
        if let Some(bytes) = bytes {
            readings[MemoryUsedMib] = amount(bytes as f64 / MIB);
            if let Some(total) = total_memory {
                readings[MemoryUsed] = percent(bytes as f64 * 100.0 / total as f64);
            }
        }
    }
    for sample in samples.unwrap_or_default().into_iter().filter(|sample| sample.pid != 0) {
        let readings = processes.entry(sample.pid).or_insert_with(|| {
            let mut ended = unsampled;
            (ended[MemoryUsed], ended[MemoryUsedMib]) = (Ok(0), Ok(0));
            ended
        });
        SAMPLED_METRICS
            .into_iter()
            .zip(sample.percents)
            .for_each(|(metric, figure)| readings[metric] = percent(figure));
    }
    Some(processes.into_iter().map(|(pid, readings)| Process { pid, readings }).collect())
}

/// Oldest first. Old drivers have only the first of NVML's two calls, and some new cards answer only the second.
fn samples(device: &Device<'_>) -> Result<Vec<ProcessSample>, Missing> {
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(LOOK_BACK).as_micros() as u64;
    let or_none = |answer| match answer {
        Err(NvmlError::NotFound) => Ok(Vec::new()),
        other => other.map_err(missing),
    };
    let mut samples = match or_none(raw::process_utilization(device, since)) {
        Err(Missing::Unsupported) => or_none(raw::processes_utilization_info(device, since))?,
        answer => answer?,
    };
    samples.sort_by_key(|sample| sample.taken_at);
    Ok(samples)
}
