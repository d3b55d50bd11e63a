//! The NVML thread: opens the library, sweeps the GPUs every second, and opens it again after a failure.

use std::{
    ops::ControlFlow,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use nvml_wrapper::{Nvml, error::NvmlError};
use tokio::sync::mpsc;

use super::{
    HUNG, Options,
    card::Extras,
    sweep::{KnownCards, Sweeper},
};
use crate::{
    agent::inventory::Gpu,
    model::{
        gpu::snapshot::Missing,
        metric::{GpuMetric, MetricSet},
        text::{printable, with_causes},
        time::STEP,
    },
    runtime::clock,
};

pub struct Fault {
    pub text: String,
    pub restart_helps: bool,
}

pub type Outcome = Result<Vec<Gpu>, Fault>;

/// Returns when nobody listens any more.
pub fn run(options: &Options, outcomes: &mpsc::Sender<Outcome>) {
    let mut known = KnownCards::new();
    let mut has_worked = false;
    loop {
        let fault = match pause(options).map_or_else(|| Ok(open(&options.libraries)), Err) {
            Err(paused) => paused,
            Ok(Err(error)) => opening_fault(&error, has_worked || options.injected),
            // The scope waits for every card's thread, so hung threads cannot pile up.
            Ok(Ok(nvml)) => match thread::scope(|scope| {
                sweep_until_fault(&nvml, Sweeper::new(scope, &nvml), options, &mut known, outcomes)
            }) {
                ControlFlow::Continue(fault) => fault,
                ControlFlow::Break(()) => return,
            },
        };
        has_worked |= !known.is_empty();
        if outcomes.blocking_send(Err(fault)).is_err() {
            return;
        }
        thread::sleep(STEP);
    }
}

/// Tries each library in turn. The error is that of one that exists, if any does.
fn open(libraries: &[impl AsRef<Path>]) -> Result<Nvml, NvmlError> {
    let mut outcome = Err(NvmlError::LibraryNotFound);
    for library in libraries {
        outcome = Nvml::builder().lib_path(library.as_ref().as_os_str()).init();
        if !matches!(outcome, Err(NvmlError::LibloadingError(_))) {
            break;
        }
    }
    outcome
}

fn opening_fault(error: &NvmlError, library_is_overdue: bool) -> Fault {
    let cause = with_causes(error);
    match error {
        NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound => Fault {
            text: format!(
                "NVML cannot be loaded ({cause}); it needs the NVIDIA driver, and in a container the NVIDIA runtime or \
                 --nvml-library"
            ),
            restart_helps: library_is_overdue,
        },
        NvmlError::DriverNotLoaded => {
            Fault { text: "waiting for the NVIDIA driver to load".into(), restart_helps: false }
        }
        // Devices and libraries are put into a container when it is created, and at no other time.
        _ => Fault {
            text: format!("NVML does not start ({cause}); a restart of the container may help"),
            restart_helps: true,
        },
    }
}

/// An open NVML blocks a GPU reset and a change of MIG mode, so it is closed while the pause file exists.
fn pause(options: &Options) -> Option<Fault> {
    let path = options.pause_file.as_ref().filter(|path| path.exists())?;
    let text = format!("NVML is closed for maintenance; remove {} to go on", printable(&path.to_string_lossy(), 200));
    Some(Fault { text, restart_helps: false })
}

fn sweep_until_fault(
    nvml: &Nvml,
    mut sweeper: Sweeper<'_, '_>,
    options: &Options,
    known: &mut KnownCards,
    outcomes: &mpsc::Sender<Outcome>,
) -> ControlFlow<(), Fault> {
    loop {
        let began = Instant::now();
        let outcome = match pause(options).map_or_else(|| sweep(nvml, &mut sweeper, extras(options), known), Err) {
            // A new start cannot help a call that hangs, and the cards may yet answer.
            Err(fault) if fault.text != HUNG => return ControlFlow::Continue(fault),
            outcome => outcome,
        };
        if outcomes.blocking_send(outcome).is_err() {
            return ControlFlow::Break(());
        }
        // GPM needs its samples more than 100 ms apart.
        thread::sleep(STEP.saturating_sub(began.elapsed()).max(Duration::from_millis(200)));
    }
}

fn extras(options: &Options) -> Extras {
    let subscribed =
        options.subscriptions.as_ref().map(|subscriptions| subscriptions.lock().current(clock::now()).metrics);
    let wanted = subscribed.unwrap_or(MetricSet::ALL);
    Extras {
        processes: options.processes,
        pcie: wanted.contains(GpuMetric::PcieMibps),
        nvlink: wanted.contains(GpuMetric::NvlinkMibps),
    }
}

fn sweep(nvml: &Nvml, sweeper: &mut Sweeper<'_, '_>, extras: Extras, known: &mut KnownCards) -> Outcome {
    let broken = |cause: String| Fault { text: format!("NVML has stopped working ({cause})"), restart_helps: true };
    let count = nvml.device_count().map_err(|error| broken(with_causes(&error)))?;
    sweeper.sweep(count, extras, known).map_err(|error| broken(with_causes(&error)))?;

    let gpus: Vec<Gpu> = known.values().flatten().cloned().collect();
    let readings = || gpus.iter().flat_map(|gpu| GpuMetric::ALL.map(|metric| gpu.readings[metric]));
    let has_any = |why| readings().any(|reading| reading == Err(why));
    if gpus.is_empty() {
        let text = "NVML shows no GPU or MIG slice; check NVIDIA_VISIBLE_DEVICES and nvidia-smi".into();
        Err(Fault { text, restart_helps: false })
    } else if readings().any(|reading| reading.is_ok()) {
        Ok(gpus)
    } else if has_any(Missing::Slow) {
        Err(Fault { text: HUNG.into(), restart_helps: true })
    } else if has_any(Missing::Failed) {
        Err(broken("every reading fails".into()))
    } else {
        Ok(gpus)
    }
}
