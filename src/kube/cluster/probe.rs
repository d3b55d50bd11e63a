//! The proof that open watches are current: one small read every few seconds, on the connection that they use.
//!
//! A quiet watch and a dead one look the same. An answer to the probe shows that the API server can be reached, and can
//! reach etcd. The probe is also the only request that is sent while the API server is down or asks for a pause.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};

use super::{
    evidence::{Evidence, Verdict},
    freshness::Proof,
    kinds::Kind,
    progress::Checkpoints,
};
use crate::{
    kube::api::{client::Api, failure::Failure},
    model::time::Moment,
    runtime::{backoff::Backoff, clock, error_log::ErrorLog},
};

/// Two fit into the time for which a proof is trusted.
const PERIOD: Duration = Duration::from_secs(4);
/// A late answer proves nothing, but it does show that the API server is worth asking.
const ANSWER_TIME: Duration = Duration::from_secs(30);
/// Watches that open together share one probe.
const MIN_GAP: Duration = Duration::from_millis(250);

/// An API's path, and a resource in it.
pub type Probed = (&'static str, &'static str);

pub fn probed<K: Kind>() -> Probed {
    (K::API, K::RESOURCE)
}

#[derive(Default)]
pub struct Probe {
    checkpoints: Mutex<Checkpoints>,
    proof: watch::Sender<Proof>,
    is_wanted_early: Notify,
    /// Wakes the watches when their connections have to be taken for dead.
    pub connections_lost: Notify,
}

impl Probe {
    pub fn proof(&self) -> Proof {
        self.proof.borrow().clone()
    }

    /// When the last probe was sent that saw this version of the resource, or an earlier one.
    pub fn last_passed(&self, resource: &str, version: &str) -> Option<Moment> {
        self.checkpoints.lock().last_passed(resource, version)
    }

    /// For a watch that has just opened.
    pub fn send_early(&self) {
        self.is_wanted_early.notify_one();
    }

    /// Waits while the API server is down or asks for a pause. Returns whether it had to.
    pub async fn until_answered(&self) -> bool {
        let is_failing = self.proof.borrow().failure.is_some();
        let _ = self.proof.subscribe().wait_for(|proof| proof.failure.is_none()).await;
        is_failing
    }

    /// Probes overlap, so that a slow API server gets no more of them than a healthy one, and no fewer.
    pub async fn run(self: Arc<Self>, api: Api, namespace: String, probed: Vec<Probed>) {
        let mut turns = probed.into_iter().cycle();
        let mut error_log = ErrorLog::about("probing the API server");
        let mut backoff = Backoff::new(MIN_GAP, PERIOD / 2);
        let (mut under_way, mut last_sent, mut due) = (FuturesUnordered::new(), Instant::now(), Instant::now());
        let mut evidence = Evidence::new(clock::now());
        loop {
            tokio::select! {
                () = sleep_until(due) => {
                    let now = clock::now();
                    (last_sent, due) = (Instant::now(), Instant::now() + PERIOD);
                    if evidence.is_silent(now) {
                        api.reconnect();
                        evidence.doubt_watches(now);
                    }
                    evidence.sent(now);
                    under_way.extend(turns.next().map(|probed| self.send(&api, &namespace, probed, now)));
                }
                () = self.is_wanted_early.notified(), if self.proof().failure.is_none() => {
                    due = due.min(last_sent + MIN_GAP);
                }
                () = sleep(MIN_GAP), if evidence.is_overtaken() => {}
                Some((asked, outcome)) = under_way.next() => {
                    error_log.note(outcome.as_ref().err().map(ToString::to_string).as_deref());
                    evidence.ended(asked, &outcome, clock::now());
                    match outcome {
                        Ok(()) => backoff.reset(),
                        Err(failure) => {
                            if failure.is_server_error() {
                                api.reconnect();
                            }
                            due = Instant::now() + pause_after(&failure, &mut backoff);
                            self.proof.send_modify(|proof| proof.failure = Some(failure));
                        }
                    }
                }
            }
            match evidence.take_verdict(clock::now()) {
                Some(Verdict::Current(asked)) => {
                    _ = self.proof.send_replace(Proof { asked: Some(asked), failure: None })
                }
                Some(Verdict::Reopen) => {
                    under_way.clear();
                    self.connections_lost.notify_waiters();
                    self.proof.send_modify(|proof| proof.failure = None);
                }
                None => {}
            }
        }
    }

    async fn send(&self, api: &Api, namespace: &str, probed: Probed, asked: Moment) -> (Moment, Result<(), Failure>) {
        let (root, resource) = probed;
        // With a namespace and a name, a list is a read of one key.
        let path = format!("{root}/namespaces/{namespace}/{resource}?fieldSelector=metadata.name%3Dgpu-scaler-probe");
        match api.get_within::<Value>(&path, ANSWER_TIME).await {
            Ok(list) => {
                let version = list["metadata"]["resourceVersion"].as_str().unwrap_or_default();
                self.checkpoints.lock().add(resource, version, asked);
                (asked, Ok(()))
            }
            // A missing permission or CRD is for the watches to report, each with its own resource.
            Err(Failure { code: Some(403 | 404), .. }) => (asked, Ok(())),
            Err(failure) => (asked, Err(failure)),
        }
    }
}

/// A server that answers with an error is asked no more often than a healthy one. A connection that fails costs it nothing.
fn pause_after(failure: &Failure, backoff: &mut Backoff) -> Duration {
    let pause = backoff.next(failure.retry_after);
    if failure.code.is_some() { pause.max(PERIOD) } else { pause }
}
