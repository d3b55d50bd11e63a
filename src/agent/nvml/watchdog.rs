//! Passes on what the NVML thread finds, and speaks for it when it hangs.

use std::{io, path::PathBuf, sync::Arc, thread, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout},
};
use tracing::{info, warn};

use super::{
    reader,
    reader::{Fault, Outcome},
};
use crate::{
    agent::inventory::Sweep,
    model::{gpu::subscription::RecentSubscriptions, time::STEP},
    runtime::supervisor,
};

pub const HUNG: &str = "NVML does not answer; the driver may be hung";
const STALL: Duration = Duration::from_secs(3);

pub struct Options {
    /// Tried in order. A bare name goes through the system's library search.
    pub libraries: Vec<PathBuf>,
    /// A container runtime supplies the library, which it does only when it creates the container.
    pub injected: bool,
    pub processes: bool,
    /// While it exists, NVML is closed.
    pub pause_file: Option<PathBuf>,
    /// `None` reads everything, however costly.
    pub subscriptions: Option<Arc<Mutex<RecentSubscriptions>>>,
    /// How long a fault that only a restart can mend may last before liveness fails.
    pub patience: Duration,
}

pub struct Monitor {
    /// Changes about once a second, whatever NVML does.
    pub sweeps: watch::Receiver<Sweep>,
    pub liveness: watch::Receiver<Result<(), String>>,
}

impl Monitor {
    pub fn start(options: Options) -> io::Result<Self> {
        let (outcomes, from_thread) = mpsc::channel(1);
        let (sweep, sweeps) = watch::channel(Err("NVML is starting".into()));
        let (live, liveness) = watch::channel(Ok(()));
        supervisor::spawn_essential("watches over NVML", watch_over(from_thread, sweep, live, options.patience));
        thread::Builder::new().name("nvml".into()).spawn(move || reader::run(&options, &outcomes))?;
        Ok(Self { sweeps, liveness })
    }
}

async fn watch_over(
    mut outcomes: mpsc::Receiver<Outcome>,
    sweeps: watch::Sender<Sweep>,
    liveness: watch::Sender<Result<(), String>>,
    patience: Duration,
) {
    let stuck = |text: &str| Err(Fault { text: text.into(), restart_helps: true });
    let mut wait = STALL;
    let mut broken_since = None;
    while !sweeps.is_closed() {
        let outcome;
        (outcome, wait) = match timeout(wait, outcomes.recv()).await {
            Ok(Some(outcome)) => (outcome, STALL),
            Ok(None) => {
                tokio::time::sleep(STEP).await;
                (stuck("the NVML thread has crashed"), STEP)
            }
            Err(_) => (stuck(HUNG), STEP),
        };
        match (&outcome, &*sweeps.borrow()) {
            (Ok(gpus), Err(_)) => info!(gpus = gpus.len(), "reading GPUs"),
            (Err(fault), before) if before.as_ref().err().is_none_or(|text| **text != fault.text) => {
                warn!("{}", fault.text)
            }
            _ => {}
        }

        let broken = outcome.as_ref().err().filter(|fault| fault.restart_helps);
        broken_since = broken.map(|_| broken_since.unwrap_or_else(Instant::now));
        let overdue = broken.filter(|_| broken_since.is_some_and(|since: Instant| since.elapsed() >= patience));
        liveness.send_modify(|state| *state = overdue.map_or(Ok(()), |fault| Err(fault.text.clone())));
        sweeps.send_modify(|sweep| *sweep = outcome.map_err(|fault| fault.text.into()));
    }
}
