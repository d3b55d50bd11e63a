//! The NVML thread: opens the library, sweeps the GPUs every second, and opens it again after a failure.

use std::{
    collections::BTreeMap,
    ops::ControlFlow,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use nvml_wrapper::{Nvml, error::NvmlError};
use tokio::sync::mpsc;

use super::{Options, card::CardReader, missing};
use crate::{
    agent::inventory::Gpu,
    core::{
        metric::GpuMetric,
        text::with_causes,
        time::{FRESH, STEP},
    },
    gpu::snapshot::{Missing, Readings},
};

pub struct Fault {
    pub text: String,
    pub restart_helps: bool,
}

pub type Outcome = Result<Vec<Gpu>, Fault>;

/// What was last seen at each index, since a lost card can no longer say who it is.
type Known = BTreeMap<u32, Vec<Gpu>>;

/// Returns when nobody listens any more.
pub fn run(options: &Options, outcomes: &mpsc::Sender<Outcome>) {
    let mut known = Known::new();
    let mut has_worked = false;
    loop {
        let fault = match open(&options.libraries) {
            Ok(nvml) => match sweep_until_fault(&nvml, options, &mut known, outcomes) {
                ControlFlow::Continue(fault) => fault,
                ControlFlow::Break(()) => return,
            },
            Err(error) => opening_fault(&error, has_worked || options.injected),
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

fn sweep_until_fault(
    nvml: &Nvml,
    options: &Options,
    known: &mut Known,
    outcomes: &mpsc::Sender<Outcome>,
) -> ControlFlow<(), Fault> {
    let mut reader = CardReader::default();
    reader.with_processes = options.processes;
    loop {
        let began = Instant::now();
        let wanted = options
            .subscriptions
            .as_ref()
            .map(|subscriptions| subscriptions.lock().current(crate::runtime::clock::now()).metrics);
        reader.with_pcie = wanted.is_none_or(|metrics| metrics.contains(GpuMetric::PcieMibps));
        let gpus = match sweep(nvml, &mut reader, known) {
            Ok(gpus) => gpus,
            Err(fault) => return ControlFlow::Continue(fault),
        };
        // What was read before a long stall is no longer news.
        if began.elapsed() < FRESH && outcomes.blocking_send(Ok(gpus)).is_err() {
            return ControlFlow::Break(());
        }
        // GPM needs its samples more than 100 ms apart.
        thread::sleep(STEP.saturating_sub(began.elapsed()).max(Duration::from_millis(200)));
    }
}

fn sweep<'nvml>(nvml: &'nvml Nvml, reader: &mut CardReader<'nvml>, known: &mut Known) -> Outcome {
    let broken = |cause: String| Fault { text: format!("NVML has stopped working ({cause})"), restart_helps: true };
    let count = nvml.device_count().map_err(|error| broken(with_causes(&error)))?;
    reader.begin_sweep();
    known.retain(|index, _| *index < count);
    for index in 0..count {
        let gpus = match nvml.device_by_index(index).and_then(|card| reader.read(&card, index)).map_err(missing) {
            Ok(gpus) => gpus,
            // NVML also counts cards that were not given to this container.
            Err(Missing::NoPermission) if !known.contains_key(&index) => continue,
            Err(why) => {
                let nameless = || vec![Gpu::new(format!("GPU {index}").into(), index, Readings::all(why))];
                known.remove(&index).unwrap_or_else(nameless).into_iter().map(|gpu| gpu.without_readings(why)).collect()
            }
        };
        known.insert(index, gpus);
    }

    let gpus: Vec<Gpu> = known.values().flatten().cloned().collect();
    let readings = || gpus.iter().flat_map(|gpu| GpuMetric::ALL.map(|metric| gpu.readings[metric]));
    if gpus.is_empty() {
        let text = "NVML shows no GPU or MIG slice; check NVIDIA_VISIBLE_DEVICES and nvidia-smi".into();
        Err(Fault { text, restart_helps: false })
    } else if readings().all(|reading| reading.is_err()) && readings().any(|reading| reading == Err(Missing::Failed)) {
        Err(broken("every reading fails".into()))
    } else {
        Ok(gpus)
    }
}
