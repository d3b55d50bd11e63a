//! `gpus`: the hardware check. It reads through the same code as the agent and the sidecar.

use std::{io, io::Write, time::Duration};

use anyhow::anyhow;
use comfy_table::{Table, presets};

use crate::{
    agent::{
        inventory::Gpu,
        nvml::{Monitor, Options},
    },
    app::options::NvmlLibrary,
    core::{metric::GpuMetric, text::printable, units::Milli},
    gpu::snapshot::{Missing, Reading},
};

const NVIDIA_SMI: &str = "nvidia-smi --format=csv --query-gpu=uuid,utilization.gpu,utilization.memory,memory.used,power.draw,temperature.gpu";

pub async fn run(library: NvmlLibrary) -> anyhow::Result<()> {
    let mut monitor = Monitor::start(Options {
        libraries: library.nvml_library,
        injected: false,
        processes: true,
        subscriptions: None,
        patience: Duration::MAX,
    })?;
    let mut gpus = Vec::new();
    // Rates need two sweeps.
    for _ in 0..2 {
        monitor.sweeps.changed().await?;
        gpus = monitor.sweeps.borrow_and_update().clone().map_err(|fault| anyhow!(fault))?;
    }
    let mut out = io::stdout().lock();
    for gpu in &gpus {
        writeln!(out, "{}\n{}\n", heading(gpu), table(gpu).trim_fmt())?;
    }
    Ok(writeln!(out, "Compare with:\n  {NVIDIA_SMI}")?)
}

fn heading(gpu: &Gpu) -> String {
    let mut heading = format!("GPU {}: {} {}", gpu.index, gpu.model, gpu.id);
    if let Some(minor) = gpu.minor {
        heading += &format!(", /dev/nvidia{minor}");
    }
    if let Some(instance) = gpu.slice.as_ref().and_then(|slice| slice.instance) {
        heading += &format!(", MIG instance {instance}");
    }
    printable(&heading, 200)
}

fn table(gpu: &Gpu) -> Table {
    let processes = gpu.processes.as_deref().unwrap_or_default();
    let mut table = Table::new();
    let pids = processes.iter().map(|process| format!("pid {}", process.pid));
    table.load_preset(presets::NOTHING).set_header(["metric".into(), "device".into()].into_iter().chain(pids));
    for metric in GpuMetric::ALL {
        let by_process =
            processes.iter().map(|process| process.readings[metric].map_or("-".into(), |value| cell(Ok(value))));
        table.add_row([metric.to_string(), cell(gpu.readings[metric])].into_iter().chain(by_process));
    }
    table
}

fn cell(reading: Reading) -> String {
    match reading {
        Ok(value) => return Milli::new(value.into()).to_string(),
        Err(Missing::Unsupported) => "unsupported",
        Err(Missing::NoPermission) => "no permission",
        Err(Missing::Lost) => "GPU lost",
        Err(Missing::Failed) => "failed",
        Err(Missing::Pending) => "no second sample",
    }
    .into()
}
