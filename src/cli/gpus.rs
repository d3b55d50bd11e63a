//! `gpus`: the hardware check. It reads through the same code as the agent and the sidecar.

use std::{
    io,
    io::Write,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use comfy_table::{Table, presets};

use crate::{
    agent::{
        inventory::{Gpu, SAMPLED_METRICS},
        nvml::{HUNG, Monitor, Options},
    },
    app::options::NvmlLibrary,
    model::{
        gpu::snapshot::{Missing, Reading},
        metric::GpuMetric,
        text::printable,
        units::Milli,
    },
};

/// Without persistence mode, NVML can take half a minute to start.
const PATIENCE: Duration = Duration::from_secs(45);
const NVIDIA_SMI_BY_PROCESS: &str = "nvidia-smi pmon --count 1 --select um";
const NVIDIA_SMI: &str = "nvidia-smi --format=csv --query-gpu=uuid,utilization.gpu,utilization.memory,memory.used,power.draw,temperature.gpu";

pub async fn run(library: NvmlLibrary) -> anyhow::Result<()> {
    let mut monitor = Monitor::start(Options {
        libraries: library.nvml_library,
        injected: false,
        processes: true,
        pause_file: None,
        subscriptions: None,
        patience: Duration::MAX,
    })?;
    // Rates need two sweeps.
    next_sweep(&mut monitor).await?;
    let gpus = next_sweep(&mut monitor).await?;
    let mut out = io::stdout().lock();
    for gpu in &gpus {
        writeln!(out, "{}\n{}\n", heading(gpu), table(gpu).trim_fmt())?;
    }
    Ok(writeln!(out, "Compare with:\n  {NVIDIA_SMI}\n  {NVIDIA_SMI_BY_PROCESS}")?)
}

async fn next_sweep(monitor: &mut Monitor) -> anyhow::Result<Vec<Gpu>> {
    let began = Instant::now();
    loop {
        monitor.sweeps.changed().await?;
        match monitor.sweeps.borrow_and_update().clone() {
            Err(fault) if &*fault == HUNG && began.elapsed() < PATIENCE => {}
            sweep => return sweep.map_err(|fault| anyhow!(fault)),
        }
    }
}

fn heading(gpu: &Gpu) -> String {
    let mut heading = format!("GPU {}: {} {}", gpu.index, gpu.model, gpu.id);
    if let Some(minor) = gpu.minor {
        heading += &format!(", /dev/nvidia{minor}");
    }
    if let Some(instance) = gpu.slice.as_ref().and_then(|slice| slice.instance) {
        heading += &format!(", MIG instance {instance}");
    }
    if gpu.processes.is_none() {
        heading += "; its processes cannot be listed";
    }
    printable(&heading, 200)
}

fn table(gpu: &Gpu) -> Table {
    let processes = gpu.processes.as_deref().unwrap_or_default();
    let mut table = Table::new();
    let pids = processes.iter().map(|process| format!("pid {}", process.pid));
    table.load_preset(presets::NOTHING).set_header(["metric".into(), "device".into()].into_iter().chain(pids));
    for metric in GpuMetric::ALL {
        let by_process = processes.iter().map(|process| match process.readings[metric] {
            Err(Missing::Pending) => "no sample".into(),
            Err(Missing::Unsupported) if !is_read_by_process(metric) => "-".into(),
            reading => cell(reading),
        });
        table.add_row([metric.to_string(), cell(gpu.readings[metric])].into_iter().chain(by_process));
    }
    table
}

fn is_read_by_process(metric: GpuMetric) -> bool {
    SAMPLED_METRICS.contains(&metric) || matches!(metric, GpuMetric::MemoryUsed | GpuMetric::MemoryUsedMib)
}

fn cell(reading: Reading) -> String {
    match reading {
        Ok(value) => return Milli::new(value.into()).to_string(),
        Err(Missing::Unsupported) => "unsupported",
        Err(Missing::NoPermission) => "no permission",
        Err(Missing::Lost) => "GPU lost",
        Err(Missing::Slow) => "too slow",
        Err(Missing::Failed) => "failed",
        Err(Missing::Pending) => "no second sample",
    }
    .into()
}
