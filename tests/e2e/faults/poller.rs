//! Polls one replica as KEDA does, and notes each broken promise.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::support::keda::Keda;

const ANSWER_TIME: Duration = Duration::from_secs(3);

pub const SOURCES: [&str; 2] = ["nvml", "prometheus"];

#[derive(Clone, Default)]
pub struct Poller {
    /// Odd while the replica is stopped on purpose.
    epoch: Arc<AtomicU64>,
    pub broken: Arc<Mutex<Vec<String>>>,
    pub values: Arc<AtomicU64>,
}

impl Poller {
    /// The workload needs all four of its replicas at a target of 70.
    pub fn start(address: &str, namespace: &str) -> Self {
        let (poller, address, namespace) = (Self::default(), address.to_owned(), namespace.to_owned());
        let this = poller.clone();
        tokio::spawn(async move {
            loop {
                let epoch = this.epoch.load(SeqCst);
                let keda =
                    Keda::to(&address).about(&namespace, "chat").with(&[("scaleToZero", "always"), ("window", "3s")]);
                while this.epoch.load(SeqCst) == epoch {
                    if epoch % 2 == 0 {
                        let asked = SOURCES.map(|source| keda.with(&[("source", source)]));
                        futures::future::join_all(asked.iter().map(|keda| this.poll(keda, epoch))).await;
                    }
                    sleep(Duration::from_millis(100)).await;
                }
            }
        });
        poller
    }

    async fn poll(&self, keda: &Keda, epoch: u64) {
        let calls = (
            timeout(ANSWER_TIME, keda.spec()),
            timeout(ANSWER_TIME, keda.value()),
            timeout(ANSWER_TIME, keda.active()),
        );
        let (spec, value, active) = tokio::join!(calls.0, calls.1, calls.2);
        let running = self.epoch.load(SeqCst) == epoch;
        self.values.fetch_add(u64::from(matches!(value, Ok(Ok(Some(_))))), SeqCst);
        let checks = [
            (running && !matches!(spec, Ok(Ok(_))), format!("the spec failed: {spec:?}")),
            (running && (value.is_err() || active.is_err()), "no answer within 3 s".into()),
            (matches!(value, Ok(Ok(Some(total))) if total <= 210.0), format!("this would shrink it: {value:?}")),
            (matches!(active, Ok(Ok(false))), "it was called inactive".into()),
        ];
        self.broken.lock().extend(checks.into_iter().filter(|(broken, _)| *broken).map(|(_, text)| text));
    }

    pub fn pause(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    pub fn resume(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }
}
