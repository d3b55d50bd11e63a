//! A sidecar's snapshots: its own pod's GPUs and readiness, and nobody else's.

use std::{io::Read, path::PathBuf};

use tokio::{sync::watch, time::sleep};

use super::{inventory::Sweep, ownership::Owned};
use crate::{
    model::{
        gpu::snapshot::{PodState, Snapshot},
        page::Page,
        time::{Moment, STEP},
    },
    net::http::Prober,
    runtime::{clock, error_log::ErrorLog, supervisor},
};

/// The last scrape of the server beside the sidecar.
pub type LatestPage = tokio::sync::watch::Receiver<Option<(Moment, Page)>>;

const MAX_GPUS_FILE_BYTES: u64 = 64 * 1024;
/// As for a kubelet's probe.
const TIMEOUTS_UNTIL_UNREADY: u32 = 3;

pub enum Which {
    Given(Owned),
    File(PathBuf),
    /// The reason why it cannot be known.
    Unknown(&'static str),
}

pub struct OwnPod {
    which: Which,
    ready: watch::Receiver<bool>,
    page: Option<LatestPage>,
    error_log: ErrorLog,
}

impl OwnPod {
    pub fn new(which: Which, ready: watch::Receiver<bool>, page: Option<LatestPage>) -> Self {
        Self { which, ready, page, error_log: ErrorLog::about("identifying the pod's GPUs") }
    }

    pub fn snapshot(&mut self, sweep: &Sweep) -> Snapshot {
        let ready = *self.ready.borrow();
        let devices = sweep.as_ref().map_err(Clone::clone).and_then(|gpus| {
            let devices = self.owned().and_then(|owned| owned.pick(gpus));
            self.error_log.note(devices.as_ref().err().map(String::as_str));
            devices.map_err(Into::into)
        });
        let page = self
            .page
            .as_ref()
            .and_then(|page| page.borrow().clone())
            .map(|(at, page)| (clock::now().since(at), page).into());
        Snapshot { devices, page, pod: Some(if ready { PodState::Ready } else { PodState::NotReady }) }
    }

    fn owned(&self) -> Result<Owned, String> {
        match &self.which {
            Which::Given(owned) => Ok(owned.clone()),
            Which::Unknown(reason) => Err((*reason).into()),
            Which::File(path) => {
                let problem = |cause: String| format!("--gpus-file {}: {cause}", path.display());
                let unwritten =
                    |error: std::io::Error| problem(format!("{error}; the workload must write its GPUs' UUIDs there"));
                let mut text = String::new();
                let file = std::fs::File::open(path).map_err(unwritten)?;
                if file.take(MAX_GPUS_FILE_BYTES + 1).read_to_string(&mut text).map_err(unwritten)? as u64
                    > MAX_GPUS_FILE_BYTES
                {
                    return Err(problem(format!("it is larger than {MAX_GPUS_FILE_BYTES} bytes")));
                }
                Owned::written_by_workload(&text).map_err(problem)
            }
        }
    }
}

/// Follows `--ready-url`. A busy server that is slow once stays ready, or its load would drop out of the total.
pub async fn follow_readiness(prober: Prober, url: String) -> watch::Receiver<bool> {
    let (ready, receiver) = watch::channel(prober.passes(&url).await.unwrap_or(false));
    supervisor::spawn_essential("probes --ready-url", async move {
        let mut timeouts = 0;
        while !ready.is_closed() {
            sleep(STEP).await;
            let outcome = prober.passes(&url).await;
            timeouts = if outcome.is_ok() { 0 } else { timeouts + 1 };
            if outcome.is_ok() || timeouts >= TIMEOUTS_UNTIL_UNREADY {
                ready.send_replace(outcome.unwrap_or(false));
            }
        }
    });
    receiver
}
