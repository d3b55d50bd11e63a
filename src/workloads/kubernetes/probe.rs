//! The proof that open watches are current: one small read every few seconds, for the whole scaler.
//!
//! A quiet watch and a dead one look the same. An answer to the probe shows that the API server can be reached, and can
//! reach etcd. The probe is also the only request that is sent while the API server is down or asks for a pause.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::Version;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until},
};

use super::freshness::Proof;
use crate::{
    api_server::{client::Api, failure::Failure},
    core::time::Moment,
    runtime::{backoff::Backoff, clock, error_log::ErrorLog},
};

/// Two fit into the time for which a proof is trusted.
const PERIOD: Duration = Duration::from_secs(4);
/// A late answer proves nothing, but it does show that the API server is worth asking.
const ANSWER_TIME: Duration = Duration::from_secs(30);
/// Watches that open together share one probe.
const MIN_GAP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Probe {
    proof: watch::Sender<Proof>,
    is_wanted_early: Notify,
    /// Wakes the watches when their connections have to be taken for dead.
    pub connections_lost: Notify,
}

impl Probe {
    pub fn proof(&self) -> Proof {
        self.proof.borrow().clone()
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
    pub async fn run(self: Arc<Self>, api: Api, list: String) {
        // With a namespace and a name, a list is a read of one key.
        let path = format!("{list}?fieldSelector=metadata.name%3Dgpu-scaler-probe");
        let mut error_log = ErrorLog::about("probing the API server");
        let mut backoff = Backoff::new(MIN_GAP, PERIOD / 2);
        let (mut under_way, mut last_sent, mut due) = (FuturesUnordered::new(), Instant::now(), Instant::now());
        let mut last_asked = Moment::default();
        loop {
            let (asked, outcome) = tokio::select! {
                () = sleep_until(due) => {
                    (last_sent, last_asked) = (Instant::now(), clock::now());
                    due = last_sent + PERIOD;
                    under_way.push(send(&api, &path, last_asked));
                    continue;
                }
                () = self.is_wanted_early.notified(), if self.proof().failure.is_none() => {
                    due = due.min(last_sent + MIN_GAP);
                    continue;
                }
                Some(answer) = under_way.next() => answer,
            };
            error_log.note(outcome.as_ref().err().map(ToString::to_string).as_deref());
            match outcome {
                Ok(has_pings) => {
                    let has_overtaken = asked == last_asked && !under_way.is_empty();
                    if has_overtaken {
                        under_way.clear();
                    }
                    backoff.reset();
                    // Without pings, an earlier probe that hangs is the only sign that the path was dead.
                    if has_overtaken && !has_pings { self.drop_connections() } else { self.note_answer(asked) }
                }
                Err(failure) => {
                    due = Instant::now() + pause_after(&failure, &mut backoff);
                    self.proof.send_modify(|proof| proof.failure = Some(failure));
                }
            }
        }
    }

    fn note_answer(&self, asked: Moment) {
        self.proof.send_modify(|proof| *proof = Proof { asked: proof.asked.max(Some(asked)), failure: None });
    }

    fn drop_connections(&self) {
        self.connections_lost.notify_waiters();
        self.proof.send_modify(|proof| proof.failure = None);
        self.send_early();
    }
}

/// A server that answers with an error is asked no more often than a healthy one. A connection that fails costs it nothing.
fn pause_after(failure: &Failure, backoff: &mut Backoff) -> Duration {
    let pause = backoff.next(failure.retry_after);
    if failure.code.is_some() { pause.max(PERIOD) } else { pause }
}

/// An answer comes with whether its connection has pings, which only HTTP/2 does.
async fn send(api: &Api, path: &str, asked: Moment) -> (Moment, Result<bool, Failure>) {
    match api.get_head(path, ANSWER_TIME).await {
        // A missing permission or CRD is for the watches to report, each with its own resource.
        Err(Failure { code: Some(403 | 404), .. }) => (asked, Ok(false)),
        outcome => (asked, outcome.map(|head| head.version >= Version::HTTP_2)),
    }
}
